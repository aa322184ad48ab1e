"""Which of the pending cells a run builds, a round at a time."""

from collections.abc import Iterator, Sequence

from knowngood.model import CellResult
from knowngood.run.boundaries import Boundaries
from knowngood.run.ledger import Ledger
from knowngood.run.session import Session
from knowngood.run.workers import Pending
from knowngood.verdicts import BUILT, GOOD


def rounds(session: Session, pending: Sequence[Pending], ledger: Ledger, width: int) -> Iterator[Sequence[Pending]]:
    """Each is chosen once the one before has ended. `width` is how many cells can run at once."""
    if not session.plan.seeks_boundaries:
        yield pending
        return
    waiting = {cell.planned.cell.id: cell for cell in pending}
    yield [cell for cell in pending if cell.stored]  # built already, so only their kernels are left
    boundaries = Boundaries(session.plan)
    while not session.is_out_of_time:
        outcomes = {name: outcome_of(cell) for name, cell in ledger.results.items() if cell.verdict in BUILT}
        lost = ledger.results.keys() - outcomes.keys()
        chosen = boundaries.next_cells(outcomes, lost)
        if not chosen and session.options.deadline is not None and session.options.fills_gaps:
            chosen = boundaries.widest_gaps(outcomes, lost, width)
        if not chosen:
            return
        yield [waiting[name] for name in chosen]


def outcome_of(cell: CellResult) -> tuple[object, ...]:
    """Where `loads` meets `verified` lies a limit of the GPUs that were at hand, and no boundary of the extension."""
    return () if cell.verdict in GOOD else (cell.verdict, cell.cause)
