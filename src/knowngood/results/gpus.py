"""Which GPUs and drivers a cell's binaries suit."""

import contextlib
import re

from knowngood.binary.archs import Target, how_it_runs
from knowngood.config.values import normalize, suggestion
from knowngood.data import facts
from knowngood.errors import UsageError
from knowngood.model import ONLY_FOR, Artifact, CellResult
from knowngood.verdicts import GOOD
from knowngood.versions import Arch, ArchList, CudaVersion

# For PTX from a toolkit that is newer than our facts: no driver is known to compile it.
NO_KNOWN_DRIVER = 10_000


def _words(name: str) -> str:
    """With a space on each side of every word, so that A10 is not found in A100."""
    return f" {' '.join(re.findall(r'[a-z]+|[0-9]+', name.lower()))} "


def gpu_capability(name: str) -> str:
    """From a compute capability, an architecture or a product name as nvidia-smi prints it."""
    with contextlib.suppress(ValueError):
        return Arch.parse(normalize("arch", name)).capability
    known = {gpu: capability for capability, gpus in facts.gpus().items() for gpu in gpus}
    for gpu in sorted(known, key=len, reverse=True):
        if _words(gpu.removeprefix("RTX ").removeprefix("GTX ")) in _words(name):
            return known[gpu]
    fix = f"give its compute capability, such as 9.0; or {suggestion(name, known)}"
    raise UsageError(f"--gpu {name}: this GPU is not in our list", fix)


def runs_on(cell: CellResult, capability: str) -> bool:
    """By what it built. A cell that is not good goes by what it was meant to build."""
    if cell.verdict in GOOD:
        return any(how_it_runs(each.archs, capability) or capability in each.runs_on for each in cell.artifacts)
    if "arch" not in cell.axes:
        return True
    archs = ArchList.parse(cell.axes["arch"]).members
    return any(Target(arch.number, arch.suffix, arch.with_ptx).runs_on(capability) for arch in archs)


def least_driver(cell: CellResult, capability: str | None) -> int:
    """Machine code runs on any driver of its CUDA major. PTX needs the driver of its own toolkit, or a later one."""
    cuda = CudaVersion.parse(cell.versions.get("cuda") or cell.axes.get("cuda", ""))
    if cell.verdict in GOOD and any(_needs_its_ptx(artifact, capability) for artifact in cell.artifacts):
        return int(facts.driver_for_ptx(cuda) or NO_KNOWN_DRIVER)
    return int(facts.least_driver(cuda.major) or 0)


def _needs_its_ptx(artifact: Artifact, capability: str | None) -> bool:
    if capability:
        return how_it_runs(artifact.archs, capability) == "ptx"
    return bool(artifact.archs) and all(Target.parse(name).is_ptx for name in artifact.archs)


def cautions(cell: CellResult, capability: str | None) -> list[str]:
    """What a good cell must not be offered without."""
    return [*_unfit_binaries(cell, capability), *cell.patch_warnings]


def _unfit_binaries(cell: CellResult, capability: str | None) -> list[str]:
    """Those that hold kernels, and none for this GPU; without one, for the cell's own."""
    if not capability:
        return [note for note in cell.notes if ONLY_FOR in note]
    unfit = [artifact for artifact in cell.artifacts if artifact.archs and not how_it_runs(artifact.archs, capability)]
    return [f"{artifact.path} {ONLY_FOR} {', '.join(artifact.archs)}, which this GPU can't run" for artifact in unfit]
