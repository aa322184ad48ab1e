"""CUDA toolkits: from conda-forge, from a container image, or from a folder."""

import re
from collections.abc import Callable
from pathlib import Path

from knowngood.errors import UnavailableError
from knowngood.fetch import conda, containers, images
from knowngood.files import remove_tree
from knowngood.layers.image import reference
from knowngood.layers.spec import LayerSpec
from knowngood.platforms import HOST
from knowngood.versions import CudaVersion, minor_of, numbers

_CORE = ["cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static", "cuda-cccl"]
# torch's headers include the first three. Not every release has all of these.
_LIBRARIES = [
    "libcublas-dev", "libcusparse-dev", "libcusolver-dev", "libcurand-dev", "cuda-driver-dev", "cuda-nvrtc-dev",
    "cuda-nvtx-dev", "cuda-profiler-api", "cuda-cupti",
]  # fmt: skip
_NOT_FOR_BUILDING = re.compile(r"(nsight|libnvvp|nsightee|doc|samples|compat)")


def how_to_supply(version: CudaVersion | str) -> str:
    return (
        f'supply it in matrix.yaml: toolkits: {{"{version}": {{image: NAME}}}}, or {{folder: PATH}} for an '
        "installed one"
    )


def _core(version: CudaVersion | str) -> list[str]:
    return [f"cuda-version={version}", *_CORE]


def conda_releases() -> list[str]:
    releases = {minor_of(version) for version in conda.versions("cuda-nvcc-impl")}
    return sorted(conda.solvable({release: _core(release) for release in releases}), key=numbers)


def pin_conda(version: CudaVersion) -> LayerSpec:
    try:
        libraries = conda.solvable({name: [*_core(version), name] for name in _LIBRARIES})
        packages = conda.solve([*_core(version), *libraries])
    except conda.UnsolvableError:
        raise UnavailableError(f"conda-forge has no CUDA {version}", how_to_supply(version)) from None
    return LayerSpec(role="cuda", version=str(version), origin="conda", packages=packages)


def link_the_target(prefix: Path) -> None:
    """Give the toolkit NVIDIA's usual layout, in which `include` and `lib64` lead into the target's folder."""
    for name in ("include", "lib64"):
        remove_tree(prefix / name)
    (prefix / "include").symlink_to(f"{HOST.cuda_target}/include")
    (prefix / "lib64").symlink_to(f"{HOST.cuda_target}/lib")


def _is_for_building(path: str) -> bool:
    return not _NOT_FOR_BUILDING.match(path)


def install_from_image(spec: LayerSpec, image: str, target: Path, on_status: Callable[[str], None]) -> None:
    client = containers.connect()
    with (
        containers.engine_errors(f"CUDA {spec.version} could not be had from {image}", how_to_supply(spec.version)),
        images.borrowed(client, reference(spec, image), on_status) as pulled,
    ):
        on_status("copying out of the image")
        images.copy_from_image(client, pulled, "/usr/local/cuda", target, _is_for_building)
    if not (target / "bin/nvcc").is_file():
        raise UnavailableError(
            f"image {image} has no /usr/local/cuda/bin/nvcc", "name a devel image, not a runtime one"
        )
