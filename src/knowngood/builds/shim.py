"""Putting probes/shim.py in the compilers' place, and reading what it recorded."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from knowngood.build_messages import CompilationRecord, ShimSettings
from knowngood.builds.lean import lean_settings
from knowngood.builds.workspace import Workspace
from knowngood.config.schema import Build, Workarounds
from knowngood.files import passes_a_link, read_message, walk_files, write_message, write_script
from knowngood.sources.snapshot import Snapshot
from knowngood.versions import ArchList

RECORDS = "out/compilations"


@dataclass(frozen=True)
class Sharing:
    """What the cells of a run share while they compile."""

    slots: Path
    jobs: int
    objects: Path | None


@dataclass(frozen=True)
class Compilation:
    record: CompilationRecord
    products: list[Path]  # copies of the files that it wrote


def products_of_nvcc(compilations: Iterable[Compilation]) -> Iterator[Path]:
    for compilation in compilations:
        if compilation.record.tool == "nvcc":
            yield from compilation.products


def install_shims(
    workspace: Workspace, sharing: Sharing, build: Build, arch: ArchList, source: Snapshot
) -> dict[str, str]:
    """Returns the variables that lead a build to them."""
    (workspace.folder / RECORDS).mkdir()
    settings = _settings(workspace, sharing, build.workarounds, arch)
    if build.lean:
        settings = settings._replace(lean=lean_settings(workspace, arch, source))
    write_message(workspace.folder / "shim.json", settings)
    scripts = {"cuda/bin/nvcc": "nvcc", "shims/cc": "cc", "shims/gcc": "cc", "shims/c++": "cxx", "shims/g++": "cxx"}
    cc, cxx = "shims/gcc", "shims/g++"
    if workspace.is_clang:
        cc, cxx = "shims/clang", "shims/clang++"
        scripts |= {cc: "cc", cxx: "cxx"}
    for path, tool in scripts.items():
        argv = [workspace.tool_python, "-BESs", workspace.seen("probes", "shim.py"), workspace.work("shim.json"), tool]
        write_script(workspace.folder / path, f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    # torch holds a compiler to gcc's limits unless CXX begins with "clang". PATH leads that name to the shim.
    named_cxx = "clang++" if workspace.is_clang else workspace.work(cxx)
    return {"CC": workspace.work(cc), "CXX": named_cxx, "CUDACXX": workspace.seen("cuda_home", "bin/nvcc")}


def _settings(workspace: Workspace, sharing: Sharing, workarounds: Workarounds, arch: ArchList) -> ShimSettings:
    cc, cxx = workspace.compilers()
    compiler, toolkit = workspace.specs["compiler"].identity, workspace.specs["cuda"].identity
    is_on_host = workspace.engine.keeps_paths
    return ShimSettings(
        programs={"nvcc": workspace.seen("cuda", "bin/nvcc"), "cc": cc, "cxx": cxx},
        identities={"nvcc": f"{toolkit} {compiler}", "cc": compiler, "cxx": compiler},
        source=workspace.work("src"),
        records=workspace.work(RECORDS),
        slots=workspace.add_mount("slots", sharing.slots, writable=True),
        objects=workspace.add_mount("objects", sharing.objects, writable=True) if sharing.objects else None,
        aliases=workspace.aliases() if is_on_host else {},
        replace_flags=workarounds.replace_flags,
        narrow_to=str(arch) if workarounds.narrow_gencode else None,
        work=workspace.work(),
        layers=None if is_on_host else " ".join(spec.identity for spec in workspace.specs.values()),
    )


def read_compilations(built: Path) -> list[Compilation]:
    """The shim writes NAME.json for each, and keeps its objects as NAME.0.o, NAME.1.o and so on."""
    folder = built / RECORDS
    if passes_a_link(folder):  # the build could lead us to any of the user's files
        return []
    files = list(walk_files(folder))
    products: dict[str, list[Path]] = {}
    for path in files:
        if path.suffix == ".o":
            products.setdefault(path.name.partition(".")[0], []).append(path)
    compilations = []
    for path in files:
        if path.suffix == ".json" and (record := read_message(CompilationRecord, path)):
            compilations.append(Compilation(record, products.get(path.stem, [])))
    return compilations
