"""From what the audit saw to faults, hazards and the status of each check."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from knowngood.binary.demangle import kernel_family
from knowngood.causes import Cause
from knowngood.cell.kernels.reproduction import reproduction_by_the_test
from knowngood.diagnose.log_text import shorten
from knowngood.finding import Finding, Hazard
from knowngood.messages import AuditStep, ObservedAudit, Symptom
from knowngood.model import Coverage, Stage

_Found = TypeVar("_Found", bound=Finding)

_CAUSES = {
    "launches": Cause.LAUNCH_FAILED,
    "empty-kernels": Cause.EMPTY_KERNEL,
    "default-stream": Cause.WRONG_STREAM,
    "allocator": Cause.UNINITIALIZED_READ,  # or out of bounds, for a red zone
    "poison": Cause.UNINITIALIZED_READ,
    "inputs": Cause.INPUT_MODIFIED,
    "layouts": Cause.LAYOUT_DEPENDENT,
    "float64": Cause.DTYPE_DEPENDENT,
    "busy-stream": Cause.WRONG_STREAM,
    "wide": Cause.SIZE_DEPENDENT,
    "huge": Cause.SIZE_DEPENDENT,
    "memcheck": Cause.OUT_OF_BOUNDS,
    "initcheck": Cause.UNINITIALIZED_READ,
    "racecheck": Cause.RACE,
}
# What a replayed op does, by the symptom's effect.
_OP_MESSAGES = {
    "wrong-values": "{op} gives other values with {input}",
    "changed-input": "{op} changes its input {input}",
    "crash": "{op} crashes with {input}",
    "hang": "{op} does not return with {input}",
    "failed-launch": "a launch in {op} fails with {input}, and no error is raised",
    "red-zone": "{op} writes out of bounds with {input}",
}
# What a kernel does with the test's own inputs, by the effect, or for a sanitizer's report by the tool.
_KERNEL_MESSAGES = {
    "failed-launch": "the launch of {kernel} fails, and nothing checks it",
    "never-launches": "every launch of {kernel} fails, and the test passes without it",
    "empty": "{kernel} is empty on this GPU",
    "default-stream": "{kernel} is launched on the default stream while torch is on another",
    "red-zone": "{kernel}, or a kernel after it, writes out of bounds",
    "fails-when-poisoned": "the test passes only while new memory holds zeros",
    "memcheck": "{kernel} makes an invalid access",
    "initcheck": "{kernel} reads memory that was never written",
    "racecheck": "threads in {kernel} race for shared memory",
}
_SHOWS_A_WRONG_RESULT = ("wrong-values", "changed-input", "fails-when-poisoned")
_SOURCE_LINE = re.compile(r" in (?:\S*/)?([^\s/:]+\.\w+:\d+)")
_TOOLKITS_HEADER = re.compile(r"(sm_\d+_|cuda_|device_)\w+\.hpp:")
_MOST_LINES = 6
_FUNCTION = re.compile(r"\bat ([\w$]+)\+0x")


@dataclass(frozen=True)
class AuditResult:
    faults: list[Finding]  # in the tests' own runs
    hazards: list[Hazard]
    checks: dict[str, Stage]
    coverage: Coverage


@dataclass(frozen=True)
class _Sighting:
    check: str
    symptom: Symptom

    @property
    def cause(self) -> Cause:
        if self.check == "allocator" and self.symptom.effect == "red-zone":
            return Cause.OUT_OF_BOUNDS
        return _CAUSES[self.check]

    @property
    def is_a_fault(self) -> bool:
        if self.symptom.op:
            return False
        return self.cause is Cause.OUT_OF_BOUNDS or self.symptom.effect in ("failed-launch", "empty")

    def is_part_of(self, other: "_Sighting") -> bool:
        """Whether another check saw this same defect, and says more about it."""
        if other is self or other.cause is not self.cause or self.symptom.op:
            return False
        if self.check == "allocator":  # it can only guess at the kernel
            return other.check != "allocator"
        return kernel_family(self.symptom.kernel or "") in map(kernel_family, other.symptom.launched)


def read_audit(observed: ObservedAudit) -> AuditResult:
    # A bundle of a newer release can have checks that this one can't explain. Their status still counts.
    steps = [step for step in observed.steps if step.check in _CAUSES]
    sightings = [_Sighting(step.check, symptom) for step in steps for symptom in step.symptoms]
    faults: list[Finding] = []
    hazards: list[Hazard] = []
    for sighting in sightings:
        if any(sighting.is_part_of(other) for other in sightings):
            continue
        parts = [other for other in sightings if other.is_part_of(sighting) and other.check != "allocator"]
        finding = _finding(sighting, parts, observed)
        if sighting.is_a_fault:
            faults.append(finding)
        else:
            shown = sighting.symptom.effect in _SHOWS_A_WRONG_RESULT
            hazards.append(Hazard(**finding.model_dump(), shown=shown, check=sighting.check))
    hazards = sorted(_one_of_each(hazards), key=lambda hazard: not hazard.shown)
    return AuditResult(_one_of_each(faults), hazards, _statuses(observed.steps), _coverage(observed))


def _one_of_each(findings: Sequence[_Found]) -> list[_Found]:
    """Instances of one template have one message."""
    by_message: dict[str, _Found] = {}
    for finding in findings:
        by_message.setdefault(finding.message, finding)
    return list(by_message.values())


def _statuses(steps: Sequence[AuditStep]) -> dict[str, Stage]:
    statuses = {}
    for step in steps:
        applies_to_no_call = step.ops == 0 and not step.problem
        if not applies_to_no_call:
            statuses[step.check] = _status(step)
    reported = {step.check for step in steps}
    for check in _CAUSES:
        if check not in reported:
            statuses[check] = Stage(status="not-run", reason="the results say nothing of it")
    return statuses


def _finding(sighting: _Sighting, parts: Sequence[_Sighting], observed: ObservedAudit) -> Finding:
    symptom = sighting.symptom
    symptoms = [symptom, *(part.symptom for part in parts)]
    kernel = _kernel_of(symptoms)
    evidence = [_readable(symptom.detail)] if symptom.detail else []
    evidence += dict.fromkeys(_message(part, _kernel_of([part.symptom])) for part in parts)
    finding = Finding.of(sighting.cause, _message(sighting, kernel), "\n".join(evidence))

    # A sanitizer gives the very line, if the build had -lineinfo. Else the kernel's definition is the nearest.
    reports = "\n".join(each.detail for each in symptoms if each.effect == "report")
    reported = [line for line in _SOURCE_LINE.findall(reports) if not _TOOLKITS_HEADER.match(line)]
    defined = next((family.source_line for family in observed.families if family.name == kernel), None)
    return finding.but(
        kernel=kernel,
        op=symptom.op,
        source_line=reported[0] if reported else defined,
        reproduction=symptom.reproduction or reproduction_by_the_test(sighting.check, symptom, observed.tests),
    )


def _kernel_of(symptoms: Sequence[Symptom]) -> str | None:
    for symptom in symptoms:
        if symptom.kernel:
            return kernel_family(symptom.kernel)
    if function := _FUNCTION.search(symptoms[0].detail):  # racecheck names the inlined function, and not its kernel
        return kernel_family(function[1])
    families = set(map(kernel_family, symptoms[0].launched))
    return families.pop() if len(families) == 1 else None


def _message(sighting: _Sighting, kernel: str | None) -> str:
    symptom = sighting.symptom
    if symptom.op:
        words = _OP_MESSAGES.get(symptom.effect, "{op} goes wrong with {input}")
        return words.format(op=symptom.op, input=symptom.input)
    key = sighting.check if symptom.effect == "report" else symptom.effect
    return _KERNEL_MESSAGES.get(key, "{kernel} goes wrong").format(kernel=kernel or "one of its kernels")


def _readable(detail: str) -> str:
    """A kernel's full name can fill a screen."""
    lines = detail.splitlines()[:_MOST_LINES]
    return "\n".join(shorten(re.sub(r"\b_Z\w+", lambda name: kernel_family(name[0]), line)) for line in lines)


def _status(step: AuditStep) -> Stage:
    if step.symptoms:
        first = _Sighting(step.check, step.symptoms[0])
        return Stage(status="failed", reason=_message(first, _kernel_of([first.symptom])))
    if step.problem:
        return Stage(status="not-run", reason=step.problem)
    if not step.ops:
        return Stage(status="passed")
    reason = f"ops replayed: {step.ops}"
    if step.uncompared:
        reason += f"; no values were compared for these, which are random or unordered: {', '.join(step.uncompared)}"
    return Stage(status="passed", reason=reason)


def _coverage(observed: ObservedAudit) -> Coverage:
    never = [family.name for family in observed.families if not family.kernels]
    return Coverage(launched=len(observed.families) - len(never), total=len(observed.families), never_launched=never)
