"""The fields of advice.toml that are commands: for the system's installers and its shell, and to find something out."""

import shlex
from collections.abc import Callable

from packaging.utils import canonicalize_name

from knowngood.data import facts, packages
from knowngood.diagnose.systems import System
from knowngood.platforms import judged
from knowngood.resolve import fixes, routes
from knowngood.resolve.advice_case import AdviceCase
from knowngood.resolve.commands import conda_command
from knowngood.resolve.torch_builds import cuda_of
from knowngood.versions import CudaVersion

# An error may say that it requires one of these. The package of that name on the index is something else.
_NO_PYTHON_PACKAGES = (
    "python", "cuda", "cudnn", "nccl", "nvcc", "rocm", "gcc", "clang", "msvc", "glibc", "driver", "nvidia", "ffmpeg",
    "sm", "version",
)  # fmt: skip
# Outside Linux on x86-64, the default index may have only a CPU build of these.
_NEED_A_CUDA_BUILD = ("torch", "torchvision", "torchaudio")


def _install(case: AdviceCase) -> str | None:
    requirements = []
    for name_template, range_template in case.entry["requires"]:
        name = canonicalize_name(name_template.format_map(case.groups))
        listed = packages.listed(name)
        if name in _NO_PYTHON_PACKAGES or (listed and listed.repository):
            return None
        if name in _NEED_A_CUDA_BUILD and case.system is not System.LINUX:
            return None
        installed = (case.target.installed or {}).get(name)
        if installed and installed.origin.address:  # the index's package must not replace it
            return None
        requirements.append((name, range_template.format_map(case.groups).replace(" ", "")))
    return case.for_its_shell(fixes.install_command(case.target, *requirements))


def _conda(case: AdviceCase) -> str | None:
    if not case.is_linux:
        return None
    if "conda" in case.entry:
        return conda_command([template.format_map(case.groups) for template in case.entry["conda"]])
    return conda_command([case.finding.conda_package]) if case.finding.conda_package else None


def _apt(case: AdviceCase) -> str | None:
    if not case.is_linux:
        return None
    return routes.apt_command([template.format_map(case.groups) for template in case.entry["apt"]])


def _set(case: AdviceCase) -> str:
    name, template = case.entry["set"]
    value = template.format_map(case.groups)
    if case.system is System.WINDOWS:
        return f'set "{name}={value}"'  # in cmd.exe, which Visual Studio's prompts are
    return f"export {name}={shlex.quote(value)}"


def _torchs_cuda(case: AdviceCase) -> CudaVersion | None:
    if "wanted" in case.groups:
        return CudaVersion.parse(case.groups["wanted"])
    torch = case.target.torch
    if not torch:
        return None
    return cuda_of(torch) if case.system is System.LINUX else torch.cuda


def _torch_cuda(case: AdviceCase) -> str | None:
    cuda = _torchs_cuda(case)
    return str(cuda) if cuda else None


def _install_toolkit(case: AdviceCase) -> str | None:
    cuda = _torchs_cuda(case)
    if not (case.is_linux and case.knows_its_torches) or (cuda and cuda < facts.OLDEST_ON_CONDA):
        return None
    return routes.install_toolkit(cuda)


def _check(case: AdviceCase) -> str | None:
    return fixes.CHECK_ENV if case.is_linux else None


def _python(case: AdviceCase) -> str:
    installer = case.target.installer
    if case.target.installed is None:  # no environment was named
        return "python"
    return shlex.quote(installer.python or installer.program[0])


def _printing(case: AdviceCase, modules: str, values: str) -> str:
    """A command that every shell takes as it is."""
    return f'{_python(case)} -c "import {modules}; print({values})"'


def _show_python(case: AdviceCase) -> str:
    return _printing(case, "sys, sysconfig", "sys.executable, sys.version, sysconfig.get_platform()")


def show_torch(case: AdviceCase) -> str:
    values = "torch.__version__, torch.version.cuda, platform.machine(), platform.python_version()"
    return _printing(case, "platform, torch", values)


def _show_gpu(case: AdviceCase) -> str:
    return _printing(case, "torch", "torch.cuda.get_device_capability(), torch.cuda.get_arch_list()")


FIELDS: dict[str, Callable[[AdviceCase], str | None]] = {
    "install": _install,
    "conda": _conda,
    "apt": _apt,
    "set": _set,
    "torch_cuda": _torch_cuda,
    "install_toolkit": _install_toolkit,
    "check": _check,
    "cuda_target": lambda _: judged().cuda_target,
    "for_its_platform": lambda _: fixes.for_the_platform(),
    "python": _python,
    "pip_check": lambda case: fixes.asking_command(case.target, "check"),
    "pip_list": lambda case: fixes.asking_command(case.target, "list"),
    "show_python": _show_python,
    "show_torch": show_torch,
    "show_gpu": _show_gpu,
}
