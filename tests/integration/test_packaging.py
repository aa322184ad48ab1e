"""Installed as a stranger would install it."""

import os
import subprocess
import sys

import pytest
import uv
from support.project import KERNEL, ROOT, knowngood

from knowngood import __version__
from knowngood.cli.main import COMMANDS
from knowngood.fetch.settings import client_environment


@pytest.mark.parametrize("origin", ["wheel", ("git")])
def test_init_then_run_outside_the_checkout(origin, project, git, tmp_path):
    def run(*argv, cwd=tmp_path):
        env = client_environment() | {"UV_PYTHON_DOWNLOADS": "never", "PYTHONPATH": ""}
        done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(uv.find_uv_bin(), "venv", "--python", sys.executable, "env")
    if origin == "wheel":
        run(uv.find_uv_bin(), "build", "--python", sys.executable, "--out-dir", "dist", ROOT)
    wanted = next(tmp_path.glob("dist/*.whl")) if origin == "wheel" else f"git+{ROOT.as_uri()}"
    run(uv.find_uv_bin(), "pip", "install", "--python", "env", wanted)
    carried = {path.name for path in tmp_path.glob("env/lib/*/site-packages/knowngood/atlas_results/*/*")}
    of_wheels = {"imports.json", "wheels.yaml", "first_use.py"}
    assert carried == {"results.json", "ported.json", "port.json", "matrix.yaml", "checks.py", *of_wheels}
    project.write(
        {"k.cu": KERNEL, "Makefile": "libk.so: k.cu\n\tnvcc -arch=sm_80 -shared -Xcompiler -fPIC k.cu -o $@\n"}
    )
    run(tmp_path / "env/bin/knowngood", "init", cwd=project.folder)
    assert "1 cell: 1 loads" in run(tmp_path / "env/bin/nox", "-s", "matrix", cwd=project.folder)


@pytest.mark.usefixtures("new_pythons")
def test_every_command_has_help_with_examples():
    assert knowngood("--version").stdout == f"knowngood {__version__}\n"
    for command in COMMANDS:
        assert "examples:\n  " in knowngood(command, "--help").stdout


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color_on_a_terminal(env, coloured):
    ours, theirs = os.openpty()
    argv = [sys.executable, "-m", "knowngood", "explain"]
    subprocess.run(argv, input=b"nvcc: not found", stdout=theirs, env={"PATH": "", "TERM": "xterm", **env}, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured
