"""The files that cells build, and their fingerprint."""

import functools
import hashlib
import math
import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from knowngood.errors import UnavailableError
from knowngood.files import digest_of, file_sha256
from knowngood.model import Source
from knowngood.own_files import without_our_table

NATIVE_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|cu|h|hh|hpp|hxx|cuh|inl)$")
_BUILD_PRODUCT = re.compile(r"\.(o|obj|a|so|cubin|fatbin)$")
_README = re.compile(r"(?i)\.(md|rst)$|readme[^/]*$")
_OLDEST_TIME = 946684800  # the year 2000: in the past for make, and a date that zip can store


@dataclass(frozen=True)
class Content:
    data: bytes
    is_executable: bool = False


@dataclass(frozen=True)
class AppliedPatch:
    name: str
    digest: str


def identity_of(patches: Iterable[AppliedPatch]) -> str | None:
    """One digest for a cell's patches, or None if it has none."""
    digests = [patch.digest for patch in patches]
    return digest_of(digests)[:32] if digests else None


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The files under `root`, with the edits of patches held in memory.

    `info` describes the source without its patches, since cells of one source can have different ones.
    """

    root: Path
    files: tuple[str, ...]
    subdir: str  # where the build starts, under `root`
    info: Source
    unhashed: frozenset[str] = frozenset()  # files whose edits change no build, such as the config
    products: tuple[str, ...] = ()  # what knowngood wrote into the project, and `files` leaves out
    logs: tuple[str, ...] = ()  # files that a run's output went to, which `files` leaves out too
    growing: Mapping[str, int] = field(default_factory=dict)  # the sizes of the `files` that our output goes to
    patches: tuple[AppliedPatch, ...] = ()
    risks: tuple[str, ...] = ()  # the edits in it that could change results
    edited: Mapping[str, Content] = field(default_factory=dict)
    unpatched: "Snapshot | None" = None

    def content(self, path: str) -> Content | None:
        """The content of a regular file, or None. `path` starts at the root."""
        if path not in self._listed:
            return None
        if path in self.edited:
            return self.edited[path]
        file = self.root / path
        if file.is_symlink() or not file.is_file():
            return None
        return Content(file.read_bytes(), _is_executable(file))

    def data(self, path: str) -> bytes | None:
        content = self.content(path)
        return content.data if content else None

    def with_files(self, changes: Mapping[str, Content | None]) -> "Snapshot":
        """A snapshot with these files changed or added. None removes a file."""
        removed = {path for path, content in changes.items() if content is None}
        edited = {path: content for path, content in {**self.edited, **changes}.items() if content}
        files = tuple(sorted({*self.files, *changes} - removed))
        return replace(self, files=files, edited=edited, unpatched=self.unpatched or self)

    def text(self, name: str) -> str:
        """A file of the project's own folder; empty where it has none."""
        path = os.path.normpath(os.path.join(self.subdir, name))
        if path in self.edited:
            return self.edited[path].data.decode(errors="replace").replace("\r\n", "\n")
        if path not in self._listed or not (self.root / path).is_file():
            return ""
        return (self.root / path).read_text(errors="replace")

    @functools.cached_property
    def names(self) -> list[str]:
        """The files in the project's own folder, as `text` takes them."""
        folder = os.path.normpath(self.subdir) + "/"
        if folder == "./":
            return list(self.files)
        return [name.removeprefix(folder) for name in self.files if name.startswith(folder)]

    @functools.cached_property
    def _listed(self) -> frozenset[str]:
        return frozenset(self.files)

    def copy_to(self, target: Path, files: Iterable[str] | None = None) -> None:
        names = list(self.files if files is None else files)
        target.mkdir(parents=True, exist_ok=True)
        for name, time in self._times(names).items():
            source, copy = self.root / name, target / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if edited := self.edited.get(name):
                copy.write_bytes(edited.data)
                copy.chmod(_mode(edited.is_executable))
            elif source.is_symlink():
                copy.symlink_to(_link_target(source))
            else:
                shutil.copyfile(source, copy)
                copy.chmod(_mode(_is_executable(source)))
            os.utime(copy, (time, time), follow_symlinks=False)

    def _times(self, names: Collection[str]) -> dict[str, int]:
        """Modification times for a copy. They keep the files' order, so that make regenerates what it would have.

        Objects and libraries are older than all else: one from another toolchain must not be taken as built.
        """
        real_times: dict[str, float] = {}
        for name in names:
            real_times[name] = math.inf if name in self.edited else (self.root / name).lstat().st_mtime_ns
        ranks = {time: rank for rank, time in enumerate(sorted(set(real_times.values())), 1)}
        times = {}
        for name, real_time in real_times.items():
            times[name] = _OLDEST_TIME
            if not _BUILD_PRODUCT.search(name):
                times[name] += ranks[real_time]
        return times

    def frozen_in(self, target: Path) -> "Snapshot":
        """A copy that later edits don't reach, so that every cell builds what the fingerprint says."""
        if self.unpatched:
            return replace(self, root=target, unpatched=self.unpatched.frozen_in(target))
        present = [name for name in self.files if os.path.lexists(self.root / name)]
        self.copy_to(target, present)
        for name, size in self.growing.items():
            os.truncate(target / name, size)
        if fingerprint(target, present, self.unhashed, self.subdir) != self.info.fingerprint:
            raise UnavailableError("the source changed while it was being read", "run again")
        return replace(self, root=target, files=tuple(present))


def _mode(is_executable: bool) -> int:
    return 0o755 if is_executable else 0o644


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o111)


def _link_target(link: Path) -> str:
    """A link's target as a relative path, which holds in a copy. `Path.resolve` would raise on a loop."""
    return os.path.relpath(os.path.realpath(link), os.path.realpath(link.parent))


def file_state(path: Path) -> object:
    if path.is_symlink():
        return _link_target(path)
    return file_sha256(path), _is_executable(path)


def fingerprint(root: Path, files: Iterable[str], unhashed: Collection[str], subdir: str) -> str:
    """A digest of names and content alone, so that it depends on neither the source's place nor its owner."""

    def state(name: str) -> object:
        path = root / name
        if _README.search(name) and not path.is_symlink():  # writing our results into it makes no new source
            return hashlib.sha256(without_our_table(path.read_bytes())).hexdigest(), _is_executable(path)
        return file_state(path)

    return digest_of(subdir, [(name, state(name)) for name in files if name not in unhashed])[:32]
