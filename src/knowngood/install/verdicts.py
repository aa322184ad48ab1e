"""What a GPU says of the packages: this machine's now, and what the atlas's audit has found in the same release."""

import re
from collections.abc import Iterable, Mapping

from knowngood.cell.kernel_stage import machine_has_gpu
from knowngood.errors import UnavailableError, UsageError
from knowngood.finding import Finding, Hazard
from knowngood.install.build_settings import atlas_entry_for
from knowngood.install.gpu_check import check_for, run_check
from knowngood.install.outcome import CannotInstallError
from knowngood.install.staging import StagedPackage
from knowngood.install.workshop import Workshop
from knowngood.messages import Interpreter
from knowngood.model import CellResult
from knowngood.redaction import Secrets
from knowngood.resolve.plan import InstallPlan, OriginKind, PlannedPackage
from knowngood.results.atlas import Atlas, release_of
from knowngood.verdicts import Verdict

_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)")


def check_on_the_gpu(
    plan: InstallPlan, staged: Mapping[str, StagedPackage], python: Interpreter, workshop: Workshop, atlas: Atlas
) -> dict[str, CellResult]:
    """The result of each check that could be started. Raises CannotInstallError for one that fails."""
    results: dict[str, CellResult] = {}
    if not (machine_has_gpu() and python.torch_cuda):
        return results
    for package in plan.packages:
        name = package.name
        if staged[name].editable:  # its Python files can change at any time
            continue
        try:
            check = check_for(package, atlas, workshop.scratch)
            if not check:
                continue
            result = run_check(check, staged[name], python, workshop)
        except (UnavailableError, UsageError) as error:
            workshop.progress.note(f"the check of {name} was not run: {error.message}")
            continue
        workshop.progress.finish(name, "checked")
        if module := module_that_the_check_lacks(result, staged[name].files):
            workshop.progress.note(f"the check of {name} was not run: it needs the module {module}")
            continue
        results[name] = result
        if results[name].verdict is Verdict.KERNEL_FAILED:
            first, *others = results[name].findings
            message = f"{name} {package.version} fails its check on this GPU: {first.message}"
            fix = "ask for another release. If the package is yours, mend its kernel or its check"
            raise CannotInstallError(first.but(message=message, fix=fix), *others)
    return results


def download_checks(plan: InstallPlan, python: Interpreter, workshop: Workshop, atlas: Atlas) -> None:
    """For `check_on_the_gpu` on another machine. A check that can't be had is left out there too."""
    for package in plan.packages if python.torch_cuda else []:
        try:
            if check := check_for(package, atlas, workshop.scratch):
                workshop.toolchains.for_c(python)  # for the recorder of launches
                with workshop.workspace(python, check.requires, None, Secrets()):
                    pass
        except (UnavailableError, UsageError) as error:
            workshop.progress.note(f"the check of {package.name} could not be had: {error.message}")


def module_that_the_check_lacks(result: CellResult, own_files: Iterable[str]) -> str | None:
    """Another package's module, for want of which it ended before any kernel ran. That says nothing of the kernels."""
    if result.verdict is not Verdict.KERNEL_FAILED or any(check.kernels_launched for check in result.checks):
        return None
    own = {re.split(r"[/.]", name)[0] for name in own_files}
    missing = _MISSING_MODULE.search(result.findings[0].evidence)
    return missing[1] if missing and missing[1] not in {"torch", *own} else None


def known_defects(package: PlannedPackage, atlas: Atlas) -> tuple[list[Finding], list[Hazard]]:
    """The faults and the hazards that an audit has found in this release's source."""
    is_published = not package.source or package.origin.kind is OriginKind.INDEX
    entry = atlas_entry_for(package.name, str(package.version), atlas) if is_published else None
    if not entry:
        return [], []
    faults: dict[str, Finding] = {}
    hazards: dict[str, Hazard] = {}
    for cell in entry.cells:
        if release_of(cell, entry) == str(package.version).partition("+")[0]:
            hazards |= {hazard.message: hazard for hazard in cell.hazards}
            if cell.fails_whatever_the_versions:
                faults |= {finding.message: finding for finding in cell.findings}
    return list(faults.values()), list(hazards.values())
