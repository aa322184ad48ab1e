"""The fields of advice.toml about the package that fails: how to get a build of it that fits."""

import shlex
from collections.abc import Callable
from dataclasses import replace

from knowngood.causes import Cause
from knowngood.config.values import select_versions
from knowngood.data import packages
from knowngood.data.packages import KnownPackage
from knowngood.diagnose.failing_package import release_in
from knowngood.diagnose.systems import System
from knowngood.resolve import advice_commands, fixes
from knowngood.resolve.advice_case import AdviceCase
from knowngood.resolve.advice_torch import origin_on_the_torch_index
from knowngood.resolve.builds import plan_rebuild
from knowngood.resolve.plan import InstallPlan, Method, Origin, OriginKind, PlannedPackage
from knowngood.resolve.target import Target
from knowngood.resolve.torch_builds import torch_requirement
from knowngood.versions import CudaVersion, TorchVersion


def under_its_installed_name(package: KnownPackage | None, target: Target) -> KnownPackage | None:
    """A package that was renamed keeps its module's name, which is all that an error shows."""
    if package and package.renamed_to in (target.installed or {}):
        return packages.named(str(package.renamed_to))
    return package


def _release(case: AdviceCase, package: KnownPackage) -> str | None:
    installed = (case.target.installed or {}).get(package.name)
    if installed and installed.version:
        return installed.version.public
    return release_in(case.text, package)


def _is_built_from_source(package: KnownPackage | None) -> bool:
    """Whether our table says so. A name that is guessed from a folder is never installed."""
    return bool(package and not package.wheels and packages.listed(package.name))


def _refit(case: AdviceCase) -> str:
    """Words, and under them a command, that lead to a build of the package for this torch."""
    if case.system is System.LINUX:
        return _refit_on_linux(case)
    torch = case.target.torch
    if torch and torch.cuda and (command := _companion(case, torch.cuda)):
        return f"install the {_name(case)} for torch {torch}:\n  {command}"
    if case.system is System.ARM:
        if _is_built_from_source(case.package):
            return _rebuild(case)
        return f"{_take_a_wheel(case, 'an aarch64 wheel')}\nOr {_rebuild(case)}"
    kind = "a Windows wheel" if case.system is System.WINDOWS else "a wheel"
    return f"{_take_a_wheel(case, kind)}\nIf there is none, {_rebuild(case)}"


def _refit_on_linux(case: AdviceCase) -> str:
    package, target = case.package, case.target
    if _came_from_elsewhere(case):
        return _rebuild(case)
    if not (package and (packages.listed(package.name) or package.name in case.atlas.names)):
        return _refit_of_an_unknown_package(case)
    release = _release(case, package)
    if release and package.name_for(release) != package.name:
        package = packages.named(package.name_for(release))
    if package.repository:  # its newest commit need not be that release
        release = None
    fix = fixes.refit(package, release, target, case.atlas)
    if package.renamed_to and package.renamed_to not in fix:  # the release that fits may be one of those
        fix += f"\nFrom {package.renamed_since} on, it is published as {package.renamed_to}"
        if target.torch:
            fix += f":\n  knowngood lookup {package.renamed_to} --torch {shlex.quote(str(target.torch))}"
    return fix


def for_an_error_of_the_atlas(case: AdviceCase) -> str | None:
    """An error in Python code does not say that the release is for another torch. The atlas may have met it."""
    package, torch = case.package, case.target.torch
    if not (package and torch) or case.finding.cause not in (Cause.PACKAGE_VERSION_SKEW, Cause.IMPORT_ERROR):
        return None
    results = case.atlas.wheels(package.name)
    for tried in results.tried_with(torch.release) if results else []:
        error = (tried.error or "").partition(" (")[0]  # without the path that follows
        if " " in error and error in case.text and not _came_from_elsewhere(case):
            return fixes.refit(package, _release(case, package), case.target, case.atlas)
    return None


def _refit_of_an_unknown_package(case: AdviceCase) -> str:
    """We know neither its name on an index nor whether it came from one."""
    was_never_built = case.finding.cause in (Cause.EXTENSION_NOT_BUILT, Cause.NO_DEVICE_CODE)
    if was_never_built or case.target.installed is not None:
        return fixes.refit(None, None, case.target, case.atlas)
    words = f"install a build of {_name(case)} for your torch. This finds where it came from, and prints the command"
    return f"{words}:\n  {fixes.CHECK_ENV}\nOr {_rebuild(case)}"


def _came_from_elsewhere(case: AdviceCase) -> bool:
    """Whether it is installed, and not from an index. Then no index's package may replace it."""
    installed = (case.target.installed or {}).get(case.package.name) if case.package else None
    return bool(installed and installed.origin.kind is not OriginKind.INDEX)


def _name(case: AdviceCase) -> str:
    return case.package.name if case.package else "the package"


def _take_a_wheel(case: AdviceCase, kind: str) -> str:
    words = f"install {kind} of {_name(case)} that was built for your torch, its CUDA and your Python. This shows those"
    return f"{words}:\n  {advice_commands.show_torch(case)}"


def _rebuild(case: AdviceCase) -> str:
    """Words, and under them a command, that build the same release on this machine."""
    package, target = case.package, case.target
    if case.system is System.WINDOWS:
        return "build the same release from its source, with --no-build-isolation, in the x64 Native Tools prompt"
    origin = _source_of(case)
    if not (package and origin):
        words = f"build the same release of {_name(case)} against the installed torch, in a clone of its source"
        return fixes.with_command(words, fixes.build_from_its_source(package.name if package else "", target), target)
    entry = case.atlas.entry(package.name) if case.is_linux else None
    # The newest commit of a repository need not be that release.
    is_pinned = origin.kind is not OriginKind.REPOSITORY or _came_from_elsewhere(case)
    release = _release(case, package) if is_pinned else None
    return fixes.rebuild_fix(package.name, plan_rebuild(package.name, release, origin, target, entry), target)


def _source_of(case: AdviceCase) -> Origin | None:
    package = case.package
    if not package:
        return None
    if _came_from_elsewhere(case):
        origin = (case.target.installed or {})[package.name].origin
        return origin if origin.kind in (OriginKind.FOLDER, OriginKind.REPOSITORY) else None
    if not _is_built_from_source(package):
        return None
    return Origin(OriginKind.REPOSITORY, f"git+{package.repository}") if package.repository else Origin()


def _by_the_atlas(case: AdviceCase) -> str | None:
    """For a failed build: the port that the atlas has, or that it has none. None where the release builds as it is."""
    package = case.package
    if not (package and case.system is System.LINUX) or _came_from_elsewhere(case):
        return None
    release = _release(case, package)
    build = plan_rebuild(package.name, release, Origin(), case.target, case.atlas.entry(package.name))
    if build.package and build.package.method is not Method.PORTED_BUILD:
        return None
    return fixes.rebuild_fix(package.name, build, case.target)


def _build_here(case: AdviceCase) -> str | None:
    """Builds the checkout in the current folder, in place."""
    if case.system is System.WINDOWS:
        return None
    (package,) = fixes.build_from_its_source(case.package.name if case.package else "", case.target).packages
    in_place = replace(package, origin=Origin(OriginKind.FOLDER, ".", is_editable=True), reinstalls=False)
    return case.command(InstallPlan([in_place]))


def _without_isolation(case: AdviceCase) -> str | None:
    """For a package of the index that is not installed yet."""
    package = case.package
    if not (package and _is_built_from_source(package)) or package.repository or _came_from_elsewhere(case):
        return None
    return case.command(InstallPlan([PlannedPackage(package.name, _release(case, package), method=Method.BUILD)]))


def _companion(case: AdviceCase, cuda: CudaVersion) -> str | None:
    """torchvision or torchaudio, from the part of PyTorch's index that is for this CUDA."""
    package, torch = case.package, case.target.torch
    if not (package and package.compares_cuda and torch and torch.is_official_release):
        return None
    if not case.is_published(torch.release, cuda):
        return None
    paired = select_versions(torch.release, list(package.releases))
    release = package.releases[paired[-1]] if paired else None
    # Its builds for other CUDAs have the same number, so an installer would keep the one that is there.
    wheel = PlannedPackage(package.name, release, origin_on_the_torch_index(cuda.label), reinstalls=True)
    return case.command(InstallPlan([wheel], keep=[torch_requirement(TorchVersion(torch.release))]))


def _under_its_new_name(case: AdviceCase) -> str | None:
    package = packages.listed(case.groups["project"])
    release = case.groups["release"]
    if not package or package.name_for(release) == package.name:
        return None
    return case.command(InstallPlan([PlannedPackage(package.name_for(release), release)]))


FIELDS: dict[str, Callable[[AdviceCase], str | None]] = {
    "package": lambda case: case.package.name if case.package else None,
    "repository": lambda case: case.package.repository if case.package else None,
    "refit": _refit,
    "rebuild": _rebuild,
    "by_the_atlas": _by_the_atlas,
    "build_here": _build_here,
    "without_isolation": _without_isolation,
    "companion": lambda case: _companion(case, CudaVersion.parse(case.groups["wanted"])),
    "under_its_new_name": _under_its_new_name,
}
