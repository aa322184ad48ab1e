"""The one way to start a process, so that an interrupted run can end them all at once."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from knowngood.errors import StoppedError

Finished = subprocess.CompletedProcess[str]
POLL_SECONDS = 0.1
_children: set[subprocess.Popen[bytes]] = set()
stopping = threading.Event()
_this_thread = threading.local()


def _kill_group(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def stop_all() -> None:
    stopping.set()
    for child in list(_children):
        _kill_group(child)


def raise_if_stopping() -> None:
    if stopping.is_set() and not getattr(_this_thread, "is_finishing", False):
        raise StoppedError("interrupted")


def pause() -> None:
    """Sleep between two tries of something, and raise if the run was interrupted."""
    raise_if_stopping()
    time.sleep(POLL_SECONDS / 5)


@contextlib.contextmanager
def finishing() -> Iterator[None]:
    """For work that an interrupted run still does, such as saving its results."""
    _this_thread.is_finishing = True
    try:
        yield
    finally:
        _this_thread.is_finishing = False


@contextlib.contextmanager
def _child_process(argv: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A process in a group of its own, which does not outlive the block."""
    with subprocess.Popen(argv, start_new_session=True, **options) as child:
        _children.add(child)
        try:
            raise_if_stopping()
            yield child
        finally:
            _kill_group(child)
            _children.discard(child)
    raise_if_stopping()


def run_tool(
    argv: Sequence[str],
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_line: Callable[[str], None] = lambda _: None,
) -> Finished:
    """Run a client to its end, passing on each line of its standard error as it comes."""
    lines = []
    with tempfile.TemporaryFile() as output:
        with _child_process(
            argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
        ) as child:
            assert child.stderr
            for raw in child.stderr:
                lines.append(raw.decode(errors="replace"))
                on_line(lines[-1].strip())
            status = child.wait()
        output.seek(0)
        return subprocess.CompletedProcess(argv, status, output.read().decode(errors="surrogateescape"), "".join(lines))


def run_on_terminal(argv: Sequence[str], env: Mapping[str, str], cwd: str, descriptors: Sequence[int] = ()) -> int:
    """Run in our own process group, since only that group may read from the terminal."""
    return subprocess.call(argv, env=env, cwd=cwd, pass_fds=descriptors)


def run_in_our_place(argv: Sequence[str], env: Mapping[str, str]) -> int:
    """The user's command, which gets our signals and the descriptors that we were given. Returns a shell's status."""
    with subprocess.Popen(argv, env=env, close_fds=False) as child:
        signal.signal(signal.SIGINT, lambda *_: None)  # the terminal sends it to the command too
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):  # as from a scheduler
            signal.signal(number, lambda number, _: child.send_signal(number))
        status = child.wait()
    return status if status >= 0 else 128 - status


def run_for_user(command: str, cwd: Path, given: bytes) -> int:
    """The user's own shell command, in our group so that an editor can open the terminal. It prints to stderr."""
    with tempfile.TemporaryFile() as stdin:
        stdin.write(given)
        stdin.seek(0)
        return subprocess.call(command, shell=True, cwd=cwd, stdin=stdin, stdout=2)


def run_into_log(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    log: Path,
    must_end: Callable[[], bool],
    descriptors: Sequence[int],
) -> int | None:
    """Returns the exit status as a shell gives it, or None if `must_end` cut the command short."""
    with (
        log.open("ab") as output,
        _child_process(
            argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output, pass_fds=descriptors
        ) as child,
    ):
        while not (stopping.is_set() or must_end()):
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(POLL_SECONDS)
                if status < 0:  # killed by that signal
                    return 128 - status
                return status
    return None
