"""From what the user typed to the resolver's request, which grows with what the builds and the proof teach."""

import os
from collections.abc import Sequence
from dataclasses import replace
from email.parser import HeaderParser
from pathlib import Path

from packaging.requirements import Requirement

from knowngood.causes import Cause
from knowngood.data import packages
from knowngood.environment.checkup import Checkup
from knowngood.environment.environment import Environment
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch.logins import hide_logins
from knowngood.fetch.wheel_parts import metadata_of
from knowngood.finding import Finding
from knowngood.install.arguments import Wishes
from knowngood.install.atlas_port import lacks_the_atlas_port
from knowngood.install.destination import Gpus
from knowngood.install.outcome import CannotInstallError, wrong_hash
from knowngood.install.projects import Projects
from knowngood.install.proving import InstallProof, gpus_without_code
from knowngood.messages import Interpreter
from knowngood.progress import Progress
from knowngood.requirements import allows_python, applicable, applicable_without_markers, name_of
from knowngood.resolve.additions import requirements_of
from knowngood.resolve.commands import set_search_path
from knowngood.resolve.conflicts import Conflict
from knowngood.resolve.installation import InstallResolver
from knowngood.resolve.plan import InstallPlan, PlannedPackage
from knowngood.resolve.request import GivenPackage, InstallRequest
from knowngood.results.atlas import Atlas
from knowngood.scaffold.module_names import WELL_KNOWN
from knowngood.versions import minor_of

_OFTEN_UNDECLARED = WELL_KNOWN | {"setuptools": "setuptools", "pkg_resources": "setuptools<80", "torch": "torch"}
_OFTEN_UNDECLARED["torchvision"] = "torchvision"


def require_changeable(python: Interpreter, site: Path, breaks_system_packages: bool, is_dry_run: bool) -> None:
    venv = "make a virtual environment, and install into that:\n  python3 -m venv .venv"
    is_allowed = os.environ.get("PIP_BREAK_SYSTEM_PACKAGES", "").lower() in ("1", "true", "yes", "on")
    if python.is_managed and not (breaks_system_packages or is_allowed):
        message = f"{python.executable} is externally managed: its packages are the system's to change"
        raise CannotInstallError.of(Cause.UNAVAILABLE, message, f"{venv}\nOr pass --break-system-packages")
    nearest = next(folder for folder in [site, *site.parents] if folder.exists())
    if not (is_dry_run or os.access(nearest, os.W_OK)):
        raise CannotInstallError.of(Cause.UNAVAILABLE, f"{site} can't be written to", venv)


class InstallPlanner:
    def __init__(
        self, wishes: Wishes, environment: Environment, gpus: Gpus, projects: Projects, atlas: Atlas, progress: Progress
    ) -> None:
        self._environment, self._gpus, self._projects, self._progress = environment, gpus, projects, progress
        self._python, self._atlas = environment.python.release, atlas
        hide_logins([*wishes.extra_indexes, *wishes.find_links])
        self._locations = [each for each in wishes.locations if self._applies(each.marker)]
        self._by_name = applicable_without_markers(wishes.requirements, self._python)
        constraints = applicable_without_markers(wishes.constraints, self._python)
        self._request = InstallRequest(self._by_name, (), constraints, wishes.hashes)
        self._request = replace(self._request, upgrades=wishes.upgrades)
        self._resolver: InstallResolver | None = None
        self._mended: list[str] = []
        self.hashes = wishes.hashes
        self.given: list[str] = []
        self.asked: list[str] = []

    def _applies(self, marker: str) -> bool:
        return not marker or bool(applicable([f"any; {marker}"], self._python))

    def ask(self, typed: Sequence[str], names_torch: bool, trusted: Sequence[str]) -> None:
        self._request = replace(self._request, typed=typed, may_move_torch=names_torch, trusted=trusted)

    def mend(self, checkup: Checkup) -> None:
        """Raises where the check's plan would leave something broken."""
        resolved = checkup.resolved
        if resolved.failure:
            raise UnavailableError(resolved.failure)
        findings = [_finding_of(conflict) for conflict in resolved.conflicts if not conflict.build]
        for status in checkup.packages:
            if status.name in resolved.beyond_installers and status.is_faulty:
                findings += [finding.plain() for finding in status.findings]
        if resolved.plan.search_path is not None:
            fix = f"run this in your shell, and then mend again:\n  {set_search_path(resolved.plan.search_path)}"
            findings.append(Finding.of(Cause.CUDA_LIBRARY_SKEW, "LD_LIBRARY_PATH hides torch's own libraries", fix=fix))
        if findings:
            raise CannotInstallError(*findings)
        self._request = replace(self._request, mending=resolved.plan)
        self._mended = [status.name for status in checkup.packages if status.is_faulty or status.misses_the_gpu]

    def plan(self) -> InstallPlan:
        given = self._given_packages()
        request = replace(self._request, given=given, unfit=frozenset(filter(self._is_unfit, self._request.names)))
        self.given = [each.package.name for each in given]
        self.asked = list(dict.fromkeys([*map(name_of, self._by_name), *self.given, *self._mended]))
        if request.mending is not None and not request.mending:
            return InstallPlan()
        self._progress.update("the plan", "resolving")
        resolved = self._the_resolver().resolve(request)
        self._progress.finish("the plan", "not found" if resolved.conflicts else "found")
        if resolved.conflicts:
            raise CannotInstallError(*map(_finding_of, resolved.conflicts))
        if self._adds_undeclared_needs(resolved.plan):
            return self.plan()
        if torch := resolved.plan.new_torch:  # the resolver takes a pinned one whatever its GPUs
            self._gpus.require_code_in(torch)
        for package in resolved.plan.builds:  # uv holds the wheels to theirs
            hashes = self.hashes.get(package.name)
            if hashes and package.source and package.source.sha256 not in hashes:
                raise wrong_hash(package.name)
        return resolved.plan

    def _adds_undeclared_needs(self, plan: InstallPlan) -> bool:
        """Before anything is built, and so for a dry run too."""
        before = self._request
        for package in plan.packages:
            for need in packages.named(package.name).undeclared_needs(str(package.version)):
                self._add(need, f"{package.name} needs {need} and does not declare it, so that is added")
        return self._request != before

    def _add(self, requirement: str, note: str) -> None:
        if requirement not in map(str, self._request.requirements):
            self._progress.note(note)
            self._request = replace(self._request, requirements=[*self._request.requirements, Requirement(requirement)])

    def _is_unfit(self, name: str) -> bool:
        """Whether what is installed lacks a part, the atlas's port, or code for a GPU that was named."""
        distribution = self._environment.distributions.get(name)
        if not distribution or name == "torch":
            return False
        status = next((status for status in self._environment.packages if status.name == name), None)
        lacks_a_gpu = status and self._gpus.are_named and gpus_without_code(status, self._gpus.capabilities)
        lacks_a_port = lacks_the_atlas_port(distribution, self._environment.host.torch, self._atlas)
        return bool(lacks_a_gpu or lacks_a_port or distribution.lost_init_files)

    def _the_resolver(self) -> InstallResolver:
        if not self._resolver:
            state = self._environment.state()
            self._gpus.say_if_guessed(self._progress)
            if state.target.torch and not self._request.may_move_torch:
                self._gpus.say_if_missed_by(state.target.torch, self._progress)
            first, *others = self._gpus.capabilities
            is_for_the_cpu = state.target.torch and state.target.torch.is_cpu and not self._request.may_move_torch
            if not is_for_the_cpu:
                state = replace(state, target=replace(state.target, gpu=first, other_gpus=tuple(others)))
            places = self._environment.places
            self._resolver = InstallResolver(state, places, self._atlas, self._projects, self._progress)
        return self._resolver

    def _given_packages(self) -> list[GivenPackage]:
        """With those that they require by an address."""
        given: dict[str, GivenPackage] = {}
        locations = list(self._locations)
        for number, location in enumerate(locations):  # the list grows
            for package in self._projects.packages_at(location):
                if package.name in given:
                    self._require_one_origin(given[package.name].package, package, number < len(self._locations))
                    continue
                self._require_its_python(package)
                if location.hashes:
                    self.hashes[package.name] = list(location.hashes)
                given[package.name] = GivenPackage(package, location.extras)
                more = Wishes()
                for extra in ["", *location.extras]:
                    for requirement in applicable(requirements_of(package), self._python, extra):
                        more.add_requirement(requirement)
                locations += [replace(each, marker="") for each in more.locations if each.name not in given]
        return list(given.values())

    def _require_one_origin(self, first: PlannedPackage, second: PlannedPackage, is_typed: bool) -> None:
        if is_typed and first.origin.address != second.origin.address:
            places = f"{first.origin.address} and {second.origin.address}"
            raise UsageError(f"both {places} hold a package named {first.name}", "name only the one that you mean")

    def _require_its_python(self, package: PlannedPackage) -> None:
        python = minor_of(self._python)
        if package.wheel and not package.wheel.suits(python):
            message = f"{package.wheel.filename} is no wheel for Python {python} on this platform"
            raise CannotInstallError.of(Cause.PYTHON_ABI, message, "take the wheel for your Python, or its source")
        allowed = HeaderParser().parsestr(metadata_of(package.wheel))["Requires-Python"] if package.wheel else None
        if allowed and not allows_python(allowed, self._python):
            message = f"{package.name} {package.version} requires Python {allowed}, not {self._python}"
            raise CannotInstallError.of(Cause.NO_MATCHING_WHEEL, message, "take a release for your Python")

    def learn_from(self, proof: InstallProof, plan: InstallPlan, trial: Environment) -> bool:
        """Whether another plan may pass where this one failed."""
        before = self._request
        for name, module in proof.missing_modules.items():
            if wanted := _OFTEN_UNDECLARED.get(module):
                self._add(wanted, f"{name} imports {module} and does not declare it, so {wanted} is added")
        for name, wanted in proof.missing_cuda_wheels.items():
            self._add(wanted, f"{name} needs {wanted} and does not declare it, so that is added")

        request = self._request
        extensions = {status.name for status in trial.packages}
        for package in plan.wheels:
            if package.name not in proof.failures or package.name in proof.missing_modules | proof.missing_cuda_wheels:
                continue
            if package.supplier and package.wheel:
                reason = proof.failures[package.name][0].message
                self._progress.note(f"the wheel of {package.supplier.name} is passed over: {reason}")
                request = replace(request, refused=request.refused | {package.wheel.filename})
            elif not package.wheel and package.name in extensions - request.extensions:
                self._progress.note(f"{proof.failures[package.name][0].message}; looking for another release")
                request = replace(request, extensions=request.extensions | {package.name})
        self._request = request
        return request != before


def _finding_of(conflict: Conflict) -> Finding:
    cause = Cause.NO_MATCHING_WHEEL if conflict.packages[1] in ("the index", "python") else Cause.PACKAGE_VERSION_SKEW
    return Finding.of(cause, conflict.reason, fix=conflict.fix or "no other release or torch that was tried would work")
