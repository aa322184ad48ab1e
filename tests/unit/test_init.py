"""What `init` reads in a project, as the config that it writes."""

import pytest

from knowngood.cli.main import main
from knowngood.config.load import load_project

KERNEL = {"k.cu": "__global__ void fill() {}\nvoid run() { fill<<<1, 1>>>(); }\n"}
EXTENSION = 'CUDAExtension("e", ["k.cu"])'


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.setattr("knowngood.cli.main.handle_interrupts", lambda: None)

    def config_for(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        assert main(["init", str(tmp_path), *arguments]) == 0
        return load_project(tmp_path / "matrix.yaml").config

    return config_for


@pytest.mark.parametrize(
    ("script", "env", "args"),
    [
        (f'if os.getenv("ANY_NAME") == "yes":\n    e = {EXTENSION}', {"ANY_NAME": "yes"}, []),
        (f'def e():\n    if os.getenv("OLD") != "1":\n        return []\n    return {EXTENSION}', {"OLD": "1"}, []),
        (f'def e():\n    return {EXTENSION}\nif "FAST" in os.environ:\n    e()', {"FAST": "1"}, []),
        (f'ON = int(os.getenv("OPS", "0"))\ne = {EXTENSION} if ON else None', {"OPS": "1"}, []),
        (f'OFF = os.getenv("PLAIN", "TRUE") == "TRUE"\nif not OFF:\n    e = {EXTENSION}', {"PLAIN": "FALSE"}, []),
        (f'if os.getenv("A", "").lower() in ("on", "1") and os.getenv("B"): {EXTENSION}', {"A": "on", "B": "1"}, []),
        (f'def flag(n):\n    return os.getenv(n) == "1"\nif flag("NATIVE"):\n    {EXTENSION}', {"NATIVE": "1"}, []),
        (f'gpu = False\nif os.getenv("G") == "1":\n    gpu = True\nif gpu:\n    {EXTENSION}', {"G": "1"}, []),
        (f'if "--with-kernels" in sys.argv:\n    {EXTENSION}', {}, ["--with-kernels"]),
        ('s = ["a.cpp"]\nif os.getenv("K"):\n    s.append("k.cu")\nCUDAExtension("e", s)', {"K": "1"}, []),
        (f'HIDES = os.getenv("SAM2_BUILD_ALLOW_ERRORS", "1")\n{EXTENSION}', {"SAM2_BUILD_ALLOW_ERRORS": "0"}, []),
        # None of these needs anything set.
        (f'if os.getenv("BUILD_CUDA", "1") == "1":\n    {EXTENSION}', {}, []),
        (f'if os.getenv("SKIP_CUDA", "0") != "1":\n    {EXTENSION}', {}, []),
        (f'if torch.cuda.is_available() or os.getenv("ANYWAY"):\n    {EXTENSION}', {}, []),
        (f'{EXTENSION}\nif os.getenv("MORE") == "1":\n    CUDAExtension("more", ["more.cu"])', {}, []),
        (f"on = on or on\nif on:\n    {EXTENSION}", {}, []),
    ],
)  # fmt: skip
def test_the_cuda_switch_is_found_by_where_it_stands(init, script, env, args):
    build = init({**KERNEL, "setup.py": script}).build
    assert (build.env, build.args) == (env, args)


def test_a_wheel_build_is_not_read_from_the_makefile_beside_it(init):
    files = {
        **KERNEL,
        "setup.py": f"import torch\n{EXTENSION}",
        "Makefile": "k: k.cu\n\tnvcc -arch=sm_35 -std=c++11 -o k",
    }
    config = init(files)
    assert (config.build.kind, config.matrix.arch, config.build.workarounds.replace_flags) == ("wheel", [], {})


def test_an_option_that_names_a_library_gets_its_package(init):
    build = init({**KERNEL, "setup.py": f'"""Give --math=openblas."""\npop("--math")\n{EXTENSION}'}).build
    assert (build.args, build.conda) == (["--math=openblas"], ["openblas"])


def test_only_headers_that_are_always_included_and_absent_get_a_package(init):
    header = (
        "#ifndef H\n#define H\n#include <glm/glm.hpp>\n#include <fmt/core.h>\n#if MPI\n#include <mpi.h>\n#endif\n#endif"
    )
    files = {**KERNEL, "setup.py": EXTENSION, "k.h": header, "vendor/fmt/core.h": "", "tests/t.cpp": "#include <png.h>"}
    assert init(files).build.conda == ["glm"]


def test_the_first_cells_are_ones_that_the_package_allows(init):
    setup = f'import torch\nsetup(ext_modules=[{EXTENSION}], install_requires=["torch<2.5"], python_requires="<3.12")'
    matrix = init({**KERNEL, "setup.py": setup}).matrix
    assert (matrix.cuda, matrix.torch, matrix.python) == (["12.1"], ["2.4"], ["3.11"])


def test_every_load_call_is_found_with_its_flags(init):
    model = """
import os
from torch.utils.cpp_extension import load
HERE = os.path.dirname(__file__)
SIZE = 64
flags = ["-O3", f"-DN={SIZE}", f"-DM={ask()}"]
load(name="first", sources=[f"{HERE}/cuda/a.cu", "cuda/a.cpp"], extra_cuda_cflags=flags)
try:
    load("second", ["cuda/b.cu"], ["-O2"], extra_ldflags=["x.lib" if os.name == "nt" else "-lcublas"])
except Exception:
    load("second", ["cuda/a.cu"])
weights = torch.load("weights.pt")
"""
    other = 'from torch.utils import cpp_extension\ncpp_extension.load(name="first", sources=["src/cuda/b.cu"])'
    sources = dict.fromkeys(["src/cuda/a.cu", "src/cuda/a.cpp", "src/cuda/b.cu"], KERNEL["k.cu"])
    loads = init({"src/model.py": model, "train.py": other, **sources}).build.jit
    assert [load.model_dump(exclude_defaults=True) for load in loads] == [
        {"name": "first", "sources": ["src/cuda/a.cu", "src/cuda/a.cpp"], "cuda_cflags": ["-O3", "-DN=64"]},
        {"name": "second", "sources": ["src/cuda/b.cu"], "cflags": ["-O2"], "ldflags": ["-lcublas"]},
        {"name": "first_2", "sources": ["src/cuda/b.cu"]},
    ]


def test_a_load_call_that_cant_be_read_is_run(init):
    (load,) = init({**KERNEL, "ops.py": "from torch.utils.cpp_extension import load\nload('e', found())"}).build.jit
    assert load.run == "import runpy; runpy.run_path('ops.py')"


def test_tests_are_set_with_the_packages_that_the_project_names_for_them(init):
    test = "import os\nimport scipy\nimport torch\ndef test_it(): pass"
    setup = f'setup(ext_modules=[{EXTENSION}], extras_require={{"test": ["scipy", "unused"]}})'
    found = init({**KERNEL, "setup.py": setup, "tests/unit/test_a.py": test}).test
    assert (found.pytest, found.requires) == ("tests", ["scipy"])


def test_a_test_that_needs_an_unknown_package_is_left_out_and_named(init, capsys):
    tests = {
        "tests/test_a.py": "import e\ndef test_it(): pass",
        "tests/test_b.py": "import unheard_of\ndef test_it(): 0",
    }
    found = init({**KERNEL, "setup.py": EXTENSION, "requirements.txt": "unheard_of @ git+file:///x", **tests}).test
    assert (found.pytest, found.requires) == ("tests/test_a.py", [])
    assert "unheard_of" in capsys.readouterr().out


BY_SYSTEM = """
ifeq ($(shell uname -s),Darwin)
app: main.o
\tcc -o $@ main.o
else
ARCH ?= sm_52
app: main.o k.o
\t$(CC) -o $@ $^
plain: main.o
\t$(CC) -o $@ $^
endif
%.o: %.cu
\tnvcc -arch=$(ARCH) -c $< -o $@
"""
SWITCHED = """
GPU=0
OBJECTS=main.o
ifeq ($(GPU), 1)
OBJECTS+=$(patsubst %.cu,%.o,$(wildcard *.cu))
endif
libk.so: $(OBJECTS)
\tcc -shared $^ -o $@
%.o: %.cu
\tnvcc -gencode arch=compute_$(SM),code=sm_$(SM) -c $<
"""


@pytest.mark.parametrize(
    ("makefile", "run", "artifacts", "env", "arch"),
    [
        (BY_SYSTEM, "make app ARCH=sm_$KNOWNGOOD_SM", ["app"], {}, []),
        (SWITCHED, "make libk.so GPU=1 SM=$KNOWNGOOD_SM", ["libk.so"], {}, []),
        ("all:\r\n\tnvcc k.cu -o k\r\n", "make all", ["k"], {"NVCC_APPEND_FLAGS": "-arch=sm_$KNOWNGOOD_SM"}, []),
        ("A = $(A) x\nk: k.cu\n\tnvcc -arch=sm_90a $< -o $@ $(A)\n", "make k", ["k"], {}, ["9.0a"]),
    ],
)
def test_a_makefile_is_built_with_cuda_for_the_cells_architecture(init, makefile, run, artifacts, env, arch):
    config = init({**KERNEL, "main.c": "", "Makefile": makefile})
    build = config.build
    assert (build.run, build.artifacts, build.env, config.matrix.arch) == (run, artifacts, env, arch)


@pytest.mark.parametrize(
    ("files", "device_code"),
    [
        ({"a.cpp": "void f() { cublasSgemm(); } // __global__"}, "none"),
        ({"a.cpp": "void f() { cublasSgemm(); }", **KERNEL}, "linked"),
        ({"a.cpp": "void f() { cuModuleLoad(); }", "k.ptx": ""}, "files"),
        ({"a.cpp": "void f() {}"}, "linked"),
    ],
)
def test_where_the_device_code_is(init, files, device_code):
    assert init({**files, "setup.py": 'CUDAExtension("e", ["a.cpp"])'}).build.device_code == device_code


def test_a_cmake_option_reaches_a_wheels_build_from_a_subfolder(init):
    files = {
        "ext/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"',
        "ext/CMakeLists.txt": "add_subdirectory(lib)",
        "ext/lib/CMakeLists.txt": 'option(LIB_CUDA_DEBUG "x" OFF)\noption(LIB_CUDA "use CUDA" OFF)',
    }
    config = init(files, "--subdir", "ext")
    assert (config.source.subdir, config.build.env) == ("ext", {"CMAKE_ARGS": "-DLIB_CUDA=ON"})


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--pypi", "not a name"], "not a name such as"),
        (["--pypi", "x @ file:///x"], "use --git"),
        (["--ref", "main"], "--ref goes with --git"),
        (["--subdir", ".."], "no such folder"),
        ([], "has no setup.py"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(init, tmp_path, capsys, arguments, said):
    assert main(["init", str(tmp_path), *arguments]) == 2
    assert said in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_an_extension_in_a_subfolder_is_found_and_its_stray_package_need_not_import(init):
    files = {"setup.py": f"setup(packages=find_packages(), ext_modules=[{EXTENSION}])", **KERNEL}
    files |= {"functions/__init__.py": "import e", "layers/__init__.py": "from ..functions import e"}
    config = init({"main.py": "", **{f"models/ops/{name}": text for name, text in files.items()}})
    assert (config.source.subdir, config.build.imports) == ("models/ops", ["functions"])


def test_another_packages_cutlass_adds_no_axis(init):
    other = {"other/setup.py": f"setup(ext_modules=[{EXTENSION}])", "other/k.cu": "#include <cutlass/cutlass.h>"}
    assert not init({**KERNEL, "setup.py": EXTENSION, **other}).matrix.cutlass


def test_what_breaks_the_users_own_build_is_named_and_not_worked_around(init, capsys):
    script = f'import torch\nos.environ["TORCH_CUDA_ARCH_LIST"] = "3.7"\nflags = ["-std=c++14"]\n{EXTENSION}'
    modules = '[submodule "headers"]\npath = headers\nurl = ../headers\n'
    assert not init({**KERNEL, "setup.py": script, ".gitmodules": modules}).build.workarounds.replace_flags
    said = " ".join(capsys.readouterr().out.split())
    for trap in ("-std=c++14 is hard-coded", "TORCH_CUDA_ARCH_LIST is hard-coded", "the submodule headers is empty"):
        assert trap in said
