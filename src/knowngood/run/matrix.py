"""A run, from its plan to its stored results."""

from knowngood.model import Results
from knowngood.plan.planner import Plan
from knowngood.progress import Progress
from knowngood.results.store import Store
from knowngood.run import cross_load, reuse, schedule
from knowngood.run.ledger import Ledger
from knowngood.run.schedule import open_worker
from knowngood.run.session import Options, Session


def run_matrix(plan: Plan, options: Options, store: Store, progress: Progress) -> Results:
    """Reuse what is known, schedule the rest, and store each result as it comes."""
    store.require_readable()
    with Session(plan, options, progress) as session, open_worker(session, store) as worker:
        known, pending = reuse.sort_out(session, store, worker)
        worker.prepare(pending)
        ledger = Ledger(plan, store, known)
        schedule.run_pending(session, worker, pending, ledger)
        cross_load.try_other_torches(session, store, ledger)
    return ledger.close()
