"""A build that ended well must still prove that it made device code, with the cell's own components."""

from collections.abc import Sequence

from knowngood.binary.archs import how_it_runs
from knowngood.builds.workspace import Workspace
from knowngood.causes import Cause
from knowngood.cell.build_failure import explain_failed_build
from knowngood.cell.job import CellJob, Observations
from knowngood.files import walk_files
from knowngood.messages import CompilationRecord
from knowngood.model import ONLY_FOR, PINNED, Finding
from knowngood.versions import Arch


def prove_build(job: CellJob, workspace: Workspace, seen: Observations) -> list[Finding]:
    compiled = [compilation.said for compilation in seen.compilations if compilation.said.status == 0]
    ran_nvcc = any(compilation.tool == "nvcc" for compilation in compiled)
    if ran_nvcc and seen.cell.artifacts:
        proofs = (
            _prove_device_code(job.planned.arch, seen),
            _prove_torch(workspace, compiled),
            _prove_cutlass(workspace, job.planned.cell.axes.get("cutlass"), compiled),
        )
        return list(filter(None, proofs))
    if len(compiled) < len(seen.compilations):  # the project swallowed a compiler's failure
        return explain_failed_build(job, workspace, seen)
    files = sum(1 for _ in walk_files(job.folder / "artifacts"))
    evidence = f"{len(compiled)} compilations; {len(seen.cell.artifacts)} binaries among {files} installed files"
    if ran_nvcc:
        return [Finding.of(Cause.ARTIFACT_MISSING, "the build installed no library or executable", evidence)]
    fix = "set the project's own switch for a CUDA build in `build.env`; it built for the CPU, or used a prebuilt file"
    return [Finding.of(Cause.NO_DEVICE_CODE, "the build ended well, and never ran this cell's nvcc", evidence, fix)]


def _prove_device_code(arch: Arch, seen: Observations) -> Finding | None:
    with_kernels = [artifact for artifact in seen.cell.artifacts if artifact.archs and seen.record.kernels]
    unfit = [artifact for artifact in with_kernels if not how_it_runs(artifact.archs, arch.capability)]
    held = [f"{artifact.path} {ONLY_FOR} {', '.join(artifact.archs)}" for artifact in unfit]
    if len(unfit) < len(with_kernels):
        seen.note(*held)
        return None
    evidence = "\n".join(held) or "nvcc ran, and none of its kernels is in an artifact"
    fix = (
        "pass TORCH_CUDA_ARCH_LIST on to nvcc, choose an `arch` that the project builds for, or set "
        "`build.workarounds.narrow_gencode`"
    )
    return Finding.of(Cause.NO_DEVICE_CODE, f"no artifact holds a kernel that sm_{arch.number} can run", evidence, fix)


def _prove_torch(workspace: Workspace, compiled: Sequence[CompilationRecord]) -> Finding | None:
    if "torch" not in workspace.specs:
        return None
    own = workspace.view().real_path(workspace.seen("torch", "torch/include"))
    others = {root for compilation in compiled for root in compilation.torch_roots} - {own}
    if not others:
        return None
    return Finding.of(Cause.BUILD_ISOLATION, "the build compiled another torch's headers than the cell's", min(others))


def _prove_cutlass(workspace: Workspace, wanted: str | None, compiled: Sequence[CompilationRecord]) -> Finding | None:
    if not wanted:
        return None
    roots = {root for compilation in compiled for root in compilation.cutlass_roots}
    if not roots:
        evidence = f"none in {len(compiled)} compilations"
        return Finding.of(Cause.CUTLASS_MISSING, "the build compiled no CUTLASS header", evidence)
    home = workspace.work("src") if wanted == PINNED else workspace.seen("cutlass")
    if others := {root for root in roots if not root.startswith(home + "/")}:
        return Finding.of(Cause.CUTLASS_MISSING, "the build compiled another CUTLASS than the cell's", min(others))
    return None
