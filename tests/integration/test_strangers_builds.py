"""Other people's kinds of project: what their builds need, where their device code is, and every error in one run."""

import zipfile

import pytest
from support import servers
from support.project import KERNEL, ONE_LIBRARY, PLAIN, WITH_TORCH, causes, outcome
from support.repositories import commit
from support.wheel_project import wheel_project

HOST = ("--engine", "host")


def test_a_packages_dependencies_are_there_so_its_import_is_really_tried(project):
    wheel_project(project, arguments='install_requires=["six"]', package="import six\nsix.no_such_name")
    cell = project.run_one(status=1)
    assert outcome(cell) == ("import-failed", "import-error")
    assert "no_such_name" in cell["findings"][0]["evidence"]


def test_python_code_for_another_torch_is_the_combinations_fault_and_a_broad_known_failure_does_not_hide_it(project):
    known = [{"where": {"torch": "2.7"}, "cause": "import-error"}]
    wheel_project(project, package="import torch\ntorch.library.of_tomorrow", matrix=WITH_TORCH, known_failures=known)
    (finding,) = project.run_one(status=1)["findings"]
    assert (finding["cause"], finding["blame"]) == ("package-version-skew", "combination")
    assert "torch.library.of_tomorrow" in finding["message"]


def test_what_only_the_back_end_can_tell_is_installed_too_and_pip_is_there(project):
    before = 'subprocess.check_call(["pip", "--version"])'
    wheel_project(project, before, 'install_requires=["xis"[::-1]]', package="import six")
    cell = project.run_one()
    assert cell["verdict"] == "loads"
    assert [note for note in cell["notes"] if "six" in note and "`build.requires` would" in note]
    assert not [note for note in cell["notes"] if "not tried" in note]


@pytest.mark.parametrize(
    ("real", "package", "verdict"),
    [
        ("six", "import six, idna", "import-failed"),
        ("six", "import six, certifi", "import-failed"),  # which came with a wrong guess
        ("requests[socks]", "import idna, socks", "loads"),
        ("six<1.17", "import six; assert six.__version__ == '1.16.0'", "loads"),
    ],
)
def test_the_back_end_overrules_what_the_releases_metadata_required(project, real, package, verdict):
    before = 'subprocess.check_call(["pip", "--version"])'
    wheel_project(project, before, f"install_requires=[{real[::-1]!r}[::-1]]", package=package)
    guesses = "".join(f"Requires-Dist: {name}\n" for name in ("six", "idna", "requests[socks]"))
    project.write({"PKG-INFO": f"Metadata-Version: 2.4\nName: demo\nVersion: 1\n{guesses}"})
    cell = project.run_one(status=None)
    assert cell["verdict"] == verdict
    assert [note for note in cell["notes"] if "does not need" in note]


@pytest.mark.parametrize(
    ("arguments", "detail"),
    [
        ('install_requires=["torch>=2.8"]', "torch>=2.8"),
        ('python_requires="<3.10"', "Python <3.10"),
        ('install_requires=["8.2=>hcrot"[::-1]]', "torch>=2.8"),
    ],
)
def test_a_cell_that_the_packages_own_requirements_exclude_is_unsupported(project, arguments, detail):
    cell = wheel_project(project, arguments=arguments, matrix=WITH_TORCH).run_one(status=2)
    assert (cell["verdict"], cell["rule"]) == ("unsupported", "package-requirements")
    assert detail in cell["rule_detail"]


def test_a_back_end_that_is_ended_from_outside_is_no_fault_of_the_project(project):
    """On the host: in a container the probe is process 1, which this signal does not reach."""
    before = 'import os\nif "bdist_wheel" not in sys.argv:\n    os.kill(os.getpid(), 15)\nimport six'
    wheel_project(project, before, 'install_requires=["xis"[::-1]]')
    assert outcome(project.run_one(*HOST, status=3)) == ("error", "unavailable")


def test_args_reach_setup_py(project):
    before = 'if "bdist_wheel" in sys.argv:\n    sys.argv.remove("--blas=openblas")'
    assert wheel_project(project, before, build={"args": "--blas=openblas"}).run_one()["verdict"] == "loads"


def test_one_run_shows_the_errors_of_every_file_and_extension(project):
    setup = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extensions = [CUDAExtension("a", ["a1.cu", "a2.cpp", "a3.cpp", "a4.cu"]), CUDAExtension("b", ["b.cpp"])]
setup(name="demo", ext_modules=extensions, cmdclass={"build_ext": BuildExtension})
"""
    files = {
        "a1.cu": "namespace thrust {}\nauto policy = thrust::device;",
        "a2.cpp": "void f() { AT_CHECK(true); }",
        "a3.cpp": "#include <glm/glm.hpp>",
        "a4.cu": "float most = FLT_MAX;",
        "b.cpp": "#include <ATen/Dispatch.h>\n#include <ATen/core/Tensor.h>\n"
        'void f(at::Tensor x) { AT_DISPATCH_FLOATING_TYPES(x.type(), "f", [] {}); }',
    }
    cell = project.write({"setup.py": setup, **files}).configure(matrix=WITH_TORCH).run_one("--jobs", "1", status=1)
    assert {(finding["cause"], finding["message"]) for finding in cell["findings"]} == {
        ("missing-include", "the code uses thrust::device without including <thrust/execution_policy.h>"),
        ("removed-api", "the code uses AT_CHECK, which torch 1.5 dropped"),
        ("header-missing", "the build needs glm/glm.hpp, which comes with glm"),
        ("missing-include", "the code uses FLT_MAX without including <cfloat>"),
        ("removed-api", "the code uses .type() in AT_DISPATCH_*, which torch 2.6 dropped"),
    }


def test_too_old_a_standard_is_one_finding_and_hides_no_error_of_the_projects(project):
    source = "#include <ATen/ATen.h>\n"
    run = "g++ -std=c++14 -c a.cpp -I$(python -c 'import torch; print(torch.__path__[0])')/include || g++ -c b.cpp"
    project.write({"a.cpp": source, "b.cpp": "int own = mistake;"})
    cell = project.configure(matrix=WITH_TORCH, build={"run": run, "artifacts": "a.o"}).run_one(status=1)
    assert causes(cell) == ["cxx-standard-too-low", "compile-error"]
    assert "mistake" in cell["findings"][1]["evidence"]


def test_a_conda_package_that_has_no_release_for_the_cells_cuda_is_named(project):
    project.one_kernel(build={**ONE_LIBRARY, "conda": ["yaml", "zlib", "cuda-nvrtc-dev>=13"]})
    (finding,) = project.run_one(status=3)["findings"]
    assert ("cuda-nvrtc-dev" in finding["message"], "another CUDA" in finding["fix"]) == (True, True)


def test_the_named_package_mends_a_missing_header(project):
    known = {"where": {"cuda": "*"}, "cause": "header-missing"}
    project.one_kernel(known_failures=[known]).write({"k.cu": f"#include <yaml.h>\n{KERNEL}"})
    cell = project.run_one()
    assert (causes(cell), cell["known_failure"]) == (["header-missing"], "header-missing")
    assert "add yaml to `build.conda`" in cell["findings"][0]["fix"]
    assert project.configure(matrix=PLAIN, build={**ONE_LIBRARY, "conda": "yaml"}).run_one()["verdict"] == "loads"


CALLS = """
#if CUDA
#include <cublas_v2.h>
int start(cublasHandle_t* handle) { return cublasCreate(handle); }
#endif
"""


def test_a_library_that_only_calls_cublas_is_green_only_where_it_does(project):
    run = "g++ -shared -fPIC -DCUDA=$CUDA -I$CUDA_HOME/include a.cpp -L$CUDA_HOME/lib64 -lcublas -o liba.so"
    build, matrix = {"run": run, "artifacts": "liba.so"}, {**PLAIN, "vars": {"CUDA": [0, 1]}}
    project.write({"a.cpp": CALLS}).configure(matrix=matrix, build=build)
    assert "`build.device_code`" in project.run_one("--only", "CUDA=1", status=1)["findings"][0]["fix"]

    cells = project.configure(matrix=matrix, build={**build, "device_code": "none"}).run_by("CUDA", status=1)
    assert (outcome(cells["0"]), outcome(cells["1"])) == (("build-failed", "no-device-code"), ("loads",))
    assert any("liba.so calls cuBLAS" in note for note in cells["1"]["notes"])
    assert "CUDA_1" in project.command("lookup", "--gpu", "H100").stdout
    project.command("lookup", "--gpu", "12.0", status=1)  # newer than this toolkit's cuBLAS


def test_a_kernel_file_that_the_build_gave_up_on_is_never_passed_over(project):
    calls = "#include <cublas_v2.h>\nvoid start(cublasHandle_t* handle) { cublasCreate(handle); }\n"
    command = """
        nvcc -c bad.cu || true
        g++ -shared -fPIC -I$CUDA_HOME/include a.cpp -L$CUDA_HOME/lib64 -lcublas -o liba.so
        [ $OTHER = no ] || nvcc -arch=sm_80 -shared -Xcompiler -fPIC k.cu -o libk.so"""
    build = {"run": command, "artifacts": "*.so", "device_code": "none"}
    project.write({"a.cpp": calls, "k.cu": KERNEL, "bad.cu": KERNEL.replace("7", "seven")})
    cells = project.configure(matrix={**PLAIN, "vars": {"OTHER": ["no", "yes"]}}, build=build).run_by("OTHER", status=1)
    assert outcome(cells["no"]) == ("build-failed", "compile-error")
    assert "bad.cu did not compile, and the build went on without it" in cells["yes"]["notes"]


def test_device_files_are_green_only_with_a_kernel_for_the_cell_that_this_build_answers_for(project):
    scripts = {
        "ptx": "nvcc -ptx -arch=sm_80 k.cu; mv k.ptx out/",
        "cubin": "nvcc -cubin -arch=sm_80 k.cu -o out/k.cubin",
        "fatbin": "nvcc -fatbin -arch=sm_80 k.cu -o out/k.bin",
        "other_gpu": "nvcc -cubin -arch=sm_90a k.cu -o out/k.cubin",
        "no_kernel": "echo > e.cu; nvcc -ptx e.cu -o out/e.ptx",
        "copied": "cp shipped.ptx out/",
        "copied_and_loaded": "cp shipped.ptx out/; FLAGS='-DLOADS -lcuda'",
    }
    loader = "#if LOADS\n#include <cuda.h>\nint load(CUmodule* m) { return cuModuleLoad(m, 0); }\n#endif"
    link = "g++ -shared -fPIC -I$CUDA_HOME/include a.cpp -L$CUDA_HOME/lib64/stubs $FLAGS -o out/liba.so"
    project.write({"k.cu": KERNEL, "a.cpp": loader, **{f"{name}.sh": text for name, text in scripts.items()}})
    project.write({"shipped.ptx": ".version 8.0\n.target sm_80\n.visible .entry fill() { ret; }\n"})
    build = {"run": f"mkdir out; . ./$HOW.sh; {link}", "artifacts": "out/*", "device_code": "files"}
    cells = project.configure(matrix={**PLAIN, "vars": {"HOW": list(scripts)}}, build=build).run_by("HOW", status=1)

    green = {how for how, cell in cells.items() if cell["verdict"] == "loads"}
    assert green == {"ptx", "cubin", "fatbin", "copied_and_loaded"}
    assert {outcome(cell) for how, cell in cells.items() if how not in green} == {("build-failed", "no-device-code")}
    assert "sm_90a" in cells["other_gpu"]["findings"][0]["evidence"]
    assert "which this cell's nvcc made" in cells["ptx"]["notes"][0]
    assert "which this cell did not compile" in cells["copied_and_loaded"]["notes"][0]


CMAKE = """
cmake_minimum_required(VERSION 3.18)
project(demo CXX)
option(FAST "Use the GPU" OFF)
add_library(k SHARED a.cpp)
if(FAST)
  enable_language(CUDA)
  target_sources(k PRIVATE k.cu)
endif()
"""
MAKEFILE = "libk.so: k.cu\n\tnvcc -shared -Xcompiler -fPIC $< -o $@\n"


@pytest.mark.parametrize("files", [{"CMakeLists.txt": CMAKE, "a.cpp": ""}, {"Makefile": MAKEFILE}])
def test_inits_config_builds_with_cuda_for_the_cells_architecture(project, files):
    project.write({"k.cu": KERNEL, **files}).command("init")
    cell = project.edit("matrix.yaml", '# arch: ["8.0", "9.0"]', 'arch: "8.9"').run_one()
    assert (cell["verdict"], cell["artifacts"][0]["archs"][0]) == ("loads", "sm_89")


def test_init_starts_from_a_release_or_a_repository(project, server, git, tmp_path):
    sdist = servers.tar_of({"demo-1.0/k.cu": KERNEL.encode(), "demo-1.0/Makefile": MAKEFILE.encode()}, "w:gz")
    server.serve_project("/simple", "demo", {"demo-1.0.tar.gz": sdist})
    env = {"PIP_INDEX_URL": f"{server.url}/simple"}
    assert "it has 1.0" in project.command("init", "--pypi", "demo==2", env=env, status=2).stderr
    project.command("init", "--pypi", "demo", env=env)
    assert project.plan(env=env)[0]["source"]["name"] == "demo 1.0"

    (project.folder / "matrix.yaml").unlink()
    head = commit(git, tmp_path / "upstream", {"ext/k.cu": KERNEL, "ext/Makefile": MAKEFILE})
    project.command("init", "--git", "../upstream", "--subdir", "ext")
    cell = project.run_one(*HOST)
    assert (cell["verdict"], cell["source"]["commit"]) == ("loads", head)

    project.edit("matrix.yaml", "# test: {compare", "test: {compare").write({"checks.py": "CHECKS = {}  # ours"})
    project.run_one(*HOST)
    project.command("bundle", "--to", tmp_path / "bundle.pyz")
    with zipfile.ZipFile(tmp_path / "bundle.pyz") as bundle:
        assert b"CHECKS = {}  # ours" in map(bundle.read, bundle.namelist())
    assert "older source" in project.write({"checks.py": "CHECKS = {}"}).command("lookup", status=1).stdout


def test_a_cubins_architecture_is_read_from_the_newer_header_too(project):
    archs = ["90", "90a", "100a", "100f", "120"]
    run = "; ".join(f"nvcc -cubin -arch=sm_{arch} k.cu -o {arch}.cubin" for arch in archs)
    build = {"run": run, "artifacts": "*.cubin", "device_code": "files"}
    cell = project.one_kernel(matrix={**PLAIN, "cuda": "13.0", "arch": "9.0"}, build=build).run_one()
    assert {each["path"]: each["archs"] for each in cell["artifacts"]} == {f"{a}.cubin": [f"sm_{a}"] for a in archs}


def test_an_sdist_without_its_headers_says_so_before_any_error_that_another_version_would_mend(project):
    files = {"PKG-INFO": "Name: demo", "a.cu": "float most = FLT_MAX;", "k.cu": f'#include "util.cuh"\n{KERNEL}'}
    build = {**ONE_LIBRARY, "run": "nvcc -c a.cu || nvcc -c k.cu"}
    cell = project.write(files).configure(matrix=PLAIN, build=build).run_one(status=1)
    assert [(finding["cause"], finding["blame"]) for finding in cell["findings"]] == [
        ("source-missing", "source"),
        ("missing-include", "source"),
    ]
