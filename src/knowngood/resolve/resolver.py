"""The one resolver: the smallest change after which the wanted packages fit an environment's torch and GPU."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet

from knowngood.diagnose.hosts import AssumedHost, Host
from knowngood.diagnose.torch_symbols import describe_releases
from knowngood.errors import UnavailableError
from knowngood.fetch.places import Places
from knowngood.fetch.uv_errors import ConflictError
from knowngood.progress import Progress
from knowngood.requirements import allows, name_of
from knowngood.resolve.conflicts import Conflict, Remedies, needed_by, unmeetable_requirements
from knowngood.resolve.dependencies import Dependencies
from knowngood.resolve.other_torches import OtherTorches
from knowngood.resolve.plan import InstallPlan, OriginKind, PlannedPackage
from knowngood.resolve.releases import Releases
from knowngood.resolve.target import PYTHON, EnvironmentState, PackageStatus, TorchState
from knowngood.resolve.torch_builds import torch_index_for
from knowngood.resolve.wheel_fit import JudgedWheel, WheelLimits
from knowngood.results.atlas import Atlas
from knowngood.versions import TorchVersion


@dataclass(frozen=True)
class Request:
    """With no packages, it asks to mend all that is broken. With some, it leaves alone what is broken already."""

    packages: Mapping[str, SpecifierSet] = field(default_factory=dict)
    torch: TorchVersion | None = None  # a torch to move to, with those packages


@dataclass(frozen=True)
class Resolved:
    plan: InstallPlan = field(default_factory=InstallPlan)  # wheels, and a build for each conflict that one would mend
    conflicts: Sequence[Conflict] = ()  # why wheels alone do not do it
    beyond_installers: Sequence[str] = ()  # the packages that lack something of the machine's
    failure: str = ""  # why an index could not be asked


def resolve(
    request: Request, environment: EnvironmentState, places: Places, atlas: Atlas, progress: Progress
) -> Resolved:
    resolver = _Resolver(request, environment, places, atlas, progress)
    try:
        return resolver.smallest_change()
    except UnavailableError as error:
        return resolver.without_an_index(error.message)


@dataclass(frozen=True, eq=False)
class _Option:
    """A torch, with the packages that would have to change for it."""

    host: Host
    misfits: list[str]
    new_torch: PlannedPackage | None  # None keeps the one that is installed

    @property
    def size(self) -> int:
        return len(self.misfits) + bool(self.new_torch)


@dataclass
class _Attempt:
    wheels: dict[str, JudgedWheel] = field(default_factory=dict)
    packages: list[PlannedPackage] = field(default_factory=list)
    obstacles: dict[str, str] = field(default_factory=dict)  # by package: why it can't go with this torch
    unmeetable: list[Conflict] = field(default_factory=list)  # the requirements that no torch would help with
    plan: InstallPlan = field(default_factory=InstallPlan)


class _Resolver:
    def __init__(
        self, request: Request, environment: EnvironmentState, places: Places, atlas: Atlas, progress: Progress
    ) -> None:
        self._request, self._environment, self._places, self._progress = request, environment, places, progress
        self._atlas = atlas
        self._mends_all = not request.packages
        # One that has a fix of its own and no readable library takes no part.
        statuses = [status for status in environment.extensions if status.checked or not status.has_own_fix]
        self._extensions = {status.name: status for status in statuses}
        self._dependencies = Dependencies(environment, places.indexes)
        self._releases = functools.cache(self._list_releases)
        self._remedies = Remedies(environment.target, places, atlas)
        self._unmeetable = functools.cache(
            lambda status: unmeetable_requirements(status, environment, self._dependencies)
        )

    def smallest_change(self) -> Resolved:
        failed: dict[_Option, _Attempt] = {}
        for option in self._options():
            attempt = self._try(option)
            if not attempt.obstacles:
                return Resolved(attempt.plan, attempt.unmeetable, self._beyond_installers())
            failed[option] = attempt
        if not failed:
            conflict = Conflict(("torch", "this machine"), self._other_torches.why_none())
            return Resolved(conflicts=[conflict], beyond_installers=self._beyond_installers())

        keeping = [option for option in failed if not option.new_torch]
        nearest = (keeping or list(failed))[0]
        conflicts = [self._conflict(name, nearest, failed) for name in failed[nearest].obstacles]
        builds = [conflict.build for conflict in conflicts if conflict.build]
        plan = replace(failed[nearest].plan, packages=[*failed[nearest].plan.packages, *builds])
        return Resolved(plan, [*conflicts, *failed[nearest].unmeetable], self._beyond_installers())

    def without_an_index(self, failure: str) -> Resolved:
        """A package from a folder or a repository needs none, and the atlas speaks for some others."""
        keeping = self._keeping_torch()
        names = [name for name in keeping.misfits if name in self._environment.installed] if keeping else []
        conflicts = [self._remedies.offline(Conflict((name, "torch"), failure)) for name in names]
        builds = [conflict.build for conflict in conflicts if conflict.build]
        return Resolved(InstallPlan(builds), conflicts, self._beyond_installers(), failure)

    @functools.cached_property
    def _other_torches(self) -> OtherTorches:
        return OtherTorches(self._environment, self._places, WheelLimits.of(self._environment), self._progress)

    def _options(self) -> Iterator[_Option]:
        """By the number of packages that change. Of equal ones, the nearest torch comes first."""
        if self._request.torch:
            for host, torch in self._other_torches.exactly(self._request.torch):
                yield self._option(host, torch)
            return
        keeping = self._keeping_torch()
        if keeping and (keeping.size <= 1 or not self._mends_all):
            yield keeping  # no other torch could be a smaller change, so the index need not be asked for one
            if not self._mends_all:
                return
        options = [self._option(host, torch) for host, torch in self._other_torches.nearest_first()]
        all_link = not any(status.loads is False or status.misses_the_gpu for status in self._extensions.values())
        if keeping and all_link:
            # An unmet requirement is no reason to read the wheels of packages that have no part in it.
            options = [option for option in options if set(option.misfits) <= set(keeping.misfits)]
        if keeping and keeping.size > 1:
            options.insert(0, keeping)
        yield from sorted(options, key=lambda option: option.size)

    def _keeping_torch(self) -> _Option | None:
        environment = self._environment
        if environment.torch_state is TorchState.WHOLE:
            return self._option(environment.host, None)
        if environment.torch_state is TorchState.LACKS_CUDA_WHEELS:
            return self._option(AssumedHost(environment.host.torch, environment.python), None)
        return None

    def _option(self, host: Host, new_torch: PlannedPackage | None) -> _Option:
        misfits = list(self._request.packages)
        for name, status in self._extensions.items():
            is_our_business = self._mends_all or (new_torch and not status.is_faulty)
            if name not in misfits and is_our_business and not self._fits(status, host, not new_torch):
                misfits.append(name)
        return _Option(host, misfits, new_torch)

    def _fits(self, status: PackageStatus, host: Host, keeps_torch: bool) -> bool:
        if not status.checked or status.misses_the_gpu:
            return False
        for other in self._extensions.values():
            if any(unmet.name == status.name for unmet in other.unmet):
                return False  # that one requires another release of it, which must fit the torch too
        lacking = {unmet.name for unmet in status.unmet}
        if PYTHON in lacking or (keeps_torch and "torch" in lacking):
            return False
        examined = status.checked.examined
        if not keeps_torch and host.torch and not examined.package.metadata.admits(host.torch):
            return False
        if host is not examined.host:
            examined = host.examine(examined.package)
        return examined.suits_torch

    def _beyond_installers(self) -> list[str]:
        names = []
        for status in self._environment.extensions:
            examined = status.checked.examined if status.checked else None
            lacks_a_system_library = examined and examined.failures and examined.suits_torch
            if status.has_own_fix or (lacks_a_system_library and not needed_by(status, self._environment)):
                names.append(status.name)
        return names

    def _try(self, option: _Option) -> _Attempt:
        """With the installed torch it goes on past an obstacle, so that the other packages still get mended."""
        attempt = _Attempt()
        changing = sorted(option.misfits, key=self._turn_of)
        for name in changing:  # the list grows as chosen releases displace other extensions
            self._find_a_wheel(name, option, attempt)
            if attempt.obstacles and option.new_torch:
                return attempt
            for other, status in self._extensions.items():
                if other not in changing and _is_displaced(status, attempt.wheels):
                    changing.append(other)

        staying = [status for name, status in self._extensions.items() if name not in changing]
        if self._environment.torch and not option.new_torch:
            staying.append(self._environment.torch)
        needy = [status for status in staying if self._mends_all and needed_by(status, self._environment)]
        for status in needy:
            if conflict := self._unmeetable(status):
                attempt.unmeetable.append(conflict)
            else:
                self._add([unmet.wanted for unmet in needed_by(status, self._environment)], attempt)

        packages = [option.new_torch, *attempt.packages] if option.new_torch else attempt.packages
        try:
            attempt.plan = self._dependencies.complete(
                packages, option.host if option.new_torch else None, mends_torch=self._mends_all
            )
        except ConflictError as error:
            suspects = [*attempt.wheels, *(status.name for status in needy), "torch"]
            attempt.obstacles[suspects[0]] = error.message
        return attempt

    def _add(self, requirements: Sequence[str], attempt: _Attempt) -> None:
        for addition in map(self._dependencies.addition, requirements):
            for earlier in [package for package in attempt.packages if package.name == addition.name]:
                both = SpecifierSet(earlier.specifier or "") & SpecifierSet(addition.specifier or "")
                addition = replace(addition, specifier=str(both))
                attempt.packages.remove(earlier)
            attempt.packages.append(addition)

    def _turn_of(self, name: str) -> tuple[bool, int]:
        """Those that need no index come first, since they cost nothing. Then those that limit the others' versions."""
        installed = self._environment.installed.get(name)
        if not installed:
            return True, 0
        required = set(map(name_of, installed.metadata.requires))
        return installed.origin.kind is OriginKind.INDEX, -len(required & self._extensions.keys())

    def _find_a_wheel(self, name: str, option: _Option, attempt: _Attempt) -> None:
        status, installed = self._extensions.get(name), self._environment.installed.get(name)
        mismatch = status.checked.mismatch if status and status.checked else None
        if self._mends_all and not option.new_torch and mismatch and mismatch.cuda_wheels:
            self._add(mismatch.cuda_wheels, attempt)
            return
        if installed and not installed.is_replaceable:
            attempt.obstacles[name] = "is imported from a folder that comes before the environment's own"
            return
        is_damaged = bool(status and status.is_damaged)
        if installed and is_damaged and not option.new_torch and (again := self._remedies.same_wheel(installed)):
            attempt.packages.append(again)
            return

        limits = self._dependencies.limits_on(name, changing={"torch", *option.misfits, *attempt.wheels})
        limits |= {other: wheel.metadata.wants(name) for other, wheel in attempt.wheels.items() if wheel.metadata}
        allowed = self._request.packages.get(name, SpecifierSet())
        for limit in limits.values():
            allowed &= limit
        before = installed.version if installed else None
        # For a damaged package, the same release is the smallest change.
        ranges = [allowed & f"=={before}", allowed] if is_damaged and before else [allowed]
        releases = self._releases(name, torch_index_for(option.host.torch))
        for versions in ranges:
            if wheel := releases.newest_fitting(versions, option.host).match:
                attempt.wheels[name] = wheel
                planned = releases.planned(wheel.file, before)
                if before == wheel.file.version and status and self._fits(status, option.host, not option.new_torch):
                    planned = replace(planned, reinstalls=is_damaged)  # this very build is there already
                attempt.packages.append(planned)
                self._add(wheel.added, attempt)
                return
        if releases.candidates.refusals:  # it may have the wheel, so a larger change would be a guess
            raise UnavailableError(releases.candidates.refusals[0])
        attempt.obstacles[name] = self._remedies.why_no_wheel(releases, allowed, limits, option.host)

    def _list_releases(self, name: str, torch_index: str | None) -> Releases:
        installed = self._environment.installed.get(name)
        limits, imported = WheelLimits.of(self._environment), self._atlas.wheels(name)
        return Releases(name, self._places, limits, self._progress, installed, torch_index, imported)

    def _conflict(self, name: str, nearest: _Option, failed: Mapping[_Option, _Attempt]) -> Conflict:
        obstacle, status = failed[nearest].obstacles[name], self._extensions.get(name)
        unmet = needed_by(status, self._environment) if status else []
        if unmet and name not in nearest.misfits:
            fix = f"install a release of {name} whose requirements go with this torch's"
            return Conflict((name, "torch"), f"{name} {unmet[0]}. {obstacle}", fix)
        reason = f"{name} {obstacle}"
        if not (status and self._mends_all):
            return Conflict((name, "torch"), reason)
        if status.is_damaged:
            conflict = Conflict((name, "torch"), f"{reason}, so it can't be installed again")
        else:
            conflict = _with_its_opponent(name, reason, failed, self._other_torches.why_it_stays())
        if nearest.new_torch:  # the installed torch is unusable, so there is none to build against
            return conflict
        return self._remedies.by_a_build(conflict, self._releases(name, torch_index_for(nearest.host.torch)))


def _with_its_opponent(name: str, reason: str, failed: Mapping[_Option, _Attempt], why_torch_stays: str) -> Conflict:
    """The package that stands in the way of the torch that this one fits."""
    suiting = [option for option in failed if name not in option.misfits]
    for option in suiting:
        if name not in failed[option].obstacles:
            opponent, obstacle = next(iter(failed[option].obstacles.items()))
            torches = [str(each.host.torch) for each in suiting]
            fits = describe_releases(torches) or torches[0]
            return Conflict((name, opponent), f"{reason}. As it is, it fits torch {fits}, and {opponent} {obstacle}")
    why = why_torch_stays or "As it is, it fits no torch that can be installed here"
    return Conflict((name, "torch"), f"{reason}. {why}")


def _is_displaced(status: PackageStatus, wheels: Mapping[str, JudgedWheel]) -> bool:
    """Whether a release that was chosen requires another version of it."""
    limits = [wheel.metadata.wants(status.name) for wheel in wheels.values() if wheel.metadata]
    return not all(allows(limit, status.version) for limit in limits)
