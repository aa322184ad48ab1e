"""History, what changed, and bisecting, over real builds."""

import json
import math

from support.project import KERNEL, ONE_LIBRARY, PLAIN
from support.repositories import USES_CUTLASS, commit, cutlass_commit


def test_two_runs_with_a_breaking_edit_name_the_regression_and_its_cause(project, tmp_path):
    script = f"test ! -e {tmp_path}/slow || sleep 600; {ONE_LIBRARY['run']} -DN=$N"
    project.one_kernel(
        matrix={**PLAIN, "vars": {"N": ["1", "2"]}}, build={**ONE_LIBRARY, "run": script, "timeout": 100}
    )

    def night(*arguments, status=0):
        done = project.command(
            "run", "--engine", "host", "--fail-on", "regression", "--json", *arguments, status=status
        )
        return [
            (c["id"][-1], c["kind"], c["cause"], c["moved"]) for c in json.loads(done.stdout)["changes"]
        ], done.stderr

    assert night()[0] == [("1", "added", None, []), ("2", "added", None, [])]
    project.write({"k.cu": f"#if N == 2\n#include <THC/THC.h>\n#endif\n{KERNEL}"})
    changes, printed = night(status=1)
    assert changes == [("2", "broken", "removed-api", ["source"])]
    assert "1 newly broken: build-failed (removed-api), was loads; moved: source" in printed
    assert "fails whenever N is 2: removed-api" in printed
    assert "newly broken" in (project.folder / "reports/compatibility.md").read_text()
    assert night()[0] == []

    (tmp_path / "slow").touch()
    project.edit("matrix.yaml", "timeout: 100", "timeout: 1")
    assert night("--no-cache", status=3)[0] == []  # errors are no regression, and no pass either
    (tmp_path / "slow").unlink()
    project.edit("matrix.yaml", "timeout: 1", "timeout: 100").write({"k.cu": KERNEL})
    assert night()[0] == [("2", "fixed", None, ["source"])]  # and they erased nothing


def test_bisect_finds_a_planted_cutlass_commit_in_a_logarithmic_number_of_builds(project, git, tmp_path):
    upstream = tmp_path / "cutlass"
    # Number 16, the first that is tried, fails for another cause.
    commits = [
        cutlass_commit(git, upstream, "1\n#include <THC/THC.h>" if n == 16 else int(n < 21), n) for n in range(33)
    ]
    project.one_kernel(matrix={**PLAIN, "cutlass": "main"}, cutlass_repository=str(upstream)).write(
        {"k.cu": USES_CUTLASS}
    )
    found = json.loads(project.command("bisect", "cutlass", "--good", commits[0][:8], "--bad", "main", "--json").stdout)

    assert (found["last_good"], found["first_bad"], found["skipped"]) == (commits[20], commits[21], [])
    assert found["tried"] <= math.log2(32) + 3
    assert not (project.folder / "reports/results.json").exists()


def test_bisect_over_the_projects_own_commits_admits_what_it_could_not_test(project, git):
    project.one_kernel()
    texts = [KERNEL, "#include <THC/THC.h>", "broken"]
    good, untestable, bad = (commit(git, project.folder, {"k.cu": text}) for text in texts)
    found = json.loads(project.command("bisect", "ref", "--good", good, "--bad", "HEAD", "--json").stdout)
    assert (found["first_bad"], found["skipped"]) == (bad, [untestable])
    assert (
        "is not bad"
        in project.command(
            "bisect", "ref", "--good", good, "--bad", commit(git, project.folder, {"k.cu": KERNEL}), status=2
        ).stderr
    )
