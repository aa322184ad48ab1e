"""The build stage: run the project's build in a private copy, and keep what it made."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from knowngood.build_messages import BackendAnswer, BuildJob, BuildReport, SetupAnswer, SetupQuestion
from knowngood.builds import artifacts, device_code, settings, shim
from knowngood.builds.kinds import WheelBuild, kind_of
from knowngood.builds.lean import LEAN_BUILD
from knowngood.builds.shim import Sharing
from knowngood.builds.workspace import Workspace
from knowngood.causes import Cause
from knowngood.cell import machine_faults
from knowngood.cell.build_failure import explain_failed_build, stopped_compilation
from knowngood.cell.build_progress import FILE_LIST, account_for_compiling, showing_progress
from knowngood.cell.build_proofs import prove_build
from knowngood.cell.installed import DEPENDENCIES, RECORDER
from knowngood.cell.job import CellJob, Observations, clear_cell_folder
from knowngood.cell.probes import ProbeResult, run_probe
from knowngood.cell.tool_versions import observed_versions
from knowngood.cell.verdict import Outcome
from knowngood.config.schema import Build
from knowngood.engines.protocol import Command
from knowngood.errors import UnavailableError, UsageError
from knowngood.files import passes_a_link
from knowngood.finding import Finding
from knowngood.model import Artifact
from knowngood.plan.planner import PlannedCell
from knowngood.versions import CudaVersion


def build(job: CellJob, workspace: Workspace, observed: Observations) -> None:
    job.announce("building")
    findings = run_build(job, workspace, observed)
    if not findings:
        findings = _collect(job, workspace, observed)
    if not findings:
        findings = prove_build(job, workspace, observed)
    if findings:
        findings[0] = _with_its_switch(findings[0], job, workspace, observed)
    shared = sum(compilation.record.shared for compilation in observed.compilations)
    summary = f"{len(observed.compilations)} compilations, {shared} shared with other cells"
    if job.config.build.prebuilt:
        summary = "the published wheel, as it is"
    observed.outcomes["build"] = Outcome.of(findings, summary)
    account_for_compiling(observed)
    # Kept as evidence, and out of reach of the stages that must see only what was installed.
    workspace.folder.rename(workspace.set_aside)
    observed.compilations = shim.read_compilations(workspace.set_aside)


def _with_its_switch(finding: Finding, job: CellJob, workspace: Workspace, observed: Observations) -> Finding:
    """For a setup.py that left CUDA out."""
    build = job.config.build
    ran_nvcc = any(compilation.record.tool == "nvcc" for compilation in observed.compilations)
    has_a_script = build.kind == "wheel" and not build.prebuilt and job.planned.snapshot.text("setup.py")
    if finding.cause != Cause.NO_DEVICE_CODE or ran_nvcc or not has_a_script:
        return finding
    switch = ask_for_the_switch(job.planned, build, workspace, job.sharing)
    if not switch:
        return finding
    key = "build.args" if switch.startswith("-") else "build.env"
    return finding.but(switch=switch, fix=f"setup.py compiles its CUDA code with {switch}; put that into `{key}`")


def run_build(job: CellJob, workspace: Workspace, observed: Observations) -> list[Finding]:
    """Returns why it failed, if it did. Its products stay in the workspace."""
    clear_cell_folder(job.folder)
    log, config = job.fresh_log("build"), job.config.build
    command, variables = prepare_build(job.planned, config, workspace, job.sharing)
    job.progress.log(log)
    with showing_progress(job, workspace.folder):
        probed = run_probe(workspace, command, BuildReport(), log, config.timeout, "the build")
    observed.compilations = shim.read_compilations(workspace.folder)
    workarounds = {LEAN_BUILD} if config.lean else set()
    for compilation in observed.compilations:
        workarounds.update(compilation.record.workarounds)
    observed.add(
        versions=observed_versions(probed.report, observed.compilations, workspace),
        build_settings=dict(sorted(variables.items())),
        workarounds=sorted(workarounds),
        lean=config.lean,
    )

    if fault := probed.fault or _machine_fault(probed, workspace, observed):
        return [fault]
    if not probed.report.succeeded:
        return explain_failed_build(job, workspace, observed)
    return []


def _machine_fault(probed: ProbeResult[BuildReport], workspace: Workspace, observed: Observations) -> Finding | None:
    """Judged by what happened to the processes, before any of the log is read."""
    report = probed.report
    # If the shim repeated a compilation, the container's memory event belongs to that one.
    was_repeated = any(compilation.record.was_repeated for compilation in observed.compilations)
    if probed.ending.out_of_memory and not report.succeeded and not was_repeated:
        return machine_faults.out_of_memory("a compiler")
    signal_number = report.signal or report.status - machine_faults.SHELLS_SIGNAL_BASE
    if fault := machine_faults.ended_from_outside("the build", signal_number):
        return fault
    return stopped_compilation(workspace, observed)


def prepare_build(
    planned: PlannedCell, config: Build, workspace: Workspace, sharing: shim.Sharing
) -> tuple[Command, dict[str, str]]:
    """Lay out the cell's folder. Returns the command that builds, and those of its variables that are the build's."""
    snapshot = planned.snapshot
    cutlass_paths = settings.cutlass_paths(config, snapshot, planned.traits)
    files = list(snapshot.files)
    if "cutlass" in planned.layers:  # the cell's CUTLASS is linked in place of the project's
        replaced = tuple(f"{path}/" for path in cutlass_paths)
        files = [name for name in files if not name.startswith(replaced)]
    workspace.reset()
    snapshot.copy_to(workspace.folder / "src", files)
    (workspace.folder / "out/products").mkdir()

    variables = settings.build_variables(workspace, snapshot, planned.arch, sharing.jobs)
    variables |= settings.force_switches(snapshot, planned.traits, config)
    variables |= shim.install_shims(workspace, sharing, config, planned.arch, snapshot)
    variables |= settings.supply_cutlass(workspace, config, cutlass_paths)
    variables |= settings.expanded(settings.chosen_variables(config), workspace.variables() | variables)
    variables |= settings.own_axes(planned.cell.axes, config)

    cc, cxx = workspace.compilers()
    probe_job = BuildJob(
        recipe=kind_of(config, planned.traits, workspace.paths).prepare(_source_copy(planned, workspace)),
        products=workspace.work("out/products"),
        recorder=workspace.work("out", RECORDER),
        nvcc=workspace.seen("cuda", "bin/nvcc"),
        cc=cc,
        cxx=cxx,
        shims=workspace.work("shims"),
        has_torch="torch" in planned.layers,
        file_list=workspace.work(FILE_LIST),
        jobs=sharing.jobs,
    )
    argv = workspace.probe("build_project.py", probe_job)
    return workspace.command(argv, variables, workspace.work("src", snapshot.subdir)), variables


def _source_copy(planned: PlannedCell, workspace: Workspace) -> Path:
    return Path(os.path.realpath(workspace.folder / "src" / planned.snapshot.subdir))


def _collect(job: CellJob, workspace: Workspace, observed: Observations) -> list[Finding]:
    """Move what the build made into the cell's folder. Returns a finding for each thing that it did not make."""
    config = job.config.build
    kind = kind_of(config, job.planned.traits, workspace.paths)
    source, out, target = _source_copy(job.planned, workspace), workspace.folder / "out", job.folder / "artifacts"
    target.mkdir()
    try:
        # We read these outside the container, where a link could lead to any of the user's files.
        if not source.is_relative_to(workspace.folder) or any(map(passes_a_link, (out / "products", out / RECORDER))):
            raise UsageError("the build replaced one of its folders with a link")
        absent = kind.install(source, out / "products", target)
        shutil.copyfile(out / RECORDER, job.folder / RECORDER)
        installed, kernels = _what_was_installed(target, config, observed)
    except UsageError as error:
        return [Finding.of(Cause.ARTIFACT_MISSING, "what the build made can't be read", error.message)]
    observed.record = observed.record.but(kernels=sorted(kernels))
    if config.kind == "wheel":
        packages = config.imports
        if packages is None:
            packages = artifacts.top_level_packages(target, installed)
        observed.record = observed.record.but(packages=packages, contents=artifacts.digest_of_contents(target))
    observed.add(artifacts=installed)
    if "built" in workspace.paths:  # for a bundle, which must not depend on what the cache still holds
        shutil.copytree(workspace.paths["built"], job.folder / DEPENDENCIES)
    fix = ""
    if config.run:
        fix = "check `build.run` and `build.artifacts`; a bare `make` may only print its help"
    message = "the build ended well, and did not make"
    return [Finding.of(Cause.ARTIFACT_MISSING, f"{message} {what}", f"no match for {what}", fix) for what in absent]


def _what_was_installed(folder: Path, config: Build, observed: Observations) -> tuple[list[Artifact], set[str]]:
    """The artifacts, and the names of the project's own kernels."""
    cuda, kernels = CudaVersion.parse(observed.cell.versions["cuda"]), artifacts.own_kernels(observed.compilations)
    installed = artifacts.find_artifacts(folder, kernels, cuda)
    if config.prebuilt:  # no import starts its programs
        installed = [artifact for artifact in installed if artifact.kind != "executable"]
        kernels = artifacts.kernels_in(folder, installed)
    if config.device_code == "files":
        files, their_kernels = device_code.find_device_files(folder, cuda)
        return [*installed, *files], kernels | their_kernels
    if config.device_code == "none":
        called = device_code.calls_compiled(observed.compilations)
        installed = [
            device_code.with_library_calls(artifact, called & device_code.functions_in(folder / artifact.path), cuda)
            for artifact in installed
        ]
    return installed, kernels


def ask_backend(planned: PlannedCell, build: Build, workspace: Workspace, sharing: Sharing) -> BackendAnswer:
    """Ask a wheel's back end what it requires, with the variables and the source copy that its build would get."""
    command, _ = prepare_build(planned, build, workspace, sharing)
    argv = workspace.probe("ask_backend.py", WheelBuild(build, planned.traits).settings)
    log = workspace.folder.with_name("backend.log")
    probed = run_probe(workspace, replace(command, argv=argv), BackendAnswer(), log, build.timeout, "the back end")
    # Going on without the answer would blame the project for what it then lacks. A crash is for the build to show.
    ending = probed.ending
    was_ended = machine_faults.ended_from_outside("the back end", ending.status - machine_faults.SHELLS_SIGNAL_BASE)
    if probed.fault and (ending.timed_out or ending.out_of_memory or was_ended):
        raise UnavailableError(probed.fault.message, probed.fault.fix)
    return probed.report


def ask_for_the_switch(planned: PlannedCell, build: Build, workspace: Workspace, sharing: Sharing) -> str | None:
    """None if setup.py compiles CUDA code as it is, or with none of the variables and options that it names."""
    command, _ = prepare_build(planned, build, workspace, sharing)
    argv = workspace.probe("ask_setup.py", SetupQuestion("torch" in planned.layers))
    log = workspace.folder.with_name("setup.log")
    return run_probe(
        workspace, replace(command, argv=argv), SetupAnswer(), log, build.timeout, "setup.py"
    ).report.switch
