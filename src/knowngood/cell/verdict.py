"""The one place where a verdict is decided. Nothing here reads a file or starts a process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from knowngood.causes import Cause, verdict_for
from knowngood.cell import machine_faults
from knowngood.diagnose.symbols import distinct
from knowngood.finding import Finding
from knowngood.model import NOT_TRIED, STAGES, CellResult, Stage, StageName, Status
from knowngood.plan.patching import copy_path
from knowngood.plan.planner import PlannedCell
from knowngood.plan.rules import Rule
from knowngood.platforms import HOST
from knowngood.verdicts import Verdict

_ON_FAILURE: dict[StageName, Verdict] = {
    "build": Verdict.BUILD_FAILED,
    "symbols": Verdict.UNRESOLVED,
    "import": Verdict.IMPORT_FAILED,
    "kernels": Verdict.KERNEL_FAILED,
}


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str = ""
    findings: Sequence[Finding] = ()

    @classmethod
    def of(cls, findings: Sequence[Finding], reason: str = "") -> Self:
        """Failed if there is a finding, and else passed for that reason."""
        if findings:
            return cls("failed", findings[0].message, findings)
        return cls("passed", reason)


def judge(cell: CellResult, outcomes: Mapping[StageName, Outcome]) -> CellResult:
    """A stage without an outcome did not run, and green needs every stage before it to have passed."""
    failed = [name for name in STAGES if name in outcomes and outcomes[name].status == "failed"]
    if failed:
        why_skipped = f"the {failed[0]} stage failed"
    elif "import" in outcomes and _needs_a_gpu(outcomes["import"]):
        why_skipped = "its import needs a GPU, and had none"
    else:
        why_skipped = ""
    by_stage = {name: outcomes.get(name, Outcome("not-run", why_skipped)) for name in STAGES}

    # The findings of every stage that failed, so that a known failure in one hides nothing in the next.
    findings = distinct(finding for outcome in by_stage.values() for finding in outcome.findings)
    findings.sort(key=lambda finding: not _is_the_machines(finding))
    stages = {name: Stage(status=outcome.status, reason=outcome.reason) for name, outcome in by_stage.items()}
    verdict = _red(failed[0], findings) if failed else _green(by_stage)
    return cell.but(verdict=verdict, stages=stages, findings=findings)


def _is_the_machines(finding: Finding) -> bool:
    return verdict_for(finding.cause) is Verdict.ERROR


def _red(stage: StageName, findings: Sequence[Finding]) -> Verdict:
    if any(map(_is_the_machines, findings)):
        return Verdict.ERROR
    only_the_link_failed = all(finding.demangled or finding.cause == Cause.LIBRARY_NOT_LINKED for finding in findings)
    if stage == "build" and only_the_link_failed:
        return Verdict.UNRESOLVED
    return _ON_FAILURE[stage]


def _green(outcomes: Mapping[StageName, Outcome]) -> Verdict:
    not_run = [name for name, outcome in outcomes.items() if outcome.status != "passed"]
    if not not_run:
        return Verdict.VERIFIED
    if not_run == ["kernels"]:
        return Verdict.LOADS
    if not_run == ["import", "kernels"] and _needs_a_gpu(outcomes["import"]):
        return Verdict.LOADS  # every binary loads, and all that is left takes a GPU
    return Verdict.ERROR


def _needs_a_gpu(stage: Outcome | Stage) -> bool:
    return stage.status == "not-run" and NOT_TRIED in stage.reason


def is_ready_for_a_gpu(cell: CellResult) -> bool:
    """Whether the cell has passed all that can be tried without one."""
    return cell.stages["import"].status == "passed" or _needs_a_gpu(cell.stages["import"])


def outcomes_before(stage: StageName, cell: CellResult) -> dict[StageName, Outcome]:
    """The stored outcomes of the earlier stages, where those passed or wait for a GPU."""
    outcomes = {}
    for name in STAGES[: STAGES.index(stage)]:
        stored = cell.stages[name]
        if stored.status == "passed" or _needs_a_gpu(stored):
            outcomes[name] = Outcome(stored.status, stored.reason)
    return outcomes


def without_kernels(cell: CellResult) -> CellResult:
    """A cell as it was before the machine spoiled its tests."""
    outcomes = outcomes_before("kernels", cell)
    outcomes["kernels"] = Outcome("not-run", "the GPU machine failed")
    return judge(cell.but(gpu=None, checks=[], hazards=[], audit={}, coverage=None, log_excerpt=None), outcomes)


def untested(planned: PlannedCell) -> CellResult:
    """A cell as the plan knows it: ruled out, unavailable, or yet to run."""
    cell = CellResult(id=planned.cell.id, axes=planned.cell.axes, source=planned.snapshot.info, platform=HOST.name)
    patches = planned.snapshot.patches
    cell = cell.but(
        patches=[patch.name for patch in patches],
        patch_sources=list(map(copy_path, patches)),
        patch_risks=list(planned.snapshot.risks),
    )
    if planned.ruled_out:
        return as_unsupported(cell, planned.ruled_out)
    if planned.unavailable:
        return as_error(cell, planned.unavailable)
    return cell


def as_unsupported(cell: CellResult, rule: Rule) -> CellResult:
    stages = dict.fromkeys(STAGES, Stage(status="not-run", reason=rule.detail))
    return cell.but(verdict=Verdict.UNSUPPORTED, rule=rule.name, rule_detail=rule.detail, stages=stages)


def as_error(cell: CellResult, error: Exception) -> CellResult:
    """For a cell that the machine did not let run."""
    stages = dict.fromkeys(STAGES, Stage(status="not-run", reason="a component is unavailable"))
    return cell.but(verdict=Verdict.ERROR, findings=[machine_faults.unavailable(error)], stages=stages)
