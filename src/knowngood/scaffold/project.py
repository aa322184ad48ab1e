"""Choosing the build that a project's users would run, and reading only that one."""

import os
import re

from knowngood.scaffold import layout
from knowngood.scaffold.cmake import survey_cmake
from knowngood.scaffold.cuda_sources import read_native_code
from knowngood.scaffold.jit import survey_loads
from knowngood.scaffold.make import survey_make
from knowngood.scaffold.survey import Survey
from knowngood.scaffold.test_suite import find_tests
from knowngood.scaffold.wheel import survey_wheel
from knowngood.sources.build_traits import BuildTraits
from knowngood.sources.snapshot import Snapshot
from knowngood.versions import Arch

_OTHERS_CODE = re.compile(r"(^|/)(third[_-]?party|3rdparty)/")
_NEWEST_USUAL_ARCH = 90
_SETS_THE_ARCH_LIST = re.compile(r"""environ\[["']TORCH_CUDA_ARCH_LIST["']\]\s*=\s*["']([^"']+)""")


def survey_project(snapshot: Snapshot, traits: BuildTraits) -> Survey | None:
    """None for a project with no build that we know."""
    # A folder with a setup.py of its own is another package, unless this build reaches into it.
    setup = snapshot.text("setup.py") + snapshot.text("CMakeLists.txt")
    others = [folder for folder in layout.nested_projects(snapshot) if os.path.basename(folder) not in setup]
    vendored = tuple(f"{path}/" for path in [*traits.cutlass_paths, *others])
    files = [name for name in snapshot.names if not name.startswith(vendored) and not _OTHERS_CODE.search(name)]
    survey = survey_wheel(snapshot, traits) or survey_loads(snapshot, files) or _survey_native_build(snapshot)
    if not survey:
        return None
    read_native_code(survey, snapshot, files)
    _read_layout(survey, snapshot, traits)
    find_tests(survey, snapshot, files, traits)
    _read_standard(survey)
    _read_archs(survey)
    survey.has_own_cutlass = any(name.endswith("include/cutlass/cutlass.h") for name in snapshot.files)
    if survey.uses_cutlass and traits.cutlass_paths and not survey.has_own_cutlass:
        survey.traps.append(f"CUTLASS belongs in {traits.cutlass_paths[0]}, which is empty; a cell puts its own there")
    return survey


def _survey_native_build(snapshot: Snapshot) -> Survey | None:
    """Beside CMake, a Makefile that links nothing itself is only a list of chores."""
    by_make = survey_make(snapshot, snapshot.names)
    if by_make and by_make.artifacts:
        return by_make
    return survey_cmake(snapshot) or by_make


def _read_layout(survey: Survey, snapshot: Snapshot, traits: BuildTraits) -> None:
    for path in layout.empty_submodules(snapshot):
        if path in traits.cutlass_paths:
            continue
        trap = f"the submodule {path} is empty; `git submodule update --init --recursive` fetches it"
        if os.path.basename(path).lower() in survey.conda:
            trap += ". Until then, conda-forge's release stands in for the project's own"
        survey.traps.append(trap)
    if nested := layout.nested_extensions(snapshot):
        survey.traps.append(f"other extensions are in {', '.join(nested)}; --subdir chooses one")
    if survey.kind == "wheel" and (strays := layout.stray_packages(snapshot)):
        survey.imports = [package for package in layout.top_packages(snapshot) if package not in strays]
        names = ", ".join(strays)
        survey.traps.append(f"its wheel gets {names}, which only the checkout can import; `imports` leaves that out")


def _read_standard(survey: Survey) -> None:
    if not survey.uses_torch:
        return
    if standard := re.search(r"-std=c\+\+1[14]\b", survey.build_text):
        trap = f"{standard[0]} is hard-coded, and torch 2.1 and later need C++17; `knowngood fix` mends that"
        survey.traps.append(trap)
    elif "-std=c++17" in survey.build_text:
        survey.traps.append("-std=c++17 is hard-coded, which torch 2.14 and later refuse")


def _read_archs(survey: Survey) -> None:
    code = re.sub(r"(?m)^\s*#.*$", "", survey.build_text)
    names = re.findall(r"(?:code=\[?|arch(?:itecture)?[= ])sm_(\d+[af]?)", code)
    if "DEFINED CMAKE_CUDA_ARCHITECTURES" not in code:
        for cmake_list in re.findall(r"""CUDA_ARCHITECTURES\s+"?(\d[\w; -]*)""", code):
            names += re.findall(r"\b\d+[af]?\b", cmake_list)
    if listed := _SETS_THE_ARCH_LIST.search(code):
        survey.traps.append(
            f"TORCH_CUDA_ARCH_LIST is hard-coded ({listed[1]}); `knowngood fix` mends a cell that fails"
        )
    if not names:
        return
    archs = sorted({Arch.parse(name) for name in names}, key=lambda arch: (arch.number, not arch.suffix))
    # Newer architectures need a newer toolkit than the usual first matrix has.
    usual = [arch for arch in archs if arch.number <= _NEWEST_USUAL_ARCH]
    survey.arch = str(usual[-1] if usual else archs[0])
    codes = ", ".join(arch.code for arch in archs)
    survey.traps.append(f"GPU architectures are hard-coded ({codes}), so `arch` names one of them")
