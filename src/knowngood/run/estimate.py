"""What a run would cost, for `knowngood plan`: the time that it builds, and what it downloads."""

import contextlib
import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass

from knowngood.errors import KnowngoodError
from knowngood.layers.cache import layer_path
from knowngood.layers.provision import UNPACK_RATIO
from knowngood.layers.spec import LayerSpec
from knowngood.model import CellResult
from knowngood.plan.planner import Plan, PlannedCell
from knowngood.results.store import Store
from knowngood.run.boundaries import BoundarySearch
from knowngood.run.identity import fingerprint
from knowngood.sources.compile_cost import CompileCost
from knowngood.sources.snapshot import Snapshot
from knowngood.verdicts import BUILT

# CPU seconds that a cell spends beside its compilers: on setup.py, the link and the import.
_OVERHEAD_WITH_TORCH = 15
_OVERHEAD_WITHOUT_TORCH = 3


@dataclass(frozen=True)
class BuildEstimate:
    cells: list[PlannedCell]  # for a search for boundaries, only those that it builds in any case
    seconds: float  # without downloads, and if no cell shared an object with another
    cores: int


@dataclass(frozen=True)
class DownloadEstimate:
    layers: list[LayerSpec]
    missing: list[LayerSpec]
    download_bytes: int
    disk_bytes: int
    of_unknown_size: list[LayerSpec]


def estimate_builds(plan: Plan, store: Store) -> BuildEstimate:
    cells = plan.cells
    if plan.seeks_boundaries:
        first = set(BoundarySearch(plan).first_cells())
        cells = [planned for planned in cells if not planned.can_run or planned.cell.id in first]
    stored: list[CellResult] = []
    with contextlib.suppress(KnowngoodError):  # `run` says what is wrong with them
        stored = store.read().cells
    reusable = {cell.fingerprint for cell in stored if cell.verdict in BUILT}
    # The slowest stored cell is the one that shared the fewest objects.
    measured = max((cell.timing.compiling for cell in stored if cell.timing), default=0)
    guess = functools.cache(_guess_compile_seconds)

    cpu_seconds = []
    for planned in cells:
        if not planned.can_run:
            continue
        if reusable and fingerprint(planned, plan.project.config) in reusable:
            continue
        overhead = _OVERHEAD_WITH_TORCH if "torch" in planned.layers else _OVERHEAD_WITHOUT_TORCH
        cpu_seconds.append(overhead + (measured or guess(planned.snapshot, plan.project.config.build.lean)))

    cores = len(os.sched_getaffinity(0))
    busy_cores = min(cores, 2 * len(cpu_seconds))  # a single cell seldom keeps more than two cores busy
    return BuildEstimate(cells, sum(cpu_seconds) / max(busy_cores, 1), cores)


def _guess_compile_seconds(snapshot: Snapshot, is_lean: bool) -> float:
    cost = CompileCost(snapshot, is_lean)
    return sum(map(cost.seconds, cost.likely_sources()))


def estimate_downloads(cells: Iterable[PlannedCell]) -> DownloadEstimate:
    """A package that several layers share is counted once, and not at all if an installed layer has it."""
    by_name: dict[str, LayerSpec] = {}
    for planned in cells:
        by_name |= {spec.name: spec for spec in planned.layers.values() if spec.is_cached}
    layers = list(by_name.values())

    missing = []
    counted: set[tuple[str, str]] = set()
    for spec in layers:
        if layer_path(spec.name).is_dir():
            counted.update(_package_sizes(spec))
        else:
            missing.append(spec)

    download = disk = 0.0
    for spec in missing:
        sizes = _package_sizes(spec)
        new_bytes = sum(size for release, size in sizes.items() if release not in counted)
        counted.update(sizes)
        download += new_bytes
        disk += new_bytes * UNPACK_RATIO.get(spec.origin, 0)
    unknown = [spec for spec in missing if not _has_known_size(spec)]
    return DownloadEstimate(layers, missing, int(download), int(disk), unknown)


def _package_sizes(spec: LayerSpec) -> dict[tuple[str, str], int]:
    """By name and version: a layer lists a wheel once for each of its tags, but only one of them is downloaded."""
    return {(package.name, package.version): package.size or 0 for package in spec.packages}


def _has_known_size(spec: LayerSpec) -> bool:
    return bool(spec.packages or spec.sdists) and all(package.size for package in spec.packages)
