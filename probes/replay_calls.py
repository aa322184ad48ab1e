"""Repeat the calls that a test made, with other inputs: the cheap checks first, until the time is up."""

from __future__ import annotations

import gc
import glob
import os
import pickle
import time
from collections import defaultdict
from itertools import chain
from typing import Iterator

import torch
from jobs import exit_at_once, read_job, signal_name, write_report
from knowngood_audit import variants
from knowngood_audit.calls import Call
from knowngood_audit.replay_process import DOES_NOT_APPLY, DONE, NOT_TRIED, UNREPEATABLE, ReplayProcess
from messages import AuditStep, ReplayJob, ReplayProgress, ReplayReport, ReplayTask, Symptom

_ROUNDS = (("poison", "inputs", "layouts", "float64"), ("busy-stream",), ("wide",), ("huge",))
_NEEDS_A_GPU = ("poison", "busy-stream", "huge")
# A larger input may rightly take long. These checks give the op no more work than the test did.
_HANG_IS_A_SYMPTOM = ("layouts", "float64")
_MOST_CALLS_OF_AN_OP = 12
_SECONDS_FOR_A_CALL, _SECONDS_TO_PREPARE = 15, 120


def _read_calls(folder: str) -> list[Call]:
    """A few of each op. The small ones go first, since their reproductions read best."""
    contents = set()
    for path in glob.glob(os.path.join(folder, "*.call")):
        with open(path, "rb") as stream:
            contents.add(stream.read())
    by_op: dict[str, list[Call]] = {}
    for call in map(pickle.loads, sorted(contents)):
        by_op.setdefault(str(call.op), []).append(call)

    def rank(call: Call) -> tuple[bool, bool, int]:
        has_float32 = any(tensor.values.dtype == torch.float32 for tensor in call.tensors)
        return not has_float32, not call.has_a_new_kernel, -call.size

    chosen = []
    for calls in by_op.values():
        chosen += sorted(calls, key=rank)[:_MOST_CALLS_OF_AN_OP]
    return sorted(chosen, key=lambda call: (str(call.op), call.size))


class Supervisor:
    def __init__(self, job: ReplayJob) -> None:
        self._on_gpu, self._deadline = job.device == "cuda", time.monotonic() + job.seconds
        self._calls = _read_calls(job.calls)
        self._checks = [check for check in chain(*_ROUNDS) if self._on_gpu or check not in _NEEDS_A_GPU]
        self._process: ReplayProcess | None = None
        self._unrepeatable: dict[int, str] = {}  # by call: why
        self._launched: set[str] = set()
        self._compared: set[str] = set()  # ops
        # By check, and then by op.
        self._tried: dict[str, set[str]] = defaultdict(set)
        self._symptoms: dict[str, dict[str, Symptom]] = defaultdict(dict)
        self._problems: dict[str, dict[str, str]] = defaultdict(dict)

    def _tasks(self) -> Iterator[ReplayTask]:
        for checks in _ROUNDS:
            for number, call in enumerate(self._calls):
                for check in checks:
                    if check == "wide":  # apart, since repeating the wrong dimension may crash the op
                        yield from (ReplayTask(check, number, length) for length in variants.lengths(call))
                    elif check in self._checks:
                        yield ReplayTask(check, number)

    def run(self) -> ReplayReport:
        for task in self._tasks():
            op = str(self._calls[task.call].op)
            tried, symptoms, problems = self._tried[task.check], self._symptoms[task.check], self._problems[task.check]
            # After one symptom or time-out, more calls of that op would only cost time.
            is_settled = op in symptoms or op in problems or (task.check == "huge" and op in tried)
            if is_settled or task.call in self._unrepeatable:
                continue
            progress = self._perform_with_control(task)
            self._launched.update(progress.launched)
            if progress.is_repeatable:
                self._compared.add(op)
            if progress.symptom:
                symptoms[op] = progress.symptom
            if progress.ending == DONE:
                tried.add(op)
            elif progress.ending == UNREPEATABLE:
                self._unrepeatable[task.call] = f"a call of {op} can't be repeated: {progress.reason[:200]}"
            elif progress.ending != DOES_NOT_APPLY:
                problems.setdefault(op, progress.reason)
        self._end_process()
        steps = list(map(self._step, self._checks))
        return ReplayReport(steps, sorted(self._launched), list(self._unrepeatable.values()))

    def _step(self, check: str) -> AuditStep:
        problem = next((f"{op}: {reason}" for op, reason in self._problems[check].items()), None)
        if len(self._unrepeatable) == len(self._calls):
            problem = self._unrepeatable[0]
        tried = self._tried[check]
        uncompared = [] if check == "inputs" else sorted(tried - self._compared)
        return AuditStep(check, problem, list(self._symptoms[check].values()), len(tried), uncompared)

    def _end_process(self) -> int | None:
        process, self._process = self._process, None
        return process.end() if process else None

    def _perform_with_control(self, task: ReplayTask) -> ReplayProgress:
        """A crash or a hang is the op's only if the test's own call still works. Else the GPU may be faulty."""
        progress = self._perform(task)
        if progress.symptom and progress.symptom.effect in ("crash", "hang"):
            control = self._perform(ReplayTask("inputs", task.call))
            if control.ending != DONE:
                return ReplayProgress(NOT_TRIED, f"it crashed, and the test's own call then failed: {control.reason}")
        return progress

    def _perform(self, task: ReplayTask) -> ReplayProgress:
        if time.monotonic() >= self._deadline:
            return ReplayProgress(NOT_TRIED, "the audit's time ran out")
        # Our allocator waits for the GPU, which would hide a race between streams.
        wants_guard = task.check != "busy-stream"
        if self._process and self._process.wants_guard != wants_guard:
            self._end_process()
        self._process = self._process or ReplayProcess(self._calls, self._on_gpu, wants_guard)
        self._process.send(task)

        at_risk, patience = None, _SECONDS_TO_PREPARE
        try:
            while progress := self._process.receive(min(patience, self._deadline - time.monotonic())):
                if progress.ending:
                    if progress.is_spoiled:
                        self._end_process()
                    return progress
                at_risk = progress.at_risk
                patience = _SECONDS_FOR_A_CALL if at_risk else _SECONDS_TO_PREPARE
        except TimeoutError:
            self._end_process()
            if time.monotonic() >= self._deadline:
                return ReplayProgress(NOT_TRIED, "the audit's time ran out")
            detail = f"it did not return within {patience} seconds"
            if at_risk and task.check in _HANG_IS_A_SYMPTOM:
                return ReplayProgress(DONE, symptom=at_risk._replace(effect="hang", detail=detail))
            return ReplayProgress(NOT_TRIED, detail)

        signal = self._end_process()
        if at_risk and signal and signal_name(signal) != "SIGABRT":  # `assert` and `abort` are ways to refuse
            return ReplayProgress(DONE, symptom=at_risk._replace(detail=f"the process died of {signal_name(signal)}"))
        if at_risk and signal:
            return ReplayProgress(DONE)
        if signal and task.check in ("wide", "huge"):  # of two or three repeats, which then are no valid input
            return ReplayProgress(DOES_NOT_APPLY)
        return ReplayProgress(NOT_TRIED, "it ended the process")


if __name__ == "__main__":
    gc.freeze()  # so that no child's collector walks torch's objects
    torch.set_num_threads(1)  # its pool of threads would not survive a fork
    write_report(Supervisor(read_job(ReplayJob)).run())
    exit_at_once()
