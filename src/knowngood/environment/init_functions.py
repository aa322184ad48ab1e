"""Libraries that Python would import as modules, and that lack the function by which it starts a module."""

from pathlib import Path

from knowngood.binary.elf import Elf, read_elf
from knowngood.causes import Cause
from knowngood.diagnose.check import PackageFinding
from knowngood.diagnose.import_code import Opened
from knowngood.environment.imported_copy import ImportedCopy
from knowngood.environment.library_files import stem_of

_PREFIXES = ("PyInit_", "PyModExport_")  # the second came with Python 3.15


def has_init_function(library: Elf, module: str) -> bool:
    return any(prefix + module in library.exports for prefix in _PREFIXES)


def modules_without_init(copy: ImportedCopy) -> dict[Path, Opened]:
    """Each such library, with how surely the package's import reaches it."""
    lacking: dict[Path, Opened] = {}
    for path in copy.libraries:
        if not copy.distribution.imports.is_imported_as_a_module(path) or not _module_name(path).isascii():
            continue
        how = _how_it_is_imported(path, copy)
        if how is not Opened.NEVER and not _can_be_started(path, copy):
            lacking[path] = how
    return lacking


def missing_init_finding(library: Path, package: str) -> PackageFinding:
    message = f"{library.name} is imported as a module, and has no function PyInit_{_module_name(library)}"
    if others := _init_functions(read_elf(library)):
        message += f"; it has {others[0]}"
    fix = "build it with PYBIND11_MODULE(TORCH_EXTENSION_NAME, m), or load it with torch.ops.load_library"
    finding = PackageFinding.of(Cause.MODULE_INIT_MISMATCH, message, str(library), fix)
    return finding.but(package=package, file=library.name)


def _module_name(library: Path) -> str:
    """A package's `__init__` may be compiled too."""
    stem = stem_of(library)
    return library.parent.name if stem == "__init__" else stem


def _init_functions(library: Elf) -> list[str]:
    return sorted(name for name in library.exports if name.startswith(_PREFIXES))


def _how_it_is_imported(path: Path, copy: ImportedCopy) -> Opened:
    how = copy.code.imports(path)
    if how is not Opened.NEVER or path not in copy.modules.values() or copy.code.opens_by_name(path):
        return how
    # No code shows what a user does with a library at the top level. With no init function at all it is meant for
    # ctypes or torch.ops. With one of another name it was meant as a module.
    if not _init_functions(read_elf(path)):
        return Opened.NEVER
    return Opened.ALWAYS if copy.is_needed(path) else Opened.SOMETIMES


def _can_be_started(path: Path, copy: ImportedCopy) -> bool:
    """Python asks dlsym for the function, which also looks in the libraries that this one needs."""
    library = read_elf(path)
    needed = [read_elf(other) for other in copy.libraries if other.name in library.needed]
    return any(has_init_function(elf, _module_name(path)) for elf in [library, *needed])
