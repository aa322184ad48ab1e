"""Shards and a cluster must give the table of one machine."""

import json
import os
import signal
import subprocess
import sys

import pytest
from distributed import LocalCluster
from support.project import KERNEL, ONE_LIBRARY, PLAIN, Project
from support.waiting import processes_running, wait_until


def table(cells):
    return [(cell["id"], cell["verdict"], cell["versions"], cell["findings"]) for cell in cells]


@pytest.fixture(scope="module")
def four_cells(tmp_path_factory):
    """A project, and its table from one machine."""
    project = Project(tmp_path_factory.mktemp("spread") / "project")
    build = {**ONE_LIBRARY, "run": f"{ONE_LIBRARY['run']} -DN=$N"}
    project.one_kernel(matrix={**PLAIN, "vars": {"N": list("1234")}}, build=build).write(
        {"k.cu": f"static_assert(N != 3);\n{KERNEL}"}
    )
    return project, table(project.run("--engine", "host", status=1))


@pytest.mark.usefixtures("new_pythons")
def test_shards_merge_into_the_single_machine_table(four_cells, tmp_path):
    project, expected = four_cells
    shards = json.loads(project.command("plan", "--github-matrix", "2").stdout)["include"]
    for shard in shards:
        assert (
            len(
                project.run(
                    "--shard", shard["shard"], "--engine", "host", "--out", tmp_path / shard["name"], status=None
                )
            )
            == 2
        )
    done = project.command(
        "merge", *(tmp_path / shard["name"] for shard in shards), "--out", tmp_path / "all", "--json", status=1
    )
    assert (table(json.loads(done.stdout)["cells"]), json.loads(done.stdout)["never_tested"]) == (expected, [])


@pytest.mark.reaches_dependencies
def test_a_cluster_that_loses_a_worker_mid_cell_gives_the_same_table(four_cells, tmp_path):
    project, expected = four_cells
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_port=0) as cluster:
        argv = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
            "--no-nanny",
            "--no-dashboard",
        ]
        workers = [
            subprocess.Popen([*argv, "--nthreads=1", "--host=127.0.0.1"], cwd=tmp_path, stderr=subprocess.DEVNULL)
            for _ in range(2)
        ]
        try:
            run = project.start(
                "run", "--scheduler", cluster.scheduler_address, "--engine", "host", "--json", "--out", tmp_path / "out"
            )
            wait_until(lambda: workers[0].pid in processes_running("build_project.py").values())
            os.kill(workers[0].pid, signal.SIGKILL)
            output, errors = run.communicate(timeout=600)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert run.returncode == 1, errors
    assert table(json.loads(output)["cells"]) == expected
    assert all((tmp_path / "out" / cell["log"]).is_file() for cell in json.loads(output)["cells"])
