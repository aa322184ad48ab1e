"""Finding an engine that isolates its cells: Docker or Podman, and else the sandbox."""

import contextlib
import shutil
from pathlib import Path

from knowngood.engines.docker import DockerEngine
from knowngood.engines.protocol import EngineName
from knowngood.engines.sandbox import SandboxEngine
from knowngood.errors import UnavailableError
from knowngood.fetch import containers
from knowngood.layers import bubblewrap
from knowngood.layers.provision import Addresses, Provisioner
from knowngood.plan.machine_lock import machine_layer
from knowngood.progress import Progress
from knowngood.run.cache_cleanup import is_live

IsolatingEngine = DockerEngine | SandboxEngine


def isolating_engine(
    wanted: EngineName | None, run_id: str, stack: contextlib.ExitStack, progress: Progress
) -> IsolatingEngine:
    """`stack` holds what the engine needs of the cache. Raises UnavailableError if there is no such engine."""
    if wanted == "sandbox":
        return open_sandbox(stack, progress)
    try:
        docker = DockerEngine(run_id)
        docker.remove_leftovers(is_live)
    except UnavailableError as no_docker:
        if wanted or containers.is_engine_named():
            raise
        try:
            return open_sandbox(stack, progress)
        except UnavailableError as no_sandbox:
            message = f"{no_docker.message}, and {no_sandbox.message}"
            raise UnavailableError(message, f"{no_docker.fix}; or {no_sandbox.fix}") from None
    return docker


def open_sandbox(stack: contextlib.ExitStack, progress: Progress) -> SandboxEngine:
    """The machine's own bubblewrap comes first: where AppArmor guards user namespaces, it may let only that one in."""
    own = shutil.which("bwrap")
    if own and not SandboxEngine(Path(own)).obstacle():
        return SandboxEngine(Path(own))
    engine = SandboxEngine(our_bubblewrap(stack, progress))
    if obstacle := engine.obstacle():
        raise obstacle
    return engine


def our_bubblewrap(stack: contextlib.ExitStack, progress: Progress) -> Path:
    spec = machine_layer("bubblewrap", bubblewrap.pin, progress)
    return Provisioner(Addresses(), progress).hold({"bubblewrap": spec}, stack)["bubblewrap"] / bubblewrap.PROGRAM
