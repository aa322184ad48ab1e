"""The first guess for a flag, in the ways that projects spell it. test_recipes.py has the real builds."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from knowngood.causes import Cause
from knowngood.config.schema import Config
from knowngood.finding import Finding
from knowngood.model import CellResult, Source
from knowngood.port.failed_build import FailedBuild
from knowngood.port.recipes import steps_by_recipes
from knowngood.port.steps import with_edits
from knowngood.redaction import Secrets
from knowngood.sources.build_traits import read_traits
from knowngood.sources.snapshot import Content, Snapshot
from knowngood.versions import ArchList

ARCH = Finding.of(Cause.UNSUPPORTED_ARCH, "refused").but(archs=["sm_70"])
STANDARD = Finding.of(Cause.CXX_STANDARD_TOO_LOW, "too old").but(standard="20")
OLD, NEW = "-gencode arch=compute_70,code=sm_70", "-gencode=arch=compute_80,code=sm_80"
COMMANDS = {"Makefile": "make", "CMakeLists.txt": "cmake ."}


@pytest.mark.parametrize(
    ("finding", "file", "before", "after"),
    [
        (ARCH, "setup.py", f"f = ['-O3', '{OLD}', '{NEW}']", "f = ['-O3']"),
        (ARCH, "setup.py", f"f = ['{OLD}', '-arch=sm_90a']", "f = ['-arch=sm_90a']"),
        (ARCH, "setup.py", "environ['TORCH_CUDA_ARCH_LIST'] = '7.0;8.0+PTX'", "pass"),
        (ARCH, "setup.py", "version = '7.0'\nsms = [61, 70, 86]", "version = '7.0'\nsms = [86]"),
        (ARCH, "Makefile", f"A = {NEW} \\\n\t{OLD} \\\n\t-O3 # {OLD}", f"A = {NEW} \\\n\t-O3 # {OLD}"),
        (ARCH, "Makefile", "SMS ?= 60 70 75", "SMS ?= 75"),
        (ARCH, "Makefile", "ARCH ?= sm_70", "ARCH ?= sm_90"),
        (ARCH, "CMakeLists.txt", 'set(CMAKE_CUDA_ARCHITECTURES "70")', 'set(CMAKE_CUDA_ARCHITECTURES "90")'),
        (STANDARD, "setup.py", "f = '-O3 -std=c++17 -g'.split()", "f = '-O3 -g'.split()"),
        (STANDARD, "setup.py", "STD = '-std=c++17'", "STD = '-std=c++20'"),
        (
            STANDARD,
            "setup.py",
            "f = ['-std=c++17']\nif IS_ROCM:\n f = ['-std=c++17']",
            "f = []\nif IS_ROCM:\n f = ['-std=c++17']",
        ),
        # Other numbers, and other flags, stay what they were.
        (ARCH, "Makefile", "SEARCH = 70\nARCH_BITS = 32\nARCHS = 70 80", "SEARCH = 70\nARCH_BITS = 32\nARCHS = 80"),
        (ARCH, "Makefile", "MIN_ARCH = 70\nF = -DARCH=70\nSMS = 70 80", "MIN_ARCH = 70\nF = -DARCH=70\nSMS = 80"),
        (ARCH, "Makefile", "A = sm_70\nF = -DN=sm_70 sm_70/k.cu", "A = sm_90\nF = -DN=sm_70 sm_70/k.cu"),
        (
            ARCH,
            "Makefile",
            "F = -gencode arch=compute_70,code=[sm_70,sm_90]",
            "F = -gencode arch=compute_75,code=[sm_75,sm_90]",
        ),
        (ARCH, "setup.py", "search = '70'\narch = '7.0 8.0'", "search = '70'\narch = '8.0'"),
        (
            ARCH,
            "setup.py",
            "tiles = [70, 80]\nf = [f'code=sm_{n}' for n in (70, 80)]",
            "tiles = [70, 80]\nf = [f'code=sm_{n}' for n in (80,)]",
        ),
        (STANDARD, "setup.py", "f = ['-Xcompiler', '-std=c++17', '-DEXACT']", "f = ['-DEXACT']"),
        (STANDARD, "setup.py", "f = '-O3 -Xcompiler -std=c++17 -DEXACT'", "f = '-O3 -DEXACT'"),
        (STANDARD, "setup.py", "f = ['-Xcompiler=-fPIC,-std=c++17']", "f = ['-Xcompiler=-fPIC']"),
        (
            STANDARD,
            "setup.py",
            "f = ['-std=c++17', '-g', '-O3']\ng = f[1]",
            "f = ['-std=c++20', '-g', '-O3']\ng = f[1]",
        ),
        (STANDARD, "setup.py", "if prepare():\n f += ['-std=c++17']", "if prepare():\n pass"),
        (STANDARD, "setup.py", "f = ['-std=gnu++17']", "f = ['-std=gnu++20']"),
        (STANDARD, "Makefile", "F = -std=c++98", "F = -std=c++20"),
        (STANDARD, "Makefile", "F = --std=gnu++14", "F = --std=gnu++20"),
        (STANDARD, "CMakeLists.txt", "set(CMAKE_CUDA_STANDARD 17)", "set(CMAKE_CUDA_STANDARD 20)"),
    ],
)
def test_a_flag_is_changed_where_the_build_spells_it(tmp_path, finding, file, before, after):
    head = "# BuildExtension\n"
    source = Snapshot(tmp_path, (), ".", Source()).with_files({file: Content(f"{head}{before}\n".encode())})
    layers = {"cuda": SimpleNamespace(version="13.0")}
    planned = SimpleNamespace(snapshot=source, traits=read_traits(source), arch=ArchList.parse("9.0"), layers=layers)
    config = Config(
        matrix={"cuda": "13.0"}, build={"run": COMMANDS[file], "artifacts": "x"} if file in COMMANDS else {}
    )
    attempt = FailedBuild(
        CellResult(id="cell", axes={}, findings=[finding]), planned, config, Secrets(), Path("no.log")
    )
    (step,) = steps_by_recipes(attempt, ())
    assert with_edits(source, step.edits).text(file) == f"{head}{after}\n"
