"""Components that this machine already has. Finding them needs no network."""

import functools
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from knowngood.errors import UnavailableError
from knowngood.files import digest_of, sampled_digest
from knowngood.layers.spec import LayerSpec, Role
from knowngood.message_json import decode
from knowngood.messages import Device, Interpreter
from knowngood.process import run_tool
from knowngood.resources import PROBES
from knowngood.versions import CompilerVersion, CudaVersion, TorchVersion

# The first would hide a probe's own modules from it, and the second would keep it waiting at a prompt.
_UPSETS_A_PROBE = ("PYTHONSAFEPATH", "PYTHONINSPECT")


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _UPSETS_A_PROBE}


def _output(*argv: str) -> str:
    try:
        done = run_tool(argv, _environment())
    except OSError as error:
        raise UnavailableError(f"{argv[0]} can't be run: {error.strerror}") from None
    if done.returncode:
        raise UnavailableError(f"{argv[0]} failed: {' '.join(done.stderr.split())[-300:]}")
    return done.stdout


@functools.cache
def ask_python(executable: str) -> dict[str, Any]:
    """Run probes/describe_python.py. It answers in a file, so whatever else that Python prints does no harm."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "answer.json")
        printed = _output(executable, "-B", str(PROBES / "describe_python.py"), str(file))
        if not file.is_file():
            raise UnavailableError(f"{executable} is not a Python 3.8 or later")
        answer: dict[str, Any] = json.loads(file.read_bytes())
    answer["imports"]["is_noisy"] = bool(printed.strip())
    return answer


@functools.cache
def describe_python(executable: str) -> Interpreter:
    interpreter = decode(Interpreter, ask_python(executable)["interpreter"])
    packages: dict[str, str] = {canonicalize_name(name): version for name, version in interpreter.packages.items()}
    return interpreter._replace(packages=packages)


def forget_pythons() -> None:
    """For when an environment has changed."""
    ask_python.cache_clear()
    describe_python.cache_clear()


def torch_of(python: Interpreter) -> TorchVersion | None:
    return TorchVersion.installed(python.torch, python.torch_cuda) if python.torch else None


def current_python() -> Interpreter:
    """The first Python that has torch: on PATH, then ours. nox and pipx put one without it first."""
    on_path = []
    for folder in os.environ.get("PATH", "").split(os.pathsep):
        if executable := shutil.which("python3", path=folder):
            on_path.append(executable)
    without_torch = []
    for executable in dict.fromkeys([*on_path[:3], sys.executable]):
        try:
            interpreter = describe_python(executable)
        except UnavailableError:
            continue
        if interpreter.torch:
            return interpreter
        without_torch.append(interpreter)
    return without_torch[0]


def _local(role: Role, version: str, path: Path, state: Sequence[object], content: Sequence[object]) -> LayerSpec:
    """`state` shows a change on this machine. `content` is equal for equal components, on any machine."""
    status = path.stat()
    return LayerSpec(
        role=role,
        version=version,
        origin="folder" if role == "cuda" else "system",  # a toolkit can be mounted into a container
        folder=str(path),
        state=digest_of(status.st_size, status.st_mtime_ns, *state)[:16],
        content=digest_of(*content)[:12],
        is_portable=False,
    )


def _toolkit_content(folder: Path) -> str:
    if folder == Path("/usr"):  # a distribution's toolkit, which lies among everything else
        return sampled_digest(folder, ["bin/nvcc", "include/cuda.h", "lib/nvidia-cuda-toolkit"])
    return sampled_digest(folder, ["bin", "include", "lib64", "nvvm"])


def toolkit_in(folder: Path) -> LayerSpec:
    nvcc = folder / "bin/nvcc"
    banner = _output(str(nvcc), "--version")
    release = re.search(r"release (\d+\.\d+)", banner)
    if not release:
        raise UnavailableError(f"{nvcc} does not say which CUDA release it is")
    real_folder = folder.resolve()
    state = [banner, nvcc.stat().st_mtime_ns]
    return _local("cuda", release[1], real_folder, state, content=[banner, _toolkit_content(real_folder)])


def toolkit() -> LayerSpec:
    folders = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    if nvcc := shutil.which("nvcc"):
        folders.append(str(Path(nvcc).resolve().parents[1]))
    folders.append("/usr/local/cuda")
    for folder in folders:
        if folder and Path(folder, "bin/nvcc").is_file():
            return toolkit_in(Path(folder))
    raise UnavailableError("this machine has no nvcc in CUDA_HOME, on PATH or in /usr/local/cuda", "set CUDA_HOME")


def compiler() -> LayerSpec:
    driver = shutil.which(os.environ.get("CXX") or "g++") or shutil.which("clang++")
    if not driver:
        raise UnavailableError("this machine has no C++ compiler on PATH", "install g++, or set CXX")
    banner = _output(driver, "--version")
    major = _output(driver, "-dumpversion").strip().partition(".")[0]
    version = CompilerVersion("clang" if "clang" in banner else "gcc", major)
    front_end = _output(driver, "-print-prog-name=cc1plus").strip()  # gcc's driver is only a small part of it
    digests = [sampled_digest(Path(program), ["."]) for program in (driver, front_end) if os.path.isabs(program)]
    return _local("compiler", str(version), Path(driver), state=[banner], content=[banner, *digests])


def c_compiler_beside(cxx: Path) -> Path:
    return cxx.with_name(cxx.name.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc"))


def python(interpreter: Interpreter) -> LayerSpec:
    program = Path(interpreter.executable)
    state = [interpreter.packages]
    return _local("python", interpreter.version, program, state, content=[*state, sampled_digest(program, ["."])])


def torch(interpreter: Interpreter) -> LayerSpec:
    if not interpreter.torch or not interpreter.torch_folder:
        raise UnavailableError("no Python on PATH has torch", "activate the environment that has it")
    if not interpreter.torch_cuda:
        message = f"this machine's torch {interpreter.torch} is a CPU build"
        raise UnavailableError(message, "install a CUDA build of torch")
    version = TorchVersion.parse(interpreter.torch).built_for(CudaVersion.parse(interpreter.torch_cuda))
    folder = Path(interpreter.torch_folder)
    digest = sampled_digest(folder, ["include", "lib", "utils/cpp_extension.py"])
    state = [interpreter.torch, interpreter.packages]
    return _local("torch", str(version), folder.parent, state, content=[*state, digest])


def gpu() -> Device | None:
    """This machine's GPU. A child process asks, since a broken driver can crash whatever loads it."""
    # With -S, no start-up file can print into the answer.
    printed = run_tool([sys.executable, "-S", str(PROBES / "gpu.py")], _environment()).stdout
    described = json.loads(printed or "null")
    return decode(Device, described) if described else None


def gpu_capabilities() -> list[str]:
    """The compute capability of each GPU that this process may use."""
    printed = run_tool([sys.executable, "-S", str(PROBES / "gpu.py"), "--all"], _environment()).stdout
    return list(json.loads(printed or "[]"))
