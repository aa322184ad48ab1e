"""One package of the atlas that is built from its source."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from knowngood.addresses import without_login
from knowngood.builds.settings import force_switches
from knowngood.causes import Cause
from knowngood.config.load import load_project
from knowngood.errors import UnavailableError
from knowngood.model import CellResult, Results, Untested
from knowngood.own_files import write_own
from knowngood.plan.lock import IndexAccess
from knowngood.plan.planner import Plan, PlannedCell, Planner
from knowngood.port.failed_build import FailedBuild
from knowngood.port.trials import load_build
from knowngood.progress import Progress
from knowngood.requirements import name_of, parse_requirement
from knowngood.results.atlas import CONFIG, PORTED, PORTED_RESULTS, AtlasEntry, Installation, read_entry
from knowngood.results.gaps import with_gaps_described
from knowngood.results.precedence import ResultOrigin
from knowngood.results.store import RESULTS, Store, as_json
from knowngood.run.identity import settings_that_hold
from knowngood.run.matrix import run_matrix
from knowngood.run.session import RunOptions
from knowngood.sources.published import repositories_of
from knowngood.sources.snapshot import identity_of
from knowngood.verdicts import Verdict
from knowngood.versions import natural_key

_OF_EVERY_BUILD = ("setuptools", "wheel", "pip", "ninja", "packaging")


class BuiltPackage:
    """One folder of the atlas. Runs write to its reports/, as in any project, and `_publish` copies from there."""

    def __init__(self, folder: Path, access: IndexAccess, progress: Progress, ported: Collection[str] = ()) -> None:
        """With `ported`, a list of cell ids, it stands for those cells under the profile that applies our port."""
        self.folder = folder
        self._progress = progress
        self.errors: dict[str, str | None] = {}  # the cause of each cell that ended in an error
        if ported:
            self.project = load_project(folder / CONFIG, PORTED)
            self.store = Store(folder.resolve() / "reports" / PORTED)
            self._published = folder / PORTED_RESULTS
        else:
            self.project = load_project(folder / CONFIG, None)
            self.store = Store(folder.resolve() / "reports")
            self._published = folder / RESULTS

        release = self.project.config.source.pypi
        self._name = parse_requirement(release).name if release else ""
        if canonicalize_name(self._name) != canonicalize_name(folder.name):
            message = f"an atlas takes releases from the index: give {{pypi: {folder.name}}}"
            raise self.project.error(["source"], message)
        self.not_updated: list[UnavailableError] = []
        self._plan = self._make_plan(access, ported)
        if not (ignore := folder / "reports/.gitignore").exists():  # its logs quote the package's code
            write_own(ignore, "*\n")
        if self._published.exists():
            self.store.change(self._with_published_results)

    def _make_plan(self, access: IndexAccess, ported: Collection[str]) -> Plan:
        planner = Planner(self.project, access, [self.store.folder], self._progress)
        cells, _ = planner.select([])
        if ported:
            cells = [cell for cell in cells if cell.id in ported]
        plan = planner.plan(cells, [])
        planner.lock.save(whole_matrix=True)
        self.not_updated = planner.lock.not_updated
        seeks_boundaries = self.project.config.sample == "boundaries" and not ported
        return replace(plan, seeks_boundaries=seeks_boundaries, torches={})  # we publish no `loaded_with`

    def _with_published_results(self, stored: Results) -> Results:
        """A new checkout has no reports/, so the store starts from what was published."""
        published = read_entry(self._published).cells
        return self.store.combine(stored, published, ResultOrigin.ELSEWHERE).but(profile=self.project.profile)

    @property
    def torches(self) -> set[str]:
        return {planned.cell.axes["torch"] for planned in self._plan.cells if "torch" in planned.cell.axes}

    def build_of(self, cell_id: str) -> FailedBuild:
        """The cell's stored build. It knows what was compiled only if this checkout built it."""
        result = next(cell for cell in self.store.read().cells if cell.id == cell_id)
        planned = next(planned for planned in self._plan.cells if planned.cell.id == cell_id)
        return load_build(result, planned, self.project, self.store)

    def run_torch(self, torch: str, options: RunOptions) -> None:
        def is_selected(planned: PlannedCell) -> bool:
            return planned.cell.axes.get("torch") == torch and planned.cell.id not in self.errors

        self._run(is_selected, options)

    def run_newest(self, options: RunOptions) -> None:
        runnable = [planned for planned in self._plan.cells if planned.can_run]
        newest = max(runnable, key=lambda planned: natural_key(planned.cell.id), default=None)
        # Cells that can't run cost nothing, so they get their verdicts now too.
        self._run(lambda planned: planned is newest or not planned.can_run, replace(options, fills_gaps=False))

    def run_boundaries(self, options: RunOptions) -> None:
        self.fill_gaps(replace(options, fills_gaps=False))

    def fill_gaps(self, options: RunOptions) -> None:
        self._run(lambda planned: planned.cell.id not in self.errors, options)

    def _run(self, is_selected: Callable[[PlannedCell], bool], options: RunOptions) -> None:
        selected = [planned for planned in self._plan.cells if is_selected(planned)]
        unselected = [planned.cell for planned in self._plan.cells if not is_selected(planned)]
        plan = replace(self._plan, cells=selected, unselected=unselected)
        try:
            answered = run_matrix(plan, replace(options, keeps_results=True), self.store, self._progress)
        finally:
            self._publish()
        for cell in self.store.read().cells:
            if cell.id in answered and cell.verdict is Verdict.ERROR:
                self.errors[cell.id] = cell.cause

    def _publish(self) -> None:
        release = self._plan.cells[0].snapshot.info.name
        known = [cell.last_known or cell for cell in self.store.read().cells]
        cells = [_as_published(cell, release) for cell in known if self._still_holds(cell)]
        ids = {cell.id for cell in cells}
        untested = [Untested(**planned.cell.model_dump()) for planned in self._plan.cells if planned.cell.id not in ids]
        entry = AtlasEntry(
            package=self._name,
            project=release,
            config=CONFIG,
            installation=_installation(self._plan),
            requires=list(self._plan.cells[0].traits.requirements.packages),
            installed=_installed_with(self._plan),
            repository=self._whole_source(cells),
            cells=cells,
            never_tested=untested,
        )
        write_own(self._published, as_json(with_gaps_described(entry)))

    def _whole_source(self, cells: Sequence[CellResult]) -> str | None:
        snapshot = self._plan.cells[0].snapshot
        has_kernels = any(name.endswith(".cu") for name in snapshot.files)
        causes = {cell.cause for cell in cells if not cell.stale}
        if Cause.SOURCE_MISSING in causes or (Cause.NO_DEVICE_CODE in causes and not has_kernels):
            return next(map(without_login, repositories_of(snapshot)), None)
        return None

    def _still_holds(self, cell: CellResult) -> bool:
        """A result outlives a new release of the package, but not a change to our config, port or `compare` file."""
        if not cell.inputs or not cell.source:
            return True
        snapshot = self._plan.cells[0].snapshot
        if cell.inputs.components.get("patches") != identity_of(snapshot.patches):
            return False
        # If the same release has another fingerprint, our `compare` file has changed.
        if cell.source.name == snapshot.info.name and cell.inputs.source != snapshot.info.fingerprint:
            return False
        return cell.inputs.settings in settings_that_hold(self._plan.project.config)


def _as_published(cell: CellResult, release: str) -> CellResult:
    """Drops the log's lines, which quote the package's code.

    Only a result for another release is stale here. A newer patch of a tool leaves a result true for its date.
    """
    is_of_another_release = bool(cell.source and cell.source.name != release)
    if cell.patches and cell.source:
        cell = cell.but(patch_sources=[f"knowngood patch {cell.source.name.replace(' ', '==')}"])
    return cell.but(log=None, log_excerpt=None, reused=False, loaded_with=[], stale=is_of_another_release)


def _installed_with(plan: Plan) -> dict[str, dict[str, str]]:
    """Without what only the build or the tests asked for."""
    installed: dict[str, dict[str, str]] = {}
    for planned in plan.cells:
        declared = set(map(name_of, planned.traits.requirements.packages))
        tools = {*_OF_EVERY_BUILD, *map(name_of, [*planned.traits.requires, *plan.project.config.test.requires])}
        if declared and "pip" in planned.layers and "torch" in planned.cell.axes:
            versions = {name_of(package.name): package.version for package in planned.layers["pip"].packages}
            kept = sorted(versions.keys() - (tools - declared))
            installed[planned.cell.axes["torch"]] = {name: versions[name] for name in kept}
    return installed


def _installation(plan: Plan) -> Installation:
    build = plan.project.config.build
    secrets = plan.project.secrets
    planned = plan.cells[0]
    requires = build.requires
    if build.kind == "wheel":
        requires = [*planned.traits.requires, *requires]
    return Installation(
        builds_on_first_use=build.kind == "jit",
        is_prebuilt=build.prebuilt,
        requires=[text for text in requires if name_of(text) != "torch"],
        conda=build.conda,
        env=force_switches(planned.snapshot, planned.traits, build) | secrets.hide_variables(build.env),
        args=[secrets.hide(argument) for argument in build.args],
        device_code=build.device_code,
        imports=build.imports,
    )
