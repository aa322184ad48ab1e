import contextlib
import os
import shutil
import signal
import threading

import pytest
from hypothesis import settings
from support import debian_cuda, servers
from support.project import Project, installed_layers
from support.skipping import skip_unless_ci

from knowngood import platforms
from knowngood.errors import UnavailableError
from knowngood.fetch import containers
from knowngood.files import cache_lock

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tests reach the package registries and servers on loopback, and nothing else.
for setting in ("TORCH_INDEX", "CUTLASS_REPOSITORY", "CUDA_IMAGES", "CUDA_ARCHIVE", "WHEEL_SOURCES"):
    os.environ[f"KNOWNGOOD_{setting}"] = "none"
os.environ["UV_PYTHON_DOWNLOADS"] = "never"
os.environ.pop(
    "UV_PROJECT_ENVIRONMENT", None
)  # nox sets it, and a test's `uv run` would then replace nox's environment
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, every command that we start would ignore it too
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # else each of hundreds of commands compiles the package again
for role in ("AUTHOR", "COMMITTER"):
    os.environ.update({f"GIT_{role}_NAME": "tests", f"GIT_{role}_EMAIL": "tests@example.invalid"})


@pytest.fixture(autouse=True)
def _for_this_machine():
    """A command that a test runs in its own process may have chosen another platform."""
    yield
    platforms.judge_for(platforms.HOST.name)


@pytest.fixture
def new_pythons(monkeypatch):
    """Each command starts a Python of its own. Forks share their imports, and the order of their sets."""
    monkeypatch.setattr("support.project.FORKING", False)


@pytest.fixture(scope="session")
def docker_client():
    try:
        return containers.connect()
    except UnavailableError as error:
        skip_unless_ci(error.message)


@pytest.fixture(params=["docker", "sandbox", "host"])
def engine(request):
    if request.param == "docker":
        request.getfixturevalue("docker_client")
    return request.param


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def layers(tmp_path_factory):
    """The real compiler, toolkit and base tools, so that no test needs them on the machine."""
    return installed_layers(tmp_path_factory.mktemp("layers"), cuda="12.6", compiler="gcc-12")


@pytest.fixture(scope="session")
def git(request):
    if not shutil.which("git"):
        os.environ["PATH"] += f":{request.getfixturevalue('layers')['base']}/opt/knowngood/base/bin"
    from knowngood.fetch.git import git

    return lambda folder, *arguments: git("-c", "protocol.file.allow=always", *arguments, cwd=folder).strip()


@pytest.fixture(scope="session")
def cuda_11():
    if not debian_cuda.is_possible():
        skip_unless_ci("nvcc 11.8 comes from Debian bookworm's packages, and this is another system")
    return debian_cuda.toolkit()


@pytest.fixture(scope="session")
def cuda_11_image(docker_client, cuda_11):
    with cache_lock("test-image"):
        debian_cuda.make_image(cuda_11, "knowngood-test/cuda")
    return f"knowngood-test/cuda:{debian_cuda.TAG}"


def _serving():
    with contextlib.closing(servers.Server()) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running


@pytest.fixture
def server():
    yield from _serving()


@pytest.fixture
def private():
    """A second server."""
    yield from _serving()
