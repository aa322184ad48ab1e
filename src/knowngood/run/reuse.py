"""Deciding which cells can reuse an earlier result, or an earlier build that lacks only its GPU tests."""

from knowngood.binary.code_digest import code_digest
from knowngood.builds.artifacts import digest_of_contents
from knowngood.cell.verdict import untested
from knowngood.config.schema import Config
from knowngood.files import file_sha256
from knowngood.model import BuildRecord, CellResult, Results, now
from knowngood.plan.planner import PlannedCell
from knowngood.results.precedence import ran_on_a_gpu
from knowngood.results.store import Store
from knowngood.run.identity import fingerprint, inputs_of, settings_that_hold
from knowngood.run.session import Session
from knowngood.run.workers import PendingCell, Worker
from knowngood.verdicts import BUILT, Verdict


def split_known_and_pending(
    session: Session, store: Store, worker: Worker
) -> tuple[list[CellResult], list[PendingCell]]:
    """Returns the results that need no work, and the cells that have to run."""
    known, pending = [], []
    stored_results = {}
    if session.options.keeps_results:
        stored_results = {cell.id: cell for cell in store.read().cells}
    for planned in session.plan.cells:
        if not planned.can_run:
            known.append(untested(planned).but(tested_at=now() if planned.unavailable else None))
            continue
        record = stored_build(planned, session.config, store) if session.options.use_cache else None
        result = stored_results.get(planned.cell.id)
        if record and worker.awaits_gpu(record.result):
            pending.append(PendingCell(planned, record))
        elif record and _engine_is_acceptable(record.result, planned, session):
            known.append(record.result.but(reused=True))
        elif result and _is_worth_keeping(result, planned, session.config):
            known.append(result.but(reused=True))
        else:
            pending.append(PendingCell(planned, None))
    return known, pending


def _is_worth_keeping(result: CellResult, planned: PlannedCell, config: Config) -> bool:
    """A lean build says less than a plain or an audited one, so newer tools alone don't let it replace those."""
    tested, current = result.inputs, inputs_of(planned, config)
    if result.verdict not in BUILT or not tested:
        return False
    if tested.source != current.source or tested.settings not in settings_that_hold(config):
        return False
    if config.build.lean and (not result.lean or ran_on_a_gpu(result)):
        return all(tested.components.get(name) == current.components.get(name) for name in ("arch", "patches"))
    return tested.components == current.components


def _engine_is_acceptable(cell: CellResult, planned: PlannedCell, session: Session) -> bool:
    if session.options.engine:
        return cell.engine == session.options.engine
    # Without --engine, an isolated cell's result is always good. Testing that first avoids connecting to Docker.
    return cell.engine in ("docker", "sandbox") or session.engine_for(planned).name == "host"


def stored_record(planned: PlannedCell, config: Config, store: Store) -> BuildRecord | None:
    """The record of a run of this cell with the same inputs and the same knowngood. An `error` does not count."""
    record = store.record(planned.cell.id)
    if not record or record.result.fingerprint != fingerprint(planned, config):
        return None
    return None if record.result.verdict is Verdict.ERROR else record


def stored_build(planned: PlannedCell, config: Config, store: Store) -> BuildRecord | None:
    """Like `stored_record`, but only if the built files are unchanged since they were tested."""
    record = stored_record(planned, config, store)
    return record if record and is_intact(record, store) else None


def is_intact(record: BuildRecord, store: Store) -> bool:
    folder = store.cell_folder(record.result.id) / "artifacts"
    if record.contents:
        return digest_of_contents(folder) == record.contents
    for artifact in record.result.artifacts:
        path = folder / artifact.path
        if not path.is_file() or file_sha256(path) != artifact.sha256:
            return False
    return True


def with_code_digests(results: Results, store: Store) -> Results:
    """Fills in `code`, which the first two releases did not store, while the verified cells' files are still there."""
    return results.but(cells=[_with_code_digest(cell, store) for cell in results.cells])


def _with_code_digest(cell: CellResult, store: Store) -> CellResult:
    if cell.last_known:
        return cell.but(last_known=_with_code_digest(cell.last_known, store))
    if cell.code or cell.verdict is not Verdict.VERIFIED:
        return cell
    record = store.record(cell.id)
    if not record:
        return cell
    built = record.result
    is_same_build = (built.verdict, built.tested_at, built.artifacts) == (cell.verdict, cell.tested_at, cell.artifacts)
    if not is_same_build or not is_intact(record, store):
        return cell
    return cell.but(code=code_digest(store.cell_folder(cell.id) / "artifacts"))
