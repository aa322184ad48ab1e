"""Telling an import that fails only for lack of NVIDIA's driver from one that would fail anywhere.

Its error seldom says so: a package may swallow the loader's complaint, and fail later on what is then missing.
"""

import contextlib
from pathlib import Path

from knowngood.environment.environment import Environment
from knowngood.layers import stub_driver
from knowngood.layers.provision import Addresses, Provisioner
from knowngood.plan.machine_lock import machine_layer
from knowngood.progress import Progress


def lacks_the_driver(environment: Environment) -> bool:
    """Whether a library of the environment links against the driver, and this machine has none."""
    return any(status.checked and status.checked.examined.lacks_the_driver for status in environment.packages)


def stubs_in(folder: Path, progress: Progress) -> Path:
    """Raises UnavailableError if they are not in the cache, and can't be downloaded."""
    spec = machine_layer("stub driver", stub_driver.pin, progress)
    with contextlib.ExitStack() as stack:
        layer = Provisioner(Addresses(), progress).hold({"conda": spec}, stack)["conda"]
        return stub_driver.copy_stubs(layer, folder)
