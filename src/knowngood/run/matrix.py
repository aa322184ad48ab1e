"""A run, from its plan to its stored results."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from knowngood.model import CellResult
from knowngood.plan.patching import keep_copies
from knowngood.plan.planner import Plan
from knowngood.platforms import HOST
from knowngood.progress import Progress
from knowngood.results.one_platform import require_one_platform
from knowngood.results.store import Store
from knowngood.run import cross_load, reuse, schedule
from knowngood.run.boundaries import BoundarySearch
from knowngood.run.cluster import Cluster
from knowngood.run.recorder import ResultRecorder
from knowngood.run.session import RunOptions, Session
from knowngood.run.workers import LocalWorker, PendingCell, Worker
from knowngood.verdicts import BUILT, GOOD


def run_matrix(plan: Plan, options: RunOptions, store: Store, progress: Progress) -> set[str]:
    """Reuses the results that still hold, runs the other cells, and stores each result as it comes.

    Returns the ids of the cells that got a result. A budget or a search for boundaries can leave some without one.
    """
    store.require_usable()
    require_one_platform(store.read().cells, {HOST.name}, store.path)
    keep_copies(plan.project, store.folder)
    with Session(plan, options, progress) as session, _open_worker(session, store) as worker:
        known, pending = reuse.split_known_and_pending(session, store, worker)
        worker.prepare(pending)
        with ResultRecorder(plan, store, known) as recorder:
            for cells in _rounds(session, pending, recorder, worker.capacity):
                schedule.run_pending(session, worker, cells, recorder)
            cross_load.try_other_torches(session, store, recorder)
        left = len(plan.cells) - len(recorder.results)
        if left and session.is_out_of_time:
            progress.note(f"the budget is spent with {left} of the cells not built; the next run goes on from here")
    return set(recorder.results)


@contextlib.contextmanager
def _open_worker(session: Session, store: Store) -> Iterator[Worker]:
    if not session.options.scheduler:
        yield LocalWorker(session, store)
        return
    with contextlib.closing(Cluster(session.options.scheduler, session, store)) as cluster:
        session.on_stop.append(cluster.close)
        yield cluster


def _rounds(
    session: Session, pending: Sequence[PendingCell], recorder: ResultRecorder, width: int
) -> Iterator[Sequence[PendingCell]]:
    """Yields the cells to run, in rounds. `width` is how many cells can run at once.

    A plain run has one round. A search for boundaries chooses each round from the results of those before it.
    """
    if not session.plan.seeks_boundaries:
        yield pending
        return
    yield [cell for cell in pending if cell.stored]  # built already, so only their kernels are left
    pending_by_id = {cell.planned.cell.id: cell for cell in pending}
    search = BoundarySearch(session.plan)
    uses_spare_time = session.options.deadline is not None and session.options.fills_gaps
    while not session.is_out_of_time:
        outcomes = {cell.id: outcome_of(cell) for cell in recorder.results.values() if cell.verdict in BUILT}
        lost = recorder.results.keys() - outcomes.keys()
        chosen = search.next_cells(outcomes, lost)
        if not chosen and uses_spare_time:
            chosen = search.widest_gaps(outcomes, lost, width)
        if not chosen:
            return
        yield [pending_by_id[cell_id] for cell_id in chosen]


def outcome_of(cell: CellResult) -> tuple[object, ...]:
    """What the search for boundaries compares. `loads` equals `verified`: only the GPUs at hand set them apart."""
    if cell.verdict in GOOD or cell.fails_whatever_the_versions:
        return ()
    return cell.verdict, cell.cause


def run_apart(plan: Plan, options: RunOptions, store: Store, progress: Progress) -> list[CellResult]:
    """Runs trial cells, as for `bisect` and `fix`. The store keeps their logs and builds, but no results.json."""
    with Session(plan, options, progress) as session:
        worker = LocalWorker(session, store)
        results, pending = reuse.split_known_and_pending(session, store, worker)

        def finish(result: CellResult) -> None:
            results.append(result)
            progress.finish(result.id, schedule.outcome_words(result))

        tasks = [functools.partial(worker.run, cell) for cell in pending]
        schedule.in_parallel(session, tasks, worker.capacity, finish)
    return results
