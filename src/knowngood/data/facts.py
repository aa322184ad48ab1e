"""Typed access to versions.toml, and to what the symbol index read from each torch wheel."""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from knowngood.data.symbol_index import load_index
from knowngood.platforms import X86_64, judged
from knowngood.versions import Arch, CudaVersion, TorchVersion, is_release, minor_of, numbers

OLDEST_ON_CONDA = CudaVersion(12, 0)  # conda-forge has no nvcc before it


@dataclass(frozen=True)
class CudaFacts:
    newest_compiler: dict[str, int]
    archs: tuple[str, ...]
    image_version: str | None
    archive_version: str | None


@functools.cache
def _tables() -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name("versions.toml").read_text())


@functools.cache
def cuda_releases() -> dict[CudaVersion, CudaFacts]:
    releases = {}
    for version, row in _tables()["cuda"].items():
        newest_compiler = {family: row[family] for family in ("gcc", "clang") if family in row}
        archs = tuple(Arch.parse(arch).capability for arch in row["archs"].split())
        releases[CudaVersion.parse(version)] = CudaFacts(newest_compiler, archs, row.get("image"), row.get("archive"))
    return releases


@dataclass(frozen=True)
class Break:
    """A span of versions where extensions are known to break."""

    where: dict[str, list[str]]  # a selector
    hides: bool  # it can lie between two cells that agree


def breaks() -> list[Break]:
    spans = []
    for row in _tables()["breaks"].values():
        selector = {axis: [pattern] for axis, pattern in row["where"].items()}
        spans.append(Break(selector, row.get("hides", False)))
    return spans


def least_driver(cuda_major: int) -> str | None:
    return _tables()["driver"].get(str(cuda_major))


def driver_for_ptx(cuda: CudaVersion) -> str | None:
    return _tables()["ptx_driver"].get(str(cuda))


def gcc_that_brings(symbol_version: str) -> str | None:
    return _tables()["libstdcxx"].get(symbol_version)


def gpus() -> dict[str, list[str]]:
    """The names of the GPUs of each compute capability."""
    return _tables()["gpus"]


def default_torch_cuda(release: str) -> CudaVersion | None:
    """The CUDA version of the default index's build of a torch release."""
    cuda = load_index("torch").traits.get(release, {}).get("cuda")
    return CudaVersion.parse(cuda) if cuda else None


def default_torch_lacks_cuda(release: str) -> bool:
    """As the default index's Arm builds long did. `release` may lack its patch number."""
    traits = load_index("torch").traits
    patches = [indexed for indexed in traits if release in (indexed, minor_of(indexed))]
    return bool(patches) and not any(traits[patch]["cuda"] for patch in patches)


def as_published(torch: TorchVersion) -> TorchVersion:
    """A version without a label means the default build. This gives it the label `cpu` where that has no CUDA."""
    if not torch.build and default_torch_lacks_cuda(torch.release):
        return torch.built_for(None)
    return torch


def _torch_builds(release: str) -> dict[str, str]:
    if not is_release(release):  # the builds of a nightly change from day to day
        return {}
    table = _tables()["torch_builds" if judged() == X86_64 else f"torch_builds_{judged().machine}"]
    return dict(table.get(minor_of(release), {}))


def torch_cudas(release: str) -> list[CudaVersion]:
    """The CUDA versions that PyTorch published this release for, oldest first. The default index's is among them."""
    cudas = {CudaVersion.parse(cuda) for cuda in _torch_builds(release)}
    if default := default_torch_cuda(release):
        cudas.add(default)
    return sorted(cudas)


def torch_archs(release: str, cuda: CudaVersion) -> list[str] | None:
    """The targets of torch's own kernels in that build, such as sm_70 or compute_120. None where we don't know."""
    row = _torch_builds(release).get(str(cuda))
    if row is None:
        return None
    archs = [Arch.parse(name) for name in row.split()]
    machine_code = [f"sm_{arch.code}" for arch in archs]
    ptx = [f"compute_{arch.code}" for arch in archs if arch.with_ptx]
    return machine_code + ptx


def torch_pythons(release: str) -> str:
    """A range; empty for a release that is older than our table."""
    since = [pythons for first, pythons in _tables()["torch_pythons"].items() if numbers(first) <= numbers(release)]
    return since[-1] if since else ""


def torch_libraries(release: str, cuda: CudaVersion) -> list[str] | None:
    """Patterns for the sonames of the CUDA libraries that this torch installs. None for a CUDA that we don't know."""
    of_major = _tables()["torch_libraries"].get(str(cuda.major))
    if not of_major:
        return None
    patterns = list(of_major)
    for pattern, releases in _tables()["torch_libraries_by_release"].items():
        if release in SpecifierSet(releases):
            patterns.append(pattern)
    return patterns
