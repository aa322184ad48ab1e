"""What an entry of advice.toml is filled in from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from knowngood.data import facts
from knowngood.data.packages import KnownPackage
from knowngood.diagnose.systems import System, is_from_a_jetson
from knowngood.finding import Finding
from knowngood.resolve.commands import one_line
from knowngood.resolve.plan import InstallPlan
from knowngood.resolve.target import Target
from knowngood.results.atlas import Atlas
from knowngood.versions import CudaVersion


@dataclass(frozen=True)
class AdviceCase:
    finding: Finding
    package: KnownPackage | None  # that the finding is about
    text: str  # all that was pasted
    system: System
    target: Target
    atlas: Atlas
    entry: Mapping[str, Any] = field(default_factory=dict)
    groups: Mapping[str, str] = field(default_factory=dict)  # what the entry's patterns captured

    @property
    def is_linux(self) -> bool:
        """Our commands that build or load anything run nowhere else."""
        return self.system in (System.LINUX, System.ARM)

    @property
    def knows_its_torches(self) -> bool:
        """Whether our tables of torch's builds hold here. PyTorch builds for the same CUDAs on Windows as on Linux."""
        if self.system is System.ARM:
            return not is_from_a_jetson(self.text)
        return self.system is not System.MACOS

    def is_published(self, release: str, cuda: CudaVersion | None) -> bool:
        """Whether PyTorch's index may have this build. Few of them are made for Arm."""
        return self.knows_its_torches and (self.system is not System.ARM or cuda in facts.torch_cudas(release))

    def command(self, plan: InstallPlan) -> str:
        """For a plan of wheels. A build's command needs a POSIX shell."""
        return self.for_its_shell(one_line(plan, self.target.installer))

    def for_its_shell(self, command: str) -> str:
        # cmd.exe knows only double quotes, and would take the < of 'numpy<2' for a redirection.
        return command.replace("'", '"') if self.system is System.WINDOWS else command
