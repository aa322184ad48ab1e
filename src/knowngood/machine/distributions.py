"""What is installed in a Python's folders, read from the installers' own records."""

import contextlib
import csv
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.binary.elf import LIBRARY_NAME, is_for_this_processor, read_elf
from knowngood.binary.outline import uses_torch_or_cuda
from knowngood.data import packages
from knowngood.diagnose.package import BinaryPackage, Metadata

_INFO = re.compile(r"([^-]+)(?:-([^-]+))?.*\.(dist-info|egg-info|egg)")
_LIBRARY_ROW = re.compile(r'(?m)^.*\.so[\d.]*"?,.*$')
_NVIDIAS = re.compile(
    r"nvidia-(cuda-|cu(blas|dnn|fft|file|rand|solver|sparse)|nccl|nv(jitlink|shmem|tx))|cuda-toolkit$"
)
_NOT_INSTALLED_FROM = {"build", "dist", "node_modules", "reports", "third_party", "__pycache__"}


def is_nvidias(name: str) -> bool:
    """One of the wheels from which torch takes CUDA's libraries."""
    return bool(_NVIDIAS.match(name))


@dataclass(frozen=True, eq=False)
class Distribution:
    name: str
    version: str
    site: Path
    info: Path | None  # its metadata's folder; None for files that no installer put there
    python: str | None

    def read(self, name: str) -> str:
        with contextlib.suppress(OSError):
            return (self.info / name).read_text(errors="replace") if self.info else ""
        return ""

    @functools.cached_property
    def metadata_text(self) -> str:
        """An egg keeps its requirements apart."""
        text = (self.read("METADATA") or self.read("PKG-INFO")).partition("\n\n")[0].rstrip()
        of_an_egg = re.split(r"(?m)^\[", self.read("requires.txt"))[0].split()
        required = (f"Requires-Dist: {requirement}" for requirement in of_an_egg)
        return "\n".join([text or f"Name: {self.name}\nVersion: {self.version}", *required])

    @functools.cached_property
    def metadata(self) -> Metadata:
        return Metadata.parse(self.metadata_text, self.python, is_published="manylinux" in self.read("WHEEL"))

    @property
    def is_nvidias(self) -> bool:
        return is_nvidias(self.name)

    def requires_with(self, extras: Iterable[str]) -> list[Requirement]:
        return [
            each for extra in extras for each in Metadata.parse(self.metadata_text, self.python, extra=extra).requires
        ]

    @functools.cached_property
    def source_folder(self) -> Path | None:
        """That it was built from, if that is on this machine."""
        with contextlib.suppress(ValueError, KeyError, TypeError):
            origin = json.loads(self.read("direct_url.json"))
            if "dir_info" in origin:
                return Path(url2pathname(urlsplit(origin["url"]).path))
        return None

    @property
    def is_from_an_index(self) -> bool:
        """Or from a wheel's address, as against a folder, a repository or `setup.py install`."""
        is_from_source = re.search(r'"(dir|vcs)_info"', self.read("direct_url.json"))
        is_recorded = self.info and self.info.suffix == ".dist-info"
        return bool(is_recorded and not is_from_source and not packages.named(self.name).repository)

    @property
    def is_editable(self) -> bool:
        return bool(re.search(r'"editable": *true', self.read("direct_url.json")))

    @property
    def root(self) -> Path:
        return self.source_folder if self.source_folder and self.is_editable and not self.recorded else self.site

    @functools.cached_property
    def recorded(self) -> dict[Path, str]:
        """The libraries that the installer wrote, each with its size where it gave one."""
        rows = csv.reader(_LIBRARY_ROW.findall(self.read("RECORD")))
        sizes = {row[0]: row[-1] for row in rows if LIBRARY_NAME.search(row[0])}
        return {Path(os.path.normpath(self.site / name)): size for name, size in sizes.items()}

    @functools.cached_property
    def top_level(self) -> list[str]:
        """The first part of each path that it installed."""
        recorded = re.findall(r'(?m)^"?([^/,"\n]+)', self.read("RECORD"))
        names = recorded or self.read("top_level.txt").split() or [self.name.replace("-", "_")]
        return [
            name for name in dict.fromkeys(names) if not _INFO.fullmatch(name) and name not in ("..", "__pycache__")
        ]

    @functools.cached_property
    def libraries(self) -> list[Path]:
        """Those that are there now."""
        if self.root != self.site:
            return list(libraries_under(self.root))
        if self.read("RECORD"):
            return [path for path in self.recorded if path.is_file()]
        places = (place for name in self.top_level for place in [self.site / name, *self.site.glob(f"{name}.*so")])
        return [path for place in places for path in libraries_under(place)]

    @functools.cached_property
    def is_an_extension(self) -> bool:
        """It links against torch or CUDA. A damaged library counts where it asks for torch, so that it is reported."""
        if self.name == "torch" or self.is_nvidias:
            return False
        for path in self.libraries:
            try:
                if uses_torch_or_cuda(path):
                    return True
            except (OSError, ValueError):
                if any(canonicalize_name(each.name) == "torch" for each in self.metadata.requires):
                    return True
        return False

    @functools.cached_property
    def package(self) -> BinaryPackage:
        """Raises BinaryError for a damaged library."""
        binaries = [read_elf(path) for path in self.libraries if is_for_this_processor(path)]
        return BinaryPackage(self.metadata, self.root, binaries)


def libraries_under(place: Path) -> Iterator[Path]:
    """Without what a build left behind in a source folder, and the environments in it."""
    if place.is_file() and LIBRARY_NAME.search(place.name):
        yield place
    for parent, folders, names in os.walk(place):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NOT_INSTALLED_FROM)
        if "pyvenv.cfg" in names:
            folders.clear()
        yield from (
            path for name in sorted(names) if LIBRARY_NAME.search(name) and (path := Path(parent, name)).is_file()
        )


def _recorded_in(site: Path, python: str | None) -> Iterator[Distribution]:
    for entry in [site] if site.suffix == ".egg" else sorted(site.iterdir()):
        named = _INFO.fullmatch(entry.name)
        if named and (named[3] != "egg" or entry == site):  # an egg counts where it is on the path
            info = entry / "EGG-INFO" if named[3] == "egg" else entry
            yield Distribution(canonicalize_name(named[1]), named[2] or "", site, info, python)


def _strays_in(site: Path, owners: Sequence[Distribution], python: str | None) -> Iterator[Distribution]:
    """What was copied in by hand."""
    owned = {name.partition(".")[0] for owner in owners for name in owner.top_level}
    names = {entry.name.partition(".")[0] for entry in site.iterdir() if not _INFO.fullmatch(entry.name)}
    strays = sorted(name for name in names - owned if name.isidentifier() and name != "__pycache__")
    return (Distribution(name, "", site, None, python) for name in strays)


def distributions_in(folders: Sequence[str], python: str | None) -> dict[str, Distribution]:
    """By name. Of two, the one that Python finds first."""
    found: dict[str, Distribution] = {}
    for site in (Path(folder).resolve() for folder in folders):
        recorded = list(_recorded_in(site, python))
        strays = _strays_in(site, recorded, python) if site.name.endswith("-packages") else ()
        for distribution in [*recorded, *strays]:
            found.setdefault(distribution.name, distribution)
    return found
