"""Architectures, the shipped index, and paths as a container sees them."""

import pytest

from knowngood.binary.archs import GpuTarget, gpus_that_run
from knowngood.binary.view import View
from knowngood.data.symbol_index import SHIPPED, load_index


@pytest.mark.parametrize(
    ("target", "gpus"),
    [
        ("sm_86", ["8.6", "8.9"]),
        ("sm_90a", ["9.0"]),
        ("compute_90a", ["9.0"]),
        ("compute_100f", ["10.0", "10.3"]),
        ("compute_110", ["11.0", "12.0", "12.1"]),
    ],
)
def test_which_gpus_run_a_target(target, gpus):
    assert gpus_that_run([GpuTarget.parse(target)]) == gpus


def test_the_shipped_index_is_small_and_whole():
    assert sum(path.stat().st_size for path in SHIPPED.glob("*.zip")) < 5_000_000
    assert load_index("torch").releases[0] == "1.10.0"
    assert load_index("torch").exported_by("_ZN3c104cuda9SetDeviceEi") == [
        "2.1.0",
        "2.1.1",
        "2.1.2",
        "2.2.0",
        "2.2.1",
        "2.2.2",
    ]
    assert load_index("cudart").exported_by("cudaOccupancyMaxActiveClusters")[0] == "11.8"


def test_a_view_follows_links_as_the_container_would(tmp_path):
    for name in ("root/lib64", "layer/lib"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "layer/lib/liba.so.1").touch()
    (tmp_path / "root/lib64/liba.so").symlink_to("/opt/layer/lib/liba.so.1")
    (tmp_path / "root/lib64/loop").symlink_to("loop")
    view = View({"/": tmp_path / "root", "/opt/layer": tmp_path / "layer"})
    assert view.file("/opt/layer/../../lib64/liba.so") == tmp_path / "layer/lib/liba.so.1"
    assert view.file("/lib64/loop") is None
    assert view.file("/etc/passwd") is None
