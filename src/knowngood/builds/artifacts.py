"""What a build installed: its binaries, and the device code that the build's own nvcc made."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from knowngood.binary import fatbin
from knowngood.binary.archs import gpus_that_run
from knowngood.binary.elf import Elf, archive_members, is_elf
from knowngood.builds.shim import Compilation
from knowngood.data import facts
from knowngood.errors import BinaryError
from knowngood.files import file_sha256, walk_files
from knowngood.model import Artifact
from knowngood.versions import CudaVersion


def own_kernels(compilations: Iterable[Compilation]) -> set[str]:
    """Static cuBLAS or a prebuilt library also holds kernels, and proves nothing about this build."""
    names: set[str] = set()
    for product in (product for c in compilations if c.said.tool == "nvcc" for product in c.products):
        with contextlib.suppress(BinaryError):  # nvcc also makes cubins and PTX files
            members = [elf for _, elf in archive_members(product)] or [Elf(product)]
            names.update(*map(fatbin.kernel_names, members))
    return names


def find_artifacts(folder: Path, kernels: set[str], cuda: CudaVersion) -> list[Artifact]:
    """One entry for each distinct binary: libfoo.so and libfoo.so.1 count once."""
    artifacts: dict[str, Artifact] = {}
    for path in filter(is_elf, walk_files(folder)):
        try:
            elf = Elf(path)
        except BinaryError:
            if ".so" in path.name:
                raise
            continue  # a cubin is an ELF file too
        if elf.is_object:
            continue
        targets = fatbin.kernel_targets(elf, kernels or None)
        artifact = Artifact(
            path=path.relative_to(folder).as_posix(),
            sha256=file_sha256(path),
            kind=_kind(elf),
            archs=list(map(str, targets)),
            runs_on=gpus_that_run(targets),
            least_driver=facts.least_driver(cuda.major) if targets else None,
        )
        artifacts.setdefault(artifact.sha256, artifact)
    return list(artifacts.values())


def _kind(elf: Elf) -> Literal["module", "library", "executable"]:
    if elf.is_executable:
        return "executable"
    is_module = any(name.startswith(("PyInit_", "PyModExport_")) for name in elf.exports)
    return "module" if is_module else "library"


def module_name(artifact: Artifact, is_installed: bool) -> str:
    """Only a wheel's folders are packages."""
    folder, _, name = artifact.path.rpartition("/")
    packages = folder.split("/") if folder and is_installed else []
    return ".".join([*packages, name.partition(".")[0]])


def top_level_packages(folder: Path, artifacts: Iterable[Artifact]) -> list[str]:
    """A wheel's packages, without the test and example folders that some wheels carry."""
    holders = {artifact.path.partition("/")[0] for artifact in artifacts}
    names = (path.parent.name for path in sorted(folder.glob("*/__init__.py")))
    extras = ("test", "example", "benchmark", "doc", "script", "tool")
    return [name for name in names if name in holders or not name.startswith(extras)]
