"""Answers from the atlas."""

import json

import pytest
from packaging.requirements import Requirement
from support.project import ROOT, knowngood
from support.results import atlas_entry, write_atlas

from knowngood.config.load import load_project
from knowngood.model import FROM_THE_CELL
from knowngood.report.package_lookup import render_package
from knowngood.resolve.routes import commands_for_cell
from knowngood.resolve.target import Target
from knowngood.results.atlas import cells_of, entry_paths, look_up_package, read_entry


def ask(entry, **query):
    return look_up_package(cells_of(entry, Requirement("demo")), query, "loads")


def test_matches_come_newest_first_and_answer_for_what_the_cells_observed():
    assert [cell.id for cell in ask(atlas_entry(), cuda="12.6", python="3.12").matches] == ["torch2.9.1", "torch2.7.1"]
    assert not ask(atlas_entry(), cuda="13.0").matches


def test_a_torch_between_two_that_load_is_no_match_and_is_said_to_lie_there():
    answer = ask(atlas_entry(), torch="2.8", cuda="12.6")
    assert (answer.matches, [cell.id for cell in answer.between]) == ([], ["torch2.8.0"])


def test_an_answer_says_which_part_of_the_package_it_covers():
    entry = atlas_entry(builds_on_first_use=True)
    entry = entry.but(
        cells=[cell.but(notes=["`import demo` needs a GPU, so it was not tried"]) for cell in entry.cells]
    )
    shown = render_package(entry, ask(entry), {}, [])
    assert "this covers only a\n" in shown
    assert shown.count("was not tried") == 1


def test_an_answer_names_the_systems_libraries_that_its_cell_was_given():
    entry = atlas_entry()
    notes = [f"{name} {FROM_THE_CELL}; a user needs it" for name in ("libxcb.so.1", "libGL.so.1", "libcudart.so.12")]
    entry = entry.but(cells=[cell.but(notes=notes) for cell in entry.cells])
    assert "your machine must have libGL.so.1, libxcb.so.1\n" in render_package(entry, ask(entry), {}, [])


def test_cells_of_two_releases_each_name_theirs():
    entry = atlas_entry()
    *green, red = entry.cells
    entry = entry.but(cells=[*green, red.but(source=red.source.but(name="demo 2.0"))])
    shown = render_package(entry, ask(entry), {}, [])
    assert ("torch2.7.1 (demo 1.0)" in shown, "torch2.11.0 (demo 2.0)" in shown) == (True, True)


BUILD = (
    "pip install setuptools wheel ninja 'cmake>=3' torch==2.9.1 && ON='a b' TORCH_CUDA_ARCH_LIST=9.0 pip install "
    "--no-build-isolation --no-cache-dir --no-binary demo --config-settings=--build-option=--blas=x "
    "--config-settings=key=value demo==1.0 torch==2.9.1"
)


@pytest.mark.parametrize(
    ("changes", "first"),
    [
        ([], []),
        (["cuda"], ["conda install -c conda-forge cuda-toolkit=12.6 && export CUDA_HOME="]),
        (["torch"], ["pip install torch==2.9.1+cu126 --index-url"]),
    ],
)
def test_the_way_to_a_cell_ends_in_the_command_that_installs_it(changes, first):
    entry = atlas_entry(requires=["cmake>=3"], env={"ON": "a b"}, args=["--blas=x", "key=value"])
    *given, last = commands_for_cell(entry, ask(entry).matches[0], changes, Target(gpu="9.0"))
    assert [line[: len(start)] for line, start in zip(given, first, strict=True)] == first
    assert last == BUILD


def test_the_shipped_atlas_answers_with_no_config_and_holds_no_log(tmp_path):
    entries = list(map(read_entry, entry_paths(ROOT / "atlas").values()))
    assert not [cell for entry in entries for cell in entry.cells if cell.log_excerpt or cell.log]
    entry = next(entry for entry in entries if any(cell.verdict in ("loads", "verified") for cell in entry.cells))
    (match, *_) = json.loads(knowngood("lookup", entry.package, "--json", cwd=tmp_path).stdout)["matches"]
    assert f"{match['package']} {match['version']}" == match["source"]["name"]
    assert "knowngood init --pypi unheard-of" in knowngood("lookup", "unheard-of", cwd=tmp_path, status=1).stdout


def test_a_cell_that_was_built_for_another_gpu_leads_to_a_build_and_not_to_that_gpu(tmp_path):
    question = ["--torch", "2.10", "--gpu", "RTX 3090"]
    alone = knowngood("lookup", "gsplat", *question, cwd=tmp_path, status=1).stdout
    assert "knowngood install gsplat==" in alone and "use a GPU" not in alone
    assert "we built it for another GPU" in knowngood("lookup", "gsplat", "torchvision", *question, cwd=tmp_path).stdout


@pytest.mark.parametrize("place", ["site", "atlas/demo", "http://127.0.0.1:9/site"])
def test_a_part_of_an_atlas_gives_no_answer_that_lacks_its_ports(tmp_path, place):
    write_atlas(tmp_path / "atlas", [atlas_entry()], [])
    write_atlas(tmp_path / "site", [atlas_entry()], [])
    (tmp_path / "site/index.html").touch()
    refusal = knowngood("lookup", "demo", "--from", place, cwd=tmp_path, status=2).stderr
    assert "no folder of an atlas" in refusal and "leave the package out" in " ".join(refusal.split())


def test_install_is_given_every_setting_with_which_the_atlas_built_a_package():
    chosen_by_install = {"lean", "timeout", "workarounds"}  # a lean build narrows the GPUs by itself
    for name, path in entry_paths(ROOT / "atlas").items():
        build = load_project(path.with_name("matrix.yaml")).config.build
        given = read_entry(path).installation.build_keys
        if build.kind == "wheel":
            assert build.model_dump(exclude_defaults=True).keys() - chosen_by_install <= given.keys(), name
