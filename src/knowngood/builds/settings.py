"""The variables that a build is given, and how CUTLASS reaches it."""

import os
import re
from collections.abc import Mapping, Sequence

from knowngood.builds.workspace import Workspace
from knowngood.config.schema import Build
from knowngood.config.secrets import AXIS_SECRET
from knowngood.errors import UsageError
from knowngood.files import remove_tree
from knowngood.model import AXES
from knowngood.platforms import HOST
from knowngood.sources.build_traits import BuildTraits, force_switches_in
from knowngood.sources.snapshot import Snapshot
from knowngood.versions import ArchList

# Such as APEX_CUDA_EXT and MMCV_WITH_OPS. The other switches only stop a build from skipping or hiding its work.
_ADDS_A_PART = re.compile(r"_(EXT|OPS)$")


def force_switches(snapshot: Snapshot, traits: BuildTraits, build: Build) -> dict[str, str]:
    """The variables that make a setup.py build its CUDA code, although it sees no GPU. `build.env` overrides them."""
    setup = snapshot.text("setup.py")
    switches = {"FORCE_CUDA": "1"}
    for name in force_switches_in(setup):
        switches[name] = "TRUE" if name.endswith("BUILD") else "1"
    for name, value in traits.known_switches.items():
        # A part that the config left out on purpose might not build, and would turn the cell red.
        if not (_ADDS_A_PART.search(name) and _chooses_parts(build, setup, family=name.partition("_")[0])):
            switches[name] = value
    return switches


def _chooses_parts(build: Build, setup: str, family: str) -> bool:
    """Whether the config says itself what to build: by a command, an option of setup.py's, or a variable."""
    if build.run or build.device_code == "none":
        return True
    choices = [argument.partition("=")[0] for argument in build.args if argument.startswith("--")]
    choices += [name for name in build.env if name.startswith(f"{family}_")]
    return any(f'"{choice}"' in setup or f"'{choice}'" in setup for choice in choices)


def own_axes(axes: Mapping[str, str], build: Build) -> dict[str, str]:
    """The project's own axes as variables. A value that is a secret's alias is replaced by the secret."""
    return {name: build.env.get(AXIS_SECRET + value, value) for name, value in axes.items() if name not in AXES}


def chosen_variables(build: Build) -> dict[str, str]:
    """`build.env`, without the secrets of axes: a cell gets only its own."""
    return {name: value for name, value in build.env.items() if not name.startswith(AXIS_SECRET)}


def expanded(chosen: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    """`$CUDA_HOME` and the like stand for the cell's own values, which differ between engines."""

    def value_of(reference: re.Match[str]) -> str:
        return known.get(reference[1] or reference[2], reference[0])

    return {name: re.sub(r"\$\{(\w+)\}|\$(\w+)", value_of, text) for name, text in chosen.items()}


def build_variables(workspace: Workspace, snapshot: Snapshot, archs: ArchList, jobs: int) -> dict[str, str]:
    variables = {
        "TORCH_CUDA_ARCH_LIST": str(archs),
        "CUDAARCHS": ";".join(arch.code if arch.with_ptx else f"{arch.code}-real" for arch in archs.members),
        "KNOWNGOOD_BUILD_ARCH": ";".join(arch.capability for arch in archs.members),
        "KNOWNGOOD_SM": archs.members[0].code,
        "CUDA_PATH": workspace.seen("cuda_home"),
        "TORCH_EXTENSIONS_DIR": workspace.work("jit"),
        "TORCH_NO_COMPILER_WRAPPER": "1",
        "MAX_JOBS": str(jobs),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs),
        "MAKEFLAGS": "-k",  # every link error, not only the first target's
        "PIP_NO_INDEX": "1",  # a cell has no network, and pip would wait for one
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "COLLECT_NO_DEMANGLE": "1",  # exact symbols; findings demangle them
    }
    variables |= version_variables(snapshot)
    if "conda" in workspace.specs:
        variables["CMAKE_PREFIX_PATH"] = workspace.seen("conda")
        variables["LIBRARY_PATH"] = os.pathsep.join(workspace.library_folders()[1:])
    if includes := _include_folders(workspace):
        variables["CPATH"] = os.pathsep.join(includes)
    return variables


def version_variables(snapshot: Snapshot) -> dict[str, str]:
    """The copy has no .git to read a version from."""
    scripts = snapshot.text("pyproject.toml") + snapshot.text("setup.py")
    if re.search(r"scm|hatch-vcs", scripts) and not snapshot.text("PKG-INFO"):
        return {"SETUPTOOLS_SCM_PRETEND_VERSION": "0.0.0"}
    return {}


def _include_folders(workspace: Workspace) -> list[str]:
    folders = []
    if "cutlass" in workspace.specs:
        folders += [workspace.seen("cutlass", "include"), workspace.seen("cutlass", "tools/util/include")]
    if "conda" in workspace.specs:
        folders += [workspace.seen("conda", f"{HOST.cuda_target}/include"), workspace.seen("conda", "include")]
        # These two install one folder below the paths that code includes.
        nested = (f"include/{name}" for name in ("eigen3", "opencv4"))
        folders += [workspace.seen("conda", path) for path in nested if (workspace.paths["conda"] / path).is_dir()]
    return folders


def cutlass_paths(build: Build, snapshot: Snapshot, traits: BuildTraits) -> Sequence[str]:
    if build.cutlass.path:
        return [os.path.normpath(os.path.join(snapshot.subdir, build.cutlass.path))]
    return traits.cutlass_paths


def supply_cutlass(workspace: Workspace, build: Build, paths: Sequence[str]) -> dict[str, str]:
    """Link the cell's CUTLASS over the project's own, and return the variables that name it."""
    if "cutlass" in workspace.specs:
        folder, source = workspace.seen("cutlass"), workspace.folder / "src"
        for path in paths:
            link = source / path
            if link == source or not link.parent.resolve().is_relative_to(source):
                raise UsageError(f"CUTLASS can't be put at {path}: that is no folder inside the source")
            remove_tree(link)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(folder)
    elif paths:
        folder = workspace.work("src", paths[0])
    else:
        return {}
    variables = {"CUTLASS_DIR": folder, "CUTLASS_PATH": folder}
    if build.cutlass.variable:
        variables[build.cutlass.variable] = folder
    return variables
