"""Whether an installed package that compiles on first use lacks the atlas's port."""

import pytest
from support.extensions import write_files

from knowngood.environment.distributions import Distribution
from knowngood.environment.import_path import ImportPath
from knowngood.install.atlas_port import lacks_the_atlas_port
from knowngood.results.atlas import Atlas
from knowngood.versions import TorchVersion


@pytest.mark.parametrize(
    ("torch", "files", "lacks"),
    [
        ("2.16.0", {}, True),
        ("2.11.0", {}, False),
        ("2.16.0", {"knowngood.patch": "a patch"}, False),
        ("2.16.0", {"direct_url.json": '{"url": "file:///mine", "dir_info": {}}'}, False),
    ],
)
def test_only_the_published_release_is_replaced_and_only_where_torch_needs_it(tmp_path, torch, files, lacks):
    info = write_files(tmp_path / "rwkv-0.8.32.dist-info", files | {"RECORD": ""})
    installed = Distribution("rwkv", "0.8.32", tmp_path, info, "3.12", ImportPath([]))
    assert lacks_the_atlas_port(installed, TorchVersion(torch), Atlas()) is lacks
