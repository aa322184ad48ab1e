"""Cells in bubblewrap's sandbox, which needs no root and no daemon."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from knowngood import process
from knowngood.engines import gpu_access, seccomp
from knowngood.engines.host import run_within_limits
from knowngood.engines.protocol import Command, EngineName, Exit, Mount
from knowngood.engines.sandbox_root import root_options
from knowngood.errors import UnavailableError

# With its own process ids, all that a build started dies with bubblewrap, which in turn dies with us.
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--die-with-parent", "--hostname", "knowngood"),
)
_LONGEST_COMPLAINT = 2000
_NAMESPACES_FIX = (
    "ask your administrator to allow them: the sysctl user.max_user_namespaces, or an AppArmor profile for bwrap"
)


@dataclass(frozen=True)
class _Launch:
    argv: list[str]
    descriptors: list[int]
    status: IO[bytes]

    @property
    def reached_its_end(self) -> bool:
        """bubblewrap's own failure has status 1, as a failed build has. Only the command's is reported here."""
        self.status.seek(0)
        return b'"exit-code"' in self.status.read()


class SandboxEngine:
    name: EngineName = "sandbox"
    keeps_paths = False
    gpu_obstacle: str | None = None
    gpu_advice = "check the driver with nvidia-smi, or pass --engine host"

    def __init__(self, bubblewrap: Path) -> None:
        self._bubblewrap = bubblewrap

    def path_of(self, mount: Mount) -> str:
        return mount.target

    @property
    def version(self) -> str:
        return process.run_tool([str(self._bubblewrap), "--version"], env={}).stdout.strip()

    def obstacle(self) -> UnavailableError | None:
        """Why no sandbox can be made here. The trial needs no layer: it starts bubblewrap itself in one."""
        program = str(self._bubblewrap)
        whole_machine = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
        trial = process.run_tool([program, *_ISOLATION, *whole_machine, program, "--version"], env={})
        if not trial.returncode:
            return None
        complaint = " ".join(trial.stderr.split())
        if re.search(r"namespace|uid map|RTM_NEWADDR", complaint):
            return UnavailableError(f"no sandbox: user namespaces are off ({complaint})", _NAMESPACES_FIX)
        return UnavailableError(f"no sandbox: {complaint}", "in a container, leave /proc unmasked and allow mounts")

    def run(self, command: Command, log: Path, timeout: float) -> Exit:
        with self._launch(command) as launch:
            ending = run_within_limits(launch.argv, {}, "/", log, timeout, launch.descriptors)
            if launch.reached_its_end or ending.timed_out or ending.log_too_long:
                return ending
        if ending.status > 128:
            raise UnavailableError(f"the sandbox was stopped from outside (status {ending.status})", "run again")
        raise UnavailableError(f"the sandbox did not start: {_last_line(log)}", "`knowngood doctor` checks it")

    def interact(self, command: Command) -> int:
        with self._launch(command) as launch:
            return process.run_on_terminal(launch.argv, {}, "/", launch.descriptors)

    @contextlib.contextmanager
    def _launch(self, command: Command) -> Iterator[_Launch]:
        assert command.root
        assert not command.image
        mounts, devices = list(command.mounts), []
        if command.gpu:
            mounts += gpu_access.driver_mounts(mounts)
            devices = gpu_access.device_files()

        with contextlib.ExitStack() as stack:
            status = stack.enter_context(tempfile.TemporaryFile())
            rules = stack.enter_context(_nameless_file(seccomp.program()))
            options = [*_ISOLATION, "--json-status-fd", str(status.fileno()), "--seccomp", str(rules.fileno())]
            options += [*root_options(command.root, mounts, devices), "--chdir", command.cwd]
            for name, value in command.env.items():
                options += ["--setenv", name, value]
            # Not on the command line, where every user of the machine could read the variables.
            listed = stack.enter_context(_nameless_file(b"".join(os.fsencode(option) + b"\0" for option in options)))
            argv = [str(self._bubblewrap), "--args", str(listed.fileno()), "--", *command.argv]
            yield _Launch(argv, [file.fileno() for file in (status, rules, listed)], status)


def _nameless_file(content: bytes) -> IO[bytes]:
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


def _last_line(log: Path) -> str:
    with log.open("rb") as stream:
        stream.seek(max(log.stat().st_size - _LONGEST_COMPLAINT, 0))
        return stream.read().decode(errors="replace").strip().rpartition("\n")[2]
