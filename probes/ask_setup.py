"""Find the variable or option that makes a setup.py compile CUDA code, by running it with each that it names."""

from __future__ import annotations

import importlib
import os
import re
import runpy
import signal
import sys
from typing import Any

from build_messages import SetupAnswer, SetupQuestion
from jobs import exit_at_once, read_job, write_report

_NAMED = re.compile(r"""["'](--[a-z][\w-]*|[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|CUDA|GPU)["']""")
_LIKELY = re.compile(r"(?i)cuda|gpu|ext|ops|kernel")
_MOST_NAMES, _SECONDS_FOR_EACH = 40, 30
_HAS_CUDA = 42  # an exit status


def _stop_at_setup(**arguments: Any) -> None:
    for extension in arguments.get("ext_modules") or []:
        if any(str(source).endswith(".cu") for source in extension.sources):
            exit_at_once(_HAS_CUDA)
    exit_at_once()


def _compiles_cuda(switch: str) -> bool:
    """In a child, which ends before anything is built."""
    child = os.fork()
    if not child:
        signal.alarm(_SECONDS_FOR_EACH)
        sys.argv[:] = ["setup.py", "bdist_wheel"]
        name, is_a_variable, value = switch.partition("=")
        if is_a_variable:
            os.environ[name] = value
        elif name:
            sys.argv.append(name)
        try:
            runpy.run_path("setup.py", run_name="__main__")
        finally:
            exit_at_once(1)
    status = os.waitpid(child, 0)[1]
    return os.WIFEXITED(status) and os.WEXITSTATUS(status) == _HAS_CUDA


def _switches() -> list[str]:
    """Variables go first, since every installer passes them on."""
    with open("setup.py", errors="replace") as script:
        names = [name for name in dict.fromkeys(_NAMED.findall(script.read())) if name not in os.environ]
    names.sort(key=lambda name: (not _LIKELY.search(name), name.startswith("-")))
    switches = []
    for name in names[:_MOST_NAMES]:
        if name.startswith("-"):
            switches.append(name)
        else:
            switches += [f"{name}={value}" for value in ("1", "TRUE", "ON", "0")]
    return switches


def main() -> None:
    if read_job(SetupQuestion).has_torch:
        importlib.import_module("torch.utils.cpp_extension")  # once, for all children
    for module in ("setuptools", "distutils.core"):
        setattr(importlib.import_module(module), "setup", _stop_at_setup)  # noqa: B010
    sys.path.insert(0, os.getcwd())
    switch = None
    if not _compiles_cuda(""):
        switch = next(filter(_compiles_cuda, _switches()), None)
    write_report(SetupAnswer(switch))
    exit_at_once()


if __name__ == "__main__":
    main()
