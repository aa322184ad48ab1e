"""The environment that `install` and `exec` work on, and the GPUs that they work for."""

import contextlib
import os
import re
from pathlib import Path

from knowngood.causes import Cause
from knowngood.config.values import normalize
from knowngood.environment.environment import find_interpreter
from knowngood.errors import UsageError
from knowngood.install.outcome import CannotInstallError
from knowngood.layers import system
from knowngood.messages import Interpreter
from knowngood.plan.rules import DEFAULT_ARCH
from knowngood.progress import Progress
from knowngood.resolve.target import Target
from knowngood.resolve.torch_builds import cuda_of, suits_the_machine
from knowngood.results.gpus import gpu_capability
from knowngood.versions import ArchList, TorchVersion

_MOST_ANCESTORS = 4  # a shell or two lie between a notebook's kernel and us


def find_python(named: str | None) -> Interpreter:
    """With no name: a notebook's kernel, the active environment, a .venv, and last the Python on PATH."""
    if named is not None:
        return find_interpreter(named)
    conda = os.environ.get("CONDA_PREFIX")
    # Many shells start in conda's base environment, which nobody chose.
    active_conda = conda if os.environ.get("CONDA_DEFAULT_ENV") not in ("base", "root") else None
    chosen = _notebooks_python() or os.environ.get("VIRTUAL_ENV") or active_conda or _nearest_venv() or conda
    return find_interpreter(chosen or "")


def _notebooks_python() -> str | None:
    """After `!knowngood install`, the kernel's Python is seldom the one on PATH."""
    process = os.getppid()
    with contextlib.suppress(OSError):
        for _ in range(_MOST_ANCESTORS):
            program, *arguments = os.fsdecode(Path(f"/proc/{process}/cmdline").read_bytes()).split("\0")
            if "ipykernel_launcher" in arguments:
                return program
            parent = re.search(r"(?m)^PPid:\s*(\d+)", Path(f"/proc/{process}/status").read_text(errors="replace"))
            process = int(parent[1]) if parent else 0
    return None


def _nearest_venv() -> str | None:
    for folder in [Path.cwd(), *Path.cwd().parents]:
        if (folder / ".venv/pyvenv.cfg").is_file():
            return str(folder / ".venv")
    return None


class Gpus:
    """The GPUs that are named, or else this machine's. With neither, `archs` is a guess."""

    def __init__(self, named: list[str]) -> None:
        self.here = system.gpu_capabilities()
        listed = [_archs_of(name) for name in named] or self.here
        self.guess = ""
        if not listed:
            listed = [_from_the_variable() or DEFAULT_ARCH]
            self.guess = f"this machine has no GPU, so this is for {listed[0]}; --gpu names another"
        self.archs = ArchList.parse(";".join(listed))
        self.are_named = bool(named)

    @property
    def capabilities(self) -> list[str]:
        return list(dict.fromkeys(arch.capability for arch in self.archs.members))

    def say_if_guessed(self, progress: Progress) -> None:
        if self.guess:
            progress.note(self.guess)

    def say_if_missed_by(self, torch: TorchVersion, progress: Progress) -> None:
        if problem := self._missed_by(torch):
            progress.note(f"your {problem}. It stays, unless you name another torch")

    def require_code_in(self, torch: TorchVersion) -> None:
        if problem := self._missed_by(torch):
            fix = "ask for `torch` with no version, which takes one that suits it; or name your GPU with --gpu"
            raise CannotInstallError.of(Cause.NO_KERNEL_IMAGE, problem, fix)

    def _missed_by(self, torch: TorchVersion) -> str | None:
        if self.guess or not (torch.is_official_release and cuda_of(torch)):
            return None
        missed = [gpu for gpu in self.capabilities if not suits_the_machine(torch, Target(gpu=gpu))]
        return f"torch {torch} holds no code for compute capability {', '.join(missed)}" if missed else None


def _archs_of(name: str) -> str:
    with contextlib.suppress(ValueError):
        return normalize("arch", name)
    return gpu_capability(name)


def _from_the_variable() -> str | None:
    """An image that is built without a GPU names its GPUs so."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST")
    try:
        return normalize("arch", listed) if listed else None
    except ValueError as error:
        raise UsageError(f"TORCH_CUDA_ARCH_LIST: {error}", "unset it, or pass --gpu") from None
