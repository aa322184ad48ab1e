"""Every fatal error, with its exit status."""

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_ERROR = 3
EXIT_INTERRUPTED = 130


class KnowngoodError(Exception):
    """What went wrong and, where we know it, what to do next."""

    exit_status = EXIT_USAGE

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class UsageError(KnowngoodError):
    """A bad option, or input that can't be used."""


class ConfigError(UsageError):
    """A mistake in matrix.yaml."""


class BinaryError(UsageError):
    """A file that is truncated, or is no binary for this platform."""


class FormatError(UsageError):
    """A stored file that is damaged, or was written by a newer release."""


class PlatformError(UsageError):
    """This machine can't run cells."""


class UnavailableError(KnowngoodError):
    """A component, an engine or disk space could not be had. Says nothing about the extension."""

    exit_status = EXIT_ERROR


class NotLockedError(UnavailableError):
    """The lock has no answer, and no index may be asked."""


class StoppedError(KnowngoodError):
    """The run was interrupted, so work that was under way has no result."""

    exit_status = EXIT_INTERRUPTED
