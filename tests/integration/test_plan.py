"""Planning against an index on loopback that stands in for the default one and for PyTorch's."""

import base64
import json

import pytest
import yaml
from support import servers
from support.project import ONE_LIBRARY, PLAIN, ROOT, knowngood

pytestmark = pytest.mark.reaches_dependencies
SETUP = {"setup.py": "from torch.utils.cpp_extension import BuildExtension"}


def torch_wheel(version, python="312", **more):
    return servers.wheel("torch", version, tag=f"cp{python}-cp{python}-manylinux_2_28_x86_64", **more)


@pytest.fixture
def index(server):
    for name in ("numpy", "setuptools", "wheel", "packaging"):
        server.serve_project("/simple", name, dict([servers.wheel(name, "1.0")]))
    releases = ["2.6.0", "2.7.0", "2.7.1", "2.9.1", "2.10.0", "2.12.0rc1"]
    server.serve_project("/simple", "torch", dict(map(torch_wheel, releases)))
    server.serve_project(
        "/whl", "torch", dict(map(torch_wheel, ["2.6.0+cu118", "2.7.1+cu118", "2.7.1+cu128", "2.7.1+cpu"]))
    )
    return {"UV_DEFAULT_INDEX": f"{server.url}/simple"}


@pytest.fixture
def fresh(project):
    """A project whose lock knows nothing of torch."""
    lock = yaml.safe_load(project.lock.read_text())
    lock["profiles"]["seed"] = {
        question: answer for question, answer in lock["profiles"]["seed"].items() if "torch" not in question
    }
    project.lock.write_text(yaml.safe_dump(lock))
    return project.write(SETUP)


def rules_of(cells):
    return {cell["id"]: cell["rule"] or cell["verdict"] for cell in cells}


def locked(project):
    return yaml.safe_load(project.lock.read_text())["profiles"]["(default)"]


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


def test_other_builds_come_from_torch_index_and_are_installed_by_hash(fresh, index, server, layers, tmp_path):
    files = {
        "torch/__init__.py": (
            "import types; __version__ = '2.6.0+cu118'; cuda = version = types.SimpleNamespace(cuda='11.8')"
        )
    }
    server.serve_project("/whl", "torch", dict([torch_wheel("2.6.0+cu118", files=files)]))
    secret = f"http://user:hunter2@{server.address}/whl"
    fresh.configure(matrix={**PLAIN, "torch": "2.6.0+cu118"}, torch_index=secret, build={**ONE_LIBRARY, "run": "true"})
    try:
        done = fresh.command("run", "--engine", "host", "--json", env=index, status=1)
    finally:
        fresh.command("cache", "prune", locked(fresh)["layer torch 2.6.0+cu118 for python 3.12"])

    assert json.loads(done.stdout)["cells"][0]["versions"]["torch"] == "2.6.0+cu118"
    assert ("/whl/torch/", f"Basic {base64.b64encode(b'user:hunter2').decode()}") in [
        (p, h.get("Authorization")) for p, h in server.requests
    ]
    written = [
        path.read_text(errors="replace")
        for path in fresh.folder.rglob("*")
        if path.is_file() and path.name != "matrix.yaml"
    ]
    assert not any("hunter2" in text for text in [done.stdout, done.stderr, *written])


def test_a_bare_version_takes_the_nearest_build_of_the_toolkits_major(fresh, index, server):
    fresh.configure(matrix={"cuda": "11.7", "torch": "2.7"}, torch_index=f"{server.url}/whl")
    (cell,) = fresh.plan(env=index)
    assert (cell["rule"], locked(fresh)["default python for torch 2.7.1+cu118"]) == (None, "3.12")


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
