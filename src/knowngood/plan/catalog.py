"""Which versions exist: asked of the indexes once, then answered by the lock."""

import functools
import re
from dataclasses import dataclass

from knowngood.config import values
from knowngood.config.load import Project
from knowngood.config.schema import NVIDIA_CUTLASS, OFF
from knowngood.data import facts
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import conda, git, index, uv
from knowngood.layers import compiler, cutlass, python, toolkit
from knowngood.model import SYSTEM
from knowngood.plan.lock import Lock
from knowngood.versions import CompilerVersion, CudaVersion, TorchVersion, is_release, minor_of, numbers

OLDEST_PYTHON = (3, 8)
# How many numbers name one version outright. With fewer, the index has to be asked.
_EXACT_LENGTH = {"cuda": 2, "python": 2, "compiler": 1, "torch": 3, "cutlass": 3}


@dataclass(frozen=True)
class TorchBuild:
    release: str
    cuda: CudaVersion
    pythons: tuple[str, ...]
    from_torch_index: bool

    @property
    def version(self) -> TorchVersion:
        return TorchVersion(self.release).built_for(self.cuda)


class Catalog:
    def __init__(self, project: Project, lock: Lock) -> None:
        self._project, self._config, self._lock = project, project.config, lock
        address = self._config.cutlass_repository
        self.cutlass_repository = None if address == OFF else git.Repository(git.address(address, project.folder))
        # NVIDIA's own releases are packaged, which is far less to download than its repository.
        self.prefers_cutlass_tags = address not in (OFF, NVIDIA_CUTLASS)
        self._available = functools.cache(self._find_available)

    def resolve(self, axis: str, spec: str) -> list[str]:
        """The values that a partial version, a range or `latest` stands for."""
        if axis not in _EXACT_LENGTH or spec == SYSTEM:
            return [spec]
        wanted, variant = _split_variant(axis, spec)
        is_partial = is_release(wanted) and len(numbers(wanted)) < _EXACT_LENGTH[axis]
        if not (is_partial or wanted == values.LATEST or values.is_range(wanted)):
            return [spec]

        def find() -> list[str]:
            available = self._available(axis, variant)
            found = values.select_versions(wanted, available, depth=1 if axis == "compiler" else 2)
            if not found:
                raise self._project.error(["matrix", axis], f"no release matches `{spec}`", _newest_of(available))
            return [_with_variant(axis, version, variant) for version in found]

        return self._lock.answer(f"{axis} {spec}", find)

    def releases(self, axis: str, like: str) -> list[str]:
        """Every value of an axis that has the same compiler family or torch build as `like`."""
        variant = _split_variant(axis, like)[1]
        return list(dict.fromkeys(_with_variant(axis, version, variant) for version in self._available(axis, variant)))

    def _find_available(self, axis: str, variant: str) -> list[str]:
        if axis == "cuda":
            from_images = [str(cuda) for cuda, known in facts.cuda_releases().items() if known.image_version]
            return [*from_images, *filter(is_release, self._config.toolkits), *toolkit.conda_releases()]
        if axis == "compiler":
            return compiler.releases(variant)
        if axis == "python":
            return [minor_of(version) for version in conda.versions("python") if numbers(version) >= OLDEST_PYTHON]
        if axis == "torch":
            return list(self._torch_releases(variant))
        if self.cutlass_repository and self.prefers_cutlass_tags:
            return list(cutlass.tagged_releases(self.cutlass_repository))
        return cutlass.packaged_releases()

    def _torch_releases(self, build: str) -> set[str]:
        releases = {file.version.public for file in _default_torch_files() if not file.yanked}
        if not build:
            return releases
        fitting = {
            release for release in releases if facts.default_torch_cuda(release) == CudaVersion.from_label(build)
        }
        files = [] if self._config.torch_index == OFF else python.torch_index_files(self._config.torch_index, build)
        return fitting | {file.version.public for file in files if file.version.local == build}

    def default_build(self, release: str) -> TorchBuild | None:
        def find() -> dict[str, str]:
            files = [file for file in _default_torch_files() if file.version.public == release]
            pythons = sorted({version for file in files for version in file.pythons}, key=numbers)
            if not pythons:
                return {}
            cuda = facts.default_torch_cuda(release) or _cuda_from_dependencies(release, pythons[-1])
            return {"cuda": str(cuda), "pythons": " ".join(pythons)}

        found = self._lock.answer(f"default build of torch {release}", find)
        if not found:
            return None
        return TorchBuild(release, CudaVersion.parse(found["cuda"]), tuple(found["pythons"].split()), False)

    def other_builds(self, release: str, hint: str) -> list[TorchBuild]:
        if self._config.torch_index == OFF:
            return []

        def find() -> dict[str, str]:
            pythons: dict[str, set[str]] = {}
            for file in python.torch_index_files(self._config.torch_index, hint):
                if file.version.public == release and re.fullmatch(r"cu\d{3}", file.version.local or ""):
                    pythons.setdefault(str(file.version.local), set()).update(file.pythons)
            return {build: " ".join(sorted(found, key=numbers)) for build, found in sorted(pythons.items())}

        found = self._lock.answer(f"other builds of torch {release} near {hint}", find)
        labelled = ((CudaVersion.from_label(label), pythons.split()) for label, pythons in found.items())
        return [TorchBuild(release, cuda, tuple(pythons), True) for cuda, pythons in labelled if cuda]

    def torch_build(self, torch: TorchVersion, cuda: CudaVersion) -> TorchBuild | None:
        """The build that a value names, or that fits the toolkit. None where no build has its CUDA major."""
        if torch.build:
            return self._named_build(torch)
        default = self.required_default_build(torch.release)
        if default.cuda.major == cuda.major:
            return default
        others = [build for build in self.other_builds(torch.release, cuda.label) if build.cuda.major == cuda.major]
        return min(others, key=lambda build: (abs(build.cuda.minor - cuda.minor), build.cuda), default=None)

    def required_default_build(self, release: str) -> TorchBuild:
        if default := self.default_build(release):
            return default
        newest = _newest_of(self._available("torch", ""))
        raise self._project.error(["matrix", "torch"], f"the index has no torch {release}", newest)

    def _named_build(self, torch: TorchVersion) -> TorchBuild:
        default = self.default_build(torch.release)
        if default and default.version == torch:
            return default
        for build in self.other_builds(torch.release, torch.build):
            if build.version == torch:
                return build
        where = "`torch_index` is none" if self._config.torch_index == OFF else "`torch_index` lacks it"
        raise UnavailableError(f"torch {torch} is not the default index's build, and {where}", "check `torch_index`")

    def toolkit_near(self, cuda: CudaVersion) -> str:
        """The newest toolkit of this major that is not newer, else the oldest of it."""
        same_major = values.select_versions(f"{cuda.major}.*", self._available("cuda", ""))
        if not same_major:
            raise UsageError(f"no toolkit fits torch's CUDA {cuda}", "add a `cuda` axis")
        not_newer = values.select_versions(f"<={cuda}", same_major)
        return not_newer[-1] if not_newer else same_major[0]


def _split_variant(axis: str, spec: str) -> tuple[str, str]:
    """The version part of a value, and apart from it a compiler's family or torch's build."""
    if axis == "compiler":
        named = CompilerVersion.parse(spec)
        return named.release, named.family
    if axis == "torch":
        torch = TorchVersion.parse(spec)
        return torch.release, torch.build
    return spec, ""


def _with_variant(axis: str, version: str, variant: str) -> str:
    if axis == "compiler":
        return str(CompilerVersion(variant, str(numbers(version)[0])))
    return str(TorchVersion(version, variant)) if axis == "torch" else version


def _newest_of(available: list[str]) -> str:
    return f"the newest are {', '.join(values.select_versions('*', available)[-10:]) or 'none'}"


def _default_torch_files() -> list[index.IndexFile]:
    files = index.list_files("torch")
    if not files:
        raise UnavailableError("the package index lists no torch", "check your pip or uv index setting")
    return [file for file in files if file.pythons and not file.version.is_prerelease and not file.version.local]


def _cuda_from_dependencies(release: str, python_version: str) -> CudaVersion:
    """For a release that is newer than our facts."""
    for package in uv.resolve([f"torch=={release}"], python_version):
        if package.name.startswith("nvidia-cuda-runtime"):
            return CudaVersion.parse(package.version)
    raise UnavailableError(
        f"torch {release} does not say which CUDA it was built for", f"name a build: {release}+cuXYZ"
    )
