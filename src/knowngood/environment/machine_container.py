"""Containers or sandboxes that run an environment's own Python, with no network, and nothing else of the user's."""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from knowngood.builds.engine_check import EngineCheck
from knowngood.engines.protocol import Command, Engine, EngineName, Exit, Mount
from knowngood.environment.environment import Environment
from knowngood.environment.proof_mounts import loaders_folders, mounts_for, paths_read_by
from knowngood.layers import base
from knowngood.layers.provision import Addresses, Provisioner
from knowngood.plan.machine_lock import machine_layer
from knowngood.progress import Progress
from knowngood.run.isolation import isolating_engine


class MachineContainer:
    """An engine. Its cells see the system and the environment read-only, and every folder at its own path."""

    keeps_paths = True
    gpu_obstacle: str | None = None

    def __init__(self, engine: Engine, root: Path, mounts: Sequence[Mount]) -> None:
        self.name = engine.name
        self._engine, self._root, self._mounts = engine, root, list(mounts)

    @classmethod
    def open(
        cls,
        environment: Environment,
        wanted: EngineName | None,
        scratch: Path,
        stack: contextlib.ExitStack,
        progress: Progress,
    ) -> Self:
        """`scratch` is a run's own, and `stack` holds the base layer. Raises UnavailableError."""
        engine = isolating_engine(wanted, scratch.name, stack, progress)
        spec = machine_layer("base", base.pin, progress)
        root = Provisioner(Addresses(), progress).hold({"base": spec}, stack)["base"]
        EngineCheck(engine, root, scratch / "engine").require_cells_run()
        return cls(engine, root, [*mounts_for(paths_read_by(environment)), *loaders_folders(scratch)])

    def show(self, folder: Path) -> None:
        """Lets every later cell read this too."""
        self._mounts.append(Mount(folder, str(folder)))

    def show_our_python(self) -> None:
        """For cells that have no base layer, whose tools run under it."""
        self._mounts += mounts_for([sys.prefix, sys.base_prefix])

    @property
    def gpu_advice(self) -> str:
        return self._engine.gpu_advice

    def path_of(self, mount: Mount) -> str:
        return str(mount.source)

    def run(self, command: Command, log: Path, timeout: float) -> Exit:
        return self._engine.run(self._with_the_machine(command), log, timeout)

    def interact(self, command: Command) -> int:
        return self._engine.interact(self._with_the_machine(command))

    def _with_the_machine(self, command: Command) -> Command:
        own = []
        for mount in command.mounts:
            is_at_its_own_path = Path(mount.target).resolve() == mount.source
            own.append(mount if is_at_its_own_path else replace(mount, target=str(mount.source)))
        by_target = {Path(mount.target): mount for mount in [*self._mounts, *own]}
        # One that lies inside another is seen already, and may be a link, which can't be mounted.
        needed = [
            mount for path, mount in by_target.items() if mount.writable or by_target.keys().isdisjoint(path.parents)
        ]
        return replace(command, mounts=needed, root=self._root)
