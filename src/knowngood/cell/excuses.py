"""When a package that does not import in a cell would import for a user."""

import re

from knowngood.builds.artifacts import module_name
from knowngood.cell.installed import Installed
from knowngood.messages import Failure, Load

_NO_GPU = re.compile(r"no NVIDIA driver|No CUDA GPUs|0 active drivers|driver version is insufficient|stub library")


def failure_of(load: Load, installed: Installed) -> Failure | None:
    """What counts against the cell."""
    if load.package_error and not excuse(load, installed):
        return load.package_error
    return load.error


def excuse(load: Load, installed: Installed) -> str | None:
    """Why the package could not be imported here, where that is no fault of the project's."""
    error = load.package_error
    if not error:
        return None
    if error.missing_module:
        if error.missing_module.partition(".")[0] in _own_modules(installed):
            return None
        needed = f"{error.missing_module}, which is not in `build.requires`"
        return f"`import {load.package}` needs {needed}, so it was not tried"
    if _NO_GPU.search(error.text):
        return f"`import {load.package}` needs a GPU, so it was not tried"
    return None


def _own_modules(installed: Installed) -> set[str]:
    snapshot = installed.snapshot
    python_files = (name.removeprefix(f"{snapshot.subdir}/") for name in snapshot.files if name.endswith(".py"))
    in_source = {name.partition("/")[0].removesuffix(".py") for name in python_files}
    built = {module_name(artifact, installed.kind == "wheel") for artifact in installed.artifacts}
    return {"torch", *installed.packages, *in_source, *built}
