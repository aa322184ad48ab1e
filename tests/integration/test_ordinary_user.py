"""Container cells for a user who is not root: through Docker's daemon, and through rootless Podman."""

import os
import shutil
import subprocess

import pytest
import uv
from support import daemons
from support.project import NOT_FOR_ONE_KERNEL, ROOT, Project

from knowngood.fetch.settings import client_environment

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="the other tests run as an ordinary user already")
USER = 54321
AS_USER = {"user": USER, "group": USER}


@pytest.fixture(scope="module")
def home(layers):
    with daemons.short_folder() as home:
        # This user can't read root's files, so it gets a Python and a knowngood of its own.
        shutil.copytree(layers["base"] / "opt/knowngood/base", home / "python", symlinks=True)
        install = [uv.find_uv_bin(), "pip", "install", "-q", "--link-mode", "copy", ROOT]
        subprocess.run([*install, "--python", home / "python/bin/python3"], env=client_environment(), check=True)
        for role in ("cuda", "compiler"):  # it installs only the base layer, to save a large download
            target = home / "cache/layers" / layers[role].name
            shutil.copytree(layers[role], target, symlinks=True, ignore=NOT_FOR_ONE_KERNEL)
        yield home


def run_a_cell(home, name, groups=(), **variables):
    """Gives the owners of all that it left."""
    project = Project(home / name).one_kernel()
    subprocess.run(["chown", "-hR", f"{USER}:{USER}", home], check=True)
    env = client_environment() | {"HOME": str(home), "KNOWNGOOD_CACHE": f"{home}/cache", **variables}
    argv = [home / "python/bin/python3", "-m", "knowngood", "run", "--engine", "docker"]
    done = subprocess.run(
        argv, cwd=project.folder, env=env, capture_output=True, text=True, extra_groups=groups, **AS_USER
    )
    assert "1 cell: 1 loads" in done.stdout, done.stderr
    return {path.lstat().st_uid for path in home.rglob("*")}


def test_through_dockers_daemon(docker_client, home):
    socket_group = os.stat(docker_client.api._custom_adapter.socket_path).st_gid
    assert run_a_cell(home, "docker", [socket_group]) == {USER}


def test_through_rootless_podman(home):
    daemons.require_root_and("podman", "newuidmap")
    with daemons.short_folder() as folder, daemons.podman_service(folder, rootless_user=USER) as address:
        assert run_a_cell(home, "podman", DOCKER_HOST=address) == {USER}
