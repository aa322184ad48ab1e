"""`check --env`: whether each package of an environment that links against torch or CUDA will load."""

import functools
import os
import shutil
from pathlib import Path

from knowngood.diagnose.hosts import Host, library_path
from knowngood.environment import cuda_libraries
from knowngood.environment.distributions import Distribution
from knowngood.environment.extension_status import ExtensionJudge
from knowngood.environment.import_path import import_path_of
from knowngood.environment.imported_copy import imported_copies
from knowngood.environment.inventory import distributions_on
from knowngood.environment.journal import undo_if_interrupted
from knowngood.environment.torch_status import TorchJudge
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import settings
from knowngood.fetch.logins import hide_logins
from knowngood.fetch.places import Places
from knowngood.layers import system
from knowngood.messages import Device, Interpreter
from knowngood.requirements import applicable
from knowngood.resolve.installers import installer_for
from knowngood.resolve.target import (
    EnvironmentState,
    InstalledPackage,
    PackageStatus,
    Target,
)
from knowngood.resolve.uv_project import project_folder_of
from knowngood.versions import CudaVersion


def find_interpreter(named: str) -> Interpreter:
    """`named` is an interpreter, its folder or its environment's. If it is empty, the one on PATH is taken."""
    candidates = ["python", "python3"]
    if named:
        # A folder comes first: `env` is a common name for one, and a program on PATH too.
        inside = [os.path.join(named, name) for name in ("bin/python", "bin/python3", "python", "python3")]
        candidates = [*inside, named]
    for candidate in candidates:
        if executable := shutil.which(candidate):
            try:
                return system.describe_python(executable)
            except UnavailableError as error:
                raise UsageError(f"--env: {error}") from None
    where = f"at {named}" if named else "on PATH"
    raise UsageError(f"--env: there is no Python {where}", "name its interpreter")


def describe_anew(python: Interpreter) -> Interpreter:
    system.forget_pythons()
    return system.describe_python(python.executable)


class Environment:
    def __init__(
        self, python: Interpreter, gpu: Device | None, search_path: list[str], places: Places | None = None
    ) -> None:
        self.python, self.gpu, self.search_path = python, gpu, search_path
        self.places = places or Places()
        self.imports = import_path_of(python)
        self.distributions = distributions_on(self.imports, python.release)
        self.copies = imported_copies(self.distributions.values())
        self.host = Host(python, search_path, checks_torch=True)
        self._torch_judge = TorchJudge(python.torch_folder, self.copies, self.imports, self.host, gpu, search_path)

    @classmethod
    def of(cls, python: Interpreter, places: Places) -> "Environment":
        """The environment with this machine's GPU. From here on, indexes are asked with its settings."""
        if undo_if_interrupted(Path(import_path_of(python).install_folder)):
            python = describe_anew(python)
        environment = cls(python, system.gpu(), library_path(), places)
        prefix = Path(environment.imports.prefix)
        settings.use_environment(prefix, project_folder_of(prefix))
        hide_logins([])
        return environment

    @functools.cached_property
    def target(self) -> Target:
        """What is installed. No library is read for this."""
        torch = self.distributions.get("torch")
        made_by_uv = bool(torch and "uv" in torch.read("INSTALLER"))
        prefix = Path(self.imports.prefix)
        return Target(
            torch=self.host.torch,
            gpu=self.gpu.capability if self.gpu else None,
            driver_cuda=CudaVersion.parse(self.gpu.cuda).major if self.gpu else None,
            installer=installer_for(self.python, prefix, self.places.indexes, made_by_uv, self.imports.is_noisy),
            installed={name: self._as_installed(distribution) for name, distribution in self.distributions.items()},
        )

    def _as_installed(self, distribution: Distribution) -> InstalledPackage:
        return InstalledPackage(
            distribution.name,
            distribution.parsed_version,
            distribution.metadata,
            distribution.metadata_text,
            distribution.origin,
            distribution.is_gone,
            self.copies[distribution.name].is_replaceable,
        )

    def state(self) -> EnvironmentState:
        """What the resolver needs. If LD_LIBRARY_PATH makes packages fail, they are judged without those folders."""
        judged = self
        if self._torch_judge.shadows:
            unshadowed = self._without_shadows()
            if _count_failures(unshadowed) < _count_failures(self):
                judged = unshadowed
        torch_folder = self.python.torch_folder
        return EnvironmentState(
            target=self.target,
            python=self.python,
            host=judged.host,
            torch=judged.torch,
            torch_state=judged._torch_judge.state,
            torch_is_replaceable=not (torch_folder and self.imports.outranks_installs(Path(torch_folder).resolve())),
            extensions=[status for status in judged.packages if status.name != "torch"],
            cuda_wheels=cuda_libraries.cuda_wheels_of(self.distributions, self.damage),
            constraints=applicable(settings.constraints(), self.python.release),
            search_path=None if judged is self else judged.search_path,
        )

    @property
    def damage(self) -> cuda_libraries.Damage:
        return self._torch_judge.damage

    @property
    def torch(self) -> PackageStatus | None:
        return self._torch_judge.status

    @functools.cached_property
    def packages(self) -> list[PackageStatus]:
        """torch first, and then each package that links against it or CUDA."""
        judge = ExtensionJudge(self.copies, self.host, self.torch, self.gpu, lambda: self.target)
        if not self.torch:
            return judge.statuses()
        return [self.torch, *judge.statuses()]

    def _without_shadows(self) -> "Environment":
        shadowing = {shadow.folder for shadow in self._torch_judge.shadows}
        search_path = [folder for folder in self.search_path if folder not in shadowing]
        return Environment(self.python, self.gpu, search_path, self.places)


def _count_failures(environment: Environment) -> int:
    return sum(status.loads is False for status in environment.packages)
