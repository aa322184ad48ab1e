"""A sandbox's file system: the base layer with a cell's mounts in it, as options for bubblewrap.

The layer is read-only, so no place for a mount can be made in it. A folder that is to hold a mount is therefore made
anew in memory, and the layer's entries in it are mounted one by one.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from knowngood.engines.protocol import Mount

# /sys tells torch of the processor, and the driver of the GPUs.
_OF_THE_KERNEL = ("--proc", "/proc", "--dev", "/dev", "--ro-bind-try", "/sys", "/sys", "--tmpfs", "/tmp")
_TOOLS = Path("/usr/bin")


def root_options(base_layer: Path, mounts: Sequence[Mount], devices: Sequence[str]) -> list[str]:
    targets = {Path(mount.target) for mount in mounts}
    options = [*_show_folder(base_layer, Path("/"), targets | {Path("/tmp")}), *_OF_THE_KERNEL]
    for mount in sorted(mounts, key=lambda mount: Path(mount.target)):  # a folder before what lies in it
        options += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    for device in devices:
        options += ["--dev-bind", device, device]
    return [*options, "--remount-ro", "/"]


def _show_folder(base_layer: Path, folder: Path, targets: Collection[Path]) -> Iterator[str]:
    for name in sorted(os.listdir(base_layer / folder.relative_to("/"))):
        path = folder / name
        source = base_layer / path.relative_to("/")
        holds_a_mount = any(path in target.parents for target in targets)
        if path in targets:
            continue
        if path == Path("/bin"):  # as in the base image, so that it follows a /usr that is mounted
            yield from ("--symlink", "usr/bin", str(path))
        elif path == _TOOLS and holds_a_mount:  # in the layer it is a link to a folder that others see too
            yield from _link_tools(source, targets)
        elif source.is_symlink():
            yield from ("--symlink", os.readlink(source), str(path))
        elif holds_a_mount:
            yield from ("--dir", str(path))
            yield from _show_folder(base_layer, path, targets)
        else:
            yield from ("--ro-bind", str(source), str(path))


def _link_tools(link: Path, targets: Collection[Path]) -> Iterator[str]:
    for name in sorted(os.listdir(link)):
        if _TOOLS / name not in targets:
            yield from ("--symlink", f"../{os.readlink(link)}/{name}", str(_TOOLS / name))
