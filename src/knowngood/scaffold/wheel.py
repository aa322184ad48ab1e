"""A project that builds a wheel."""

import re

from knowngood.data import packages, system_packages
from knowngood.scaffold import cmake
from knowngood.scaffold.survey import Survey, spelled
from knowngood.scaffold.switches import Settings, cuda_switches, may_hide_a_switch
from knowngood.sources.build_traits import BuildTraits, force_switches_in
from knowngood.sources.python_script import Script
from knowngood.sources.snapshot import Snapshot

_SET_BY_A_CELL = re.compile(r"(\w+_)?FORCE_(BUILD|CUDA)|CUDA_(HOME|PATH)|TORCH_CUDA_ARCH_LIST|CC|CXX")
_OFTEN_UNDECLARED = ("psutil", "pybind11", "cython", "numpy")


def survey_wheel(snapshot: Snapshot, traits: BuildTraits) -> Survey | None:
    setup = snapshot.text("setup.py")
    cmake_lists = snapshot.text("CMakeLists.txt")
    has_other_backend = traits.has_python_build and "setuptools" not in traits.backend
    uses_cmake = bool(cmake_lists) and (has_other_backend or "cmake" in setup.lower())
    uses_meson = traits.backend.startswith("mesonpy")
    if not (re.search(r"Extension\b|ext_modules", setup) or uses_cmake or uses_meson):
        return None
    survey = Survey("wheel", uses_torch="torch" in setup, build_text=setup)
    _read_switches(survey, setup)
    _read_known_switches(survey, setup)
    _read_cutlass_variables(survey, setup)
    _read_library_options(survey, setup)
    _read_habits(survey, setup, traits)
    if uses_cmake:
        survey.build_text += cmake_lists
        # scikit-build reads this variable, and so do most scripts that call CMake themselves.
        if option := cmake.cuda_option(snapshot):
            survey.env["CMAKE_ARGS"] = f"-D{option}=ON"
            survey.traps.append(f"CUDA is built only with CMake's option {option}, which the config sets")
    return survey


def _not_set_by_a_cell(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if not _SET_BY_A_CELL.fullmatch(name)}


def _read_switches(survey: Survey, setup: str) -> None:
    script = Script(setup, "setup.py")
    needed, optional = cuda_switches(script)
    is_forced = force_switches_in(setup) or packages.switches_read_by(setup) or "cuda.is_available" in setup
    survey.may_hide_a_switch = not (needed or is_forced) and may_hide_a_switch(script)
    needed = _not_set_by_a_cell(needed)
    optional = _not_set_by_a_cell(optional)
    survey.args += [name for name in needed if name.startswith("-")]
    survey.env |= {name: value for name, value in needed.items() if not name.startswith("-")}
    if needed:
        survey.traps.append(f"CUDA is built only with {spelled(needed)}, which the config sets")
    if optional:
        survey.traps.append(f"more CUDA code is built with {spelled(optional)}, which the config does not set")


def _read_known_switches(survey: Survey, setup: str) -> None:
    """Adds the switches that no condition in the script shows, such as one that hides a failed build."""
    for name, value in _not_set_by_a_cell(packages.switches_read_by(setup)).items():
        if name not in survey.env:
            survey.env[name] = value
            trap = f"without {name}={value}, setup.py may leave CUDA code out and still succeed; the config sets it"
            survey.traps.append(trap)


def _read_cutlass_variables(survey: Survey, setup: str) -> None:
    reads = r"""(?:environ(?:\.get)?|getenv)[(\[]["'](\w*CUTLASS\w*)["'](, *["']?0)?"""
    for name, defaults_to_zero in re.findall(reads, setup):
        if defaults_to_zero:  # a switch, and no path
            survey.env[name] = "1"
            survey.traps.append(f"CUTLASS is used only with {name}=1, which the config sets")
        elif name not in ("CUTLASS_DIR", "CUTLASS_PATH"):
            survey.cutlass_variable = name


def _read_library_options(survey: Survey, setup: str) -> None:
    """Pass each option of setup.py's own that chooses a library, where its text has an example: --blas=openblas."""
    for option, library in dict.fromkeys(re.findall(r"(--[a-z][\w-]*)=(\w+)", setup)):
        package = system_packages.with_library(library)
        is_new = not any(chosen.startswith(f"{option}=") for chosen in survey.args)
        if package and is_new and re.search(rf"""["']{option}["']""", setup):
            survey.args.append(f"{option}={library}")
            survey.conda.append(package)
            survey.traps.append(f"setup.py needs a library for {option}; the config gives it {package}")


def _read_habits(survey: Survey, setup: str, traits: BuildTraits) -> None:
    if re.search(r"cuda\.(is_available|get_device_capability|get_device_properties|device_count)", setup):
        survey.traps.append("setup.py asks for a GPU; a cell answers with its own architecture while it builds")
    for switch in force_switches_in(setup):
        survey.traps.append(f"without {switch}, setup.py may skip the CUDA build; a cell sets it")
    declared = " ".join([*traits.requires, *traits.requirements.packages]).lower()
    for name in _OFTEN_UNDECLARED:
        is_imported = re.search(rf"(?im)^\s*(import|from) {name}\b", setup)
        if is_imported and name not in declared:
            survey.requires.append(name)
