"""Which GPUs and drivers a cell's binaries suit."""

import contextlib
import re

from knowngood.binary.archs import GpuTarget, how_it_runs
from knowngood.config.values import normalize, suggestion
from knowngood.data import facts
from knowngood.errors import UsageError
from knowngood.model import ON_ANOTHER_TORCH, ONLY_FOR, Artifact, CellResult
from knowngood.verdicts import GOOD
from knowngood.versions import Arch, ArchList, CudaVersion

# For PTX from a toolkit that is newer than our facts: no driver is known to compile it.
NO_KNOWN_DRIVER = 10_000
_OTHER_MAKER = re.compile(r"\b(amd|radeon|intel|arc|apple)\b", re.IGNORECASE)  # Intel has an A40 too
_ADA = "8.9"
ONLY_IN_ARM_MACHINES = ("5.3", "6.2", "7.2", "8.7", "11.0", "12.1")
_BESIDE_A_GRACE = re.compile(r"(?i)\bG[HB] ?[23]00\b")  # which has the compute capability of a card for x86-64


def _words(name: str) -> str:
    """The name with a space on each side of every word and number, so that A10 is not found in A100."""
    return f" {' '.join(re.findall(r'[a-z]+|[0-9]+', name.lower()))} "


def gpu_capability(name: str) -> str:
    """The compute capability that `name` stands for: 9.0, sm_90, or a product name as nvidia-smi prints it."""
    with contextlib.suppress(ValueError):
        return Arch.parse(normalize("arch", name)).capability
    if _OTHER_MAKER.search(name):
        raise UsageError(f"--gpu {name}: CUDA runs only on NVIDIA's GPUs")
    capabilities = _capabilities_by_model()
    words = _words(name)
    # The longest first, so that GTX 960M is not taken for GTX 960.
    for model in sorted(capabilities, key=len, reverse=True):
        if " ada " in words and capabilities[model] != _ADA:
            continue  # people write "A6000 Ada" for the RTX 6000 Ada, which is another GPU than the RTX A6000
        if _words(model.removeprefix("RTX ").removeprefix("GTX ")) in words:
            return capabilities[model]
    raise _unknown_gpu(name, list(capabilities))


def comes_only_in_arm_machines(name: str) -> bool:
    return gpu_capability(name) in ONLY_IN_ARM_MACHINES or bool(_BESIDE_A_GRACE.search(name))


def _capabilities_by_model() -> dict[str, str]:
    capabilities = {}
    for capability, models in facts.gpus().items():
        for model in models:
            capabilities[model] = capability
    return capabilities


def _unknown_gpu(name: str, models: list[str]) -> UsageError:
    fix = "give its compute capability, such as 9.0"
    number = re.search(r"[0-9]{4}", name)
    namesakes = [model for model in models if number and f" {number[0]} " in _words(model)]
    if len(namesakes) > 1:
        message = f"--gpu {name}: GPUs of several generations have this number"
        return UsageError(message, f"{fix}; or choose from {', '.join(namesakes)}")
    return UsageError(f"--gpu {name}: this GPU is not in our list", f"{fix}; or {suggestion(name, models)}")


def runs_on(cell: CellResult, capability: str) -> bool:
    """A good cell is judged by the code that it built, and any other by the architectures that it was to build."""
    if cell.verdict in GOOD:
        return any(_artifact_runs_on(artifact, capability) for artifact in cell.artifacts)
    if "arch" not in cell.axes:
        return True
    archs = ArchList.parse(cell.axes["arch"]).members
    return any(GpuTarget(arch.number, arch.suffix, arch.with_ptx).runs_on(capability) for arch in archs)


def _artifact_runs_on(artifact: Artifact, capability: str) -> bool:
    return bool(how_it_runs(artifact.archs, capability)) or capability in artifact.runs_on


def least_driver(cell: CellResult, capability: str | None) -> int:
    """Machine code runs on any driver of its CUDA major. PTX needs the driver of its own toolkit, or a later one."""
    cuda = CudaVersion.parse(cell.versions.get("cuda") or cell.axes.get("cuda", ""))
    if cell.verdict in GOOD and any(_needs_its_ptx(artifact, capability) for artifact in cell.artifacts):
        return int(facts.driver_for_ptx(cuda) or NO_KNOWN_DRIVER)
    return int(facts.least_driver(cuda.major) or 0)


def _needs_its_ptx(artifact: Artifact, capability: str | None) -> bool:
    if capability:
        return how_it_runs(artifact.archs, capability) == "ptx"
    return bool(artifact.archs) and all(GpuTarget.parse(name).is_ptx for name in artifact.archs)


def cautions(cell: CellResult, capability: str | None) -> list[str]:
    """The warnings to show whenever a good cell is offered."""
    hazards = [f"{hazard.message} (hazard: {hazard.cause})" for hazard in cell.hazards]
    hazards += [note for note in cell.notes if note.startswith(ON_ANOTHER_TORCH)]
    return [*_unfit_binaries(cell, capability), *_unfit_torch(cell, capability), *cell.patch_warnings, *hazards]


def _unfit_torch(cell: CellResult, capability: str | None) -> list[str]:
    torch = cell.torch
    if not (capability and torch and torch.cuda):
        return []
    archs = facts.torch_archs(torch.release, torch.cuda)
    if archs is None or how_it_runs(archs, capability):
        return []
    return [f"its torch, {torch}, has no code for this GPU"]


def _unfit_binaries(cell: CellResult, capability: str | None) -> list[str]:
    """A warning for each binary whose kernels this GPU can't run. With no GPU given, the cell's own `arch` counts."""
    if not capability:
        return [note for note in cell.notes if ONLY_FOR in note]
    unfit = [artifact for artifact in cell.artifacts if artifact.archs and not how_it_runs(artifact.archs, capability)]
    return [f"{artifact.path} {ONLY_FOR} {', '.join(artifact.archs)}, which this GPU can't run" for artifact in unfit]
