"""The versions that this machine has, for `lookup --here`."""

import contextlib
import json
import sys
from dataclasses import dataclass

from knowngood.errors import UnavailableError
from knowngood.layers import system
from knowngood.messages import Device, Interpreter, decode
from knowngood.process import run_tool
from knowngood.resources import PROBES
from knowngood.versions import CudaVersion, TorchVersion, numbers


@dataclass(frozen=True)
class Here:
    python: Interpreter
    gpu: Device | None
    query: dict[str, str]


def this_gpu() -> Device | None:
    """In a child, since a broken driver can crash whatever loads it."""
    described = json.loads(run_tool([sys.executable, str(PROBES / "gpu.py")]).stdout or "null")
    return decode(Device, described) if described else None


def describe_machine() -> Here:
    python, gpu = system.current_python(), this_gpu()
    query = {"python": python.version}
    with contextlib.suppress(UnavailableError):
        query["cuda"] = system.toolkit().version
    with contextlib.suppress(UnavailableError):
        query["compiler"] = system.compiler().version
    if python.torch:
        cuda = CudaVersion.parse(python.torch_cuda) if python.torch_cuda else None
        query["torch"] = str(TorchVersion.parse(python.torch).built_for(cuda))
    if gpu:
        query["gpu"] = gpu.capability
        if numbers(gpu.driver):
            query["driver"] = gpu.driver
    return Here(python, gpu, query)
