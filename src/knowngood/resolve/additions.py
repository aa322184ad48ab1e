"""Adding packages beside one torch. uv picks the versions, and we step in wherever it can't see whether a wheel fits.

uv never sees an sdist, whose code it would run. What we choose reaches it as a placeholder: an empty wheel that has
only the requirements.
"""

import re
import tempfile
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from email.parser import HeaderParser
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood.binary import fatbin
from knowngood.diagnose.hosts import Host
from knowngood.fetch import uv, wheel_parts
from knowngood.fetch.uv_errors import ConflictError
from knowngood.requirements import allows, allows_python, name_of, range_for
from knowngood.resolve.choices import Chooser
from knowngood.resolve.conflicts import Conflict
from knowngood.resolve.dependencies import Dependencies, Solution
from knowngood.resolve.plan import InstallPlan, OriginKind, PlannedPackage
from knowngood.resolve.request import InstallRequest, NeedsTorchError, UnsatisfiableError
from knowngood.resolve.target import EnvironmentState

_LABEL = "knowngood"  # with it, a placeholder outranks the index's wheel of its release
_MOST_ROUNDS = 40
_ON_TORCH = re.compile(r"(?i)\s*torch(?![\w.-])")


def requirements_of(package: PlannedPackage) -> list[str]:
    """As its metadata has them, for a package with a `wheel` or a `source`."""
    if package.source:
        return list(package.source.requires)
    assert package.wheel
    declared = HeaderParser().parsestr(wheel_parts.metadata_of(package.wheel)).get_all("Requires-Dist", [])
    return [*declared, *package.added]


def _shown_version(package: PlannedPackage) -> Version:
    version = Version(str(package.version))
    return version if version.local else Version(f"{version}+{_LABEL}")


def _write_placeholder(package: PlannedPackage, folder: Path, is_judged: bool) -> str:
    # A dependency at an address is given to us apart, and a judged wheel is known to fit the torch.
    requires = [re.sub(r"\s*@\s*\S+", "", text) for text in requirements_of(package)]
    if is_judged and package.wheel:
        requires = [text for text in requires if not _ON_TORCH.match(text)]
    return uv.placeholder(package.name, str(_shown_version(package)), folder, requires)


class Additions:
    """One try. `base` has what is decided already: another torch, or the wheels that mend the environment."""

    def __init__(
        self,
        request: InstallRequest,
        environment: EnvironmentState,
        chooser: Chooser,
        dependencies: Dependencies,
        host: Host,
        base: InstallPlan,
    ) -> None:
        self._request, self._environment, self._host, self._base = request, environment, host, base
        self._chooser, self._dependencies, self._installed = chooser, dependencies, environment.installed
        self._given = {given.package.name: given for given in request.given}
        self._decided = {package.name: package for package in base.wheels}
        self._to_refit = list(dict.fromkeys([*(package.name for package in base.builds), *self._misfits()]))

        self._chosen: dict[tuple[str, Version], PlannedPackage] = {}  # by the version that uv sees
        self._left_to_uv: set[tuple[str, str]] = set()  # a name and a version
        self._offered: set[str] = set()  # uv sees each of their sdists, without its requirements
        self._limits: dict[str, SpecifierSet] = {}  # that keep uv from the wheels which we have ruled out
        self._to_build: set[str] = set()  # since their wheels that fit are too old for another package

    def plan(self) -> InstallPlan:
        """Raises UnsatisfiableError, or NeedsTorchError."""
        wanted = [name for name in self._changing if name not in (*self._given, *self._decided, "torch")]
        with ThreadPoolExecutor(8) as pool:  # each asks an index
            list(pool.map(lambda name: self._chooser.releases(name, self._host), wanted))
        for name in wanted:
            self._choose(name, self._allowed(name))
        first_conflict = None
        for _ in range(_MOST_ROUNDS):
            try:
                solution = self._resolve()
            except ConflictError as error:
                if not error.lacking_wheels:
                    first_conflict = first_conflict or error
                if not self._widen(error):
                    raise self._unsatisfiable(first_conflict or error) from None
                continue
            if "torch" in solution.versions and not self._host.torch:
                raise NeedsTorchError
            if not self._offers_sdists_of(solution.stuck_at) and self._accepts(solution.versions):
                return self._plan_of(solution.versions, solution.remove)
        endless = ConflictError(f"no plan was found within {_MOST_ROUNDS} tries")
        raise self._unsatisfiable(first_conflict or endless)

    def _misfits(self) -> Iterator[str]:
        """The extensions that must change: broken ones that are asked for, and those that a new torch would break."""
        yield from sorted(self._request.unfit)
        statuses = {status.name: status for status in self._environment.extensions}
        for name in map(name_of, self._request.requirements):
            if name in self._installed and self._host.cuda and self._chooser.must_hold_gpu_code(name):
                checked = statuses[name].checked if name in statuses else None
                if not (checked and any(map(fatbin.kernel_targets, checked.examined.package.binaries))):
                    yield name  # pip built it without CUDA, or took a wheel that has no kernels
        for status in statuses.values():
            if status.name in self._decided:
                continue
            if status.name in self._request.names and (status.loads is False or status.misses_the_gpu):
                yield status.name
            elif "torch" in self._decided and status.checked and not (status.is_faulty or self._request.mending):
                package = status.checked.examined.package
                assert self._host.torch
                if not (package.metadata.admits(self._host.torch) and self._host.examine(package).suits_torch):
                    yield status.name

    def _allowed(self, name: str) -> SpecifierSet:
        allowed = range_for(name, [*self._request.requirements, *self._request.constraints])
        for limit in self._dependencies.limits_on(name, self._changing).values():
            allowed &= limit
        for package in self._base.builds:
            if package.name == name and package.version:  # a rebuild keeps its release
                allowed &= f"=={package.version}"
        return allowed

    @property
    def _changing(self) -> list[str]:
        upgraded = [name for name in self._request.names if self._request.upgrades and name != "torch"]
        return list(dict.fromkeys([*self._lacking, *upgraded]))

    @property
    def _lacking(self) -> list[str]:
        """What is asked for and is not there as it should be."""
        names = [*self._given, *self._to_refit, *self._base.remove]
        names += [name for name, package in self._decided.items() if package.version or package.reinstalls]
        for name in map(name_of, self._request.requirements):
            installed = self._installed.get(name)
            allowed = range_for(name, [*self._request.requirements, *self._request.constraints])
            is_there = installed and not installed.is_gone and allows(allowed, str(installed.version))
            if not is_there and name != "torch":
                names.append(name)
        return [name for name in dict.fromkeys(names) if name not in self._base.remove]

    def _choose(self, name: str, allowed: SpecifierSet) -> PlannedPackage | None:
        package = self._chooser.choose(name, allowed, self._host, self._request, name in self._to_build)
        if package:
            self._require_its_python(package)
            self._chosen[name, _shown_version(package)] = package
            self._limit(name, f"<={_shown_version(package).public}")
        return package

    def _limit(self, name: str, clause: str) -> None:
        self._limits[name] = self._limits.get(name, SpecifierSet()) & clause

    def _require_its_python(self, package: PlannedPackage) -> None:
        python = self._environment.python
        if package.source and not allows_python(package.source.python, python.release):
            reason = f"{package.name} {package.version} requires Python {package.source.python}, not {python.release}"
            raise UnsatisfiableError(Conflict((package.name, "python"), reason))

    def _resolve(self) -> Solution:
        request = self._request
        requirements = [str(each) for each in request.requirements if name_of(each) != "torch"]
        requirements += self._to_refit
        limits = [f"{name}{limit}" for name, limit in self._limits.items()]
        limits += [f"{each.name}{each.specifier}" for each in request.constraints]
        changing = {*self._changing, *self._base.remove}
        for name, installed in self._installed.items():
            if name not in changing and installed.origin.kind is not OriginKind.INDEX and installed.version:
                limits.append(f"{name}=={installed.version}")  # no index's package may replace it

        with tempfile.TemporaryDirectory() as links, tempfile.TemporaryDirectory() as direct:
            for name in self._offered:
                for version in self._chooser.sdist_versions(name, self._host, request):
                    if (name, Version(f"{version.public}+{_LABEL}")) not in self._chosen:
                        uv.placeholder(name, str(version), Path(links))
            for package in self._chosen.values():
                _write_placeholder(package, Path(links), is_judged=True)
            for package in self._decided.values():
                if package.wheel:
                    requirements.append(_write_placeholder(package, Path(direct), is_judged=True))
                else:
                    requirements.append(package.requirement)
            for name, given in self._given.items():
                self._require_its_python(given.package)
                address = _write_placeholder(given.package, Path(direct), is_judged=False).partition(" @ ")[2]
                requirements.append(f"{name}[{','.join(sorted(given.extras))}] @ {address}")
            return self._dependencies.with_additions(requirements, limits, changing, Path(links), self._host)

    def _accepts(self, versions: dict[str, str]) -> bool:
        """Looks at each of uv's picks, and returns False if any of them gave way to a choice of ours."""
        accepts = True
        for name, version in versions.items():
            if name in (*self._given, *self._decided) or not self._needs_a_look(name, version):
                continue
            picked = Version(version)
            known = set(self._chosen)
            package = self._choose(name, self._allowed(name) & self._limits.get(name, "") & f"<={picked.public}")
            if not package:
                self._left_to_uv.add((name, version))
                continue
            accepts = False
            if (name, _shown_version(package)) in known and _shown_version(package).public == picked.public:
                self._limit(name, f"!={picked}")  # uv prefers a build of this release that we have passed over
        return accepts

    def _needs_a_look(self, name: str, version: str) -> bool:
        if (name, Version(version)) in self._chosen or (name, version) in self._left_to_uv:
            return False
        is_suspect = self._chooser.is_known(name) or name in self._request.extensions or name in self._limits
        # The default index may have a namesake of what is installed.
        return name != "torch" and (is_suspect or name in self._offered or name in self._installed)

    def _offers_sdists_of(self, names: Collection[str]) -> bool:
        """Whether uv now sees any that it did not."""
        unoffered = set(map(name_of, names)) - self._offered - {"torch", *self._given}
        having = {name for name in unoffered if self._chooser.sdist_versions(name, self._host, self._request)}
        self._offered |= having
        return bool(having)

    def _widen(self, error: ConflictError) -> bool:
        """Gives uv more to choose from. False if there is nothing more."""
        if self._offers_sdists_of(error.lacking_wheels):
            return True
        mentioned = [name for name in _names_in(error) if self._chooser.is_known(name)]
        for name in mentioned:
            is_ours = name in (*self._limits, *self._given, *self._decided) or name in self._installed
            if not is_ours and self._choose(name, self._allowed(name)):
                return True
        for (name, _), package in list(self._chosen.items()):
            may_build = name not in self._to_build and self._chooser.may_build(name, self._host)
            if package.wheel and name in _names_in(error) and may_build:
                self._to_build.add(name)
                del self._limits[name]
                self._choose(name, self._allowed(name))
                return True
        return False

    def _plan_of(self, versions: dict[str, str], remove: list[str]) -> InstallPlan:
        planned = []
        for name, version in versions.items():
            if name in self._given:
                package = self._given[name].package
            elif name in self._decided:
                package = replace(self._decided[name], version=self._decided[name].version or version, specifier=None)
            else:
                package = self._chosen.get((name, Version(version))) or PlannedPackage(name, version)
            installed = self._installed.get(name)
            was_only_upgraded = name in self._changing and name not in self._lacking
            if was_only_upgraded and installed and installed.version:
                if installed.version.public == Version(version).public:
                    continue
            if installed and not installed.is_replaceable:
                reason = f"{name} is imported from a folder that comes before the environment's own"
                raise UnsatisfiableError(Conflict((name, "PYTHONPATH"), reason, "take that folder off the path"))
            planned.append(replace(package, before=str(installed.version) if installed else None))
        return InstallPlan(planned, remove=[*remove, *(name for name in self._base.remove if name not in versions)])

    def _unsatisfiable(self, error: ConflictError) -> UnsatisfiableError:
        names = _names_in(error)
        asked = [name for name in names if name in (*self._request.names, *self._to_refit) and name != "torch"]
        reason = re.sub(r".*?(Because |because )", "because ", error.message, count=1).replace(f"+{_LABEL}", "")
        reason = re.split(r"(?<=\.) (?=hint:)", reason)[0].replace("you require", "this request needs")
        owners = []
        for name in names:
            for owner, limit in self._limits_of_those_that_stay(name, self._changing).items():
                owners.append(owner)
                reason += f" {owner} requires {name}{limit}."
        sides = list(dict.fromkeys([*asked, *owners]))
        if "torch" in names:
            sides.insert(1, "torch")
        sides += [name for name in [*names, "the index", "python"] if name not in sides and self._is_a_side(name)]
        conflict = Conflict((sides[0], sides[1]), f"{sides[0]} does not go with {sides[1]}, {reason}")
        return UnsatisfiableError(conflict, sides)

    def _limits_of_those_that_stay(self, name: str, changing: Collection[str]) -> dict[str, SpecifierSet]:
        if name == "torch" and "torch" not in changing:
            return {}
        return self._dependencies.limits_on(name, changing)

    def _is_a_side(self, name: str) -> bool:
        return name in self._installed or name in ("the index", "python")


def _names_in(error: ConflictError) -> list[str]:
    """Each word of uv's reasoning that may be a package's name."""
    reasoning = error.message.partition("could not be resolved:")[2]
    return list(dict.fromkeys(re.findall(r"[a-z][a-z0-9-]*[a-z0-9]", reasoning)))
