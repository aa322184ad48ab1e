"""When something that does not load in a cell would load for a user."""

import re
import sys
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from knowngood.cell.installed import Installed
from knowngood.messages import Failure, Load
from knowngood.model import NOT_TRIED

NO_GPU = re.compile(
    r"no NVIDIA driver|No CUDA GPUs|0 active drivers|driver version is insufficient|stub library|no CUDA-capable device"
)
# No package on an index brings these back for a user. The Python that runs us may have lost them too.
_STANDARD_LIBRARY = sys.stdlib_module_names | {"imp", "distutils", "asyncore", "cgi", "imghdr", "pipes"}
_EXTENSION_NAME = re.compile(r"""Extension\(\s*(?:name\s*=\s*)?["'](\w+)""")


def failure_of(load: Load, installed: Installed) -> Failure | None:
    """What counts against the cell."""
    if load.kind == "executable":
        return None if excuse(load, installed) else load.error
    if load.package_error and not excuse(load, installed):
        return load.package_error
    return load.error


def excuse(load: Load, installed: Installed) -> str | None:
    """Why a package could not be imported here, or a program started, where that is no fault of the project's."""
    if load.kind == "executable" and load.error and NO_GPU.search(load.error.text):
        return f"{load.path} needs a GPU to start, so only its symbols were checked"
    error = load.package_error
    if not error:
        return None
    if error.missing_module:
        if not _is_someone_elses(error, installed):
            return None
        needed = f"{error.missing_module}, which the package does not declare or the index has no wheel of"
        return f"`import {load.package}` needs {needed}, {NOT_TRIED}; `build.requires` can add it"
    if NO_GPU.search(error.text):
        return f"`import {load.package}` needs a GPU, {NOT_TRIED}"
    return None


def _is_someone_elses(error: Failure, installed: Installed) -> bool:
    """Whether installing another package would bring the module."""
    top = str(error.missing_module).partition(".")[0]
    in_wheel = {path.name.partition(".")[0] for path in installed.folder.iterdir()}
    if error.in_installed_package or top in {"torch", *in_wheel, *_STANDARD_LIBRARY}:
        return False
    return canonicalize_name(top) in _declared_requirements(installed) or top not in _names_in_source(installed)


def _declared_requirements(installed: Installed) -> set[str]:
    return {canonicalize_name(re.split(r"[^\w.-]", text)[0]) for text in installed.requirements}


def _names_in_source(installed: Installed) -> set[str]:
    """Each module, package and extension of the project, at any depth: layouts differ, and so do search paths."""
    snapshot = installed.snapshot
    names = set(_EXTENSION_NAME.findall(snapshot.text("setup.py")))
    for name in snapshot.files:
        if name.endswith((".py", ".pyx", ".py.in")):
            names.update(part.partition(".")[0] for part in PurePosixPath(name).parts)
    return names
