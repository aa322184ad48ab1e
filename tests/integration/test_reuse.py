"""Shared objects and reused results must never differ from a fresh build."""

import ctypes
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from distributed import LocalCluster
from support.project import KERNEL, ONE_LIBRARY, PLAIN, WITH_TORCH, Project
from support.waiting import processes_running, wait_until

SHARED = """
#include <system.h>
#include "shadowed.h"
#if __has_include("optional.h")
#define OPTIONAL 1
#else
#define OPTIONAL 0
#endif
#ifndef APPENDED
#define APPENDED 0
#endif
"""
CUDA = f"""{SHARED}
#ifndef __CUDA_ARCH__
#include "host_only.h"
extern "C" int host_value() {{ return 1000 + HOST_ONLY + SYSTEM + SHADOWED + OPTIONAL + APPENDED; }}
#endif
extern "C" __global__ void fill(int* out) {{
#if __CUDA_ARCH__ >= 900
  *out = 4242401;
#endif
}}
"""
FILES = {
    "k.cu": CUDA,
    "plain.cpp": (
        f'{SHARED}extern "C" int plain_value() {{ return 2000 + SYSTEM + SHADOWED + OPTIONAL + sizeof(wchar_t); }}'
    ),
    "blob.cpp": 'asm(".data\\n.globl blob\\nblob: .incbin \\"blob.bin\\"\\n.text");',
    "blob.bin": "A",
    "host_only.h": "#define HOST_ONLY 0\n",
    "system/system.h": "#define SYSTEM 0\n",
    "first/.keep": "",
    "second/shadowed.h": "#define SHADOWED 0\n",
    "build.sh": """
export NVCC_APPEND_FLAGS=""
search="-isystem system -Ifirst -Isecond"
nvcc -c k.cu $search -Xcompiler -fPIC -gencode arch=compute_80,code=sm_80 \\
  -gencode arch=compute_90,code=compute_90 --no-compress &
$CXX -MMD -fPIC $search -c plain.cpp && test -s plain.d && $CXX -fPIC -c blob.cpp
wait $! && nvcc -shared k.o plain.o blob.o -o libk.so
""",
}
CHANGES = {
    "host-only code": ("k.cu", "1000", "1100"),
    "a host-only header": ("host_only.h", "0", "1"),
    "an -isystem header": ("system/system.h", "0", "2"),
    "a header that shadows another": ("first/shadowed.h", None, "#define SHADOWED 4\n"),
    "__has_include's answer": ("optional.h", None, ""),
    "NVCC_APPEND_FLAGS": ("build.sh", 'FLAGS=""', 'FLAGS="-DAPPENDED=8"'),
    "device-only code, in the second pass": ("k.cu", "4242401", "4242402"),
    "a flag": ("build.sh", "-MMD", "-MMD -fshort-wchar"),
    "an .incbin file": ("blob.bin", "A", "B"),
}


def behaviour(project, cell):
    """nvcc's objects differ from run to run, so builds are compared by what they do."""
    copy = project.folder.parent / f"{cell['artifacts'][0]['sha256']}.so"
    if not copy.exists():  # an equal one may be loaded already
        copy.write_bytes(project.artifact(cell).read_bytes())
    library = ctypes.CDLL(str(copy))
    return (
        library.host_value(),
        library.plain_value(),
        ctypes.c_char.in_dll(library, "blob").value,
        re.findall(rb"424240\d", copy.read_bytes()),
    )


def shared(cell):
    return int(re.search(r"(\d+) shared", cell["stages"]["build"]["reason"])[1])


def test_cached_and_uncached_builds_agree_after_each_change(project):
    project.write(FILES).configure(matrix=PLAIN, build={**ONE_LIBRARY, "run": "bash -e build.sh"})
    before = behaviour(project, project.run_one("--engine", "host"))
    unrelated = project.write({"README": "new"}).run_one("--engine", "host")
    assert (shared(unrelated), behaviour(project, unrelated)) == (2, before)

    for name, (file, old, new) in CHANGES.items():
        project.edit(file, old, new) if old else project.write({file: new})
        cached = behaviour(project, project.run_one("--engine", "host"))
        fresh = project.run_one("--engine", "host", "--no-cache")
        assert (shared(fresh), behaviour(project, fresh)) == (0, cached), name
        assert cached != before, name
        before = cached


def test_a_shared_object_hides_no_error_that_only_a_comment_kept_away(project):
    host = "int f(int n) { switch (n) { case 2: n++;\n// fall through\ncase 1: n++; } return n; }\n"
    script = f"$CXX -fPIC -Wextra -Werror -c host.cpp; {ONE_LIBRARY['run']}"
    project.one_kernel(build={**ONE_LIBRARY, "run": script}).write({"host.cpp": host}).run_one()
    assert project.edit("host.cpp", "fall through", "and then").run_one(status=1)["verdict"] == "build-failed"


@pytest.mark.parametrize("engine", ["docker", "host"], indirect=True)
def test_no_object_crosses_to_another_layer_that_it_depends_on(engine, project):
    code = """
#include <cutlass/version.h>
#include <torch/version.h>
extern "C" int versions[] = {__CUDACC_VER_MAJOR__, __GNUC__, CUTLASS_MAJOR, TORCH_VERSION_MINOR};
"""
    torch = "$(python -c \"import importlib.util as u; print(u.find_spec('torch').origin[:-11])\")"
    script = f"""
        nvcc -arch=sm_80 -Xcompiler -fPIC -c -I{torch}include -I{torch}include/torch/csrc/api/include versions.cu
        nvcc -arch=sm_80 -Xcompiler -fPIC -c -I{torch}include -DTORCH={torch} k.cu
        nvcc -shared versions.o k.o -o libk.so
    """
    others = [{"cutlass": "4.2.0"}, {"torch": "2.11.0+cu130"}, {"cuda": "13.0"}, {"compiler": "gcc-14", "cuda": "13.0"}]
    matrix = {**WITH_TORCH, "torch": "2.7.1+cu126", "cutlass": "3.5.1", "include": others}
    project.one_kernel(matrix=matrix, build={**ONE_LIBRARY, "run": script}).write({"versions.cu": code})
    cells = project.run("--engine", engine)

    for cell in cells:
        found = list((ctypes.c_int * 4).in_dll(ctypes.CDLL(str(project.artifact(cell))), "versions"))
        axes = cell["axes"]
        assert found == [
            int(axes["cuda"][:2]),
            int(axes["compiler"][4:]),
            int(axes["cutlass"][0]),
            int(axes["torch"].split(".")[1]),
        ]
    # k.cu once for the three cells of one toolkit and compiler.
    assert sum(map(shared, cells)) == 2


def test_a_result_is_reused_with_its_date_and_without_an_engine(docker_client, project):
    first = project.one_kernel().run_one("--engine", "docker")
    again = project.run_one(env={"DOCKER_HOST": f"unix://{project.folder}/none.sock"})
    assert again == first | {"reused": True}
    assert f"from {first['tested_at'][:10]}" in project.command("report").stdout

    assert not project.run_one("--engine", "host")["reused"]
    project.artifact(first).write_bytes(b"tampered")
    assert not project.run_one("--engine", "host")["reused"]
    assert not project.edit("matrix.yaml", "sm_80", "sm_75").run_one("--engine", "host")["reused"]


def test_an_error_is_never_reused(project, tmp_path):
    script = f"test -e {tmp_path}/ready || sleep 600; {ONE_LIBRARY['run']}"
    project.one_kernel(build={**ONE_LIBRARY, "run": script, "timeout": 1})
    assert project.run_one("--engine", "host", status=3)["verdict"] == "error"
    (tmp_path / "ready").touch()
    assert project.edit("matrix.yaml", "timeout: 1", "timeout: 100").run_one("--engine", "host")["verdict"] == "loads"


def test_a_killed_compiler_is_tried_again_alone(project, tmp_path):
    project.one_kernel(build={**ONE_LIBRARY, "run": f"$CC -wrapper ./once.sh -c a.c; {ONE_LIBRARY['run']}"})
    project.write(
        {
            "a.c": "",
            "once.sh": (
                '#!/bin/sh\ncase "$*" in *" -E "*) ;; *) test -e done || { touch done; kill -9 $$; };; '
                'esac\nexec "$@"\n'
            ),
        }
    )
    (project.folder / "once.sh").chmod(0o755)
    cell = project.run_one()
    assert cell["verdict"] == "loads"
    assert "again, with no other compiler running" in project.stored(cell, "build.log").read_text()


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
