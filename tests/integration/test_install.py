"""`install` with ordinary packages: the plan, the proof, and that the change is whole. The index is on loopback."""

import base64
import hashlib
import json
import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import uv
from support import installing, servers
from support.extensions import write_files
from support.indexes import torch_wheel
from support.installing import contents, plain_env, printed_by, sdist, versions
from support.project import knowngood
from support.repositories import commit
from support.waiting import wait_until

PASSWORD = "Zq7xW2pLm9Kd"


@pytest.fixture
def env(tmp_path):
    return plain_env(tmp_path / "an env")


@pytest.fixture
def publish(server):
    return lambda name, *files: server.serve_project("/simple", name, dict(files))


@pytest.fixture
def install(env, own_index):
    def run(*arguments, status=0, cwd=None, **variables):
        return installing.install(
            env, "--engine", "host", *arguments, variables=own_index | variables, status=status, cwd=cwd
        )

    return run


def package(name, version, code="", **more):
    return servers.wheel(name, version, {f"{name}/__init__.py": f"version = {version}\n{code}"}, **more)


def test_pip_and_uv_list_and_remove_what_it_installed(env, publish, install):
    files = {"tool/__init__.py": "import helper\ndef main(): print('ran')"}
    files["tool-1.dist-info/entry_points.txt"] = "[console_scripts]\ntool = tool:main"
    publish("tool", servers.wheel("tool", "1", files, requires=["helper"]))
    publish("helper", package("helper", "1"))
    before = contents(env)
    assert install("tool", "--dry-run")["packages"]["helper"]["verdict"] is None
    assert contents(env) == before

    answer = install("tool")
    assert (answer["changed"], answer["packages"]["tool"]["verdict"], answer["packages"]["tool"]["origin"]) == (
        True,
        "loads",
        "index",
    )
    assert subprocess.check_output([env / "bin/tool"], text=True, env={"PYTHONDONTWRITEBYTECODE": "1"}) == "ran\n"
    assert install("tool")["changed"] is False
    pip = next(iter(Path(sys.base_prefix).glob("lib/*/ensurepip/_bundled/pip-*.whl")))
    assert "tool==1" in subprocess.check_output([env / "bin/python", "-B", pip / "pip", "freeze"], text=True)
    subprocess.run([env / "bin/python", "-B", pip / "pip", "uninstall", "-qy", "tool"], check=True)
    subprocess.run([uv.find_uv_bin(), "pip", "uninstall", "-qp", env, "helper"], check=True)
    assert contents(env).keys() - before.keys() <= {str(env / ".lock")}


def test_nothing_changes_where_a_new_package_or_a_bystander_would_not_import(env, publish, install):
    publish("shared", package("shared", "1", "old = 1"), package("shared", "2"))
    publish("user", package("user", "1", "from shared import old", requires=["shared"]))
    publish("broken", package("broken", "1", "raise RuntimeError('no good')"))
    install("user", "shared==1")
    before = contents(env)
    (finding,) = install("shared==2", status=1)["findings"]
    assert "user 1 imports now, and would not after this" in finding["message"]
    answer = install("broken", status=1)
    assert ("no good" in answer["findings"][0]["evidence"], answer["changed"]) == (True, False)
    assert contents(env) == before


def test_an_upgrade_leaves_nothing_of_the_old_release(env, publish, install):
    publish("lib", servers.wheel("lib", "1", {"lib/__init__.py": "", "lib/gone/__init__.py": ""}), package("lib", "2"))
    install("lib==1")
    subprocess.run([env / "bin/python", "-c", "import lib.gone"], check=True)
    assert install("lib==2")["packages"]["lib"]["before"] == "1"
    assert printed_by(env, "import importlib.util as u; print(u.find_spec('lib.gone'))") == "None"


def test_a_conflict_names_both_sides_and_a_request_that_works(env, publish, install, own_index):
    publish("base", package("base", "1"), package("base", "2"))
    publish("old", package("old", "1", requires=["base<2"]))
    publish("new", package("new", "1", requires=["base"]), package("new", "2", requires=["base>=2"]))
    install("old")
    (finding,) = install("new==2", status=1)["findings"]
    assert finding["message"].startswith("new does not go with old") and "old requires base<2" in finding["message"]
    knowngood(*shlex.split(finding["fix"].splitlines()[-1])[1:], env=own_index)
    assert printed_by(env, "import new; print(new.version)") == "1"


def test_a_dependency_with_no_wheel_is_built_and_not_avoided_by_an_old_release(env, publish, install, build_tools):
    for name, files in build_tools.items():
        publish(name, *files.items())
    setup = "from setuptools import setup\nneeds = [n.lower() for n in ['EXTRA']]\n"
    setup += "setup(name='parser', version='4', py_modules=['parsing'], install_requires=needs)"
    publish("parser", sdist("parser", "4", {"setup.py": setup, "parsing.py": "import extra"}))
    publish("extra", package("extra", "1"))
    publish("config", package("config", "0.1"), package("config", "1.3", "import parsing", requires=["parser==4"]))
    publish("app", package("app", "1", requires=["config"]))
    assert versions(install("app")) == {"app": "1", "config": "1.3", "parser": "4", "extra": "1"}
    assert not list(env.glob("lib/*/*/parser-4.dist-info/direct_url.json"))


def test_no_namesake_replaces_a_package_from_a_file(env, publish, install, tmp_path):
    name, content = package("mine", "1")
    (tmp_path / name).write_bytes(content)
    publish("mine", package("mine", "2"))
    publish("needy", package("needy", "1", requires=["mine>=2"]))
    assert install(tmp_path / name)["packages"]["mine"]["origin"] == "local"
    install("mine>=2", status=1)
    install("needy", status=1)
    assert printed_by(env, "import mine; print(mine.version)") == "1"


def test_a_private_index_in_a_requirements_file_wins_and_its_password_is_written_nowhere(
    env, publish, install, private, tmp_path
):
    private.login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    private.serve_project("/simple", "ours", dict([package("ours", "1", author="us")]))
    publish("ours", package("ours", "9", author="a stranger"))
    (tmp_path / "r.txt").write_text(f"--extra-index-url http://me:${{SECRET}}@{private.address}/simple\nours\n")
    answer = install("-r", tmp_path / "r.txt", SECRET=PASSWORD)
    assert versions(answer) == {"ours": "1"}
    assert PASSWORD not in json.dumps(answer)
    assert not [
        path for path, data in contents(tmp_path).items() if isinstance(data, bytes) and PASSWORD.encode() in data
    ]


def test_a_wrong_hash_stops_it(env, publish, install, tmp_path):
    publish("lib", package("lib", "1"))
    (tmp_path / "r.txt").write_text(f"lib==1 --hash=sha256:{'0' * 64}")
    before = contents(env)
    install("-r", tmp_path / "r.txt", status=1)
    assert contents(env) == before


def test_two_at_once_take_turns(env, publish, install):
    publish("base", package("base", "1"), package("base", "2"))
    publish("low", package("low", "1", requires=["base==1"]))
    publish("high", package("high", "1", requires=["base==2"]))
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda name: install(name, status=None), ["low", "high"]))
    assert sorted(answer["changed"] for answer in answers) == [False, True]
    subprocess.run([uv.find_uv_bin(), "pip", "check", "-qp", env], check=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_after_an_interrupt_or_a_kill_it_is_as_it_was(env, publish, own_index, tmp_path, number):
    mark = tmp_path / "importing"
    publish("slow", package("slow", "1", f"import time; open({str(mark)!r}, 'w').close(); time.sleep(60)"))
    before = contents(env)
    argv = [sys.executable, "-m", "knowngood", "install", "--env", env, "--engine", "host", "slow"]
    with subprocess.Popen(argv, env=os.environ | own_index) as child:
        wait_until(mark.exists)
        child.send_signal(number)
    assert child.returncode == (130 if number == signal.SIGINT else -9)
    if number == signal.SIGKILL:
        knowngood("check", "--env", env, env=own_index)
        knowngood("cache", "prune", env=own_index)  # ends the import that was left running
    assert contents(env) == before


def test_a_file_of_the_users_is_kept_and_a_develop_install_is_replaced(env, publish, install, tmp_path):
    (site,) = env.glob("lib/*/site-packages")
    checkout = write_files(tmp_path / "checkout", {"dev/__init__.py": "version = 0", "setup.py": ""})
    write_files(checkout, {"dev.egg-info/PKG-INFO": "Name: dev\nVersion: 0"})
    write_files(site, {"dev.egg-link": f"{checkout}\n.", "easy-install.pth": f"{checkout}\n", "note.py": "mine"})
    name, content = servers.wheel("dev", "1", {"dev/__init__.py": "version = 1", "note.py": ""})
    (tmp_path / name).write_bytes(content)
    of_the_checkout = contents(checkout)
    install(tmp_path / name)
    assert printed_by(env, f"import dev, sys; print(dev.version, {str(checkout)!r} in sys.path)") == "1 False"
    assert ((site / "note.py.before-knowngood").read_text(), contents(checkout)) == ("mine", of_the_checkout)


def test_with_no_torch_it_takes_the_newest_that_suits_the_gpu_and_every_package(publish, install):
    publish("torch", *map(torch_wheel, ["2.6.0", "2.7.1", "2.8.0", "2.11.0"], [f"3{sys.version_info.minor}"] * 4))
    publish("model", package("model", "1", requires=["torch<2.11"]))
    publish("plain", package("plain", "1"))
    assert versions(install("plain", "--dry-run")) == {"plain": "1"}
    assert versions(install("model", "--dry-run", "--gpu", "H100"))["torch"] == "2.8.0"
    assert versions(install("model", "--dry-run", "--gpu", "GTX 1080"))["torch"] == "2.7.1"
    (finding,) = install("torch==2.8.0", "--dry-run", "--gpu", "GTX 1080", status=1)["findings"]
    assert finding["message"] == "torch 2.8.0 holds no code for compute capability 6.1"


def test_no_file_lands_outside_an_environment_whose_lib_is_a_link(env, publish, install, tmp_path):
    elsewhere = tmp_path / "scratch"
    elsewhere.mkdir()
    (env / "lib").rename(elsewhere / "lib")
    (env / "lib").symlink_to(elsewhere / "lib")
    publish("maps", servers.wheel("maps", "1", {"maps.py": "", "maps-1.data/data/share/map.txt": ""}))
    publish("plain", package("plain", "1"))
    assert "leads through a link" in install("maps", status=1)["findings"][0]["message"]
    assert versions(install("plain")) == {"plain": "1"}
    assert [path.name for path in elsewhere.iterdir()] == ["lib"]


def test_the_lines_for_a_uv_project_make_it_last(publish, own_index, tmp_path):
    publish("lib", package("lib", "1"), package("lib", "2"))
    project = write_files(tmp_path / "project", {"pyproject.toml": '[project]\nname = "p"\nversion = "1"\n'})

    def run_uv(*arguments):
        argv = [uv.find_uv_bin(), *arguments]
        return subprocess.check_output(
            argv, cwd=project, env=os.environ | own_index | {"UV_PYTHON": sys.executable}, text=True
        )

    run_uv("add", "lib==1")
    variables = own_index | {"VIRTUAL_ENV": "", "CONDA_PREFIX": ""}  # so that it takes the project's .venv
    done = knowngood("install", "lib==2", "--engine", "host", "--json", cwd=project, env=variables)
    (note,) = json.loads(done.stdout)["notes"]
    lines = [line.strip() for line in note.splitlines() if line.startswith("  ")]
    (project / "pyproject.toml").write_text("\n".join([lines[0], 'name = "p"\nversion = "1"', *lines[1:]]))
    assert run_uv("run", "python", "-c", "import lib; print(lib.version)") == "2\n"


def test_a_notebooks_kernel_is_found_before_the_active_environment(env, publish, own_index, tmp_path):
    publish("lib", package("lib", "1"))
    command = shlex.join([sys.executable, "-m", "knowngood", "install", "lib", "--engine", "host"])
    (tmp_path / "ipykernel_launcher.py").write_text(f"import os; raise SystemExit(bool(os.system({command!r})))")
    variables = os.environ | own_index | {"VIRTUAL_ENV": str(plain_env(tmp_path / "active"))}
    subprocess.run([env / "bin/python", "-m", "ipykernel_launcher"], cwd=tmp_path, env=variables, check=True)
    assert printed_by(env, "import lib; print(lib.version)") == "1"


def test_an_externally_managed_python_is_refused(own_index):
    managed = Path("/usr/bin/python3")
    if not list(managed.parents[1].glob("lib/python3*/EXTERNALLY-MANAGED")):
        pytest.skip("this system's Python is not marked")
    answer = installing.install(managed, "lib", variables=own_index | {"PIP_BREAK_SYSTEM_PACKAGES": ""}, status=1)
    assert "externally managed" in answer["findings"][0]["message"]


def checkout_of(git, folder, tracked, ignored):
    arguments = "name='own', version='1', packages=find_packages(), package_data={'': ['*.bin']}"
    setup = f"from setuptools import find_packages, setup\nsetup({arguments})"
    commit(git, folder, {"setup.py": setup, ".gitignore": "data/\n*.bin\n*.so\n.env\n", **tracked})
    return write_files(folder, ignored)


def test_what_git_ignores_in_a_package_is_installed_as_under_pip(env, git, tmp_path):
    ignored = {"own/data/__init__.py": "", "own/weights.bin": "7", "own/.env": "", "data/__init__.py": ""}
    folder = checkout_of(git, tmp_path / "own", {"own/__init__.py": "from . import data"}, ignored)
    installing.install(env, "--engine", "host", folder)
    (site,) = env.glob("lib/*/site-packages")
    assert {path.name for path in (site / "own").iterdir()} - {"__pycache__"} == {"__init__.py", "data", "weights.bin"}
    assert not (site / "data").exists()


def test_an_editable_install_is_proved_with_the_old_library_that_python_would_take(env, git, tmp_path):
    tracked = {"own/__init__.py": "from . import part", "own/part.py": ""}
    folder = checkout_of(git, tmp_path / "own", tracked, {"own/part.abi3.so": "cut short"})
    before = contents(env), contents(folder)
    assert f"{folder}/own/part.abi3.so" in installing.install(env, "--engine", "host", "-e", folder, status=1)["said"]
    assert (contents(env), contents(folder)) == before


def test_what_is_installed_is_replaced_only_if_it_lost_a_part_or_an_upgrade_is_asked_for(env, publish, install):
    publish("tool", package("tool", "1"), package("tool", "2"))
    install("tool==1")
    assert not install("tool", "--no-build-isolation")["changed"]
    assert versions(install("-U", "tool")) == {"tool": "2"}
    assert not install("-U", "tool")["changed"]
    next(env.glob("lib/*/site-packages/tool/__init__.py")).unlink()
    assert install("tool")["changed"]
    assert printed_by(env, "import tool; print(tool.version)") == "2"


@pytest.mark.parametrize("line", ["./{file} ; python_version > '3'", "tool @ file://{folder}/{file}", "-f .\ntool==1"])
@pytest.mark.parametrize("is_a_wheel", [True, False])
def test_a_file_is_held_to_its_hash_however_it_is_named(env, install, tmp_path, line, is_a_wheel):
    pyproject = "[build-system]\nrequires = []\nbuild-backend = 'none'"
    name, content = package("tool", "1") if is_a_wheel else sdist("tool", "1", {"pyproject.toml": pyproject})
    (tmp_path / name).write_bytes(content)
    line, before = line.format(file=name, folder=tmp_path), contents(env)
    write_files(tmp_path, {"right.txt": f"{line} --hash=sha256:{hashlib.sha256(content).hexdigest()}"})
    write_files(tmp_path, {"wrong.txt": f"{line} --hash=sha256:{'0' * 64}"})
    assert "does not have the hash" in install("--no-index", "-r", "wrong.txt", cwd=tmp_path, status=1)["said"]
    assert contents(env) == before
    only_plans = [] if is_a_wheel else ["--dry-run"]
    assert versions(install("--no-index", "-r", "right.txt", *only_plans, cwd=tmp_path)) == {"tool": "1"}
