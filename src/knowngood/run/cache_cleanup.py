"""Pruning the cache, and clearing up after runs that were killed. Nothing that a live run uses is touched."""

import contextlib
import fnmatch
import os
import re
import signal
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from knowngood.engines.docker import DockerEngine
from knowngood.errors import UnavailableError, UsageError
from knowngood.files import cache_lock, cache_root, remove_tree
from knowngood.layers import cache

_DAY = 86400
# KNOWNGOOD_CACHE may name a folder in which the user has a sources/ too, so only names of our own form are removed.
_OUR_NAME = re.compile(
    r"objects/[0-9a-f]{16}/|sources/([0-9a-f]{40,}$|\.partial-)|downloads/(git|repodata|wheels|replies)/\.?[0-9a-f]{8}"
    r"|installs/(builds|toolchains)/[0-9a-f]{16}$"
)


@dataclass(frozen=True)
class PruneReport:
    removed: list[str]
    in_use: list[str]
    bytes_freed: int


def prune(patterns: Sequence[str], unused_days: int | None) -> PruneReport:
    """Removes the layers that match a pattern.

    Without patterns it removes everything that was not used for `unused_days`, or everything at all if that is None.
    """
    last_uses = cache.last_uses()
    bytes_before = cache.disk_usage(cache_root())
    if patterns:
        cutoff = 0.0  # no object or source is that old
        unwanted = _matching(last_uses, patterns)
    else:
        cutoff = time.time() + 1 if unused_days is None else time.time() - unused_days * _DAY
        unwanted = [name for name, last_use in last_uses.items() if last_use < cutoff]
    removed, in_use = [], []
    for name in unwanted:
        if cache.remove_layer(name):
            removed.append(name)
        else:
            in_use.append(name)
    _prune_leftovers(cutoff, removed)
    freed = bytes_before - cache.disk_usage(cache_root())
    return PruneReport(removed, sorted(in_use), max(freed, 0))


def _matching(layers: Collection[str], patterns: Sequence[str]) -> list[str]:
    names = []
    for pattern in patterns:
        matching = fnmatch.filter(layers, pattern)
        if not matching:
            raise UsageError(f"no layer matches {pattern}", "`knowngood cache` lists them")
        names += matching
    return list(dict.fromkeys(names))


def _prune_leftovers(older_than: float, removed_layers: Iterable[str]) -> None:
    """Removes the downloads that no layer links to, the images of removed base layers, and old objects and sources."""
    remove_dead_scratch()
    cache.remove_unlinked_downloads()
    for layer in removed_layers:
        if layer.startswith("base-"):
            with contextlib.suppress(UnavailableError, UsageError):
                DockerEngine("prune").remove_base_image(layer)
    if _scratch_folders():  # a live run may be using any of the rest
        return
    downloads = ("downloads/git/*", "downloads/repodata/*", "downloads/wheels/*", "downloads/replies/*")
    for pattern in ("objects/*/*", "sources/*", "installs/*/*", *downloads):
        for path in cache_root().glob(pattern):
            is_ours = _OUR_NAME.match(path.relative_to(cache_root()).as_posix())
            if is_ours and path.stat().st_mtime < older_than:
                remove_tree(path)


@contextlib.contextmanager
def live_scratch() -> Iterator[Path]:
    """A folder that no other run clears while the block lasts. Its name is the run's id."""
    folder = cache_root() / "work" / uuid.uuid4().hex[:12]
    try:
        with cache_lock(f"run-{folder.name}"):
            remove_dead_scratch()
            folder.mkdir(parents=True)
            yield folder
    finally:
        remove_dead_scratch()


def is_live(run_id: str) -> bool:
    """A run holds its lock for as long as it lives."""
    with cache_lock(f"run-{run_id}", wait=False) as free:
        return not free


def remove_dead_scratch() -> None:
    for folder in _scratch_folders():
        if not is_live(folder.name):
            _end_processes_in(folder)
            with contextlib.suppress(OSError):  # a container still writes there; the next sweep gets it
                remove_tree(folder)
            (cache_root() / "locks" / f"run-{folder.name}").unlink(missing_ok=True)


def _scratch_folders() -> list[Path]:
    return list(cache_root().glob("work/" + "[0-9a-f]" * 12))


def _end_processes_in(folder: Path) -> None:
    """Kills the builds that a killed run left going on the host. Only a cell has its HOME in that folder."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(f"\0HOME={folder}/") in b"\0" + (process / "environ").read_bytes():
                os.kill(int(process.name), signal.SIGKILL)
