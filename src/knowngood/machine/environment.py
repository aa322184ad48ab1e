"""`check --env`: whether each package of an environment that links against torch or CUDA will load."""

import functools
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from knowngood.binary.elf import Elf, is_for_this_processor, read_elf
from knowngood.causes import Cause
from knowngood.diagnose.check import Checked, PackageFinding, check
from knowngood.diagnose.hosts import Examined, Host, library_path
from knowngood.errors import BinaryError, UnavailableError, UsageError
from knowngood.layers import system
from knowngood.machine import cuda_libraries, hardware
from knowngood.machine.commands import Installer
from knowngood.machine.distributions import Distribution, distributions_in
from knowngood.messages import Device, Interpreter

_SYMBOLS_EXPLAINED = 3  # for each file; `check PATH` explains them all


@dataclass(frozen=True, eq=False)
class Status:
    name: str
    version: str
    loads: bool | None  # None where it can't be told
    why: str = ""
    findings: list[PackageFinding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checked: Checked | None = None


def find_interpreter(named: str) -> Interpreter:
    """An interpreter, its folder or its environment's. With no name, the one on PATH."""
    inside = [str(Path(named, name)) for name in ("bin/python", "bin/python3", "python", "python3")]
    found = next(filter(None, map(shutil.which, [named, *inside] if named else ["python", "python3"])), None)
    if not found:
        raise UsageError(f"--env: there is no Python {'at ' + named if named else 'on PATH'}", "name its interpreter")
    try:
        return system.describe_python(found)
    except UnavailableError as error:
        raise UsageError(f"--env: {error}") from None


class Environment:
    def __init__(self, python: Interpreter, gpu: Device | None, search_path: list[str]) -> None:
        self.python, self.gpu, self.search_path = python, gpu, search_path
        self.distributions = distributions_in(python.site, python.release)
        self.host = Host(python, search_path, checks_torch=True)
        self.extensions = [each for each in self.distributions.values() if each.is_an_extension]

    @classmethod
    def named(cls, name: str) -> "Environment":
        return cls(find_interpreter(name), system.gpu(), library_path())

    @property
    def installer(self) -> Installer:
        torch = self.distributions.get("torch")
        return Installer(self.python, prefers_uv=bool(torch and "uv" in torch.read("INSTALLER")))

    @functools.cached_property
    def shadows(self) -> list[cuda_libraries.Shadow]:
        return cuda_libraries.shadows(self.host, self.distributions, self.search_path)

    @functools.cached_property
    def damage(self) -> cuda_libraries.Damage:
        return cuda_libraries.damage(self.distributions)

    @functools.cached_property
    def torch(self) -> Status | None:
        if not self.host.torch:
            return None
        failures = cuda_libraries.torchs_own_failures(self.host)
        around = [*(shadow.finding(self.search_path) for shadow in self.shadows), *self.damage.findings()]
        of_the_gpu = hardware.torch_findings(self.host, self.gpu)
        findings = [PackageFinding(**each.model_dump(), package="torch") for each in [*failures, *around, *of_the_gpu]]
        return Status("torch", str(self.host.torch), not failures, failures[0].message if failures else "", findings)

    @functools.cached_property
    def packages(self) -> list[Status]:
        return [*filter(None, [self.torch]), *map(self._status_of, self.extensions)]

    def _status_of(self, distribution: Distribution) -> Status:
        status = functools.partial(Status, distribution.name, distribution.metadata.version)
        try:
            examined, doubt = self._examine(distribution)
        except BinaryError as error:
            finding = PackageFinding.of(Cause.IMPORT_ERROR, error.message, fix="install it again", blame="machine")
            return status(False, error.message, [finding.but(package=distribution.name)])
        checked = check(examined, _SYMBOLS_EXPLAINED)
        if checked.findings:
            return status(False, checked.why, checked.findings, checked.notes, checked)
        if self.torch and not self.torch.loads and any(attempt.links_torch for attempt in examined.attempts):
            return status(False, "torch does not load", self.torch.findings[:1], checked.notes, checked)
        if examined.lacks_the_driver:
            doubt = "it needs the NVIDIA driver, and this machine has none"
        findings = hardware.package_findings(examined.package, self.host, self.gpu)
        return status(None if doubt else True, doubt, findings, checked.notes, checked)

    def _examine(self, distribution: Distribution) -> tuple[Examined, str]:
        """With the doubt that is left, where it loads only if its Python code opens another package's libraries."""
        examined = self.host.examine(distribution.package)
        if examined.failures and (beside := list(self._libraries_at_hand(distribution))):
            helped = self.host.examine(distribution.package, beside)
            if not helped.failures:
                return helped, "it needs another package's libraries, which only its own code can find"
            if helped.suits_torch != examined.suits_torch or len(helped.failures) < len(examined.failures):
                return helped, ""
        return examined, ""

    def _libraries_at_hand(self, distribution: Distribution) -> Iterator[Elf]:
        """Of the packages that it requires, or shares a folder with. What torch requires, torch has loaded already."""
        others = [each for each in self.distributions.values() if {*each.top_level} & {*distribution.top_level}]
        for other in others:
            names = (canonicalize_name(each.name) for each in other.metadata.requires)
            required = (self.distributions[name] for name in names if name in self.distributions and name != "torch")
            others += [each for each in required if each not in others]
        for other in (other for other in others if other is not distribution):
            if other.is_an_extension or other.is_nvidias:
                yield from (read_elf(path) for path in other.libraries if is_for_this_processor(path))

    def without_shadows(self) -> "Environment":
        shadowing = {shadow.folder for shadow in self.shadows}
        return Environment(self.python, self.gpu, [folder for folder in self.search_path if folder not in shadowing])
