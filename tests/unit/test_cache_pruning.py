"""Space comes back when a layer goes, however uv lays out its own cache."""

import os
import sys
from pathlib import Path

from support import servers

from knowngood.fetch import uv
from knowngood.fetch.settings import Indexes
from knowngood.layers import cache
from knowngood.model import Package

SIZE = 3_000_000


def test_a_removed_layers_wheels_leave_the_cache_and_those_of_another_layer_stay(server, tmp_path, monkeypatch):
    monkeypatch.setenv("KNOWNGOOD_CACHE", str(tmp_path))
    client = uv.Uv(indexes=Indexes(default=f"{server.url}/simple"))

    def install(name, layer):
        package = Package(name=name, version="1", file="", sha256="")
        client.install([package], cache.layer_path(layer), Path(sys.executable), {}, lambda _: None)

    for name in ("going", "staying"):
        files = {f"{name}/_C.so": os.urandom(SIZE), f"{name}/shared.h": "both have this\n" * 1000}
        server.serve_project("/simple", name, dict([servers.wheel(name, "1", files)]))
        install(name, name)
    cache.remove_layer("going")
    cache.remove_unlinked_downloads()
    assert SIZE < cache.disk_usage(tmp_path) < 1.5 * SIZE

    server.bytes_sent = 0
    install("staying", "again")
    assert server.bytes_sent < SIZE
    install("going", "back")
    assert (cache.layer_path("back") / "going/_C.so").stat().st_size == SIZE
