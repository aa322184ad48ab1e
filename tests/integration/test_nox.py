import subprocess
import sys

import pytest
from support.project import ROOT

from knowngood.own_files import NOXFILE


def nox(folder, *arguments):
    return subprocess.run([sys.executable, "-m", "nox", *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.reaches_dependencies
def test_a_two_line_noxfile_gives_the_sessions(project):
    project.one_kernel(matrix={"cuda": "12.6", "compiler": ["gcc-12", "gcc-14"]}).write({"noxfile.py": NOXFILE})
    assert "* matrix ->" in nox(project.folder, "-l").stdout

    done = nox(project.folder, "-s", "matrix", "--", "--only", "compiler=gcc-12", "--engine", "host")
    assert done.returncode == 0, done.stderr
    assert "1 loads, 1 never tested" in done.stdout
    assert nox(project.folder, "-s", "matrix", "--", "--only", "compiler=gcc-14").returncode == 1


def test_this_repository_lists_its_sessions():
    listed = nox(ROOT, "-l").stdout
    assert all(f" {name} -> " in listed for name in ("matrix", "tests", "lint"))
