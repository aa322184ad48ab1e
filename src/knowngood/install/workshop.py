"""Where a package's code runs during an install: in a container or a sandbox if it can, else on this machine."""

import contextlib
import functools
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from knowngood.builds.workspace import Workspace
from knowngood.engines.host import HostEngine
from knowngood.engines.protocol import Engine, EngineName
from knowngood.environment.environment import Environment
from knowngood.environment.machine_container import MachineContainer
from knowngood.environment.without_a_driver import stubs_in
from knowngood.errors import UnavailableError
from knowngood.fetch import containers
from knowngood.files import remove_tree
from knowngood.install.destination import Gpus
from knowngood.install.toolchain import BuildTools, Toolchains
from knowngood.layers import base, system
from knowngood.layers.requirements import unmet, with_wheel_command
from knowngood.layers.spec import LayerSpec, Role
from knowngood.messages import Interpreter
from knowngood.plan import dependencies
from knowngood.plan.machine_lock import machine_layer
from knowngood.progress import Progress
from knowngood.redaction import Secrets
from knowngood.run.isolation import our_bubblewrap


class Workshop:
    def __init__(
        self,
        environment: Environment,
        gpus: Gpus,
        wanted_engine: EngineName | None,
        scratch: Path,
        stack: contextlib.ExitStack,
        progress: Progress,
    ) -> None:
        self.gpus, self.scratch, self.progress = gpus, scratch, progress
        self._environment, self._wanted_engine, self._stack = environment, wanted_engine, stack

    @functools.cached_property
    def toolchains(self) -> Toolchains:
        return Toolchains(self._environment.python, self.gpus.archs, self._stack, self.progress)

    @functools.cached_property
    def engine(self) -> Engine:
        if self._wanted_engine == "host":
            return HostEngine()
        try:
            return MachineContainer.open(
                self._environment, self._wanted_engine, self.scratch, self._stack, self.progress
            )
        except UnavailableError as error:
            if self._wanted_engine or containers.is_engine_named():  # that user counts on its isolation
                fix = f"{error.fix}; or pass --engine host, which runs the packages' code with your rights"
                raise UnavailableError(error.message, fix) from None
            self.progress.note(f"{error.message}; so builds and imports run with your rights, as under pip")
            return HostEngine()

    def download_for_the_proof(self) -> None:
        """For a machine that may have no Docker, no bubblewrap and no NVIDIA driver."""
        stubs_in(self.scratch / "driver", self.progress)
        our_bubblewrap(self._stack, self.progress)
        self.toolchains.provisioner.ensure(machine_layer("base", base.pin, self.progress))

    def show_to_builds(self, tools: BuildTools) -> None:
        if isinstance(self.engine, MachineContainer):
            self.engine.show(tools.adapter)
            if "base" not in tools.specs:
                self.engine.show_our_python()

    @contextlib.contextmanager
    def workspace(
        self, python: Interpreter, requires: Sequence[str], tools: BuildTools | None, secrets: Secrets
    ) -> Iterator[Workspace]:
        """With the packages of that Python, and those of `requires` that it lacks."""
        specs: dict[Role, LayerSpec] = {"python": system.python(python)}
        if tools:
            self.show_to_builds(tools)
            specs |= tools.specs
        installed = with_wheel_command(python.packages)
        if wanted := unmet(requires, python.version, installed):
            specs["pip"] = dependencies.pin(wanted, python.version, installed)
        folder = self.scratch / uuid.uuid4().hex[:8]
        with contextlib.ExitStack() as stack:
            paths = self.toolchains.provisioner.hold(specs, stack)
            stack.callback(remove_tree, folder)
            yield Workspace(self.engine, folder / "work", specs, paths, None, secrets, with_own_packages=True)


class ProgressOf(Progress):
    """Calls a cell by its package's name."""

    def __init__(self, progress: Progress, package: str) -> None:
        self._progress, self._package = progress, package

    def _named(self, task: str) -> str:
        return self._package if "torch_system" in task else task

    def update(self, task: str, status: str) -> None:
        if status != "waiting for layers":  # each layer has a line of its own
            self._progress.update(self._named(task), status)

    def detail(self, task: str, status: str) -> None:
        if task != "plan":
            self._progress.detail(self._named(task), status)

    def advance(self, task: str, status: str) -> None:
        self._progress.advance(self._named(task), status)

    def log(self, path: Path) -> None:
        self._progress.log(path)

    def finish(self, task: str, outcome: str) -> None:
        self._progress.finish(self._named(task), outcome.replace("loads", "built"))

    def note(self, message: str) -> None:
        self._progress.note(message)
