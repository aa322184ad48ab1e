"""Which of an installed package's modules a proof imports."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from knowngood.binary.elf import read_elf
from knowngood.data import packages
from knowngood.environment.imported_copy import ImportedCopy
from knowngood.environment.init_functions import has_init_function
from knowngood.errors import BinaryError
from knowngood.messages import Loadable


def modules_of(copy: ImportedCopy, suffixes: Sequence[str]) -> list[str]:
    modules = {name: place for name, place in copy.modules.items() if _is_a_module(place)}
    if listed := [name for name in packages.named(copy.distribution.name).imports if name in modules]:
        return listed
    for_this_python = {name: place for name, place in modules.items() if not _is_for_another_python(place, suffixes)}
    modules = for_this_python or modules
    # Beside a real package, loose files in a folder with no library are scripts that were shipped by accident.
    with_libraries = {_top(name) for name, place in copy.modules.items() if _holds_a_library(place, copy)}
    wanted = with_libraries | {copy.distribution.name.replace("-", "_")}
    chosen = []
    for name, place in modules.items():
        is_loose_file = "." in name and place.is_file()
        if _top(name) in wanted or not (is_loose_file or _is_a_stray(place, with_libraries, copy)):
            chosen.append(name)
    return chosen or list(modules)


def compiled_modules_in(package: str, copy: ImportedCopy, libraries: Iterable[Path]) -> list[Loadable]:
    """Those of these libraries that an import can reach below this package."""
    folder, modules = copy.modules[package], []
    for path in libraries:
        if path.is_relative_to(folder) and path != folder and _is_a_module(path):
            if copy.distribution.imports.is_imported_as_a_module(path) and _top(path.name) != "__init__":
                name = ".".join([package, *path.parent.relative_to(folder).parts, _top(path.name)])
                modules.append(Loadable(str(path), "module", name))
    return modules


def _is_a_stray(place: Path, with_libraries: set[str], copy: ImportedCopy) -> bool:
    """A folder of its makers' tools, beside a package that has the libraries and that it never imports."""
    has_a_package = any(each.is_dir() and _holds_a_library(each, copy) for each in copy.modules.values())
    if not (has_a_package and place.is_dir()):
        return False
    names = re.compile(rf"\b(import|from)\s+({'|'.join(map(re.escape, with_libraries))})\b".encode())
    return not any(names.search(file.read_bytes()) for file in place.rglob("*.py") if file.is_file())


def _is_for_another_python(place: Path, suffixes: Sequence[str]) -> bool:
    return ".cpython-" in place.name and not place.name.endswith(suffixes[0])


def _top(module: str) -> str:
    return module.partition(".")[0]


def _holds_a_library(place: Path, copy: ImportedCopy) -> bool:
    return any(library.is_relative_to(place) for library in copy.libraries)


def _is_a_module(place: Path) -> bool:
    """False for a library for ctypes or torch.ops, which is only named like a module."""
    if place.suffix != ".so":
        return True
    try:
        return has_init_function(read_elf(place), _top(place.name))
    except BinaryError:
        return False
