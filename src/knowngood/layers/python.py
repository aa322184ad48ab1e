"""Python from conda-forge, and layers of wheels on top of it."""

import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.errors import UnavailableError
from knowngood.fetch import conda, index, uv
from knowngood.files import digest_of, walk_files, write_script
from knowngood.layers.spec import LayerSpec
from knowngood.process import run_tool
from knowngood.versions import TorchVersion, numbers

_WARM_UP = """
import compileall, os, sys
sys.path.insert(0, sys.argv[1])
import setuptools.build_meta, torch.utils.cpp_extension
for commands in ("command", "_distutils/command"):
    compileall.compile_dir(f"{sys.argv[1]}/setuptools/{commands}", quiet=2)
os._exit(0)
"""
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


def torch_index_files(torch_index: str, build: str = "") -> list[index.IndexFile]:
    """PyTorch's index lists every build at its root, and each again in a folder of its own."""
    root = torch_index.rstrip("/")
    files = index.list_files("torch", root)
    if build and not files:
        files = index.list_files("torch", f"{root}/{build}")
    return [file for file in files if file.pythons and (file.version.local or "").startswith("cu")]


def _torch_file(version: TorchVersion, python: str, torch_index: str) -> index.IndexFile:
    for file in torch_index_files(torch_index, version.build):
        if str(file.version) == str(version) and python in file.pythons:
            return file
    raise UnavailableError(f"`torch_index` has no torch {version} for Python {python}", "check `torch_index`")


def torch_requirement(version: TorchVersion, python: str, torch_index: str | None) -> str:
    """Only torch itself comes from `torch_index`, so that index can't stand in for other packages."""
    if torch_index:
        return f"torch @ {_torch_file(version, python, torch_index).url}"
    return f"torch=={version.release}"


def pin_torch(version: TorchVersion, python: str, torch_index: str | None) -> LayerSpec:
    release = version.numbers
    requirements = [
        torch_requirement(version, python, torch_index),
        "numpy<2" if release < (2, 3) else "numpy",  # these were compiled for NumPy 1
        "setuptools<70" if release < (2, 2) else "setuptools",  # these import pkg_resources.packaging
        "wheel",
        "packaging",
    ]
    packages = uv.resolve(requirements, python)
    return LayerSpec(
        role="torch", version=str(version), origin="wheels", packages=packages, from_torch_index=bool(torch_index)
    )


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


def pin_requirements(
    requirements: Sequence[str], python: str, installed: dict[str, str], torch: str | None
) -> LayerSpec:
    """A layer of what `installed` lacks. Other installed packages stay as they are where they can."""
    everything = [*requirements, torch] if torch else requirements
    pins = {name: f"{name}=={version}" for name, version in installed.items() if name != "torch"}
    without = [] if torch else ["torch"]
    try:
        packages = uv.resolve(everything, python, list(pins.values()), without)
    except uv.ConflictError:
        packages = uv.resolve(
            everything, python, [pins[name] for name in pins if _COMES_WITH_TORCH.match(name)], without
        )
    new = [
        package for package in packages if package.name != "torch" and installed.get(package.name) != package.version
    ]
    label = Requirement(requirements[0]).name
    if others := len(requirements) - 1:
        label += f"+{others}"
    return LayerSpec(role="pip", version=label, origin="wheels", packages=new, state=digest_of(python)[:8])


def install_wheels(
    spec: LayerSpec, target: Path, python: Path, torch_index: str, on_status: Callable[[str], None]
) -> None:
    urls = {}
    if spec.from_torch_index:
        wheel = next(package.file for package in spec.packages if package.name == "torch")
        files = torch_index_files(torch_index, TorchVersion.parse(spec.version).build) if torch_index != "none" else []
        urls["torch"] = next((file.url for file in files if file.filename == wheel), "")
        if not urls["torch"]:
            raise UnavailableError(f"`torch_index` does not list {wheel}", "check `torch_index`, or run with --update")
    if spec.packages:
        uv.install(spec.packages, target, python, urls, on_status)
    for script in walk_files(target / "bin"):
        _make_script_portable(script)
    if spec.role == "torch":
        # Bytecode halves every later `import torch`, and importing compiles only what is used.
        on_status("compiling bytecode")
        run_tool([str(python), "-I", "-c", _WARM_UP, str(target)], env={})


def _make_script_portable(script: Path) -> None:
    with script.open("rb") as stream:
        if stream.read(2) != b"#!":
            return
    # uv writes a path with spaces as three lines of shell.
    launcher = re.compile(r"\A(#!/bin/sh\n'''exec'.*\n' '''|#!.*python.*)\n")
    write_script(script, launcher.sub("#!/usr/bin/env python\n", script.read_text(errors="replace")))
