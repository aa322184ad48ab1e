"""The kernel probes on CPU ops, which must never yield `verified`; and bundles, which carry them."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest
from support.project import WITH_TORCH, Project, plan_of

from knowngood.cell import kernel_stage
from knowngood.cell.installed import InstalledBuild
from knowngood.cell.job import Observations
from knowngood.cell.verdict import judge, outcomes_before
from knowngood.progress import Progress
from knowngood.results.output_drift import measure_drift
from knowngood.results.store import Store
from knowngood.run.session import RunOptions, Session
from knowngood.run.workers import LocalWorker

needs_no_gpu = pytest.mark.skipif(kernel_stage.machine_has_gpu(), reason="it shows what happens without a GPU")
CHECKS = """
import os, time, torch

class WrongGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)
    backward = staticmethod(lambda context, gradient: gradient)

def short_tail(x):
    out = x * 2
    out[8:] = 0
    return out

def check(op, **more):
    inputs = lambda shape, dtype: (torch.randn(shape) * 100).to(dtype)
    cases = {"inputs": inputs, "shapes": [8, 9], "dtypes": [torch.float32]}
    return {"op": op, "reference": lambda x: x * 2, **cases, **more}

CHECKS = {
    "right": check(lambda x: x + x, dtypes=[torch.float16, torch.bfloat16, torch.float64], grad=True),
    "close": check(lambda x: x * (2 + 1e-5)),
    "tail": check(short_tail),
    "gradient": check(WrongGradient.apply, grad=True),
    "integer": check(lambda x: x * 2 + 1, inputs=lambda shape, dtype: torch.full((shape,), 2**60)),
    "nan": check(lambda x: x * float("nan"), reference=lambda x: x * float("nan")),
    "shape": check(lambda x: (x * 2)[None]),
    "crash": check(lambda x: x * 2 if len(x) == 8 else os.abort()),
    "exits": check(lambda x: os._exit(0)),
    "no-cases": check(lambda x: x * 2, shapes=[]),
}
"""
BUFFERS = """
import array
def check(op):
    return {"op": op, "reference": lambda n: [n, n], "inputs": lambda shape, dtype: shape, "shapes": [3]}
CHECKS = {"right": check(lambda n: array.array("i", [n, n])), "wrong": check(lambda n: array.array("f", [n, n + 0.01]))}
"""
NUDGED = BUFFERS + 'import os; CHECKS = {"close": check(lambda n: [n + float(os.environ["NUDGE"]), float(n)])}'
SUITE = {
    "tests/test_pass.py": "import torch, habits._C\ndef test_installed(): assert '/site/' in habits._C.__file__",
    "tests/test_skip.py": "import pytest\ndef test_gpu(): pytest.skip()",
    "tests/test_none.py": "",
    "tests/test_fail.py": "def test_sum(): assert 1 + 1 == 3",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("kernels")).copy("module", "habits")
    project.write({"checks.py": CHECKS, "buffers.py": BUFFERS, "nudged.py": NUDGED, **SUITE})
    project.configure(matrix={**WITH_TORCH, "vars": {"HABIT": "plain"}}, test={"pytest": "tests/test_pass.py"})
    return project, project.run_one()


@pytest.fixture(scope="module")
def on_cpu(built):
    project, cell = built
    plan, store = plan_of(project), Store(project.folder / "reports")
    record, planned = store.record(cell["id"]), plan.cells[0]
    installed = InstalledBuild.of(record, store.cell_folder(cell["id"]), planned, plan.project.config)

    def run(env=(), has_torch=True, **test):
        probe_job = kernel_stage.kernel_job(record, installed, plan.project.config)
        tests = probe_job.tests._replace(**{"pytest": None, "audit": 0, **test})
        probe_job = probe_job._replace(device="cpu", tests=tests, env=dict(env), has_torch=has_torch)
        seen = Observations(record, outcomes_before("kernels", record.result))
        with Session(plan, RunOptions(), Progress()) as session, session.workspace(planned) as workspace:
            job = LocalWorker(session, store).job(planned)
            job.installed(record).copy_into(workspace)
            seen.outcomes["kernels"] = kernel_stage.run_tests(job, workspace, seen, probe_job)
        return judge(seen.cell, seen.outcomes)

    return run


def test_compare_catches_each_planted_fault(on_cpu):
    cell = on_cpu(compare="checks.py")
    checks, findings = (
        {check.name: check for check in cell.checks},
        {f.message.split()[0].strip(",:"): f for f in cell.findings},
    )

    assert cell.verdict == "kernel-failed"
    assert {name: finding.cause for name, finding in findings.items()} == {
        **dict.fromkeys(["tail", "gradient", "integer", "nan", "shape"], "wrong-result"),
        **{"crash": "kernel-crash", "exits": "test-failed", "no-cases": "no-kernel-ran"},
    }
    assert checks["tail"].first_failure.startswith(
        "shape 9, torch.float32: output 0: 1 of 9 values are wrong; the first, at flat index 8"
    )
    assert "gradient 0" in checks["gradient"].first_failure
    assert "shape 9" in findings["crash"].message
    assert (checks["right"].status, checks["right"].counts["cases"], checks["right"].largest_error) == ("not-run", 6, 0)
    assert 0 < checks["close"].largest_error < 0.01


def test_compare_serves_plain_buffers(on_cpu):
    cell = on_cpu(compare="buffers.py", has_torch=False)
    assert [(check.name, check.status) for check in cell.checks] == [("right", "not-run"), ("wrong", "failed")]


@pytest.mark.parametrize(
    ("test", "verdict", "cause"),
    [
        ({"pytest": "tests/test_pass.py"}, "loads", None),
        ({"pytest": "tests/test_skip.py"}, "kernel-failed", "no-kernel-ran"),
        ({"pytest": "tests/test_none.py"}, "kernel-failed", "no-kernel-ran"),
        ({"pytest": "tests/test_fail.py"}, "kernel-failed", "test-failed"),
        ({"run": "echo error 0.0", "expect": ["^error 0.0$"]}, "loads", None),
        ({"run": "echo error 9.9", "expect": ["^error 0.0$"]}, "kernel-failed", "test-failed"),
        ({"run": "echo nan", "forbid": ["nan"]}, "kernel-failed", "test-failed"),
        ({"run": "sleep 600", "timeout": 1}, "kernel-failed", "kernel-hang"),
        ({"compare": "tests/test_none.py"}, "kernel-failed", "test-failed"),
    ],
)
def test_suites_and_scripts(on_cpu, test, verdict, cause):
    cell = on_cpu(**test)
    assert (cell.verdict, cell.cause) == (verdict, cause)


def test_drift_groups_identical_cells_and_measures_the_rest(built, on_cpu):
    project, _ = built
    runs = [on_cpu({"NUDGE": nudge}, False, compare="nudged.py") for nudge in ("0", "0", "1e-5")]
    cells = [cell.model_copy(update={"id": name}) for name, cell in zip("abc", runs, strict=True)]
    (drift,) = measure_drift(cells, Store(project.folder / "reports"))
    assert [group.cells for group in drift.groups] == [["a", "b"], ["c"]]
    assert 0 < drift.groups[1].largest_difference < 0.01


@needs_no_gpu
@pytest.mark.usefixtures("new_pythons")
def test_a_bundle_runs_with_python_alone_and_merges_only_into_its_own_build(project, tmp_path):
    project.one_kernel(matrix={**WITH_TORCH, "torch": [], "include": {"torch": "2.7.1"}}, test={"run": "true"})
    with_torch, plain = project.run()
    assert plain["stages"]["kernels"] == {"status": "not-run", "reason": "no GPU"}
    project.command("bundle", "--to", tmp_path / "bundle.pyz")
    assert not any(
        name.endswith(".cu")
        for name in json.loads(zipfile.ZipFile(tmp_path / "bundle.pyz").read("manifest.json"))["cells"][0]["files"]
    )

    done = subprocess.run(
        [sys.executable, "-S", "bundle.pyz"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert f"{plain['id']}: no GPU" in done.stdout
    assert f"{with_torch['id']}: left, because it needs torch 2.7.1+cu126" in done.stdout
    for name in ("bundle.pyz", "kernel-results.json"):  # where the manual's steps leave them
        results = shutil.copy(tmp_path / name, project.folder)
    assert all(cell["reused"] for cell in project.run())
    assert json.loads(project.command("merge", results, "--json").stdout)["cells"][0]["verdict"] == "loads"

    project.edit("k.cu", "7", "8")
    assert "no build of the present source" in project.command("bundle", status=2).stderr
    project.run()
    before = (project.folder / "reports/results.json").read_bytes()
    assert "belong to another build" in project.command("merge", results, status=2).stderr
    assert (project.folder / "reports/results.json").read_bytes() == before


def test_a_bundle_and_its_results_replace_only_this_projects_own(project, tmp_path):
    def run_bundle(name, *arguments):
        argv = [sys.executable, name, *arguments]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    fork = Project(tmp_path / "fork/project").one_kernel(test={"run": "true"}).edit("k.cu", "7", "8")
    for each, name in ((project.one_kernel(test={"run": "true"}), "ours.pyz"), (fork, "theirs.pyz")):
        each.run_one()
        each.command("bundle", "--to", tmp_path / name)
    assert "this project's" in fork.command("bundle", "--to", tmp_path / "ours.pyz", status=2).stderr
    project.edit("k.cu", "7", "9").run_one()
    project.command("bundle", "--to", tmp_path / "ours.pyz")

    assert [run_bundle(name).returncode for name in ("ours.pyz", "ours.pyz", "theirs.pyz")] == [0, 0, 2]
    (tmp_path / "notes.txt").write_text("mine")
    assert run_bundle("ours.pyz", "--out", "notes.txt").returncode == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"
    project.command("merge", tmp_path / "kernel-results.json")
