"""The binaries of one package, and what its metadata asks for."""

import functools
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from email.parser import HeaderParser
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from knowngood.binary.elf import Elf
from knowngood.binary.plug_ins import plug_ins_of
from knowngood.data import facts, packages
from knowngood.diagnose.import_code import ImportCode
from knowngood.diagnose.torch_symbols import indexed_release
from knowngood.requirements import allows, applicable, range_for
from knowngood.versions import CudaVersion, TorchVersion


@dataclass(frozen=True)
class Metadata:
    name: str = ""  # empty for loose files
    version: str = ""
    requires: tuple[Requirement, ...] = ()  # on our platform, without its extras'
    python: SpecifierSet = SpecifierSet()  # noqa: RUF009
    is_published: bool = False  # it came from a wheel that was made for other people's machines

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @classmethod
    def parse(cls, text: str, python: str | None, is_published: bool = False, extra: str = "") -> Self:
        """Markers are evaluated for `python`, or else ours. What can't be read asks for nothing, as with pip."""
        headers = HeaderParser().parsestr(text)
        name, version = canonicalize_name(headers.get("Name", "")), headers.get("Version", "")
        requires = applicable(headers.get_all("Requires-Dist", []), python or platform.python_version(), extra)
        if torch := packages.named(name).torch_for(version):
            requires.append(Requirement(f"torch{torch}"))
        try:
            pythons = SpecifierSet(headers.get("Requires-Python", ""))
        except InvalidSpecifier:
            pythons = SpecifierSet()
        return cls(name, version, tuple(requires), pythons, is_published)

    def wants(self, name: str) -> SpecifierSet:
        return range_for(name, self.requires)

    def admits(self, torch: TorchVersion) -> bool:
        """A bare version is its default wheel, which PyTorch's own index has under a label too."""
        release = indexed_release(torch) or torch.release
        build = facts.as_published(torch).build
        if not build and (cuda := facts.default_torch_cuda(release)):
            build = cuda.label
        return allows(self.wants("torch"), str(TorchVersion(release, build)))

    @property
    def known(self) -> packages.KnownPackage | None:
        if not self.name:
            return None
        known = packages.named(self.name)
        if known.wheels or known.switches or known.repository or not self.is_published:
            return known
        is_pinned = any(clause.operator == "==" for clause in self.wants("torch"))
        return replace(known, wheels="pinned" if is_pinned else "unpinned")


@dataclass(frozen=True, eq=False)
class BinaryPackage:
    metadata: Metadata
    root: Path
    binaries: Sequence[Elf]
    is_unpacked_wheel: bool = False  # so `root` stands for site-packages
    chosen: Sequence[Elf] = ()  # where the user asks about only some of the binaries
    code: ImportCode = field(default_factory=lambda: ImportCode({}))
    known_plug_ins: Mapping[str, Sequence[str]] | None = None  # where the binaries are outlines, with no strings

    @classmethod
    def of_wheel(cls, folder: Path, binaries: Sequence[Elf], python: str | None) -> Self:
        """`folder` is where the wheel was unpacked."""
        texts = {name: _text_of(folder, f"*.dist-info/{name}") for name in ("METADATA", "WHEEL")}
        metadata = Metadata.parse(texts["METADATA"], python, is_published="manylinux" in texts["WHEEL"])
        modules = {file.parent.name: file.parent for file in folder.glob("*/__init__.py")}
        modules |= {file.stem: file for file in folder.glob("*.py")}
        return cls(metadata, folder, binaries, is_unpacked_wheel=True, code=ImportCode(modules))

    def name_of(self, elf: Elf) -> str:
        return str(elf.path.relative_to(self.root)) if elf.path.is_relative_to(self.root) else elf.path.name

    @property
    def is_a_package(self) -> bool:
        """False for a build's loose files, which no Python code loads in the right order."""
        return bool(self.metadata.name) or (self.root / "__init__.py").is_file()

    @functools.cached_property
    def to_load(self) -> list[Elf]:
        """No import starts a program that a package brings beside its libraries."""
        if self.chosen:
            return list(self.chosen)
        optional = packages.OPTIONAL_LIBRARIES
        libraries = [elf for elf in self.binaries if not (elf.is_executable or elf.path.name in optional)]
        if libraries and self.is_a_package:
            return libraries
        return list(self.binaries)

    @functools.cached_property
    def built_with(self) -> CudaVersion | None:
        """PyTorch's own packages keep the label that their names on the default index lack."""
        file = self.root / self.metadata.name / "version.py"
        if not file.is_file():
            return None
        label = re.search(r"\+(cu\d+)", file.read_text(errors="replace"))
        return CudaVersion.from_label(label[1]) if label else None

    @functools.cached_property
    def opens_libraries_globally(self) -> bool:
        """Then a library's symbols serve others that are not linked to it."""
        folders: set[Path] = set()
        for elf in self.binaries:
            folders.update(folder for folder in elf.path.parents if self.root in folder.parents)
        for folder in folders:
            for file in [*folder.glob("*.py"), *folder.glob("*/__init__.py")]:
                if file.is_file() and b"RTLD_GLOBAL" in file.read_bytes():
                    return True
        return False

    @functools.cached_property
    def _plug_ins(self) -> Mapping[str, Sequence[str]]:
        if self.known_plug_ins is not None:
            return self.known_plug_ins
        names = [elf.path.name for elf in self.binaries]
        return {elf.path.name: plug_ins_of(elf, names) for elf in self.binaries}

    def opens_both(self, one: Elf, other: Elf) -> bool:
        """Whether one of its binaries opens these two by their names, as onnxruntime does its providers."""
        return any(one.path.name in names and other.path.name in names for names in self._plug_ins.values())


def _text_of(folder: Path, pattern: str) -> str:
    paths = sorted(folder.glob(pattern))
    return paths[0].read_text(errors="replace") if paths else ""
