"""Which GPUs can run which device code."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from knowngood.data import packages
from knowngood.versions import Arch

CAPABILITIES = (
    "3.5", "3.7", "5.0", "5.2", "6.0", "6.1", "7.0", "7.5", "8.0", "8.6", "8.7", "8.9", "9.0", "10.0", "10.3", "11.0",
    "12.0", "12.1",
)  # fmt: skip
NVIDIA_SONAME = re.compile(r"lib(cu(blas|dnn|sparse|solver|fft|rand|pti|file)|nv(rtc|JitLink|shmem|jpeg)|nccl|npp)")
_JETSONS = (53, 62, 72, 87, 101)  # their machine code and that of other GPUs are not interchangeable


@dataclass(frozen=True)
class GpuTarget:
    """One kind of device code, as nvcc names it: machine code such as sm_90a, or PTX such as compute_80."""

    number: int  # 90 for compute capability 9.0
    suffix: str  # `a`: that one architecture; `f`: its family
    is_ptx: bool

    def __str__(self) -> str:
        kind = "compute" if self.is_ptx else "sm"
        return f"{kind}_{self.number}{self.suffix}"

    @classmethod
    def parse(cls, name: str) -> "GpuTarget":
        kind, _, arch = name.partition("_")
        return cls(int(arch.rstrip("af")), arch.lstrip("0123456789"), kind == "compute")

    def runs_on(self, capability: str) -> bool:
        gpu = Arch.parse(capability).number
        if self.suffix == "a" or (not self.is_ptx and (self.number in _JETSONS or gpu in _JETSONS)):
            return gpu == self.number
        if self.is_ptx and not self.suffix:  # the driver compiles plain PTX for any later GPU
            return gpu >= self.number
        is_same_major = gpu // 10 == self.number // 10
        return gpu >= self.number and is_same_major


def how_it_runs(archs: Iterable[str], capability: str) -> Literal["sass", "ptx"] | None:
    """Whether a GPU runs this code as it is, after its driver has compiled the PTX, or not at all."""
    fitting = [target for target in map(GpuTarget.parse, archs) if target.runs_on(capability)]
    if not fitting:
        return None
    return "ptx" if all(target.is_ptx for target in fitting) else "sass"


def package_runs_on(name: str, archs: Sequence[str], capability: str) -> bool:
    """`archs` are those of the package's own libraries. With none, they rule out no GPU."""
    if how_it_runs(archs, capability):
        return True
    if oldest := packages.named(name).runs_from:
        return Arch.parse(capability).number >= Arch.parse(oldest).number
    return not archs


def notes_on_extra_kernels(name: str) -> list[str]:
    """The note for a package that `package_runs_on` allows on a GPU for which it holds no code."""
    if not packages.named(name).runs_from:
        return []
    return ["some of its features need compiled kernels that it holds only for certain GPUs"]


def archs_of_package(libraries: Sequence[tuple[str, Sequence[GpuTarget]]]) -> list[str]:
    """From each library's name and targets. A copy of nvJPEG runs on more GPUs than the package that ships it."""
    own = [target for name, targets in libraries if not NVIDIA_SONAME.match(name) for target in targets]
    targets = own or [target for _, targets in libraries for target in targets]
    return list(dict.fromkeys(map(str, targets)))


def gpus_that_run(targets: Collection[GpuTarget]) -> list[str]:
    """The compute capabilities that can run the code."""
    candidates = set(CAPABILITIES)
    candidates.update(Arch(target.number).capability for target in targets)  # these may be newer than our list
    running = [gpu for gpu in candidates if any(target.runs_on(gpu) for target in targets)]
    return sorted(running, key=float)
