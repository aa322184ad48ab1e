"""The commands that lead from what a user has to what a cell had. Values are quoted, since people paste these."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace

from knowngood.data.facts import OLDEST_ON_CONDA
from knowngood.model import CellResult
from knowngood.platforms import judged
from knowngood.resolve.builds import plan_from_cell
from knowngood.resolve.commands import conda_command, install_command, render
from knowngood.resolve.fixes import torch_command
from knowngood.resolve.plan import InstallPlan, PlannedPackage
from knowngood.resolve.target import Target
from knowngood.resolve.torch_builds import builds_that_suit, suits_the_machine
from knowngood.results.atlas import AtlasEntry, installation_for, release_of
from knowngood.results.gpus import NO_KNOWN_DRIVER, least_driver
from knowngood.results.lookup import value_of
from knowngood.versions import CompilerVersion, CudaVersion, TorchVersion, minor_of, numbers


def how_to_change(cell: CellResult, target: Target) -> dict[str, str]:
    """For each thing that can differ, how to get this cell's."""
    steps = {}
    if torch := value_of(cell, "torch"):
        steps["torch"] = _install_torch(TorchVersion.parse(torch), target)
    if numbers(cuda := value_of(cell, "cuda") or ""):
        steps["cuda"] = install_toolkit(CudaVersion.parse(cuda))
    if re.fullmatch(r"(gcc|clang)-[0-9][0-9.]*", name := value_of(cell, "compiler") or ""):
        compiler = CompilerVersion.parse(name)
        package = "clangxx" if compiler.is_clang else "gxx"
        steps["compiler"] = conda_command([f"{package}={compiler.major}"])
    if python := minor_of(value_of(cell, "python") or ""):
        steps["python"] = f"uv venv --python {python}"
    if ref := _cutlass_ref(cell):
        steps["cutlass"] = f'git -C "$CUTLASS_DIR" checkout {shlex.quote(ref.lstrip("-"))}'
    capabilities = []
    for artifact in cell.artifacts:
        capabilities += artifact.runs_on
    steps["gpu"] = f"# use a GPU of compute capability {', '.join(dict.fromkeys(capabilities))}"
    steps["driver"] = update_driver(least_driver(cell, target.gpu))
    return steps


def _install_torch(torch: TorchVersion, target: Target) -> str:
    """That build, or else one of its release that has code for the user's GPU."""
    only_the_gpu = Target(gpu=target.gpu)  # the driver has a step of its own
    if not torch.is_official_release or suits_the_machine(torch, only_the_gpu):
        return torch_command(torch, target)
    builds = builds_that_suit(torch.release, only_the_gpu)
    if not builds:
        return f"# no build of torch {shlex.quote(torch.release)} has code for this GPU"
    return torch_command(builds[0], target)


def update_driver(least: int) -> str:
    if least == NO_KNOWN_DRIVER:
        return "# install the NVIDIA driver that came with this CUDA, or a newer one"
    return f"# update the NVIDIA driver to {least} or newer"


def apt_command(packages: Sequence[str]) -> str:
    return f"sudo apt-get install {shlex.join(packages)}"


def install_toolkit(cuda: CudaVersion | None) -> str:
    """With None, the toolkit of whichever torch is installed."""
    if cuda and cuda < OLDEST_ON_CONDA:
        return f"# install CUDA {cuda}, and set CUDA_HOME to it"
    version = cuda or "\"$(python -c 'import torch; print(torch.version.cuda)')\""
    # torch looks for the headers in $CUDA_HOME/include, and conda keeps them elsewhere.
    headers = f"$CONDA_PREFIX/{judged().cuda_target}/include"
    variables = f'CUDA_HOME="$CONDA_PREFIX" CPATH="{headers}${{CPATH:+:$CPATH}}"'
    return f"{conda_command(['cuda-toolkit='])}{version} && export {variables}"


def _cutlass_ref(cell: CellResult) -> str | None:
    if commit := cell.versions.get("cutlass_commit"):
        return commit
    if "cutlass" not in cell.axes:
        return None
    return f"v{cell.versions.get('cutlass', cell.axes['cutlass'])}"


def commands_for_cell(entry: AtlasEntry, cell: CellResult, changes: Collection[str], target: Target) -> list[str]:
    """To install a package as a cell of the atlas built it, after `changes` to the machine. The last installs it."""
    steps = how_to_change(cell, target)
    if cell.lean:  # it says nothing of pip's build. `install` brings its own toolkit
        wanted = [f"{entry.package}=={release_of(cell, entry)}"]
        if "torch" in changes and "torch" in cell.axes:
            wanted.append(f"torch=={cell.axes['torch']}")
        return [*(steps[name] for name in changes if name in ("gpu", "driver")), install_command(wanted)]
    if "gpu" in changes:
        target = replace(target, gpu=None)
    package = plan_from_cell(entry, cell, target)
    if "torch" in changes and package.before:  # what is there was built for the other torch
        package = replace(package, reinstalls=True)
    how = installation_for(cell, entry)
    if how.is_prebuilt:  # a wheel needs no toolkit
        steps.pop("cuda", None)
    commands = [steps[name] for name in changes if name in steps]
    packages = [package]
    if how.builds_on_first_use:
        packages.insert(0, PlannedPackage("ninja", None, specifier=""))
    keep = [f"torch=={TorchVersion.parse(cell.axes['torch']).release}"] if "torch" in cell.axes else []
    return [*commands, *render(InstallPlan(packages, keep), target.installer)]
