"""Which builds of torch the indexes have, and which of them a cell gets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from packaging.version import Version

from knowngood.config.load import Project
from knowngood.config.schema import unless_off
from knowngood.config.values import LATEST, newest_of, select_versions
from knowngood.data import facts
from knowngood.errors import UnavailableError
from knowngood.fetch import index
from knowngood.layers import torch as torch_layer
from knowngood.plan.lock import Lock
from knowngood.versions import NIGHTLY, CudaVersion, TorchVersion, numbers

# A night's wheels appear one by one, and some never do.
_RECENT_NIGHTS = 3
_FIX = "check `torch_index`"


@dataclass(frozen=True)
class TorchBuild:
    version: TorchVersion
    pythons: tuple[str, ...]
    from_torch_index: bool = False


class TorchBuilds:
    def __init__(self, project: Project, lock: Lock) -> None:
        self._project, self._lock, self._index = project, lock, unless_off(project.config.torch_index)

    def releases(self, label: str) -> set[str]:
        """Those that have a build with this label, or without one, all of the default index."""
        releases = {file.version.public for file in _default_files() if not (file.yanked or file.version.is_prerelease)}
        if not label:
            return releases
        cuda = CudaVersion.from_label(label)
        others = self._listed(TorchVersion("", label), lambda torch: torch.build == label and not torch.is_prerelease)
        fitting = {release for release in releases if facts.default_torch_cuda(release) == cuda}
        return fitting | {file.version.public for file in others}

    def usual_cuda(self, torch: TorchVersion) -> CudaVersion:
        """The CUDA to choose a toolkit by, for a matrix that names none."""
        if torch.cuda:
            return torch.cuda
        if torch.is_vendors:
            message = f"torch {torch} does not say which CUDA it was built for"
            raise self._project.error(["matrix", "torch"], message, "add a `cuda` axis")
        release = select_versions(LATEST, self.releases(""))[0] if torch.is_prerelease else torch.release
        cuda = self._required_default(release).version.cuda
        assert cuda
        return cuda

    def fitting(self, torch: TorchVersion, cuda: CudaVersion) -> TorchBuild | None:
        """The build that a value names, or that fits the toolkit. None where no build has its CUDA major."""
        if torch.is_vendors:
            return self._vendors(torch)
        builds = self._candidates(torch, cuda)
        if torch.build:
            named = next((build for build in builds if build.version.build == torch.build), None)
            if not named:
                raise self._lacking(torch)
            return named
        distances = {
            build: (abs(its.minor - cuda.minor), its)
            for build in builds
            if (its := build.version.cuda) and its.major == cuda.major
        }
        return min(distances, key=distances.__getitem__, default=None)

    def _candidates(self, torch: TorchVersion, cuda: CudaVersion) -> list[TorchBuild]:
        """`torch_index` is asked only where the default index's build will not do."""
        label = torch.build or cuda.label
        if torch.is_prerelease:
            builds = self._nightlies(label) if torch.release == NIGHTLY else self._others(torch.release, label)
            if not builds and (default := not torch.is_nightly and self._default(torch.release)):
                return [default]
            if not builds:
                raise self._lacking(torch)
            return builds
        default = self._default(torch.release) if torch.build else self._required_default(torch.release)
        if default and (its := default.version.cuda):
            will_do = its == torch.cuda if torch.build else its.major == cuda.major
            if will_do:
                return [default]
        return self._others(torch.release, label)

    def _lacking(self, torch: TorchVersion) -> UnavailableError:
        where = "`torch_index` lacks it" if self._index else "`torch_index` is none"
        return UnavailableError(f"torch {torch} is not the default index's build, and {where}", _FIX)

    def _default(self, release: str) -> TorchBuild | None:
        def find() -> dict[str, str]:
            pythons = _pythons_of(file for file in _default_files() if file.version.public == release)
            if not pythons:
                return {}
            cuda = facts.default_torch_cuda(release) or _cuda_from_dependencies(release, pythons[-1])
            return {"cuda": str(cuda), "pythons": " ".join(pythons)}

        found = self._lock.answer(f"default build of torch {release}", find)
        if not found:
            return None
        return TorchBuild(
            TorchVersion(release).built_for(CudaVersion.parse(found["cuda"])), (*found["pythons"].split(),)
        )

    def _required_default(self, release: str) -> TorchBuild:
        if default := self._default(release):
            return default
        raise self._project.error(
            ["matrix", "torch"], f"the index has no torch {release}", newest_of(self.releases(""))
        )

    def _listed(self, like: TorchVersion, fits: Callable[[TorchVersion], bool]) -> list[index.IndexFile]:
        return torch_layer.listed_wheels(self._index, like, fits) if self._index else []

    def _others(self, release: str, near: str) -> list[TorchBuild]:
        def find() -> dict[str, str]:
            files = self._listed(
                TorchVersion(release, near), lambda torch: torch.release == release and bool(torch.cuda)
            )
            return {label: " ".join(_pythons_of(its)) for label, its in _by_label(files).items()}

        found = self._lock.answer(f"other builds of torch {release} near {near}", find) if self._index else {}
        return [TorchBuild(TorchVersion(release, label), (*pythons.split(),), True) for label, pythons in found.items()]

    def _nightlies(self, near: str) -> list[TorchBuild]:
        """The newest of each CUDA that is still being built."""

        def find() -> dict[str, str]:
            files = self._listed(TorchVersion(NIGHTLY, near), lambda torch: torch.is_nightly and bool(torch.cuda))
            coming = max((file.version.release for file in files), default=None)
            current = _by_label(file for file in files if file.version.release == coming)
            return dict(_fullest_recent_night(its) for its in current.values())

        found = self._lock.answer(f"nightly builds of torch near {near}", find) if self._index else {}
        return [
            TorchBuild(TorchVersion.parse(version), (*pythons.split(),), True) for version, pythons in found.items()
        ]

    def _vendors(self, torch: TorchVersion) -> TorchBuild:
        def find() -> str:
            if self._index and (pythons := _pythons_of(torch_layer.wheels_of(self._index, torch))):
                return " ".join(pythons)
            fix = "name the vendor's index in `torch_index`, or use `system` where this torch is installed"
            raise UnavailableError(self._lacking(torch).message, fix)

        return TorchBuild(torch, (*self._lock.answer(f"pythons of torch {torch}", find).split(),), True)


def _pythons_of(files: Iterable[index.IndexFile]) -> list[str]:
    return sorted({python for file in files for python in file.pythons}, key=numbers)


def _by_label(files: Iterable[index.IndexFile]) -> dict[str, list[index.IndexFile]]:
    grouped: dict[str, list[index.IndexFile]] = {}
    for file in files:
        grouped.setdefault(str(file.version.local), []).append(file)
    return dict(sorted(grouped.items()))


def _fullest_recent_night(files: list[index.IndexFile]) -> tuple[str, str]:
    """Its version, and its Pythons."""

    def pythons(night: Version) -> list[str]:
        return _pythons_of(file for file in files if file.version == night)

    recent = sorted({file.version for file in files}, reverse=True)[:_RECENT_NIGHTS]
    fullest = max(recent, key=lambda night: len(pythons(night)))
    return str(fullest), " ".join(pythons(fullest))


def _default_files() -> list[index.IndexFile]:
    files = index.list_files("torch")
    if not files:
        raise UnavailableError("the package index lists no torch", "check your pip or uv index setting")
    return [file for file in files if file.pythons and not file.version.local]


def _cuda_from_dependencies(release: str, python: str) -> CudaVersion:
    """For a release that is newer than our facts."""
    for package in torch_layer.pin(TorchVersion(release), python, None).packages:
        if package.name.startswith("nvidia-cuda-runtime"):
            return CudaVersion.parse(package.version)
    message = f"torch {release} does not say which CUDA it was built for"
    raise UnavailableError(message, f"name a build: {release}+cuXYZ")
