"""`sample: boundaries` and `--budget`, over real builds."""

import json

import pytest
from support.project import KERNEL, PLAIN
from support.repositories import USES_CUTLASS, cutlass_commit

RELEASES = [f"7.{minor}.0" for minor in range(9)]


@pytest.fixture
def nine_releases(project, git, tmp_path):
    """The last three break the build."""
    upstream = tmp_path / "cutlass"
    for number, release in enumerate(RELEASES):
        cutlass_commit(git, upstream, int(number < 6), number)
        git(upstream, "tag", f"v{release}")
    project.one_kernel(matrix={**PLAIN, "cutlass": ">=7"}, cutlass_repository=str(upstream), sample="boundaries")
    return project.write({"k.cu": USES_CUTLASS})


def results_of(project, *arguments, status=1):
    return json.loads(project.command("run", "--json", *arguments, status=status).stdout)


def built(results):
    return {cell["axes"]["cutlass"]: cell["verdict"] for cell in results["cells"] if not cell["reused"]}


def test_the_boundary_is_found_and_a_budget_fills_the_rest(nine_releases):
    project = nine_releases
    assert [cell["axes"]["cutlass"] for cell in project.plan()] == ["7.0.0", "7.8.0"]

    first = results_of(project)
    assert built(first) == {
        **dict.fromkeys(["7.0.0", "7.4.0", "7.5.0"], "loads"),
        **dict.fromkeys(["7.6.0", "7.8.0"], "build-failed"),
    }
    assert [cell["between"]["cause"] for cell in first["never_tested"]] == [None, None, None, "compile-error"]
    installed = [layer["name"] for layer in json.loads(project.command("cache", "--json").stdout)["layers"]]
    assert not any(name.startswith("cutlass-7.2.0") and name in project.lock.read_text() for name in installed)
    assert "between two that load" in project.command("lookup", "--cutlass", "7.2", status=1).stdout

    assert built(results_of(project)) == {}
    filled = results_of(project, "--budget", "1h")
    assert (sorted(built(filled)), filled["never_tested"]) == (["7.1.0", "7.2.0", "7.3.0", "7.7.0"], [])


def test_results_of_an_older_source_neither_fill_a_gap_nor_fail_the_run(nine_releases):
    results_of(nine_releases)
    after = results_of(nine_releases.write({"k.cu": f"#include <cutlass/cutlass.h>\n{KERNEL}"}), status=0)
    assert [cell["axes"]["cutlass"] for cell in after["cells"] if not cell["stale"]] == ["7.0.0", "7.8.0"]


def test_no_cell_starts_once_the_budget_is_spent(project):
    project.one_kernel(matrix={**PLAIN, "vars": {"N": ["1", "2"]}}).run("--only", "N=1")
    done = project.command("run", "--budget", "0s", "--json")
    results = json.loads(done.stdout)
    assert [[cell["axes"]["N"] for cell in results[part]] for part in ("cells", "never_tested")] == [["1"], ["2"]]
    assert "the budget is spent with 1 of the cells not built" in done.stderr
    assert "not a duration" in project.command("run", "--budget", "90", status=2).stderr
