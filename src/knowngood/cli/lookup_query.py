"""From the options of `knowngood lookup` to its query."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knowngood.cli import console
from knowngood.config.values import LATEST, normalize_pattern
from knowngood.data.symbol_index import load_index
from knowngood.errors import UsageError
from knowngood.model import CellResult
from knowngood.platforms import judged
from knowngood.redaction import redact
from knowngood.resources import ATLAS
from knowngood.results import atlas
from knowngood.results.gpus import gpu_capability
from knowngood.results.lookup import Query
from knowngood.versions import TorchVersion, natural_key, numbers

if TYPE_CHECKING:
    from knowngood.environment.machine import Machine

QUERY_AXES = ("torch", "cuda", "cutlass", "compiler", "python")


def _newest_release(axis: str, cells: list[CellResult]) -> str:
    releases = [cell.axes[axis] for cell in cells if numbers(cell.axes.get(axis, ""))]
    if axis == "torch":
        releases = [value for value in releases if TorchVersion.parse(value).is_official_release]
    return max(releases, key=natural_key, default=LATEST)


def query_of_options(options: argparse.Namespace, cells: list[CellResult]) -> dict[str, str]:
    """`latest` stands for the newest release among `cells`."""
    query = {}
    for axis in QUERY_AXES:
        given = getattr(options, axis)
        if not given:
            continue
        try:
            query[axis] = normalize_pattern(axis, given)
        except ValueError as error:
            raise UsageError(f"--{axis}: {error}") from None
        if query[axis] == LATEST:
            query[axis] = _newest_release(axis, cells)
    if options.driver and numbers(options.driver) < (100,):
        message = f"--driver {options.driver}: give the driver's own version, such as 550.54, not its CUDA version"
        raise UsageError(message)
    if options.gpu:
        query["gpu"] = gpu_capability(options.gpu)
    if options.driver:
        query["driver"] = options.driver
    return query


def this_machine(options: argparse.Namespace) -> "Machine | None":
    if not options.here:
        return None
    from knowngood.environment.machine import describe_machine
    from knowngood.report.lookup import render_machine

    machine = describe_machine()
    console.show(render_machine(machine) + "\n", to_stderr=options.json)
    return machine


def completed(query: dict[str, str], machine: "Machine | None", axes: set[str]) -> dict[str, str]:
    """Adds this machine's GPU, its driver and its versions on these axes, where the user gave none."""
    if not machine:
        return query
    wanted = {"gpu", "driver", *axes}
    of_the_machine = {name: value for name, value in machine.query.items() if name in wanted}
    return of_the_machine | query


def show_answer_json(query: Query, machine: "Machine | None", **fields: Any) -> None:
    console.show_json(query=query, here=machine.query if machine else None, platform=judged().name, **fields)


def prefers_wheels(options: argparse.Namespace) -> bool:
    return bool(options.wheels or options.find_links or options.extra_index_url)


def atlas_of(options: argparse.Namespace) -> atlas.Atlas:
    chosen = atlas.Atlas(Path(options.origin or ATLAS))
    # A site holds results too, and an answer from those would lack the ports.
    is_a_site = (chosen.folder / "index.html").exists() and not any(chosen.folder.glob("*/*.yaml"))
    is_one_package = (chosen.folder / atlas.CONFIG).exists()
    if options.origin and (is_a_site or is_one_package or not chosen.names):
        fix = "name the folder that `knowngood atlas` fills; or leave the package out, and name its page on a site"
        raise UsageError(f"--from {redact(options.origin)}: this is no folder of an atlas", fix)
    return chosen


def query_without_cells(options: argparse.Namespace) -> dict[str, str]:
    """Here `--torch latest` is the newest release that the symbol index knows."""
    return query_of_options(options, [CellResult(id="", axes={"torch": load_index("torch").releases[-1]})])
