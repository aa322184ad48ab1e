"""Known failures, and the exit status of a run."""

from collections.abc import Sequence

from knowngood.causes import verdict_for
from knowngood.config.selectors import selects
from knowngood.errors import EXIT_ERROR, EXIT_FAILED, EXIT_USAGE
from knowngood.model import CellResult, Change
from knowngood.plan.planner import ExpectedFailure
from knowngood.verdicts import FAILED, Verdict

_PREFIX = "`known_failures` "


def with_expectations(cell: CellResult, known_failures: Sequence[ExpectedFailure]) -> CellResult:
    """A failure is known only if every one of its causes is listed for the cell."""
    reasons = {entry.cause: entry.reason for entry in known_failures if selects(entry.where, cell.axes)}
    notes = [note for note in cell.notes if not note.startswith(_PREFIX)]
    expects, known = f"{_PREFIX}expects {' or '.join(reasons)} here", None
    if reasons and cell.verdict in FAILED:
        if cell.cause and all(finding.cause in reasons for finding in cell.findings):
            known = reasons[cell.cause] or cell.cause
        else:
            notes.append(f"{expects}, and the cell fails for another cause")
    elif any(_is_disproved(cause, cell) for cause in reasons):
        notes.append(f"{expects}, and the cell passes: remove the entry")
    return cell.but(notes=notes, known_failure=known)


def _is_disproved(cause: str, cell: CellResult) -> bool:
    needs_a_gpu = verdict_for(cause) is Verdict.KERNEL_FAILED
    return cell.verdict is Verdict.VERIFIED or (cell.verdict is Verdict.LOADS and not needs_a_gpu)


def exit_status(cells: Sequence[CellResult], require_verified: bool) -> int:
    verdicts = {cell.verdict for cell in cells}
    if any(cell.verdict in FAILED and not cell.known_failure for cell in cells):
        return EXIT_FAILED
    if require_verified and Verdict.LOADS in verdicts:
        return EXIT_FAILED
    if Verdict.ERROR in verdicts:
        return EXIT_ERROR
    return EXIT_USAGE if verdicts <= {Verdict.UNSUPPORTED, None} else 0


def regression_status(cells: Sequence[CellResult], changes: Sequence[Change]) -> int:
    """For --fail-on regression."""
    if exit_status(cells, require_verified=False) == EXIT_USAGE:
        return EXIT_USAGE
    broken = {change.id for change in changes if change.kind == "broken"}
    return EXIT_FAILED if any(cell.id in broken and not cell.known_failure for cell in cells) else 0
