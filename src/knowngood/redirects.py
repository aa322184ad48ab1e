"""Remembering the files that our own output was sent to, as by `> log.txt` or `| tee log.txt`.

Such a file has no mark of its own, and must not make a project's source a new one. The cache has a note for each:
its inode while we write, and afterwards how it began, which holds when more is appended or the project is copied.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from knowngood.files import cache_root, digest_of, write_atomically

_START_BYTES = 256
_TEE_SECONDS = 0.1


def _notes_folder() -> Path:
    return cache_root() / "redirects"


def _targets(pid: str, descriptors: list[str] | None = None) -> Iterator[str]:
    """What a process has open for writing: paths, and pipes as `pipe:[N]`."""
    with contextlib.suppress(OSError):  # it has ended, is another user's, or there is no /proc
        for descriptor in descriptors or os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{descriptor}"
            if os.lstat(link).st_mode & 0o200:  # the link's own mode says how it was opened
                yield os.readlink(link)


def _readers() -> dict[str, list[str]]:
    """The processes that have each pipe as their standard input."""
    readers: dict[str, list[str]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            readers.setdefault(os.readlink(process / "fd/0"), []).append(process.name)
    return readers


def _output_files() -> list[Path]:
    targets = list(dict.fromkeys(_targets("self", ["1", "2"])))
    readers = _readers() if any(target.startswith("pipe:") for target in targets) else {}
    for target in targets:  # it grows as the pipeline is followed
        if target.startswith("pipe:"):
            targets += {found for pid in readers.get(target, []) for found in _targets(pid)} - set(targets)
    return [Path(target) for target in targets if os.path.isfile(target)]


def _start_of(path: Path) -> str:
    with path.open("rb") as stream:
        return stream.read(_START_BYTES).hex()


def _remember(path: Path, is_open: bool) -> None:
    with contextlib.suppress(OSError):  # a cache that can't be written must not stop `explain`
        if not is_open and not path.stat().st_size:
            time.sleep(_TEE_SECONDS)  # our words may still be in the pipe
        note = {"inode": path.stat().st_ino} if is_open else {"start": _start_of(path)}
        write_atomically(_notes_folder() / path.name / digest_of(path)[:16], json.dumps(note))


@contextlib.contextmanager
def remembering_redirects() -> Iterator[None]:
    files = _output_files()
    for path in files:
        _remember(path, is_open=True)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        for path in files:
            _remember(path, is_open=False)


def redirected_among(root: Path, names: list[str]) -> list[str]:
    """Those of these files that hold our output."""
    remembered = {folder.name for folder in _notes_folder().glob("*")}
    return [name for name in names if os.path.basename(name) in remembered and _is_remembered(root / name)]


def _is_remembered(path: Path) -> bool:
    if not path.is_file():
        return False
    start = _start_of(path)
    for note in (json.loads(file.read_bytes()) for file in (_notes_folder() / path.name).glob("[!.]*")):
        was = note.get("start")
        # An empty beginning would fit every file, so it stands only for a file that is still empty.
        if note.get("inode") == path.stat().st_ino or was == start or (was and start.startswith(was)):
            return True
    return False
