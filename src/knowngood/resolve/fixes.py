"""The fix for a package that does not fit its torch, where no index is asked: words, and under them a command."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from knowngood.config.values import select_versions
from knowngood.data import packages
from knowngood.data.packages import KnownPackage
from knowngood.diagnose.check import PackageDiagnosis
from knowngood.platforms import HOST, X86_64, judged
from knowngood.resolve.builds import SourceBuild, plan_rebuild
from knowngood.resolve.commands import one_line
from knowngood.resolve.installers import PIP
from knowngood.resolve.plan import InstallPlan, Method, Origin, OriginKind, PlannedPackage, planned_from
from knowngood.resolve.target import Target
from knowngood.resolve.torch_builds import (
    builds_that_suit,
    cuda_of,
    is_default_build,
    origin_of,
    planned_torch,
    torch_requirement,
)
from knowngood.results.atlas import Atlas
from knowngood.results.offers import wheel_offers
from knowngood.versions import TorchVersion, numbers

CHECK_ENV = "knowngood check --env"


def for_the_platform() -> str:
    """The option that keeps one of our commands to the platform of this answer."""
    return "" if judged() == HOST else f" --platform {judged().name}"


def with_command(words: str, plan: InstallPlan, target: Target) -> str:
    """In a fix, an indented line is a command."""
    return f"{words}:\n  {one_line(plan, target.installer)}"


def install_command(target: Target, *requirements: tuple[str, str]) -> str:
    """For packages of the user's indexes, each as its name and a range such as <2."""
    packages = [PlannedPackage(name, None, specifier=specifier) for name, specifier in requirements]
    return one_line(InstallPlan(packages), target.installer)


def asking_command(target: Target, action: str) -> str:
    """The installer's `check` or `list`, which change nothing."""
    installer = target.installer
    if installer.is_uv:
        python = ["--python", installer.python] if installer.python else []
        return shlex.join([*installer.program, "pip", action, *python])
    # A bare pip may belong to another Python than the one that gave the error.
    program = ["python", "-m", "pip"] if installer is PIP else installer.program
    return shlex.join([*program, action])


def torch_command(torch: TorchVersion, target: Target) -> str:
    if torch.is_vendors:
        return f"# install torch {shlex.quote(str(torch))} from its vendor"
    return one_line(InstallPlan([planned_torch(torch, target.torch)]), target.installer)


def plan_for_published(name: str, version: str, index: str, torch: TorchVersion | None) -> InstallPlan:
    """For a wheel of `knowngood wheels`. Its version has the whole label, since installers don't choose by one."""
    wheel = PlannedPackage(name, version, Origin(OriginKind.PUBLISHED, index))
    if not torch or torch.is_vendors or is_default_build(torch):
        return InstallPlan([wheel])  # its own requirement brings a torch that fits
    return InstallPlan([planned_torch(torch), wheel])


def with_its_fix(diagnosis: PackageDiagnosis, target: Target, atlas: Atlas) -> PackageDiagnosis:
    """For a wheel or a file that is in no environment."""
    mismatch, metadata = diagnosis.mismatch, diagnosis.examined.package.metadata
    if not mismatch:
        return diagnosis
    if mismatch.cuda_wheels:
        command = install_command(target, *((name, "") for name in mismatch.cuda_wheels))
        fix = f"add CUDA 12's libraries, which this torch loads beside its own:\n  {command}"
    elif target.torch:
        release = metadata.version.partition("+")[0] or None
        fix = refit(metadata.known, release, target, atlas) + or_another_torch(mismatch.torches, target)
    elif mismatch.torches:
        newest = mismatch.torches[-1]
        build = next(iter(builds_that_suit(newest, target)), TorchVersion(newest))
        fix = f"install a torch that it fits:\n  {torch_command(build, target)}"
    else:
        fix = f"install torch:\n  {install_command(target, ('torch', ''))}"
    findings = []
    for finding in diagnosis.findings:
        # A maintainer's loose file may have faults of its own too, which no other torch mends.
        is_its_own = not metadata.name and finding.blame == "source"
        findings.append(finding if is_its_own else finding.but(fix=fix))
    return replace(diagnosis, findings=findings)


def refit(package: KnownPackage | None, version: str | None, target: Target, atlas: Atlas) -> str:
    """How to get a build of it for the target's torch. `version` is the release that fails, where that is known."""
    entry = atlas.entry(package.name) if package else None
    if package and (fix := _as_the_atlas_imported(package, version, target, atlas)):
        return fix
    # On the index, a name that we don't know may be someone else's.
    if not (package and (entry or packages.listed(package.name) or package.wheels)):
        words = "rebuild it against the installed torch, in its source folder"
        rebuild = with_command(words, build_from_its_source(package.name if package else "", target), target)
        return f"{rebuild}\nIf it came from an index, `{CHECK_ENV}` finds the release that fits"
    if not package.wheels or (entry and not entry.installation.is_prebuilt):
        origin = Origin(OriginKind.REPOSITORY, f"git+{package.repository}") if package.repository else Origin()
        return rebuild_fix(package.name, plan_rebuild(package.name, version, origin, target, entry), target)
    if target.torch and not target.torch.is_official_release:
        words = f"no wheel is for torch {target.torch}, so build {package.name} in a clone of its repository"
        return with_command(words, build_from_its_source(package.name, target), target)
    return _other_release(package, target)


def _as_the_atlas_imported(package: KnownPackage, failing: str | None, target: Target, atlas: Atlas) -> str | None:
    """The release that was seen to work with this very torch, or that there is none. None where it can't tell."""
    results, torch = atlas.wheels(package.name), target.torch
    if not (results and torch and torch.is_official_release and is_default_build(torch)):
        return None
    offers = wheel_offers(results)
    fitting = [offer for offer in offers.get(torch.release, []) if not target.gpu or offer.runs_on(target.gpu)]
    if not fitting:
        search = results.search(torch.release)
        if not (search and search.why_none):
            return None
        words = f"no release of {package.name} works with torch {torch.release}: {search.why_none}"
        return f"{words}. This shows the torches that it works with:\n  knowngood lookup {shlex.quote(package.name)}"
    offer = fitting[0]
    # What fails may be another build with the same number, which an installer would keep.
    wheel = PlannedPackage(offer.name, offer.version, reinstalls=failing in (None, offer.version))
    plan = InstallPlan([wheel, *map(planned_from, offer.added)], keep=[torch_requirement(torch)])
    return with_command(f"install the {offer.name} for torch {torch}, which we have seen to import", plan, target)


def build_from_its_source(name: str, target: Target) -> InstallPlan:
    """The user fills the folder in. With `.`, a command that was pasted elsewhere would act on another project."""
    build = plan_rebuild(name, None, Origin(OriginKind.FOLDER, "path/to/its/source"), target, None)
    return InstallPlan([build.package] if build.package else [])


def rebuild_fix(name: str, build: SourceBuild, target: Target) -> str:
    if not build.package:
        fix = build.notes[0]
        if build.works_with:
            fix += f". It builds with torch {build.works_with}"
        return f"{fix}. This shows what is known:\n  knowngood lookup {shlex.quote(name)} --here"
    words = f"rebuild {name} against the installed torch, with a toolkit of its CUDA in CUDA_HOME"
    if build.package.method is Method.WHEEL:
        words = f"install {name} again, and remove what it compiled on first use"
    elif build.package.origin.kind is OriginKind.REPOSITORY and not build.package.version:
        words += ". Add @ and your commit to the address, or this takes the newest"
    return "\n".join([with_command(words, InstallPlan([build.package]), target), *build.notes])


def or_another_torch(torches: Sequence[str], target: Target) -> str:
    """A further line for a fix. `torches` are the releases that the package fits as it is, oldest first."""
    if not (torches and target.torch):
        return ""
    not_older = [release for release in torches if numbers(release) >= target.torch.numbers]
    nearest = not_older[0] if not_older else torches[-1]
    # It was found to fit the default build, so another must be for the same major version of CUDA.
    default = cuda_of(TorchVersion(nearest))
    for build in builds_that_suit(nearest, target):
        if not build.cuda or (default and build.cuda.major == default.major):
            return f"\nOr install a torch that it fits:\n  {torch_command(build, target)}"
    return ""


def _other_release(package: KnownPackage, target: Target) -> str:
    """For a package that is installed from wheels, each of which is for one torch."""
    name, torch = package.name, target.torch
    words = f"install the release of {name} that fits your torch. This finds it, and prints the command"
    if not torch:
        return f"{words}:\n  {CHECK_ENV}"
    paired = select_versions(torch.release, list(package.releases))
    if package.wheels == "unpinned" or not paired or (judged() != X86_64 and not package.compares_cuda):
        return f"{words}:\n  knowngood lookup {shlex.quote(name)} --torch {shlex.quote(str(torch))}{for_the_platform()}"
    torch = replace(torch, release=paired[-1])
    # Its builds for other CUDAs have the same number.
    wheel = PlannedPackage(name, package.releases[torch.release], origin_of(torch), reinstalls=True)
    plan = InstallPlan([wheel], keep=[torch_requirement(torch)])
    return with_command(f"install the {name} for torch {torch}", plan, target)
