"""A run's results on their way into the store."""

from collections.abc import Iterable

from knowngood.model import CellResult, Results
from knowngood.plan.planner import Plan
from knowngood.results.drift import measure_drift
from knowngood.results.store import Store, with_cells
from knowngood.run.expectations import with_expectations


class Ledger:
    def __init__(self, plan: Plan, store: Store, known: Iterable[CellResult]) -> None:
        self._plan, self._store = plan, store
        self.results: dict[str, CellResult] = {}
        self.add(*known)

    def add(self, *results: CellResult) -> None:
        marked = [with_expectations(result, self._plan.known_failures) for result in results]
        self.results |= {result.id: result for result in marked}
        self._store.change(lambda stored: with_cells(stored, marked))

    def close(self) -> Results:
        return self._store.change(self._tidied)

    def _tidied(self, stored: Results) -> Results:
        """Drop the cells that left the matrix, and mark those that were tested on another source."""
        plan = self._plan
        sources = {planned.cell.axes.get("ref"): planned.snapshot.info for planned in plan.cells}
        in_matrix = {planned.cell.id for planned in plan.cells} | {cell.id for cell in plan.unselected}
        cells = []
        for cell in stored.cells:
            if cell.id in in_matrix:
                current = sources.get(cell.axes.get("ref"))
                was_built = cell.tested_at and cell.engine and cell.source
                stale = bool(was_built and current and cell.source and cell.source.fingerprint != current.fingerprint)
                cells.append(with_expectations(cell.but(stale=stale), plan.known_failures))
        tested = {cell.id for cell in cells}
        return stored.but(
            project=next((source.name for source in sources.values()), stored.project),
            profile=plan.project.profile,
            cells=cells,
            never_tested=[cell for cell in plan.unselected if cell.id not in tested],
            drift=measure_drift(cells, self._store),
            changes=None,
        )
