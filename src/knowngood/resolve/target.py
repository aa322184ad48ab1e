"""Where packages are to go, as data: a torch, a GPU and a driver, and what is installed, as far as each is known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.causes import Cause
from knowngood.diagnose.check import PackageDiagnosis, PackageFinding
from knowngood.diagnose.hosts import Host
from knowngood.diagnose.package import Metadata
from knowngood.messages import Interpreter
from knowngood.requirements import name_of
from knowngood.resolve.installers import PIP, Installer
from knowngood.resolve.plan import Origin
from knowngood.versions import TorchVersion

PYTHON = "python"  # as the name of a requirement


@dataclass(frozen=True, eq=False)
class InstalledPackage:
    name: str
    version: Version | None  # None where no installer could compare it
    metadata: Metadata
    metadata_text: str
    origin: Origin
    is_gone: bool = False  # only its metadata is left
    is_replaceable: bool = True  # Python would import another release of it, once that was installed


@dataclass(frozen=True)
class Target:
    """A pasted error tells little of this, and an environment all of it."""

    torch: TorchVersion | None = None
    gpu: str | None = None  # its compute capability
    driver_cuda: int | None = None  # the newest major version of CUDA that the driver runs
    installer: Installer = PIP
    installed: Mapping[str, InstalledPackage] | None = None
    other_gpus: tuple[str, ...] = ()  # where a machine has several kinds


@dataclass(frozen=True)
class UnmetRequirement:
    requirement: Requirement
    installed: str | None = None  # the version that is there instead
    through: str = ""  # the dependency that declares it, where the package itself does not

    @property
    def name(self) -> str:
        return name_of(self.requirement)

    @property
    def wanted(self) -> str:
        """As an installer takes it."""
        return f"{self.requirement.name}{self.requirement.specifier}"

    def __str__(self) -> str:
        instead = f"{self.installed} is installed" if self.installed else "that is not installed"
        dependency = f"needs {self.through}, which " if self.through else ""
        return f"{dependency}requires {self.wanted}, and {instead}"


@dataclass(frozen=True, eq=False)
class PackageStatus:
    """What `check --env` says of torch, or of one package that links against torch or CUDA."""

    name: str
    version: str
    loads: bool | None  # None where it can't be told
    why: str = ""
    findings: list[PackageFinding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checked: PackageDiagnosis | None = None
    unmet: list[UnmetRequirement] = field(default_factory=list)
    is_damaged: bool = False  # a library of it is missing, or is not whole
    has_own_fix: bool = False  # no installer mends it, since the fault is in files that none put there

    @property
    def is_faulty(self) -> bool:
        return self.loads is False or self.is_damaged or bool(self.unmet)

    @property
    def misses_the_gpu(self) -> bool:
        return any(finding.cause in (Cause.DRIVER_TOO_OLD, Cause.NO_KERNEL_IMAGE) for finding in self.findings)


class TorchState(Enum):
    WHOLE = auto()
    LACKS_CUDA_WHEELS = auto()  # it will load once those are as it requires
    UNUSABLE = auto()  # it is absent or damaged, or does not suit the GPU


@dataclass(frozen=True)
class CudaWheels:
    """NVIDIA's wheels in an environment, by name."""

    spoiled: Sequence[str] = ()  # those of torch's that have lost a file, or had one overwritten
    changed: Sequence[str] = ()  # all that have
    sharing_files: Mapping[str, Sequence[str]] = field(default_factory=dict)
    required_by: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by the package that requires them


@dataclass(frozen=True)
class EnvironmentState:
    """An environment as `environment/` judged it."""

    target: Target
    python: Interpreter
    host: Host
    torch: PackageStatus | None
    torch_state: TorchState
    torch_is_replaceable: bool  # Python would import a torch that was installed
    extensions: Sequence[PackageStatus]
    cuda_wheels: CudaWheels
    constraints: Sequence[Requirement] = ()  # that the user gave pip or uv
    search_path: Sequence[str] | None = None  # a shorter LD_LIBRARY_PATH, where it was judged with that

    @property
    def installed(self) -> Mapping[str, InstalledPackage]:
        return self.target.installed or {}
