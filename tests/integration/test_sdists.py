"""Dependencies that have no wheel: built in a cell of their own, once, and there wherever the package is imported."""

import json
import subprocess
import tarfile
import textwrap
import uuid
from email.parser import HeaderParser
from pathlib import Path

import pytest
import yaml
from support import servers
from support.indexes import locked
from support.no_engine import without_engine
from support.project import KERNEL, PLAIN, WITH_TORCH, Project, outcome
from support.wheel_project import wheel_project

from knowngood.layers import cache
from knowngood.plan.dependencies import find_obstacles, pin

HOST = ("--engine", "host")
# Each build leaves another stamp, which tells a wheel that was used again from one that was built again.
SETUP = """
import os, subprocess, uuid
from setuptools import setup
{before}
open("{name}/stamp", "w").write(uuid.uuid4().hex)
setup(name="{name}", version="{version}", packages=["{name}"], package_data={{"": ["*"]}}, {arguments})
"""
COMPILES = 'subprocess.check_call("nvcc -arch=sm_80 -shared -Xcompiler -fPIC k.cu -o helper/libh.so", shell=True)'
LOADS_ITS_LIBRARY = "import ctypes; library = ctypes.CDLL(__path__[0] + '/libh.so')"


class Index:
    """The default index, on loopback."""

    def __init__(self, server, tools):
        self.server, self.env = server, {"UV_DEFAULT_INDEX": f"{server.url}/simple"}
        self.files = {}
        for name, files in tools.items():
            server.serve_project("/simple", name, files)

    def add(self, name, file, content, root="/simple"):
        self.files.setdefault((root, name), {})[file] = content
        self.server.serve_project(root, name, self.files[root, name])

    def wheel(self, name, version="1.0", **more):
        self.add(name, *servers.wheel(name, version, **more))

    def sdist(self, name, version="1.0", before="", arguments="", code="", files=(), root="/simple"):
        setup = SETUP.format(name=name, version=version, before=before, arguments=arguments)
        members = {"setup.py": setup, f"{name}/__init__.py": code, "unique": uuid.uuid4().hex, **dict(files)}
        content = servers.tar_of({f"{name}-{version}/{path}": text.encode() for path, text in members.items()}, "w:gz")
        self.add(name, f"{name}-{version}.tar.gz", content, root)


@pytest.fixture
def sdists(server, build_tools):
    index = Index(server, build_tools)
    yield index
    own = tuple(f"{role}-{name}" for _, name in index.files for role in ("built", "pip"))
    for layer in cache.last_uses():
        if layer.startswith(own):
            cache.remove_layer(layer)


def needing(project, name, **config):
    return wheel_project(project, arguments=f"install_requires=[{name!r}]", package=f"import {name}", **config)


def stamp(project, cell, name="helper"):
    return project.stored(cell, "dependencies", name, "stamp").read_text()


def load_errors_in_a_bundle(project, sdists, folder):
    """In a Python that has none of the packages."""
    project.command("bundle", "--to", folder / "bundle.pyz", env=sdists.env)
    python = next(cache.layer_path("").glob("python-3.12-*/bin/python3"))
    subprocess.run([python, "-B", "bundle.pyz"], cwd=folder, check=True)
    (result,) = json.loads((folder / "kernel-results.json").read_text())["kernel_results"]
    return [(load["error"], load["package_error"]) for load in result["report"]["loads"]]


def test_a_compiled_dependency_is_built_in_a_container_and_serves_every_command(
    docker_client, project, sdists, tmp_path
):
    escapes = f"os.path.isdir({str(tmp_path)!r}) and open({str(tmp_path / 'escaped')!r}, 'w')"
    sdists.wheel("small")
    more = {"arguments": "install_requires=['small']", "files": {"k.cu": KERNEL}}
    sdists.sdist("helper", before=f"{escapes}\n{COMPILES}", code=f"import small; {LOADS_ITS_LIBRARY}", **more)
    cell = needing(project, "helper", test={"run": "true", "requires": "helper"}).run_one(env=sdists.env)
    assert (outcome(cell), cell["stages"]["import"]["status"]) == (("loads",), "passed")
    assert any("helper 1.0" in note for note in cell["notes"])
    assert "helper-1.0.tar.gz, sha256: " in project.lock.read_text()
    assert "://" not in project.lock.read_text()
    assert not (tmp_path / "escaped").exists()

    sdists.server.requests.clear()
    shown = project.command(
        "shell", cell["id"], "--run", "python -c 'import helper; print(helper.library)'", env=sdists.env
    )
    assert "libh.so" in shown.stdout
    assert "1 wheel" in project.command("wheels", env=sdists.env).stdout
    assert "building helper" not in shown.stderr
    assert sdists.server.requests == []

    assert load_errors_in_a_bundle(project, sdists, tmp_path) == [(None, None)] * 2


def test_an_export_holds_the_built_dependency(docker_client, project, sdists, tmp_path):
    sdists.sdist("helper")
    needing(project, "helper").command("export", "cuda12.6-gcc12", "--to", tmp_path / "export", env=sdists.env)
    with tarfile.open(tmp_path / "export/opt-knowngood-built.tar") as layer:
        assert "./helper/stamp" in layer.getnames()
    for archive in (tmp_path / "export").glob("*.tar"):  # gigabytes
        archive.unlink()


@pytest.mark.usefixtures("new_pythons")
def test_one_build_serves_every_cell_and_project_with_the_same_inputs_and_no_other(project, sdists, tmp_path):
    sdists.sdist("helper")
    needing(project, "helper", matrix={**PLAIN, "vars": {"MODE": ["a", "b"]}})
    (first,) = {stamp(project, cell) for cell in project.run(*HOST, env=sdists.env)}

    other = needing(Project(tmp_path / "other"), "helper")
    assert stamp(other, other.run_one(*HOST, env=sdists.env)) == first
    needing(other, "helper", build={"env": {"CFLAGS": "-DOTHER"}})
    assert stamp(other, other.run_one(*HOST, env=sdists.env)) != first


def test_an_sdist_gets_what_it_requires_though_only_its_build_tells(project, sdists):
    sdists.sdist(
        "generator", arguments="entry_points={'console_scripts': ['generate=generator:main']}", code="def main(): pass"
    )
    sdists.wheel("small")
    pyproject = {"pyproject.toml": "build-system.requires = ['setuptools', 'generator']"}
    hidden = "install_requires=['llams'[::-1]]"
    sdists.sdist("helper", "1.0", "subprocess.check_call('generate')", hidden, "import small", pyproject)
    assert outcome(needing(project, "helper").run_one(*HOST, env=sdists.env)) == ("loads",)


def test_build_requires_mends_an_import_that_nothing_declares_in_the_package_or_in_a_dependencys_build(project, sdists):
    sdists.sdist("helper", before="import small")
    sdists.wheel("small")
    cell = wheel_project(project, package="import helper").run_one(*HOST, env=sdists.env, status=1)
    (finding,) = cell["findings"]
    assert (outcome(cell), finding["blame"]) == (("import-failed", "import-error"), "source")
    assert "`build.requires`" in finding["fix"]

    cell = project.configure(matrix=PLAIN, build={"requires": "helper"}).run_one(*HOST, env=sdists.env, status=1)
    assert outcome(cell) == ("build-failed", "dependency-failed")
    assert "imports small without declaring it" in cell["findings"][0]["message"]
    project.configure(matrix=PLAIN, build={"requires": ["helper", "small"]})
    assert outcome(project.run_one(*HOST, env=sdists.env)) == ("loads",)


def test_what_only_build_requires_brings_goes_into_a_bundle_and_into_a_wheels_requirements(project, sdists, tmp_path):
    sdists.sdist("helper")
    sdists.wheel("small")
    sdists.wheel("unused")
    build = {"requires": ["helper", "small", "unused"]}
    wheel_project(project, package="import helper, small", build=build, test={"run": "true"})
    assert outcome(project.run_one(*HOST, env=sdists.env)) == ("loads",)

    (wheel,) = json.loads(project.command("wheels", "--json", *HOST, env=sdists.env).stdout)["wheels"]
    metadata = HeaderParser().parsestr(Path(wheel["file"] + ".metadata").read_text())
    assert metadata.get_all("Requires-Dist") == ["helper", "small"]
    assert "it imports helper, small without declaring it" in " ".join(wheel["notes"])
    assert load_errors_in_a_bundle(project, sdists, tmp_path) == [(None, None)] * 2


def test_a_package_that_only_the_tests_require_does_not_help_the_import(project, sdists):
    sdists.wheel("small")
    sdists.wheel("checker", requires=["small"])
    test = {"run": "true", "requires": "checker"}
    cell = wheel_project(project, package="import small", test=test).run_one(*HOST, env=sdists.env, status=1)
    assert outcome(cell) == ("import-failed", "import-error")
    assert cell["findings"][0]["evidence"] == "ModuleNotFoundError: No module named 'small'"
    assert outcome(needing(project, "small", test=test).run_one(*HOST, env=sdists.env)) == ("loads",)


@pytest.mark.parametrize(
    ("sdist", "evidence"),
    [
        ({"before": COMPILES, "files": {"k.cu": "int broken = mistake;"}}, "mistake"),
        ({"files": {"pyproject.toml": "build-system = 3"}}, "`build-system` must be a table"),
        ({"files": {"setup.py": "import setuptools; setuptools.setup(name='other', packages=[])"}}, "other"),
        ({"arguments": "py_modules=['torch']", "files": {"torch.py": ""}}, "helper-1.0"),
    ],
    ids=["does not compile", "can't be read", "is another package", "would replace torch"],
)
def test_a_dependency_that_does_not_build_is_named_though_nothing_imports_it(project, sdists, sdist, evidence):
    sdists.sdist("helper", **sdist)
    wheel_project(project, arguments="install_requires=['helper']")
    cell = project.run_one(*HOST, env=sdists.env, status=1)
    (finding,) = cell["findings"]
    assert outcome(cell) == ("build-failed", "dependency-failed")
    assert finding["message"].startswith("its dependency helper 1.0 does not build")
    assert evidence in finding["evidence"]
    assert finding["blame"] != "source"


def test_an_sdist_is_built_with_the_cells_torch_whatever_its_build_asks_for(project, sdists):
    pyproject = {"pyproject.toml": "build-system.requires = ['setuptools', 'torch==2.1.0']"}
    before = "import torch; assert torch.__version__.startswith('2.7.1')"
    sdists.sdist("helper", before=before, arguments="install_requires=['torch']", files=pyproject)
    assert outcome(needing(project, "helper", matrix=WITH_TORCH).run_one(*HOST, env=sdists.env)) == ("loads",)


def test_no_sdist_is_built_with_the_users_rights_unasked(project, sdists, tmp_path):
    sdists.sdist("helper", before=f"open({str(tmp_path / 'ran')!r}, 'w')")
    refused = without_engine(needing(project, "helper"), "run", env=sdists.env)
    assert (refused.returncode, "--engine host" in " ".join(refused.stderr.split())) == (2, True)
    assert not (tmp_path / "ran").exists()


def test_an_sdist_that_changed_since_it_was_locked_is_not_built(project, sdists):
    sdists.sdist("helper")
    needing(project, "helper").plan(env=sdists.env)
    (layer,) = (each for each in yaml.safe_load(project.lock.read_text())["layers"].values() if "sdists" in each)
    project.edit("matrix.lock", layer["sdists"][0]["package"]["sha256"], "a" * 64)
    cell = project.run_one(*HOST, env=sdists.env, status=3)
    assert "sha256" in cell["findings"][0]["message"]


def test_a_lock_that_left_a_dependency_out_is_completed(project, sdists):
    """As the release before wrote it, which looked only for wheels."""
    needing(project, "helper").plan(env=sdists.env)
    lock = yaml.safe_load(project.lock.read_text())
    lock["profiles"] = {"(default)": {q: a for q, a in locked(project).items() if "with sdists" not in q}}
    assert {"helper": "no-wheel"} in lock["profiles"]["(default)"].values()
    project.lock.write_text(yaml.safe_dump(lock))
    sdists.sdist("helper")
    assert outcome(project.run_one(*HOST, env=sdists.env)) == ("loads",)


def test_a_dependency_that_no_index_has_is_never_green_where_it_is_imported(project, sdists):
    cell = needing(project, "helper").run_one(*HOST, env=sdists.env, status=3)
    assert "could not get its dependency helper" in cell["findings"][0]["message"]


@pytest.mark.reaches_dependencies
def test_the_versions_are_those_that_a_user_would_get(sdists, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", sdists.env["UV_DEFAULT_INDEX"])
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", f"{sdists.server.url}/private")
    sdists.wheel("mixed", requires=["deep<2"])
    sdists.wheel("mixed", "2.0rc1")
    sdists.wheel("deep", "2.0")
    sdists.sdist("deep", "1.0")
    sdists.sdist("deep", "1.1", arguments="install_requires=['absent']")
    sdists.wheel("oldpython", tag="cp38-cp38-manylinux_2_28_x86_64")
    sdists.sdist("oldpython")
    sdists.sdist("ours", "1.0", root="/private")
    sdists.sdist("ours", "9.0")
    sdists.wheel("beta", "0.1b1", requires=["gamma>=0.1b1"])
    sdists.wheel("gamma", "0.1b1")
    sdists.sdist("picky", arguments="install_requires=['torch==2.0.1']")
    installed = {"torch": "2.7.1", "setuptools": "80", "wheel": "1"}

    layer = pin(["mixed", "oldpython", "ours", "beta"], "3.12", installed)
    assert {wheel.name: wheel.version for wheel in layer.packages} == {
        "mixed": "1.0",
        "beta": "0.1b1",
        "gamma": "0.1b1",
    }
    assert [sdist.package.file for sdist in layer.sdists] == [f"{n}-1.0.tar.gz" for n in ("deep", "oldpython", "ours")]
    obstacles = find_obstacles(["mixed", "picky", "absent"], [], "3.12", installed)
    assert obstacles == {"picky": "moves-torch", "absent": "no-wheel"}


def test_known_switches_are_forced_for_the_project_unless_it_sets_them_and_never_for_a_dependency(project, sdists):
    sdists.sdist("helper", before='assert "SAM2_BUILD_ALLOW_ERRORS" not in os.environ')
    names = ["MAMBA_KEEP_CUDA_BUILD", "SAM2_BUILD_ALLOW_ERRORS", "MMCV_WITH_OPS"]
    before = f"import os; assert [os.environ[name] for name in {names}] == ['FALSE', '0', '1']"
    needing(project, "helper", before=before, build={"env": {"MAMBA_KEEP_CUDA_BUILD": "FALSE"}})
    cell = project.run_one(*HOST, env=sdists.env)
    assert (cell["verdict"], [cell["build_settings"][name] for name in names]) == ("loads", ["FALSE", "0", "1"])


def test_a_wheel_that_adds_its_library_to_another_packages_folder_is_imported_there(project, sdists):
    opens_it = "import ctypes; ctypes.CDLL(__path__[0] + '/parts/libk.so')"
    sdists.wheel("whole", files={"whole/__init__.py": opens_it})
    setup = """
        import subprocess
        from setuptools import setup
        subprocess.check_call("nvcc -arch=sm_80 -shared -Xcompiler -fPIC k.cu -o whole/parts/libk.so", shell=True)
        setup(name="part", version="1", packages=["whole.parts"], package_data={"": ["*.so"]})
    """
    project.write({"k.cu": KERNEL, "whole/parts/__init__.py": "", "setup.py": textwrap.dedent(setup)})
    cell = project.configure(matrix=PLAIN, build={"requires": "whole", "imports": "whole"}).run_one(env=sdists.env)
    assert (outcome(cell), cell["stages"]["import"]["status"]) == (("loads",), "passed")
