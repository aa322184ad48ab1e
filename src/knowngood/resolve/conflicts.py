"""Where wheels alone do not mend a package: why, and the build or the other step that would."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from knowngood.data import packages
from knowngood.diagnose.hosts import Host
from knowngood.fetch.places import Places, local_path
from knowngood.fetch.uv_errors import ConflictError
from knowngood.redaction import shows_a_secret
from knowngood.resolve.builds import plan_rebuild
from knowngood.resolve.dependencies import Dependencies
from knowngood.resolve.fixes import build_from_its_source, rebuild_fix, with_command
from knowngood.resolve.origins import origin_of_file, sdist_of
from knowngood.resolve.plan import Origin, OriginKind, PlannedPackage
from knowngood.resolve.releases import Releases
from knowngood.resolve.target import (
    PYTHON,
    EnvironmentState,
    InstalledPackage,
    PackageStatus,
    Target,
    UnmetRequirement,
)
from knowngood.results.atlas import Atlas

_MOST_YANKED_SHOWN = 3


@dataclass(frozen=True)
class Conflict:
    packages: tuple[str, str]  # the first is the one that has to change
    reason: str
    fix: str = ""
    build: PlannedPackage | None = None  # where that is the fix


def needed_by(status: PackageStatus, environment: EnvironmentState) -> list[UnmetRequirement]:
    """Its unmet requirements, but for those that are met by choosing a torch or an extension's release."""
    chosen = {PYTHON, "torch", *(extension.name for extension in environment.extensions)}
    return [unmet for unmet in status.unmet if unmet.name not in chosen]


def unmeetable_requirements(
    status: PackageStatus, environment: EnvironmentState, dependencies: Dependencies
) -> Conflict | None:
    """Where its requirements can't be met, whatever the torch."""
    needed = needed_by(status, environment)
    for unmet in needed:
        if not _comes_from_an_index(unmet, environment):
            reason = f"{status.name} {unmet}. That package does not come from an index"
            return Conflict((status.name, unmet.name), reason, f"install {unmet.wanted} from its own source")
    wanted = [unmet.wanted for unmet in needed]
    failing = [extension.name for extension in environment.extensions if extension.loads is False]
    try:
        dependencies.try_adding(wanted, changing={"torch", *failing})
    except ConflictError as error:
        fix = f"install {', '.join(wanted)}, or a release of {status.name} that does not require it"
        return Conflict((status.name, needed[0].name), f"{status.name} {needed[0]}. {error.message}", fix)
    return None


def _comes_from_an_index(unmet: UnmetRequirement, environment: EnvironmentState) -> bool:
    if unmet.requirement.url or packages.named(unmet.name).repository:
        return False
    installed = environment.installed.get(unmet.name)
    return not installed or (installed.is_replaceable and installed.origin.kind is OriginKind.INDEX)


class Remedies:
    """For installed packages. Each keeps its release and its origin."""

    def __init__(self, target: Target, places: Places, atlas: Atlas) -> None:
        self._target, self._places, self._atlas = target, places, atlas
        self._installed = target.installed or {}

    def why_no_wheel(
        self, releases: Releases, allowed: SpecifierSet, limits: Mapping[str, SpecifierSet], host: Host
    ) -> str:
        """Words that follow the package's name."""
        installed = self._installed.get(releases.name)
        kind = installed.origin.kind if installed else OriginKind.INDEX
        if installed and kind is OriginKind.FILE and not releases.wheels:
            return f"came from {installed.origin.address}, and no other wheel of it is known"
        if kind is not OriginKind.INDEX and not releases.wheels:
            return "was built from source, and has no wheel"
        words = f"has no wheel for torch {host.torch}"
        for other, limit in limits.items():
            if limit:
                words += f", in the range that {other} requires ({limit})"
        if yanked := releases.yanked(allowed):
            words += f". The index has yanked {', '.join(yanked[-_MOST_YANKED_SHOWN:])}"
        return "; ".join([words, *releases.candidates.notes])

    def same_wheel(self, installed: InstalledPackage) -> PlannedPackage | None:
        """For a damaged package that came from a wheel's address."""
        if not (_is_still_there(installed.origin) and _is_a_wheel(installed.origin)):
            return None
        version = str(installed.version)
        return PlannedPackage(installed.name, version, installed.origin, before=version, reinstalls=True)

    def by_a_build(self, conflict: Conflict, releases: Releases) -> Conflict:
        installed = self._installed[releases.name]
        origin = own_source_of(installed)
        if not origin and (sdist := sdist_of(installed, releases.candidates)):
            origin = origin_of_file(sdist, releases.candidates, self._places)
        return self._building(conflict, installed, origin)

    def offline(self, conflict: Conflict) -> Conflict:
        installed = self._installed[conflict.packages[0]]
        origin = own_source_of(installed)
        if not origin and installed.origin.kind is OriginKind.INDEX:
            known = packages.listed(installed.name)
            if not self._atlas.entry(installed.name) and not (known and not known.wheels):
                fix = "no index could be asked for a wheel that fits. Once one can, run this check again"
                return replace(conflict, fix=fix)
            origin = installed.origin
        return self._building(conflict, installed, origin)

    def _building(self, conflict: Conflict, installed: InstalledPackage, origin: Origin | None) -> Conflict:
        name, target = installed.name, self._target
        if not installed.is_replaceable and not (origin and origin.is_editable):
            return replace(conflict, fix=f"rebuild {name} against the installed torch, where Python imports it from")
        if not origin:
            words = f"build {name} {installed.version} against the installed torch, in a clone of its source"
            if installed.origin.kind is OriginKind.FILE:
                words = f"get a wheel for this torch where this one came from, and pass --find-links. Or {words}"
            return replace(conflict, fix=with_command(words, build_from_its_source(name, target), target))
        # The newest commit of a repository need not be the installed release.
        is_pinned = origin == installed.origin or origin.kind is not OriginKind.REPOSITORY
        version = installed.version.public if installed.version and is_pinned else None
        build = plan_rebuild(name, version, origin, target, self._atlas.entry(name))
        return replace(conflict, fix=rebuild_fix(name, build, target), build=build.package)


def own_source_of(installed: InstalledPackage) -> Origin | None:
    """Where it can be built from without an index."""
    origin = installed.origin
    if origin.kind is OriginKind.REPOSITORY or (_is_still_there(origin) and not _is_a_wheel(origin)):
        return origin
    repository = packages.named(installed.name).repository
    if repository and origin.kind is OriginKind.INDEX:
        return Origin(OriginKind.REPOSITORY, f"git+{repository}")
    return None


def _is_a_wheel(origin: Origin) -> bool:
    return origin.address.partition("?")[0].endswith(".whl")


def _is_still_there(origin: Origin) -> bool:
    """conda's packages name the folder of the machine that built them."""
    if origin.kind is OriginKind.FOLDER:
        return any(Path(origin.address, name).is_file() for name in ("setup.py", "pyproject.toml"))
    if origin.kind is OriginKind.FILE:
        path = local_path(origin.address)
        return path.is_file() if path else not shows_a_secret(origin.address)  # a signed address soon expires
    return False
