"""The workflow of `init --workflow`: its form, its steps against a protected branch, and its bound on the disk."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import daemons, servers
from support.project import KERNEL

from knowngood.fetch import conda
from knowngood.files import write_script

WORKFLOW = ".github/workflows/compatibility.yml"
PROTECTS_MAIN = '#!/bin/sh\nif [ "$1" = refs/heads/main ]; then echo "protected branch hook declined"; exit 1; fi\n'


@pytest.mark.reaches_dependencies
def test_it_passes_actionlint(project, tmp_path):
    conda.install(conda.solve(["actionlint"]), tmp_path / "tools")
    project.one_kernel().command("init", "--workflow")
    done = subprocess.run(
        [tmp_path / "tools/bin/actionlint", project.folder / WORKFLOW], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")


def run_steps(workflow, job, checkout, **variables):
    """A job's own commands, as a runner starts them. Gives the ids of those that failed and may."""
    env = {**os.environ, **workflow["env"], **variables, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    failed = []
    for step in workflow["jobs"][job]["steps"]:
        if "run" in step and not step["run"].startswith(("pipx", "exit")):
            done = subprocess.run(["bash", "-ec", step["run"]], cwd=checkout, env=env, capture_output=True, text=True)
            assert done.returncode == 0 or step.get("continue-on-error"), done.stderr
            failed += [step["id"]] if done.returncode else []
    return failed


def test_nights_build_on_each_other_though_the_branch_is_protected(project, git, tmp_path):
    origin = tmp_path / "origin.git"
    project.one_kernel(profiles={"nightly": {}}).command("init", "--workflow")
    project.edit(WORKFLOW, "--cache-limit 10GB", "")  # it would clear the cache that the other tests share
    workflow = yaml.safe_load((project.folder / WORKFLOW).read_text())
    git(project.folder, "init", "-b", "main")
    git(tmp_path, "init", "--bare", "-b", "main", origin)

    def night(number):
        git(project.folder, "add", ".")
        git(project.folder, "commit", "-m", "A change")
        git(origin, "fetch", project.folder, "main:main")  # as a merged pull request arrives
        write_script(origin / "hooks/update", PROTECTS_MAIN)
        builder, reporter, temp = (tmp_path / f"{name}-{number}" for name in ("build", "report", "temp"))
        for checkout in (builder, reporter):
            git(tmp_path, "clone", "--depth=1", origin.as_uri(), checkout)
        run_steps(workflow, "build", builder, SHARD="1/1")
        (temp / "shards/shard-1").mkdir(parents=True)
        shutil.copy(builder / "reports/nightly/results.json", temp / "shards/shard-1")
        failed = run_steps(workflow, "report", reporter, RUNNER_TEMP=str(temp))
        changes = json.loads((reporter / "reports/nightly/results.json").read_text())["changes"]
        return [change["kind"] for change in changes], failed

    assert night(1) == (["added"], [])
    project.write({"k.cu": "broken"})
    assert night(2) == (["broken"], ["merge"])
    assert git(origin, "rev-list", "--count", "knowngood-history") == "2"
    assert git(origin, "ls-tree", "-r", "--name-only", "knowngood-history").split() == [
        "matrix.lock",
        "reports/nightly/history.jsonl",
    ]


def test_four_layers_pass_through_a_disk_that_holds_two(project, server, layers, tmp_path):
    """benchmarks/small_disk.py does the same with torch, on a disk of a hosted runner's size."""
    daemons.require_root_and("unshare")
    files = {"include/cutlass/cutlass.h": "// empty", "large": "0" * 20_000_000}
    files = {f"cutlass_library/source/{name}": text for name, text in files.items()}
    releases = ["9.0.0", "9.1.0", "9.2.0", "9.3.0"]
    wheels = [servers.wheel("nvidia_cutlass", f"{release}.0", files) for release in releases]
    server.serve_project("/simple", "nvidia-cutlass", dict(wheels))
    project.one_kernel(matrix={"cuda": "system", "compiler": "system", "cutlass": releases})
    project.write({"k.cu": f"#include <cutlass/cutlass.h>\n{KERNEL}"})
    cache = tmp_path / "cache"
    cache.mkdir()
    env = os.environ | {"KNOWNGOOD_CACHE": str(cache), "UV_DEFAULT_INDEX": f"{server.url}/simple"}
    env |= {"CUDA_HOME": str(layers["cuda"]), "PATH": f"{layers['compiler']}/tools:{os.environ['PATH']}"}

    def verdicts(*arguments):
        on_small_disk = ["unshare", "--mount", "sh", "-ec", f'mount -t tmpfs -o size=55m none {cache}; exec "$@"', "-"]
        argv = [*on_small_disk, sys.executable, "-m", "knowngood", "run", "--json", *arguments]
        done = subprocess.run(argv, cwd=project.folder, env=env, capture_output=True, text=True)
        return [cell["verdict"] for cell in json.loads(done.stdout)["cells"]]

    assert "error" in verdicts()
    server.requests.clear()
    assert verdicts("--no-cache", "--cache-limit", "50MB") == ["loads"] * 4
    assert [path for path, _ in server.requests if path.endswith(".whl")] == [f"/files/{name}" for name, _ in wheels]
