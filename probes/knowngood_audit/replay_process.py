"""The process that replays calls. It is replaced when a replay crashes, hangs or spoils the GPU's context."""

from __future__ import annotations

import json
import os
import select
import signal
import traceback
from typing import BinaryIO, Sequence

import torch
from jobs import exit_at_once
from message_json import decode, encode
from messages import ReplayProgress, ReplayTask, Symptom

from . import input_checks, launch_log, size_checks, stream_checks
from .calls import Call
from .replay import CheckNotRun, DoesNotApply, Replay
from .trial import Fault, GpuLost, NoMemory, OpRefused

# How a task ends.
DONE, DOES_NOT_APPLY, NOT_TRIED, UNREPEATABLE = "done", "does not apply", "not tried", "unrepeatable"
_CHECKS = {
    "poison": input_checks.poison,
    "inputs": input_checks.changed_inputs,
    "layouts": input_checks.layouts,
    "float64": input_checks.float64,
    "busy-stream": stream_checks.busy_stream,
    "huge": size_checks.huge,
}


def _send(stream: BinaryIO, message: object) -> None:
    stream.write(json.dumps(encode(message)).encode() + b"\n")


class ReplayProcess:
    """A fork of this process, which must have imported torch and not yet used the GPU."""

    def __init__(self, calls: Sequence[Call], on_gpu: bool, wants_guard: bool) -> None:
        self.wants_guard = wants_guard
        (tasks_in, tasks_out), (progress_in, progress_out) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                os.close(tasks_out)
                _Replayer(calls, on_gpu, wants_guard, os.fdopen(progress_out, "wb", 0)).serve(os.fdopen(tasks_in, "rb"))
            except BaseException:
                traceback.print_exc()
            exit_at_once()
        os.close(tasks_in)
        os.close(progress_out)
        self._tasks, self._progress = os.fdopen(tasks_out, "wb", 0), os.fdopen(progress_in, "rb", 0)

    def send(self, task: ReplayTask) -> None:
        _send(self._tasks, task)

    def receive(self, seconds: float) -> ReplayProgress | None:
        """None once the process has ended. Raises TimeoutError."""
        if not select.select([self._progress], [], [], max(seconds, 0))[0]:
            raise TimeoutError
        line = self._progress.readline()
        return decode(ReplayProgress, json.loads(line)) if line.endswith(b"\n") else None

    def end(self) -> int | None:
        """The signal that it had already died of."""
        os.kill(self._pid, signal.SIGKILL)
        status = os.waitpid(self._pid, 0)[1]
        self._tasks.close()
        self._progress.close()
        return os.WTERMSIG(status) if os.WIFSIGNALED(status) and os.WTERMSIG(status) != signal.SIGKILL else None


class _Replayer:
    def __init__(self, calls: Sequence[Call], on_gpu: bool, wants_guard: bool, progress: BinaryIO) -> None:
        self._calls, self._on_gpu, self._progress = calls, on_gpu, progress
        self._is_guarded = on_gpu and wants_guard and launch_log.use_guarding_allocator(torch, launch_log.ZEROS)
        self._replay: Replay | None = None
        self._at_risk: Symptom | None = None

    def _announce(self, at_risk: Symptom | None) -> None:
        self._at_risk = at_risk
        _send(self._progress, ReplayProgress(at_risk=at_risk))

    def serve(self, tasks: BinaryIO) -> None:
        for line in tasks:
            _send(self._progress, self._do(decode(ReplayTask, json.loads(line))))

    def _do(self, task: ReplayTask) -> ReplayProgress:
        call, self._at_risk = self._calls[task.call], None
        if not self._replay or self._replay.call is not call:
            self._replay = None
            try:
                self._replay = Replay(call, self._on_gpu, self._announce)
            except Exception as error:  # also whatever importing the package or unpickling an argument raises
                return ReplayProgress(UNREPEATABLE, repr(error), is_spoiled=isinstance(error, (Fault, GpuLost)))
        progress = self._check(self._replay, task)
        return progress._replace(launched=self._replay.launched, is_repeatable=self._replay.is_repeatable)

    def _first_symptom(self, replay: Replay, task: ReplayTask) -> Symptom | None:
        if task.check == "poison" and not self._is_guarded:
            raise CheckNotRun("this torch can't change its allocator")
        replay.trial.fill = launch_log.ZEROS
        if task.check == "wide":
            return size_checks.wide(replay, task.length)
        return _CHECKS[task.check](replay)

    def _check(self, replay: Replay, task: ReplayTask) -> ReplayProgress:
        try:
            return ReplayProgress(DONE, symptom=self._first_symptom(replay, task))
        except Fault as fault:
            symptom = self._at_risk
            if symptom:
                symptom = symptom._replace(detail=fault.detail, kernel=fault.kernel)
            return ReplayProgress(DONE if symptom else DOES_NOT_APPLY, symptom=symptom, is_spoiled=True)
        except GpuLost as error:  # an assertion is a refusal
            return ReplayProgress(DONE if "assert" in str(error) else NOT_TRIED, str(error), is_spoiled=True)
        except DoesNotApply:
            return ReplayProgress(DOES_NOT_APPLY)
        except NoMemory:
            return ReplayProgress(NOT_TRIED, "the GPU's memory was full")
        except (CheckNotRun, OpRefused) as error:
            return ReplayProgress(NOT_TRIED, str(error))
        except Exception as error:
            traceback.print_exc()
            return ReplayProgress(NOT_TRIED, repr(error)[:200], is_spoiled=True)
