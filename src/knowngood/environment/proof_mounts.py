"""What a container must see of this machine to start an environment's Python as it starts here.

All is read-only and at its own path, since .pth files, import hooks and run paths name it so.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from knowngood.engines.protocol import Mount
from knowngood.environment.archives import archive_around
from knowngood.environment.environment import Environment

# The packages may have been built for this machine's C library, and may use its other libraries.
_SYSTEM = ("/usr", "/etc/alternatives", "/etc/ld.so.cache")
_LOADERS_FOLDERS = (Path("/lib64"), Path("/lib"))
_THE_CONTAINERS_OWN = {Path("/"), Path("/tmp")}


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
    yield from (imports.prefix, python.home, os.path.dirname(os.path.realpath(python.executable)))
    for entry in imports.entries:
        yield str(archive_around(Path(entry)) or entry)
    yield from (*environment.search_path, *library_folders(environment))
    yield from (os.path.dirname(loaded.path) for loaded in environment.host.process.loaded)
    for hook in imports.hooks.values():
        yield from hook.places
    for copy in environment.copies.values():
        if copy.distribution.is_editable and copy.source_folder:
            yield str(copy.source_folder)
        if copy.distribution.is_editable or copy.elsewhere:
            yield from map(str, copy.modules.values())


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
