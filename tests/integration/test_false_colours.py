"""Builds that look green and are not, and builds that look red and are not."""

import pytest
from support.installing import module, setup_py
from support.project import KERNEL, ONE_LIBRARY, PLAIN, WITH_TORCH, Project, causes, outcome
from support.wheel_project import wheel_project

from knowngood.cell.kernel_stage import machine_has_gpu

HABITS = {
    "asks-for-a-gpu": ("loads",),
    "downloads-unless-forced": ("loads",),
    "own-switch": ("build-failed", "no-device-code"),
    "swallows-import-error": ("unresolved", "own-symbol-missing"),
    "other-torch": ("build-failed", "build-isolation"),
    "calls-the-driver": ("loads",),
    "twin-op-libraries": ("loads",),
}
LINK = "-shared -Xcompiler -fPIC -o libk.so"
COMMANDS = {
    "only-prints-help": ("echo make what", ("build-failed", "artifact-missing")),
    "copies-a-prebuilt-file": ("cp prebuilt.bin libk.so", ("build-failed", "no-device-code")),
    "file-without-a-kernel": (f"nvcc -arch=sm_90 {LINK} empty.cu", ("build-failed", "no-device-code")),
    "kernel-only-in-a-prebuilt-part": (
        "nvcc -arch=sm_90 -c empty.cu; cp prebuilt.bin libk.so",
        ("build-failed", "no-device-code"),
    ),
    "old-kernel-linked-for-a-new-arch": (
        f"nvcc -gencode arch=compute_75,code=sm_75 -Xcompiler -fPIC -c k.cu; nvcc -arch=sm_90 {LINK} k.o",
        ("build-failed", "no-device-code"),
    ),
    "device-code-never-linked": (
        f"nvcc -arch=sm_90 -dc -Xcompiler -fPIC k.cu; $CXX {LINK.replace('-Xcompiler ', '')} k.o",
        ("build-failed", "no-device-code"),
    ),
    "device-code-linked": (f"nvcc -arch=sm_90 -dc -Xcompiler -fPIC k.cu; nvcc -arch=sm_90 {LINK} k.o", ("loads",)),
    "link-time-optimized": (
        f"nvcc -arch=sm_90 -dlto -dc -Xcompiler -fPIC k.cu; nvcc -arch=sm_90 -dlto {LINK} k.o",
        ("loads",),
    ),
    "two-files-at-once": (f"nvcc -arch=sm_90 -c -Xcompiler -fPIC empty.cu k.cu; nvcc {LINK} k.o", ("loads",)),
    "through-an-archive": (
        f"nvcc -arch=sm_90 -lib -Xcompiler -fPIC k.cu -o k.a; nvcc {LINK} empty.cu -Xlinker "
        "--whole-archive,k.a,--no-whole-archive",
        ("loads",),
    ),
    "only-ptx": (f"nvcc -gencode arch=compute_75,code=compute_75 {LINK} k.cu", ("loads",)),
    "lazily-bound": (f"nvcc -arch=sm_90 k.cu late.cu -Xlinker -z,lazy {LINK}", ("unresolved", "own-symbol-missing")),
    "compiler-killed-for-memory": (
        f"nvcc -arch=sm_90 -Xcompiler -wrapper,./kill.sh {LINK} k.cu",
        ("error", "out-of-memory"),
    ),
    "compiler-terminated": (
        f"nvcc -arch=sm_90 -Xcompiler -wrapper,./terminate.sh {LINK} k.cu",
        ("error", "unavailable"),
    ),
    "error-that-quotes-out-of-memory": (f"nvcc -arch=sm_90 {LINK} quotes.cu", ("build-failed", "compile-error")),
    "one-error-behind-another": (
        "nvcc -c removed.cu || nvcc -c quotes.cu",
        ("build-failed", "removed-api", "compile-error"),
    ),
    "downloads": ("python3 -c 'raise OSError(101, \"Network is unreachable\")'", ("error", "unavailable")),
}


@pytest.fixture(scope="module")
def habits(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("habits")).copy("module", "habits")
    return project.configure(matrix={**WITH_TORCH, "arch": "8.6", "vars": {"HABIT": list(HABITS)}}).run_by(
        "HABIT", status=1
    )


@pytest.mark.parametrize("habit", HABITS)
def test_a_setup_scripts_habit(habits, habit):
    assert outcome(habits[habit]) == HABITS[habit]


def test_device_queries_get_the_cells_architecture_and_the_result_lists_what_was_set(habits):
    cell = habits["asks-for-a-gpu"]
    assert cell["artifacts"][0]["archs"] == ["sm_86"]
    assert (
        cell["build_settings"].items()
        >= {"FORCE_CUDA": "1", "HABITS_FORCE_BUILD": "TRUE", "KNOWNGOOD_BUILD_ARCH": "8.6"}.items()
    )


def test_the_drivers_stub_is_declared(habits):
    cell = habits["calls-the-driver"]
    assert any("stub" in note for note in cell["notes"]) != (cell["engine"] == "host" and machine_has_gpu())


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("commands"))
    good = project.one_kernel(
        build={**ONE_LIBRARY, "run": f"nvcc -arch=sm_90 {LINK} k.cu"}, matrix={**PLAIN, "arch": "9.0"}
    ).run_one()
    for name in ("prebuilt.bin", "libk.so"):
        (project.folder / name).write_bytes(project.artifact(good).read_bytes())
    project.write({f"{name}.sh": script for name, (script, _) in COMMANDS.items()})
    project.write({"empty.cu": "int host() { return 1; }\n", "late.cu": "void late(); void call() { late(); }\n"})
    project.write(
        {"quotes.cu": 'int why() { return undeclared("out of memory"); }', "removed.cu": "#include <THC/THC.h>"}
    )
    for name, number in (("kill.sh", 9), ("terminate.sh", 15)):
        project.write({name: f'#!/bin/sh\ncase "$*" in *cudafe1*) kill -{number} $$;; esac\nexec "$@"\n'})
        (project.folder / name).chmod(0o755)
    project.configure(
        matrix={**PLAIN, "arch": "9.0", "vars": {"CASE": list(COMMANDS)}},
        build={**ONE_LIBRARY, "run": "bash -e $CASE.sh"},
    )
    return project.run_by("CASE", status=1)


@pytest.mark.parametrize("case", COMMANDS)
def test_a_build_command(commands, case):
    assert outcome(commands[case]) == COMMANDS[case][1]


def test_a_package_that_loads_no_library_is_not_taken_at_its_word(project):
    project.copy("module", "habits").write({"habits/__init__.py": ""})
    project.configure(matrix={**WITH_TORCH, "vars": {"HABIT": "swallows-import-error"}})
    assert outcome(project.run_one(status=1)) == ("unresolved", "own-symbol-missing")


def test_a_package_whose_own_import_raises_or_lacks_a_package_is_red(project):
    project.copy("module", "habits").write({"habits/__init__.py": "import einops\n"})
    cell = project.configure(matrix={**WITH_TORCH, "vars": {"HABIT": "plain"}}).run_one(status=1)
    assert outcome(cell) == ("import-failed", "import-error")
    assert "imports einops" in cell["findings"][0]["message"]

    project.write({"habits/__init__.py": "from torch import removed_long_ago\n"})
    assert outcome(project.run_one(status=1)) == ("import-failed", "package-version-skew")


def test_a_wheel_that_lacks_one_of_the_projects_own_modules_is_red(project):
    project.copy("module", "habits").write({"habits/__init__.py": "import helpers\n", "src/helpers/__init__.py": ""})
    cell = project.configure(matrix={**WITH_TORCH, "vars": {"HABIT": "plain"}}).run_one(status=1)
    assert outcome(cell) == ("import-failed", "import-error")


def test_every_package_of_a_wheel_is_imported_whatever_its_name_or_depth(project):
    broken = {
        "toolkit_utils/__init__.py": "toolkit_utils",
        "space/inner/__init__.py": "space",
        "setup_gpu.py": "setup_gpu",
    }
    files = [*broken, "tests/__init__.py"]
    wheel_project(project).write({name: f"import nowhere{number}" for number, name in enumerate(files)})
    project.edit("setup.py", '["demo"]', '["demo", "toolkit_utils", "space.inner", "tests"], py_modules=["setup_gpu"]')
    cell = project.run_one("--engine", "host", status=1)
    assert {finding["message"].split()[0] for finding in cell["findings"]} == set(broken.values())


@pytest.mark.skipif(machine_has_gpu(), reason="it shows what happens without a GPU")
def test_an_import_that_needs_a_gpu_is_not_called_passed_and_can_go_to_one(project, tmp_path):
    wheel_project(project, package="import torch\ntorch.cuda.init()", matrix=WITH_TORCH, test={"run": "true"})
    cell = project.run_one()
    assert (cell["verdict"], cell["stages"]["import"]["status"]) == ("loads", "not-run")
    assert "`import demo` needs a GPU" in cell["stages"]["import"]["reason"]
    assert "builds and imports" not in project.command("lookup").stdout
    assert "and imported" not in project.command("wheels").stdout
    project.command("bundle", "--to", tmp_path / "bundle.pyz")


def test_an_error_of_a_modules_start_is_not_blamed_on_symbols_that_its_package_supplied(project):
    refusal = 'return PyErr_Format(PyExc_RuntimeError, "refused at %p", inet_net_pton);'
    code = module("late").replace("return PyModule_Create(&def);", refusal)
    files = {
        "k.cu": code.replace("<Python.h>", "<Python.h>\n#include <arpa/inet.h>"),
        "demo/__init__.py": "import ctypes; ctypes.CDLL('libresolv.so.2', ctypes.RTLD_GLOBAL)",
        "setup.py": setup_py("demo", "demo.late", arguments='packages=["demo"]'),
    }
    cell = project.write(files).configure(matrix=WITH_TORCH).run_one(status=1)
    assert outcome(cell) == ("import-failed", "import-error")
    assert "refused at" in cell["findings"][0]["evidence"]


OWN_FILES = {
    "helpers": ('"cublas_helpers.h"', "", "header-missing"),
    "namesake": ('"nvml.h"', "", "header-missing"),
    "like-torchs": ('"THC/Extras.h"', "", "header-missing"),
    "forgotten": ('"cudnn_wrappers.h"', "", "source-missing"),
    "library": ("<cstdio>", "-lcublas_extras", "library-not-linked"),
    "namesake-library": ("<cstdio>", "-lnccl", "library-not-linked"),
    "the-toolkits": ('"gpu/cudnn.h"', "", "unavailable"),
}


def test_a_missing_file_of_the_projects_own_is_not_blamed_on_the_toolkit(project):
    present = ["include/cublas_helpers.h", "include/nvml.h", "include/THC/Extras.h", "lib/libnccl.a"]
    project.write({**dict.fromkeys(present, ""), "gpu/cudnn.h": "#include <cudnn.h>"})
    for case, (header, flags, _) in OWN_FILES.items():
        project.write({f"{case}.cpp": f"#include {header}", f"{case}.sh": f"g++ -shared -fPIC {case}.cpp {flags}"})
    project.configure(matrix={**PLAIN, "vars": {"CASE": list(OWN_FILES)}}, build={**ONE_LIBRARY, "run": "sh $CASE.sh"})
    cells = project.run_by("CASE", status=1)
    assert {case: causes(cell) for case, cell in cells.items()} == {case: [row[2]] for case, row in OWN_FILES.items()}
    assert cells["helpers"]["findings"][0]["fix"] == "add include to the include folders"


def test_each_program_must_start_and_none_is_run(project):
    flags = {"plain": "", "aborts": "-DEARLY", "no-loader": "-Xlinker --dynamic-linker=/lib/none.so"}
    program = "#include <cstdlib>\n#ifdef EARLY\nint early = (abort(), 0);\n#endif\nint main() { abort(); }\n"
    project.write({f"{name}.sh": f"nvcc -arch=sm_80 k.cu {text} -o tool" for name, text in flags.items()})
    build = {"run": "bash $HOW.sh", "artifacts": "tool"}
    project.write({"k.cu": KERNEL + program}).configure(matrix={**PLAIN, "vars": {"HOW": list(flags)}}, build=build)
    assert {how: outcome(cell) for how, cell in project.run_by("HOW", status=1).items()} == {
        "plain": ("loads",),
        "aborts": ("import-failed", "import-error"),
        "no-loader": ("unresolved", "missing-library"),
    }


def test_workarounds_are_opt_in_and_marked_everywhere(project):
    flags = "-std=c++14 -gencode arch=compute_35,code=sm_35 -gencode arch=compute_80,code=sm_80"
    project.one_kernel(build={**ONE_LIBRARY, "run": f"nvcc {flags} {LINK} k.cu"}, matrix={**PLAIN, "arch": "9.0"})
    project.write({"k.cu": f"#if __cplusplus < 201703L\n#error You need C++17 to compile this\n#endif\n{KERNEL}"})
    assert outcome(project.run_one(status=1)) == ("build-failed", "unsupported-arch")

    project.edit("matrix.yaml", "build:\n", "build:\n  workarounds: {narrow_gencode: yes}\n")
    assert outcome(project.run_one(status=1)) == ("build-failed", "cxx-standard-too-low")

    project.edit("matrix.yaml", "yes}", "yes, replace_flags: {-std=c++14: -std=c++17}}")
    cell = project.run_one()
    assert cell["workarounds"] == ["-gencode narrowed to sm_90", "-std=c++14 replaced by -std=c++17"]
    assert cell["artifacts"][0]["archs"] == ["sm_90"]
    assert "with workaround" in project.command("report").stdout
    assert "with workaround" in (project.folder / "reports/compatibility.md").read_text()
