"""Planning: for each cell of the matrix, the layers that it needs or the reason why it can't run."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from knowngood.config.load import Project
from knowngood.config.schema import Config
from knowngood.config.selectors import CELL_ID, Selector, parse_selector, selects
from knowngood.config.values import suggestion
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch.uv_errors import ConflictError
from knowngood.layers import system
from knowngood.layers.provision import Addresses
from knowngood.layers.requirements import installed_by, unmet, with_wheel_command
from knowngood.layers.spec import LayerSpec, Role, Sdist
from knowngood.model import PINNED, Cell
from knowngood.plan import rules
from knowngood.plan.catalog import Catalog
from knowngood.plan.expand import expand
from knowngood.plan.lock import IndexAccess, Lock
from knowngood.plan.patching import Patches, PatchNumbers
from knowngood.plan.pins import Pins
from knowngood.plan.prebuilt import PrebuiltWheels, traits_of_wheel
from knowngood.plan.snapshots import take_snapshot
from knowngood.plan.toolchain import Toolchain, ToolchainChooser
from knowngood.plan.torch_builds import TorchBuild
from knowngood.progress import Progress
from knowngood.sources.build_traits import BuildTraits, read_traits
from knowngood.sources.snapshot import AppliedPatch, Snapshot
from knowngood.versions import ArchList

_SourceKey = tuple[str | None, PatchNumbers]  # a ref, and the patches to apply to it


@dataclass(frozen=True, slots=True)
class PlannedCell:
    """A cell with its source and layers. It has no layers if a rule excludes it or a component is unavailable."""

    cell: Cell
    snapshot: Snapshot
    traits: BuildTraits
    arch: ArchList
    layers: dict[Role, LayerSpec] = field(default_factory=dict)
    ruled_out: rules.Rule | None = None
    unavailable: UnavailableError | None = None

    @property
    def can_run(self) -> bool:
        return not (self.ruled_out or self.unavailable)

    @property
    def needs_host(self) -> bool:
        """The machine's own compiler or Python can't be moved into a container."""
        return any(spec.origin == "system" for spec in self.layers.values())

    @property
    def sdists(self) -> list[Sdist]:
        """The dependencies that have no wheel, and must be built before the project."""
        return self.layers["pip"].sdists if "pip" in self.layers else []


@dataclass(frozen=True)
class ExpectedFailure:
    """An entry of `known_failures`, with `latest` resolved in its selector."""

    where: Selector
    cause: str
    reason: str
    matching: str = ""


@dataclass(frozen=True)
class Plan:
    project: Project
    cells: list[PlannedCell]
    unselected: list[Cell]  # the rest of the matrix, which --only, a sample or a shard left out
    addresses: Addresses
    known_failures: list[ExpectedFailure]
    # Torch layers by torch version, then by the name of the Python layer. A sample or a shard keeps them all.
    torches: dict[str, dict[str, LayerSpec]]
    seeks_boundaries: bool = False  # `sample: boundaries`: the run picks among `cells` as results come in

    @property
    def cell_ids(self) -> set[str]:
        """The ids of the whole matrix, selected or not."""
        return {planned.cell.id for planned in self.cells} | {cell.id for cell in self.unselected}


class Planner:
    def __init__(self, project: Project, access: IndexAccess, outputs: Collection[Path], progress: Progress) -> None:
        """`outputs` are the folders that runs write to, which are no part of the source."""
        self.project = project
        self._config = project.config
        self._outputs = outputs
        self._progress = progress
        self.lock = Lock(project.lock_path, project.profile, access, progress)
        self.catalog = Catalog(project, self.lock)

        # A matrix can have thousands of cells, which share a few sources and sets of packages.
        self.snapshot = functools.cache(self._take_snapshot)
        self._source = functools.cache(self._read_source)
        self._pip_layer = functools.cache(self._pin_pip_layer)

        self._prebuilt: PrebuiltWheels | None = None
        if self._config.build.prebuilt:
            self._prebuilt = PrebuiltWheels(lambda: self.snapshot(None), self.lock)
        self._toolchains = ToolchainChooser(project, self.lock, self.catalog, self._prebuilt)
        self._pins = Pins(project, self.lock, self.catalog)
        self._patches = Patches(project, self.catalog)

    def select(self, only: Sequence[str]) -> tuple[list[Cell], list[Cell]]:
        """Splits the matrix into the cells that any --only selector matches, and the rest."""
        cells = expand(self.project, self.catalog)
        if not only:
            return cells, []
        selected_ids: set[str] = set()
        for text in only:
            selected_ids |= self._matching_ids(text, cells)
        selected = [cell for cell in cells if cell.id in selected_ids]
        unselected = [cell for cell in cells if cell.id not in selected_ids]
        return selected, unselected

    def _matching_ids(self, text: str, cells: Sequence[Cell]) -> set[str]:
        selector = self.catalog.resolve_latest(parse_selector(text, self._config.matrix.variables))
        matching = {cell.id for cell in cells if selects(selector, cell.axes)}
        if matching:
            return matching
        fix = ""
        if CELL_ID in selector:
            fix = suggestion(text, (cell.id for cell in cells[:50]))
        raise UsageError(f"--only {text} matches no cell", fix or "`knowngood plan` lists the cells")

    def plan(self, cells: Sequence[Cell], unselected: list[Cell]) -> Plan:
        planned = [self.plan_cell(cell) for cell in cells]
        known_failures = [
            ExpectedFailure(self.catalog.resolve_latest(entry.where), entry.cause, entry.reason, entry.matching)
            for entry in self._config.known_failures
        ]
        return Plan(self.project, planned, unselected, self._pins.addresses(), known_failures, _torch_layers(planned))

    def plan_cell(self, cell: Cell) -> PlannedCell:
        source = (cell.axes.get("ref"), self._patch_numbers(cell.axes))
        snapshot, traits = self._source(source)
        arch = self._toolchains.arch(cell.axes)
        planned = functools.partial(PlannedCell, cell, snapshot, traits, arch)
        try:
            toolchain = self._toolchains.choose(cell.axes, arch, traits)
            if isinstance(toolchain, rules.Rule):
                return planned(ruled_out=toolchain)
            pip_layer = self._pip_layer(source, toolchain.python, toolchain.torch, "torch" in toolchain.system_layers)
            if isinstance(pip_layer, rules.Rule):
                return planned(ruled_out=pip_layer)
            return planned(layers=self._layers(cell.axes, toolchain, pip_layer))
        except UnavailableError as error:
            return planned(unavailable=error)

    def patches_of(self, cell: Cell) -> list[AppliedPatch]:
        return [self._patches.read(number).applied for number in self._patch_numbers(cell.axes)]

    def _patch_numbers(self, axes: dict[str, str]) -> PatchNumbers:
        if self._patches.axes:
            # A patch for CUDA 13 also applies to a cell that gets CUDA 13 by default.
            axes = self._toolchains.effective_axes(axes, needed=self._patches.axes)
        return self._patches.choose(axes)

    def _take_snapshot(self, ref: str | None) -> Snapshot:
        return take_snapshot(self.project, ref, self.lock, self._outputs, self._progress)

    def _read_source(self, source: _SourceKey) -> tuple[Snapshot, BuildTraits]:
        ref, patches = source
        snapshot = self._patches.apply(patches, self.snapshot(ref))
        traits = read_traits(snapshot)
        if self._config.build.prebuilt:
            traits = traits_of_wheel(traits, snapshot)
        if self._config.build.kind == "wheel" and not traits.has_python_build:
            raise self.project.error(
                ["source"],
                f"{snapshot.info.name} has no setup.py or pyproject.toml",
                "name the project's folder in `source`, or say how to build it in `build.jit` or `build.run`",
            )
        compare = self._config.test.compare
        if compare and not snapshot.text(compare):
            raise self.project.error(["test", "compare"], f"the source has no file {compare}, or git ignores it")
        return snapshot, traits

    def _layers(self, axes: dict[str, str], toolchain: Toolchain, pip_layer: LayerSpec | None) -> dict[Role, LayerSpec]:
        pins, config = self._pins, self._config
        on_machine = toolchain.system_layers
        layers: dict[Role, LayerSpec] = {
            "cuda": on_machine.get("cuda") or pins.toolkit(toolchain.cuda),
            "compiler": on_machine.get("compiler") or pins.compiler(toolchain.compiler),
        }
        if "compiler" not in on_machine:  # a machine with its own compiler has make and a shell too
            layers["base"] = pins.base()
            if config.base and "python" not in on_machine:
                layers["image"] = pins.base_image(config.base)
        if toolchain.python:
            layers["python"] = on_machine.get("python") or pins.python(toolchain.python)
            if toolchain.torch:
                layers["torch"] = on_machine.get("torch") or pins.torch(toolchain.torch, toolchain.python)
            if self._prebuilt:
                layers["prebuilt"] = self._prebuilt.layer(toolchain.python)
        if pip_layer:
            layers["pip"] = pip_layer
        if config.build.conda:
            layers["conda"] = pins.conda_packages(config.build.conda, layers["cuda"])
        if axes.get("cutlass", PINNED) != PINNED:
            layers["cutlass"] = pins.cutlass(axes["cutlass"])
        return layers

    def _pin_pip_layer(
        self, source: _SourceKey, python: str | None, torch: TorchBuild | None, is_system_torch: bool
    ) -> LayerSpec | rules.Rule | None:
        """What only the tests need must not block a build on a machine where no test would run."""
        try:
            return self._pin_packages(self._config, source, python, torch, is_system_torch)
        except ConflictError as error:
            if not self._config.test.requires or system.gpu():
                raise
            test = self._config.test.model_copy(update={"requires": []})
            config = self._config.model_copy(update={"test": test})
            layer = self._pin_packages(config, source, python, torch, is_system_torch)
            self._progress.note(f"`test.requires` is left out, since no test runs here and {error.message}")
            return layer

    def _pin_packages(
        self, config: Config, source: _SourceKey, python: str | None, torch: TorchBuild | None, is_system_torch: bool
    ) -> LayerSpec | rules.Rule | None:
        """Pins the packages that the build, the tests and the project itself need beside torch.

        Returns a rule if the project's requirements exclude this cell, and None if nothing is needed.
        """
        if not python:
            return None
        _, traits = self._source(source)
        if self._config.build.kind != "command":
            torch_version = torch.version if torch else None
            if rule := rules.own_requirements(traits.requirements, python, torch_version):
                return rule

        pinned_torch = None if is_system_torch else torch
        dependencies: list[str] = []
        if is_system_torch:  # the machine's environment is tested as it is, and may have no network
            installed = with_wheel_command((self.project.python or system.current_python()).packages)
        else:
            torch_layer = self._pins.torch(torch, python) if torch else None
            installed = installed_by(torch_layer)
            if _imports_the_project(self._config):
                dependencies = unmet(traits.requirements.packages, python, installed)
        required = unmet(build_and_test_requirements(config, traits), python, installed)

        obstacles = self._pins.obstacles(dependencies, required, python, installed, pinned_torch)
        if rule := rules.dependency_moves_torch(obstacles):
            return rule
        wanted = sorted({*required, *dependencies} - obstacles.keys())
        if not wanted:
            return None
        return self._pins.wheels(wanted, python, installed, pinned_torch)


def _torch_layers(cells: Sequence[PlannedCell]) -> dict[str, dict[str, LayerSpec]]:
    layers: dict[str, dict[str, LayerSpec]] = {}
    for planned in cells:
        torch = planned.layers.get("torch")
        if torch and torch.is_cached:
            by_python = layers.setdefault(torch.version, {})
            by_python[planned.layers["python"].name] = torch
    return layers


def build_and_test_requirements(config: Config, traits: BuildTraits) -> list[str]:
    required = [*config.build.requires, *config.test.requires]
    if config.build.kind == "wheel":
        required += traits.requires
    if config.test.pytest is not None:
        required.append("pytest")
    return required


def _imports_the_project(config: Config) -> bool:
    """Whether a cell runs the project's own Python code, and so needs the project's dependencies."""
    if config.build.kind == "jit":
        return config.test.is_set or any(load.run for load in config.build.jit)
    return config.build.kind == "wheel"
