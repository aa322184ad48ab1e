"""`knowngood exec`: a command in an environment, with the tools that its torch needs to compile."""

import contextlib
import os
from pathlib import Path

from knowngood.environment.environment import describe_anew
from knowngood.environment.import_path import import_path_of
from knowngood.environment.journal import undo_if_interrupted
from knowngood.errors import UsageError
from knowngood.install.destination import Gpus
from knowngood.install.toolchain import Toolchains
from knowngood.layers import compiler
from knowngood.messages import Interpreter
from knowngood.progress import Progress


def variables_for(python: Interpreter, gpus: Gpus, stack: contextlib.ExitStack, progress: Progress) -> dict[str, str]:
    """The tools stay in the cache until `stack` closes."""
    if undo_if_interrupted(Path(import_path_of(python).install_folder)):
        python = describe_anew(python)
    if not python.torch_cuda:
        what = f"its torch {python.torch} is for no CUDA" if python.torch else "it has no torch"
        raise UsageError(f"{python.executable} can't compile CUDA code: {what}", "knowngood install torch")
    gpus.say_if_guessed(progress)
    tools = Toolchains(python, gpus.archs, stack, progress).for_cuda(python)
    path = [Path(python.executable).parent, tools.adapter / "bin", tools.paths["cuda"] / "bin"]
    if tools.specs["compiler"].is_cached:
        path.append(tools.paths["compiler"] / compiler.TOOLS)
    return {
        "CUDA_HOME": str(tools.paths["cuda"]),
        "CC": str(tools.adapter / "bin/gcc"),
        "CXX": str(tools.adapter / "bin/g++"),
        "TORCH_CUDA_ARCH_LIST": str(gpus.archs),
        "PATH": os.pathsep.join([*map(str, path), os.environ.get("PATH", os.defpath)]),
    }
