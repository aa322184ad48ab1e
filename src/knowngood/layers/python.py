"""Python from conda-forge, and layers of wheels on top of it."""

import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.fetch import conda, uv
from knowngood.files import digest_of, walk_files, write_script
from knowngood.layers.spec import LayerSpec
from knowngood.process import run_tool
from knowngood.versions import numbers

_PROBES_IMPORT = (
    "__future__, ctypes, glob, hashlib, importlib.util, json, runpy, shlex, subprocess, tempfile, traceback, typing"
)
_COMES_WITH_TORCH = re.compile(r"torch$|triton$|nvidia-|cuda-")


def pin_python(version: str) -> LayerSpec:
    # The build string keeps out PyPy and, from 3.13 on, the free-threaded build.
    build = "cpython" if numbers(version) < (3, 13) else f"cp{version.replace('.', '')}"
    packages = conda.solve([f"python {version}.* *_{build}"])
    return LayerSpec(role="python", version=version, origin="conda", packages=packages)


def lay_out_python(spec: LayerSpec, prefix: Path) -> None:
    # Python.h includes crypt.h up to 3.10, and the compilers' sysroot lacks it.
    if (prefix / "include/crypt.h").is_file():
        shutil.copy(prefix / "include/crypt.h", prefix / f"include/python{spec.version}")
    compile_what_probes_import(prefix)


def compile_what_probes_import(prefix: Path) -> None:
    """A cell can't write bytecode, and without it every call of a compiler's shim takes half a second more."""
    run_tool([str(prefix / "bin/python3"), "-I", "-c", f"import {_PROBES_IMPORT}"])


def unmet(requirements: Sequence[str], python: str, installed: dict[str, str]) -> list[str]:
    """The requirements that call for an install. One on torch never does: the cell decides that."""
    wanted = []
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        applies = not requirement.marker or requirement.marker.evaluate(
            {"python_version": python, "python_full_version": f"{python}.0"}
        )
        met = name in installed and not requirement.extras and requirement.specifier.contains(installed[name], True)
        if applies and not met and name != "torch":
            wanted.append(str(requirement))
    return sorted(set(wanted))


def pin_requirements(requirements: Sequence[str], python: str, installed: dict[str, str]) -> LayerSpec:
    """A layer of what `installed` lacks. Other installed packages stay as they are where they can."""
    pins = {name: f"{name}=={version}" for name, version in installed.items()}
    of_torch = [pin for name, pin in pins.items() if _COMES_WITH_TORCH.match(name)]
    # No ordinary index has a version with a label, such as a nightly's triton.
    labelled = [name for name, version in installed.items() if "+" in version and name != "torch"]
    with tempfile.TemporaryDirectory() as folder:
        if "torch" in installed:
            everything, without = [*requirements, uv.placeholder("torch", installed["torch"], Path(folder))], labelled
        else:
            everything, without = list(requirements), ["torch", *labelled]
        try:
            packages = uv.Uv().resolve(everything, python, list(pins.values()), without)
        except uv.ConflictError:
            packages = uv.Uv().resolve(everything, python, of_torch, without)
    new = [package for package in packages if installed.get(package.name) != package.version]
    label = Requirement(requirements[0]).name
    if others := len(requirements) - 1:
        label += f"+{others}"
    return LayerSpec(role="pip", version=label, origin="wheels", packages=new, state=digest_of(python)[:8])


def install_requirements(spec: LayerSpec, target: Path, python: Path, on_status: Callable[[str], None]) -> None:
    if spec.packages:
        uv.Uv().install(spec.packages, target, python, {}, on_status)
    make_scripts_portable(target)


def make_scripts_portable(layer: Path) -> None:
    for script in walk_files(layer / "bin"):
        _make_script_portable(script)


def _make_script_portable(script: Path) -> None:
    with script.open("rb") as stream:
        if stream.read(2) != b"#!":
            return
    # uv writes a path with spaces as three lines of shell.
    launcher = re.compile(r"\A(#!/bin/sh\n'''exec'.*\n' '''|#!.*python.*)\n")
    write_script(script, launcher.sub("#!/usr/bin/env python\n", script.read_text(errors="replace")))
