"""Building a dependency's sdist in a cell of its own, and telling its failure from the project's."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from knowngood.builds.workspace import Workspace
from knowngood.causes import Cause, verdict_for
from knowngood.cell.build_stage import run_build
from knowngood.cell.job import LOGS, CellJob, Observations, clear_cell_folder
from knowngood.cell.logs import excerpt
from knowngood.cell.verdict import Outcome, judge, untested
from knowngood.errors import EXIT_ERROR, EXIT_FAILED, KnowngoodError, UnavailableError
from knowngood.files import passes_a_link, walk_files
from knowngood.finding import Finding
from knowngood.layers.provision import python_executable
from knowngood.layers.python import install_built_wheel
from knowngood.model import BuildRecord, CellResult, Package
from knowngood.verdicts import Verdict


class DependencyError(KnowngoodError):
    """A dependency did not build. For `run` this is a cell's result, and other commands end with it."""

    def __init__(self, package: Package, findings: Sequence[Finding], built: CellResult | None = None) -> None:
        self.findings = [_as_the_dependencys(package, finding) for finding in findings]
        first = self.findings[0]
        super().__init__(f"{first.message}: {first.evidence}", first.fix)
        self.exit_status = EXIT_ERROR if verdict_for(first.cause) is Verdict.ERROR else EXIT_FAILED
        self.package = package
        self.versions = built.versions if built else {}
        self.log: Path | None = None
        self.may_lack_a_package = False  # it stopped by itself, with no error from a compiler or the machine

    def result_for(self, cell: CellResult, folder: Path) -> CellResult:
        """The dependency's log takes the place of the cell's own build."""
        clear_cell_folder(folder)
        cell = cell.but(versions=self.versions, artifacts=[], notes=[])
        if self.log:
            log = Path(shutil.copyfile(self.log, folder / LOGS["build"]))
            cell = cell.but(log=log.name, log_excerpt=excerpt(log, self.findings[0]))
        return judge(cell, {"build": Outcome.of(self.findings)})


def _as_the_dependencys(package: Package, finding: Finding) -> Finding:
    """A cause of its own keeps recipes from editing the project for it, and `known_failures` from excusing it."""
    message = f"its dependency {package.name} {package.version} does not build: {finding.message}"
    if verdict_for(finding.cause) is Verdict.ERROR:
        return finding.but(message=message)
    fix = f"name another release of {package.name} in `build.requires`. For this one ({finding.cause}): {finding.fix}"
    # `source` would mean the project's own.
    blame = Cause.DEPENDENCY_FAILED.blame if finding.blame == "source" else finding.blame
    failure = Finding.of(Cause.DEPENDENCY_FAILED, message, finding.evidence, fix, blame)
    return failure.but(module=finding.module, conda_package=finding.conda_package)  # the config can add these


def build_dependency(package: Package, job: CellJob, workspace: Workspace, target: Path) -> None:
    """Build the sdist that is this job's source, and install its wheel into `target`."""
    job.announce(f"building {package.name} {package.version}")
    observed = Observations(BuildRecord(result=untested(job.planned)))
    failures = run_build(job, workspace, observed)
    findings = failures or _install(package, workspace, target)
    if not findings:
        return
    built = observed.cell.but(findings=findings).rewritten(workspace.without_machine_paths).without(workspace.secrets)
    error = DependencyError(package, built.findings, built)
    error.log = job.folder / LOGS["build"]
    has_compiled_all = not any(compilation.record.status for compilation in observed.compilations)
    error.may_lack_a_package = bool(failures) and has_compiled_all and error.exit_status != EXIT_ERROR
    raise error


def _install(package: Package, workspace: Workspace, target: Path) -> list[Finding]:
    products = workspace.folder / "out/products"
    # We read this outside the container, where a link could lead to any of the user's files.
    wheels = []
    if not passes_a_link(products):
        wheels = [path for path in walk_files(products) if path.suffix == ".whl"]
    if len(wheels) != 1:
        return [Finding.of(Cause.ARTIFACT_MISSING, f"the build ended well, and made {len(wheels)} wheels")]
    python = python_executable(workspace.specs["python"], workspace.paths["python"])
    try:
        install_built_wheel(wheels[0], package, target, python)
    except UnavailableError as error:
        if "os error" in error.message:  # how uv reports a full disk and the like
            raise
        fix = "mend its metadata: the wheel must be valid, and of the package that the sdist is of"
        return [Finding.of(Cause.ARTIFACT_MISSING, "its wheel can't be installed", error.message, fix)]
    if (target / "torch/__init__.py").exists() or (target / "torch.py").exists():
        fix = "keep torch out of its packages"
        return [Finding.of(Cause.BUILD_ISOLATION, "its wheel would replace the cell's torch", wheels[0].name, fix)]
    return []
