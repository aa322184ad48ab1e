"""Reading a stage's log back for diagnosis."""

from pathlib import Path

from knowngood.builds.workspace import Workspace
from knowngood.diagnose.logs import shorten
from knowngood.diagnose.text import read_lines
from knowngood.model import Finding

_BEFORE, _AFTER = 2, 8


def log_lines(log: Path, workspace: Workspace) -> list[str]:
    """Paths read the same under both engines, and name nothing of this machine."""
    with log.open("rb") as stream:
        return workspace.without_machine_paths("\n".join(read_lines(stream))).splitlines()


def excerpt(log: Path, finding: Finding) -> str:
    """The lines around a finding's evidence, or else the log's last ones."""
    with log.open("rb") as stream:
        lines = read_lines(stream)
    sought = finding.symbol or finding.evidence.strip(".")[-40:]
    place = next((number for number, line in enumerate(lines) if sought in line), len(lines) - _AFTER)
    return "\n".join(shorten(line, width=300) for line in lines[max(place - _BEFORE, 0) : place + _AFTER])
