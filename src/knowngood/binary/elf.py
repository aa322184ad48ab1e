"""Reading an ELF file without loading it.

pyelftools reads the headers. Symbol tables are unpacked from its offsets in bulk, which is
thirty times faster on torch's libraries than its own iterator.
"""

import functools
import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_E_MACHINE

from knowngood.errors import BinaryError
from knowngood.platforms import PLATFORMS, Platform, judged

LIBRARY_NAME = re.compile(r"\.so(\.[\d.]+)?$")
_SYMBOL = struct.Struct("<IBBH16x")
_TABLES = struct.Struct("<32xQQ8xH2xH2x")  # in the header: where the segments and sections are listed, and how many
_SEGMENT = struct.Struct("<8xQ16xQ16x")  # its offset and size in the file
_SECTION_BYTES = 64
_LOCAL, _WEAK = 0, 2
_VISIBILITY_BITS = 3
_HIDDEN_VISIBILITIES = (1, 2)
_HIDDEN_VERSION = 0x8000
_NO_VERSION, _FIRST_VERSION = 1, 2
_DAMAGE = (ELFError, ConstructError, struct.error, ValueError, IndexError, KeyError, OverflowError, AssertionError)


@dataclass(frozen=True)
class Need:
    """A symbol that a file takes from elsewhere, and the library that its version belongs to."""

    name: str
    weak: bool = False
    version: str | None = None
    library: str | None = None


@dataclass(frozen=True)
class ElfSection:
    name: str
    kind: str
    offset: int
    size: int
    link: int


class Elf:
    """One library, executable or object, at `start` in a file. Symbols are read on first use."""

    def __init__(self, path: Path, start: int = 0, size: int | None = None) -> None:
        self.path, self.start = path, start
        self.soname: str | None = None
        self.needed: list[str] = []
        self.rpath: list[str] = []
        self.runpath: list[str] = []
        self.versions_needed: dict[str, list[str]] = {}
        self._needed_versions: dict[int, tuple[str, str]] = {}
        self._defined_versions: dict[int, str] = {}
        try:
            if size is None:
                size = path.stat().st_size
            with path.open("rb") as stream:
                self._read_headers(stream, size)
        except (*_DAMAGE, TypeError, AttributeError) as error:
            raise BinaryError(f"{path.name} is truncated or damaged: {error}") from None
        except OSError as error:
            raise BinaryError(f"{path} can't be read: {error.strerror}") from None

    def _read_headers(self, stream: BinaryIO, size: int) -> None:
        stream.seek(self.start)
        if stream.read(4) != b"\x7fELF":
            raise BinaryError(f"{self.path.name} is not an ELF library or executable")
        stream.seek(self.start)
        if self.start:  # an archive's member: pyelftools counts offsets from the start of its stream
            stream = io.BytesIO(stream.read(size))
        elf: Any = ELFFile(stream)
        if elf["e_machine"] != judged().elf_machine or elf.elfclass != 64:
            raise BinaryError(f"{self.path.name} was built for {elf.get_machine_arch()}, not {judged().machine}")
        if elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"] > size:
            raise ValueError(f"it has {size} bytes, and its section table lies beyond them")
        if not elf["e_shoff"]:
            raise ValueError("it has no section table")
        self.is_object: bool = elf["e_type"] == "ET_REL"
        self.has_interpreter = any(segment["p_type"] == "PT_INTERP" for segment in _segment_headers(elf))
        self.is_fixed_executable: bool = elf["e_type"] == "ET_EXEC"
        self.sections = self._read_sections(elf, size)
        for number, section in enumerate(self.sections):
            if section.kind == "SHT_DYNAMIC":
                self._read_dynamic(elf.get_section(number))
            elif section.kind == "SHT_GNU_verneed":
                self._read_needed_versions(elf.get_section(number))
            elif section.kind == "SHT_GNU_verdef":
                for version, labels in elf.get_section(number).iter_versions():
                    self._defined_versions[version["vd_ndx"]] = next(labels).name

    def _read_sections(self, elf: Any, size: int) -> list[ElfSection]:
        # Only the headers: pyelftools' public iterator parses the sections too.
        headers = [elf._get_section_header(number) for number in range(elf.num_sections())]
        for header in headers:
            has_content = header["sh_type"] not in ("SHT_NOBITS", "SHT_NULL")
            if has_content and header["sh_offset"] + header["sh_size"] > size:
                raise ValueError("a section lies beyond its end")
        names_header = headers[elf.get_shstrndx()]
        names = self._read(names_header["sh_offset"], names_header["sh_size"])
        sections = []
        for header in headers:
            name = _text(names, header["sh_name"])
            sections.append(
                ElfSection(name, header["sh_type"], header["sh_offset"], header["sh_size"], header["sh_link"])
            )
        return sections

    def _read_needed_versions(self, section: Any) -> None:
        for library, versions in section.iter_versions():
            for version in versions:
                self._needed_versions[version["vna_other"]] = (version.name, library.name)
                if not version["vna_flags"] & _WEAK:
                    self.versions_needed.setdefault(library.name, []).append(version.name)

    def _read_dynamic(self, section: Any) -> None:
        for tag in section.iter_tags():
            kind = tag.entry.d_tag
            if kind == "DT_NEEDED":
                self.needed.append(tag.needed)
            elif kind == "DT_SONAME":
                self.soname = tag.soname
            elif kind == "DT_RPATH":
                self.rpath = tag.rpath.split(":")
            elif kind == "DT_RUNPATH":
                self.runpath = tag.runpath.split(":")

    def _read(self, offset: int, size: int) -> bytes:
        with self.path.open("rb") as stream:
            stream.seek(self.start + offset)
            return stream.read(size)

    def _section_of_kind(self, kind: str) -> ElfSection | None:
        return next((section for section in self.sections if section.kind == kind), None)

    def _content(self, section: ElfSection | None) -> bytes:
        if not section:
            return b""
        return self._read(section.offset, section.size)

    def section_named(self, name: str) -> bytes:
        return self._content(next((section for section in self.sections if section.name == name), None))

    def _relocated(self) -> set[int]:
        """The numbers of the symbols that some relocation names."""
        numbers: set[int] = set()
        for section in self.sections:
            if section.kind == "SHT_RELA":
                numbers |= relocated_symbols(self._content(section))
        return numbers

    def _symbols(self, kind: str, defined: bool, among: set[int] | None = None) -> Iterator[tuple[str, int, int, int]]:
        """Name, binding, visibility and version number of a table's non-local symbols."""
        table = self._section_of_kind(kind)
        if not table:
            return
        version_table = self._section_of_kind("SHT_GNU_versym") if kind == "SHT_DYNSYM" else None
        try:
            names = self._content(self.sections[table.link]).decode("latin-1")
            versions = memoryview(self._content(version_table)).cast("H")
            for number, (name_offset, info, other, section) in enumerate(_SYMBOL.iter_unpack(self._content(table))):
                binding = info >> 4
                if bool(section) != defined or binding == _LOCAL or not name_offset:
                    continue
                if among is None or number in among:
                    name = names[name_offset : names.index("\0", name_offset)]
                    version = versions[number] if versions else _NO_VERSION
                    yield name, binding, other & _VISIBILITY_BITS, version
        except (*_DAMAGE, TypeError) as error:
            raise BinaryError(f"{self.path.name} has a damaged symbol table: {error}") from None

    @property
    def is_executable(self) -> bool:
        return self.is_fixed_executable or (self.has_interpreter and not self.soname)

    @property
    def versions_defined(self) -> set[str]:
        return set(self._defined_versions.values())

    @functools.cached_property
    def needs(self) -> list[Need]:
        if self.is_object:
            symbols = self._symbols("SHT_SYMTAB", defined=False)
        else:
            # The loader looks up only the symbols that a relocation names. gcc 13's <iostream> leaves one without.
            symbols = self._symbols("SHT_DYNSYM", defined=False, among=self._relocated())
        needs = []
        for name, binding, _, number in symbols:
            version, library = self._needed_versions.get(number, (None, None))
            needs.append(Need(name, binding == _WEAK, version, library))
        if self.is_executable:
            # Data that an executable copies from a library is defined here, yet must be found there.
            for name, _, _, number in self._symbols("SHT_DYNSYM", defined=True):
                if number in self._needed_versions:
                    version, library = self._needed_versions[number]
                    needs.append(Need(name, False, version, library))
        return needs

    @functools.cached_property
    def exports(self) -> dict[str, tuple[int, ...]]:
        """Each symbol that other files can bind to, with its version numbers."""
        exports: dict[str, tuple[int, ...]] = {}
        shared: dict[tuple[int, ...], tuple[int, ...]] = {}  # one object for equal tuples, to save memory
        for name, _, visibility, version in self._symbols("SHT_DYNSYM", defined=True):
            if visibility not in _HIDDEN_VISIBILITIES and version not in self._needed_versions:
                versions = (*exports.get(name, ()), version)
                exports[name] = shared.setdefault(versions, versions)
        return exports

    def definitions(self) -> set[str]:
        """What the file defines, exported or not, as far as its tables tell."""
        return {name for name, *_ in self._symbols("SHT_SYMTAB", defined=True)} | self.exports.keys()

    def satisfies(self, need: Need) -> bool:
        """Whether glibc's loader would bind the reference to a definition here."""
        for entry in self.exports.get(need.name, ()):
            hidden = entry & _HIDDEN_VERSION
            number = entry & ~_HIDDEN_VERSION
            if need.version is None:
                if not hidden or number <= _FIRST_VERSION:
                    return True
            elif self._defined_versions.get(number) == need.version or (number < _FIRST_VERSION and not hidden):
                return True
        return False


def relocated_symbols(table: bytes) -> set[int]:
    """The symbols' numbers in a table of relocations. Each entry has six words of 32 bits, and it is the fourth."""
    return set(memoryview(table)[: len(table) - len(table) % 24].cast("I")[3::6])


def _segment_headers(elf: Any) -> Iterator[Any]:
    return (elf._get_segment_header(number) for number in range(elf.num_segments()))


def _text(table: bytes, offset: int) -> str:
    return table[offset : table.index(b"\0", offset)].decode("latin-1")


def is_elf(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(4) == b"\x7fELF"
    except OSError:
        return False


def platform_of(path: Path) -> Platform | None:
    """By how the file begins, whole or not. None if it is no ELF file for a platform that we know."""
    with path.open("rb") as stream:
        header = stream.read(20)
    machine = int.from_bytes(header[18:], "little") if header[:4] == b"\x7fELF" else None
    return next((each for each in PLATFORMS.values() if ENUM_E_MACHINE[each.elf_machine] == machine), None)


def is_for_this_processor(path: Path) -> bool:
    return platform_of(path) == judged()


def is_for_another_processor(path: Path) -> bool:
    """Whether it is ELF for another CPU or a GPU. The loader skips those, and stops at any other unreadable file."""
    with path.open("rb") as stream:
        header = stream.read(20)
    if len(header) < 20 or header[:4] != b"\x7fELF":
        return False
    is_64_bit = header[4] == 2
    return not (is_64_bit and is_for_this_processor(path))


def declared_ends(path: Path) -> tuple[int, int] | None:
    """Where the file's segments end and where its section table ends, by its header. None if that is cut short."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        try:
            segments, sections, segment_count, section_count = _TABLES.unpack(stream.read(_TABLES.size))
            stream.seek(min(segments, size))
            table = stream.read(segment_count * _SEGMENT.size)
            ends = [offset + length for offset, length in _SEGMENT.iter_unpack(table)]
        except struct.error:
            return None
    if len(ends) < segment_count:
        return None
    return max(ends, default=0), sections + section_count * _SECTION_BYTES


def read_elf(path: Path) -> Elf:
    """Like `Elf(path)`, but a file that has not changed is read once."""
    try:
        status = path.stat()
    except OSError as error:
        raise BinaryError(f"{path} can't be read: {error.strerror}") from None
    return _read_once(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(maxsize=256)
def _read_once(path: Path, _state: tuple[int, int, int]) -> Elf:
    return Elf(path)


def archive_members(path: Path) -> Iterator[tuple[str, Elf]]:
    """The objects in a static archive, by name."""
    long_names = b""
    with path.open("rb") as stream:
        if stream.read(8) != b"!<arch>\n":
            return
        while True:
            header = stream.read(60)
            size_field = header[48:58].strip()
            if len(header) < 60 or not size_field.isdigit():
                return
            name, size, start = header[:16].strip(), int(size_field), stream.tell()
            if name == b"//":
                long_names = stream.read(size)
            elif stream.read(4) == b"\x7fELF":
                if name[1:].isdigit():  # /123 is an offset into the table of long names
                    name = long_names[int(name[1:]) :].partition(b"\n")[0]
                yield name.rstrip(b"/").decode(errors="replace"), Elf(path, start, size)
            stream.seek(start + size + size % 2)  # members start at even offsets
