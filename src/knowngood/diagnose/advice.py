"""Applying advice.toml, which turns a pasted error's fix into a command with that error's own names and numbers."""

import contextlib
import functools
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from knowngood.config.schema import PYTORCH_INDEX
from knowngood.data import facts
from knowngood.data.packages import KnownPackage
from knowngood.diagnose import refit
from knowngood.model import Finding
from knowngood.versions import Arch, CudaVersion, TorchVersion

_OLDEST_IN_NEW_BUILDS = 75  # PyTorch's builds for CUDA 12.8 and later leave older GPUs out
_USUAL_BUILD_OF_MAJOR = {11: "cu118", 12: "cu126", 13: "cu130"}
_RELEASES_WITH_THAT_BUILD = {11: ((2, 0), (2, 7)), 12: ((2, 6), (2, 11)), 13: ((2, 9), (2, 14))}


@functools.cache
def _table() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_name("advice.toml").read_text(encoding="utf-8"))["advice"])


def advised(finding: Finding, whole: str, package: KnownPackage | None, torch: TorchVersion | None) -> Finding:
    known = dict(_of_the_package(package, torch))
    for advice in (advice for advice in _table() if finding.cause in advice["causes"]):
        if (said := _groups(advice, finding, whole)) is None:
            continue
        fields = known | said | dict(_worked_out(known | said, torch))
        with contextlib.suppress(KeyError):  # it needs what this text does not give
            return finding.but(**{key: advice[key].format_map(fields) for key in ("message", "fix") if key in advice})
    return finding


def _groups(advice: Mapping[str, Any], finding: Finding, whole: str) -> dict[str, str] | None:
    matches = [re.search(advice.get("line", ""), finding.evidence), re.search(advice.get("text", ""), whole)]
    if not all(matches):
        return None
    return {name: value for match in filter(None, matches) for name, value in match.groupdict().items() if value}


def _of_the_package(package: KnownPackage | None, torch: TorchVersion | None) -> Iterator[tuple[str, str]]:
    yield "torch_index", PYTORCH_INDEX
    yield "refit", refit.refit(package, torch)
    if package:
        yield "package", package.name
    if not (package and package.wheels):
        yield "install", refit.install_command(package)
        yield "build", refit.build_command(package)
        yield "where", refit.where_to_build(package)
    if torch:
        yield "torch", torch.release
    if torch and (cuda := torch.cuda or facts.default_torch_cuda(torch.release)):
        yield "torch_cuda", str(cuda)


def _worked_out(said: Mapping[str, str], torch: TorchVersion | None) -> Iterator[tuple[str, str]]:
    if wanted := said.get("wanted") or said.get("torch_cuda"):
        yield "install_toolkit", _install_toolkit(CudaVersion.parse(wanted))
    if "arch" in said:
        yield from _of_the_arch(Arch.parse(said["arch"]))
    if "driver_code" in said:  # 11040 for 11.4
        cuda = CudaVersion(int(said["driver_code"]) // 1000, int(said["driver_code"]) % 1000 // 10)
        yield "driver_cuda", str(cuda)
        if cuda.major in _USUAL_BUILD_OF_MAJOR:
            yield "torch_build", _USUAL_BUILD_OF_MAJOR[cuda.major]
    if int(said.get("cuda_major", 0)) in _USUAL_BUILD_OF_MAJOR:
        yield "torch_for_cuda", _torch_for_cuda(int(said["cuda_major"]), torch)


def _install_toolkit(cuda: CudaVersion) -> str:
    if cuda < facts.OLDEST_ON_CONDA:
        return "install it from NVIDIA's archive of toolkits"
    return f'install it:\n  conda install -c conda-forge cuda-toolkit={cuda} && export CUDA_HOME="$CONDA_PREFIX"'


def _torch_for_cuda(major: int, torch: TorchVersion | None) -> str:
    """pip's arguments. It is the same release where that has such a build."""
    index = f"--index-url {PYTORCH_INDEX}/{_USUAL_BUILD_OF_MAJOR[major]}"
    if not (torch and torch.is_official_release):
        return f"torch {index}"
    if (default := facts.default_torch_cuda(torch.release)) and default.major == major:
        return f"torch=={torch.release}"
    first, last = _RELEASES_WITH_THAT_BUILD[major]
    return f"torch=={torch.release} {index}" if first <= torch.numbers[:2] <= last else f"torch {index}"


def _of_the_arch(arch: Arch) -> Iterator[tuple[str, str]]:
    yield "capability", arch.capability
    releases = facts.cuda_releases()
    having = [cuda for cuda, known in releases.items() if arch.capability in known.archs]
    if not having:
        return
    if having[-1] != max(releases):
        yield "last_toolkit", str(having[-1])
    yield "first_toolkit", str(having[0])
    if arch.number < _OLDEST_IN_NEW_BUILDS or having[0].major < 12:
        yield "torch_build", "cu126"
    else:
        yield "torch_build", "cu128" if having[0] <= CudaVersion(12, 8) else "cu130"
