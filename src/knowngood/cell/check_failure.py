"""Why one test failed."""

from knowngood.causes import Cause, verdict_for
from knowngood.cell import faults
from knowngood.diagnose import logs
from knowngood.diagnose.context import Context
from knowngood.messages import ObservedCheck
from knowngood.model import Finding
from knowngood.verdicts import Verdict

_PYTEST_COLLECTED_NOTHING = 5
# Causes of other stages that can first show when an op is called.
_ALSO_AT_RUN_TIME = (Cause.NO_DEVICE_CODE, Cause.OPERATOR_MISSING)


def explain_check(check: ObservedCheck) -> Finding | None:
    if check.wrong:
        return Finding.of(Cause.WRONG_RESULT, f"{check.name} gives a wrong result", check.wrong)
    if check.signal == "SIGKILL":
        return faults.out_of_memory(check.name)
    finding = _ended_badly(check) or _ended_well_but(check)
    if not finding:
        return None
    where = f"{check.name}, {check.case}" if check.case and not check.finished else check.name
    return finding.but(message=f"{where}: {finding.message}")


def _lines(check: ObservedCheck) -> list[str]:
    return "\n".join(filter(None, [check.error, check.first_failure, check.tail])).splitlines()


def _last_words(check: ObservedCheck) -> str:
    return logs.shorten(check.error or check.first_failure or logs.last_error_line(_lines(check)))


def _ended_badly(check: ObservedCheck) -> Finding | None:
    if check.status is None:
        return Finding.of(Cause.KERNEL_HANG, "it ran past its time limit", _last_words(check))
    fine = (0, _PYTEST_COLLECTED_NOTHING) if check.kind == "pytest" else (0,)
    if check.status in fine and not check.error and not check.counts.get("failed"):
        return None
    for known in logs.explain_lines(_lines(check), Context(built_here=True)):
        if verdict_for(known.cause) in (Verdict.KERNEL_FAILED, Verdict.ERROR) or known.cause in _ALSO_AT_RUN_TIME:
            return known
    if check.signal:
        message = f"the process died of {check.signal}"
        return Finding.of(Cause.KERNEL_CRASH, message, _last_words(check), "see kernels.log")
    message = "its inputs or its reference raised an error" if check.step == "reference" else "the test failed"
    return Finding.of(Cause.TEST_FAILED, message, _last_words(check))


def _ended_well_but(check: ObservedCheck) -> Finding | None:
    if check.kind == "compare" and not check.finished:
        return Finding.of(Cause.TEST_FAILED, "the process ended before the check did", _last_words(check))
    if check.absent:
        return Finding.of(Cause.TEST_FAILED, f"its output lacks `{check.absent[0]}`", _last_words(check))
    if check.forbidden:
        return Finding.of(Cause.TEST_FAILED, f"its output has `{check.forbidden[0]}`", _last_words(check))
    if fault := check.sanitizer.get("fault"):
        message = "compute-sanitizer found a memory error"
        return Finding.of(Cause.KERNEL_CRASH, message, fault, "mend the access that it names", blame="source")
    if check.kind == "pytest" and not check.counts.get("passed"):
        counts = ", ".join(f"{count} {name}" for name, count in check.counts.items())
        return Finding.of(Cause.NO_KERNEL_RAN, "no test ran to its end", counts)
    if check.kind == "compare" and not check.values:
        return Finding.of(Cause.NO_KERNEL_RAN, "no test ran to its end", "no value was compared")
    return None
