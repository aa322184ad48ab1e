"""Each recipe on a fixture that fails before it and loads after, on the old toolchain too."""

import json
import subprocess
import sys

import pytest
from support.fixing import fix
from support.installing import module
from support.project import KERNEL, ONE_LIBRARY, PLAIN, WITH_TORCH

from knowngood.port.recipes.renames import rows

MAKE = {"run": "make", "artifacts": "libk.so"}
AS_IN_TORCH_2_16 = "import torch\nvars(torch.jit).pop('interface')\n"


def rows_missing_from(answer, of_torch):
    reasons = " ".join(step["why"] for step in answer["steps"])
    own = [row for row in rows() if row["name"].startswith(("AT", "TH")) == of_torch and "c10d" not in row["name"]]
    return [row["name"] for row in own if row["why"] not in reasons]


def computed(project, cell, expression):
    """By the host code of the cell's library, which the expression calls `lib`."""
    code = f"from ctypes import *; lib = CDLL({str(project.artifact(cell))!r}); print({expression})"
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.strip()


def test_cuda_13_and_cccl_3(project):
    project.copy("ports/cccl").configure(matrix={"cuda": ["12.6", "13.0"], "compiler": "gcc-12"}, build=MAKE)
    answer = fix(project, "--apply")
    assert (answer["fixed"], sorted(answer["proved"])) == (["cuda13.0-gcc12"], ["cuda12.6-gcc12", "cuda13.0-gcc12"])
    assert rows_missing_from(answer, of_torch=False) == []
    assert [step["files"] for step in answer["steps"] if step["may_change_results"]] == [["iterators.cu"]]
    functors, makefile, runtime = (
        (project.folder / name).read_text() for name in ("functors.cu", "Makefile", "runtime.cu")
    )
    for untouched in ("// cub::Sum and cub::Max stay", '"cub::Sum"', "#if 0\n  out[8] = cub::Sum()"):
        assert untouched in functors
    assert "Never -gencode arch=compute_35" in makefile
    assert "ARCHS = -gencode arch=compute_80,code=sm_80\n" in makefile
    assert "CUDA_DEVICE_ATTRIBUTE(cudaDevAttrClockRate, device) + ours.clockRate" in runtime
    larger = "CFUNCTYPE(c_float, c_float, c_float)(('larger', lib))"
    for cell in project.run():
        values = f"lib.iterate((c_int * 2)(10_000, 100_000)), {larger}(1, 2), {larger}(float('nan'), 2)"
        assert computed(project, cell, values) == "321321 2.0 nan"


def test_the_nccl_back_end_that_torch_2_16_dropped(project):
    """Two headers stand for the two torches. The atlas's TransformerEngine has the port with the real one."""
    folder = "torch/csrc/distributed/c10d"
    back_end = "struct ProcessGroupNCCL { static const int id = %d; };"
    code = f'#include <{folder}/ProcessGroupNCCL.hpp>\nextern "C" int id() {{ return c10d::ProcessGroupNCCL::id; }}\n'
    project.write(
        {
            f"../old/{folder}/ProcessGroupNCCL.hpp": f"namespace c10d {{ {back_end % 1} }}",
            f"../new/{folder}/nccl2/ProcessGroupNCCL.hpp": f"namespace c10d::nccl2 {{ {back_end % 2} }}",
            "k.cu": code + KERNEL,
        }
    )
    build = {**ONE_LIBRARY, "run": f"{ONE_LIBRARY['run']} -DUSE_C10D_NCCL -I{project.folder.parent}/$TORCH"}
    project.configure(matrix={**PLAIN, "vars": {"TORCH": ["old", "new"]}}, build=build)
    (step,) = fix(project, "--apply", "--engine", "host")["steps"]
    assert (step["cause"], "torch 2.16" in step["why"]) == ("removed-api", True)
    cells = project.run_by("TORCH", "--engine", "host")
    assert [computed(project, cells[torch], "lib.id()") for torch in ("old", "new")] == ["1", "2"]


def test_the_projects_own_symbols(project):
    answer = fix(project.copy("ports/symbols").configure(matrix=PLAIN, build=MAKE), "--apply")
    assert sorted((step["cause"], *step["files"], step["may_change_results"]) for step in answer["steps"]) == [
        ("extern-c-mismatch", "k.cu", False),
        ("missing-include", "k.cu", False),
        ("missing-instantiation", "k.cu", False),
        ("own-symbol-misnamed", "binding.cpp", True),
        ("own-symbol-misnamed", "k.cu", True),
        ("own-symbol-missing", "Makefile", False),
    ]
    assert "// loss_forward_v2_cuda is" in (project.folder / "k.cu").read_text()
    assert project.run_one()["verdict"] == "loads"
    assert "may change results" in project.command("lookup").stdout

    fix(project.edit("extra.cu", "= 1", "= INT_MAX + uint8_t(0)"), "--apply")  # which replaces the first patch
    assert len(project.run_one()["patch_risks"]) == 2


def test_a_setup_py_for_an_old_torch(project, cuda_11):
    old = {"cuda": "11.8", "torch": "1.13.1", "compiler": "gcc-11", "python": "3.10"}
    matrix = {"include": [WITH_TORCH, old]}
    project.copy("ports/torch").configure(matrix=matrix, toolkits={"11.8": {"folder": str(cuda_11)}})
    answer = fix(project, "--apply")
    assert (answer["unfixed"], len(answer["proved"]), answer["config"]) == ([], 2, {})
    setup = (project.folder / "setup.py").read_text()
    assert 'flags = ["-O2"]\nextension = ' in setup
    assert "pkg_resources" not in setup
    assert (
        'x.scalar_type(), "x.type()", [&] { return sizeof(scalar_t) + x.type()'
        in (project.folder / "ops.cpp").read_text()
    )


def test_what_went_with_thc(project):
    jit = {"name": "old", "sources": ["ops.cpp", "module.cpp", "k.cu"]}
    answer = fix(project.copy("ports/thc").write({"k.cu": KERNEL}).configure(matrix=WITH_TORCH, build={"jit": jit}))
    assert rows_missing_from(answer, of_torch=True) == []
    assert "module-init-mismatch" in [step["cause"] for step in answer["steps"]]


@pytest.mark.parametrize(
    ("flags", "ported"),
    [("-arch=sm_80 -std=c++14", "-arch=sm_80 -std=c++17"), ("-arch=sm_35 -std=c++17", "-arch=sm_50 -std=c++17")],
)
def test_flags_in_the_configs_own_command(project, flags, ported):
    source = f"#if __cplusplus < 201703L\n#error this requires C++17\n#endif\n{KERNEL}"
    project.one_kernel(build={**ONE_LIBRARY, "run": ONE_LIBRARY["run"].replace("-arch=sm_80", flags)})
    answer = fix(project.write({"k.cu": source}))
    assert answer["patch"] is None
    assert answer["config"] == {"build": {"run": ONE_LIBRARY["run"].replace("-arch=sm_80", ported)}}


def test_a_failure_that_an_earlier_release_stored_without_its_fields_is_mended_too(project):
    source = f"#if __cplusplus < 201703L\n#error this requires C++17\n#endif\n{KERNEL}"
    command = ONE_LIBRARY["run"].replace("-arch=sm_80", "-arch=sm_80 -std=c++14")
    project.one_kernel(build={**ONE_LIBRARY, "run": command}).write({"k.cu": source})
    assert project.run_one(status=1)["findings"][0]["standard"] == "17"

    def as_stored_then(fields):
        fields.pop("standard", None)
        return fields | {"fingerprint": "0" * 32} if "verdict" in fields else fields

    for path in [project.folder / "reports/results.json", *project.folder.glob("reports/cells/*/build.json")]:
        path.write_text(json.dumps(json.loads(path.read_text(), object_hook=as_stored_then)))
    assert fix(project)["config"] == {"build": {"run": command.replace("c++14", "c++17")}}


def test_the_desktops_libraries_that_opencv_loads(project, docker_client):
    setup = """
import subprocess
from setuptools import setup
subprocess.check_call(["nvcc", "-arch=sm_80", "-shared", "-Xcompiler", "-fPIC", "k.cu", "-o", "demo/libk.so"])
setup(name="demo", version="1", packages=["demo"], package_data={"demo": ["*.so"]}, install_requires=["opencv-python"])
"""
    project.write({"setup.py": setup, "demo/__init__.py": "import cv2\n", "k.cu": KERNEL}).configure(matrix=PLAIN)
    (finding,) = project.run_one("--engine", "docker", status=1)["findings"]
    assert (finding["blame"] != "source", "to `build.conda`" in finding["fix"]) == (True, True)
    assert {"libgl", "libglib"} <= {*fix(project, "--engine", "docker")["config"]["build"]["conda"]}


def test_a_switch_a_requirement_and_a_conda_package(project):
    setup = """
import os, subprocess
from setuptools import Extension, setup
__import__("six")
if os.environ.get("DEMO_WITH_GPU") == "1":
    subprocess.check_call(["nvcc", "-arch=sm_80", "-shared", "-Xcompiler", "-fPIC", "k.cu", "-o", "demo/libk.so"])
setup(name="demo", version="1", packages=["demo"], package_data={"demo": ["*.so"]})
"""
    config = (
        "# Ours.\nmatrix:\n  cuda: '12.6'  # pinned\n  compiler: gcc-12\nbuild:\n  requires:\n    - wheel  # old pip\n"
    )
    files = {"setup.py": setup, "demo/__init__.py": "", "k.cu": f"#include <glm/glm.hpp>\n{KERNEL}"}
    answer = fix(project.write({**files, "matrix.yaml": config}), "--apply")
    assert answer["config"] == {
        "build": {"requires": ["wheel", "six"], "env": {"DEMO_WITH_GPU": "1"}, "conda": ["glm"]}
    }
    assert (project.folder / "matrix.yaml").read_text().startswith(config)
    assert project.run_one()["verdict"] == "loads"


def test_a_name_that_cxx20_took(project):
    helpers = (
        "#include <math.h>\ninline __host__ __device__ float lerp(float a, float b, float t) { return a + t * b; }\n"
    )
    kernel = '#include "helpers.h"\n__global__ void mix(float* x) { *x = lerp(x[0], x[1], x[2]); }\n'
    build = {**ONE_LIBRARY, "run": f"{ONE_LIBRARY['run']} -std=c++$STANDARD"}
    project.write({"helpers.h": helpers, "k.cu": kernel, "unrelated.cpp": "float f() { return lerp(1, 2, 3); }\n"})
    answer = fix(project.configure(matrix={**PLAIN, "vars": {"STANDARD": ["17", "20"]}}, build=build))
    assert [(step["cause"], step["files"]) for step in answer["steps"]] == [("cxx-name-clash", ["helpers.h", "k.cu"])]
    assert len(answer["proved"]) == 2


def test_no_use_of_the_projects_lerp_is_left_to_the_standards(project):
    helpers = """#include <math.h>
inline __host__ __device__ float lerp(float a, float b, float t) { return 100; }
struct Vec { float lerp(float t) { return 1; } };
"""
    kernel = """#include "helpers.h"
#include "mix.h"
__global__ void k(float* x) { *x = lerp(x[0], x[1], x[2]); }
extern "C" int total() { return lerp(0.0, 0.0, 0.0) + MIX(0.0) + Vec().lerp(0); }
"""
    files = {"helpers.h": helpers, "k.cu": kernel, "mix.h": "#define MIX(x) lerp(x, x, x)\n"}
    project.one_kernel(build={**ONE_LIBRARY, "run": f"{ONE_LIBRARY['run']} -std=c++20"})
    fix(project.write(files), "--apply")
    assert computed(project, project.run_one(), "lib.total()") == "201"


def test_a_header_that_c_also_reads_stays_c(project):
    files = {
        "half.h": "uint8_t half(int n);\n",
        "half.c": '#include <stdint.h>\n#include "half.h"\nuint8_t half(int n) { return n / 2; }\n',
        "k.cu": f'#include "half.h"\n{KERNEL}extern "C" int four() {{ return half(8); }}\n',
    }
    project.one_kernel(build={**ONE_LIBRARY, "run": f"{ONE_LIBRARY['run']} half.c"})
    answer = fix(project.write(files), "--apply")
    assert [step["may_change_results"] for step in answer["steps"]] == [False, False]
    assert computed(project, project.run_one(), "lib.four()") == "4"


CUSTOM_OP = """import torch


@torch.library.custom_op("demo::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


assert twice(torch.ones(1)) == 2
"""


def test_a_custom_op_runs_under_an_older_torch_unless_it_needs_its_registration(project, cuda_11_image):
    old = {"cuda": "11.8", "torch": "1.13.1", "compiler": "gcc-11", "python": "3.10"}
    project.copy("module", "habits").write({"habits/__init__.py": CUSTOM_OP}).configure(
        matrix={**old, "include": {**WITH_TORCH, "python": "3.10"}, "vars": {"HABIT": "plain"}},
        toolkits={"11.8": {"image": cuda_11_image}},
    )
    answer = fix(project)
    assert (answer["unfixed"], len(answer["proved"])) == ([], 2)

    project.write({"habits/__init__.py": f"{CUSTOM_OP}twice.register_autograd(lambda _, gradient: gradient * 2)\n"})
    assert fix(project, "--only", "torch=1.13.1", status=1)["patch"] is None


def test_a_build_whose_python_code_uses_what_torch_dropped_is_explained_and_ported(project):
    files = {"ops.py": AS_IN_TORCH_2_16, "model.py": "import torch\ntorch.jit.interface\n"}
    jit = [{"name": "k", "sources": "k.cu"}, {"run": "import ops, model"}]
    answer = fix(project.write(files | {"k.cu": module("k")}).configure(matrix=WITH_TORCH, build={"jit": jit}))
    assert (answer["unfixed"], [step["cause"] for step in answer["steps"]]) == ([], ["removed-api"])
