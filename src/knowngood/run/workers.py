"""What runs a cell: the `Worker` protocol, and the worker for this machine. `cluster.Cluster` is the other one."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from knowngood.binary.code_digest import code_digest
from knowngood.cell import kernel_stage
from knowngood.cell.dependency_build import DependencyError
from knowngood.cell.job import CellJob
from knowngood.cell.stages import run_cell
from knowngood.cell.verdict import as_error, as_unsupported, is_ready_for_a_gpu, untested, without_kernels
from knowngood.errors import UnavailableError, UsageError
from knowngood.model import BuildRecord, CellResult, Timing, now
from knowngood.plan.planner import PlannedCell
from knowngood.results.store import Store
from knowngood.run.cell_packages import notes_on_packages, with_all_requirements
from knowngood.run.identity import fingerprint, inputs_of
from knowngood.run.session import Session
from knowngood.verdicts import Verdict


@dataclass(frozen=True)
class PendingCell:
    planned: PlannedCell
    stored: BuildRecord | None  # an earlier build, if only its kernels remain to be run


class Worker(Protocol):
    is_local: bool

    @property
    def capacity(self) -> int:
        """How many cells to keep under way."""

    def awaits_gpu(self, cell: CellResult) -> bool:
        """Whether the cell's kernels have not been run, and this worker has a GPU to run them on."""

    def prepare(self, pending: Sequence[PendingCell]) -> None:
        """Raises an error, before any work is done, if one of the cells can't run here."""

    def run(self, pending: PendingCell) -> CellResult:
        """Runs one cell. A fault of the machine gives the verdict `error`, and is not raised."""


class LocalWorker:
    is_local = True

    def __init__(self, session: Session, store: Store) -> None:
        self._session = session
        self._store = store
        self._last_compiled: list[str] = []

    @property
    def capacity(self) -> int:
        # One cell more than cores. The slots limit the compilers, and a cell that waits for an object holds none.
        jobs = self._session.jobs
        return jobs + 1 if jobs > 1 else 1

    def awaits_gpu(self, cell: CellResult) -> bool:
        return cell.verdict is Verdict.LOADS and self._session.config.test.is_set and kernel_stage.machine_has_gpu()

    def prepare(self, pending: Sequence[PendingCell]) -> None:
        for cell in pending:
            self._session.engine_for(cell.planned)

    def run(self, pending: PendingCell) -> CellResult:
        started = time.monotonic()
        planned, config = pending.planned, self._session.config
        blank = untested(planned).but(
            engine=self._session.engine_for(planned).name,
            inputs=inputs_of(planned, config),
            fingerprint=fingerprint(planned, config),
        )
        with self._store.cell_lock(blank.id):
            try:
                record = self._run(planned, pending.stored or BuildRecord(result=blank))
            except (UnavailableError, UsageError, OSError) as error:
                record = BuildRecord(result=as_error(blank, error).without(self._session.plan.project.secrets))
            result = record.result.but(tested_at=now(), seconds=round(time.monotonic() - started, 1))
            if result.log:
                result = result.but(log=self._store.log_path(result.id, result.log))
            if result.verdict is not Verdict.ERROR:
                self._store.save_record(record.but(result=result))
            elif is_ready_for_a_gpu(result):  # only the GPU failed, so keep the build for the next run
                self._store.save_record(record.but(result=without_kernels(result)))
        return result

    def job(self, planned: PlannedCell) -> CellJob:
        session, store = self._session, self._store
        earlier = store.record(planned.cell.id)
        return CellJob(
            planned,
            session.config,
            store.cell_folder(planned.cell.id),
            session.sharing,
            session.progress,
            store.keep_samples,
            compiled_before=earlier.compiled if earlier else self._last_compiled,
            sanitizer=session.sanitizer,
            must_use_its_cutlass=not session.plan.project.copy_of,
        )

    def _run(self, planned: PlannedCell, start: BuildRecord) -> BuildRecord:
        """Takes the cell on from `start`, which is blank or holds an earlier build."""
        session = self._session
        started = time.monotonic()
        session.progress.update(planned.cell.id, "waiting for layers")
        try:
            job = self.job(with_all_requirements(session, session.frozen(planned)))
        except DependencyError as error:
            return BuildRecord(result=error.result_for(start.result, self._store.cell_folder(planned.cell.id)))
        if job.planned.ruled_out:
            return BuildRecord(result=as_unsupported(start.result, job.planned.ruled_out))
        with session.workspace(job.planned) as workspace:
            timing = (start.result.timing or Timing()).but(layers=round(time.monotonic() - started, 1))
            notes = start.result.notes or notes_on_packages(planned, job.planned)
            record = run_cell(job, workspace, start.but(result=start.result.but(timing=timing, notes=notes)))
        if record.result.artifacts and not record.result.code:
            record = record.but(result=record.result.but(code=code_digest(job.folder / "artifacts")))
        self._last_compiled = record.compiled
        return record
