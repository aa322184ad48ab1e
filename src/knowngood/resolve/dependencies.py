"""From the chosen torch and wheels to a whole plan. uv works out what else must move with them."""

import contextlib
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from knowngood.data.cuda_wheels import is_cuda_wheel
from knowngood.diagnose.hosts import Host
from knowngood.fetch.settings import Indexes
from knowngood.fetch.uv import Uv
from knowngood.files import remove_tree
from knowngood.requirements import allows, name_of
from knowngood.resolve.plan import InstallPlan, PlannedPackage
from knowngood.resolve.target import EnvironmentState
from knowngood.versions import TorchVersion, numbers

_LAST_TORCH_FOR_NUMPY_1 = (2, 2)
_REQUIRES_TORCH = re.compile(r"(?mi)^Requires-Dist: *torch(?![\w.-]).*\n")


@dataclass(frozen=True)
class Solution:
    versions: dict[str, str]  # of the packages to install
    remove: list[str]  # CUDA wheels
    stuck_at: list[str]  # packages of which uv found no wheel in some range, and so tried other versions around


class Dependencies:
    def __init__(self, environment: EnvironmentState, indexes: Indexes) -> None:
        self._environment, self._installed = environment, environment.installed
        self._uv = Uv(indexes=indexes)

    def limits_on(self, name: str, changing: Collection[str]) -> dict[str, SpecifierSet]:
        """The versions of a package that those which stay allow, by the package that sets each limit."""
        binding = self._met_requirements(changing)
        for status in self._environment.extensions:
            if status.name not in changing:
                binding += [(status.name, unmet.requirement) for unmet in status.unmet]
        limits: dict[str, SpecifierSet] = {}
        for owner, requirement in binding:
            if name_of(requirement) == name:
                limits[owner] = limits.get(owner, SpecifierSet()) & requirement.specifier
        return limits

    def _met_requirements(self, changing: Collection[str]) -> list[tuple[str, Requirement]]:
        """The user's, and those of the packages that stay, each with its owner. A plan must break none of them."""
        met = [("your constraints file", constraint) for constraint in self._environment.constraints]
        for owner in self._installed.values():
            if owner.name in changing:
                continue
            for requirement in owner.metadata.requires:
                required = self._installed.get(name_of(requirement))
                if requirement.specifier and required and required.version:
                    if allows(requirement.specifier, required.version):
                        met.append((owner.name, requirement))
        return met

    def addition(self, requirement: str) -> PlannedPackage:
        name = name_of(requirement)
        installed = self._installed.get(name)
        before = str(installed.version) if installed and installed.version else None
        # An installer would take what is left of a package's metadata for the package.
        is_gone = bool(installed and installed.is_gone)
        specifier = str(Requirement(requirement).specifier)
        return PlannedPackage(name, None, before=before, reinstalls=is_gone, specifier=specifier)

    def try_adding(self, requirements: Sequence[str], changing: Collection[str]) -> None:
        """Raises ConflictError where they can't be installed beside the packages that stay."""
        gone = [package.name for package in map(self.addition, requirements) if package.reinstalls]
        self._resolve(requirements, self._constraints(changing), absent=gone)

    def complete(self, chosen: Sequence[PlannedPackage], new_torch: Host | None, mends_torch: bool) -> InstallPlan:
        """Raises ConflictError. `mends_torch` asks for the CUDA wheels that the installed torch has lost."""
        packages = [*chosen, *self._older_numpy(new_torch)]
        changing = {package.name for package in packages if package.version}
        cuda_wheels = self._cuda_wheels_to_replace(new_torch, changing) if new_torch or mends_torch else []
        keep = [] if new_torch else self._installed_torch()
        plan = InstallPlan(keep=keep, search_path=self._environment.search_path if mends_torch else None)
        torch = self._environment.torch
        lacks_cuda_wheels = mends_torch and bool(torch and torch.loads is False)
        if not (packages or cuda_wheels or lacks_cuda_wheels):
            return plan

        wanted = [*(package.requirement for package in packages), *keep]
        absent = [*(package.name for package in packages if package.reinstalls), *cuda_wheels]
        constraints = self._constraints({*changing, *absent})
        versions, from_source = self._resolve(wanted, constraints, absent)
        if versions and constraints:
            unconstrained, _ = self._resolve(wanted, [], absent)
            packages += self._pins(versions, unconstrained)
        for name, version in versions.items():
            if name in cuda_wheels or (lacks_cuda_wheels and not new_torch and is_cuda_wheel(name)):
                packages.append(replace(self._pin(name, version), reinstalls=name in cuda_wheels))
        by_name = {package.name: _with_its_version(package, versions) for package in packages}
        remove = [name for name in cuda_wheels if name not in versions]
        return replace(plan, packages=list(by_name.values()), remove=remove, versions=versions, from_source=from_source)

    def with_additions(
        self, requirements: Sequence[str], limits: Sequence[str], changing: Collection[str], links: Path, host: Host
    ) -> Solution:
        """For `install`. Raises ConflictError.

        `changing` are taken as absent, and `links` is a folder of placeholders for what we have chosen ourselves.
        """
        keeps_torch = "torch" not in changing
        cuda_wheels = [] if keeps_torch else self._cuda_wheels_to_replace(host, changing)
        absent = {*changing, *cuda_wheels}
        constraints = [*self._constraints(absent), *limits]
        requirements = list(requirements)
        with self._metadata_folder(absent) as folder:
            if keeps_torch and host.torch:
                requirements.append(_keep_torch(host.torch, folder))
                constraints = [text for text in constraints if name_of(text) != "torch"]
            elif not keeps_torch:
                requirements += [package.requirement for package in self._older_numpy(host)]
            uv = replace(self._uv, links=links)
            versions, stuck_at = uv.would_add(requirements, constraints, folder, self._environment.python.executable)
        return Solution(versions, [name for name in cuda_wheels if name not in versions], stuck_at)

    def _installed_torch(self) -> list[str]:
        torch = self._installed.get("torch")
        return [f"torch=={torch.version}"] if torch and torch.version else []

    def _pin(self, name: str, version: str) -> PlannedPackage:
        return replace(self.addition(name), version=version, specifier=None)

    def _pins(self, constrained: Mapping[str, str], unconstrained: Mapping[str, str]) -> list[PlannedPackage]:
        """An installer ignores what the other packages require, so the plan names each version that they decide."""
        pins = []
        for name in sorted({*constrained, *unconstrained}):
            installed = self._installed.get(name)
            current = str(installed.version) if installed and installed.version else None
            version = constrained.get(name, current)
            if version and version != unconstrained.get(name, current) and not _is_an_address(version):
                pins.append(self._pin(name, version))
        return pins

    def _older_numpy(self, new_torch: Host | None) -> list[PlannedPackage]:
        numpy = self._installed.get("numpy")
        if not (numpy and new_torch and new_torch.torch):
            return []
        if new_torch.torch.numbers[:2] <= _LAST_TORCH_FOR_NUMPY_1 and numbers(str(numpy.version)) >= (2,):
            return [self.addition("numpy<2")]
        return []

    def _cuda_wheels_to_replace(self, new_torch: Host | None, changing: Collection[str]) -> list[str]:
        """Wheels for two CUDAs write the same files, and removing either deletes those files for both."""
        wheels = self._environment.cuda_wheels
        # These stay, although their files become those of torch's wheels.
        required_by_others: set[str] = set()
        for owner, required in wheels.required_by.items():
            if owner != "torch" and owner not in changing:
                required_by_others.update(required)

        names = set(wheels.spoiled)
        required_by_torch = set(wheels.required_by.get("torch", ()))
        if new_torch:
            names.update(wheels.changed)
            old_cuda = self._environment.host.cuda
            if old_cuda and new_torch.cuda and old_cuda.major != new_torch.cuda.major:
                names.update(required_by_torch - required_by_others)
        staying = required_by_others if new_torch else required_by_others | required_by_torch
        for name in sorted(names):
            names.update(set(wheels.sharing_files.get(name, ())) - staying)
        return sorted(names & self._installed.keys())

    def _constraints(self, changing: Collection[str]) -> list[str]:
        changing = set(changing)
        if "torch" in changing:  # NVIDIA's wheels follow it
            changing.update(filter(is_cuda_wheel, self._installed))
        return [f"{requirement.name}{requirement.specifier}" for _, requirement in self._met_requirements(changing)]

    def _resolve(
        self, requirements: Sequence[str], constraints: Sequence[str], absent: Collection[str]
    ) -> tuple[dict[str, str], list[str]]:
        with self._metadata_folder(absent) as folder:
            return self._uv.would_install(requirements, constraints, folder, self._environment.python.executable)

    @contextlib.contextmanager
    def _metadata_folder(self, absent: Collection[str]) -> Iterator[Path]:
        """A folder that holds only the environment's metadata, since uv leaves a lock file where it looks."""
        with tempfile.TemporaryDirectory() as folder:
            for name, package in self._installed.items():
                if name not in absent and package.version:
                    _write_metadata(Path(folder), name, str(package.version), package.metadata_text)
            yield Path(folder)


def _write_metadata(folder: Path, name: str, version: str, metadata: str) -> None:
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(_with_its_format(metadata))


def _keep_torch(torch: TorchVersion, folder: Path) -> str:
    """Returns the requirement that holds it in place.

    uv sees a torch that requires nothing, so it leaves alone what the user has put around it. A nightly or a vendor's
    build counts as the release with its number, and the installed packages' own pins on it are not judged again.
    """
    version = str(torch) if torch.is_official_release else ".".join(map(str, torch.numbers[:3]))
    for info in folder.glob("torch-*.dist-info"):
        remove_tree(info)
    for metadata in folder.glob("*/METADATA"):
        metadata.write_text(_REQUIRES_TORCH.sub("", metadata.read_text()))
    _write_metadata(folder, "torch", version, f"Name: torch\nVersion: {version}")
    return f"torch=={version}"


def _is_an_address(version: str) -> bool:
    """uv prints that in place of the version of a wheel that is named by its address."""
    return "/" in version


def _with_its_version(package: PlannedPackage, versions: Mapping[str, str]) -> PlannedPackage:
    return package if package.version else replace(package, version=versions.get(package.name))


def _with_its_format(metadata: str) -> str:
    if "Metadata-Version:" in metadata:
        return f"{metadata}\n"
    return f"Metadata-Version: 2.1\n{metadata}\n"
