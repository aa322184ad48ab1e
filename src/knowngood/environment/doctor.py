"""Checking what a run needs of this machine."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

from knowngood.builds.engine_check import EngineCheck
from knowngood.cell.kernel_stage import machine_has_gpu
from knowngood.config.load import Project
from knowngood.config.schema import OFF, default_of
from knowngood.engines.host import HostEngine
from knowngood.engines.protocol import WHERE_CELLS_RUN, EngineName
from knowngood.errors import KnowngoodError, UnavailableError, UsageError
from knowngood.fetch import conda, containers, index, settings
from knowngood.files import cache_root
from knowngood.layers import base, system
from knowngood.layers.provision import Addresses, Provisioner
from knowngood.plan.lock import IndexAccess, Lock
from knowngood.plan.machine_lock import machine_layer
from knowngood.progress import Progress
from knowngood.redaction import redact
from knowngood.run.cache_cleanup import live_scratch
from knowngood.run.isolation import isolating_engine, open_sandbox
from knowngood.sizes import limit_from_environment

_BYTES_FOR_ONE_CELL = 10 * 10**9


@dataclass(frozen=True)
class MachineCheck:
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


def _containers() -> str:
    client = containers.connect()
    with containers.engine_errors("the container engine does not answer"):
        return f"{'Podman' if containers.is_podman(client) else 'Docker'} {client.version()['Version']}"


def _sandbox(progress: Progress) -> str:
    with contextlib.ExitStack() as stack:
        return open_sandbox(stack, progress).version


def _gpu() -> str:
    if not (gpu := system.gpu()):
        raise UnavailableError(
            "none, so cells end at `loads`", "install the NVIDIA driver, or verify elsewhere with `knowngood bundle`"
        )
    return f"{gpu.name}, compute capability {gpu.capability}, driver {gpu.driver} (up to CUDA {gpu.cuda})"


def _cell(project: Project | None, wanted: EngineName, progress: Progress) -> str:
    """Start an empty cell as `run` would. Only the base layer is downloaded for it."""
    lock = Lock(project.lock_path, project.profile, IndexAccess.IF_UNLOCKED, progress) if project else None
    spec = lock.layer("base", base.pin) if lock else machine_layer("base", base.pin, progress)
    with live_scratch() as scratch, contextlib.ExitStack() as stack:
        engine = HostEngine() if wanted == "host" else isolating_engine(wanted, scratch.name, stack, progress)
        base_layer = Provisioner(Addresses(), progress).hold({"base": spec}, stack)["base"]
        trial = EngineCheck(engine, base_layer, scratch)
        trial.require_cells_run()
        ran = f"an empty cell ran {WHERE_CELLS_RUN[wanted]}"
        if machine_has_gpu():
            return f"{ran}, and saw the {trial.gpu().name}"
        return ran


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
    limit = limit_from_environment()
    return f"{free / 1e9:.0f} GB free at {cache_root()}" + (f"; its limit is {limit / 1e9:g} GB" if limit else "")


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


def _run_check(name: str, required: bool, examine: Callable[[], str]) -> MachineCheck:
    try:
        return MachineCheck(name, True, required, redact(examine()))
    except KnowngoodError as error:
        # `run` goes on without an engine that is absent, and not without one that is wrongly named.
        return MachineCheck(name, False, required or isinstance(error, UsageError), redact(error.message), error.fix)
    except OSError as error:
        return MachineCheck(name, False, required, str(error), "check the cache's disk; KNOWNGOOD_CACHE moves it")


def examine_machine(project: Project | None, progress: Progress) -> list[MachineCheck]:
    """Without an engine or a GPU a run still works, with less isolation or less proof."""
    config = project.config if project else None
    needs_isolation = bool(config and config.source.is_foreign)
    sandbox = _run_check("sandbox", False, lambda: _sandbox(progress))
    needs_containers = bool(config and config.base) or (needs_isolation and not sandbox.ok)
    engine = _run_check("engine", needs_containers, _containers)
    default: EngineName = "host"
    if engine.ok:
        default = "docker"
    elif sandbox.ok:
        default = "sandbox"
    checks = [
        engine,
        sandbox,
        _run_check("GPU", False, _gpu),
        _run_check("disk", True, _disk),
        _run_check("package index", True, _package_index),
        _run_check("conda-forge", True, _conda_channel),
        _run_check("cell", True, lambda: _cell(project, default, progress)),
    ]
    torch_index = config.torch_index if config else default_of("torch_index")
    if torch_index != OFF:
        checks.append(_run_check("torch index", False, lambda: _torch_index(torch_index)))
    return checks
