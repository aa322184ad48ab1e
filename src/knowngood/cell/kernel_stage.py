"""The kernels stage: the project's tests on a GPU, against the installed artifacts."""

import functools
import os

from knowngood.binary.archs import GpuTarget
from knowngood.builds import settings
from knowngood.builds.workspace import Workspace
from knowngood.cell.installed import RECORDER, InstalledBuild
from knowngood.cell.job import CellJob, Observations
from knowngood.cell.kernels.inventory import empty_kernels_of, families_of
from knowngood.cell.kernels.outcome import read_kernel_report
from knowngood.cell.probes import run_probe
from knowngood.cell.verdict import Outcome
from knowngood.config.schema import Config
from knowngood.engines.gpu_access import gpu_turn, gpu_variables
from knowngood.layers import sanitizer, system
from knowngood.messages import KernelJob, KernelPaths, KernelReport, KernelTests
from knowngood.model import BuildRecord

# Each test has its own limit inside the probe; this one only bounds the probe itself.
_MAX_CHECKS = 200


@functools.cache
def machine_has_gpu() -> bool:
    """The driver is asked too: on a server that has just started, its first use makes the device files."""
    has_device = any(os.path.exists(path) for path in ("/dev/nvidiactl", "/dev/dxg"))  # the second is WSL's
    return has_device or system.gpu() is not None


def can_give_gpu(workspace: Workspace) -> bool:
    return machine_has_gpu() and not workspace.engine.gpu_obstacle


def run_kernels(job: CellJob, workspace: Workspace, observed: Observations) -> None:
    if not machine_has_gpu():
        observed.outcomes["kernels"] = Outcome("not-run", "no GPU")
    elif not job.config.test.is_set:
        observed.outcomes["kernels"] = Outcome("not-run", "no `test` is configured")
    elif obstacle := workspace.engine.gpu_obstacle:
        observed.outcomes["kernels"] = Outcome("not-run", obstacle)
    else:
        job.announce("running kernels")
        probe_job = kernel_job(observed.record, job.installed(observed.record), job.config)
        observed.outcomes["kernels"] = run_tests(job, workspace, observed, probe_job)


def kernel_job(record: BuildRecord, installed: InstalledBuild, config: Config) -> KernelJob:
    """The part of the probe's job that is the same on every machine."""
    cell = record.result
    gpus: set[str] = set()
    portable_ptx = []
    for artifact in cell.artifacts:
        gpus.update(artifact.runs_on)
        for target in map(GpuTarget.parse, artifact.archs):
            if target.is_ptx and not target.suffix:  # PTX such as compute_90a is for no later GPU
                portable_ptx.append(target.number)
    capabilities = sorted(gpus, key=float)
    return KernelJob(
        tests=KernelTests(**config.test.model_dump(exclude={"requires"})),
        has_torch="torch" in cell.versions,
        is_jit=config.build.kind == "jit",
        kernels=record.kernels,
        env=settings.own_axes(cell.axes, config.build),
        capabilities=capabilities,
        oldest_ptx=min(portable_ptx, default=None),
        families=families_of(record.kernels, installed.snapshot),
        empty_kernels=empty_kernels_of(installed, capabilities),
        is_installed=config.build.kind == "wheel",
    )


def run_tests(job: CellJob, workspace: Workspace, observed: Observations, probe_job: KernelJob) -> Outcome:
    """The workspace holds the artifacts already."""
    places = _lay_out_tests(job, workspace, observed)
    wants_sanitizer = probe_job.device == "cuda" and (probe_job.tests.audit or probe_job.tests.sanitizer)
    if wants_sanitizer and (layer := job.sanitizer()):
        mounted = workspace.add_mount("sanitizer", layer, writable=False)
        places = places._replace(sanitizer=f"{mounted}/{sanitizer.PROGRAM}")
    argv = workspace.probe("run_kernels.py", probe_job._replace(places=places))
    env = gpu_variables()
    env["PATH"] = workspace.variables()["PATH"] + ":/usr/bin"  # for nvidia-smi
    command = workspace.command(argv, env, workspace.work("home"), gpu=probe_job.device == "cuda")
    timeout = probe_job.tests.timeout * _MAX_CHECKS + 2 * probe_job.tests.audit
    with gpu_turn():
        probed = run_probe(workspace, command, KernelReport(), job.fresh_log("kernels"), timeout, "the tests")
    if probed.fault:
        return Outcome.of([probed.fault])
    job.keep_samples(probed.report)
    cell, outcome = read_kernel_report(observed.cell, probed.report)
    observed.record = observed.record.but(result=cell)
    return outcome


def _lay_out_tests(job: CellJob, workspace: Workspace, observed: Observations) -> KernelPaths:
    installed, source = job.installed(observed.record), workspace.folder / "src"
    snapshot = installed.snapshot
    snapshot.copy_to(source, [name for name in installed.files_for_tests() if not (source / name).exists()])
    (source / snapshot.subdir).mkdir(parents=True, exist_ok=True)
    return KernelPaths(
        site=workspace.work(installed.site),
        folder=workspace.work("src", snapshot.subdir),
        recorder=workspace.work(RECORDER),
        libraries=observed.supplied,
        cupti_folders=[*workspace.library_folders(), workspace.seen("cuda_home", "extras/CUPTI/lib64")],
    )
