"""The folder of layers: atomic installs, marks of use, listing and pruning."""

import contextlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

from knowngood.errors import UnavailableError
from knowngood.fetch import conda, uv
from knowngood.files import cache_lock, cache_root, remove_tree, walk_files
from knowngood.layers import census

SPACE_FIX = "run `knowngood cache prune`, set KNOWNGOOD_CACHE_LIMIT, or move the cache with KNOWNGOOD_CACHE"


def layer_path(name: str) -> Path:
    return cache_root() / "layers" / name


def _partial_path(name: str) -> Path:
    return cache_root() / "partial" / name


def in_use(name: str) -> contextlib.AbstractContextManager[bool]:
    """While this is held, pruning leaves the layer alone."""
    return cache_lock(f"{name}.use", shared=True)


def require_space(needed: int, what: str) -> None:
    cache_root().mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(cache_root()).free
    if free < needed:
        raise UnavailableError(
            f"{what} needs about {needed >> 20} MB, and the cache's disk has {free >> 20} MB free",
            SPACE_FIX,
        )


def ensure_layer(name: str, make: Callable[[Path], None]) -> Path:
    """A layer appears by one rename, so a folder under its name is always whole."""
    path, partial = layer_path(name), _partial_path(name)
    if path.is_dir() and census.has_lost_files(path):
        _remove_what_was_purged(name)
    if not path.is_dir():
        with cache_lock(f"{name}.install"), cache_lock("downloads", shared=True):
            if not path.is_dir():
                remove_tree(partial)
                partial.mkdir(parents=True)
                try:
                    make(partial)
                    path.parent.mkdir(exist_ok=True)
                    partial.rename(path)
                    census.take(path)
                finally:
                    remove_tree(partial)
    os.utime(path)
    return path


def _remove_what_was_purged(name: str) -> None:
    """The layer's files were links into the clients' caches, which have lost them too and would not notice."""
    with cache_lock(f"{name}.install"), cache_lock("downloads"):
        if layer_path(name).is_dir() and census.has_lost_files(layer_path(name)):
            remove_tree(conda.package_cache_folder())
            remove_tree(uv.cache_folder())
            _discard(name)


def _discard(name: str) -> None:
    """It leaves by one rename too, so that no half-removed layer is ever trusted."""
    doomed = _partial_path(name)
    remove_tree(doomed)
    doomed.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        layer_path(name).rename(doomed)
    census.forget(layer_path(name))
    remove_tree(doomed)


def disk_usage(folder: Path) -> int:
    """Bytes under a folder, counting a hard-linked file once."""
    sizes, pending = {}, [str(folder)]
    while pending:
        with contextlib.suppress(FileNotFoundError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.inode() not in sizes:
                    sizes[entry.inode()] = entry.stat(follow_symlinks=False).st_size
    return sum(sizes.values())


def _children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if folder.is_dir() else []


def _layers_in(folder: Path) -> list[Path]:
    """Layers are told by the digest that ends their names, since the cache may lie among the user's own folders."""
    return [path for path in _children(folder) if re.fullmatch(r"[a-z]+-.*-[0-9a-f]{12}", path.name)]


def last_uses() -> dict[str, float]:
    """Each layer's name, with the time of its last use."""
    uses = {}
    for path in _layers_in(layer_path("")):
        with contextlib.suppress(FileNotFoundError):  # another run has just pruned it
            uses[path.name] = path.stat().st_mtime
    return uses


def remove_layer(name: str) -> bool:
    """Returns False, and removes nothing, if a run is using the layer."""
    with cache_lock(f"{name}.use", wait=False) as unused:
        if unused:
            with cache_lock(f"{name}.install"):
                _discard(name)
    return unused


def remove_unlinked_downloads() -> bool:
    """Layers are hard links into the clients' caches, so space comes back only when both are gone.

    Returns False, and removes nothing, while something is being downloaded.
    """
    with cache_lock("downloads", wait=False) as idle:
        if not idle:
            return False
        for partial in _layers_in(_partial_path("")):
            remove_tree(partial)
        for package in _children(conda.package_cache_folder()):
            if package.is_dir() and all(path.lstat().st_nlink == 1 for path in walk_files(package)):
                remove_tree(package)
        _remove_unlinked_wheels()
    return True


def _remove_unlinked_wheels() -> None:
    """uv keeps equal files once, so a file of an unpacked wheel can have many links, and all of them in uv's cache."""
    by_content = [path for folder in uv.cache_folder().glob("files-v*") for path in walk_files(folder)]
    wheels = {}
    for wheel in filter(Path.is_dir, uv.cache_folder().glob("archive-v*/*")):
        wheels[wheel] = [path.lstat() for path in walk_files(wheel)]
    own_links = Counter(path.lstat().st_ino for path in by_content)
    for files in wheels.values():
        own_links.update(file.st_ino for file in files)
    for wheel, files in wheels.items():
        # It may share a licence or a header with a wheel that is in use, so most of its bytes decide.
        linked = sum(file.st_size for file in files if file.st_nlink > own_links[file.st_ino])
        if 2 * linked <= sum(file.st_size for file in files):
            remove_tree(wheel)
    for path in by_content:
        if path.lstat().st_nlink == 1:
            path.unlink()
    for leftover in uv.cache_folder().glob(".tmp*"):
        remove_tree(leftover)


def shrink_to(limit: int, keep: Collection[str]) -> bool:
    """Remove the layers that were used longest ago, but for `keep`, until the whole cache fits. False if it can't."""
    used = disk_usage(cache_root())
    candidates = [(last_use, name) for name, last_use in last_uses().items() if name not in keep]
    for _, name in sorted(candidates):
        if used > limit and remove_layer(name):
            if not remove_unlinked_downloads():  # then to remove more layers would free nothing either
                break
            used = disk_usage(cache_root())
    if used > limit:  # wheels that were only tried belong to no layer
        remove_unlinked_downloads()
        used = disk_usage(cache_root())
    return used <= limit
