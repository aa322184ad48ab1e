"""What a cell is given, and what its stages have seen so far."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from knowngood.builds.shim import Compilation, Sharing
from knowngood.cell.installed import DEPENDENCIES, RECORDER, InstalledBuild
from knowngood.cell.verdict import Outcome
from knowngood.config.schema import Config
from knowngood.files import remove_tree
from knowngood.messages import KernelReport
from knowngood.model import BuildRecord, CellResult, StageName, Timing
from knowngood.plan.planner import PlannedCell
from knowngood.progress import Progress

LOGS: dict[StageName, str] = {
    "build": "build.log",
    "symbols": "import.log",
    "import": "import.log",
    "kernels": "kernels.log",
}
WHEEL_LOG = "install.log"
# All that knowngood writes into a cell's folder. The pattern is for other torches' logs, and half-written files.
_OWN_NAMES = {*LOGS.values(), WHEEL_LOG, "build.json", "artifacts", DEPENDENCIES, RECORDER}
_OWN_PATTERN = re.compile(r"import-torch\d+\.\d[\w.+]*\.log|\..+\.[0-9a-f]{8}\.partial")


def clear_cell_folder(folder: Path) -> None:
    """Removes what an earlier build left, and creates the folder if need be. Files that the user put there stay."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir():
        if path.name in _OWN_NAMES or _OWN_PATTERN.fullmatch(path.name):
            remove_tree(path)


@dataclass(frozen=True)
class CellJob:
    planned: PlannedCell
    config: Config
    folder: Path  # for its logs and artifacts
    sharing: Sharing
    progress: Progress
    keep_samples: Callable[[KernelReport], None]
    compiled_before: Sequence[str] = ()  # the files of an earlier build of the project
    sanitizer: Callable[[], Path | None] = lambda: None  # installs its layer, and gives the folder
    must_use_its_cutlass: bool = True  # `install` only offers one, and makes no claim about it

    def announce(self, step: str) -> None:
        self.progress.update(self.planned.cell.id, step)

    def advance(self, status: str) -> None:
        self.progress.advance(self.planned.cell.id, status)

    def fresh_log(self, stage: StageName) -> Path:
        log = self.folder / LOGS[stage]
        log.unlink(missing_ok=True)
        return log

    def installed(self, record: BuildRecord) -> InstalledBuild:
        return InstalledBuild.of(record, self.folder, self.planned, self.config)


@dataclass
class Observations:
    """What the stages have found so far. Each adds to it, and none sets a verdict."""

    record: BuildRecord
    outcomes: dict[StageName, Outcome] = field(default_factory=dict)
    compilations: list[Compilation] = field(default_factory=list)
    supplied: dict[str, str] = field(default_factory=dict)  # by soname: what the import had to be given

    @property
    def cell(self) -> CellResult:
        return self.record.result

    def add(self, **fields: Any) -> None:
        self.record = self.record.but(result=self.cell.but(**fields))

    def note(self, *notes: str) -> None:
        self.add(notes=list(dict.fromkeys([*self.cell.notes, *notes])))

    def spent(self, **fields: Any) -> None:
        self.add(timing=(self.cell.timing or Timing()).but(**fields))

    def passed(self, *stages: StageName) -> bool:
        return all(stage in self.outcomes and self.outcomes[stage].status == "passed" for stage in stages)
