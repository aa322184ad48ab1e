"""Noticing that files have left a layer.

Many clusters purge their scratch space of files that nobody has read for weeks, and leave the folders. A build would
then fail for a missing header, and be blamed for it.
"""

import os
import time
from pathlib import Path

from knowngood.files import write_atomically

_COUNTED_EVERY_SECONDS = 86400  # a count takes seconds on a shared file system


def _census_of(layer: Path) -> Path:
    return layer.with_name(f".{layer.name}.files")


def _count(layer: Path) -> int:
    return sum(len(names) for _, _, names in os.walk(layer))


def take(layer: Path) -> None:
    write_atomically(_census_of(layer), str(_count(layer)))


def forget(layer: Path) -> None:
    _census_of(layer).unlink(missing_ok=True)


def has_lost_files(layer: Path) -> bool:
    census = _census_of(layer)
    if not census.is_file():  # an earlier release installed it
        take(layer)
    elif time.time() - census.stat().st_mtime > _COUNTED_EVERY_SECONDS:
        if _count(layer) < int(census.read_text()):
            return True
        take(layer)
    return False
