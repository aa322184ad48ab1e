"""The command line on a machine where no container engine is installed, and none is named."""

import os
import subprocess
import sys

_WITHOUT_SOCKETS = """
import runpy
from knowngood.fetch import containers
containers._sockets = list
runpy.run_module("knowngood", run_name="__main__")
"""
WITHOUT_DOCKER = (sys.executable, "-c", _WITHOUT_SOCKETS)
NO_NETWORK = ("unshare", "--map-root-user", "--net")
_AS_ADMINISTRATORS_DO = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
NO_NAMESPACES = ("unshare", "--map-root-user", "sh", "-ec", _AS_ADMINISTRATORS_DO, "-")


def without_containers(folder, *arguments, env=None, under=()):
    """`under` starts the command."""
    unnamed = {"DOCKER_HOST": "", "CONTAINER_HOST": "", "DOCKER_CONTEXT": "", "DOCKER_CONFIG": os.devnull}
    argv = [*under, *WITHOUT_DOCKER, *arguments]
    env = os.environ | unnamed | (env or {})
    return subprocess.run(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def without_engine(project, *arguments, env=None):
    """Nor can a sandbox be made."""
    return without_containers(project.folder, *arguments, env=env, under=NO_NAMESPACES)
