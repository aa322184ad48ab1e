"""What a container must see of this machine to start an environment's Python as it starts here.

All is read-only and at its own path, since .pth files, import hooks and run paths name it so.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from knowngood.binary.elf import LIBRARY_NAME
from knowngood.engines.protocol import Mount
from knowngood.environment.archives import archive_around
from knowngood.environment.environment import Environment

# The packages may have been built for this machine's C library, and may use its other libraries.
_SYSTEM = ("/usr", "/etc/alternatives", "/etc/ld.so.cache")
_LOADERS_FOLDERS = (Path("/lib64"), Path("/lib"))
_THE_CONTAINERS_OWN = {Path("/"), Path("/tmp")}
_ONLY_FOR_LIBRARIES = re.compile(r"lib(32|64)?|.*-linux-gnu")
_IMPORTED_OR_READ_BY_PYTHON = (".py", ".pyc", ".so", ".dist-info", ".egg-info")


def mounts_for(paths: Iterable[str]) -> list[Mount]:
    """For these, and for the system's own folders."""
    places: set[Path] = set()
    for path in [*_SYSTEM, *paths]:
        if os.path.isabs(path) and os.path.exists(path):
            named = Path(os.path.normpath(path))
            places |= {named, named.resolve()}
    places -= _THE_CONTAINERS_OWN

    covering = places.union(_LOADERS_FOLDERS)
    outermost = [path for path in sorted(places) if not covering.intersection(path.parents)]
    return [Mount(path.resolve(), str(path)) for path in outermost if path not in _LOADERS_FOLDERS]


def paths_read_by(environment: Environment) -> Iterator[str]:
    python, imports = environment.python, environment.imports
    own_folders = (imports.prefix, python.home, os.path.dirname(os.path.realpath(python.executable)))
    yield from own_folders

    def is_own(path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in own_folders)

    # PYTHONPATH and LD_LIBRARY_PATH may name any folder, the user's home too, so such a one is not shown whole.
    for entry in map(Path, imports.entries):
        yield from map(str, [entry] if is_own(entry) else _importable_in(entry))
    of_torch = [os.path.dirname(loaded.path) for loaded in environment.host.process.loaded]
    for folder in map(Path, {*environment.search_path, *library_folders(environment), *of_torch}):
        yield from map(str, [folder] if is_own(folder) else _libraries_in(folder))
    for hook in imports.hooks.values():
        yield from hook.places
    for copy in environment.copies.values():
        if copy.distribution.is_editable and copy.source_folder:
            yield str(copy.source_folder)
        if copy.distribution.is_editable or copy.elsewhere:
            yield from map(str, copy.modules.values())


def _entries_of(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() and os.access(folder, os.R_OK) else []


def _is_a_package(path: Path) -> bool:
    return os.path.exists(path / "__init__.py")


def _importable_in(entry: Path) -> list[Path]:
    """A folder into which packages were installed is shown whole, and of any other only the modules and packages."""
    if archive := archive_around(entry):
        return [archive]
    entries = _entries_of(entry)
    if entry.is_file() or entry.suffix == ".egg" or any(path.suffix == ".dist-info" for path in entries):
        return [entry]
    return [path for path in entries if path.suffix in _IMPORTED_OR_READ_BY_PYTHON or _is_a_package(path)]


def _libraries_in(folder: Path) -> list[Path]:
    """A folder such as lib64 is shown whole, since libraries keep their plug-ins and data there."""
    if _ONLY_FOR_LIBRARIES.fullmatch(folder.name) or _is_a_package(folder):
        return [folder]
    return [path for path in _entries_of(folder) if LIBRARY_NAME.search(path.name)]


def library_folders(environment: Environment) -> list[str]:
    """The folders of the extensions' libraries, and of all that those need."""
    folders: set[str] = set()
    for status in environment.packages:
        if not status.checked:
            continue
        for attempt in status.checked.examined.attempts:
            folders.update(os.path.dirname(loaded.path) for loaded in attempt.resolution.root.closure())
    return sorted(folders)


def loaders_folders(scratch: Path) -> list[Mount]:
    """In the base image /lib is a link to /lib64, so one folder of links stands for both of this machine's."""
    links, mounts = scratch / "lib64", []
    links.mkdir()
    for folder in filter(Path.is_dir, _LOADERS_FOLDERS):
        in_container = folder.resolve()
        if not folder.is_symlink():  # on a system that keeps it apart from /usr
            in_container = scratch / f"system-{folder.name}"
            in_container.mkdir()
            mounts.append(Mount(folder, str(in_container)))
        for entry in folder.iterdir():
            if not os.path.lexists(links / entry.name):
                (links / entry.name).symlink_to(in_container / entry.name)
    return [*mounts, Mount(links, "/lib64")]
