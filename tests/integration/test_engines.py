"""One suite for every engine."""

import json
import os
import shutil

import pytest
from support.no_engine import without_engine
from support.project import KERNEL, ONE_LIBRARY, PLAIN, ROOT, WITH_TORCH, Project, outcome


def tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_example_builds_with_real_nvcc_and_torch(docker_client, project):
    shutil.copytree(ROOT / "examples/int8_gemm", project.folder / "example")
    before = tree(project.folder / "example")
    project.configure(
        source="example",
        matrix={"cuda": "13.0", "torch": "2.11.0+cu130", "cutlass": ["3.5.1", "4.2.0"], "compiler": "gcc-12"},
        known_failures=[{"where": {"cutlass": "3.5.1"}, "cause": "cutlass-cuda-skew"}],
    )
    cells = project.run_by("cutlass", "--engine", "docker")

    assert outcome(cells["3.5.1"]) == ("build-failed", "cutlass-cuda-skew")
    assert "PFN_cuTensorMapEncodeTiled" in cells["3.5.1"]["findings"][0]["evidence"]
    good = cells["4.2.0"]
    assert (good["verdict"], good["engine"]) == ("loads", "docker")
    assert good["versions"].items() >= {"cuda": "13.0.88", "torch": "2.11.0+cu130", "cutlass": "4.2.0"}.items()
    assert good["stages"]["kernels"]["status"] == "not-run"
    assert good["artifacts"][0]["archs"] == ["sm_80", "compute_80"]
    assert tree(project.folder / "example") == before


@pytest.mark.reaches_dependencies
def test_a_failed_cell_stops_no_other_and_keeps_its_log(engine, project):
    project.write({"k.cu": KERNEL, "broken.cu": "__global__ void f() { undeclared(); }\n"})
    build = {**ONE_LIBRARY, "run": ONE_LIBRARY["run"].replace("k.cu", "$FILE.cu")}
    project.configure(matrix={**PLAIN, "vars": {"FILE": ["broken", "k"]}}, build=build)
    done = project.command("run", "--engine", engine, "--json", status=1)
    broken, good = json.loads(done.stdout)["cells"]

    assert (outcome(broken), outcome(good)) == (("build-failed", "compile-error"), ("loads",))
    assert 'identifier "undeclared" is undefined' in broken["findings"][0]["evidence"]
    assert "undeclared" in (project.folder / "reports" / broken["log"]).read_text()
    assert broken["log"] in done.stderr
    assert max(len(line) for line in done.stderr.splitlines()) <= 100
    assert good["versions"] == {"cuda": "12.6.85", "compiler": "gcc-12.4.0", "glibc": good["versions"]["glibc"]}
    assert {path.lstat().st_uid for path in project.folder.rglob("*")} == {os.getuid()}
    assert {path.name for path in project.folder.iterdir()} == {
        "k.cu",
        "broken.cu",
        "matrix.yaml",
        "matrix.lock",
        "reports",
    }
    for report in ("results.json", "compatibility.md"):
        text = (project.folder / "reports" / report).read_text()
        assert str(project.folder) not in text
        assert "/layers/" not in text


def test_a_torch_extension_gets_the_same_verdicts(engine, project):
    project.copy("module", "habits").configure(matrix={**WITH_TORCH, "vars": {"HABIT": ["plain", "crashes"]}})
    cells = project.run_by("HABIT", "--engine", engine, status=1)

    assert outcome(cells["plain"]) == ("loads",)
    assert outcome(cells["crashes"]) == ("import-failed", "import-error")
    assert "SIGSEGV" in cells["crashes"]["findings"][0]["evidence"]


def test_a_cell_sees_none_of_the_callers_variables(engine, project):
    project.one_kernel(
        build={
            **ONE_LIBRARY,
            "run": f'test -z "$SECRET"; test "$WHERE" = "$CUDA_HOME/x"; {ONE_LIBRARY["run"]}',
            "env": {"WHERE": "$CUDA_HOME/x"},
        }
    )
    assert project.run_one("--engine", engine, env={"SECRET": "1"})["verdict"] == "loads"


def test_a_build_past_its_limit_is_an_error_and_no_verdict(engine, project):
    project.one_kernel(build={**ONE_LIBRARY, "run": "sleep 600", "timeout": 2})
    assert outcome(project.run_one("--engine", engine, status=3)) == ("error", "timeout")


@pytest.mark.parametrize("engine", ["sandbox", "host"], indirect=True)
def test_clang_is_the_host_compiler_though_the_command_names_another(engine, project):
    project.one_kernel(
        matrix={**PLAIN, "compiler": "clang-18"},
        build={**ONE_LIBRARY, "run": ONE_LIBRARY["run"] + " -ccbin /usr/bin/g++-9"},
    )
    project.write({"k.cu": f"#ifndef __clang__\n#error not clang\n#endif\n#include <string>\n{KERNEL}"})
    cell = project.run_one("--engine", engine)
    assert (cell["verdict"], cell["versions"]["compiler"]) == ("loads", "clang-18.1.8")


def test_torchs_own_compiler_check_knows_clang(project):
    matrix = {"cuda": "13.0", "torch": "2.11.0+cu130", "compiler": "clang-18", "vars": {"HABIT": "plain"}}
    cell = project.copy("module", "habits").configure(matrix=matrix).run_one()
    assert (outcome(cell), cell["versions"]["compiler"]) == (("loads",), "clang-18.1.8")


def test_paths_with_spaces_and_other_alphabets(engine, tmp_path):
    project = Project(tmp_path / "mein Projekt ü 项目").one_kernel()
    assert project.run_one("--engine", engine)["verdict"] == "loads"


@pytest.mark.reaches_dependencies
def test_shell_opens_the_cells_environment(engine, project):
    project.one_kernel()
    script = "nvcc --version; ls; exit 7"
    done = project.command("shell", "cuda12.6-gcc12", "--engine", engine, stdin=script, status=7)
    assert "release 12.6" in done.stdout
    assert "k.cu" in done.stdout


@pytest.mark.skipif(not os.path.exists("/usr/bin/g++"), reason="this machine has no compiler of its own")
def test_a_build_on_the_host_is_not_green_with_the_machines_compiler_in_place_of_the_cells(project):
    scripts = {"cells.sh": "$CXX -fPIC -c host.cpp", "machines.sh": "/usr/bin/g++ -fPIC -c host.cpp"}
    project.write({"k.cu": KERNEL, "host.cpp": "int host() { return 1; }", **scripts})
    build = {**ONE_LIBRARY, "run": f"sh $WHOSE.sh && {ONE_LIBRARY['run']} host.o"}
    project.configure(matrix={**PLAIN, "vars": {"WHOSE": ["cells", "machines"]}}, build=build)
    cells = project.run_by("WHOSE", "--engine", "host", status=1)
    assert {whose: outcome(cell) for whose, cell in cells.items()} == {
        "cells": ("loads",),
        "machines": ("build-failed", "compiler-not-found"),
    }


def test_without_an_engine_a_folder_builds_on_the_host_and_says_so(project):
    done = without_engine(project.one_kernel(), "run", "--json")
    assert json.loads(done.stdout)["cells"][0]["engine"] == "host"
    assert "no container engine" in done.stderr


@pytest.mark.parametrize(
    ("variable", "command"),
    [
        ("DOCKER_HOST", ["run"]),
        ("CONTAINER_HOST", ["run"]),
        ("DOCKER_CONTEXT", ["run"]),
        ("DOCKER_HOST", ["shell", "cuda12.6-gcc12", "--run", "eval $BUILD"]),
        ("DOCKER_HOST", ["fix"]),
    ],
)
def test_an_engine_that_was_named_and_is_down_is_no_reason_to_build_on_the_host(project, tmp_path, variable, command):
    project.one_kernel(build={**ONE_LIBRARY, "run": f"touch {tmp_path}/built"})
    name = "default" if variable == "DOCKER_CONTEXT" else f"unix://{tmp_path}/none.sock"
    done = without_engine(project, *command, env={variable: name})
    assert (done.returncode, "--engine host" in " ".join(done.stderr.split())) == (3, True)
    assert not (tmp_path / "built").exists()


def test_a_warm_cache_and_a_lock_need_no_network(project, server):
    project.one_kernel(matrix={**WITH_TORCH, "torch": "2.7", "cutlass": "latest"}, build={**ONE_LIBRARY, "run": "true"})
    first = project.run_one("--engine", "host", status=1)
    offline = dict.fromkeys(("UV_DEFAULT_INDEX", "CONDA_CHANNEL_ALIAS"), server.url)
    second = project.run_one("--engine", "host", "--no-cache", env=offline, status=1)

    assert server.requests == []
    assert (second["versions"], second["reused"]) == (first["versions"], False)
    assert "://" not in project.lock.read_text()
