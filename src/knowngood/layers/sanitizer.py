"""compute-sanitizer, from conda-forge. It must suit the driver and not the cell, so no project locks it."""

from knowngood.fetch import conda
from knowngood.layers.spec import LayerSpec

PROGRAM = "compute-sanitizer/compute-sanitizer"
_PACKAGE = "cuda-sanitizer-api"


def question(cuda_major: int) -> str:
    return f"compute-sanitizer for CUDA {cuda_major}"


def pin(cuda_major: int) -> LayerSpec:
    """The newest for a driver of this CUDA. Raises UnavailableError, as it does for CUDA 11."""
    packages = conda.solve([f"{_PACKAGE}={cuda_major}"])
    (own,) = [package for package in packages if package.name == _PACKAGE]
    return LayerSpec(role="sanitizer", version=own.version, origin="conda", packages=[own])
