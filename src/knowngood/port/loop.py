"""From red cells to a proved port: edit, rebuild, and go on to the next error."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from knowngood.causes import Cause
from knowngood.errors import UsageError
from knowngood.finding import Finding
from knowngood.model import Cell, CellResult
from knowngood.plan.risks import Trace
from knowngood.port import guard
from knowngood.port.failed_build import FailedBuild
from knowngood.port.helper import Helper
from knowngood.port.patch_file import resumed_step
from knowngood.port.recipes import steps_by_recipes
from knowngood.port.steps import Port, Step
from knowngood.port.trials import Trials
from knowngood.progress import Progress
from knowngood.run.schedule import outcome_words
from knowngood.sources.patches import Patch
from knowngood.verdicts import GOOD, Verdict

_MOST_BUILDS = 40  # for one cell
_MOST_STARTS = 4
_RESUMING = "the earlier patch"  # its key among the steps that are not to be tried


Proved = tuple[Port, list[FailedBuild]]  # with the builds that prove it, the mended cell's first


@dataclass(frozen=True)
class Stuck:
    """Why a cell stays red. None of the steps that it got past is handed over, since nothing proves them."""

    reason: str
    attempt: FailedBuild
    passed: Sequence[Step] = ()
    traces: Sequence[Trace] = ()  # of the edits in its unproved patch that may change results
    is_a_hazard: bool = False  # the cell is verified, and only keeps a hazard

    @property
    def unproved_patch(self) -> Path | None:
        patches = self.attempt.config.patches
        if not patches or not any(step.files for step in self.passed):
            return None
        path = Path(patches[-1].file)
        return path if path.is_absolute() else None  # a trial adds its own patch last, by its absolute path


@dataclass
class PortOutcome:
    port: Port
    fixed: list[str] = field(default_factory=list)
    without_hazard: list[str] = field(default_factory=list)  # those of the fixed cells that were not red
    unfixed: dict[str, Stuck] = field(default_factory=dict)
    proved: dict[str, FailedBuild] = field(default_factory=dict)  # each cell that is green with the port


def find_port(reds: Sequence[FailedBuild], greens: Sequence[FailedBuild], start: Port, search: "Search") -> PortOutcome:
    """A cell's edits are kept only if every cell that was green before them still is."""
    outcome, must_hold = PortOutcome(start), list(greens)
    for red in reds:
        result = search.port_for(red, outcome.port, must_hold)
        if isinstance(result, Stuck):
            outcome.unfixed[red.result.id] = replace(result, is_a_hazard=red.result.verdict in GOOD)
            continue
        outcome.port, proofs = result
        outcome.proved |= {proof.result.id: proof for proof in proofs}
        outcome.fixed.append(red.result.id)
        if red.result.verdict in GOOD:  # it is among those that must hold already
            outcome.without_hazard.append(red.result.id)
        else:
            must_hold.append(proofs[0])
    return outcome


class Search:
    """Finds the edits for one red cell at a time. `earlier` is a patch with edits that no recipe would make again."""

    def __init__(
        self, trials: Trials, start: Port, earlier: Patch | None, helper: Helper | None, progress: Progress
    ) -> None:
        self._trials = trials
        self._start = start
        self._helper = helper
        self._progress = progress
        self._earlier = earlier

    def port_for(self, red: FailedBuild, port: Port, must_hold: Sequence[FailedBuild]) -> Proved | Stuck:
        """It goes on from the earlier patch, and starts afresh where that leads nowhere."""
        helper_runs = self._helper.runs if self._helper else 0
        result = self._search(red, port, must_hold, set())
        has_asked = self._helper and self._helper.runs > helper_runs  # nobody is asked for the same edit twice
        if not isinstance(result, Stuck) or not self._earlier or has_asked:
            return result
        return self._search(red, port, must_hold, {_RESUMING})

    def _search(
        self, red: FailedBuild, port: Port, must_hold: Sequence[FailedBuild], banned: set[str]
    ) -> Proved | Stuck:
        """After a guess that breaks another cell, it starts again without it."""
        for _ in range(_MOST_STARTS):
            result = self._until_green(red, port, banned)
            if isinstance(result, Stuck):
                return result
            longer, green = result
            added = longer.steps[len(port.steps) :]
            if not added:  # the port so far mends this cell too, and is proved already
                return longer, [green]
            proofs = self._prove(longer, must_hold)
            if not isinstance(proofs, str):
                return longer, [green, *proofs]
            stuck = Stuck(proofs, red, added)
            guesses = [step for step in added if step.ends]
            if not guesses:
                break
            banned.add(guesses[0].key)
        return stuck

    def _build(self, cells: Sequence[Cell], port: Port) -> list[FailedBuild] | str:
        try:
            return self._trials.build(cells, port)
        except UsageError as error:
            return f"the edits can't be used: {error.message}"

    def _until_green(self, red: FailedBuild, port: Port, banned: set[str]) -> tuple[Port, FailedBuild] | Stuck:
        kept = len(port.steps)  # the steps that other cells have proved
        builds, hazards = [red], stream_hazards(red.result)
        # The stored build won't do if the port has grown since, or if its log is gone.
        if port is not self._start or not red.is_recorded:
            built = self._build([red.planned.cell], port)
            if isinstance(built, str):
                return Stuck(built, red)
            builds += built
        for _ in range(_MOST_BUILDS):
            latest = builds[-1]
            if latest.result.verdict in GOOD and hazards and not _moves_launches(port):
                # With no GPU here, a new build does not show them again.
                latest = replace(latest, result=latest.result.but(findings=hazards))
            elif latest.result.verdict in GOOD:
                if doubt := _doubt(builds[:-1], latest, port):
                    return Stuck(doubt, latest if hazards else red, port.steps[kept:], port.traces if hazards else ())
                return port, latest
            further = self._one_round(latest, port, banned)
            if isinstance(further, str):
                return Stuck(further, latest, port.steps[kept:], port.traces)
            if further:
                port, rebuilt = further
                builds.append(rebuilt)
        return Stuck(f"it is still red after {_MOST_BUILDS} builds", builds[-1], port.steps[kept:], port.traces)

    def _one_round(self, failed: FailedBuild, port: Port, banned: set[str]) -> tuple[Port, FailedBuild] | str | None:
        """The longer port and its build; or why there is no way on; or None after a guess that did not help."""
        cell, base = failed.planned.cell, self._trials.base_of(failed.planned.cell)
        steps = self._next_steps(failed, port, banned | {step.key for step in port.steps if step.ends})
        if isinstance(steps, str):
            return steps
        longer = port.with_steps(steps, base, failed.source)
        if (longer.diff, longer.build) == (port.diff, port.build):
            return "the edits change nothing"
        if refusal := guard.refusal(failed.source, longer.over(base), failed.config):
            return f"the next edit was refused, because {refusal}"
        for step in steps:
            self._progress.update(cell.id, f"trying {step.reason}")
        built = self._build([cell], longer)
        if isinstance(built, str):
            return built
        (rebuilt,) = built
        in_vain = set()
        for step in steps:
            if step.ends and any(map(step.ends, rebuilt.result.findings)):
                in_vain.add(step.key)
        if in_vain:
            banned.update(in_vain)
            return None
        return longer, rebuilt

    def _next_steps(self, failed: FailedBuild, port: Port, tried: Collection[str]) -> list[Step] | str:
        may_resume = _RESUMING not in tried and not any(step.resumed_reasons for step in port.steps)
        if self._earlier and may_resume and (resumed := resumed_step(self._earlier, failed)):
            self._progress.note(f"going on from the edits in {self._earlier.name}; remove it to start afresh")
            return [resumed]
        steps = steps_by_recipes(failed, tried)
        lacks_files = any(finding.blame == "source" for finding in failed.findings(Cause.SOURCE_MISSING))
        if lacks_files and not self._helper and all(step.cause != Cause.SOURCE_MISSING for step in steps):
            return "the source is not whole, and no edit can bring the files that it lacks"
        if steps:
            return steps
        if failed.result.verdict in (Verdict.ERROR, Verdict.UNSUPPORTED):
            return f"its build ended as {failed.result.verdict}, which proves nothing"
        if not self._helper:
            return "no recipe fits this error; `fix --with` lets another program propose the edit"
        step = self._helper.propose(failed, port, self._trials.base_of(failed.planned.cell))
        return step if isinstance(step, str) else [step]

    def _prove(self, port: Port, must_hold: Sequence[FailedBuild]) -> list[FailedBuild] | str:
        """The builds, or why the port can't be kept."""
        if not must_hold:
            return []
        self._progress.note(f"building the green cells ({len(must_hold)}) again, to prove that the edits break none")
        proofs = self._build([green.planned.cell for green in must_hold], port)
        if isinstance(proofs, str):
            return proofs
        for before, after in zip(must_hold, proofs, strict=True):
            if after.result.verdict not in GOOD:
                return f"edits make it green, and with them {after.result.id} is {outcome_words(after.result)}"
            if lost := guard.loss([before], after):
                return f"edits make it green, and with them in {after.result.id} {lost}"
        return proofs


def stream_hazards(cell: CellResult) -> list[Finding]:
    """The one kind of hazard that a recipe mends."""
    if cell.verdict is not Verdict.VERIFIED:
        return []
    return [hazard for hazard in cell.hazards if hazard.cause == Cause.WRONG_STREAM]


def _moves_launches(port: Port) -> bool:
    return any(step.cause == Cause.WRONG_STREAM or step.whole_files for step in port.steps)


def _doubt_about_streams(green: CellResult) -> str | None:
    if green.verdict is not Verdict.VERIFIED:
        return "only a GPU can show that its kernels now follow torch's stream"
    if hazards := stream_hazards(green):
        return f"with the edits, {hazards[0].message}"
    watch = green.audit.get("default-stream")
    return None if watch and watch.status == "passed" else "the audit could not watch its streams"


def _doubt(earlier: Sequence[FailedBuild], green: FailedBuild, port: Port) -> str | None:
    """Why a green build does not prove the port, if there is a reason."""
    if earlier[0].result.verdict is Verdict.KERNEL_FAILED and green.result.verdict is not Verdict.VERIFIED:
        return "it failed on a GPU, so only a GPU can show that it is mended"
    if stream_hazards(earlier[0].result) and (doubt := _doubt_about_streams(green.result)):
        return doubt
    if not port.steps:
        return "it is green when it is built again with no edit; `run --no-cache` records that"
    if lost := guard.loss(earlier, green):
        return f"it is green only because {lost}"
    return None
