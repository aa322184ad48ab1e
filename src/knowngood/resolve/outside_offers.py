"""What an index offers for a package that the atlas lacks. Libraries are read only where metadata does not decide."""

import functools

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from knowngood.data import packages
from knowngood.diagnose.hosts import AssumedHost
from knowngood.diagnose.package import Metadata
from knowngood.errors import BinaryError, UnavailableError
from knowngood.fetch import wheel_parts
from knowngood.fetch.index import IndexFile
from knowngood.fetch.places import Places
from knowngood.progress import Progress
from knowngood.requirements import can_all_hold, name_of
from knowngood.resolve.releases import Releases
from knowngood.resolve.together import Offering
from knowngood.resolve.wheel_fit import WheelLimits
from knowngood.results.lookup import Query
from knowngood.results.offers import Offer
from knowngood.versions import TorchVersion, minor_of

# Nearly every requirements file has some of these, and no index need be asked whether they link against torch.
_ORDINARY = {
    "datasets", "einops", "huggingface-hub", "matplotlib", "ninja", "numpy", "opencv-python", "packaging", "pandas",
    "pillow", "psutil", "pytest", "pyyaml", "requests", "safetensors", "scikit-learn", "scipy", "sentencepiece",
    "setuptools", "tokenizers", "tqdm", "transformers", "wheel",
}  # fmt: skip
_MOST_RELEASES_ASKED = 20


def outside_offering(wanted: Requirement, query: Query, places: Places, progress: Progress) -> tuple[Offering, bool]:
    """Also returns whether it reads wheels."""
    name = name_of(wanted)
    if name in _ORDINARY:
        return lambda _: [_left_to_the_installer(name)], False
    try:
        package = _OutsidePackage(wanted, query, places, progress)
    except (UnavailableError, BinaryError) as error:
        untried = _untried(name, f"its index could not be asked: {error.message}")
        return lambda _: [untried], False
    return package.offers, package.is_an_extension


def _left_to_the_installer(name: str) -> Offer:
    return Offer(name=name, version=None, verdict=None, origin="index")


def _untried(name: str, why: str) -> Offer:
    return Offer(name=name, version=None, verdict=None, origin="built", notes=[why])


class _OutsidePackage:
    def __init__(self, wanted: Requirement, query: Query, places: Places, progress: Progress) -> None:
        self._wanted, self._name = wanted, name_of(wanted)
        self._python = minor_of(query.get("python", "")) or None
        self._releases = Releases(self._name, places, WheelLimits(self._python, gpu=query.get("gpu")), progress)
        self._list_torches = functools.cache(lambda: Releases("torch", places, WheelLimits(self._python), progress))
        self._metadata = functools.cache(self._read_metadata)
        files = [file for file in self._releases.candidates.files if not file.yanked]
        versions = set(wanted.specifier.filter({file.version for file in files}))
        self._files = [file for file in files if file.version in versions]
        if not self._files and self._releases.candidates.refusals:
            raise UnavailableError(self._releases.candidates.refusals[0])
        wheels = {file.version: file for file in self._files if file.pythons and self._releases.suits_the_machine(file)}
        self._wheels = [wheels[version] for version in sorted(wheels, reverse=True)]
        self.is_an_extension = bool(self._wheels) and self._is_an_extension(self._wheels[0])

    def _read_metadata(self, file: IndexFile) -> Metadata:
        return Metadata.parse(wheel_parts.metadata_of(file), self._python)

    def _is_an_extension(self, file: IndexFile) -> bool:
        if "-none-any." in file.filename or packages.named(self._name).pinned_by_torch:
            return False
        requires_torch = any(name_of(each) == "torch" for each in self._metadata(file).requires)
        return requires_torch or "torch" in self._name or bool(packages.listed(self._name))

    def offers(self, torch: str) -> list[Offer] | str:
        if repository := packages.named(self._name).repository:
            return [_untried(self._name, f"it is built from {repository}, which we have not tried")]
        if not self._files:
            return f"no index has {self._wanted}"
        try:
            if objection := self._objection_of(torch):
                return objection
            if not self._wheels or self._wheels[0].version < self._files[-1].version:
                return [_untried(self._name, "it has no wheel, and we have not built it")]
            if packages.named(self._name).wheels and not self.is_an_extension:
                return [_untried(self._name, "its newest release is pure Python, and we have not tried that here")]
            return self._by_symbols(torch) if self.is_an_extension else self._by_metadata(torch)
        except (UnavailableError, BinaryError) as error:
            return [_untried(self._name, f"it could not be judged: {error.message}")]

    def _objection_of(self, torch: str) -> str | None:
        """torch pins triton and NVIDIA's libraries, and so does many a frozen requirements file."""
        if not self._wanted.specifier:
            return None
        metadata = self._list_torches().newest_metadata(SpecifierSet(f"=={torch}"))
        if metadata and not can_all_hold(metadata.wants(self._name) & self._wanted.specifier):
            return f"this torch requires {self._name}{metadata.wants(self._name)}"
        return None

    def _by_metadata(self, torch: str) -> list[Offer] | str:
        if any(self._metadata(file).admits(TorchVersion(torch)) for file in self._wheels[:_MOST_RELEASES_ASKED]):
            return [_left_to_the_installer(self._name)]
        return f"{self._wheels[0].version} requires torch{self._metadata(self._wheels[0]).wants('torch')}"

    def _by_symbols(self, torch: str) -> list[Offer] | str:
        wheel = self._releases.newest_fitting(self._wanted.specifier, AssumedHost(TorchVersion(torch))).match
        if not wheel:
            return "no wheel of it fits"
        requires = list(map(str, wheel.metadata.requires)) if wheel.metadata else []
        version, archs = str(wheel.file.version), list(wheel.archs)
        return [
            Offer(name=self._name, version=version, verdict="links", origin="index", archs=archs, requires=requires)
        ]
