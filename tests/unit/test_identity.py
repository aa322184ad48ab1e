"""A result belongs to its inputs. The cells run on the stand-in engine, and all else is real."""

import shutil

import pytest
from support.stand_in import Checkout, StandIn


@pytest.fixture
def engine(monkeypatch):
    return StandIn(monkeypatch)


@pytest.fixture
def proved(engine, tmp_path):
    """A project whose two cells were verified, now on a machine with no GPU."""
    checkout = Checkout(tmp_path / "own/demo", source="verified")
    engine.has_gpu = True
    assert checkout.run("--require", "verified") == 0
    engine.has_gpu = False
    engine.built.clear()
    return checkout


def verdicts(checkout):
    return [cell["verdict"] for cell in checkout.stored()]


def offered(checkout, *arguments):
    return [cell["axes"]["V"] for cell in checkout.ask("lookup", *arguments)["matches"]]


@pytest.mark.parametrize("changed", ["flags", "test", "toolkit"])
def test_verified_ends_with_any_of_its_inputs_and_returns_with_them(proved, changed):
    proved.edit(**{changed: "1"})
    assert offered(proved) == []
    assert (proved.run("--require", "verified"), verdicts(proved)) == (1, ["loads"] * 2)

    proved.edit(**{changed: "0"})
    assert (proved.run("--require", "verified"), verdicts(proved)) == (0, ["verified"] * 2)


@pytest.mark.parametrize("verdict", ["verified", "kernel-failed"])
def test_a_run_without_a_gpu_undoes_nothing_that_one_showed(engine, tmp_path, verdict):
    checkout = Checkout(tmp_path / "demo", source=verdict)
    for engine.has_gpu in (True, False):
        checkout.run("--no-cache")
    assert verdicts(checkout) == [verdict] * 2


def test_an_error_erases_nothing_and_keeps_nothing_alive(engine, proved):
    engine.fault = "terminated"
    assert (proved.run("--no-cache"), verdicts(proved)) == (3, ["error"] * 2)
    assert offered(proved, "--require", "verified") == ["a", "b"]

    proved.edit(source="build-failed")
    assert (proved.run(), offered(proved)) == (3, [])


def test_a_cell_that_a_run_left_out_is_neither_a_match_nor_a_neighbour(proved):
    proved.edit(source="build-failed")
    proved.run("--only", "V=a")
    answer = proved.ask("lookup", "--cuda", "12.6")
    assert (answer["matches"], answer["nearest"]) == ([], [])
    assert [[cell["axes"]["V"] for cell in answer[kind]] for kind in ("failing", "stale")] == [["a"], ["b"]]


def test_a_project_keeps_its_results_wherever_it_is_copied(engine, proved, tmp_path):
    copy = Checkout(tmp_path / "elsewhere/renamed", source="verified")
    shutil.copytree(proved.reports, copy.reports)
    assert (copy.run("--require", "verified"), engine.built) == (0, [])


def test_lookup_never_answers_for_one_project_with_anothers_green(engine, tmp_path, capsys):
    for name, source in (("alpha", "verified"), ("bravo", "build-failed")):
        checkout = Checkout(tmp_path / name / name, source=source)
        checkout.run("--out", tmp_path / "all" / name)
    capsys.readouterr()

    assert checkout.command("lookup", "--from", tmp_path / "all") == 2
    error = capsys.readouterr().err
    assert ("alpha" in error, "bravo" in error) == (True, True)
    assert checkout.command("lookup", "--from", tmp_path / "all/bravo") == 1


@pytest.mark.parametrize("other", ["config", "profile", "project"])
def test_another_matrix_does_not_erase_a_folders_results(proved, tmp_path, capsys, other):
    before = (proved.reports / "results.json").read_bytes()
    if other == "config":
        shutil.copy(proved.project.lock, proved.config.with_name("other.lock"))
        proved.config = shutil.copy(proved.config, proved.config.with_name("other.yaml"))
        status = proved.run()
    elif other == "profile":
        proved.config.write_text(proved.config.read_text() + "profiles: {small: {matrix: {vars: {V: a}}}}")
        status = proved.run("--profile", "small", "--out", proved.reports)
    else:
        status = Checkout(tmp_path / "theirs/other", source="another").run("--out", proved.reports)

    assert (status, (proved.reports / "results.json").read_bytes()) == (2, before)
    assert "--out" in capsys.readouterr().err


@pytest.mark.parametrize("differs", ["source", "flags", "toolkit"])
def test_merge_refuses_a_shard_of_other_inputs(proved, tmp_path, capsys, differs):
    shard = Checkout(tmp_path / "shard/demo", **{"source": "verified", differs: "1"})
    shard.run("--shard", "1/2")
    assert (proved.command("merge", shard.reports), verdicts(proved)) == (2, ["verified"] * 2)
    assert "nothing was merged" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    "name", ["index.html", "junit.xml", "badge.svg", "compatibility.md", "results.json", "cells/a"]
)
def test_no_file_of_the_users_in_the_output_folder_is_overwritten(engine, tmp_path, capsys, name):
    checkout = Checkout(tmp_path / "demo")
    checkout.project.write({f"reports/{name}": "my own"})
    assert (checkout.run(), engine.built, (checkout.reports / name).read_text()) == (2, [], "my own")
    assert name.partition("/")[0] in capsys.readouterr().err


def test_what_knowngood_wrote_into_the_project_is_no_part_of_its_source(engine, proved):
    folder = proved.project.folder
    proved.project.write({"README.md": "<!-- knowngood:start -->\n<!-- knowngood:end -->\n"})
    proved.run("--history")
    engine.built.clear()

    assert proved.command("report", "--readme", folder / "README.md") == 0
    assert proved.run("--out", folder / "second") == 0
    for name in ("index.html", "results.json", "history.jsonl", "badge.svg"):
        shutil.copy(proved.reports / name, folder / f"copy-of-{name}")
    engine.built.clear()
    assert (proved.run(), engine.built) == (0, [])

    proved.project.write({"copy-of-index.html": "now it is the user's"})
    assert (proved.run(), len(engine.built)) == (0, 2)
