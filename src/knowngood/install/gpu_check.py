"""Running a package's check on this machine's GPU, on the very files that are about to be installed."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.builds import artifacts
from knowngood.builds.shim import Sharing
from knowngood.cell import kernel_stage
from knowngood.cell.installed import RECORDER
from knowngood.cell.job import CellJob, Observations
from knowngood.cell.verdict import Outcome, judge
from knowngood.config.load import load_project
from knowngood.config.schema import Test
from knowngood.errors import UnavailableError
from knowngood.install.build_settings import atlas_entry_for, settings_for
from knowngood.install.staging import StagedPackage
from knowngood.install.toolchain import project_of
from knowngood.install.workshop import Workshop
from knowngood.messages import Interpreter
from knowngood.model import BuildRecord, Cell, CellResult, Source
from knowngood.plan.planner import PlannedCell
from knowngood.process import run_tool
from knowngood.redaction import Secrets
from knowngood.resolve.plan import OriginKind, PlannedPackage
from knowngood.resources import PROBES
from knowngood.results.atlas import Atlas, find_package
from knowngood.sources import published
from knowngood.sources.build_traits import read_traits
from knowngood.sources.snapshot import Content, Snapshot
from knowngood.versions import CudaVersion

_RECORDERS_SOURCES = ("launches.c", "guard.c", "start_only.c")


@dataclass(frozen=True)
class PackageCheck:
    test: Test
    snapshot: Snapshot  # has the test's files

    @property
    def requires(self) -> list[str]:
        return [*self.test.requires, *(["pytest"] if self.test.pytest is not None else [])]


def check_for(package: PlannedPackage, atlas: Atlas, scratch: Path) -> PackageCheck | None:
    """The test in the package's own config, or the atlas's for this very release."""
    source = package.source
    if source and source.origin.kind is not OriginKind.INDEX:
        own = settings_for(source, atlas).own_config
        return PackageCheck(own.config.test, source.snapshot) if own and own.config.test.is_set else None
    entry = atlas_entry_for(package.name, str(package.version), atlas)
    folder = find_package(package.name, atlas.folder).folder
    if not (entry and folder and (folder / "matrix.yaml").is_file()) or entry.installation.builds_on_first_use:
        return None
    test = load_project(folder / "matrix.yaml").config.test
    if test.compare and (folder / test.compare).is_file() and test.pytest is None and not test.run:
        nothing = Snapshot(scratch, (), ".", Source())
        checks = Content((folder / test.compare).read_bytes())
        return PackageCheck(test, (source.snapshot if source else nothing).with_files({test.compare: checks}))
    if not test.is_set:
        return None
    if source:
        return PackageCheck(test, source.snapshot)
    release = published.pin_release(f"{package.name}=={str(package.version).partition('+')[0]}", "sdist")
    return PackageCheck(test, published.sdist_snapshot(release))


def run_check(check: PackageCheck, staged: StagedPackage, python: Interpreter, workshop: Workshop) -> CellResult:
    """With the audit's free checks only. Raises UnavailableError where what the test needs can't be had."""
    folder = workshop.scratch / f"check-{staged.name}"
    record = _lay_out(staged, folder, CudaVersion.parse(str(python.torch_cuda)))
    _compile_the_recorder(folder / RECORDER, python, workshop)
    test = check.test.model_copy(update={"audit": 0, "sanitizer": False})
    config = project_of({}, python).config.model_copy(update={"test": test})
    snapshot = replace(check.snapshot, info=Source(name=staged.name))
    planned = PlannedCell(Cell(id=staged.name, axes={}), snapshot, read_traits(snapshot), workshop.gpus.archs)
    job = CellJob(planned, config, folder, Sharing(folder, 1, None), workshop.progress, keep_samples=lambda _: None)

    observed = Observations(record, dict.fromkeys(("build", "symbols", "import"), Outcome("passed")))
    with workshop.workspace(python, check.requires, None, Secrets()) as workspace:
        job.installed(record).copy_into(workspace)
        kernel_stage.run_kernels(job, workspace, observed)
    return judge(observed.cell, observed.outcomes)


def _lay_out(staged: StagedPackage, folder: Path, cuda: CudaVersion) -> BuildRecord:
    """As a cell's folder is after its build."""
    target = folder / "artifacts"
    for name, file in staged.files.items():
        if not name.startswith(".."):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target / name)
    binaries = artifacts.find_artifacts(target, set(), cuda)
    versions = {"cuda": str(cuda), "torch": "system"}
    result = CellResult(id=staged.name, axes={}, artifacts=binaries, versions=versions)
    kernels = sorted(artifacts.kernels_in(target, binaries))
    return BuildRecord(result=result, kernels=kernels, packages=artifacts.top_level_packages(target, binaries))


def _compile_the_recorder(target: Path, python: Interpreter, workshop: Workshop) -> None:
    """It is our own code, and any C compiler will do."""
    compiler = shutil.which("gcc") or str(workshop.toolchains.for_c(python).compilers[0])
    sources = [str(PROBES / name) for name in _RECORDERS_SOURCES]
    done = run_tool([compiler, "-shared", "-fPIC", "-O1", *sources, "-ldl", "-pthread", "-o", str(target)])
    if done.returncode:
        raise UnavailableError(f"{compiler} could not compile the recorder of kernel launches")
