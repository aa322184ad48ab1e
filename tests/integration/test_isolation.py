"""Every engine that isolates is held to the same promises, for root and for an ordinary user."""

import contextlib
import ctypes
import json
import os
import random
import secrets
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import uv
from support import daemons
from support.project import NOT_FOR_ONE_KERNEL, ONE_LIBRARY, ROOT, Project
from support.waiting import processes_running, wait_until

from knowngood.fetch.settings import client_environment

USER = 54321
SECRET = secrets.token_hex(8)  # every process of the machine is searched for it, and other tests run meanwhile
ADD_KEY, KEYCTL, SESSION = 248, 250, -3
SYSCALL = "python3 -c 'import ctypes, sys; sys.exit(ctypes.CDLL(None).syscall({}) < 0)'"


@dataclass
class Account:
    engine: str
    folder: Path
    python: str = sys.executable
    env: dict = field(default_factory=lambda: dict(os.environ))
    ids: dict = field(default_factory=dict)

    def start(self, project, *arguments):
        if self.ids:
            subprocess.run(["chown", "-hR", f"{USER}:{USER}", self.folder], check=True)
        argv = [self.python, "-m", "knowngood", "run", "--json", *arguments]
        env = self.env | {"OF_THE_CALLER": SECRET}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(argv, cwd=project.folder, env=env, **pipes, **self.ids)


@pytest.fixture(scope="module")
def home(layers):
    daemons.require_root_and()
    with daemons.short_folder() as home:
        # This user can't read root's files, so it gets a Python and a knowngood of its own.
        shutil.copytree(layers["base"] / "opt/knowngood/base", home / "python", symlinks=True)
        install = [uv.find_uv_bin(), "pip", "install", "-q", "--link-mode", "copy", "--compile-bytecode", ROOT]
        subprocess.run([*install, "--python", home / "python/bin/python3"], env=client_environment(), check=True)
        for role in ("cuda", "compiler"):  # it installs only the base layer, to save a large download
            target = home / "cache/layers" / layers[role].name
            shutil.copytree(layers[role], target, symlinks=True, ignore=NOT_FOR_ONE_KERNEL)
        yield home


@pytest.fixture(
    scope="module", params=["docker", "sandbox", "docker as a user", "podman as a user", "sandbox as a user"]
)
def account(request, tmp_path_factory):
    kind = request.param.split()[0]
    client = request.getfixturevalue("docker_client") if kind == "docker" else None
    if request.param == kind:
        yield Account(kind, tmp_path_factory.mktemp(kind))
        return

    home = request.getfixturevalue("home")
    # Its PATH has no bubblewrap, so knowngood must provide one.
    env = client_environment() | {"HOME": str(home), "KNOWNGOOD_CACHE": f"{home}/cache", "PATH": f"{home}/python/bin"}
    groups = [os.stat(client.api._custom_adapter.socket_path).st_gid] if client else []
    with contextlib.ExitStack() as stack:
        if kind == "podman":
            daemons.require_root_and("podman", "newuidmap")
            folder = stack.enter_context(daemons.short_folder())
            env["DOCKER_HOST"] = stack.enter_context(daemons.podman_service(folder, rootless_user=USER))
        ids = {"user": USER, "group": USER, "extra_groups": groups}
        yield Account("sandbox" if kind == "sandbox" else "docker", home, f"{home}/python/bin/python3", env, ids)


def project_of(account, script, **build):
    build = {**ONE_LIBRARY, "run": f"{script}\n{ONE_LIBRARY['run']}", **build}
    return Project(account.folder / f"project-{random.randrange(10**9)}").one_kernel(build=build)


def test_a_build_reaches_no_network_file_variable_or_layer(account, server):
    (account.folder / "secret").write_text(SECRET)
    libc = ctypes.CDLL(None)
    assert libc.syscall(KEYCTL, 1, None) > 0  # a session keyring of its own, with a ticket in it
    assert libc.syscall(ADD_KEY, b"user", b"ticket", b"x", ctypes.c_size_t(1), SESSION) > 0
    attempts = {
        "the network": f"python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {server.server_port}))'",
        "a file": f"cat {account.folder}/secret",
        "a variable": "cat /proc/[0-9]*/environ | grep OF_THE_CALLE[R]",
        "a process": "cat /proc/[0-9]*/cmdline | grep -a 'knowngood.run.--jso[n]'",
        "the compiler": "touch /opt/knowngood/compiler/planted",
        "the toolkit": "touch $CUDA_HOME/include/planted",
        "the probes": "touch /opt/knowngood/probes/planted",
        "the root": "touch /planted || touch /lib64/planted || touch /usr/bin/planted",
        "capabilities": "grep -v ':.0*$' /proc/self/status | grep CapEff",
        "the keyring": SYSCALL.format(f'{KEYCTL}, 10, {SESSION}, b"user", b"ticket", 0'),
        "its own folders": "touch /tmp/a /dev/shm/a $HOME/a && " + SYSCALL.format("39"),
    }
    script = "\n".join(f"if {command}; then echo REACHED {name}; fi" for name, command in attempts.items())
    project = project_of(account, script)
    # An ordinary user names no engine, and must get the one that there is.
    output, errors = account.start(project, *([] if account.ids else ["--engine", account.engine])).communicate()

    (cell,) = json.loads(output or pytest.fail(errors))["cells"]
    assert (cell["verdict"], cell["engine"]) == ("loads", account.engine)
    log = project.stored(cell, "build.log").read_text()
    assert [line for line in log.splitlines() if line.startswith("REACHED")] == ["REACHED its own folders"]
    owners = {path.lstat().st_uid for path in account.folder.rglob("*")}
    assert owners == {account.ids.get("user", os.getuid())}


def test_nothing_outlives_a_run_and_no_command_line_shows_a_secret(account):
    nap = f"sleep 600.{random.randrange(10**9)}"
    leaves_its_group = "python3 -c 'import os; os.fork() and exit(); os.setsid(); os.system(\"exec $NAP\")'"
    project = project_of(account, f"{leaves_its_group}; $NAP", env={"NAP": nap, "LICENCE": SECRET})
    run = account.start(project, "--engine", account.engine)
    wait_until(lambda: len(processes_running(nap)) == 2 or run.poll() is not None)
    assert not processes_running(SECRET)

    # A daemon's container waits for the next run to remove it. A sandbox has no such excuse.
    run.kill() if account.engine == "sandbox" else run.terminate()
    assert run.wait() in (-9, 130), run.communicate()
    wait_until(lambda: not processes_running(nap), 20)
