"""Reading the audit's reports, and the verdicts that follow. Each stored report is what a bundle wrote on an H200."""

import json

import pytest
from support.gpu_results import audited
from support.results import atlas_entry, cell

from knowngood.cell.kernels.outcome import with_kernels
from knowngood.message_json import decode
from knowngood.messages import KernelReport
from knowngood.model import Results, Source, Stage
from knowngood.plan.planner import ExpectedFailure
from knowngood.port.loop import _doubt_about_streams
from knowngood.report.terminal import render_results
from knowngood.resolve.builds import plan_rebuild
from knowngood.resolve.plan import Origin
from knowngood.resolve.target import Target
from knowngood.results.atlas import Atlas, look_up_package, ported_cells
from knowngood.results.gaps import with_gaps_described
from knowngood.results.gpus import cautions
from knowngood.results.history import record_run
from knowngood.results.precedence import ResultOrigin, standing
from knowngood.run.known_failures import with_expectations
from knowngood.versions import TorchVersion

FAULTS = {
    "planted-oob_read": ("out-of-bounds", "scale_f32_kernel", "kernels.cu:42"),
    "planted-oob_write": ("out-of-bounds", "scale_f32_kernel", "kernels.cu:48"),
    "planted-launch_smem": ("launch-failed", "saturate_kernel", "kernels.cu:65"),
    "planted-arch_guard": ("empty-kernel", "saturate_kernel", "kernels.cu:65"),
    "suspects-shared_oob": ("out-of-bounds", "histogram_kernel", "kernels.cu:90"),
}
HAZARDS = {
    "planted-uninit_out": ("uninitialized-read", True),
    "planted-uninit_acc": ("uninitialized-read", True),
    "planted-race_warp": ("race", False),
    "planted-race_block": ("race", False),
    "planted-default_stream": ("wrong-stream", True),
    "planted-strided": ("layout-dependent", True),
    "planted-misaligned": ("layout-dependent", False),
    "planted-int32": ("size-dependent", True),
    "planted-launch_wide": ("size-dependent", False),
    "planted-never_launched": ("dtype-dependent", True),
    "planted-mutates_input": ("input-modified", True),
    "suspects-tile_race": ("race", False),
    "suspects-grid_y": ("size-dependent", False),
    "suspects-first_1024": ("size-dependent", True),
    "suspects-index_stride": ("layout-dependent", True),
    "suspects-gradient_stride": ("layout-dependent", True),
    "suspects-memset_stream": ("wrong-stream", True),
    "suspects-float_sized": ("dtype-dependent", False),
    "suspects-sorts_input": ("input-modified", True),
    "suspects-printed_error": ("launch-failed", False),
}
PASSED = dict.fromkeys(["build", "symbols", "import"], Stage(status="passed"))


def judged(name, change=lambda step: step):
    """`change` gives each step of the audit anew, or None to drop it."""
    report = audited(name)
    report["audit"]["steps"] = list(filter(None, map(change, report["audit"]["steps"])))
    built = cell({"cuda": "13.0"}, "loads", stages=PASSED, fingerprint="same")
    return with_kernels(built, decode(KernelReport, report))


def out_of_time(step):
    return step | {"symptoms": [], "problem": "the audit's time ran out"}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_the_tests_own_run_fails_the_cell(name):
    result = judged(name)
    assert result.verdict == "kernel-failed"
    assert [(finding.cause, finding.kernel, finding.source_line) for finding in result.findings] == [FAULTS[name]]
    compile(result.findings[0].reproduction, name, "exec")


@pytest.mark.parametrize("name", HAZARDS)
def test_what_other_inputs_show_is_a_hazard_of_a_verified_cell(name):
    result = judged(name)
    hazard = result.hazards[0]
    assert (result.verdict, result.findings, (hazard.cause, hazard.shown)) == ("verified", [], HAZARDS[name])
    assert (result.meets("verified"), result.meets("clean"), bool(hazard.kernel or hazard.op)) == (True, False, True)
    compile(hazard.reproduction, name, "exec")


@pytest.mark.parametrize(("code", "causes"), [(1, ["test-failed", "launch-failed"]), (700, ["test-failed"])])
def test_a_launch_that_fails_after_a_crash_is_no_second_fault(code, causes):
    report = json.loads(json.dumps(audited("planted-launch_smem")).replace("CUDA error 1,", f"CUDA error {code},"))
    report["checks"][0] |= {"status": 1, "failures": ["test_op: no"]}
    result = with_kernels(cell({"cuda": "13.0"}, "loads", stages=PASSED), decode(KernelReport, report))
    assert [finding.cause for finding in result.findings] == causes


def test_the_correct_build_is_clean_and_its_coverage_is_counted():
    result = judged("planted-none")
    assert (result.meets("clean"), len(result.audit)) == (True, 14)
    assert result.coverage.model_dump() == {"launched": 5, "total": 6, "never_launched": ["scale_f64_kernel"]}


def test_right_ops_that_look_suspect_and_torchs_own_have_no_hazard():
    assert (judged("suspects-none").verdict, judged("suspects-none").hazards) == ("verified", [])


def test_without_a_sanitizer_the_red_zones_catch_the_write():
    result = judged("planted-oob_write", lambda step: None if step["check"].endswith("check") else step)
    assert (result.cause, result.findings[0].kernel) == ("out-of-bounds", "scale_f32_kernel")


def test_without_the_replay_the_watch_names_each_kernel_on_the_default_stream():
    result = judged("planted-default_stream", lambda step: None if step["check"] == "busy-stream" else step)
    assert {(hazard.kernel, hazard.shown) for hazard in result.hazards} == {
        ("scale_f32_kernel", False),
        ("saturate_kernel", False),
    }
    for hazard in result.hazards:
        compile(hazard.reproduction, "reproduction", "exec")


@pytest.mark.parametrize("instead", [out_of_time, lambda step: None])
def test_a_check_that_did_not_run_has_not_passed(instead, tmp_path):
    result = judged("planted-none", lambda step: instead(step) if step["check"] == "racecheck" else step)
    assert (result.verdict, result.audit["racecheck"].status, result.meets("clean")) == ("verified", "not-run", False)
    assert "audit unfinished" in " ".join(render_results(Results(cells=[result]), tmp_path).split())


def test_what_an_earlier_release_verified_is_not_clean():
    assert "no audit" in cell({"cuda": "13.0"}, "verified").why_not_clean


def test_a_hazard_stands_until_its_check_has_run_again():
    known = judged("planted-strided")
    assert standing(known, judged("planted-strided", out_of_time), ResultOrigin.THIS_RUN).hazards == known.hazards
    assert standing(known, judged("planted-none"), ResultOrigin.THIS_RUN).hazards == []


def test_a_hazard_that_comes_or_goes_is_a_change(tmp_path):
    kinds = []
    for name in ("none", "race_warp", "race_block", "none"):
        result = judged(f"planted-{name}")
        changes = record_run(Results(cells=[result]), [result.id], tmp_path, "a run").changes
        kinds.append([(change.kind, change.hazards) for change in changes])
    assert kinds == [[("added", [])], [("changed", ["race"])], [], [("changed", [])]]


def test_a_known_failure_that_names_a_hazard_is_not_called_outdated():
    entries = [ExpectedFailure({"cuda": ["13.0"]}, "race", "")]
    notes = [with_expectations(judged(name), entries).notes for name in ("planted-race_warp", "planted-none")]
    assert [len(each) for each in notes] == [0, 1]


def test_only_a_gpus_audit_proves_the_edit_for_the_default_stream():
    assert _doubt_about_streams(judged("planted-none")) is None
    assert "other values" in _doubt_about_streams(judged("planted-default_stream"))
    assert "could not watch" in _doubt_about_streams(judged("planted-none", out_of_time))


def test_a_fault_in_a_packages_source_is_no_reason_to_change_torch():
    entry, failed = atlas_entry(), judged("planted-oob_read")
    old, middle, _ = entry.cells
    middle = middle.but(verdict=failed.verdict, findings=failed.findings, audit=failed.audit)
    entry = with_gaps_described(entry.but(cells=[old, middle]))

    build = plan_rebuild("demo", "1.0", Origin(), Target(torch=TorchVersion.parse("2.9.1")), entry)
    assert (bool(build.package), "makes an invalid access" in build.notes[-1]) == (True, True)
    assert entry.never_tested[0].between.cause is None
    assert look_up_package([old, middle], {"torch": "2.9.1"}, "loads").nearest == []
    other_release = old.but(id="other", source=Source(name="demo 0.9"))
    matches = look_up_package([old, middle, other_release], {"torch": "2.7.1"}, "loads").matches
    assert [len(cautions(match, None)) for match in matches] == [1, 0]


def test_a_passed_check_names_the_ops_whose_values_it_could_not_compare():
    check = judged("suspects-index_stride").audit["float64"]
    assert (check.status, "random or unordered: suspects." in check.reason) == ("passed", True)


def test_a_port_does_not_stand_in_for_a_release_with_a_fault_in_its_source():
    entry = Atlas().entry("grouped-gemm")
    faulty = {cell.id for cell in entry.cells if cell.fails_whatever_the_versions}
    assert faulty & {cell.id for cell in entry.ported.cells}
    assert not faulty & {cell.id for cell in ported_cells(entry)}
