import contextlib
import json

import pytest
import yaml
from support import servers
from support.extensions import Env, Extensions
from support.indexes import torch_wheel
from support.no_engine import WITHOUT_DOCKER
from support.project import WITH_TORCH, installed_layers, knowngood

from knowngood.errors import UnavailableError
from knowngood.fetch import containers, http
from knowngood.fetch.index import find_file
from knowngood.plan.dependencies import pin
from knowngood.progress import Progress
from knowngood.run.isolation import open_sandbox


@pytest.fixture(scope="session")
def _has_sandbox():
    with contextlib.suppress(UnavailableError), contextlib.ExitStack() as stack:
        open_sandbox(stack, Progress())
        return True
    return False


@pytest.fixture(autouse=True)
def _docker_only_on_request(request, monkeypatch, _has_sandbox):
    """A small cell's containers cost more than its build. So cells run in the sandbox unless a test asks for Docker."""
    parameters = request.node.callspec.params.values() if hasattr(request.node, "callspec") else ()
    if _has_sandbox and "docker_client" not in request.fixturenames and "docker" not in parameters:
        monkeypatch.setattr("support.project.COMMAND", WITHOUT_DOCKER)
        monkeypatch.setattr(containers, "_sockets", list)


@pytest.fixture
def isolating_engine(request, _has_sandbox):
    """For a stranger's source, which is never built on the host."""
    if not _has_sandbox:
        request.getfixturevalue("docker_client")


@pytest.fixture
def index(server):
    """The variables that make the server the default index. It is PyTorch's too, under /whl."""
    for name in ("numpy", "setuptools", "wheel", "packaging"):
        server.serve_project("/simple", name, dict([servers.wheel(name, "1.0")]))
    releases = ["2.6.0", "2.7.0", "2.7.1", "2.9.1", "2.10.0", "2.12.0rc1"]
    server.serve_project("/simple", "torch", dict(map(torch_wheel, releases)))
    server.serve_torch_index(dict(map(torch_wheel, ["2.6.0+cu118", "2.7.1+cu118", "2.7.1+cu128", "2.7.1+cpu"])))
    return {"UV_DEFAULT_INDEX": f"{server.url}/simple"}


@pytest.fixture
def fresh(project):
    """A project whose lock knows nothing of torch."""
    lock = yaml.safe_load(project.lock.read_text())
    lock["profiles"]["seed"] = {
        question: answer for question, answer in lock["profiles"]["seed"].items() if "torch" not in question
    }
    project.lock.write_text(yaml.safe_dump(lock))
    return project.write({"setup.py": "from torch.utils.cpp_extension import BuildExtension"})


@pytest.fixture(scope="session")
def torch_layers(tmp_path_factory):
    return installed_layers(tmp_path_factory.mktemp("layers"), **WITH_TORCH)


@pytest.fixture
def extensions(torch_layers, tmp_path_factory):
    return Extensions(torch_layers, tmp_path_factory.mktemp("extensions"))


@pytest.fixture
def own_index(server, tmp_path):
    """The variables that leave every client the server alone, and knowngood an empty cache."""
    address = f"{server.url}/simple"
    places = {"UV_DEFAULT_INDEX": address, "PIP_INDEX_URL": address, "PIP_FIND_LINKS": "", "PIP_EXTRA_INDEX_URL": ""}
    return places | {"KNOWNGOOD_CACHE": str(tmp_path / "cache"), "UV_NO_CACHE": "1", "PIP_NO_CACHE_DIR": "1"}


@pytest.fixture(scope="session")
def build_tools(tmp_path_factory):
    """The real wheels of what builds a wheel."""
    tools, path = {}, tmp_path_factory.mktemp("tools") / "wheel"
    for wheel in pin(["setuptools", "wheel"], "3.12", {}).packages:
        http.download(find_file(wheel.name, wheel.file).url, path, wheel.sha256)
        tools[wheel.name] = {wheel.file: path.read_bytes()}
    return tools


@pytest.fixture
def venv(torch_layers, tmp_path):
    return Env(torch_layers, tmp_path / "an env")


@pytest.fixture
def check_env(own_index, server):
    """The JSON of `check --env`, with an index that has three releases of torch."""
    server.serve_project("/simple", "torch", dict(map(torch_wheel, ["2.2.2", "2.7.1", "2.8.0"])))

    def run(env, *arguments, status=1, **variables):
        done = knowngood("check", "--env", env.folder, "--json", *arguments, env=own_index | variables, status=status)
        return json.loads(done.stdout)

    return run
