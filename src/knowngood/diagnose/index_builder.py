"""Reading exported symbols from real packages, one package at a time, into the symbol index."""

import functools
import re
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from packaging.version import Version

from knowngood.binary.elf import Elf, is_elf
from knowngood.data.symbol_index import SHIPPED, Family, SymbolIndex, index_path, load_index_of, write_index
from knowngood.errors import UsageError
from knowngood.fetch import archives, http, index
from knowngood.files import cache_root, walk_files
from knowngood.platforms import X86_64, judged
from knowngood.progress import Progress
from knowngood.versions import natural_key

Exports = tuple[set[str], dict[str, str]]
Readers = dict[str, Callable[[Path], Exports]]

_OLDEST_TORCH, _OLDEST_CUDA = Version("1.10"), Version("11.3")
_TORCH_FILES = re.compile(
    r"torch/(version\.py|lib/lib(c10|c10_cuda|shm|torch|torch_(cpu|python|cuda|cuda_cu|cuda_cpp))\.so)$"
)
_CUDA_SIDE = re.compile(r"(?i)cuda|cudnn|cublas|nccl|^THC")
_HAS_A_STRING = re.compile(r"Ss|cxx11")
_RUNTIME_WHEELS = ("nvidia-cuda-runtime-cu11", "nvidia-cuda-runtime-cu12", "nvidia-cuda-runtime")
# Bundled third-party code (MKL, oneDNN, protobuf, the standard library) is no interface of torch's.
_TORCH_NAME = re.compile(
    r"_Z(?:T[VISTHW]|GV|Thn?\d+_)?N?[rVK]*[RO]?(?:2at|3c10|4c10d|5torch|6caffe2|8pybind11|\d+THC?P?[A-Z_])"
    r"|_ZN?K?\d+\w*?(?:2at6Tensor|3c10)|_Z(?:ls|T[VIS]\d)|THC?P?[A-Z_]|aoti_|torch_"
)


def _libraries(folder: Path, pattern: str) -> list[Elf]:
    named_so = [path for path in walk_files(folder) if re.match(pattern, path.name)]
    return [Elf(path) for path in named_so if is_elf(path)]


def _unpack_wheel(file: index.IndexFile, folder: Path, keep: Callable[[str], bool]) -> None:
    wheel = folder / file.filename
    http.download(file.url, wheel, file.sha256)
    archives.unpack(wheel, folder, keep)
    wheel.unlink()


def _read_torch(file: index.IndexFile, folder: Path) -> Exports:
    _unpack_wheel(file, folder, lambda name: bool(_TORCH_FILES.match(name)))
    names: set[str] = set()
    for library in _libraries(folder, "lib"):
        names.update(name for name in library.exports if _TORCH_NAME.match(name))
    cuda = re.search(r"^cuda\b.*'([\d.]+)'", (folder / "torch/version.py").read_text(), re.MULTILINE)
    new_abi = any(name.startswith("_ZN3c105ErrorC") and "__cxx11" in name for name in names)
    traits = {"cuda": cuda[1] if cuda else "", "string_abi": "cxx11" if new_abi else "pre-cxx11"}
    if not cuda:
        names |= _cuda_side_on_x86_64(file.version.public, traits["string_abi"])
    return names, traits


def _cuda_side_on_x86_64(release: str, string_abi: str) -> set[str]:
    """The default index's Arm builds long had no CUDA. PyTorch's own have, under the same names as on x86-64."""
    names = {name for name in _exports_on_x86_64().get(release, ()) if _CUDA_SIDE.search(name)}
    if load_index_of("torch", X86_64).traits.get(release, {}).get("string_abi") == string_abi:
        return names
    return {name for name in names if not _HAS_A_STRING.search(name)}


@functools.cache
def _exports_on_x86_64() -> dict[str, set[str]]:
    return load_index_of("torch", X86_64).by_release()


def _runtime_exports(folder: Path) -> Exports:
    (runtime,) = _libraries(folder, r"libcudart\.so")
    return set(runtime.exports) - runtime.versions_defined, {"soname": runtime.soname or ""}


def _read_runtime_wheel(file: index.IndexFile, folder: Path) -> Exports:
    _unpack_wheel(file, folder, lambda name: "libcudart.so" in name)
    return _runtime_exports(folder)


def _read_runtime_conda(version: str, folder: Path) -> Exports:
    from knowngood.fetch import conda

    (package,) = (solved for solved in conda.solve([f"cudatoolkit={version}"]) if solved.name == "cudatoolkit")
    conda.install([package], folder / "prefix", package_cache=folder / "packages")
    return _runtime_exports(folder / "prefix")


def _wheels(project: str, oldest: Version) -> list[index.IndexFile]:
    wheels = [file for file in index.list_files(project) if file.pythons]
    return [wheel for wheel in wheels if wheel.version >= oldest and not wheel.version.is_prerelease]


def _minor(version: Version) -> str:
    return f"{version.major}.{version.minor}"


def _readers(family: Family) -> Readers:
    if family == "torch":
        return {file.version.public: functools.partial(_read_torch, file) for file in _wheels("torch", _OLDEST_TORCH)}
    from knowngood.fetch import conda

    # NVIDIA publishes runtime wheels from 11.7 on; conda-forge has the ones before.
    old = (version for version in conda.versions("cudatoolkit") if Version(version) >= _OLDEST_CUDA)
    readers: Readers = {_minor(Version(version)): functools.partial(_read_runtime_conda, version) for version in old}
    for project in _RUNTIME_WHEELS:
        for file in _wheels(project, _OLDEST_CUDA):
            readers[_minor(file.version)] = functools.partial(_read_runtime_wheel, file)
    return readers


def extend_index(family: Family, folder: Path, only: Collection[str], rebuild: bool, progress: Progress) -> list[str]:
    """Add the releases that the index lacks, saving after each. Returns those that were read."""
    target = index_path(family, folder, judged())
    if target.exists():
        SymbolIndex(target)  # it raises for a file that is no index, which `rebuild` would overwrite
    start = target if target.is_file() else index_path(family, SHIPPED, judged())
    exports: dict[str, set[str]] = {}
    traits: dict[str, dict[str, str]] = {}
    if start.is_file() and not rebuild:
        known = SymbolIndex(start)
        exports, traits = known.by_release(), known.traits
    readers = _readers(family)
    if unknown := sorted(set(only) - readers.keys()):
        raise UsageError(f"no {family} release {', '.join(unknown)}", f"choose from {', '.join(readers)}")
    wanted = sorted(only or readers.keys() - exports.keys(), key=natural_key)
    cache_root().mkdir(parents=True, exist_ok=True)
    for release in wanted:
        task = f"{family} {release}"
        progress.update(task, "reading")
        with tempfile.TemporaryDirectory(dir=cache_root(), prefix="index-") as scratch:
            exports[release], traits[release] = readers[release](Path(scratch))
        write_index(target, exports, traits)
        progress.finish(task, f"{len(exports[release])} symbols")
    return wanted
