"""When a failed check during `install` says nothing of the package."""

import pytest

from knowngood.causes import Cause
from knowngood.finding import Finding
from knowngood.install.verdicts import module_that_the_check_lacks
from knowngood.model import CellResult, Check
from knowngood.verdicts import Verdict


@pytest.mark.parametrize(
    ("error", "launched", "lacks"),
    [
        ("ModuleNotFoundError: No module named 'tqdm'", 0, "tqdm"),
        ("ModuleNotFoundError: No module named 'tqdm'", 3, None),  # other tests ran, and may have failed too
        ("ModuleNotFoundError: No module named 'ops.layers'", 0, None),
        ("ModuleNotFoundError: No module named '_kernels'", 0, None),
        ("ModuleNotFoundError: No module named 'torch._six'", 0, None),
        ("AssertionError", 0, None),
    ],
)
def test_only_another_packages_missing_module_excuses_it(error, launched, lacks):
    result = CellResult(
        id="ops",
        axes={},
        verdict=Verdict.KERNEL_FAILED,
        findings=[Finding.of(Cause.TEST_FAILED, "pytest: the test failed", f"tests.test_camera: {error}")],
        checks=[Check(name="pytest", status="failed", kernels_launched=launched)],
    )
    assert module_that_the_check_lacks(result, ["ops/__init__.py", "_kernels.abi3.so"]) == lacks
