"""The symbols and import stages: really load each artifact, and resolve its symbols statically to explain a failure."""

import contextlib
import os
import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from knowngood.binary.loader import Process, Resolution
from knowngood.binary.torch_process import has_cxx11_abi, import_torch, load_all, start_python
from knowngood.builds.workspace import Workspace
from knowngood.causes import Cause, verdict_for
from knowngood.cell import kernel_stage
from knowngood.cell.imports import SECONDS_FOR_ONE_LOAD, ImportFailed, ImportOutcome, ImportRun, try_imports
from knowngood.cell.installed import RECORDER, InstalledBuild
from knowngood.cell.job import LOGS, CellJob, Observations
from knowngood.cell.missing_modules import explain_missing_module
from knowngood.cell.prebuilt import leave_out_optional, with_one_fix
from knowngood.cell.symbol_evidence import gather_evidence
from knowngood.cell.verdict import Outcome
from knowngood.diagnose import logs, rules
from knowngood.diagnose.context import Context
from knowngood.diagnose.log_text import shorten
from knowngood.diagnose.symbols import distinct, explain_resolution
from knowngood.engines.gpu_access import gpu_turn, gpu_variables
from knowngood.errors import UnavailableError
from knowngood.finding import Finding
from knowngood.messages import Failure, LoadJob
from knowngood.model import FROM_THE_CELL, NOT_TRIED
from knowngood.verdicts import Verdict

_LOADER_ERROR = re.compile(r"undefined symbol|cannot open shared|not found|not defined in file|error while loading|ELF")


def resolve_and_import(job: CellJob, workspace: Workspace, observed: Observations) -> None:
    job.announce("loading")
    installed = job.installed(observed.record)
    installed.copy_into(workspace)
    if installed.is_prebuilt:
        resolutions, _ = resolve_on_paper(workspace, installed, None)
        leave_out_optional(resolutions, observed)
        installed = job.installed(observed.record)

    run = _load_with_a_gpu_if_needed(job, workspace, installed)
    if fault := run.fault or _missing_driver(run):
        observed.outcomes["import"] = Outcome.of([fault])
        return

    findings = _explain_run(run, installed, workspace, observed)
    if installed.is_prebuilt:
        findings = with_one_fix(findings, observed.cell)
    _note_what_was_left_out(run, installed, observed)
    _note_supplied_libraries(run, installed, workspace, observed)

    link_errors = distinct(finding for finding in findings if _is_a_link_error(finding))
    import_errors = distinct(finding for finding in findings if not _is_a_link_error(finding))
    count = len(installed.artifacts)
    observed.outcomes["symbols"] = Outcome.of(link_errors, f"{count} of {count} binaries resolve")
    observed.outcomes["import"] = _stage_outcome(import_errors or link_errors, run, installed)


def _load_with_a_gpu_if_needed(job: CellJob, workspace: Workspace, installed: InstalledBuild) -> ImportRun:
    """Cells take turns at the GPU, so the first try is without it."""
    run = load_for_real(workspace, installed, job.fresh_log("import"))
    if run.not_tried and not run.fault and kernel_stage.can_give_gpu(workspace):
        # An engine that can't hand the GPU on leaves the import as it was: not tried.
        with gpu_turn(), contextlib.suppress(UnavailableError):
            run = load_for_real(workspace, installed, job.folder / LOGS["import"], gpu=True)
    return run


def _missing_driver(run: ImportRun) -> Finding | None:
    """The verdict `loads` says that every binary was opened, so one that could not be keeps the cell from it."""
    for outcome in run.not_tried:
        if outcome.lacks_driver:
            message = f"{outcome.target} needs NVIDIA's driver, and this cell's toolkit has no stub for it"
            return Finding.of(Cause.UNAVAILABLE, message, fix="run it on a machine with a GPU")
    return None


def _stage_outcome(findings: Sequence[Finding], run: ImportRun, installed: InstalledBuild) -> Outcome:
    if run.not_tried and not findings:
        reasons = dict.fromkeys(outcome.reason for outcome in run.not_tried)
        return Outcome("not-run", "; ".join(reasons))
    count = len(installed.artifacts)
    static = sum(installed.is_static(artifact) for artifact in installed.artifacts)
    summary = f"{count - static} of {count} binaries loaded"
    if static:
        summary += f"; {static} linked statically, with nothing to load"
    return Outcome.of(findings, summary)


def _load_job(workspace: Workspace, installed: InstalledBuild) -> LoadJob:
    last_folders = workspace.library_folders(with_toolkit=not installed.is_prebuilt)
    job = installed.load_job(workspace.work(installed.site), "torch" in workspace.specs, last_folders)
    return job._replace(cxx_runtime=workspace.cxx_runtime, start_only=workspace.work(RECORDER))


def load_for_real(workspace: Workspace, installed: InstalledBuild, log: Path, gpu: bool = False) -> ImportRun:
    """The workspace must hold the artifacts already."""
    job = _load_job(workspace, installed)._replace(hidden=installed.modules_only_for_tests(workspace))
    env = gpu_variables() if gpu else {}
    python = workspace.command([workspace.python], env, workspace.work("home"), gpu)
    return try_imports(job, workspace.engine, python, workspace.folder, log, workspace.secrets)


def resolve_on_paper(
    workspace: Workspace, installed: InstalledBuild, run: ImportRun | None
) -> tuple[dict[str, Resolution], bool | None]:
    """Work out from the files how each artifact would link, and whether torch has the C++11 string ABI.

    After a real import, `run` tells which libraries were in the process by then.
    """
    job, view = _load_job(workspace, installed), workspace.view()
    runtime: list[str] = []
    if run:
        runtime += run.runtime.values()
    elif job.cxx_runtime:
        runtime.append(job.cxx_runtime)

    python = Process(view)
    start_python(python, workspace.python, runtime)
    if job.has_torch:
        import_torch(python, workspace.seen("torch", "torch"))
    if run:
        load_all(python, run.loaded)
    python.last_folders = list(job.last_folders)

    resolutions = {}
    for artifact in installed.artifacts:
        path = os.path.join(job.site, artifact.path)
        if artifact.kind == "executable":
            program = Process(view, last_folders=job.last_folders)
            load_all(program, runtime)
            resolutions[artifact.path] = program.start(path)
        else:
            resolutions[artifact.path] = python.fork().open(path)
    return resolutions, has_cxx11_abi(python)


def _explain_run(
    run: ImportRun, installed: InstalledBuild, workspace: Workspace, observed: Observations
) -> list[Finding]:
    resolutions, cxx11_abi = resolve_on_paper(workspace, installed, run)
    context = Context(torch=observed.cell.torch, torch_has_cxx11_abi=cxx11_abi, built_here=not installed.is_prebuilt)
    if run.failures:
        built = workspace.set_aside / "src"
        evidence = gather_evidence(observed.compilations, installed.snapshot, built, installed.folder, workspace.paths)
        context = evidence.added_to(context)

    findings: list[Finding] = []
    for outcome in run.outcomes:
        if not isinstance(outcome, ImportFailed):
            _note_if_unresolved(outcome, resolutions, observed)
            continue
        error = outcome.error
        if error.missing_module:
            importer = outcome.package.partition(".")[0] if outcome.package else outcome.target
            finding = explain_missing_module(importer, error, installed, workspace)
            findings.append(finding.but(module=error.missing_module))
            if not outcome.binary_error or outcome.binary_error.missing_module:
                continue
            error = outcome.binary_error

        resolution = resolutions.get(outcome.target)
        if outcome.package and (of_another := _of_another_packages_library(error, installed, context)):
            findings += of_another
            continue
        if resolution and not resolution.resolves and _came_from_the_loader(outcome):
            # The loader's error names only the first symbol that is missing. The resolution has them all.
            findings += explain_resolution(resolution, context, workspace.view())
            continue
        explained = _explain_error(outcome.target, error, context)
        if resolution and _is_a_link_error(explained[0]):
            observed.note(f"{outcome.target} resolves on paper, and did not load: the import decides")
        findings += explained
    return findings


def _came_from_the_loader(outcome: ImportFailed) -> bool:
    """Else the binary was linked, whatever its symbols look like on paper, and what failed came after that."""
    return any(_LOADER_ERROR.search(error.text) for error in (outcome.error, outcome.binary_error) if error)


def _of_another_packages_library(error: Failure, installed: InstalledBuild, context: Context) -> list[Finding]:
    """The import stopped at a dependency's library. What ours lack may be just what that one would have given them."""
    failing = re.search(r"([^/\s]+\.so[.\d]*): undefined symbol", error.text)
    if not failing or any(os.path.basename(artifact.path) == failing[1] for artifact in installed.artifacts):
        return []
    fix = f"use another torch, or another release of the package that has {failing[1]}"
    findings = logs.explain_lines(error.text.splitlines(), replace(context, built_here=False))
    return [finding.but(fix=fix) for finding in findings]


def _note_if_unresolved(outcome: ImportOutcome, resolutions: Mapping[str, Resolution], observed: Observations) -> None:
    resolution = resolutions.get(outcome.target)
    if resolution and not resolution.resolves:
        observed.note(f"{outcome.target} does not resolve on paper, and loaded: the import decides")


def _is_a_link_error(finding: Finding) -> bool:
    return bool(finding.demangled) or verdict_for(finding.cause) is Verdict.UNRESOLVED


def _explain_error(name: str, error: Failure, context: Context) -> list[Finding]:
    if error.lacks_its_loader:
        fix = "link it with the usual loader: look for --dynamic-linker among its flags"
        message = f"{name} can't start: the loader that it names does not exist"
        return [Finding.of(Cause.MISSING_LIBRARY, message, error.text, fix, blame="source")]
    if error.signal == signal.SIGALRM:
        message = f"loading {name} took more than {SECONDS_FOR_ONE_LOAD} s"
        return [Finding.of(Cause.TIMEOUT, message, fix="look for work that it does on import, such as a build")]
    if known := logs.explain_lines(error.text.splitlines(), context):
        return known
    if skew := rules.version_skew(error.text.splitlines(), context):
        return [skew]
    what_it_does = "crashes" if error.signal else "raises an error"
    return [Finding.of(Cause.IMPORT_ERROR, f"{name} {what_it_does} when it is loaded", shorten(error.text))]


def _note_what_was_left_out(run: ImportRun, installed: InstalledBuild, observed: Observations) -> None:
    # A stored build may carry such notes from a run that had no GPU.
    observed.add(notes=[note for note in observed.cell.notes if NOT_TRIED not in note])
    for artifact in installed.artifacts:
        if installed.is_static(artifact):
            observed.note(f"{artifact.path} is linked statically: it needs no library, and was not started")
    for outcome in run.not_tried:
        observed.note(outcome.reason)


def _note_supplied_libraries(
    run: ImportRun, installed: InstalledBuild, workspace: Workspace, observed: Observations
) -> None:
    """Name the libraries that a user's machine may lack, and keep their paths for the kernel tests."""
    observed.supplied = dict(run.runtime)
    for soname, path in run.supplied:
        if "/stubs/" in path:
            observed.note(f"there is no driver, so the toolkit's stub stood in for {soname}")
            continue
        is_own = path.startswith(workspace.work(installed.site))
        if is_own and installed.is_prebuilt:
            continue
        origin = "came from its own folder" if is_own else FROM_THE_CELL
        observed.note(f"{soname} {origin}; a user needs it on the search path")
        observed.supplied[soname] = path
    supplied = {soname: workspace.without_machine_paths(path) for soname, path in observed.supplied.items()}
    observed.record = observed.record.but(supplied=supplied)
