"""The command line in a fork of a Python that has imported it. Imports are most of the work of a small command."""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from knowngood import own_output
from knowngood.cli.main import COMMANDS, main
from knowngood.fetch import containers

_LIBRARIES = ["chardet", "docker", "jinja2", "pypi_simple", "requests", "rich.console", "tabulate", "yaml"]
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([*(f"knowngood.cli.{name}" for name in COMMANDS), *_LIBRARIES])

_READ_AS_PYTHON_STARTS = ("PYTHONPATH", "PYTHONUTF8", "PYTHONIOENCODING", "LD_LIBRARY_PATH", "LC_ALL", "LANG", "TZ")
_STARTED_WITH = {name: os.environ.get(name) for name in _READ_AS_PYTHON_STARTS}


def can_fork(env):
    return all(env.get(name) == value for name, value in _STARTED_WITH.items())


def run_forked(arguments, cwd, env, stdin, sees_docker):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(stdin)
        fork = _FORKS.Process(target=_command, args=(arguments, cwd, env, streams, sees_docker))
        fork.start()
        fork.join()
        return subprocess.CompletedProcess(arguments, fork.exitcode, streams[1].read_text(), streams[2].read_text())


def _command(arguments, cwd, env, streams, sees_docker):
    for number, path in enumerate(streams):
        opened = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        os.dup2(opened, number)
        os.close(opened)
    sys.stdin = os.fdopen(0)
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(env)
    own_output._STARTED = time.time()  # set on import, which here was long before this command
    if not sees_docker:
        containers._sockets = list
    try:
        sys.exit(main(arguments))
    finally:
        atexit._run_exitfuncs()  # a fork ends without them
