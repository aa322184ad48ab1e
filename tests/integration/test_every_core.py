"""A build compiles side by side, and makes what it would have made one file at a time."""

import pytest
from support.project import WITH_TORCH

# Each compilation goes on only once the other's has begun, so a build that takes them in turn fails.
MEET = """
touch "$TMPDIR/$1"
for _ in $(seq 600); do [ -e "$TMPDIR/$2" ] && shift 2 && exec "$@"; sleep 0.1; done
exit 1
"""
MODULE = """
#include <Python.h>
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
static PyModuleDef def = {PyModuleDef_HEAD_INIT, "any", nullptr, -1, nullptr};
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() { return PyModule_Create(&def); }
"""
SETUP = """
import os
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

def extension(name, flags):
    return CUDAExtension(name, ["module.cpp", name + ".cu"], extra_compile_args={{"cxx": flags, "nvcc": []}})

def meeting(name, other):
    return extension(name, ["-wrapper", ",".join(["sh", os.path.abspath("meet.sh"), name, other])])

{steps}
setup(name="twins", version="1", ext_modules=modules, cmdclass={{"build_ext": Build}})
"""


def twins(project, steps):
    files = {"setup.py": SETUP.format(steps=steps), "module.cpp": MODULE, "meet.sh": MEET}
    files |= {f"{name}.cu": f"__global__ void {name}_kernel() {{}}" for name in ("left", "right")}
    return project.write(files).configure(matrix=WITH_TORCH)


@pytest.mark.parametrize("use_ninja", [True, False])
def test_two_extensions_compile_one_file_at_once_and_each_links_its_own_object(project, use_ninja):
    steps = 'modules = [meeting("left", "right"), meeting("right", "left")]\n'
    steps += f"Build = BuildExtension.with_options(use_ninja={use_ninja})"
    cell = twins(project, steps).run_one("--jobs", "2")
    assert (cell["verdict"], len(cell["artifacts"])) == ("loads", 2)  # with the other's object, it would not import


def test_a_projects_own_step_between_its_extensions_keeps_its_place(project):
    steps = """
modules = [extension("left", []), extension("right", ["-include", os.path.abspath("made.h")])]
class Build(BuildExtension.with_options(use_ninja=False)):
    def build_extension(self, extension):
        super().build_extension(extension)
        open("made.h", "w").close()
"""
    assert twins(project, steps).run_one("--jobs", "2")["verdict"] == "loads"


@pytest.mark.parametrize(
    ("error", "cause", "compiles_all"),
    [
        ("#error C++17 or later compatible compiler is required to use ATen.", "cxx-standard-too-low", False),
        ("#include <absent.h>", "source-missing", True),
    ],
    ids=["a refused standard", "another error"],
)
def test_only_a_refused_standard_ends_a_build_early(project, error, cause, compiles_all):
    kernels = {f"k{number}.cu": f"__global__ void k{number}() {{}}" for number in range(6)}
    flags = {"cxx": ["-std=c++14"], "nvcc": ["-std=c++14"]}
    steps = f"modules = [CUDAExtension('many', {[*kernels, 'module.cpp']}, extra_compile_args={flags})]\n"
    steps += "Build = BuildExtension"
    files = kernels | {"module.cpp": error, "setup.py": SETUP.format(steps=steps)}
    cell = project.write(files).configure(matrix=WITH_TORCH).run_one("--jobs", "2", status=1)
    assert [finding["cause"] for finding in cell["findings"]] == [cause]
    assert ("left out" not in (project.folder / "reports" / cell["log"]).read_text()) == compiles_all
