"""Everything that depends on the processor and the operating system."""

import platform
from dataclasses import dataclass

from knowngood.errors import PlatformError


@dataclass(frozen=True)
class Platform:
    name: str  # as the lock and results record it
    machine: str
    conda_subdir: str
    nvidias_name: str
    elf_machine: str
    loader: str
    glibc: str = "2.28"  # of the base image and the compilers' sysroot

    @property
    def conda_triplet(self) -> str:
        return f"{self.machine}-conda-linux-gnu"

    @property
    def cuda_target(self) -> str:
        return f"targets/{self.nvidias_name}-linux"

    @property
    def library_folders(self) -> tuple[str, ...]:
        debians = f"lib/{self.machine}-linux-gnu"
        return f"/{debians}", f"/usr/{debians}", "/lib64", "/usr/lib64", "/lib", "/usr/lib"

    @property
    def uv_platform(self) -> str:
        return f"{self.machine}-manylinux_{self.glibc.replace('.', '_')}"


X86_64 = Platform(
    name="linux-x86_64",
    machine="x86_64",
    conda_subdir="linux-64",
    nvidias_name="x86_64",
    elf_machine="EM_X86_64",
    loader="/lib64/ld-linux-x86-64.so.2",
)
AARCH64 = Platform(
    name="linux-aarch64",
    machine="aarch64",
    conda_subdir="linux-aarch64",
    nvidias_name="sbsa",  # for servers, and from CUDA 13 for Jetsons too
    elf_machine="EM_AARCH64",
    loader="/lib/ld-linux-aarch64.so.1",
)
PLATFORMS = {each.name: each for each in (X86_64, AARCH64)}


def _of_this_machine() -> Platform | None:
    return PLATFORMS.get(f"{platform.system().lower()}-{platform.machine()}")


# Where cells run. From a Mac or Windows, people most likely ask about an x86-64 server.
HOST = _of_this_machine() or X86_64
_judged = HOST


def judge_for(name: str) -> None:
    """From now on, binaries, wheels and results count for this platform. One command judges for only one."""
    global _judged
    _judged = PLATFORMS[name]


def judged() -> Platform:
    return _judged


def judges_another_machine() -> bool:
    """Then this machine's libraries and Pythons say nothing."""
    return _judged != _of_this_machine()


def require_supported_platform() -> None:
    if not _of_this_machine():
        here = f"{platform.system()} on {platform.machine()}"
        raise PlatformError(
            f"this command needs Linux on x86_64 or aarch64; this machine is {here}",
            "run it in a Linux VM, WSL 2 or CI; commands that only read results or text work anywhere",
        )
