"""What went wrong in a run of uv: by what it says, or by what it left out."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path

from knowngood.errors import UnavailableError
from knowngood.fetch.offline import OFFLINE_FIX, is_offline
from knowngood.redaction import redact

_PRE_RELEASE_HINT = re.compile(r"Pre-releases are available for `([\w.-]+)`|`([\w.-]+)` was requested with a pre-")


class ConflictError(UnavailableError):
    """The index answered, and no set of wheels meets the requirements."""

    def __init__(
        self, message: str, fix: str = "", lacking_wheels: Sequence[str] = (), pre_released: Sequence[str] = ()
    ) -> None:
        super().__init__(message, fix)
        self.lacking_wheels = lacking_wheels  # the packages whose sdist might resolve the conflict
        self.pre_released = pre_released  # the packages whose pre-release might


def _shortened(complaint: str) -> str:
    """uv ends in its conclusion, so the middle goes."""
    reasoning = complaint.partition(" hint:")[0]
    return complaint[:700] if len(reasoning) <= 700 else f"{reasoning[:350]} [...] {reasoning[-350:]}"


def error_from(stderr: str, what: str) -> UnavailableError:
    """`what` says what failed, and starts the message."""
    chatter = ("Download", "Using", "warning", "DEBUG", "WARN", "INFO")
    complaint = " ".join(line for line in stderr.splitlines() if not line.lstrip().startswith(chatter))
    # Secrets go before the cut, since a part of one would not be recognised.
    message = f"{redact(what)}: {_shortened(redact(' '.join(complaint.split())))}"
    if is_offline() and re.search(r"(?i)network (connectivity is|was) disabled", " ".join(stderr.split())):
        return UnavailableError(message, OFFLINE_FIX)
    if "No solution found" not in stderr:
        return UnavailableError(message, "check the network, the disk, and your index, proxy and CA settings")
    lacking_wheels = re.findall(r"Wheels are required for `([\w.-]+)`", complaint)
    pre_released = [available or requested for available, requested in _PRE_RELEASE_HINT.findall(complaint)]
    return ConflictError(message, "check the requirement's name and version", lacking_wheels, pre_released)


def with_missing_files(site_folders: Iterable[Path]) -> list[str]:
    names = []
    for site in site_folders:
        for info in site.glob("*.dist-info"):
            record = PathDistribution(info).read_text("RECORD") or ""
            paths = [row[0] for row in csv.reader(record.splitlines()) if row and not row[0].startswith(("..", "bin/"))]
            if not all(os.path.lexists(site / path) for path in paths):
                names.append(info.stem.partition("-")[0])
    return names
