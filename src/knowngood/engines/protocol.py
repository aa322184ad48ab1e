"""What every engine offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

EngineName = Literal["docker", "sandbox", "host"]
WHERE_CELLS_RUN = {"docker": "in a container", "sandbox": "in a sandbox", "host": "on this machine"}
MAX_LOG_BYTES = 2 << 30
KILLED = 137  # the status after SIGKILL


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str  # where a container sees it
    writable: bool = False


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str]  # all of it: nothing of the caller's is added
    cwd: str
    mounts: Sequence[Mount]
    root: Path | None  # the base layer
    image: str | None = None  # the user's own base image
    gpu: bool = False


@dataclass(frozen=True)
class Exit:
    status: int
    timed_out: bool = False
    out_of_memory: bool = False
    log_too_long: bool = False


class Engine(Protocol):
    name: EngineName
    keeps_paths: bool  # its cells see this machine's programs, and each folder at its own path
    gpu_obstacle: str | None  # why its cells can't have this machine's GPU, once a trial has shown it

    @property
    def gpu_advice(self) -> str:
        """What to do when a cell does not get the GPU."""

    def path_of(self, mount: Mount) -> str:
        """The path at which a cell sees a folder."""

    def run(self, command: Command, log: Path, timeout: float) -> Exit:
        """Run a command to its end, adding its output to the log. Nothing that it started outlives it."""

    def interact(self, command: Command) -> int:
        """Run a command on the caller's terminal."""
