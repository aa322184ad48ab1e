"""A run, from its plan to its stored results."""

import functools

from knowngood.model import CellResult
from knowngood.plan.patching import keep_copies
from knowngood.plan.planner import Plan
from knowngood.progress import Progress
from knowngood.results.store import Store
from knowngood.run import cross_load, reuse, schedule
from knowngood.run.ledger import Ledger
from knowngood.run.rounds import rounds
from knowngood.run.schedule import open_worker
from knowngood.run.session import Options, Session
from knowngood.run.workers import LocalWorker


def run_matrix(plan: Plan, options: Options, store: Store, progress: Progress) -> set[str]:
    """Reuse what is known, schedule the rest, and store each result as it comes. Gives the cells that have one."""
    store.require_usable()
    keep_copies(plan.project, store.folder)
    with Session(plan, options, progress) as session, open_worker(session, store) as worker:
        known, pending = reuse.sort_out(session, store, worker)
        worker.prepare(pending)
        with Ledger(plan, store, known) as ledger:
            for cells in rounds(session, pending, ledger, worker.capacity):
                schedule.run_pending(session, worker, cells, ledger)
            cross_load.try_other_torches(session, store, ledger)
        if session.is_out_of_time and (left := len(plan.cells) - len(ledger.results)):
            progress.note(f"the budget is spent with {left} of the cells not built; the next run goes on from here")
    return set(ledger.results)


def run_apart(plan: Plan, options: Options, store: Store, progress: Progress) -> list[CellResult]:
    """Cells that are no results of the matrix. The store keeps their logs, and no results.json."""
    with Session(plan, options, progress) as session:
        worker = LocalWorker(session, store)
        results, pending = reuse.sort_out(session, store, worker)

        def finish(result: CellResult) -> None:
            results.append(result)
            progress.finish(result.id, schedule.outcome_words(result))

        schedule.in_parallel(
            session, [functools.partial(worker.run, cell) for cell in pending], worker.capacity, finish
        )
    return results
