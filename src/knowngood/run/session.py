"""What the cells of one run share: scratch space, engines, compiler slots and frozen sources."""

import contextlib
import functools
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from knowngood import process
from knowngood.builds.engine_check import EngineCheck
from knowngood.builds.shim import Sharing
from knowngood.builds.workspace import Workspace
from knowngood.cell import kernel_stage
from knowngood.cell.dependency_build import DependencyError
from knowngood.engines.docker import DockerEngine
from knowngood.engines.host import HostEngine
from knowngood.engines.protocol import Engine, EngineName
from knowngood.errors import KnowngoodError, UnavailableError, UsageError
from knowngood.fetch import containers
from knowngood.files import cache_root, digest_of, remove_tree
from knowngood.layers import cache, image, sanitizer, system
from knowngood.layers.provision import Provisioner
from knowngood.plan.machine_lock import machine_layer
from knowngood.plan.planner import Plan, PlannedCell
from knowngood.progress import Progress
from knowngood.run.cache_cleanup import live_scratch
from knowngood.run.cache_limit import CacheLimit
from knowngood.run.isolation import isolating_engine
from knowngood.sizes import limit_from_environment
from knowngood.sources.snapshot import Snapshot
from knowngood.versions import CudaVersion


@dataclass(frozen=True)
class RunOptions:
    engine: EngineName | None = None
    jobs: int | None = None
    use_cache: bool = True
    confirm_imports: bool = False
    cache_limit: int | None = field(default_factory=limit_from_environment)  # in bytes
    scheduler: str | None = None  # a Dask scheduler's address
    needs_gpu: bool = False  # an engine that can't pass the GPU to a cell is then an error
    deadline: float | None = None  # by time.monotonic; no cell starts after it
    fills_gaps: bool = True  # whether `boundaries` spends the time before the deadline on its gaps
    # Reuse any result for the same inputs, even if another release of knowngood made it or its files are gone.
    keeps_results: bool = False
    given_engine: Engine | None = None  # for every cell; its caller has tried it, and has the user's consent

    @property
    def is_out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline


class Session:
    """A context manager. Its methods are called from the threads of many cells."""

    def __init__(self, plan: Plan, options: RunOptions, progress: Progress) -> None:
        self.plan = plan
        self.options = options
        self.progress = progress
        self.config = plan.project.config
        self.jobs = options.jobs or len(os.sched_getaffinity(0))
        self.provisioner = Provisioner(plan.addresses, progress)
        self.cache_limit = CacheLimit(options.cache_limit)
        self.on_stop: list[Callable[[], None]] = []
        self.failed_dependencies: dict[str, DependencyError] = {}  # by the layer that each would have made
        self._host = HostEngine()
        self._docker: DockerEngine | None = None
        self._stack = contextlib.ExitStack()
        self._guard = threading.Lock()
        self._sanitizer_guard = threading.Lock()
        self._kept_layers: set[str] = set()
        self._frozen: dict[Snapshot, Snapshot] = {}

    def __enter__(self) -> "Session":
        self.scratch = self._stack.enter_context(live_scratch())
        # A compiler locks one of these files while it runs, which limits the compilers of all cells together.
        (self.scratch / "slots").mkdir()
        for number in range(self.jobs):
            (self.scratch / "slots" / f"{number:04}").touch()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._stack.close()
        if not error_type:
            self.cache_limit.enforce()

    @property
    def is_out_of_time(self) -> bool:
        return self.options.is_out_of_time

    def stop(self) -> None:
        process.stop_all()
        if self._docker:
            self._docker.stop()
        for callback in self.on_stop:
            callback()

    @functools.cached_property
    def _default_engine(self) -> Engine:
        """One that isolates. Otherwise the host, where that is safe."""
        if self.options.engine == "host":
            return self._host
        try:
            wanted = self.options.engine or ("docker" if self.config.base else None)
            engine = isolating_engine(wanted, self.scratch.name, self._stack, self.progress)
        except UnavailableError as error:
            if obstacle := self._obstacle_to_host_fallback(error):
                raise obstacle from None
            self.progress.note(f"{error.message}; building on this machine instead, without isolation")
            return self._host
        if isinstance(engine, DockerEngine):
            self._docker = engine
        elif self.config.base:
            raise UsageError("`base` names a container image, which the sandbox can't run", "pass --engine docker")
        self._check_engine(engine)
        return engine

    def _obstacle_to_host_fallback(self, error: UnavailableError) -> KnowngoodError | None:
        """The error to raise if no engine isolates, and the build must not quietly run on the host."""
        if self.options.engine or self.config.base:
            return error
        if self.config.source.is_foreign:
            fix = f"{error.fix}; or pass --engine host, which runs its build with your rights"
            return UsageError(f"{error.message}, and this source is someone else's code", fix)
        if containers.is_engine_named():  # a user who names an engine counts on its isolation
            fix = f"{error.fix}; or pass --engine host, which runs the build with your rights"
            return UnavailableError(error.message, fix)
        for planned in self.plan.cells:
            if planned.sdists:
                return _sdists_need_consent(planned, error.message, f"{error.fix}; or ")
        return None

    def _check_engine(self, engine: Engine) -> None:
        """An engine that answers may still be unable to run a cell, or to give it the GPU."""
        spec = next(planned.layers["base"] for planned in self.plan.cells if "base" in planned.layers)
        with contextlib.ExitStack() as stack:
            try:
                base_layer = self.provisioner.hold({"base": spec}, stack)["base"]
            except UnavailableError:  # each cell reports it
                return
            check = EngineCheck(engine, base_layer, self.scratch / "trial")
            check.require_cells_run()
            if not (self.config.test.is_set and kernel_stage.machine_has_gpu()):
                return
            try:
                check.gpu()
            except UnavailableError as error:
                if self.options.needs_gpu:
                    raise
                engine.gpu_obstacle = f"{error.message}; {error.fix}"
                self.progress.note(f"no kernel will be run: {engine.gpu_obstacle}")

    def engine_for(self, planned: PlannedCell) -> Engine:
        if self.options.given_engine:
            return self.options.given_engine
        engine = self._choose_engine(planned)
        if planned.sdists and engine.name == "host" and self.options.engine != "host":
            raise _sdists_need_consent(planned, f"{planned.cell.id} can't run in a container")
        return engine

    def _choose_engine(self, planned: PlannedCell) -> Engine:
        if not planned.needs_host:
            return self._default_engine
        lacks_consent = self.config.source.is_foreign and self.options.engine != "host"
        if self.options.engine in ("docker", "sandbox") or lacks_consent:
            raise UsageError(
                f"{planned.cell.id} uses this machine's own compiler or Python, which no container or sandbox can",
                "pass --engine host",
            )
        return self._host

    @functools.cached_property
    def sharing(self) -> Sharing:
        """The compiler slots and the cache of objects that the cells share."""
        # A build can write to its objects, so each project has its own folder of them.
        project, source = self.plan.project, self.config.source
        project_digest = digest_of(project.folder, project.copy_of or source.folder, source.git, source.pypi)[:16]
        objects = cache_root() / "objects" / project_digest
        objects.mkdir(parents=True, exist_ok=True)
        return Sharing(self.scratch / "slots", self.jobs, objects if self.options.use_cache else None)

    def sanitizer(self) -> Path | None:
        """Its layer's folder. Without one, the tests use the machine's sanitizer, if it has one."""
        with self._sanitizer_guard:
            return self._sanitizer

    @functools.cached_property
    def _sanitizer(self) -> Path | None:
        gpu = system.gpu()
        if not gpu:
            return None
        try:
            major = CudaVersion.parse(gpu.cuda).major
            spec = machine_layer(sanitizer.question(major), functools.partial(sanitizer.pin, major), self.progress)
            self.keep(spec.name)
            return self.provisioner.ensure(spec)
        except UnavailableError as error:
            self.progress.note(f"compute-sanitizer was not installed: {error.message}")
            return None

    def keep(self, layer: str) -> None:
        """Protects a layer from pruning until this run ends."""
        with self._guard:
            if layer not in self._kept_layers:
                self._stack.enter_context(cache.in_use(layer))
                self._kept_layers.add(layer)

    def frozen(self, planned: PlannedCell) -> PlannedCell:
        """The cell with a private copy of its source, so that the user can go on editing during the run."""
        snapshot = planned.snapshot
        if snapshot.root.is_relative_to(cache_root()):  # a downloaded source never changes
            return planned
        with self._guard:
            if snapshot not in self._frozen:
                self._frozen[snapshot] = snapshot.frozen_in(self.scratch / f"source-{uuid.uuid4().hex[:8]}")
        return replace(planned, snapshot=self._frozen[snapshot])

    @contextlib.contextmanager
    def workspace(self, planned: PlannedCell, engine: Engine | None = None) -> Iterator[Workspace]:
        """Installs and holds a cell's layers, and gives it a scratch folder that is removed when the block ends."""
        engine = engine or self.engine_for(planned)
        specs = dict(planned.layers)
        if engine.name != "docker":
            specs.pop("image", None)
        base = image.reference(specs["image"], str(self.config.base)) if "image" in specs else None
        parent = self.scratch / uuid.uuid4().hex[:8]
        with contextlib.ExitStack() as stack:
            with self.cache_limit.installing(planned.cell.id, specs.values(), stack):
                paths = self.provisioner.hold(specs, stack)
            stack.callback(remove_tree, parent)
            yield Workspace(engine, parent / "work", specs, paths, base, self.plan.project.secrets)


def _sdists_need_consent(planned: PlannedCell, reason: str, other_fix: str = "") -> UsageError:
    names = ", ".join(sdist.package.name for sdist in planned.sdists)
    message = f"{reason}, and it must build {names}, which is someone else's code"
    return UsageError(message, f"{other_fix}pass --engine host, which runs that build with your rights")
