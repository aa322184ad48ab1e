"""A cluster: no Docker, maybe no user namespaces, a shared file system that is purged, and nodes with no network."""

import json
import os
import subprocess
import sys
import time
import uuid

import pytest
from support import daemons, installing, servers
from support.installing import module, plain_env, printed_by, sdist, setup_py
from support.no_engine import NO_NAMESPACES, NO_NETWORK, without_containers
from support.project import FIXTURES, ONE_LIBRARY, knowngood
from support.waiting import wait_until

from knowngood import nodes
from knowngood.engines.protocol import Command, Mount
from knowngood.engines.sandbox import SandboxEngine
from knowngood.errors import UnavailableError
from knowngood.files import write_script
from knowngood.layers import cache


def said(done):
    return " ".join(done.stderr.split())


def test_without_user_namespaces_doctor_says_so_and_install_works_as_pip_does(project, server, own_index, tmp_path):
    done = without_containers(project.one_kernel().folder, "doctor", "--json", under=NO_NAMESPACES)
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert "user namespaces are off" in checks["sandbox"]["detail"]
    assert (checks["sandbox"]["ok"], checks["cell"]["detail"]) == (False, "an empty cell ran on this machine")

    named = without_containers(project.folder, "run", "--engine", "sandbox", under=NO_NAMESPACES)
    assert (named.returncode, "user namespaces are off" in said(named)) == (3, True)

    code = f"import os\nif os.path.isdir({str(project.folder)!r}): open({str(tmp_path / 'ran')!r}, 'w')"
    server.serve_project("/simple", "demo", dict([servers.wheel("demo", "1", {"demo/__init__.py": code})]))
    index = {"UV_DEFAULT_INDEX": own_index["UV_DEFAULT_INDEX"]}
    for under, is_isolated in (((), True), (NO_NAMESPACES, False)):
        env = plain_env(tmp_path / f"env-{is_isolated}")
        done = without_containers(tmp_path, "install", "--env", env, "demo", env=index, under=under)
        assert (done.returncode, "with your rights" in said(done)) == (0, not is_isolated), done.stderr
        assert (tmp_path / "ran").exists() != is_isolated


def test_a_sandbox_that_does_not_start_is_no_failed_build(layers, tmp_path):
    daemons.require_root_and("bwrap")
    engine, log = SandboxEngine("/usr/bin/bwrap"), tmp_path / "log"
    assert engine.run(Command(["/bin/false"], {}, "/", [], layers["base"]), log, 60).status == 1
    with pytest.raises(UnavailableError, match=r"did not start: .*gone"):
        engine.run(Command(["/bin/false"], {}, "/", [Mount(tmp_path / "gone", "/work")], layers["base"]), log, 60)


def test_the_sandbox_hands_on_the_driver_its_devices_and_the_choice_of_gpus(project, layers, tmp_path):
    daemons.require_root_and("unshare")
    driver, (compiler,) = tmp_path / "driver", layers["compiler"].glob("bin/*-linux-gnu-gcc")
    write_script(driver / "nvidia-smi", "#!/bin/sh\necho the table of nvidia-smi\n")
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", driver / "libcuda.so.580.65.06"]
    subprocess.run([compiler, FIXTURES / "driver/driver.c", *options], check=True)
    (driver / "libcuda.so.1").symlink_to("libcuda.so.580.65.06")
    for name in ("libnvidia-ptxjitcompiler.so.1", "libcudart.so.12"):
        (driver / name).touch()
    # A /dev of its own, in which /dev/zero plays the GPU.
    devices = f"mkdir {tmp_path}/dev; mount -t tmpfs none {tmp_path}/dev; cp -a /dev/null /dev/zero /dev/full "
    devices += f"/dev/random /dev/urandom /dev/tty {tmp_path}/dev; cp -a /dev/zero {tmp_path}/dev/nvidia3; "
    under = ["unshare", "--mount", "sh", "-ec", f'{devices} mount --bind {tmp_path}/dev /dev; exec "$@"', "-"]

    test = "nvidia-smi; echo GPUs $CUDA_VISIBLE_DEVICES; head -c 1 /dev/nvidia3 | od -An -tx1; ls /usr/lib64"
    build = {**ONE_LIBRARY, "run": f"test ! -e /dev/nvidia3; {ONE_LIBRARY['run']}"}
    project.one_kernel(build=build, test={"run": test, "audit": 0})
    env = {"LD_LIBRARY_PATH": str(driver), "PATH": f"{driver}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "3"}
    done = without_containers(project.folder, "run", "--json", env=env, under=under)

    (cell,) = json.loads(done.stdout or pytest.fail(done.stderr))["cells"]
    assert (cell["engine"], cell["gpu"]["name"]) == ("sandbox", "Stand-in GPU")
    log = project.stored(cell, "kernels.log").read_text()
    assert "the table of nvidia-smi\nGPUs 3\n 00\n" in log
    assert ("libnvidia-ptxjitcompiler" in log, "libcudart" in log) == (True, False)


def test_a_login_node_downloads_all_that_an_install_with_no_network_needs(venv, server, build_tools, tmp_path):
    unseen = uuid.uuid4().int % 10**9  # so that no earlier run has left these in the cache
    files = {"setup.py": setup_py("toy", "toy", arguments='install_requires=["helper", "plain"]')}
    files["k.cu"] = f"{module('toy')}// {unseen}"
    plain = {"setup.py": "from setuptools import setup\nsetup(name='plain', version='1')", "plain.py": f"# {unseen}"}
    published = {
        "toy": dict([sdist("toy", "1.0", files)]),
        "plain": dict([sdist("plain", "1", plain)]),
        "helper": dict([servers.wheel("helper", str(unseen), {"helper/__init__.py": ""})]),
        **build_tools,
    }
    for name, its_files in published.items():
        server.serve_project("/simple", name, its_files)
    index, arguments = {"UV_DEFAULT_INDEX": f"{server.url}/simple"}, ["install", "--env", venv.folder, "toy"]
    before = installing.contents(venv.folder / "bin"), sorted(os.listdir(venv.site))

    too_early = without_containers(tmp_path, *arguments, "--offline", env=index, under=NO_NETWORK)
    assert (too_early.returncode, "--download-only" in said(too_early)) == (3, True), too_early.stderr
    downloaded = knowngood(*arguments, "--download-only", env=index)
    assert (installing.contents(venv.folder / "bin"), sorted(os.listdir(venv.site))) == before
    assert "k.cu" not in downloaded.stderr

    done = without_containers(tmp_path, *arguments, "--offline", "--json", env=index, under=NO_NETWORK)
    assert done.returncode == 0, done.stderr
    toy = json.loads(done.stdout)["packages"][-1]
    assert (toy["name"], toy["verdict"], toy["reused"]) == ("toy", "loads", False)
    assert printed_by(venv.folder, "import torch, toy, helper, plain; print('there')") == "there"


def test_it_also_downloads_what_only_a_cells_build_tells_of(project, server, build_tools):
    version = str(uuid.uuid4().int % 10**9)
    for name, files in {"helper": dict([servers.wheel("helper", version, {"helper.py": ""})]), **build_tools}.items():
        server.serve_project("/simple", name, files)
    setup = "from setuptools import setup\nsetup(name='toy', install_requires=[''.join(reversed('repleh'))])"
    project.write({"setup.py": setup, "toy.py": "import helper"})
    project.configure(matrix={"cuda": "12.6", "compiler": "gcc-12", "python": "3.12"})
    index = {"UV_DEFAULT_INDEX": f"{server.url}/simple"}
    project.command("run", "--download-only", env=index)
    assert not (project.folder / "reports").exists()

    done = without_containers(project.folder, "run", "--offline", "--json", env=index, under=NO_NETWORK)
    (cell,) = json.loads(done.stdout or pytest.fail(done.stderr))["cells"]
    assert cell["verdict"] == "build-failed"  # it has no kernel, which only a whole build shows
    assert f"needs helper {version}" in " ".join(cell["notes"])


@pytest.mark.parametrize("link", ["/files/a.whl?signature=Zq7xW2pLm9Kd", "http://me:Zq7xW2pLm9Kd@127.0.0.1/a.whl"])
def test_no_secret_of_an_index_is_kept_for_later(server, own_index, tmp_path, link):
    server.serve("/simple/demo/", f'<a href="{link}">demo-1-py3-none-any.whl</a>'.encode(), "text/html")
    done = knowngood(
        "install", "--env", plain_env(tmp_path / "env"), "demo", "--download-only", env=own_index, status=2
    )
    assert "hold a secret" in said(done)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and b"Zq7x" in path.read_bytes()]


def test_a_layer_that_a_purge_has_thinned_is_installed_again(tmp_path, monkeypatch):
    monkeypatch.setenv("KNOWNGOOD_CACHE", str(tmp_path))

    def make(folder):
        for name in ("often.h", "seldom.h"):
            (folder / name).touch()

    layer = cache.ensure_layer("cuda-1-0123456789ab", make)
    (layer / "seldom.h").unlink()
    days_later = time.time() + 2 * 86400
    monkeypatch.setattr(time, "time", lambda: days_later)
    assert (cache.ensure_layer(layer.name, make) / "seldom.h").exists()


def test_a_wheel_that_a_purge_has_thinned_in_the_cache_goes_in_whole(server, own_index, tmp_path):
    files = {"demo/__init__.py": "", "demo/seldom.py": "print('there')"}
    server.serve_project("/simple", "demo", dict([servers.wheel("demo", "1", files)]))
    installing.install(plain_env(tmp_path / "first"), "demo", "--engine", "host", variables=own_index)
    (cached,) = (tmp_path / "cache").rglob("seldom.py")
    cached.unlink()
    installing.install(plain_env(tmp_path / "second"), "demo", "--engine", "host", variables=own_index)
    assert printed_by(tmp_path / "second", "import demo.seldom") == "there"


@pytest.fixture
def on_node(tmp_path):
    """Starts Python code on a node. Each has a name and a FUSE mount of its own, so flock holds only within it."""
    daemons.require_root_and("bindfs", "unshare")
    (tmp_path / "server").mkdir()
    options = "entry_timeout=0,attr_timeout=0,negative_timeout=0"
    started = []

    def start(node, code):
        mount = tmp_path / node
        if not mount.exists():
            mount.mkdir()
            subprocess.run(["bindfs", "-o", options, tmp_path / "server", mount], check=True)
        imports = "import socket, sys, time; from knowngood.files import *; from knowngood.run.cache_cleanup import *"
        argv = ["unshare", "--uts", sys.executable, "-uc", f"{imports}; socket.sethostname({node!r})\n{code}"]
        env = os.environ | {"KNOWNGOOD_CACHE": str(mount)}
        started.append(subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
    for mount in filter(os.path.ismount, tmp_path.iterdir()):
        subprocess.run(["umount", "--lazy", mount], check=True)


def test_nodes_whose_flock_is_local_keep_out_of_each_others_way(on_node, tmp_path):
    counting = """
for _ in range(200):  # the folder of claims comes and goes
    with cache_lock('busy', shared=True): pass
for _ in range(15):
    with cache_lock('counter'):
        counter = cache_root() / 'counter'
        before = counter.read_text() if counter.exists() else ''
        time.sleep(0.02)
        counter.write_text(before + 'x')
"""
    assert [process.wait() for process in [on_node(node, counting) for node in "abb"]] == [0, 0, 0]
    assert (tmp_path / "server/counter").read_text() == "x" * 45

    running = on_node("a", "with live_scratch() as folder: print(folder.name); input()")
    scratch = tmp_path / "server/work" / running.stdout.readline().strip()
    assert (on_node("b", "remove_dead_scratch()").wait(), scratch.exists()) == (0, True)

    running.kill()
    running.wait()
    long_ago = time.time() - 2 * nodes._ABANDONED_AFTER_SECONDS
    for claim in (tmp_path / "server/locks").glob("*.claims/*"):
        os.utime(claim, (long_ago, long_ago))
    on_node("b", "remove_dead_scratch()")
    wait_until(lambda: not scratch.exists(), 60)
