"""These tests need no Docker, network or compiler, and are cut off from all three."""

from pathlib import Path

import pytest

_NOWHERE = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def cut_off(monkeypatch, tmp_path_factory):
    empty = tmp_path_factory.mktemp("empty")
    monkeypatch.setenv("KNOWNGOOD_CACHE", str(empty))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{empty}/none.sock")
    monkeypatch.setenv("UV_DEFAULT_INDEX", _NOWHERE)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", _NOWHERE)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.reaches_dependencies)
