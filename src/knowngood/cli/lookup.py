import argparse

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.config.values import LATEST, normalize_pattern
from knowngood.errors import EXIT_FAILED, UsageError
from knowngood.machine.here import describe_machine
from knowngood.model import CellResult
from knowngood.report.lookup import render_answer, render_machine
from knowngood.results.gpus import gpu_capability
from knowngood.results.lookup import look_up
from knowngood.run.known import known_cells
from knowngood.versions import TorchVersion, natural_key, numbers

EXAMPLES = [
    "knowngood lookup --torch 2.7 --cuda 12.6 --gpu H100",
    "knowngood lookup --here --from https://example.org/compatibility/",
]
_AXES = ("torch", "cuda", "cutlass", "compiler", "python")


def configure(parser: argparse.ArgumentParser) -> None:
    for axis in _AXES:
        parser.add_argument(f"--{axis}", metavar="V", help="a version, a part of one, or a range")
    parser.add_argument("--gpu", metavar="G", help="a name such as H100, or a compute capability")
    parser.add_argument("--driver", metavar="V", help="the NVIDIA driver, such as 550.54")
    parser.add_argument("--here", action="store_true", help="take what is not given from this machine")
    parser.add_argument(
        "--from", dest="origin", metavar="PLACE", help="a results file, a folder or a URL; default: reports/"
    )
    for add in (shared.add_project, shared.add_require, shared.add_json):
        add(parser)


def _newest_release(axis: str, cells: list[CellResult]) -> str:
    releases = [cell.axes[axis] for cell in cells if numbers(cell.axes.get(axis, ""))]
    if axis == "torch":
        releases = [value for value in releases if TorchVersion.parse(value).is_official_release]
    return max(releases, key=natural_key, default=LATEST)


def _asked(options: argparse.Namespace, cells: list[CellResult]) -> dict[str, str]:
    query = {}
    for axis in (axis for axis in _AXES if getattr(options, axis)):
        try:
            query[axis] = normalize_pattern(axis, getattr(options, axis))
        except ValueError as error:
            raise UsageError(f"--{axis}: {error}") from None
        if query[axis] == LATEST:
            query[axis] = _newest_release(axis, cells)
    if options.driver and not numbers(options.driver) >= (100,):
        raise UsageError(
            f"--driver {options.driver}: give the driver's own version, such as 550.54, not its CUDA version"
        )
    if options.gpu:
        query["gpu"] = gpu_capability(options.gpu)
    if options.driver:
        query["driver"] = options.driver
    return query


def execute(options: argparse.Namespace) -> int:
    options.out = None
    place = options.origin or str(shared.results_folder(options))
    cells = known_cells(place, options.config, not options.origin, console.PlainProgress())
    query, here = _asked(options, cells), None
    if options.here:
        machine = describe_machine()
        here = machine.query
        console.show(render_machine(machine) + "\n", to_stderr=options.json)
        asked_by_cells = {"gpu", "driver"} | {axis for cell in cells for axis in cell.axes}
        query = {name: value for name, value in here.items() if name in asked_by_cells} | query
    answer = look_up(cells, query, options.require == "verified")
    if options.json:
        console.show_json(query=query, here=here, **vars(answer))
    else:
        console.show(render_answer(answer, query))
    return 0 if answer.matches else EXIT_FAILED
