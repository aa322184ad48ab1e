"""CUDA toolkits from NVIDIA's redistributable archive: a manifest for each release, and a file for each part."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from knowngood.errors import UnavailableError
from knowngood.fetch import archives
from knowngood.layers.spec import LayerSpec
from knowngood.model import Package
from knowngood.platforms import HOST
from knowngood.redaction import redact
from knowngood.versions import CudaVersion

_CORE = ("cuda_nvcc", "cuda_cudart")
# What the toolkits from conda-forge hold too. Not every release has all of these.
_OTHERS = (
    "cuda_cccl", "libcublas", "libcusparse", "libcusolver", "libcurand", "cuda_nvrtc", "cuda_nvtx", "cuda_cupti",
)  # fmt: skip
_PLATFORM = f"linux-{HOST.nvidias_name}"
_FIX = "check `cuda_archive`"


def pin(cuda: CudaVersion, release: str, address: str) -> LayerSpec | None:
    """None where the archive has no compiler of this release."""
    from knowngood.fetch import http

    url = f"{address.rstrip('/')}/redistrib_{release}.json"
    manifest = http.json_at(url)
    try:
        if manifest is None or not all(_PLATFORM in manifest.get(name, {}) for name in _CORE):
            return None
        # Before 11.8, cuda_profiler_api.h came with the profiler.
        profiler = "cuda_profiler_api" if "cuda_profiler_api" in manifest else "cuda_nvprof"
        names = [name for name in (*_CORE, *_OTHERS, profiler) if _PLATFORM in manifest.get(name, {})]
        packages = [_package(name, manifest[name]["version"], **manifest[name][_PLATFORM]) for name in names]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UnavailableError(f"{redact(url)} is no manifest of NVIDIA's: {error}", _FIX) from None
    return LayerSpec(role="cuda", version=str(cuda), origin="archive", packages=packages)


def _package(name: str, version: str, /, relative_path: str, sha256: str, size: str, **_: object) -> Package:
    if len(sha256) != 64:
        raise ValueError(f"{name} has no sha256")
    return Package(name=name, version=version, file=relative_path, sha256=sha256, size=int(size))


def install(spec: LayerSpec, address: str | None, target: Path, on_status: Callable[[str], None]) -> None:
    if not address:
        raise UnavailableError(
            "the lock takes it from NVIDIA's archive, and `cuda_archive` is none", "run with --update"
        )
    for package in spec.packages:
        _add_part(package, address, target, on_status)
    if not (target / "bin/nvcc").is_file():
        raise UnavailableError("its files hold no bin/nvcc", _FIX)
    (target / "lib64").symlink_to("lib")  # where nvcc's own profile looks


def _add_part(package: Package, address: str, target: Path, on_status: Callable[[str], None]) -> None:
    """Merge one part of the toolkit into the target. Its file holds a single folder with a piece of the whole tree."""
    from knowngood.fetch import http

    def show(size: int) -> None:
        on_status(f"{package.name}: {size >> 20} of {(package.size or 0) >> 20} MB")

    with tempfile.TemporaryDirectory(dir=target) as scratch:
        file, unpacked = Path(scratch, os.path.basename(package.file)), Path(scratch, "unpacked")
        http.download(f"{address.rstrip('/')}/{package.file}", file, package.sha256, show, server="the server")
        on_status(f"unpacking {package.name}")
        archives.unpack(file, unpacked)
        for top in unpacked.glob("*/"):
            shutil.copytree(top, target, symlinks=True, dirs_exist_ok=True, copy_function=os.replace)
