import itertools
import json
import re
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.project import ROOT, knowngood
from support.results import cell, grid, with_a_library_for_sm_80_alone

from knowngood.model import Results
from knowngood.plan.subsets import pairwise
from knowngood.report.pages import write_reports
from knowngood.report.terminal import render_results
from knowngood.results.blame import blame_axes
from knowngood.results.gpus import gpu_capability
from knowngood.results.store import as_json, read_results

HOSTILE = "<script>alert(1)</script> | `x` [a](b) \x1b[2J ```\n# $(rm) ]]>"


@pytest.fixture
def stored(tmp_path):
    (tmp_path / "reports/deep").mkdir(parents=True)
    (tmp_path / "reports/deep/results.json").write_text(as_json(grid()))
    return tmp_path


def lookup(folder, *arguments, status=0):
    return json.loads(knowngood("lookup", "--json", *arguments, cwd=folder, status=status).stdout)


def test_many_red_cells_become_one_sentence():
    assert list(map(str, blame_axes(grid().cells))) == [
        "fails whenever CUDA is 13.0 or 13.2 and CUTLASS is 3.4.1 or 3.5.1: cutlass-cuda-skew "
        "(all 24 such cells that were tested)"
    ]


@given(
    st.dictionaries(st.tuples(*[st.sampled_from(["12.6", "12.8", "13.0"])] * 2, st.sampled_from("ab")), st.booleans())
)
def test_blame_covers_every_failure_and_no_pass(failing):
    cells = [
        cell(
            dict(zip(("cuda", "torch", "V"), row, strict=True)),
            *(("build-failed", "removed-api") if bad else ("loads",)),
        )
        for row, bad in failing.items()
    ]
    assert {name for pattern in blame_axes(cells) for name in pattern.cells} == {c.id for c in cells if c.cause}


@given(st.sets(st.tuples(*[st.sampled_from("abcd")] * 4), max_size=120))
def test_a_sample_holds_every_feasible_pair_and_no_other_row(rows):
    def pairs(some):
        return {pair for row in some for pair in itertools.combinations(enumerate(row), 2)}

    chosen = pairwise(sorted(rows))
    assert chosen <= rows
    assert pairs(chosen) == pairs(rows)


@pytest.mark.usefixtures("new_pythons")
def test_samples_are_small_and_shards_are_a_balanced_partition(project):
    project.one_kernel(
        matrix={"cuda": ["12.6", "13.0"], "compiler": "gcc-12", "vars": {name: list("1234") for name in "ABC"}}
    )
    assert 16 <= len(project.plan("--sample", "pairwise")) <= 24
    shards = [project.plan("--shard", f"{number}/4") for number in (1, 2, 3, 4)]
    assert sorted(c["id"] for shard in shards for c in shard) == sorted(c["id"] for c in project.plan())
    assert [(len(shard), len({c["axes"]["cuda"] for c in shard})) for shard in shards] == [(32, 1)] * 4


def test_lookup_keeps_the_four_answers_apart(stored):
    text = knowngood("lookup", "--cuda", "13.2", "--compiler", "clang", cwd=stored).stdout
    for words in (
        "verified (",
        "loads (",
        "fails, because it fails (cutlass-cuda-skew)",
        "never tested: 1 cell",
        "2026-01-02, commit abcdef0",
    ):
        assert words in text
    assert {c["verdict"] for c in lookup(stored, "--torch", "2.9", "--cuda", ">=12.8", "--gpu", "H100")["matches"]} == {
        "verified"
    }
    assert lookup(stored, "--torch", "2.7", "--require", "verified", status=1)["matches"] == []
    assert lookup(stored, "--python", "3.12", status=1)["nearest"] == []


def test_the_nearest_cell_takes_the_cheapest_change(stored):
    asked = ["--torch", "2.7", "--cuda", "13.0", "--cutlass", "3.5.1", "--compiler", "gcc12"]
    assert lookup(stored, *asked, status=1)["nearest"][0]["id"] == "cuda13.0-torch2.7.1-cutlass3.8.0-gcc12"
    assert (
        lookup(stored, *asked, "--driver", "550.54", status=1)["nearest"][0]["id"]
        == "cuda12.8-torch2.7.1-cutlass3.5.1-gcc12"
    )
    assert "pip install torch==2.7.1" in knowngood("lookup", "--torch", "2.6", cwd=stored, status=1).stdout
    assert lookup(stored, "--cuda", "13", "--gpu", "A100", status=1)["nearest"][0]["axes"]["cuda"] == "12.8"


@pytest.mark.parametrize(
    ("gpu", "driver", "status"), [("A100", "535.104", 0), ("H100", "560.28", 0), ("H100", "535.104", 1)]
)
def test_ptx_is_offered_only_for_a_driver_that_can_compile_it(stored, gpu, driver, status):
    found = lookup(stored, "--cuda", "12.6", "--gpu", gpu, "--driver", driver, status=status)
    assert bool(found["matches"]) == (status == 0)


def test_a_library_with_no_code_for_the_gpu_is_named_where_its_cell_is_offered(tmp_path):
    (tmp_path / "results.json").write_text(as_json(with_a_library_for_sm_80_alone()))
    for output in ([], ["--json"]):
        said = [knowngood("lookup", "--from", tmp_path, "--gpu", gpu, *output).stdout for gpu in ("H100", "A100")]
        assert ["old.so holds kernels only for sm_80" in text for text in said] == [True, False]


def test_lookup_reads_a_published_page_and_this_machine(stored, server):
    server.serve("/site/results.json", as_json(grid()).encode())
    assert lookup(stored, "--torch", "2.9", "--from", f"{server.url}/site/index.html#cell=x") == lookup(
        stored, "--torch", "2.9"
    )
    lines = knowngood("lookup", "--here", cwd=stored, status=None).stdout.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["driver", "nvcc", "torch"]


def test_explain_names_a_combination_that_works(stored):
    done = knowngood(
        "explain",
        "--torch",
        "2.6.0",
        "--from",
        "reports",
        cwd=stored,
        stdin="undefined symbol: _ZN3c104cuda9SetDeviceEi",
    )
    assert "known to work:\n  cuda12.6-torch2.7.1" in done.stdout


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("a100-sxm4-40gb", "8.0"),
        ("A10G", "8.6"),
        ("rtx4090", "8.9"),
        ("RTX A4000", "8.6"),
        ("sm_121", "12.1"),
    ],
)
def test_gpu_names(name, capability):
    assert gpu_capability(name) == capability


def test_other_peoples_text_stays_text(tmp_path):
    results = Results(
        project=HOSTILE, cells=[cell({"cuda": "12.10", "V": HOSTILE}, "build-failed", "compile-error", HOSTILE)]
    )
    write_reports(results, tmp_path)
    markdown = (tmp_path / "compatibility.md").read_text()
    row = next(line for line in markdown.splitlines() if line.startswith("| 12.10 "))

    assert row.replace("\\|", "").count("|") == 6
    assert "<script>" not in markdown.partition("````text")[0]
    assert (tmp_path / "index.html").read_text().count("</script>") == 2
    assert "<script>alert(1)</script>" in ElementTree.parse(tmp_path / "junit.xml").find("*/failure").text
    assert "0 of 1 good" in ElementTree.parse(tmp_path / "badge.svg").getroot().get("aria-label")
    assert "\x1b" not in render_results(results, tmp_path) + markdown


def test_a_readme_section_and_a_step_summary(stored):
    before, after = "intro\r\n<!-- knowngood:start -->", "<!-- knowngood:end -->\r\nrest"
    (stored / "README.md").write_bytes(f"{before}old{after}".encode())
    knowngood(
        "report",
        "--profile",
        "deep",
        "--readme",
        "README.md",
        cwd=stored,
        env={"GITHUB_STEP_SUMMARY": str(stored / "summary")},
    )
    text = (stored / "README.md").read_bytes().decode()
    assert (text.startswith(before), text.endswith(after), "old" in text, "| 12.6 " in text) == (
        True,
        True,
        False,
        True,
    )
    assert "# Compatibility of demo" in (stored / "summary").read_text()


@pytest.mark.parametrize("name", ["matrix", "results"])
def test_the_shipped_schemas_are_current_and_fit_the_repositorys_files(name):
    schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    assert json.loads(knowngood("schema", name).stdout) == schema
    paths = (
        [ROOT / "matrix.yaml", *ROOT.glob("atlas/*/matrix.yaml")]
        if name == "matrix"
        else [*ROOT.glob("reports/**/results.json")]
    )
    for path in (path for path in paths if "cells" not in path.parts):
        jsonschema.validate(
            yaml.safe_load(path.read_text()) if name == "matrix" else json.loads(path.read_text()), schema
        )
    assert not jsonschema.Draft202012Validator(schema).is_valid({"matrix": {"cudda": 1}, "cells": [{}]})


def test_committed_results_open_and_name_no_folder_of_a_machine():
    paths = [*ROOT.glob("reports/**/results.json"), *ROOT.glob("atlas/*/results.json")]
    for path in (path for path in paths if "cells" not in path.parts):
        assert read_results(path).cells
    for path in [*(path for path in paths if "cells" not in path.parts), *ROOT.glob("atlas/*/imports.json")]:
        # A cell's own folders are under /work, and Python's compiler flags name conda-forge's build folder.
        assert not re.search(r"(?<!/work)/(home|root|tmp)/(?!conda/feedstock_root/)|\.cache", path.read_text())


def test_an_import_that_waits_for_a_gpu_is_no_pass_in_the_badge_or_junit(tmp_path):
    stored = read_results(ROOT / "tests/fixtures/release-2-untried/project/reports/results.json")
    waiting = [each for each in stored.cells if each.axes["NEEDS"] == "gpu"]
    write_reports(
        stored.but(cells=[*waiting, waiting[0].but(id="b", notes=[], stages=cell({}, "loads").stages)], untested=[]),
        tmp_path,
    )
    assert "1 of 2 good, 1 not tested" in (tmp_path / "badge.svg").read_text()
    [skipped] = ElementTree.parse(tmp_path / "junit.xml").iter("skipped")
    assert skipped.get("message") == "loads: import and kernels not run: they need a GPU"


def test_a_published_file_that_arrives_cut_is_a_clear_error(stored, server):
    content = as_json(grid()).encode()
    server.serve("/site/results.json", content[:100], **{"Content-Length": len(content)})
    done = knowngood("lookup", "--from", f"{server.url}/site/", cwd=stored, status=2)
    assert "results.json could not be fetched" in done.stderr
