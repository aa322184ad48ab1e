"""Putting our own command first in a fix, wherever `install` or `exec` would do what the rest of it describes."""

import re
import shlex

from knowngood.causes import Cause
from knowngood.data import packages
from knowngood.diagnose.failing_package import release_in
from knowngood.finding import Finding
from knowngood.resolve.advice_case import AdviceCase
from knowngood.resolve.plan import OriginKind
from knowngood.resolve.target import Target

# `install` brings its own toolkit and compiler, sets the architectures and the switches, and ports what is red.
_OF_THE_TOOLCHAIN = (
    Cause.TOOLKIT_NOT_FOUND, Cause.TOOLKIT_TORCH_MISMATCH, Cause.HOST_COMPILER_TOO_NEW, Cause.HOST_COMPILER_TOO_OLD,
    Cause.COMPILER_NOT_FOUND, Cause.NVCC_HOST_BUG, Cause.ARCH_LIST_UNSET, Cause.BUILD_ISOLATION,
)  # fmt: skip
_OF_THE_SOURCE = (
    Cause.CXX_STANDARD_TOO_LOW, Cause.CXX_NAME_CLASH, Cause.UNSUPPORTED_ARCH, Cause.REMOVED_API, Cause.MISSING_INCLUDE,
    Cause.CUTLASS_MISSING, Cause.CUTLASS_CUDA_SKEW, Cause.SOURCE_MISSING, Cause.HEADER_MISSING, Cause.NO_DEVICE_CODE,
)  # fmt: skip
# The package is there, and is no build for this torch, Python or GPU.
_OF_ITS_BUILD = (
    Cause.TORCH_VERSION_SKEW, Cause.CXX11_ABI, Cause.PYTHON_ABI, Cause.OPERATOR_MISSING, Cause.EXTENSION_NOT_BUILT,
    Cause.NO_KERNEL_IMAGE, Cause.LIBSTDCXX_TOO_OLD, Cause.GLIBC_TOO_OLD, Cause.NO_MATCHING_WHEEL,
    Cause.UNSUPPORTED_PTX,
)  # fmt: skip
_COMPILES_WHEN_IT_RUNS = re.compile(r"Error building extension|torch_extensions/|_jit_compile|jit_load|load_inline")
_IS_INSTALLING = re.compile(r"setup\.py|pip-install-|pip-req-build|[Bb]uilding (wheel|editable)|build_ext|egg_info")
BY_HAND = "Or by hand: "


def our_command(name: str, target: Target, *arguments: str) -> str:
    """`install` or `exec`, for the environment that the user has named."""
    installer = target.installer
    env = ["--env", installer.python or installer.program[0]] if target.installed is not None else []
    return shlex.join(["knowngood", name, *env, *arguments])


def with_our_command(finding: Finding, case: AdviceCase) -> Finding:
    first = _our_way(finding, case) if case.is_linux else None
    return finding.but(fix=f"{first}\n{BY_HAND}{finding.fix}") if first else finding


def _our_way(finding: Finding, case: AdviceCase) -> str | None:
    cause, target = finding.cause, case.target
    if _COMPILES_WHEN_IT_RUNS.search(case.text) and not _IS_INSTALLING.search(case.text):
        if cause not in (*_OF_THE_TOOLCHAIN, Cause.HEADER_MISSING):
            return None
        command = our_command("exec", target, "--", "python", "YOUR_SCRIPT.py")
        return f"start your program with a toolkit and a compiler that fit its torch:\n  {command}"
    is_a_build = cause in (*_OF_THE_TOOLCHAIN, *_OF_THE_SOURCE)
    if not (is_a_build or cause in _OF_ITS_BUILD):
        return None
    if what := _as_install_takes_it(case):
        return f"install a build that fits your torch and your GPU:\n  {our_command('install', target, *what)}"
    if is_a_build:
        return f"in the project's checkout, let knowngood build it:\n  {our_command('install', target, '.')}"
    if cause == Cause.EXTENSION_NOT_BUILT and not case.package:
        return f"in the project's checkout, build its extensions:\n  {our_command('install', target, '-e', '.')}"
    return None


def _as_install_takes_it(case: AdviceCase) -> list[str]:
    """Nothing for a name that is only guessed from a folder, which on an index may be someone else's."""
    package = case.package
    if not package:
        return []
    installed = (case.target.installed or {}).get(package.name)
    if installed and installed.origin.kind in (OriginKind.FOLDER, OriginKind.REPOSITORY):
        return ["-e", installed.origin.address] if installed.origin.is_editable else [installed.origin.address]
    if installed and installed.origin.kind is not OriginKind.INDEX:
        return []
    if package.repository:
        return [f"git+{package.repository}"]
    if package.pinned_by_torch or not packages.listed(package.name):
        return []
    # A release tells a renamed package's name. That in the text may be the very one that can't fit.
    release = _known_to_work(case, package.name) or release_in(case.text, package)
    return [package.name_for(release) if release else package.name]


def _known_to_work(case: AdviceCase, name: str) -> str | None:
    results, torch = case.atlas.wheels(name), case.target.torch
    tries = results.tried_with(torch.release) if results and torch else []
    return next((tried.version for tried in tries if tried.works), None)
