"""A cell, a wheel and an environment are imported by one harness, so the same package fares the same in each."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest
from support import servers
from support.extensions import write_files
from support.project import PLAIN, Project, knowngood
from support.wheel_project import wheel_project

from knowngood.cell.imports import TORCH, Imported, NotTried, import_job, try_imports
from knowngood.engines.host import HostEngine
from knowngood.engines.protocol import Command, Mount
from knowngood.messages import Loadable
from knowngood.model import NOT_TRIED
from knowngood.resources import PROBES

PACKAGES = {
    "fine": ("", "imported"),
    "raises": ("raise ValueError('broken')", "failed"),
    "crashes": ("import os; os.abort()", "failed"),
    "wants-a-gpu": ("raise RuntimeError('Found no NVIDIA driver on your system')", "not tried"),
    "driver-does-not-start": ("raise RuntimeError('CUDA driver initialization failed')", "not tried"),
    "lacks-a-module": ("raise ModuleNotFoundError('No CUDA GPUs, and no fallback', name='fallback')", "failed"),
}
BY_STATUS = {"passed": "imported", "failed": "failed", "not-run": "not tried"}


def built_with_each_package(folder, condition):
    codes = {case: f"import os\nif {condition}:\n    {code or 'pass'}\n" for case, (code, _) in PACKAGES.items()}
    before = f"import os; open('demo/__init__.py', 'w').write({codes!r}[os.environ['CASE']])"
    project = wheel_project(Project(folder), before, matrix={**PLAIN, "vars": {"CASE": list(PACKAGES)}})
    return project, project.run_by("CASE", "--engine", "host", status=None)


def in_cells(folder):
    _, cells = built_with_each_package(folder, "True")
    return {case: BY_STATUS[cell["stages"]["import"]["status"]] for case, cell in cells.items()}


def as_wheels(folder):
    # Only a green cell's wheel is tried, so here the packages break only where there is no toolkit.
    project, cells = built_with_each_package(folder, "'CUDA_HOME' not in os.environ")
    answer = json.loads(project.command("wheels", "--json", "--engine", "host").stdout)
    by_id = {refused["cell"]: "failed" for refused in answer["refused"]}
    for wheel in answer["wheels"]:
        by_id[wheel["cell"]] = "not tried" if NOT_TRIED in str(wheel["notes"]) else "imported"
    return {case: by_id[cell["id"]] for case, cell in cells.items()}


def in_an_environment(venv, extensions, own_index):
    extensions.compile("", "-Wl,-soname,libcudart.so.12", name="libcudart.so.12")
    library = extensions.compile("", "-l:libcudart.so.12")
    for case, (code, _) in PACKAGES.items():
        name = case.replace("-", "_")
        venv.add(servers.wheel(name, "1", {f"{name}/__init__.py": code, f"{name}/libk.so": library}))
    arguments = ["check", "--env", venv.folder, "--prove", "--engine", "host", "--json"]
    proof = json.loads(knowngood(*arguments, env=own_index, status=1).stdout)["proof"]
    outcomes = {}
    for outcome in ("imported", "failed", "not tried"):
        outcomes |= dict.fromkeys(proof[outcome.replace(" ", "_")], outcome)
    return {case: outcomes[case] for case in PACKAGES}


def test_a_package_gets_the_same_outcome_in_a_cell_as_a_wheel_and_in_an_environment(
    venv, extensions, own_index, tmp_path
):
    expected = {case: outcome for case, (_, outcome) in PACKAGES.items()}
    assert in_cells(tmp_path / "cells") == expected
    assert as_wheels(tmp_path / "wheels") == expected
    assert in_an_environment(venv, extensions, own_index) == expected


@pytest.fixture
def import_modules(tmp_path):
    """Runs the harness on our own Python. A module named torch is imported first, as the real one would be."""

    def run(modules, last_folders=(), **job_fields):
        site = write_files(tmp_path / "site", {f"{name}.py": code for name, code in modules.items()})
        targets = [Loadable(name, "package") for name in modules]
        job = import_job(str(site), targets, TORCH in targets, last_folders)._replace(**job_fields)
        mounts = [Mount(tmp_path, "/work", writable=True), Mount(PROBES, "/probes")]
        python = Command([sys.executable, "-B"], {"PYTHONPATH": str(site)}, str(tmp_path), mounts, None)
        return try_imports(job, HostEngine(), python, tmp_path, tmp_path / "log")

    return run


@pytest.mark.parametrize(("code", "error"), [("1 / 0", "ZeroDivisionError"), ("import os; os.abort()", "SIGABRT")])
def test_a_torch_that_does_not_import_fails_and_leaves_the_rest_untried(import_modules, code, error):
    run = import_modules({"torch": code, "fast": ""})
    assert [failure.target for failure in run.failures] == ["torch"]
    assert error in run.failures[0].error.text
    assert run.not_tried == [NotTried("fast", "torch does not import")]


def test_an_import_that_is_killed_from_outside_is_the_machines_fault(import_modules):
    run = import_modules({"large": "import os; os.kill(os.getpid(), 9)", "small": ""})
    assert (run.fault.cause, [type(outcome) for outcome in run.outcomes]) == ("out-of-memory", [NotTried, Imported])


def test_a_probe_that_dies_leaves_everything_untried_whatever_it_reported_before(import_modules):
    assert import_modules({"fast": ""}).outcomes == [Imported("fast")]
    run = import_modules({"fast": "import os; os.kill(os.getppid(), 15)"})
    assert run.outcomes == [NotTried("fast", "SIGTERM from outside ended the import")]


def test_a_package_is_handed_a_library_only_where_the_job_says_so(import_modules, layers, tmp_path):
    library = tmp_path / "libhelper.so"
    argv = [layers["compiler"] / "tools/gcc", "-shared", "-xc", os.devnull, "-Wl,-soname,libhelper.so", "-o", library]
    subprocess.run(argv, check=True)
    modules = {"fast": "import ctypes; ctypes.CDLL('libhelper.so')"}

    helped = import_modules(modules, [str(tmp_path)])
    assert (helped.outcomes, helped.supplied) == ([Imported("fast")], [("libhelper.so", str(library))])
    (failure,) = import_modules(modules, [str(tmp_path)], helps_packages=False).failures
    assert "libhelper.so: cannot open" in failure.error.text


# Like pybind11's, this module is made in two phases and can be initialised only once.
TWO_PHASES = """
#include <Python.h>
static int start(PyObject* module) {
  static int runs;
  const char* refusal = runs++ ? "already registered" : getenv("REFUSAL");
  if (refusal) PyErr_SetString(PyExc_ImportError, refusal);
  return refusal ? -1 : 0;
}
static PyModuleDef_Slot slots[] = {{Py_mod_exec, start}, {0}};
static PyModuleDef def = {PyModuleDef_HEAD_INIT, "once", NULL, 0, NULL, slots};
PyMODINIT_FUNC PyInit_once() { return PyModuleDef_Init(&def); }
"""
MADE = "spec = util.spec_from_file_location({0!r}, __path__[0] + '/once.so'); module = util.module_from_spec(spec)\n"
LISTED = "sys.modules[spec.name] = module\n"
STARTED = "with contextlib.suppress(ImportError): spec.loader.exec_module(module)\n"
WAYS_TO_LOAD = {
    "not at all": "",
    "by import": "with contextlib.suppress(ImportError): from . import once",
    "under another name": MADE.format("once") + LISTED + STARTED,
    "under its own name": MADE.format("demo.once") + LISTED + STARTED,
    "behind a stub": "try: from . import once\nexcept ImportError: sys.modules['demo.once'] = contextlib",
    "under no name": MADE.format("once") + STARTED,
    "half way": MADE.format("demo.once") + LISTED,
}


def test_a_module_is_initialised_once_and_judged_by_that_however_its_package_loads_it(import_modules, layers, tmp_path):
    package = write_files(tmp_path / "site/demo", {"once.c": TWO_PHASES})
    headers = f"-I{sysconfig.get_path('include')}"
    argv = [layers["compiler"] / "tools/gcc", "-shared", "-fPIC", headers, "once.c", "-o", "once.so"]
    subprocess.run(argv, check=True, cwd=package)

    module = Loadable(str(package / "once.so"), "module", "demo.once")

    def errors(before):
        found = {}
        for way, code in WAYS_TO_LOAD.items():
            (package / "__init__.py").write_text(
                f"import contextlib, os, sys; from importlib import util\n{before}\n{code}"
            )
            # A cell asks for the module, and an environment's proof for its package.
            targets = [module, Loadable("demo", "package")]
            run = import_modules({}, targets=targets, compiled_modules={"demo": [module]})
            assert not run.not_tried
            found[way] = [failure.error.text for failure in run.failures]
        return found

    assert errors("") == {way: [] for way in WAYS_TO_LOAD}
    assert errors("os.environ['REFUSAL'] = 'broken'") == {way: ["ImportError: broken"] * 2 for way in WAYS_TO_LOAD}
