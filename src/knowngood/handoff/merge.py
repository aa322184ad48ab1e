"""Taking results from elsewhere into an output folder: a bundle's, or another machine's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from knowngood.cell.job import LOGS
from knowngood.cell.kernel_outcome import with_kernels
from knowngood.config.schema import Config
from knowngood.errors import FormatError, UsageError
from knowngood.files import parse_document, parse_json, require_known_format, write_atomically
from knowngood.messages import BundleResults, KernelResult, Left, decode
from knowngood.model import CellResult, Results
from knowngood.plan.planner import ExpectedFailure
from knowngood.results.drift import measure_drift
from knowngood.results.store import RESULTS, Store, with_cells
from knowngood.run.expectations import with_expectations


@dataclass
class Merged:
    cells: list[str] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)


def _read(path: Path) -> Results | BundleResults:
    path = path / RESULTS if path.is_dir() else path
    try:
        data = parse_json(path.read_bytes(), path)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    require_known_format(data, path)
    if "cells" in data:
        return parse_document(Results, data, path)
    if "kernel_results" not in data:
        raise UsageError(f"{path} holds neither results nor a bundle's results")
    try:
        return decode(BundleResults, data)
    except ValueError as error:
        raise FormatError(f"{path} is damaged: {error}") from None


def _built_cell(result: KernelResult, stored: Results, store: Store) -> CellResult:
    """The stored cell that these results are about, to the last bit of its artifacts."""
    record = store.record(result.id)
    candidates = [cell for cell in stored.cells if cell.id == result.id]
    if record:
        candidates.append(record.result)
    for cell in candidates:
        same_files = {artifact.path: artifact.sha256 for artifact in cell.artifacts} == result.artifacts
        if same_files and cell.fingerprint == result.fingerprint and cell.stages["import"].status == "passed":
            return cell
    raise UsageError(
        f"the results for {result.id} belong to another build than the one in {store.folder}; nothing was merged",
        "check --profile and --out, or make a new bundle and run that",
    )


def _keep(result: KernelResult, cell: CellResult, store: Store) -> CellResult:
    judged = with_kernels(cell, result.report)
    if not result.report.checks and cell.checks:
        return cell  # a machine that could not run it undoes nothing
    write_atomically(store.cell_folder(cell.id) / LOGS["kernels"], result.log)
    store.keep_samples(result.report)
    place = store.log_path(cell.id, LOGS["kernels"]) if judged.findings else cell.log
    judged = judged.but(tested_at=result.tested_at, log=place, reused=False)
    record = store.record(cell.id)
    if record and record.result.artifacts == cell.artifacts:
        store.save_record(record.but(result=judged))
    return judged


def _with_shard(stored: Results, shard: Results, merged: Merged) -> Results:
    if stored.project and shard.project and stored.project != shard.project:
        message = f"results of {shard.project} can't be merged into those of {stored.project}"
        raise UsageError(message, "choose another --out")
    dates = {cell.id: cell.tested_at or "" for cell in stored.cells}
    newer = [cell for cell in shard.cells if (cell.tested_at or "") >= dates.get(cell.id, "")]
    merged.cells += [cell.id for cell in newer]
    untested = {cell.id: cell for cell in [*stored.never_tested, *shard.never_tested]}
    stored = stored.but(project=shard.project, profile=shard.profile, never_tested=list(untested.values()))
    return with_cells(stored, newer)


def _with_known_failures(stored: Results, config: Config | None) -> Results:
    # A cell that came marked keeps its mark: its own run could resolve `latest`, and this can't.
    entries = config.known_failures if config else []
    known = [ExpectedFailure(entry.where, entry.cause, entry.reason) for entry in entries]
    return stored.but(cells=[cell if cell.known_failure else with_expectations(cell, known) for cell in stored.cells])


def merge_files(paths: Sequence[Path], store: Store, config: Config | None) -> Merged:
    """Every file is checked before anything is changed."""
    files = [_read(path) for path in paths]
    bundles = [file for file in files if isinstance(file, BundleResults)]
    kernel_results = [result for bundle in bundles for result in bundle.kernel_results]
    merged = Merged(left=[left for bundle in bundles for left in bundle.left])

    def edit(stored: Results) -> Results:
        for shard in (file for file in files if isinstance(file, Results)):
            stored = _with_shard(stored, shard, merged)
        for result in kernel_results:
            _built_cell(result, stored, store)
        for result in kernel_results:
            stored = with_cells(stored, [_keep(result, _built_cell(result, stored, store), store)])
            merged.cells.append(result.id)
        return _with_known_failures(stored, config).but(drift=measure_drift(stored.cells, store), changes=None)

    store.change(edit)
    return merged
