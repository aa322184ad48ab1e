"""Other people's wheels: `lookup` by their symbols, and cells that test them as they are."""

import json
import random
import subprocess

import pytest
from support.extensions import FROM_2_3_TO_2_7, FROM_2_8, UP_TO_2_2
from support.project import KERNEL, WITH_TORCH, knowngood, outcome


@pytest.fixture
def look_up(own_index, tmp_path):
    def run(*arguments, status=0):
        return json.loads(knowngood("lookup", *arguments, "--json", cwd=tmp_path, env=own_index, status=status).stdout)

    return run


@pytest.mark.reaches_dependencies
def test_the_newest_release_that_links_is_found_by_few_ranges_and_once(extensions, server, look_up):
    symbols = [*[UP_TO_2_2] * 4, *[FROM_2_3_TO_2_7] * 5, *[FROM_2_8] * 7]
    weights = {"fast/weights.bin": random.Random(0).randbytes(2_000_000)}
    wheels = dict(extensions.wheel("fast", f"1.{minor}", symbol, more=weights) for minor, symbol in enumerate(symbols))
    server.serve_project("/simple", "fast", wheels)
    answer = look_up("fast", "--torch", "2.7.1")

    assert [(match["package"], match["version"], match["verdict"]) for match in answer["matches"]] == [
        ("fast", "1.8", "links")
    ]
    assert answer["install"] == ["pip install fast==1.8 torch==2.7.1"]
    asked = {path for path, _ in server.requests}
    assert {path for path in asked if path.startswith("/simple")} == {"/simple/fast/"}
    assert len(asked) <= 7
    assert server.bytes_sent < 2_000_000
    server.requests.clear()
    assert look_up("fast", "--torch", "2.7.1") == answer
    assert [path for path, _ in server.requests] == ["/simple/fast/"]
    assert look_up("fast", "--torch", "2.7.1", "--require", "loads", status=1)["matches"] == []


def test_a_releases_requirement_and_another_cudas_runtime_rule_it_out(extensions, server, look_up):
    for_cuda_13 = {"fast/_C.so": extensions.library(FROM_2_3_TO_2_7, "libcudart.so.13")}
    wheels = [
        extensions.wheel("fast", "1", FROM_2_3_TO_2_7, more=for_cuda_13),
        extensions.wheel("fast", "2", FROM_2_3_TO_2_7, requires=["torch==2.8.0"]),
    ]
    server.serve_project("/simple", "fast", dict(wheels))
    failing = look_up("fast", "--torch", "2.7.1", status=1)["failing"]
    assert [(each["version"], each["verdict"]) for each in failing] == [("2", "unsupported"), ("1", "unresolved")]


def test_links_and_extra_indexes_bring_in_labelled_builds(extensions, server, look_up, tmp_path):
    name, content = extensions.wheel("fast", "1+cu12torch2.7", FROM_2_3_TO_2_7)
    server.serve_project(
        "/extra", "fast", dict([(name, content), extensions.wheel("fast", "1+cu12torch2.8", FROM_2_8)])
    )
    (tmp_path / name).write_bytes(content)
    for option in (["--extra-index-url", f"{server.url}/extra"], ["--find-links", tmp_path]):
        assert [match["file"] for match in look_up("fast", "--torch", "2.7", *option)["matches"]] == [name]


@pytest.fixture(scope="module")
def kernels(layers, tmp_path_factory):
    """A library with a kernel, and one that also needs a library of the toolkit's which torch does not bring."""
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "k.cu").write_text(KERNEL)
    nvcc = [layers["cuda"] / "bin/nvcc", "-ccbin", layers["compiler"] / "tools/g++", "-arch=sm_80", "-shared", "k.cu"]
    env = {"PATH": f"{layers['base']}/bin"}
    for name, flags in {
        "plain": [],
        "needy": ["-Xlinker=--no-as-needed", "-L", layers["cuda"] / "nvvm/lib64", "-lnvvm"],
    }.items():
        subprocess.run([*nvcc, "-Xcompiler=-fPIC", *flags, "-o", name], cwd=folder, check=True, env=env)
    return {name: (folder / name).read_bytes() for name in ("plain", "needy")}


def test_a_cell_imports_a_published_wheel_as_it_is(project, extensions, kernels, server):
    def release(version, symbol, library="plain", **more):
        plug_in = extensions.library(symbol, "libnowhere.so.3")
        return extensions.wheel(
            "fast", version, symbol, more={"fast/libk.so": kernels[library], "fast/_video.so": plug_in}, **more
        )

    wheels = [release("1", FROM_2_3_TO_2_7), release("2", FROM_2_8), release("3", FROM_2_3_TO_2_7, "needy")]
    server.serve_project("/simple", "fast", dict([*wheels, release("4", FROM_2_8, requires=["torch>=2.8"])]))
    env = {"UV_DEFAULT_INDEX": f"{server.url}/simple"}

    def run(version, status, **axes):
        source = {"pypi": f"fast=={version}", "kind": "wheel"}
        project.configure(source=source, matrix=WITH_TORCH | axes, build={"prebuilt": True})
        return project.run_one(env=env, status=status)

    good = run("1", 0)
    assert (good["verdict"], [artifact["path"] for artifact in good["artifacts"]]) == (
        "loads",
        ["fast/_C.so", "fast/libk.so"],
    )
    assert project.artifact(good).read_bytes() == extensions.library(FROM_2_3_TO_2_7)
    assert outcome(run("2", 1))[:2] == ("unresolved", "torch-version-skew")
    assert "libnvvm" in json.dumps(run("3", 1)["findings"])
    assert run("4", 2)["rule"] == "package-requirements"
    (project.folder / "reports/results.json").unlink()
    assert run("1", 2, python="3.11")["rule"] == "no-wheel"
