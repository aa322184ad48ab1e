"""A build that ended well must still prove that it made device code, with the cell's own components."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from knowngood.binary.elf import read_elf
from knowngood.build_messages import CompilationRecord
from knowngood.builds.workspace import Workspace
from knowngood.causes import Cause
from knowngood.cell.build_failure import explain_failed_build
from knowngood.cell.device_proofs import DEVICE_CODE_PROOFS, left_cuda_out
from knowngood.cell.job import LOGS, CellJob, Observations
from knowngood.cell.prebuilt import prove_prebuilt
from knowngood.files import cache_root, walk_files
from knowngood.finding import Finding
from knowngood.model import PINNED
from knowngood.process import run_tool

_COMPILER_PATH = re.compile(
    r"(?<![\w./})+-])(?:/[\w.+-]+)+/(?:[\w-]+-linux-gnu-)?(?:gcc|g\+\+|cc|c\+\+|clang\+\+|clang)(?:-\d+)?(?![\w/+-])"
)
_BUILD_SCRIPT = re.compile(r"(?i)(makefile[^/]*|CMakeLists\.txt|\.(py|sh|mk|cmake|toml|cfg|build))$")


def prove_build(job: CellJob, workspace: Workspace, observed: Observations) -> list[Finding]:
    """A finding for each thing that the build fails to prove."""
    if job.config.build.prebuilt:
        return prove_prebuilt(job, observed)
    compiled = [compilation.record for compilation in observed.compilations if compilation.record.status == 0]
    form = job.config.build.device_code
    ran_nvcc = any(record.tool == "nvcc" for record in compiled)
    has_compiled = ran_nvcc if form == "linked" else bool(compiled)
    swallowed_a_failure = len(compiled) < len(observed.compilations)
    if not has_compiled or not observed.cell.artifacts:
        if swallowed_a_failure:
            return explain_failed_build(job, workspace, observed)
        return [_nothing_was_built(job, observed, len(compiled), ran_nvcc)]

    no_device_code = DEVICE_CODE_PROOFS[form](job, observed)
    given_up = _kernel_files_given_up(job, observed)
    if not ran_nvcc and swallowed_a_failure and (no_device_code or given_up):
        return explain_failed_build(job, workspace, observed)
    for name in given_up:
        observed.note(f"{name} did not compile, and the build went on without it")
    cutlass = job.planned.cell.axes.get("cutlass") if job.must_use_its_cutlass else None
    findings = (
        no_device_code,
        prove_compiler(job, workspace, observed),
        _prove_torch(workspace, compiled),
        _prove_cutlass(workspace, cutlass, compiled),
    )
    return [finding for finding in findings if finding]


def _nothing_was_built(job: CellJob, observed: Observations, compilations: int, ran_nvcc: bool) -> Finding:
    files = len(list(walk_files(job.folder / "artifacts")))
    evidence = f"{compilations} compilations; {len(observed.cell.artifacts)} binaries among {files} installed files"
    if ran_nvcc:
        return Finding.of(Cause.ARTIFACT_MISSING, "the build installed no library or executable", evidence)
    message = "the build ended well, and never ran this cell's nvcc"
    return left_cuda_out(message, evidence, job.config.build.device_code)


def _kernel_files_given_up(job: CellJob, observed: Observations) -> list[str]:
    """The project's files that nvcc was given and never compiled."""
    tried: set[str] = set()
    succeeded: set[str] = set()
    for compilation in observed.compilations:
        if compilation.record.tool == "nvcc":
            tried.update(compilation.record.sources)
            if compilation.record.status == 0:
                succeeded.update(compilation.record.sources)
    return sorted((tried - succeeded).intersection(job.planned.snapshot.files))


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


def prove_compiler(job: CellJob, workspace: Workspace, observed: Observations) -> Finding | None:
    """On the host, a build can name /usr/bin/g++ or the like, and so go round the cell's compiler.

    That counts only if the build mentions it and a binary has its mark, since a linked archive can have the mark too.
    """
    if not workspace.engine.keeps_paths or workspace.specs["compiler"].origin == "system":
        return None
    named = {path for text in _build_texts(job) for path in _COMPILER_PATH.findall(text)}
    binaries = [artifact.path for artifact in observed.cell.artifacts if artifact.kind != "device-code"]
    for compiler in sorted(path for path in named if not Path(path).is_relative_to(cache_root())):
        mark = _mark_of(compiler)
        if not mark or mark == _mark_of(workspace.compilers()[1]):
            continue
        for binary in binaries:
            if mark.encode() in read_elf(job.folder / "artifacts" / binary).section_named(".comment"):
                message = f"the build ran this machine's {compiler} in place of the cell's compiler"
                fix = "let it take the compiler from CC and CXX, or test that one with `compiler: system`"
                return Finding.of(Cause.COMPILER_NOT_FOUND, message, f"{binary} was compiled by {mark}", fix, "source")
    return None


def _build_texts(job: CellJob) -> Iterator[str]:
    snapshot = job.planned.snapshot
    yield job.config.build.model_dump_json()
    yield from (snapshot.text(name) for name in snapshot.names if _BUILD_SCRIPT.search(name))
    with (job.folder / LOGS["build"]).open(errors="replace") as log:
        yield from log


def _mark_of(compiler: str) -> str | None:
    """What a compiler writes into an object's .comment section: its banner, of which gcc leaves out its own name."""
    try:
        banner = run_tool([compiler, "--version"]).stdout.partition("\n")[0]
    except OSError:  # the build only mentions it
        return None
    return banner if "clang" in banner else banner.partition(" ")[2]
