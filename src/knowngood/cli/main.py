"""The `knowngood` command: choosing a subcommand, handling interrupts, and reporting fatal errors."""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from types import FrameType

from knowngood import __version__, process
from knowngood.errors import EXIT_ERROR, EXIT_INTERRUPTED, KnowngoodError, StoppedError

# Each is a module of this package, imported only when it is chosen.
COMMANDS = {
    "install": "put working packages into an environment: find a wheel that fits, or build one, and prove it",
    "exec": "run a command with a toolkit and a compiler that fit the environment's torch",
    "init": "write a matrix.yaml and a noxfile.py for a project",
    "plan": "list the cells, those ruled out, and the download cost; build nothing",
    "run": "build and test every cell, and write the reports",
    "fix": "port the source to the cells that fail, and prove the patch",
    "wheels": "publish the green cells' wheels, with a package index for each CUDA and torch",
    "report": "render stored results again",
    "lookup": "find known-good combinations, or the nearest one",
    "patch": "give the atlas's port of a published package, as a diff or as a folder",
    "atlas": "refresh the results of published packages, and render their site",
    "bisect": "find the first bad value on one axis",
    "check": "say what will not load in an environment, wheel or library, and how to mend it",
    "explain": "explain a pasted error or a build log",
    "shell": "open a cell's build environment",
    "export": "write a Dockerfile context that reproduces a cell",
    "bundle": "pack built cells into one file that verifies them on a GPU machine",
    "merge": "take in a bundle's results, or those of shards",
    "doctor": "start an empty cell, and check the GPU, disk and indexes",
    "cache": "list or prune installed layers",
    "schema": "print the JSON Schema of matrix.yaml or results.json",
    "index": "extend or rebuild the symbol index from the real packages",
}
_EXAMPLES = """examples:
  knowngood install torch-scatter xformers
  knowngood init && knowngood run
  knowngood check --env
  knowngood lookup xformers --torch 2.7.1
  python -c "import my_extension" 2>&1 | knowngood explain"""
_OBJECTS_BETWEEN_COLLECTIONS = 50_000

# `process.stopping` is also set when a worker fails. This one tells a real interrupt from such a failure.
_was_signalled = threading.Event()


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    _collect_garbage_seldom()
    handle_interrupts()
    try:
        options = _parse(sys.argv[1:] if arguments is None else arguments)
        _hide_logins(options)
        return int(options.execute(options))
    except (KeyboardInterrupt, StoppedError):
        _show_error("interrupted; finished work is kept")
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # as in `knowngood plan | head`
        # Python flushes standard output at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if _was_signalled.is_set():  # writing to a closed terminal failed while the run ended
            return EXIT_INTERRUPTED
        if os.environ.get("KNOWNGOOD_TRACEBACK"):
            raise
        if isinstance(error, KnowngoodError):
            _show_error(error.message, error.fix)
            return error.exit_status
        if isinstance(error, OSError):
            _show_error(str(error))
        else:
            _show_error(f"a bug in knowngood: {error!r}", "run again with KNOWNGOOD_TRACEBACK=1, and report it")
        return EXIT_ERROR


def _collect_garbage_seldom() -> None:
    """Nearly all that a command imports lives to its end, and searching it for cycles takes a fifth of the start."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Python would search it once more as it exits


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    layout = argparse.RawDescriptionHelpFormatter
    description = "Install PyTorch CUDA extensions, and find which CUDA, torch and compiler versions they work with."
    parser = argparse.ArgumentParser("knowngood", description=description, epilog=_EXAMPLES, formatter_class=layout)
    parser.add_argument("--version", action="version", version=f"knowngood {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        # No abbreviations: one that works now could stop working when an option is added.
        command = commands.add_parser(
            name, help=summary, description=summary, formatter_class=layout, allow_abbrev=False
        )
        if arguments and arguments[0] == name:
            module = importlib.import_module(f"knowngood.cli.{name}")
            module.configure(command)
            command.epilog = "examples:\n" + "\n".join(f"  {example}" for example in module.EXAMPLES)
            command.set_defaults(execute=module.execute, typed=list(arguments))
    options, left_over = parser.parse_known_args(arguments)
    # As with pip, packages may stand on both sides of an option.
    packages = {"install": "what", "lookup": "package"}.get(arguments[0])
    if packages and not any(word.startswith("-") for word in left_over):
        setattr(options, packages, [*getattr(options, packages), *left_over])
    elif left_over:
        parser.error(f"unrecognized arguments: {' '.join(left_over)}")
    return options


def _hide_logins(options: argparse.Namespace) -> None:
    """Registers the passwords of package indexes as secrets, before anything can print them."""
    from knowngood.fetch.logins import hide_logins

    hide_logins([*getattr(options, "extra_index_url", []), *getattr(options, "find_links", [])])


def _show_error(message: str, fix: str = "") -> None:
    from knowngood.cli.console import show

    text = f"error: {message}\n  fix: {fix}" if fix else f"error: {message}"
    with contextlib.suppress(OSError):  # the terminal may have closed
        show(text, to_stderr=True)


def handle_interrupts() -> None:
    """Makes Ctrl-C, SIGTERM and a closed terminal all end a command in the same way."""
    for number in (signal.SIGINT, signal.SIGTERM):  # a shell starts background jobs with SIGINT ignored
        signal.signal(number, _on_signal)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, _on_signal)


def _on_signal(number: int, _frame: FrameType | None) -> None:
    is_first = not process.stopping.is_set()
    # Set this first, so that the cells end even if the exception is swallowed, as it is inside a finalizer.
    process.stopping.set()
    _was_signalled.set()
    # A closing terminal sends SIGHUP twice, and the second must not cut the clean-up short.
    if is_first or number == signal.SIGINT:
        raise KeyboardInterrupt
