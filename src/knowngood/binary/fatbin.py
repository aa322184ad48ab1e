"""The device code in a binary: which kernels it holds, for which architectures.

A fatbin section is a row of containers, each a row of entries. An entry alone proves nothing:
nvcc writes one for a file with no kernel, and its link step adds an empty one of its own.
"""

import re
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from knowngood.binary.archs import GpuTarget
from knowngood.binary.elf import Elf
from knowngood.errors import BinaryError

_CONTAINER = struct.Struct("<IHHQ")
# kind, header size, payload size, compressed size, architecture, flags, unpacked size
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_MAGIC = 0xBA55ED50
_PTX, _SASS = 1, 2
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_MAX_IMAGE_BYTES = 1 << 30
_PTX_KERNEL = re.compile(rb"\.entry\s+([\w$]+)")
_PTX_TARGET = re.compile(rb"^\.version [\d.]+\s+\.target sm_(\d+[af]?)", re.MULTILINE)
_START_BYTES = 4096
_EM_CUDA, _ACCELERATED = b"\xbe\0", 0x08
_SYMBOL_TABLE = 2  # SHT_SYMTAB
_FUNCTION = 2  # STT_FUNC
_ENTRY_POINT = 0x10  # in a cubin symbol's st_other
DAMAGE = (ValueError, IndexError, OverflowError, struct.error)


@dataclass(frozen=True)
class _Entry:
    target: GpuTarget
    offset: int
    size: int
    flags: int
    unpacked_size: int


def _suffix(flags: int) -> str:
    if flags & _ARCH_SPECIFIC:
        return "a"
    return "f" if flags & _FAMILY else ""


def _entries(stream: BinaryIO, start: int, end: int, of_any_kind: bool = False) -> Iterator[_Entry]:
    position = start
    while position + _CONTAINER.size <= end:
        stream.seek(position)
        magic, _, header_size, body_size = _CONTAINER.unpack(stream.read(_CONTAINER.size))
        if magic != _MAGIC:
            position += 8  # padding between containers
            continue
        position += max(header_size, _CONTAINER.size)
        body_end = position + body_size
        while position < body_end:
            stream.seek(position)
            kind, header_size, size, packed_size, arch, flags, unpacked_size = _ENTRY.unpack(stream.read(_ENTRY.size))
            if header_size < 48 or position + header_size + size > min(body_end, end):
                raise ValueError("an entry lies beyond its container")
            if kind in (_PTX, _SASS) or of_any_kind:
                target = GpuTarget(arch, _suffix(flags), is_ptx=kind == _PTX)
                # `size` includes the padding after a compressed payload.
                stored_size = min(packed_size, size) if flags & (_LZ4 | _ZSTD) else size
                yield _Entry(target, position + header_size, stored_size, flags, unpacked_size)
            position += header_size + size


def _image(stream: BinaryIO, entry: _Entry) -> bytes:
    stream.seek(entry.offset)
    payload = stream.read(entry.size)
    if not entry.flags & (_LZ4 | _ZSTD):
        return payload
    if entry.unpacked_size > _MAX_IMAGE_BYTES:
        raise ValueError(f"an entry unpacks to more than {_MAX_IMAGE_BYTES >> 30} GiB")
    import lz4.block
    import zstandard

    try:
        if entry.flags & _ZSTD:
            return zstandard.ZstdDecompressor().stream_reader(payload).read(entry.unpacked_size)
        return bytes(lz4.block.decompress(payload, uncompressed_size=entry.unpacked_size))
    except (zstandard.ZstdError, lz4.block.LZ4BlockError) as error:
        raise ValueError(str(error)) from None


def images(stream: BinaryIO, start: int, end: int) -> Iterator[tuple[str, bytes]]:
    """Every entry of a fatbin section, unpacked, with its architecture."""
    for entry in list(_entries(stream, start, end, of_any_kind=True)):
        yield str(entry.target), _image(stream, entry)


@dataclass(frozen=True)
class CubinSection:
    name: bytes
    kind: int
    link: int
    content: bytes


def cubin_sections(image: bytes) -> list[CubinSection]:
    """No section, if the image is no ELF file. pyelftools would take many times as long, for thousands of cubins."""
    if not image.startswith(b"\x7fELF"):
        return []
    table, entry_size, count, names_index = struct.unpack_from("<40xQ10xHHH", image)
    headers = [struct.unpack_from("<II16xQQI", image, table + number * entry_size) for number in range(count)]
    sections = []
    for name_offset, kind, offset, size, link in headers:
        name = _string_at(image, headers[names_index][2] + name_offset)
        sections.append(CubinSection(name, kind, link, image[offset : offset + size]))
    return sections


def _string_at(data: bytes, start: int) -> bytes:
    return data[start : data.index(b"\0", start)]


def _cubin_kernels(image: bytes) -> set[str]:
    sections = cubin_sections(image)
    kernels = set()
    for table in sections:
        if table.kind != _SYMBOL_TABLE:
            continue
        for name_offset, info, other, section in struct.iter_unpack("<IBBH16x", table.content):
            is_defined_function = info & 0xF == _FUNCTION and section
            if is_defined_function and other & _ENTRY_POINT:
                kernels.add(_string_at(sections[table.link].content, name_offset).decode("latin-1"))
    return kernels


def _ptx_kernels(text: bytes) -> set[str]:
    return {name.decode() for name in _PTX_KERNEL.findall(text)}


def kernels_in_image(target: GpuTarget, image: bytes) -> set[str]:
    if target.is_ptx:
        return _ptx_kernels(image)
    return _cubin_kernels(image)


def linked_images(elf: Elf, skip: Collection[GpuTarget] = ()) -> Iterator[tuple[GpuTarget, bytes]]:
    """Each entry's target and its PTX or cubin. The caller may add to `skip` meanwhile, which saves unpacking."""
    wanted = [".nv_fatbin"]
    if elf.is_object:  # -rdc code lies here until it is device-linked
        wanted.append("__nv_relfatbin")
    try:
        with elf.path.open("rb") as stream:
            for section in elf.sections:
                if section.name in wanted and section.kind != "SHT_NOBITS":
                    start = elf.start + section.offset
                    for entry in _entries(stream, start, start + section.size):
                        if entry.target not in skip:
                            yield entry.target, _image(stream, entry)
    except DAMAGE as error:
        raise BinaryError(f"{elf.path.name} has damaged device code: {error}") from None


def _scan(elf: Elf, skip: Collection[GpuTarget]) -> Iterator[tuple[GpuTarget, set[str]]]:
    try:
        for target, image in linked_images(elf, skip):
            yield target, kernels_in_image(target, image)
    except DAMAGE as error:
        raise BinaryError(f"{elf.path.name} has damaged device code: {error}") from None


def kernels_in_file(path: Path) -> dict[GpuTarget, set[str]]:
    """The kernels in a file that nvcc wrote for -ptx, -cubin or -fatbin. Any other file has none."""
    with path.open("rb") as stream:
        start = stream.read(_START_BYTES)
        try:
            if start.startswith(_MAGIC.to_bytes(4, "little")):
                kernels: dict[GpuTarget, set[str]] = {}
                for entry in _entries(stream, 0, path.stat().st_size):
                    kernels.setdefault(entry.target, set()).update(
                        kernels_in_image(entry.target, _image(stream, entry))
                    )
                return kernels
            if start.startswith(b"\x7fELF") and start[18:20] == _EM_CUDA:
                image = start + stream.read()
                return {_cubin_target(image): _cubin_kernels(image)}
        except DAMAGE as error:
            raise BinaryError(f"{path.name} has damaged device code: {error}") from None
        if target := _PTX_TARGET.search(start):
            return {GpuTarget.parse(f"compute_{target[1].decode()}"): _ptx_kernels(start + stream.read())}
    return {}


def _cubin_target(image: bytes) -> GpuTarget:
    """The header's flags hold the architecture: in their first byte, and from version 8 of the format in the second."""
    is_old_format = image[8] < 8
    number = image[48] if is_old_format else image[49]
    suffix = ""
    if option := re.search(rb"-arch sm_%d([af]) " % number, image):  # ptxas notes its own options
        suffix = option[1].decode()
    elif is_old_format and image[49] & _ACCELERATED:
        suffix = "a"
    return GpuTarget(number, suffix, is_ptx=False)


def kernel_names(elf: Elf) -> set[str]:
    kernels: set[str] = set()
    for _, names in _scan(elf, skip=()):
        kernels |= names
    return kernels


def kernel_targets(elf: Elf, among: set[str] | None = None) -> list[GpuTarget]:
    """The architectures for which the file holds a kernel, or with `among`, one of those kernels."""
    targets: set[GpuTarget] = set()
    for target, names in _scan(elf, skip=targets):
        if among:
            names &= among
        if names:
            targets.add(target)
    return sorted(targets, key=lambda target: (target.is_ptx, target.number, target.suffix))
