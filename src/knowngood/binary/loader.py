"""What glibc's loader would do with a file, worked out without loading anything."""

import contextlib
import copy
import functools
import os
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from knowngood.binary.elf import Elf, Need, is_for_another_processor, read_elf
from knowngood.binary.view import View
from knowngood.errors import BinaryError
from knowngood.platforms import HOST, judged
from knowngood.process import run_tool

DRIVER_LIBRARIES = {"libcuda.so.1": re.compile(r"cu[A-Z]"), "libnvidia-ml.so.1": re.compile(r"nvml")}
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER_BYTES = 48
_CACHE_ENTRY = struct.Struct("<4xII12x")  # the offsets of a soname and of its path


@dataclass(eq=False)
class Loaded:
    """A library or program in a process. `loader` is the object whose need brought it in."""

    path: str  # as the process names it
    elf: Elf
    loader: "Loaded | None"
    dependencies: "list[Loaded]" = field(default_factory=list)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def closure(self) -> "list[Loaded]":
        """Itself and all that it needs, breadth first, which is the order of symbol look-up."""
        order = [self]
        for loaded in order:
            order += [dependency for dependency in dict.fromkeys(loaded.dependencies) if dependency not in order]
        return order


@dataclass
class Resolution:
    """The outcome of loading one object and all that it needs."""

    root: Loaded
    scope: list[Loaded] = field(default_factory=list)
    missing_libraries: list[tuple[str, Loaded]] = field(default_factory=list)  # soname, who needs it
    missing_versions: list[tuple[str, Loaded, Loaded]] = field(default_factory=list)  # version, lacking, who needs it
    missing_symbols: list[tuple[Need, Loaded]] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)  # needed, not looked at, and taken to be there

    @property
    def resolves(self) -> bool:
        return not (self.missing_libraries or self.missing_versions or self.missing_symbols)


@functools.lru_cache(maxsize=16)
def _read_loader_cache(path: Path) -> dict[str, list[str]]:
    content = path.read_bytes()
    start = content.find(_CACHE_MAGIC)
    if start < 0:
        return {}
    (count,) = struct.unpack_from("<I", content, start + len(_CACHE_MAGIC))

    def text(offset: int) -> str:
        return os.fsdecode(content[start + offset : content.index(b"\0", start + offset)])

    paths: dict[str, list[str]] = {}
    entries_start = start + _CACHE_HEADER_BYTES
    entries = content[entries_start : entries_start + _CACHE_ENTRY.size * count]
    for name, location in _CACHE_ENTRY.iter_unpack(entries):
        paths.setdefault(text(name), []).append(text(location))
    return paths


def _with_token(folder: str, token: str, value: str) -> str:
    return re.sub(rf"\${token}\b|\$\{{{token}\}}", lambda _: value, folder)


@functools.cache
def _platform_token() -> str:
    """The value of $PLATFORM. It depends on the processor and on glibc, so this machine's loader is asked."""
    with contextlib.suppress(OSError):
        diagnostics = run_tool([HOST.loader, "--list-diagnostics"]).stdout
        if platform := re.search(r'(?m)^dl_platform="(\w+)"', diagnostics):
            return platform[1]
    return HOST.machine


class Process:
    """A process's loaded objects. `last_folders` are searched after everywhere that the loader looks."""

    def __init__(self, view: View, library_path: Sequence[str] = (), last_folders: Sequence[str] = ()) -> None:
        self.view, self._library_path, self.last_folders = view, library_path, list(last_folders)
        self.assumes: Callable[[str], object] = lambda _: False
        self._program: Loaded | None = None
        self._global: list[Loaded] = []
        self._by_name: dict[str, Loaded] = {}
        self._by_file: dict[Path, Loaded] = {}

    def fork(self) -> "Process":
        child = copy.copy(self)
        child._global = list(self._global)
        child._by_name = dict(self._by_name)
        child._by_file = dict(self._by_file)
        child.last_folders = list(self.last_folders)
        return child

    @property
    def loaded(self) -> list[Loaded]:
        return list(self._by_file.values())

    def library_named(self, soname: str) -> Loaded | None:
        return self._by_name.get(soname)

    def locate(self, soname: str) -> str | None:
        """Where a library with no search paths of its own would find this one."""
        return next(filter(self._ends_the_search, self._candidates(soname, self._program)), None)

    def is_on_run_path(self, soname: str, needer: Loaded) -> bool:
        folders = self._expanded(needer.elf.runpath or needer.elf.rpath, needer)
        return any(self.view.file(f"{folder}/{soname}") for folder in folders)

    def start(self, program: str, check: bool = True) -> Resolution:
        self._program = self._map(self.view.real_path(program), None)
        if not self._program:
            raise BinaryError(f"{program} is not an executable for this platform")
        return self._link(self._program, [self._program], is_global=True, check=check)

    def open(self, path: str, is_global: bool = False, check: bool = True) -> Resolution:
        """`dlopen` with RTLD_NOW. Without `check`, it only takes note of what gets loaded."""
        before = set(self._by_file.values())
        root = self._map(path, None)
        if not root:
            raise BinaryError(f"{path} is not a library for this platform")
        new = [] if root in before else [root]
        return self._link(root, new, is_global, check)

    def _map(self, path: str, loader: Loaded | None) -> Loaded | None:
        file = self.view.file(path)
        if not file:
            return None
        if file not in self._by_file:
            try:
                self._by_file[file] = Loaded(path, read_elf(file), loader)
            except BinaryError:
                return None
        loaded = self._by_file[file]
        if loaded.elf.soname:
            self._by_name.setdefault(loaded.elf.soname, loaded)
        return loaded

    def _expanded(self, folders: Sequence[str], owner: Loaded) -> Iterator[str]:
        for folder in folders:
            if "LIB" in folder:
                folder = _with_token(folder, "LIB", self._lib_token())
            if "PLATFORM" in folder:
                folder = _with_token(folder, "PLATFORM", _platform_token())
            yield _with_token(folder, "ORIGIN", os.path.dirname(owner.path))

    def _lib_token(self) -> str:
        """The value of $LIB: the folder that the loader itself lies in, such as lib64 or lib/x86_64-linux-gnu."""
        return os.path.dirname(self.view.real_path(judged().loader)).removeprefix("/usr").lstrip("/")

    def _inherited_rpath(self, needer: Loaded) -> Iterator[str]:
        """RPATH serves a file's dependencies too. A file that also has a RUNPATH gives none."""
        chain = [needer]
        while chain[-1].loader:
            chain.append(chain[-1].loader)
        if self._program:
            chain.append(self._program)
        for owner in chain:
            if not owner.elf.runpath:
                yield from self._expanded(owner.elf.rpath, owner)

    def _candidates(self, name: str, needer: Loaded | None) -> Iterator[str]:
        """The paths that the loader tries for a name, in its order."""
        if needer and "/" in name:
            yield from self._expanded([name], needer)
            return
        if not needer:
            folders = list(self._library_path)
        elif needer.elf.runpath:
            folders = [*self._library_path, *self._expanded(needer.elf.runpath, needer)]
        else:
            folders = [*self._inherited_rpath(needer), *self._library_path]
        yield from (f"{folder}/{name}" for folder in folders if folder.startswith("/"))
        if cache := self.view.file("/etc/ld.so.cache"):
            yield from _read_loader_cache(cache).get(name, [])
        yield from (f"{folder}/{name}" for folder in (*judged().library_folders, *self.last_folders))

    def _ends_the_search(self, path: str) -> bool:
        file = self.view.file(path)
        return bool(file and os.access(file, os.R_OK) and not is_for_another_processor(file))

    def _find(self, name: str, needer: Loaded) -> Loaded | None:
        if name in self._by_name:  # a loaded object with this soname wins over every search path
            return self._by_name[name]
        for path in self._candidates(name, needer):
            if self._ends_the_search(path):
                library = self._map(path, needer)
                if library:
                    self._by_name[name] = library
                return library
        return None

    def _link(self, root: Loaded, new: list[Loaded], is_global: bool, check: bool) -> Resolution:
        """Load what the new objects need, and what those need in turn."""
        resolution = Resolution(root)
        known = set(self._by_file.values())
        for needer in new:  # grows as we go
            for name in needer.elf.needed:
                if self.assumes(name):
                    resolution.assumed.append(name)
                elif dependency := self._find(name, needer):
                    needer.dependencies.append(dependency)
                    if dependency not in known:
                        known.add(dependency)
                        new.append(dependency)
                elif name in DRIVER_LIBRARIES:
                    resolution.assumed.append(name)
                else:
                    resolution.missing_libraries.append((name, needer))
        resolution.scope = list(dict.fromkeys([*self._global, *root.closure()]))
        if is_global:
            self._global = resolution.scope
        if check:
            for needer in new:
                self._check(needer, resolution)
        return resolution

    def _check(self, needer: Loaded, resolution: Resolution) -> None:
        for soname, versions in needer.elf.versions_needed.items():
            provider = self._by_name.get(soname)
            if not provider or not provider.elf.versions_defined:
                continue  # the loader accepts a library that has no versions at all
            for version in versions:
                if version not in provider.elf.versions_defined:
                    resolution.missing_versions.append((version, provider, needer))
        drivers = [DRIVER_LIBRARIES[name] for name in resolution.assumed if name in DRIVER_LIBRARIES]
        unmet = [need for need in needer.elf.needs if not need.weak]
        for loaded in resolution.scope:
            if not unmet:  # the other libraries' symbols need not be read
                break
            exports = loaded.elf.exports
            unmet = [need for need in unmet if need.name not in exports or not loaded.elf.satisfies(need)]
        for need in unmet:
            if not any(driver.match(need.name) for driver in drivers):
                resolution.missing_symbols.append((need, needer))
