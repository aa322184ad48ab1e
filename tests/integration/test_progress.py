"""What a run says while it builds, and of where its time went."""

import json
import re

from support.project import KERNEL, ONE_LIBRARY


def test_a_log_names_the_file_in_hand_while_it_compiles(project, tmp_path):
    """The second file's compiler goes on only once that line was read."""
    wait = (
        f'#!/bin/sh\ncase "$*" in *" -E "*) ;; *) until test -e {tmp_path}/seen; do sleep 0.1; done;; esac\nexec "$@"\n'
    )
    script = f"$CC -c first.c; $CC -wrapper ./wait.sh -c second.c; {ONE_LIBRARY['run']}"
    project.one_kernel(build={**ONE_LIBRARY, "run": script, "timeout": 200})
    project.write({"first.c": "", "second.c": "", "wait.sh": wait})
    (project.folder / "wait.sh").chmod(0o755)
    lines = []
    with project.start("run", "--engine", "host") as run:
        for line in run.stderr:
            lines.append(line.strip())
            if "second.c" in line:
                (tmp_path / "seen").touch()

    assert run.returncode == 0
    assert "log: reports/cells/cuda12.6-gcc12/build.log" in lines
    expected = r"cuda12.6-gcc12: 1 of about 3 files, second.c, (about \d+ s left|slower than expected)"
    assert any(re.fullmatch(expected, line) for line in lines), lines


def test_a_result_says_where_its_time_went_and_names_a_heavy_header(project):
    project.one_kernel()
    # An empty stand-in for the real one, which would take minutes.
    project.write({"torch/all.h": "", "k.cu": f'#include "torch/all.h"\n{KERNEL}'})

    def estimate():
        return json.loads(project.command("plan", "--json").stdout)["estimated_seconds"]

    heavy = estimate()
    cell = project.run_one()
    assert cell["timing"]["build"] >= cell["timing"]["compiling"] / 2 > 0
    assert "nvcc parses all of torch/extension.h for k.cu" in cell["notes"][0]
    assert estimate() == 0

    assert project.write({"k.cu": KERNEL}).run_one()["notes"] == []
    project.write({"README": ""})
    assert 0 < estimate() < heavy
