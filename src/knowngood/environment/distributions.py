"""An installed package, as its installer's record describes it."""

import contextlib
import csv
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from knowngood.addresses import secrets_in, without_login
from knowngood.binary.elf import LIBRARY_NAME
from knowngood.data.cuda_wheels import is_cuda_wheel
from knowngood.diagnose.package import Metadata
from knowngood.environment.import_path import ImportPath, folders_in_pth
from knowngood.redaction import hide_everywhere
from knowngood.resolve.plan import Origin, OriginKind
from knowngood.resolve.torch_builds import is_on_the_torch_index

INFO = re.compile(r"([^-]+)(?:-([^-]+))?.*\.(dist-info|egg-info|egg)")
_LIBRARY_ROW = re.compile(r'(?m)^.*\.so[\d.]*"?,.*$')
_BUILD_FILES = ("setup.py", "pyproject.toml")
# What wheels ship, and checkouts hold, beside the package itself.
_AUXILIARY = re.compile(r"(test|doc|example|benchmark|script|tool)s?|setup|conftest|__editable__\w*")


@dataclass(frozen=True, eq=False)
class Distribution:
    name: str
    version: str
    site: Path
    info: Path | None  # its metadata's folder; None for files that no installer put there
    python: str | None
    imports: ImportPath
    stale: Sequence[Path] = ()  # the metadata of other releases, left beside it

    def read(self, name: str) -> str:
        """A file of its metadata, or an empty string."""
        if not self.info:
            return ""
        try:
            return (self.info / name).read_text(errors="replace")
        except OSError:
            return ""

    @functools.cached_property
    def record(self) -> str:
        return self.read("RECORD")

    @functools.cached_property
    def metadata_text(self) -> str:
        """The headers of its METADATA, without the description."""
        headers = (self.read("METADATA") or self.read("PKG-INFO")).partition("\n\n")[0].rstrip()
        lines = [headers or f"Name: {self.name}\nVersion: {self.version}"]
        # An egg has its requirements in another file, where a [section] starts those of an extra.
        for requirement in re.split(r"(?m)^\[", self.read("requires.txt"))[0].split():
            lines.append(f"Requires-Dist: {requirement}")
        return "\n".join(lines)

    @functools.cached_property
    def metadata(self) -> Metadata:
        return Metadata.parse(self.metadata_text, self.python, is_published="manylinux" in self.read("WHEEL"))

    @property
    def parsed_version(self) -> Version | None:
        with contextlib.suppress(InvalidVersion):
            return Version(self.version or self.metadata.version)
        return None

    @property
    def is_cuda_wheel(self) -> bool:
        return is_cuda_wheel(self.name)

    def requires_with(self, extras: Iterable[str]) -> list[Requirement]:
        requirements: list[Requirement] = []
        for extra in extras:
            requirements += Metadata.parse(self.metadata_text, self.python, extra=extra).requires
        return requirements

    @property
    def _is_in_a_checkout(self) -> bool:
        """Whether it is imported from its source, as after `setup.py develop`, or with the checkout on PYTHONPATH."""
        is_loose = not self.info or self.info.suffix == ".egg-info"
        return is_loose and not self.site.name.endswith("-packages")

    @functools.cached_property
    def origin(self) -> Origin:
        if self._is_in_a_checkout:
            folder = project_around(self.site)
            return Origin(OriginKind.FOLDER, str(folder), is_editable=True) if folder else Origin(OriginKind.UNKNOWN)
        if not (self.info and self.info.suffix == ".dist-info"):  # as after `setup.py install`
            return Origin(OriginKind.UNKNOWN)
        recorded = self.read("direct_url.json")
        if not recorded:
            return Origin()
        try:
            return _origin_in(json.loads(recorded))
        except (ValueError, KeyError, TypeError, AttributeError):
            return Origin(OriginKind.UNKNOWN)

    @property
    def source_folder(self) -> Path | None:
        """The folder that it was built from."""
        return Path(self.origin.address) if self.origin.kind is OriginKind.FOLDER else None

    @property
    def is_editable(self) -> bool:
        return self._is_in_a_checkout or self.origin.is_editable

    @functools.cached_property
    def recorded(self) -> dict[Path, str]:
        """The libraries that the installer wrote, each with its size where it gave one."""
        rows = csv.reader(_LIBRARY_ROW.findall(self.record))
        sizes = {row[0]: row[-1] for row in rows if LIBRARY_NAME.search(row[0])}
        return {Path(os.path.normpath(self.site / name)): size for name, size in sizes.items()}

    @functools.cached_property
    def libraries(self) -> list[Path]:
        """The recorded libraries that still exist."""
        return [path for path in self.recorded if path.is_file()]

    @functools.cached_property
    def top_level(self) -> list[str]:
        """The first part of each path that it installed."""
        recorded = re.findall(r'(?m)^"?([^/,"\n]+)', self.record)
        names = recorded or self._declared_modules or [self.name.replace("-", "_")]
        return [name for name in dict.fromkeys(names) if not INFO.fullmatch(name) and name not in ("..", "__pycache__")]

    @property
    def _declared_modules(self) -> list[str]:
        return self.read("top_level.txt").split()

    @functools.cached_property
    def modules(self) -> dict[str, Path]:
        """What a user imports, each with the folder or file where it was installed. Python may find another first."""
        if not self.info:
            if hook := self.imports.hooks.get(self.name):
                return {self.name: Path(hook.places[0]).resolve()}
            return self._locate(self.site, [self.name])

        modules = dict(self._recorded_modules()) if self.record else self._locate(self.site, self.top_level)
        # An editable install points to its checkout, either by a .pth file or by an import hook.
        for folder in self._added_folders():
            modules = {name: place for name, place in modules.items() if not place.is_relative_to(folder)}
            modules |= self._locate(folder, self._names_in(folder))
        for name, hook in self.imports.hooks.items():
            place = Path(hook.places[0]).resolve()
            is_in_its_source = self.is_editable and self.source_folder and place.is_relative_to(self.source_folder)
            if is_in_its_source or f"{hook.finder}.py" in self.top_level:
                modules.pop(hook.finder, None)
                modules[name] = place
        return {name: place for name, place in modules.items() if not self._is_auxiliary(name, place)}

    @property
    def is_gone(self) -> bool:
        """Only its metadata is left."""
        places = self.modules.values()
        return bool(places) and not any(place.exists() for place in places)

    @property
    def lost_init_files(self) -> list[Path]:
        """The recorded __init__.py files that are gone. Such a package still imports, as an empty namespace."""
        lost = []
        for name in self.top_level:
            folder = self.site / name
            has_lost_it = name in self._packages and folder.is_dir() and not self.imports.is_package(folder)
            if has_lost_it and folder in self.modules.values():
                lost.append(folder / "__init__.py")
        return lost

    def _is_auxiliary(self, module: str, place: Path) -> bool:
        top = module.partition(".")[0]
        if top == self.name or not _AUXILIARY.fullmatch(top):
            return False
        return not any(path.is_relative_to(place) for path in self.recorded)

    def _recorded_modules(self) -> Iterator[tuple[str, Path]]:
        """Its outermost packages, and the modules outside them. Some lie inside a namespace package."""
        for top in self.top_level:
            if top.isidentifier() and top in self._packages:
                yield top, self.site / top
                continue
            # The recorded .py and .so files at or under `top`.
            for path in re.findall(rf"(?m)^({re.escape(top)}(?:/[^,\n]*)?)(?:(?<=\.py)|(?<=\.so)),", self.record):
                parts = self._up_to_outermost_package(path.split("/"))
                place = self.site.joinpath(*parts)
                *packages, file = place.relative_to(self._imported_from(place)).parts
                names = [*packages, file.partition(".")[0]]
                if all(map(str.isidentifier, names)):
                    yield ".".join(names), place

    def _imported_from(self, place: Path) -> Path:
        """Another package's .pth file may put a folder of this one on the path, as nvidia-cutlass-dsl's does."""
        for folder in place.parents:
            if folder == self.site or str(folder) in self.imports.folders:
                return folder
        return self.site

    def _up_to_outermost_package(self, parts: list[str]) -> list[str]:
        """The parts of a file's path as far as its outermost package, or all of them if it is in none."""
        for count in range(1, len(parts)):
            if "/".join(parts[:count]) in self._packages:
                return parts[:count]
        return parts

    @functools.cached_property
    def _packages(self) -> set[str]:
        """The recorded folders that have an __init__.py."""
        rows = (row for row in self.record.splitlines() if "/__init__.py," in row)
        return {row.partition("/__init__.py,")[0] for row in rows}

    def _added_folders(self) -> list[Path]:
        """The folders that its .pth files put on Python's path."""
        folders = []
        for name in self.top_level:
            if name.endswith(".pth"):
                folders += [folder for folder in folders_in_pth(self.site / name) if folder != self.site]
        return folders

    def _names_in(self, folder: Path) -> list[str]:
        """Its modules in a checkout. A single .py file counts only if it is declared, since most are scripts."""
        declared = self._declared_modules
        candidates = [*declared, self.name.replace("-", "_")]
        names = [name for name in candidates if (folder / f"{name}.py").is_file()]
        for name in self.imports.modules_in(folder):
            if not declared or name.partition(".")[0] in declared:
                names.append(name)
        return names

    def _locate(self, folder: Path, names: Iterable[str]) -> dict[str, Path]:
        """Each of these modules that the folder holds, with its own folder or file."""
        places = {}
        for name in names:
            path = folder / name.replace(".", "/")
            if self.imports.is_package(path):
                places[name] = path
            elif file := self.imports.module_file(path.parent, path.name) or _compiled_module(path):
                places[name] = file
            elif path.is_dir():  # a namespace package
                children = [f"{name}.{child}" for child in self.imports.modules_in(path, depth=1)]
                places |= self._locate(folder, children) or {name: path}
        return places


def _origin_in(direct_url: dict[str, Any]) -> Origin:
    """Reads direct_url.json, which an installer writes for a package that did not come from an index."""
    address, subdirectory = direct_url["url"], direct_url.get("subdirectory", "")
    if "dir_info" in direct_url:
        folder = Path(url2pathname(urlsplit(address).path), subdirectory)
        return Origin(OriginKind.FOLDER, str(folder), is_editable=bool(direct_url["dir_info"].get("editable")))
    if is_on_the_torch_index(address):  # PyTorch's builds stand in for each other, wherever they are served
        return Origin()
    if not address.startswith("ssh:"):  # there the login is `git`, and no secret
        address = without_login(address)
    fragment = f"#subdirectory={subdirectory}" if subdirectory else ""
    if vcs := direct_url.get("vcs_info"):
        return Origin(OriginKind.REPOSITORY, f"{vcs['vcs']}+{address}@{vcs['commit_id']}{fragment}")
    hide_everywhere(secrets_in(address))  # a token in its path or its query
    return Origin(OriginKind.FILE, address + fragment)


def _compiled_module(stem: Path) -> Path | None:
    """A compiled module of this name, even one for another Python."""
    return min(stem.parent.glob(f"{stem.name}.*so"), default=None)


def project_around(folder: Path) -> Path | None:
    """The checkout whose packages lie in this folder, or in its src/."""
    for candidate in (folder, folder.parent):
        if any((candidate / name).is_file() for name in _BUILD_FILES):
            return candidate
    return None
