"""Finding stale results: those tested on other inputs than the project has now. It uses no network."""

import functools
from collections.abc import Collection
from pathlib import Path

from knowngood.config.load import Project, load_project
from knowngood.errors import KnowngoodError, NotLockedError, UsageError
from knowngood.fetch.git import submodule_urls
from knowngood.model import SYSTEM, CellResult, Inputs, Results
from knowngood.plan.lock import IndexAccess
from knowngood.plan.planner import PlannedCell, Planner
from knowngood.progress import Progress
from knowngood.run.identity import components_of, inputs_of, settings_of
from knowngood.run.release_1 import FirstRelease
from knowngood.sources.snapshot import Snapshot, identity_of
from knowngood.verdicts import BUILT


class CurrentInputs:
    """The project's present source, settings and components, to compare results with.

    A run sets `is_strict`. A result must then also match this machine's `system` components, and a result of the first
    release must be shown to have these very inputs. Otherwise both get the benefit of the doubt.
    """

    def __init__(self, project: Project, outputs: Collection[Path], is_strict: bool = False) -> None:
        self._project = project
        self._is_strict = is_strict
        self._planner = Planner(project, IndexAccess.NEVER, outputs, Progress())
        self._settings = settings_of(project.config)
        self._first_release = FirstRelease(project)
        self._snapshot = functools.cache(self._find_snapshot)
        self.source_error: str | None = None  # why the source could not be compared

    def marked(self, results: Results) -> Results:
        return results.but(cells=[self.mark(cell) for cell in results.cells])

    def mark(self, cell: CellResult) -> CellResult:
        """Sets `stale` if a fresh run would get other inputs. The mark stays as it is if the source can't be read."""
        if cell.last_known:
            return cell.but(last_known=self.mark(cell.last_known))
        if cell.verdict not in BUILT:
            return cell
        if not self._has_current_patches(cell):
            return cell.but(stale=True)
        try:
            snapshot = self._snapshot(cell.axes.get("ref"))
        except NotLockedError:  # the config names another release, ref or repository than it did
            return cell.but(stale=True)
        planned = self._plan(cell) if snapshot else None
        if not cell.inputs:
            return self._mark_result_of_first_release(cell, snapshot, planned)
        if cell.inputs.settings != self._settings:
            return cell.but(stale=True)
        if not snapshot:
            return cell
        is_current = _has_same_source(cell, cell.inputs.source, snapshot) and self._has_components(cell.inputs, planned)
        return cell.but(stale=not is_current)

    def _has_current_patches(self, cell: CellResult) -> bool:
        """Patches are checked on their own, since they can be compared even if the other components can't."""
        try:
            current = identity_of(self._planner.patches_of(cell))
        except KnowngoodError:
            return False
        tested = cell.inputs.components.get("patches") if cell.inputs else None
        return tested == current

    def _find_snapshot(self, ref: str | None) -> Snapshot | None:
        try:
            return self._planner.snapshot(ref)
        except (KnowngoodError, OSError) as error:
            if isinstance(error, NotLockedError) and self._project.lock_path.exists():
                raise  # the source has changed; without any lock, that can't be told
            self.source_error = str(error)
            return None

    def _plan(self, cell: CellResult) -> PlannedCell | None:
        """None if the lock does not say which layers the cell would get."""
        try:
            planned = self._planner.plan_cell(cell)
        except KnowngoodError:
            return None
        return None if planned.unavailable else planned

    def _has_components(self, inputs: Inputs, planned: PlannedCell | None) -> bool:
        if not planned:
            return True
        uses_system = planned.needs_host or planned.cell.axes.get("cuda") == SYSTEM
        if uses_system and not self._is_strict:  # the result may be another machine's, with other tools
            return True
        return not planned.ruled_out and inputs.components == components_of(planned)

    def _mark_result_of_first_release(
        self, cell: CellResult, snapshot: Snapshot | None, planned: PlannedCell | None
    ) -> CellResult:
        if planned and planned.can_run and self._first_release.tested(cell, planned):
            return cell.but(inputs=inputs_of(planned, self._project.config), stale=False)
        if self._is_strict:
            return cell.but(stale=True)
        if not snapshot or not cell.source or cell.source.name != snapshot.info.name:
            return cell
        tested = cell.source.fingerprint
        if tested in self._first_release.source_fingerprints(snapshot) or _has_same_source(cell, tested, snapshot):
            return cell
        return cell.but(stale=True)


def _has_same_source(cell: CellResult, fingerprint: str, snapshot: Snapshot) -> bool:
    if fingerprint == snapshot.info.fingerprint:
        return True
    # A CI job that only merges often checks out no submodules. Then only the commits can be compared.
    tested, current = cell.source, snapshot.info
    if not tested or not tested.commit or tested.commit != current.commit:
        return False
    if tested.modified or current.modified:
        return False
    return any(_is_empty(snapshot.root / path) for path in submodule_urls(snapshot.root))


def _is_empty(folder: Path) -> bool:
    return not any(folder.glob("*"))


def current_inputs(results: Results, folder: Path, config: Path, progress: Progress) -> CurrentInputs | None:
    """The inputs of the project that the results' folder lies in. None if it lies outside this config's folder."""
    if results.config:
        config = config.with_name(Path(results.config).name)
    if not config.is_file() or not folder.resolve().is_relative_to(config.resolve().parent):
        return None
    try:
        return CurrentInputs(load_project(config, results.profile), [folder.resolve()])
    except UsageError as error:
        progress.note(f"the results in {folder} could not be compared with the project: {error}")
        return None


def with_stale_cells_marked(results: Results, folder: Path, config: Path, progress: Progress) -> Results | None:
    """Returns None if there is no project to compare the results with."""
    current = current_inputs(results, folder, config, progress)
    if not current:
        return None
    marked = current.marked(results)
    if current.source_error:
        progress.note(f"the results in {folder} could not be compared with the source: {current.source_error}")
    return marked
