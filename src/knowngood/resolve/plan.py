"""What to install, as data. `commands.render` turns it into what a user types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from packaging.requirements import Requirement

from knowngood.data.wheel_sources import WheelSource
from knowngood.fetch.index import IndexFile
from knowngood.sources.snapshot import Snapshot
from knowngood.versions import TorchVersion


class OriginKind(StrEnum):
    INDEX = "index"  # by its name, from the user's own indexes
    PYTORCH = "pytorch"  # by its name, from the part of PyTorch's index that is for one CUDA
    PUBLISHED = "published"  # from an index that `knowngood wheels` wrote
    PRIVATE = "private"  # by its name, from one page of links alone, since its file's address holds a secret
    FILE = "file"  # a wheel or an sdist, by its address
    FOLDER = "folder"
    REPOSITORY = "repository"
    UNKNOWN = "unknown"  # no installer recorded it


@dataclass(frozen=True)
class Origin:
    """Where a package came from, or will come from."""

    kind: OriginKind = OriginKind.INDEX
    address: str = ""  # as an installer takes it. Only a PRIVATE one may hold a secret, and is never shown
    page: str = ""  # of a PRIVATE index: the package's own, below that address
    is_editable: bool = False


class Method(StrEnum):
    WHEEL = "wheel"
    BUILD = "build"
    PORTED_BUILD = "ported build"


@dataclass(frozen=True)
class BuildSettings:
    variables: Mapping[str, str] = field(default_factory=dict)
    args: Sequence[str] = ()  # as in a config's `build.args`
    tools: Sequence[str] = ()  # the requirements to install first, since the build is not isolated
    conda: Sequence[str] = ()
    patch_command: str = ""  # of a ported build: the `knowngood patch` that writes its source


@dataclass(frozen=True, eq=False)
class SourcePackage:
    """A release that can be built, with its files at hand."""

    name: str
    version: str
    requires: Sequence[str]  # as in METADATA, with those of its extras
    python: str  # the versions that it allows
    origin: Origin
    snapshot: Snapshot
    identity: str  # a digest of all that its build can read
    sha256: str | None = None  # of its archive


@dataclass(frozen=True)
class PlannedPackage:
    name: str
    version: str | None  # None: the newest wheel that fits, or for a rebuild the release that is installed
    origin: Origin = field(default_factory=Origin)
    method: Method = Method.WHEEL
    before: str | None = None  # the version that is installed, where that is known
    reinstalls: bool = False  # an installer would take what is there for this, and do nothing
    specifier: str | None = None  # what to ask for in place of the exact version, such as <13
    build: BuildSettings = field(default_factory=BuildSettings)
    # `install` takes these very files. A package with neither comes from an index by name.
    wheel: IndexFile | None = None
    source: SourcePackage | None = None
    supplier: WheelSource | None = None  # of that wheel, where it is on none of the user's indexes
    added: Sequence[str] = ()  # the requirements that it has, and does not declare

    @property
    def requirement(self) -> str:
        if self.origin.kind in (OriginKind.FOLDER, OriginKind.REPOSITORY):
            return self.origin.address
        if self.origin.kind is OriginKind.FILE:
            return f"{self.name} @ {self.origin.address}"
        if self.specifier is not None:
            return f"{self.name}{self.specifier}"
        return f"{self.name}=={self.version}" if self.version else self.name


def planned_from(text: str) -> PlannedPackage:
    """For a requirement such as numpy<2, from the user's indexes."""
    requirement = Requirement(text)
    return PlannedPackage(requirement.name, None, specifier=str(requirement).removeprefix(requirement.name))


@dataclass(frozen=True)
class InstallPlan:
    packages: Sequence[PlannedPackage] = ()
    keep: Sequence[str] = ()  # requirements that are met already. Naming torch keeps a dependency from replacing it
    remove: Sequence[str] = ()  # CUDA wheels that share files with those that are wanted
    search_path: Sequence[str] | None = None  # the new LD_LIBRARY_PATH, where that changes
    # Only where an index was asked: all the wheels that get installed, and the dependencies that have no wheel.
    versions: Mapping[str, str] = field(default_factory=dict)
    from_source: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.packages or self.remove) or self.search_path is not None

    @property
    def new_torch(self) -> TorchVersion | None:
        for package in self.packages:
            if package.name == "torch" and package.version:
                return TorchVersion.parse(package.version)
        return None

    @property
    def wheels(self) -> list[PlannedPackage]:
        return [package for package in self.packages if package.method is Method.WHEEL]

    @property
    def builds(self) -> list[PlannedPackage]:
        return [package for package in self.packages if package.method is not Method.WHEEL]

    @property
    def reinstalled(self) -> list[str]:
        return [package.name for package in self.packages if package.reinstalls]

    def without_builds(self) -> Self:
        return replace(self, packages=self.wheels)
