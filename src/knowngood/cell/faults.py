"""Findings for what the machine did, which say nothing about the extension."""

from knowngood.causes import Cause
from knowngood.engines.protocol import KILLED, MAX_LOG_BYTES, Exit
from knowngood.errors import KnowngoodError
from knowngood.model import Finding


def unavailable(error: Exception) -> Finding:
    fix = error.fix if isinstance(error, KnowngoodError) else "check the disk and its permissions"
    return Finding.of(Cause.UNAVAILABLE, str(error), fix=fix)


def out_of_memory(what: str) -> Finding:
    return Finding.of(Cause.OUT_OF_MEMORY, f"{what} was killed, most likely for lack of memory")


def broken_tools(evidence: str) -> Finding:
    fix = "see the log; `knowngood cache prune --all` reinstalls them"
    return Finding.of(Cause.UNAVAILABLE, "this cell's own tools or torch do not run", evidence, fix)


def probe_fault(ending: Exit, what: str, timeout: float, last_line: str) -> Finding:
    """For a probe that did not end well, or left no report."""
    if ending.timed_out:
        return Finding.of(Cause.TIMEOUT, f"{what} ran past its limit of {timeout:g} s", last_line)
    if ending.log_too_long:
        message = f"{what} printed more than {MAX_LOG_BYTES >> 30} GiB"
        return Finding.of(Cause.UNAVAILABLE, message, fix="make it print less")
    if ending.status == KILLED:
        return out_of_memory(what)
    message = f"{what} ended with status {ending.status} and no report"
    return Finding.of(Cause.UNAVAILABLE, message, last_line, "see the log")
