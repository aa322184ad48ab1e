"""Changing an environment's files whole or not at all.

Every change is a rename, and a journal lists them all before the first is made. So whoever finds a journal can put
each file back. All of this lies in one folder among the packages, which is on their disk and goes when the work ends.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from knowngood.files import locked, parse_json_document, remove_tree, replacing
from knowngood.frozen import Frozen
from knowngood.model import FORMAT

WORK_FOLDER = ".knowngood-install"
_LOCK, _JOURNAL = "lock", "journal.json"


class Rename(Frozen):
    source: str
    target: str
    inode: int | None = None  # of a new file, so that one which someone has put there since is left alone


class Journal(Frozen):
    format: int = FORMAT
    renames: list[Rename] = []
    new_folders: list[str] = []  # outermost first
    spare_files: list[str] = []  # outside the work folder, since a rename can't cross disks


@contextlib.contextmanager
def working_on(site: Path, on_wait: Callable[[], None]) -> Iterator[Path]:
    """Gives the empty work folder, once no other `install` has it. What a killed one began is undone first."""
    with _locked(site / WORK_FOLDER, on_wait) as work:
        assert work
        _clear(work)
        try:
            yield work
        finally:
            with contextlib.suppress(OSError):  # the next command tries again
                _clear(work)


def undo_if_interrupted(site: Path) -> bool:
    """Whether a killed `install` had left the environment half changed."""
    if not ((site / WORK_FOLDER).is_dir() and os.access(site / WORK_FOLDER, os.W_OK)):
        return False
    with _locked(site / WORK_FOLDER, on_wait=None) as work:
        return bool(work and _clear(work))


@contextlib.contextmanager
def _locked(work: Path, on_wait: Callable[[], None] | None) -> Iterator[Path | None]:
    """Yields None if another process has the folder, and there is no `on_wait` to call before waiting."""
    with contextlib.ExitStack() as stack:
        if not stack.enter_context(locked(work / _LOCK, wait=False)):
            if not on_wait:
                yield None
                return
            on_wait()
            stack.enter_context(locked(work / _LOCK))
        stack.callback(_remove_if_cleared, work)
        yield work


def _remove_if_cleared(work: Path) -> None:
    with contextlib.suppress(OSError):
        (work / _LOCK).unlink()
        work.rmdir()


def _clear(work: Path) -> bool:
    """Returns whether there was a change to undo."""
    was_unfinished = False
    if (work / _JOURNAL).exists():
        journal = parse_json_document(Journal, (work / _JOURNAL).read_bytes(), work / _JOURNAL)
        is_done = (work / "done").exists()
        if not is_done:
            _undo(journal)
            was_unfinished = bool(journal.renames)
        for name in journal.spare_files:
            Path(name).unlink(missing_ok=True)
        for folder in [] if is_done else reversed(journal.new_folders):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        (work / _JOURNAL).unlink()
    for entry in work.iterdir():
        if entry.name != _LOCK:
            remove_tree(entry)
    return was_unfinished


def _undo(journal: Journal) -> None:
    """It can be cut short and run again."""
    for rename in reversed(journal.renames):
        source, target = Path(rename.source), Path(rename.target)
        if not os.path.lexists(target) or rename.inode not in (None, target.lstat().st_ino):
            continue
        if rename.inode:
            target.unlink()
        elif not os.path.lexists(source) or source.is_dir():
            if source.is_dir():  # a new package took an old module's name
                _remove_empty_tree(source)
            source.parent.mkdir(parents=True, exist_ok=True)
            target.rename(source)


def change_files(work: Path, removed: Iterable[Path], added: Mapping[Path, Path], kept_as: Mapping[Path, Path]) -> None:
    """`added` has each new file by the place that it goes to. `kept_as` has a new name for each file that must yield.

    After an error, the end of `working_on` undoes what was done.
    """
    (work / "old").mkdir()
    spares = _SpareFiles(work)
    leaving = dict.fromkeys(path for path in [*removed, *added] if _is_a_file(path) and path not in kept_as)
    outgoing = [Rename(source=str(path), target=str(spares.for_old(path))) for path in leaving]
    outgoing += [Rename(source=str(path), target=str(name)) for path, name in kept_as.items()]
    copies = {target: spares.for_new(target) for target in added if not spares.is_on_our_disk(target)}

    journal = Journal(new_folders=_missing_folders(added), spare_files=spares.names)
    _write(work, journal)
    for target, copy in copies.items():
        shutil.copy2(added[target], copy)
    incoming = []
    for target, source in {**added, **copies}.items():
        incoming.append(Rename(source=str(source), target=str(target), inode=source.lstat().st_ino))
    _write(work, journal.but(renames=[*outgoing, *incoming]))

    for rename in outgoing:
        os.rename(rename.source, rename.target)
    _remove_emptied_folders(leaving, work.parent)
    for rename in incoming:
        os.makedirs(os.path.dirname(rename.target), exist_ok=True)
        os.rename(rename.source, rename.target)
    (work / "done").touch()


class _SpareFiles:
    def __init__(self, work: Path) -> None:
        self._work, self._device, self._count = work, work.stat().st_dev, 0
        self.names: list[str] = []

    def is_on_our_disk(self, path: Path) -> bool:
        """Two mounts of one disk refuse a rename too, so all that lies outside the packages counts as elsewhere."""
        folder = _nearest_folder(path)
        return folder.stat().st_dev == self._device and folder.resolve().is_relative_to(self._work.parent)

    def for_old(self, path: Path) -> Path:
        self._count += 1
        return self._work / "old" / str(self._count) if self.is_on_our_disk(path) else self._beside(path, "old")

    def for_new(self, path: Path) -> Path:
        self._count += 1
        return self._beside(path, "new")

    def _beside(self, path: Path, kind: str) -> Path:
        spare = _nearest_folder(path) / f".knowngood-{os.getpid()}-{self._count}.{kind}"
        self.names.append(str(spare))
        return spare


def _is_a_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.parents if parent.is_dir())


def _missing_folders(paths: Iterable[Path]) -> list[str]:
    missing: set[Path] = set()
    for path in paths:
        for parent in path.parents:
            if parent in missing or parent.is_dir():
                break
            missing.add(parent)
    return list(map(str, sorted(missing)))


def _remove_emptied_folders(gone: Iterable[Path], site: Path) -> None:
    """Python would import an empty folder as a namespace package."""
    folders = {parent for path in gone for parent in path.parents if site in parent.parents}
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()


def _remove_empty_tree(folder: Path) -> None:
    for parent, _, _ in os.walk(folder, topdown=False):
        os.rmdir(parent)


def _write(work: Path, journal: Journal) -> None:
    with replacing(work / _JOURNAL) as partial, partial.open("w") as stream:
        stream.write(journal.model_dump_json())
        stream.flush()
        os.fsync(stream.fileno())
