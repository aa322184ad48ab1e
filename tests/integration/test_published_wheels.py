"""Other people's wheels: `lookup` by their symbols, and cells that test them as they are."""

import json
import random
import subprocess

import pytest
from packaging.requirements import Requirement
from support import servers
from support.extensions import FROM_2_3_TO_2_7, FROM_2_8, UP_TO_2_2
from support.project import KERNEL, WITH_TORCH, knowngood, outcome

from knowngood.fetch.places import Places
from knowngood.progress import Progress
from knowngood.resolve import releases
from knowngood.resolve.lookup import look_up_wheels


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
    assert {path.split("-")[1] for path in asked if path.startswith("/files")} == {f"1.{n}" for n in range(8, 16)}
    assert server.bytes_sent < 2_000_000
    server.requests.clear()
    assert look_up("fast", "--torch", "2.7.1") == answer
    assert [path for path, _ in server.requests] == ["/simple/fast/"]
    assert look_up("fast", "--torch", "2.7.1", "--require", "loads", status=1)["matches"] == []


@pytest.mark.parametrize(
    ("symbols", "newest"),
    [
        ([FROM_2_3_TO_2_7, FROM_2_3_TO_2_7, FROM_2_8, FROM_2_3_TO_2_7, FROM_2_3_TO_2_7, FROM_2_8], "5"),
        ([FROM_2_3_TO_2_7, *[UP_TO_2_2] * 6], "1"),
    ],
)
def test_releases_need_not_be_in_torchs_order(extensions, server, look_up, symbols, newest):
    wheels = [extensions.wheel("fast", str(number), symbol) for number, symbol in enumerate(symbols, 1)]
    server.serve_project("/simple", "fast", dict(wheels))
    assert look_up("fast", "--torch", "2.7.1")["matches"][0]["version"] == newest


def test_large_releases_are_searched_by_halves_and_that_is_said(extensions, server, own_index, monkeypatch):
    symbols = [*[FROM_2_3_TO_2_7] * 4, *[FROM_2_8] * 12]
    server.serve_project("/simple", "fast", dict(extensions.wheel("fast", f"1.{n}", s) for n, s in enumerate(symbols)))
    for name, value in own_index.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(releases, "BYTES_READ_IN_ORDER", 1)
    progress, libraries_read = Progress(), []
    monkeypatch.setattr(progress, "note", libraries_read.append)
    answers = look_up_wheels(Requirement("fast"), {"torch": "2.7.1"}, Places(), progress)
    assert answers.matches[0].version == "1.3"
    assert len(libraries_read) <= 7
    assert "large releases were not read" in answers.notes[-1]


@pytest.mark.parametrize(
    ("label", "fits"),
    [
        ("cu.12.6.torch.2.6.to.2.8", True),
        ("cu.12.6.torch.2.8.to.2.11", False),
        ("torch271cu126", True),
        ("pt210", False),
    ],
)
def test_a_label_is_read_as_its_publisher_means_it(extensions, server, look_up, label, fits):
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", f"1+{label}", FROM_2_3_TO_2_7)]))
    assert bool(look_up("fast", "--torch", "2.7.1", status=None)["matches"]) == fits


def test_a_later_release_without_compiled_code_is_named(extensions, server, look_up):
    compiled = extensions.wheel("fast", "1", FROM_2_3_TO_2_7)
    server.serve_project("/simple", "fast", dict([compiled, servers.wheel("fast", "2"), ("fast-3.tar.gz", b"")]))

    def notes(wanted):
        return " ".join(look_up(wanted, "--torch", "2.7.1")["notes"])

    assert "the later 3, which has no Linux wheel" in notes("fast")
    assert "the later 2, which is pure Python" in notes("fast<3")
    assert "later" not in notes("fast<2")


def test_refused_yanked_and_no_wheel_are_three_answers(extensions, server, look_up):
    server.forbids_what_it_lacks.add("/private/")
    name, _ = extensions.wheel("withdrawn", "1", FROM_2_3_TO_2_7)
    server.serve("/simple/withdrawn/", f'<a href="{name}" data-yanked="">{name}</a>'.encode(), "text/html")
    server.serve_project("/simple", "source", {"source-1.tar.gz": b""})
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "9", FROM_2_3_TO_2_7)]))

    def notes(*arguments):
        return " ".join(look_up(*arguments, "--torch", "2.7.1", status=1)["notes"])

    private = ["--extra-index-url", f"{server.url}/private/"]
    assert "403" in notes("fast", *private)  # and the default index's is not offered in its place
    assert "yanked" in notes("withdrawn==1")
    assert notes("source") == "no index has a Linux wheel of source for x86_64 with compiled code"
    # A bucket answers 403 for a page that it lacks, and shows its first page.
    server.serve("/private/", b"", "text/html")
    assert look_up("fast", "--torch", "2.7.1", *private)["matches"]


@pytest.mark.parametrize(
    ("gpu", "release", "build"), [("GTX 1080", "2.10.0", "+cu126"), ("RTX 5090", "2.7.1", "+cu128")]
)
def test_the_build_of_torch_is_one_that_has_the_gpu(extensions, server, look_up, gpu, release, build):
    symbol = FROM_2_8 if release == "2.10.0" else FROM_2_3_TO_2_7
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "1", symbol)]))
    answer = look_up("fast", "--torch", release, "--gpu", gpu)
    assert answer["matches"][0]["axes"]["torch"] == release + build
    assert answer["install"][0].startswith(f"pip install torch=={release}{build} --index-url ")


def test_a_renamed_package_and_a_strangers_name_are_said(extensions, server, look_up):
    renamed = look_up("sgl-kernel", "--wheels", "--torch", "2.7.1", status=1)
    assert "published as sglang-kernel" in renamed["notes"][-1]
    server.serve_project("/simple", "nunchaku", dict([extensions.wheel("nunchaku", "1", FROM_2_3_TO_2_7)]))
    assert "the default index was not asked" in look_up("nunchaku", "--torch", "2.7.1", status=1)["notes"][-1]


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
