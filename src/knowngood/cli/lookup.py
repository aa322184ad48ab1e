import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.cli.lookup_together import answer_together
from knowngood.config.values import LATEST, normalize_pattern
from knowngood.data.symbol_index import load_index
from knowngood.environment.machine import Machine, describe_machine
from knowngood.errors import EXIT_FAILED, UsageError
from knowngood.fetch.places import Places
from knowngood.model import CellResult
from knowngood.report.lookup import render_answer, render_machine
from knowngood.report.package_lookup import render_absence, render_package, render_wheel_answers
from knowngood.report.together import render_together
from knowngood.resolve.atlas_lookup import look_up_imports
from knowngood.resolve.lookup import WheelAnswers, look_up_wheels, torches_meant_by
from knowngood.resolve.publisher_names import publishers_wheels
from knowngood.resources import ATLAS
from knowngood.results import atlas
from knowngood.results.atlas_wheels import WheelResults
from knowngood.results.gpus import gpu_capability
from knowngood.results.lookup import Query, look_up
from knowngood.run.current_results import known_cells
from knowngood.versions import TorchVersion, minor_of, natural_key, numbers

if TYPE_CHECKING:
    from knowngood.environment.lookup_here import LookupHere

EXAMPLES = [
    "knowngood lookup torchsort --here",
    "knowngood lookup xformers --torch 2.7.1",
    "knowngood lookup vllm xformers torch-scatter --gpu 'RTX 5090'",
    "knowngood lookup --torch 2.7 --cuda 12.6 --gpu H100",
    "knowngood lookup --here --from https://example.org/compatibility/",
]
_PUBLISHERS_WHEELS_NAMED = 16
_AXES = ("torch", "cuda", "cutlass", "compiler", "python")


def configure(parser: argparse.ArgumentParser) -> None:
    text = "published packages, answered from the atlas or from their wheels; default: your own project"
    parser.add_argument("packages", nargs="*", metavar="PACKAGE[==VERSION]", help=text)
    text = "all the packages that this file lists; repeat it for more"
    parser.add_argument("-r", "--requirement", type=Path, action="append", default=[], metavar="FILE", help=text)
    for axis in _AXES:
        parser.add_argument(f"--{axis}", metavar="V", help="a version, a part of one, or a range")
    parser.add_argument("--gpu", metavar="G", help="a name such as H100, or a compute capability")
    parser.add_argument("--driver", metavar="V", help="the NVIDIA driver, such as 550.54")
    parser.add_argument("--here", action="store_true", help="take what is not given from this machine")
    parser.add_argument(
        "--from", dest="origin", metavar="PLACE", help="a results file, a folder or a URL; default: reports/"
    )
    parser.add_argument("--wheels", action="store_true", help="read its published wheels, although the atlas has it")
    shared.add_places(parser)
    shared.add_project(parser)
    shared.add_require(parser)
    shared.add_json(parser)


def _newest_release(axis: str, cells: list[CellResult]) -> str:
    releases = [cell.axes[axis] for cell in cells if numbers(cell.axes.get(axis, ""))]
    if axis == "torch":
        releases = [value for value in releases if TorchVersion.parse(value).is_official_release]
    return max(releases, key=natural_key, default=LATEST)


def _query_of_options(options: argparse.Namespace, cells: list[CellResult]) -> dict[str, str]:
    """`latest` stands for the newest release among `cells`."""
    query = {}
    for axis in _AXES:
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


def _this_machine(options: argparse.Namespace) -> Machine | None:
    if not options.here:
        return None
    machine = describe_machine()
    console.show(render_machine(machine) + "\n", to_stderr=options.json)
    return machine


def _completed(query: dict[str, str], machine: Machine | None, axes: set[str]) -> dict[str, str]:
    """Adds this machine's GPU, its driver and its versions on these axes, where the user gave none."""
    if not machine:
        return query
    wanted = {"gpu", "driver", *axes}
    of_the_machine = {name: value for name, value in machine.query.items() if name in wanted}
    return of_the_machine | query


def _show_json(query: Query, machine: Machine | None, **fields: Any) -> None:
    console.show_json(query=query, here=machine.query if machine else None, **fields)


def _prefers_wheels(options: argparse.Namespace) -> bool:
    return bool(options.wheels or options.find_links or options.extra_index_url)


def execute(options: argparse.Namespace) -> int:
    if options.requirement or len(options.packages) > 1:
        return _answer_for_several(options)
    if options.packages:
        return _answer_for_package(options, options.packages[0])
    if _prefers_wheels(options):
        raise UsageError("--wheels, --find-links and --extra-index-url need a package", "knowngood lookup PACKAGE ...")
    return _answer_for_project(options)


def _answer_for_project(options: argparse.Namespace) -> int:
    place = options.origin or str(shared.results_folder(options))
    cells = known_cells(place, options.config, not options.origin, console.PlainProgress())
    axes: set[str] = set()
    for cell in cells:
        axes.update(cell.axes)
    asked = _query_of_options(options, cells)
    machine = _this_machine(options)
    query = _completed(asked, machine, axes)
    answer = look_up(cells, query, options.require or "loads")
    if options.json:
        _show_json(query, machine, **vars(answer))
    else:
        console.show(render_answer(answer, query))
    return 0 if answer.matches else EXIT_FAILED


def _atlas_of(options: argparse.Namespace) -> atlas.Atlas:
    chosen = atlas.Atlas(Path(options.origin or ATLAS))
    if options.origin and not chosen.names:
        raise UsageError(f"--from {options.origin}: this is no folder of an atlas", "`knowngood atlas` fills one")
    return chosen


def _query_without_cells(options: argparse.Namespace) -> dict[str, str]:
    """Here `--torch latest` is the newest release that the symbol index knows."""
    return _query_of_options(options, [CellResult(id="", axes={"torch": load_index("torch").releases[-1]})])


def _answer_for_several(options: argparse.Namespace) -> int:
    machine = _this_machine(options)
    query = _completed(_query_without_cells(options), machine, {"torch", "python"})
    answer = answer_together(options, query, _atlas_of(options))
    if options.json:
        _show_json(query, machine, install=answer.matches[0].install if answer.matches else [], **vars(answer))
    else:
        console.show(render_together(answer))
    return 0 if answer.matches else EXIT_FAILED


def _answer_for_package(options: argparse.Namespace, text: str) -> int:
    chosen = _atlas_of(options)
    wanted = atlas.find_package(text, chosen.folder)
    entry = wanted.entry
    cells = atlas.cells_of(entry, wanted.requirement) if entry else []
    if not _prefers_wheels(options) and (imported := chosen.wheels(wanted.requirement.name)):
        return _answer_from_wheels(options, wanted, chosen, imported)
    is_unknown_to_our_atlas = not cells and not options.origin
    # Reading a wheel shows only that it links, which meets no --require.
    if not options.require and (_prefers_wheels(options) or is_unknown_to_our_atlas):
        return _answer_from_wheels(options, wanted, atlas.Atlas(), None)

    asked = _query_of_options(options, cells)
    machine = _this_machine(options)
    # The atlas does not vary the compiler or Python, so this machine's would only keep every cell from matching.
    query = _completed(asked, machine, {"torch", "cuda"})
    answer = atlas.look_up_package(cells, query, options.require or "loads")
    commands, publishers = [], []
    if entry and machine:
        commands = _lookup_here(options, wanted, asked, machine, chosen).for_atlas(entry, answer, query)
    if entry:
        python = minor_of(_completed(asked, machine, {"python"}).get("python", ""))
        for torch in torches_meant_by(query)[:_PUBLISHERS_WHEELS_NAMED]:
            publishers += publishers_wheels(entry, torch, python)
        publishers = list(dict.fromkeys(publishers))
    if options.json:
        _show_json(query, machine, install=commands, untried_wheels=publishers, **vars(answer))
    if not (entry and cells):
        console.show(render_absence(text, entry, chosen.names), to_stderr=options.json)
    elif not options.json:
        console.show(render_package(entry, answer, query, commands, publishers))
    return 0 if answer.matches else EXIT_FAILED


def _answer_from_wheels(
    options: argparse.Namespace, wanted: atlas.AtlasQuery, chosen: atlas.Atlas, imported: WheelResults | None
) -> int:
    """From the atlas's imports where they tell, and else by reading the wheels."""
    asked = _query_without_cells(options)
    machine = _this_machine(options)
    query = _completed(asked, machine, {"torch", "python"})
    known = look_up_imports(wanted.requirement, query, imported, options.require) if imported else None
    if imported and not known and (options.require or options.origin):
        known = WheelAnswers(notes=["never tested: the atlas has not tried this combination"], is_from_the_atlas=True)
    if machine:
        answers, commands = _lookup_here(options, wanted, asked, machine, chosen).for_wheels(query, imported, known)
    else:
        progress = console.PlainProgress()
        answers = known or look_up_wheels(wanted.requirement, query, _places(options), progress, imported=imported)
        commands = answers.matches[0].install if answers.matches else []

    if options.json:
        fields = vars(look_up([], query))  # every field that an answer from results has
        fields |= {"matches": answers.matches, "failing": answers.failing, "notes": answers.notes}
        _show_json(query, machine, install=commands, **fields)
    else:
        is_shown_already = bool(answers.matches and answers.matches[0].install == commands)
        console.show(render_wheel_answers(answers, [] if is_shown_already else commands))
    if answers.is_the_default_indexs and not (answers.matches or commands or imported or _prefers_wheels(options)):
        absence = render_absence(options.packages[0], wanted.entry, chosen.names)
        console.show(f"\n{absence}", to_stderr=options.json)
    return 0 if answers.matches else EXIT_FAILED


def _places(options: argparse.Namespace) -> Places:
    return Places(tuple(options.extra_index_url), tuple(options.find_links))


def _lookup_here(
    options: argparse.Namespace, wanted: atlas.AtlasQuery, asked: Query, machine: Machine, chosen: atlas.Atlas
) -> "LookupHere":
    from knowngood.environment.lookup_here import LookupHere

    return LookupHere(wanted.requirement, asked, machine, _places(options), chosen, console.PlainProgress())
