"""The binaries in a file, a wheel or a folder."""

import contextlib
import re
import zipfile
from pathlib import Path

from knowngood.binary.elf import LIBRARY_NAME, Elf, is_elf, is_for_this_processor, platform_of, read_elf
from knowngood.errors import BinaryError
from knowngood.fetch import archives
from knowngood.files import walk_files
from knowngood.platforms import HOST, PLATFORMS, Platform

_METADATA_OR_CODE = re.compile(r"\.dist-info/(METADATA|WHEEL)$|\.py$")
_LONGEST_WHEEL_FILE = 1 << 16


def _may_be_binary(name: str) -> bool:
    return bool(LIBRARY_NAME.search(name)) or "." not in name.rpartition("/")[2]


def is_wheel(path: Path) -> bool:
    return path.suffix.lower() in (".whl", ".zip") and path.is_file()


def unpack_wheel(path: Path, target: Path) -> None:
    archives.unpack(path, target, lambda name: _may_be_binary(name) or bool(_METADATA_OR_CODE.search(name)))


def binaries_in(folder: Path, named: Path) -> list[Elf]:
    """`named` is what the user called it. Cubins and other processors' files are data, unless there is nothing else."""
    files = [file for file in walk_files(folder) if _may_be_binary(file.name) and is_elf(file)]
    for_this_processor = [file for file in files if is_for_this_processor(file)]
    binaries = [read_elf(file) for file in for_this_processor or files]
    if all(elf.is_object for elf in binaries):
        raise BinaryError(f"{named} holds no Linux library or executable")
    return [elf for elf in binaries if not elf.is_object]


def platform_at(path: Path) -> Platform:
    """That of a wheel, a binary or a folder of them. Where it has several, or none, this machine's comes first."""
    if is_wheel(path):
        found = [each for each in PLATFORMS.values() if each.machine in path.name] or _platforms_in_wheel(path)
    else:
        files = (file for file in walk_files(path) if _may_be_binary(file.name)) if path.is_dir() else [path]
        found = []
        for file in filter(is_elf, filter(Path.is_file, files)):
            found += filter(None, [platform_of(file)])
            if HOST in found:
                break
    return HOST if HOST in found or not found else found[0]


def _platforms_in_wheel(path: Path) -> list[Platform]:
    """For one that was renamed."""
    with contextlib.suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as wheel:  # unpacking will tell
        for name in wheel.namelist():
            if name.endswith(".dist-info/WHEEL"):
                with archives.open_member(wheel, wheel.getinfo(name)) as stream:
                    tags = stream.read(_LONGEST_WHEEL_FILE)
                return [each for each in PLATFORMS.values() if each.machine.encode() in tags]
    return []


def one_binary(path: Path) -> Elf:
    if not path.exists():
        raise BinaryError(f"{path}: no such file or folder")
    if not path.is_file():
        raise BinaryError(f"{path} is not a regular file")
    if (elf := read_elf(path.resolve())).is_object:
        raise BinaryError(f"{path.name} is an object file; check the library or executable that it goes into")
    return elf
