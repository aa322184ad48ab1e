"""Symbols, symbol versions and libraries that CUDA, Python or the system should provide."""

import functools
import re

from knowngood.binary.archs import NVIDIA_SONAME
from knowngood.causes import Blame, Cause
from knowngood.data import facts, system_packages
from knowngood.data.symbol_index import load_index, qualified_name
from knowngood.diagnose.context import REFIT, Context, MissingSymbol, symbol_finding
from knowngood.finding import Finding
from knowngood.versions import TorchVersion, numbers

_CUDA_LIBRARIES = {
    "cublasLt": "cublasLt", "cublas": "cublas", "cudnn": "cudnn", "cusparseLt": "cusparseLt", "cusparse": "cusparse",
    "cusolver": "cusolver", "cufft": "cufft", "curand": "curand", "cupti": "cupti", "cuFile": "cufile", "nccl": "nccl",
    "nvrtc": "nvrtc", "nvml": "nvidia-ml", "nvtx": "nvToolsExt", "nvshmem": "nvshmem_host", "__nvJitLink": "nvJitLink",
    "nvJitLink": "nvJitLink", "nvjpeg": "nvjpeg", "npp": "nppc",
}  # fmt: skip
_OTHER_LIBRARIES = {
    r"MPI_|ompi_|MPI::": "mpi", r"omp_|GOMP_": "gomp", r"__kmpc_": "omp", r"pthread_": "pthread",
    r"dl(open|sym|close|error|addr)$": "dl", r"shm_open|clock_gettime": "rt", r"cblas_|[sdcz]gemm_$": "blas",
    r"ibv_|mlx5dv_": "ibverbs", r"io_(setup|submit|getevents|pgetevents)": "aio", r"numa_": "numa",
    r"cv::": "opencv_core", r"google::protobuf::": "protobuf", r"std::(experimental::)?filesystem::": "stdc++fs",
    r"__atomic_": "atomic",
}  # fmt: skip
_STANDARD_CXX = re.compile(r"std(::|$)|__cxa_|__gxx_|_Z(T[VIST])?N?K?S[sdio]|_Z(n[wa]|d[la])")
_BASIC_CXX = re.compile(
    r"__gxx_personality|std::(cout|cerr|ios_base::|terminate)|operator (new|delete)|.*__cxxabiv1|__cxa_(throw"
    r"|begin|guard|alloc)"
)
_NEWER_GLIBC = re.compile(
    r"__libc_single_threaded|__isoc23_|_dl_find_object|arc4random|__\w+_finite$|(f?stat|fcntl)(64)?$"
)
RUNTIME_SONAME = re.compile(r"libcudart\.so\.(\d+)")
_TORCH_LIBRARY = re.compile(r"lib(c10|c10_cuda|torch|torch_cpu|torch_cuda|torch_python|shm)\.so$")
PYTHON_SYMBOL = re.compile(r"_?Py[A-Z_]")


@functools.lru_cache(maxsize=1 << 14)  # a package's symbols are held against every release of torch
def cuda_library_of(symbol: str) -> str | None:
    for prefix, library in _CUDA_LIBRARIES.items():
        if re.match(prefix + r"i?[A-Z_]", symbol):
            return library
    return None


def explain_system(missing: MissingSymbol, context: Context) -> Finding | None:
    """None for a symbol that belongs to none of CUDA, Python and the system."""
    symbol, version, subject = missing.symbol, missing.version or "", missing.subject
    if symbol.startswith(("__cudaRegisterLinkedBinary", "__fatbinwrap_")):
        message = f"{subject} has relocatable device code that was never linked"
        fix = "add the device link step (CUDAExtension(dlink=True), nvcc -dlink), or compile without -rdc=true"
        return symbol_finding(missing, context, Cause.DEVICE_LINK_MISSING, message, fix)
    if PYTHON_SYMBOL.match(symbol):
        return _of_python(missing, context)
    if _is_of_the_cuda_runtime(missing, context):
        return _of_the_cuda_runtime(missing, context)
    library = cuda_library_of(symbol)
    if library or NVIDIA_SONAME.match(version) or NVIDIA_SONAME.match(subject):
        return _of_a_cuda_library(missing, context, library)
    if re.match(r"cu[A-Z]\w*$", symbol):
        return _of_the_driver(missing, context)
    if version.startswith("GLIBC_") or _NEWER_GLIBC.match(symbol):
        message = f"{subject} was built with another glibc than this one"
        return symbol_finding(missing, context, Cause.GLIBC_TOO_OLD, message)

    name = qualified_name(symbol) if missing.is_mangled else symbol
    for pattern, other_library in _OTHER_LIBRARIES.items():
        if re.match(pattern, name) and not version:
            return _not_linked(missing, context, other_library)
    looks_standard = _STANDARD_CXX.match(name or symbol) or _BASIC_CXX.match(missing.demangled)
    if version.startswith(("GLIBCXX", "CXXABI")) or looks_standard:
        return _of_libstdcxx(missing, context)
    if unlinked := context.unlinked_library_exporting(symbol):
        return _not_linked(missing, context, unlinked.removeprefix("lib").partition(".so")[0])
    return None


def _loaded(context: Context, soname: str | None) -> str:
    """The line of evidence that names the copy of a library that won."""
    winner = context.winners.get(soname or "")
    return f"loaded   {winner}" if winner else ""


def _not_linked(missing: MissingSymbol, context: Context, library: str) -> Finding:
    message = f"{missing.subject} uses lib{library} and is not linked to it"
    fix = f'add -l{library} after the objects in the link command (in setup.py: libraries=["{library}"])'
    return symbol_finding(missing, context, Cause.LIBRARY_NOT_LINKED, message, fix, blame="source")


def _of_python(missing: MissingSymbol, context: Context) -> Finding:
    if missing.at_link_time:
        return _not_linked(missing, context, "python3")
    message = f"{missing.subject} was built for another version of Python"
    fix = "use the Python that it was built for, or install a build of it for this Python"
    return symbol_finding(missing, context, Cause.PYTHON_ABI, message, fix)


def _is_of_the_cuda_runtime(missing: MissingSymbol, context: Context) -> bool:
    version = missing.version or ""
    if not (version.startswith("libcudart") or re.match(r"(__)?cuda[A-Z]\w*$", missing.symbol)):
        return False
    if version or load_index("cudart").exported_by(missing.symbol):
        return True
    # A project may name a function of its own so. In a loader's pasted message, it is more likely a newer CUDA's.
    return context.definitions is None and not missing.at_link_time


def _of_the_cuda_runtime(missing: MissingSymbol, context: Context) -> Finding:
    index = load_index("cudart")
    releases = index.exported_by(missing.symbol)
    major = RUNTIME_SONAME.match(missing.version or missing.library or "")
    in_every_release = len(releases) == len(index.releases)
    if not major and (in_every_release or context.unlinked_library_exporting(missing.symbol)):
        return _not_linked(missing, context, "cudart")

    evidence = [_loaded(context, missing.library or missing.version)]
    if releases:
        evidence.append(f"exported by the runtime of CUDA {releases[0]} to {releases[-1]}")
    was_dropped = releases and releases[-1] != index.releases[-1] and numbers(releases[0]) <= (11, 3)
    if was_dropped and not major:
        message = f"{missing.subject} was compiled for an older CUDA than the runtime that it meets"
        fix = "rebuild it with this toolkit"
        return symbol_finding(missing, context, Cause.CUDA_LIBRARY_SKEW, message, fix, *evidence)

    if major:
        releases = [release for release in releases if release.startswith(f"{major[1]}.")]
    least = "a newer CUDA"
    if releases and releases[0] != index.releases[0]:
        least = f"CUDA {releases[0]} or newer"
    message = f"{missing.subject} needs the runtime of {least}, and an older libcudart won"
    fix = (
        f"use a torch build for {least}, since the libcudart that torch loads first wins; "
        "or build with the toolkit that torch was built with. Check LD_LIBRARY_PATH for an older toolkit too"
    )
    return symbol_finding(missing, context, Cause.CUDA_RUNTIME_TOO_OLD, message, fix, *evidence)


def _of_a_cuda_library(missing: MissingSymbol, context: Context, library: str | None) -> Finding:
    soname = missing.library or missing.version or f"lib{library}"
    is_loaded = any(name.startswith(f"lib{library}.") for name in context.winners)
    is_needed_by_a_vendor = NVIDIA_SONAME.match(missing.subject) or missing.subject.startswith("libtorch")
    unlinked = context.unlinked_library_exporting(missing.symbol)
    if library and not missing.version and not is_needed_by_a_vendor and (unlinked or not is_loaded):
        return _not_linked(missing, context, library)
    message = f"{missing.subject} met a {soname} from another release than the one it was built for"
    fix = "take other CUDA or cuDNN folders off LD_LIBRARY_PATH, and reinstall torch so that its nvidia-* wheels match"
    return symbol_finding(missing, context, Cause.CUDA_LIBRARY_SKEW, message, fix, _loaded(context, soname))


def _of_the_driver(missing: MissingSymbol, context: Context) -> Finding | None:
    if "/stubs/" in context.winners.get("libcuda.so.1", ""):
        return None  # the toolkit's own list of the driver's functions lacks it, so no driver is to blame
    if "libcuda.so.1" in context.winners:
        message = f"{missing.subject} calls a driver function that the loaded libcuda lacks"
        evidence = _loaded(context, "libcuda.so.1")
        return symbol_finding(missing, context, Cause.DRIVER_TOO_OLD, message, "update the NVIDIA driver", evidence)
    finding = _not_linked(missing, context, "cuda")
    if context.definitions is None:  # no binary was seen, so it may well be linked
        return finding.but(message=f"{finding.message}, or the driver is too old", blame="unknown")
    return finding


def _of_libstdcxx(missing: MissingSymbol, context: Context) -> Finding:
    is_in_any_libstdcxx = _BASIC_CXX.match(missing.demangled)
    if not missing.version and (is_in_any_libstdcxx or context.unlinked_library_exporting(missing.symbol)):
        return _not_linked(missing, context, "stdc++")
    message = f"{missing.subject} was built with a newer gcc than the libstdc++ that it meets"
    return symbol_finding(missing, context, Cause.LIBSTDCXX_TOO_OLD, message, "", _loaded(context, "libstdc++.so.6"))


def explain_version(version: str, library: str, needed_by: str) -> Finding:
    """A library was found, and lacks a whole version of its symbols."""
    subject, name = needed_by.rpartition("/")[2] or "the extension", library.rpartition("/")[2]
    evidence = f"{library} has no version {version}"
    if version.startswith(("GLIBCXX", "CXXABI", "GCC_", "GOMP_")):
        needs = f"{subject} needs {version}"
        if gcc := facts.gcc_that_brings(version):
            needs += f", which came with gcc {gcc}"
        return Finding.of(Cause.LIBSTDCXX_TOO_OLD, f"{needs}; an older runtime won", evidence)
    if version.startswith("GLIBC_"):
        message = f"{subject} needs glibc {version.removeprefix('GLIBC_')}, and this system's is older"
        return Finding.of(Cause.GLIBC_TOO_OLD, message, evidence)
    if version.startswith("libcudart") or NVIDIA_SONAME.match(version):
        message = f"{subject} needs {version}, and the file of that name is another release"
        fix = "install that release; a link from one soname to another does not work"
        return Finding.of(Cause.CUDA_LIBRARY_SKEW, message, evidence, fix)
    fix = f"install the {name} that it was built with"
    return Finding.of(Cause.UNKNOWN, f"{subject} needs a newer {name}", evidence, fix, blame="combination")


def explain_library(soname: str, needed_by: str, context: Context, torch_is_loaded: bool = False) -> Finding:
    subject, torch = needed_by.rpartition("/")[2] or "the extension", context.torch or TorchVersion("")
    not_found = f"{subject} needs {soname}, which was not found"

    def finding(message: str, fix: str, cause: Cause = Cause.MISSING_LIBRARY, blame: Blame | None = None) -> Finding:
        return Finding.of(cause, message, f"{soname}: not found", fix, blame).but(library=soname)

    if re.match(r"libtorch_cuda_(cu|cpp)\.so", soname):
        message = f"{subject} was built for a torch 1.x that splits its CUDA library, and this torch has no {soname}"
        return finding(message, REFIT)
    if re.match(r"lib(c10_cuda|torch_cuda)\.so", soname) and not torch.cuda:
        doubt = "" if torch_is_loaded or torch.is_cpu else "most likely "
        message = f"{subject} needs torch's CUDA side, and this torch is {doubt}a CPU build"
        fix = "install a CUDA build of torch, and import it before the extension"
        return finding(message, fix, Cause.TORCH_CPU_BUILD)
    if _TORCH_LIBRARY.match(soname) and not torch_is_loaded:
        message = f"{subject} needs {soname}, which only `import torch` makes available"
        return finding(message, "", Cause.TORCH_NOT_IMPORTED)
    if soname.startswith("libpython"):
        return finding(not_found, f"install a build for this Python, or the shared library {soname}", Cause.PYTHON_ABI)
    if soname in ("libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1"):
        fix = "install the NVIDIA driver; in a container, start it with --gpus all"
        return finding(not_found, fix, blame="machine")
    if major := RUNTIME_SONAME.match(soname):
        message = f"{subject} was built with CUDA {major[1]}, and no runtime of that major version was found"
        fix = f"install a torch build for CUDA {major[1]}, or a build of the extension for your torch's CUDA"
        return finding(message, fix)
    if context.built_here and (package := system_packages.with_soname(soname)):
        fix = f"add {package} to `build.conda`; a user needs that library too"
        return finding(not_found, fix).but(conda_package=package)
    if context.built_here:
        fix = "ship that library with an $ORIGIN run path, or declare it in `build.artifacts` or `build.conda`"
        return finding(not_found, fix, blame="source")
    return finding(not_found, f"install {soname}, or put its folder on the search path")
