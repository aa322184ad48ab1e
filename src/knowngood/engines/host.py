"""Cells as plain processes: the same layers, and no isolation."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from knowngood import process
from knowngood.engines.protocol import KILLED, MAX_LOG_BYTES, Command, EngineName, Exit, Mount


class HostEngine:
    name: EngineName = "host"
    keeps_paths = True
    gpu_obstacle: str | None = None
    gpu_advice = "check the driver with nvidia-smi"

    def path_of(self, mount: Mount) -> str:
        return str(mount.source)

    def run(self, command: Command, log: Path, timeout: float) -> Exit:
        return run_within_limits(command.argv, command.env, command.cwd, log, timeout)

    def interact(self, command: Command) -> int:
        return process.run_on_terminal(command.argv, command.env, command.cwd)


def run_within_limits(
    argv: Sequence[str], env: Mapping[str, str], cwd: str, log: Path, timeout: float, descriptors: Sequence[int] = ()
) -> Exit:
    deadline = time.monotonic() + timeout

    def is_log_too_long() -> bool:
        return log.stat().st_size > MAX_LOG_BYTES

    def must_end() -> bool:
        return time.monotonic() >= deadline or is_log_too_long()

    status = process.run_into_log(argv, env, cwd, log, must_end, descriptors)
    if status is None:
        return Exit(KILLED, timed_out=not is_log_too_long(), log_too_long=is_log_too_long())
    return Exit(status)
