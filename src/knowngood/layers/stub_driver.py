"""NVIDIA's stand-ins for its driver's libraries, a few hundred kilobytes. With them, what links to the driver loads."""

import shutil
from pathlib import Path

from knowngood.fetch import conda
from knowngood.layers.spec import LayerSpec
from knowngood.platforms import HOST

_STUBS = {"cuda-driver-dev": "libcuda.so", "cuda-nvml-dev": "libnvidia-ml.so"}


def pin() -> LayerSpec:
    packages = [package for package in conda.solve(list(_STUBS)) if package.name.startswith(tuple(_STUBS))]
    return LayerSpec(role="conda", version="cuda-driver-dev", origin="conda", packages=packages)


def copy_stubs(layer: Path, folder: Path) -> Path:
    """Into that folder, under the names that the real libraries have."""
    folder.mkdir(exist_ok=True)
    for name in _STUBS.values():
        shutil.copyfile(layer / HOST.cuda_target / "lib/stubs" / name, folder / f"{name}.1")
    return folder
