import pytest
import yaml
from support import servers
from support.indexes import torch_wheel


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
