"""Which builds of torch the indexes have, and which of them a cell gets.

The default index has one build of each release. Other CUDA builds, nightlies and vendors' builds come from the config's
`torch_index`. The lock stores a build's Pythons as one string, separated by spaces.
"""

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
from knowngood.platforms import HOST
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
        self._project = project
        self._lock = lock
        self._index = unless_off(project.config.torch_index)

    def releases(self, label: str) -> set[str]:
        """The releases that have a build with this label. For an empty label, all releases of the default index."""
        releases = set()
        for file in _default_files():
            if not file.yanked and not file.version.is_prerelease:
                releases.add(file.version.public)
        if not label:
            return releases

        def has_the_label(torch: TorchVersion) -> bool:
            return torch.build == label and not torch.is_prerelease

        cuda = CudaVersion.from_label(label)
        in_torch_index = {file.version.public for file in self._listed(TorchVersion("", label), has_the_label)}
        in_default_index = {release for release in releases if facts.default_torch_cuda(release) == cuda}
        return in_default_index | in_torch_index

    def usual_cuda(self, torch: TorchVersion) -> CudaVersion:
        """The CUDA to choose a toolkit by, for a matrix that names none."""
        if torch.cuda:
            return torch.cuda
        if torch.is_vendors:
            message = f"torch {torch} does not say which CUDA it was built for"
            raise self._project.error(["matrix", "torch"], message, "add a `cuda` axis")
        release = torch.release
        if torch.is_prerelease:
            release = select_versions(LATEST, self.releases(""))[0]
        if cuda := self._required_default_build(release).version.cuda:
            return cuda
        if cudas := facts.torch_cudas(release):
            return cudas[-1]
        raise self._project.error(["matrix", "torch"], f"torch {release} has no CUDA build for {HOST.machine}")

    def fitting(self, torch: TorchVersion, cuda: CudaVersion) -> TorchBuild | None:
        """The build that `torch` names, or else the one nearest to the toolkit. None if no build has its CUDA major."""
        if torch.is_vendors:
            return self._vendor_build(torch)
        builds = self._candidates(torch, cuda)
        if not torch.build:
            return _nearest_to(cuda, builds)
        for build in builds:
            if build.version.build == torch.build:
                return build
        raise self._not_found(torch)

    def _candidates(self, torch: TorchVersion, cuda: CudaVersion) -> list[TorchBuild]:
        """For a release, `torch_index` is queried only if the default index's build does not fit."""
        label = torch.build or cuda.label
        if torch.is_prerelease:
            return self._prerelease_builds(torch, label)
        if torch.build:
            default = self._default_build(torch.release)
            if default and torch.cuda and default.version.cuda == torch.cuda:
                return [default]
        else:
            default = self._required_default_build(torch.release)
            if default.version.cuda and default.version.cuda.major == cuda.major:
                return [default]
        return self._other_builds(torch.release, label)

    def _prerelease_builds(self, torch: TorchVersion, label: str) -> list[TorchBuild]:
        builds = self._nightly_builds(label) if torch.release == NIGHTLY else self._other_builds(torch.release, label)
        if builds:
            return builds
        if not torch.is_nightly and (default := self._default_build(torch.release)):
            return [default]
        raise self._not_found(torch)

    def _not_found(self, torch: TorchVersion) -> UnavailableError:
        where = "`torch_index` lacks it" if self._index else "`torch_index` is none"
        return UnavailableError(f"torch {torch} is not the default index's build, and {where}", _FIX)

    def _default_build(self, release: str) -> TorchBuild | None:
        def find() -> dict[str, str]:
            pythons = _pythons_of(file for file in _default_files() if file.version.public == release)
            if not pythons:
                return {}
            if facts.default_torch_lacks_cuda(release):
                return {"cuda": "", "pythons": " ".join(pythons)}
            cuda = facts.default_torch_cuda(release) or _cuda_from_dependencies(release, pythons[-1])
            return {"cuda": str(cuda), "pythons": " ".join(pythons)}

        locked = self._lock.answer(f"default build of torch {release}", find)
        if not locked:
            return None
        version = TorchVersion(release).built_for(CudaVersion.parse(locked["cuda"]) if locked["cuda"] else None)
        return TorchBuild(version, tuple(locked["pythons"].split()))

    def _required_default_build(self, release: str) -> TorchBuild:
        if default := self._default_build(release):
            return default
        fix = newest_of(self.releases(""))
        raise self._project.error(["matrix", "torch"], f"the index has no torch {release}", fix)

    def _listed(self, like: TorchVersion, fits: Callable[[TorchVersion], bool]) -> list[index.IndexFile]:
        return torch_layer.listed_wheels(self._index, like, fits) if self._index else []

    def _other_builds(self, release: str, near: str) -> list[TorchBuild]:
        """The release's CUDA builds in `torch_index`. `near` is the label of the build that is wanted most."""
        if not self._index:
            return []

        def is_cuda_build(torch: TorchVersion) -> bool:
            return torch.release == release and bool(torch.cuda)

        def find() -> dict[str, str]:
            by_label = _by_label(self._listed(TorchVersion(release, near), is_cuda_build))
            return {label: " ".join(_pythons_of(files)) for label, files in by_label.items()}

        locked = self._lock.answer(f"other builds of torch {release} near {near}", find)
        return [_from_torch_index(TorchVersion(release, label), pythons) for label, pythons in locked.items()]

    def _nightly_builds(self, near: str) -> list[TorchBuild]:
        """A recent nightly for each CUDA that the coming release is still built for."""
        if not self._index:
            return []

        def is_cuda_nightly(torch: TorchVersion) -> bool:
            return torch.is_nightly and bool(torch.cuda)

        def find() -> dict[str, str]:
            nightlies = self._listed(TorchVersion(NIGHTLY, near), is_cuda_nightly)
            coming = max((file.version.release for file in nightlies), default=None)
            by_label = _by_label(file for file in nightlies if file.version.release == coming)
            return dict(_fullest_recent_night(files) for files in by_label.values())

        locked = self._lock.answer(f"nightly builds of torch near {near}", find)
        return [_from_torch_index(TorchVersion.parse(version), pythons) for version, pythons in locked.items()]

    def _vendor_build(self, torch: TorchVersion) -> TorchBuild:
        def find() -> str:
            if self._index and (pythons := _pythons_of(torch_layer.wheels_of(self._index, torch))):
                return " ".join(pythons)
            fix = "name the vendor's index in `torch_index`, or use `system` where this torch is installed"
            raise UnavailableError(self._not_found(torch).message, fix)

        return _from_torch_index(torch, self._lock.answer(f"pythons of torch {torch}", find))


def _from_torch_index(version: TorchVersion, pythons: str) -> TorchBuild:
    return TorchBuild(version, tuple(pythons.split()), from_torch_index=True)


def _nearest_to(cuda: CudaVersion, builds: Iterable[TorchBuild]) -> TorchBuild | None:
    """Among the builds for the same CUDA major, the one with the nearest minor. A tie goes to the older."""
    distances = {}
    for build in builds:
        built_for = build.version.cuda
        if built_for and built_for.major == cuda.major:
            distances[build] = (abs(built_for.minor - cuda.minor), built_for)
    return min(distances, key=lambda build: distances[build], default=None)


def _pythons_of(files: Iterable[index.IndexFile]) -> list[str]:
    pythons: set[str] = set()
    for file in files:
        pythons.update(file.pythons)
    return sorted(pythons, key=numbers)


def _by_label(files: Iterable[index.IndexFile]) -> dict[str, list[index.IndexFile]]:
    grouped: dict[str, list[index.IndexFile]] = {}
    for file in files:
        grouped.setdefault(str(file.version.local), []).append(file)
    return dict(sorted(grouped.items()))


def _fullest_recent_night(files: list[index.IndexFile]) -> tuple[str, str]:
    """The version and the Pythons of the recent nightly that has wheels for the most Pythons."""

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
    """For a release that is newer than our facts, the CUDA runtime that it depends on tells its CUDA."""
    for package in torch_layer.pin(TorchVersion(release), python, None).packages:
        if package.name.startswith("nvidia-cuda-runtime"):
            return CudaVersion.parse(package.version)
    message = f"torch {release} does not say which CUDA it was built for"
    raise UnavailableError(message, f"name a build: {release}+cuXYZ")
