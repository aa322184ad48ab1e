"""Planning against an index on loopback that stands in for the default one."""

import json

import pytest
from support import servers
from support.indexes import locked, torch_wheel
from support.project import ROOT, knowngood

pytestmark = pytest.mark.reaches_dependencies


def rules_of(cells):
    return {cell["id"]: cell["rule"] or cell["verdict"] for cell in cells}


def test_the_examples_sixteen_cells_are_accounted_for():
    before = (ROOT / "matrix.lock").read_bytes()
    cells = json.loads(knowngood("plan", "--json", cwd=ROOT).stdout)["cells"]
    tally = sorted(cell["rule"] or "to run" for cell in cells)
    assert tally == ["nvcc-compiler-range"] * 4 + ["to run"] * 6 + ["torch-cuda-major"] * 6
    assert (ROOT / "matrix.lock").read_bytes() == before


def test_ranges_latest_include_and_exclude(fresh, index):
    matrix = {
        "cuda": "12.6",
        "torch": ["2.7", ">=2.9", "2.7.1"],
        "arch": ["8.0", "9.0"],
        "exclude": {"torch": "latest", "arch": "sm_80"},
    }
    fresh.configure(matrix={**matrix, "include": {"torch": "2.6", "arch": "7.5"}})
    assert [cell["id"].removeprefix("cuda12.6-torch") for cell in fresh.plan(env=index)] == [
        "2.7.1-sm80", "2.7.1-sm90", "2.9.1-sm80", "2.9.1-sm90", "2.10.0-sm90", "2.6.0-sm75",
    ]  # fmt: skip
    assert len(fresh.plan("--only", "arch=9.0,torch>=2.9", "--only", "cuda12.6-torch2.6.0-sm75", env=index)) == 3
    assert "matches no cell" in fresh.command("plan", "--only", "torch=1.13", env=index, status=2).stderr


@pytest.mark.usefixtures("new_pythons")
def test_the_lock_holds_until_it_is_updated(fresh, index, server):
    fresh.configure(matrix={"cuda": "12.6", "torch": "2.9"})
    assert [cell["axes"]["torch"] for cell in fresh.plan(env=index)] == ["2.9.1"]
    runtime = servers.wheel("nvidia_cuda_runtime_cu12", "12.9.1")
    server.serve_project("/simple", "nvidia-cuda-runtime-cu12", dict([runtime]))
    server.serve_project("/simple", "torch", dict([torch_wheel("2.9.7", requires=["nvidia-cuda-runtime-cu12"])]))
    server.requests.clear()
    assert [cell["axes"]["torch"] for cell in fresh.plan(env=index)] == ["2.9.1"]
    assert server.requests == []

    assert rules_of(fresh.plan("--update", env=index)) == {"cuda12.6-torch2.9.7": None}
    assert "layer torch 2.9.7+cu129 for python 3.12" in locked(fresh)
    assert "2.9.1" not in str(locked(fresh))
    assert server.address not in fresh.lock.read_text()


def test_only_what_is_certain_is_ruled_out(fresh, index):
    blocks = [
        {"compiler": "gcc-14"},
        {"cuda": "13.0"},
        {"cuda": "13.0", "torch": "2.7.1+cu126"},
        {"python": "3.13"},
        {"arch": "10.0"},
        {"torch": "2.10"},
    ]
    fresh.configure(matrix={"cuda": "12.6", "torch": "2.7.1", "include": blocks})
    assert list(rules_of(fresh.plan(env=index)).values()) == [
        None, "nvcc-compiler-range", "no-torch-build", "torch-cuda-major", "no-torch-wheel",
        "arch-not-in-toolkit", None,
    ]  # fmt: skip


def test_a_jit_build_is_tried_across_cuda_majors(fresh, index):
    fresh.configure(matrix={"cuda": "13.0", "torch": "2.7.1+cu126"}, build={"jit": {"sources": "a.cu"}})
    assert list(rules_of(fresh.plan(env=index)).values()) == [None]


def test_a_run_with_nothing_to_run_is_bad_input(project):
    done = project.one_kernel(matrix={"cuda": "12.6", "compiler": "gcc-14"}).command("run", status=2)
    assert "nvcc-compiler-range" in done.stdout


def test_a_version_that_does_not_exist_is_a_located_error(fresh, index):
    fresh.configure(matrix={"cuda": "12.6", "torch": "2.8"})
    error = fresh.command("plan", env=index, status=2).stderr
    assert "matrix.yaml:3: matrix.torch: no release matches `2.8`" in error
    assert "2.10.0" in error


def test_pips_and_condas_own_settings_are_honoured(fresh, index, server, tmp_path):
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {server.url}/simple\n")
    (tmp_path / "condarc").write_text(f"channel_alias: {server.url}/mirror\n")
    env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "CONDARC": str(tmp_path / "condarc")}
    (cell,) = fresh.configure(matrix={"cuda": "12.6", "torch": "latest", "compiler": "gcc-7"}).plan(env=env)
    assert (cell["axes"]["torch"], cell["verdict"]) == ("2.10.0", "error")
    assert any(path.startswith("/mirror/conda-forge/") for path, _ in server.requests)


def test_pips_proxy_is_used(fresh, server):
    env = {"PIP_PROXY": server.url, "PIP_INDEX_URL": "http://index.invalid/simple"}
    fresh.configure(matrix={"cuda": "12.6", "torch": "latest"}).command("plan", env=env, status=3)
    assert [path for path, _ in server.requests] == ["http://index.invalid/simple/torch/"]


def test_a_requirement_of_the_tests_blocks_no_build_where_no_test_runs(project):
    project.one_kernel(test={"pytest": "tests", "requires": ["pytest<1", "pytest>8"]}).write({"tests/test_k.py": ""})
    done = project.command("plan", "--json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert [cell["verdict"] for cell in json.loads(done.stdout)["cells"]] == [None]
    assert "`test.requires` is left out" in done.stderr
