"""Container engines of the tests' own, beside the machine's."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from support.skipping import skip_unless_ci
from support.waiting import processes_running, wait_until

_ONLY_LOOPBACK = """
[[registry]]
location = "127.0.0.1"
insecure = true

[[registry]]
location = "docker.io"
blocked = true
"""


def require_root_and(*programs):
    if os.getuid() != 0:
        skip_unless_ci("this test needs root")
    for program in programs:
        if not shutil.which(program):
            skip_unless_ci(f"this test needs {program}")


@contextlib.contextmanager
def short_folder():
    """A socket's path has room for 108 characters, which pytest's folders can pass."""
    with tempfile.TemporaryDirectory(prefix="kg", dir="/tmp", ignore_cleanup_errors=True) as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@contextlib.contextmanager
def _serving(argv, folder, **options):
    socket, log = folder / "engine.sock", folder / "engine.log"
    with log.open("wb") as output, subprocess.Popen(argv, stdout=output, stderr=output, **options) as daemon:
        try:
            wait_until(lambda: socket.exists() or daemon.poll() is not None)
            assert daemon.poll() is None, log.read_text()
            yield f"unix://{socket}"
        finally:
            daemon.terminate()
            # Rootless Podman leaves a child, and a process that keeps its namespace.
            pause = folder / "tmp/pause.pid"
            for pid in [*processes_running(f"unix://{socket}"), *([int(pause.read_text())] if pause.exists() else [])]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def docker_daemon(folder, settings, first_on_path):
    """In namespaces of its own, so that it leaves the machine's bridge and mounts alone."""
    places = {"data-root": f"{folder}/data", "exec-root": f"{folder}/run", "pidfile": f"{folder}/pid"}
    plain = {"hosts": [f"unix://{folder}/engine.sock"], "bridge": "none", "iptables": False, "storage-driver": "vfs"}
    (folder / "daemon.json").write_text(json.dumps(places | plain | settings))
    argv = ["unshare", "--net", "--mount", "dockerd", "--config-file", folder / "daemon.json"]
    return _serving(argv, folder, env={**os.environ, "PATH": f"{first_on_path}:{os.environ['PATH']}"})


def _as_new_user(folder, user):
    """A command's prefix. Only that command sees the account, with the range of ids that `useradd` would give it."""
    accounts = f"{Path('/etc/passwd').read_text()}stranger:x:{user}:{user}::{folder}:/bin/sh\n"
    script = []
    for name, text in {"passwd": accounts, **dict.fromkeys(("subuid", "subgid"), "stranger:900000:65536\n")}.items():
        (folder / name).write_text(text)
        script.append(f"mount --bind {folder}/{name} /etc/{name}")
    os.chown(folder, user, user)
    script.append(f'exec setpriv --reuid={user} --regid={user} --clear-groups "$@"')
    return ["unshare", "--mount", "sh", "-ec", "; ".join(script), "-"]


def podman_service(folder, rootless_user=None):
    (folder / "registries.conf").write_text(_ONLY_LOOPBACK)
    # Podman asks for the highest limits, which a sandboxed root may not set.
    (folder / "containers.conf").write_text('[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n')
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "CONTAINERS_CONF": f"{folder}/containers.conf"}
    env["CONTAINERS_REGISTRIES_CONF"] = f"{folder}/registries.conf"
    places = ["--root", folder / "data", "--runroot", folder / "run", "--tmpdir", folder / "tmp"]
    options_for_any_machine = ["--storage-driver=vfs", "--runtime=runc"]  # crun refuses mixed cgroups
    argv = [
        "podman",
        *places,
        *options_for_any_machine,
        "system",
        "service",
        "--time=0",
        f"unix://{folder}/engine.sock",
    ]
    prefix = _as_new_user(folder, rootless_user) if rootless_user else []
    return _serving([*prefix, *argv], folder, env=env, cwd=folder)
