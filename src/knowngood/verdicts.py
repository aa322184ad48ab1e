"""What a cell can end as. `cell/verdict.py` decides which."""

from enum import StrEnum


class Verdict(StrEnum):
    VERIFIED = "verified"
    LOADS = "loads"
    BUILD_FAILED = "build-failed"
    UNRESOLVED = "unresolved"
    IMPORT_FAILED = "import-failed"
    KERNEL_FAILED = "kernel-failed"
    UNSUPPORTED = "unsupported"
    ERROR = "error"


GOOD = frozenset({Verdict.VERIFIED, Verdict.LOADS})
FAILED = frozenset({Verdict.BUILD_FAILED, Verdict.UNRESOLVED, Verdict.IMPORT_FAILED, Verdict.KERNEL_FAILED})
BUILT = GOOD | FAILED  # the only ones that say something about the extension
