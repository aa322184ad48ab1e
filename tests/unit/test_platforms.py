"""One platform's results and facts never answer for another."""

import json

import pytest
from support.project import ROOT, knowngood

from knowngood import platforms
from knowngood.binary.archs import how_it_runs
from knowngood.data import facts
from knowngood.data.symbol_index import load_index
from knowngood.diagnose.torch_symbols import uses_cxx11_abi
from knowngood.versions import TorchVersion

NO_CUDA = "AssertionError: Torch not compiled with CUDA enabled"


@pytest.fixture
def results(tmp_path):
    """The example's real results, and the same under the other platform's name."""
    text = (ROOT / "reports/results.json").read_text()
    for name in platforms.PLATFORMS:
        (tmp_path / name).mkdir()
        (tmp_path / name / "results.json").write_text(text.replace("linux-x86_64", name))
    return tmp_path


@pytest.mark.parametrize("stored", platforms.PLATFORMS)
@pytest.mark.parametrize("asked", platforms.PLATFORMS)
def test_lookup_counts_only_the_results_of_the_platform_in_question(results, stored, asked):
    done = knowngood("lookup", "--from", results / stored, "--platform", asked, "--json", status=int(stored != asked))
    assert (f"--platform {stored}" in done.stderr) == (stored != asked)
    assert {match["platform"] for match in json.loads(done.stdout)["matches"]} <= {asked}


def test_a_merge_mixes_no_platforms(results):
    before = (results / "linux-x86_64/results.json").read_bytes()
    done = knowngood("merge", results / "linux-aarch64", "--out", results / "linux-x86_64", cwd=results, status=2)
    assert "would mix results for linux-aarch64 and linux-x86_64" in " ".join(done.stderr.split())
    assert (results / "linux-x86_64/results.json").read_bytes() == before


@pytest.mark.parametrize("arguments", [["lookup", "--here"], ["check", "--env"], ["explain", "--env"]])
def test_this_machine_can_not_stand_for_another(arguments):
    assert "about this machine" in knowngood(*arguments, "--platform", "linux-aarch64", status=2).stderr


@pytest.mark.parametrize(
    ("text", "arguments", "wanted"),
    [
        (f"aarch64\n{NO_CUDA}", ["--torch", "2.9.1"], "torch==2.9.1+cu130 --index-url"),
        (NO_CUDA, ["--torch", "2.7.1+cpu", "--platform", "linux-aarch64"], "torch==2.7.1+cu128 --index-url"),
        (f"NVIDIA GB10\n{NO_CUDA}", [], "nor has any of PyPI's Arm builds before torch 2.11"),
        (f"Jetson Orin, aarch64\n{NO_CUDA}", ["--torch", "2.9.1"], "NVIDIA's build for your JetPack"),
    ],
)
def test_explain_knows_which_arm_builds_have_no_cuda(text, arguments, wanted):
    (finding,) = json.loads(knowngood("explain", "--json", *arguments, stdin=text).stdout)["findings"]
    assert wanted in f"{finding['message']} {finding['fix']}"
    assert ("pip install" in finding["fix"]) == ("Jetson" not in text)


def test_the_facts_agree_with_what_was_read_from_the_arm_wheels():
    platforms.judge_for("linux-aarch64")
    for release, traits in load_index("torch").traits.items():
        assert uses_cxx11_abi(TorchVersion(release)) == (traits["string_abi"] == "cxx11"), release
        if cuda := facts.default_torch_cuda(release):
            assert "sm_90" in facts.torch_archs(release, cuda)


def test_an_orin_runs_no_other_gpus_machine_code():
    assert [how_it_runs([arch], "8.7") for arch in ("sm_80", "compute_80", "sm_87")] == [None, "ptx", "sass"]
