"""Checking what a run needs of this machine."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

from knowngood.errors import KnowngoodError, UnavailableError
from knowngood.fetch import conda, containers, index, settings
from knowngood.files import cache_root
from knowngood.machine.here import this_gpu
from knowngood.redaction import redact

_BYTES_FOR_ONE_CELL = 10 * 10**9


@dataclass(frozen=True)
class Health:
    name: str
    ok: bool
    required: bool
    detail: str
    fix: str = ""

    @property
    def state(self) -> str:
        if self.ok:
            return "ok"
        return "error" if self.required else "missing"


def _engine() -> str:
    with containers.engine_errors("the container engine does not answer"):
        version = containers.connect().version()
    return f"{'Podman' if 'podman' in str(version).lower() else 'Docker'} {version['Version']}"


def _gpu() -> str:
    if not (gpu := this_gpu()):
        raise UnavailableError(
            "none, so cells end at `loads`", "install the NVIDIA driver, or verify elsewhere with `knowngood bundle`"
        )
    return f"{gpu.name}, compute capability {gpu.capability}, driver {gpu.driver} (up to CUDA {gpu.cuda})"


def _disk() -> str:
    fix = "run `knowngood cache prune`, or move the cache with KNOWNGOOD_CACHE"
    try:
        cache_root().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_root()).close()
    except OSError as error:
        raise UnavailableError(f"{cache_root()} can't be written to: {error.strerror}", fix) from None
    free = shutil.disk_usage(cache_root()).free
    if free < _BYTES_FOR_ONE_CELL:
        raise UnavailableError(
            f"{free / 1e9:.1f} GB free at {cache_root()}; one torch with its toolkit takes up to 10", fix
        )
    return f"{free / 1e9:.0f} GB free at {cache_root()}"


def _package_index() -> str:
    if not (files := index.list_files("torch")):
        raise UnavailableError(f"{settings.default_index()} lists no torch", "check your pip or uv index setting")
    return f"torch up to {files[-1].version}"


def _conda_channel() -> str:
    if not (releases := conda.versions("cuda-nvcc-impl")):
        raise UnavailableError(f"{settings.conda_channel()} lists no nvcc", "check your conda mirror setting")
    return f"nvcc up to {releases[-1]}"


def _torch_index(address: str) -> str:
    if not index.list_files("torch", address):
        raise UnavailableError(f"{address} lists no torch", "check `torch_index`, or set it to none")
    return "it lists torch's other CUDA builds"


def _examined(name: str, required: bool, examine: Callable[[], str]) -> Health:
    try:
        return Health(name, True, required, redact(examine()))
    except KnowngoodError as error:
        return Health(name, False, required, redact(error.message), error.fix)


def examine_machine(torch_index: str | None) -> list[Health]:
    """Without an engine or a GPU a run still works, with less isolation or less proof."""
    checks = [
        _examined("engine", False, _engine),
        _examined("GPU", False, _gpu),
        _examined("disk", True, _disk),
        _examined("package index", True, _package_index),
        _examined("conda-forge", True, _conda_channel),
    ]
    if torch_index:
        checks.append(_examined("torch index", False, lambda: _torch_index(torch_index)))
    return checks
