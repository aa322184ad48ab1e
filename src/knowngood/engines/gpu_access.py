"""What a cell needs of this machine to use its GPU: the user's choice of GPUs, device files, and the driver's files."""

import contextlib
import functools
import glob
import itertools
import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from knowngood.engines.protocol import Mount
from knowngood.files import cache_lock
from knowngood.nodes import this_node
from knowngood.process import run_tool
from knowngood.resources import PROBES

_CHOICE_OF_GPUS = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")  # the second gives the first's numbers their meaning
# After NVIDIA's usual files come WSL's and a Jetson's.
_DEVICES = ("nvidia*", "dxg", "nvgpu", "nvhost-*", "nvmap")
# libcuda opens these by name. No toolkit's library matches, so none can make up for one that a cell lacks.
_LIBRARIES = ("libcuda.so.*", "libcudadebugger.so.*", "libnvidia-*.so.*", "libdxcore.so", "libnvrm_*.so", "libnvos.so")
_SEARCHED_IN_A_CELL = "/usr/lib64"


def gpu_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _CHOICE_OF_GPUS if name in os.environ}


def gpu_turn() -> contextlib.AbstractContextManager[bool]:
    """One test at a time on this machine, also across runs. Other nodes that share the cache have their own GPUs."""
    return cache_lock(f"gpu-{this_node()}")


def device_files() -> list[str]:
    """Those of every GPU, since CUDA would number the GPUs anew if some were missing."""
    _driver_folders()  # on a server that has just started, the driver's first use makes them
    return sorted(path for pattern in _DEVICES for path in glob.glob(f"/dev/{pattern}"))


def driver_mounts(others: Sequence[Mount]) -> list[Mount]:
    libraries: dict[str, Path] = {}
    for folder, pattern in itertools.product(_driver_folders(), _LIBRARIES):
        libraries |= {path.name: path for path in sorted(folder.glob(pattern)) if path.is_file()}
    seen = {Path(mount.target) for mount in others}
    if Path("/usr") in seen:  # the cell has this machine's loader, which looks where it does here
        unseen = [path for path in libraries.values() if seen.isdisjoint([path, *path.parents])]
        return [Mount(path.resolve(), str(path)) for path in unseen if path.parts[1] not in ("lib", "lib64")]

    mounts = [Mount(path.resolve(), f"{_SEARCHED_IN_A_CELL}/{name}") for name, path in libraries.items()]
    if tool := shutil.which("nvidia-smi"):
        mounts.append(Mount(Path(tool).resolve(), "/usr/bin/nvidia-smi"))
    return mounts


@functools.cache
def _driver_folders() -> list[Path]:
    """Some distributions keep a part of the driver in a folder of its own, and link to that."""
    printed = run_tool([sys.executable, "-ES", str(PROBES / "gpu.py"), "--library"]).stdout
    library = json.loads(printed or "null")
    if not library:
        return []
    return [Path(library).resolve().parent, Path(library).absolute().parent]
