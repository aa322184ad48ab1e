"""One compiler for each core, across all the cells of a run."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import time
from typing import Iterator

# What compiling one file with torch's or CUTLASS's headers can take.
_BYTES_FOR_A_COMPILER = 3 << 30
_POLL_SECONDS = 0.03


def _available_memory() -> int:
    with open("/proc/meminfo") as stream:
        kilobytes = re.search(r"MemAvailable:\s*(\d+)", stream.read())
    return int(kilobytes[1]) << 10 if kilobytes else _BYTES_FOR_A_COMPILER


def _paths(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in sorted(os.listdir(folder))]


@contextlib.contextmanager
def one_slot(folder: str) -> Iterator[None]:
    """The first slot is always open, so the run goes on however little memory is free."""
    while True:
        paths = _paths(folder)
        if _available_memory() < _BYTES_FOR_A_COMPILER:
            del paths[1:]
        for path in paths:
            with open(path, "a") as slot:  # NFS gives the lock only to a writer
                try:
                    fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield
                return
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def all_slots(folder: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for path in _paths(folder):
            fcntl.flock(stack.enter_context(open(path, "a")), fcntl.LOCK_EX)
        yield
