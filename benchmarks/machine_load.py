"""What a command costs the whole machine. The processes of a container are no children of that command."""

import contextlib
import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path

from measure import measure

_COMPILERS = {"cc1plus", "cudafe++", "cicc", "ptxas"}
_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class Load:
    seconds: float
    cpu_seconds: float
    megabytes: float  # at the peak, above what was in use before
    compilers: int  # the most that ran at once

    @property
    def memory_per_compiler(self) -> float:
        return self.megabytes / max(self.compilers, 1)

    def __str__(self) -> str:
        return (
            f"{self.seconds:.1f} s, CPU {self.cpu_seconds:.0f} s, {self.megabytes:.0f} MB, {self.compilers} compilers"
        )


def _cpu_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def _megabytes() -> float:
    return int(re.findall(r"AnonPages:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) / 1024


def _compilers() -> int:
    count = 0
    for name in Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):  # it has ended
            count += name.read_text().strip() in _COMPILERS
    return count


def load_of(*argv: object, **options) -> Load:
    cpu_seconds, megabytes = _cpu_seconds(), _megabytes()
    samples, is_over = [(megabytes, 0)], threading.Event()

    def watch() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            samples.append((_megabytes(), _compilers()))

    threading.Thread(target=watch, daemon=True).start()
    try:
        seconds = measure(*argv, **options).seconds
    finally:
        is_over.set()
    memory, compilers = zip(*samples, strict=True)
    return Load(seconds, _cpu_seconds() - cpu_seconds, max(memory) - megabytes, max(compilers))
