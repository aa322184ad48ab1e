"""Ctrl-C, SIGTERM and a closed terminal all end a command in the same way."""

import signal
import threading
from types import FrameType

from knowngood import process

# A worker's failure stops the other cells too, and must still be reported as a failure.
was_signalled = threading.Event()


def _interrupt(number: int, _frame: FrameType | None) -> None:
    is_first = not process.stopping.is_set()
    # First of all, so that the cells end even if the exception is swallowed, as one is inside a finalizer.
    process.stopping.set()
    was_signalled.set()
    # A closing terminal sends SIGHUP twice, and the second must not cut the clean-up short.
    if is_first or number == signal.SIGINT:
        raise KeyboardInterrupt


def handle_interrupts() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # a shell starts background jobs with SIGINT ignored
        signal.signal(number, _interrupt)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, _interrupt)
