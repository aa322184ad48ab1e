"""`knowngood lookup` says what is known to work."""

import argparse
from pathlib import Path

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.cli.lookup_query import (
    QUERY_AXES,
    completed,
    prefers_wheels,
    query_of_options,
    show_answer_json,
    this_machine,
)
from knowngood.errors import EXIT_FAILED, UsageError
from knowngood.platforms import AARCH64, judge_for, judged
from knowngood.results.gpus import comes_only_in_arm_machines
from knowngood.results.lookup import look_up

EXAMPLES = [
    "knowngood lookup torchsort --here",
    "knowngood lookup xformers --torch 2.7.1",
    "knowngood lookup vllm xformers torch-scatter --gpu 'RTX 5090'",
    "knowngood lookup --torch 2.7 --cuda 12.6 --gpu H100",
    "knowngood lookup --here --from https://example.org/compatibility/",
]


def configure(parser: argparse.ArgumentParser) -> None:
    text = "published packages, answered from the atlas or from their wheels; default: your own project"
    parser.add_argument("package", nargs="*", metavar="PACKAGE[==VERSION]", help=text)
    text = "all the packages that this file lists; repeat it for more"
    parser.add_argument("-r", "--requirement", type=Path, action="append", default=[], metavar="FILE", help=text)
    for axis in QUERY_AXES:
        parser.add_argument(f"--{axis}", metavar="V", help="a version, a part of one, or a range")
    parser.add_argument("--gpu", metavar="G", help="a name such as H100, or a compute capability")
    parser.add_argument("--driver", metavar="V", help="the NVIDIA driver, such as 550.54")
    shared.add_platform(parser, "this machine's, or the one that --gpu comes in")
    parser.add_argument("--here", action="store_true", help="take what is not given from this machine")
    parser.add_argument(
        "--from", dest="origin", metavar="PLACE", help="a results file, a folder or a URL; default: reports/"
    )
    parser.add_argument("--wheels", action="store_true", help="read its published wheels, although the atlas has it")
    shared.add_places(parser)
    shared.add_project(parser)
    shared.add_require(parser)
    shared.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    if (options.package or options.requirement) and options.config.suffix not in (".yaml", ".yml"):
        fix = f"name it in a requirements file, with the line -c {options.config}"
        raise UsageError("-c takes a project's config here, and no constraints", fix)
    _choose_the_platform(options)
    # Each kind of question imports only what it needs, since imports take most of an answer's time.
    if options.requirement or len(options.package) > 1:
        from knowngood.cli.lookup_together import answer_for_several

        return answer_for_several(options)
    if options.package:
        from knowngood.cli.lookup_package import answer_for_package

        return answer_for_package(options, options.package[0])
    if prefers_wheels(options):
        raise UsageError("--wheels, --find-links and --extra-index-url need a package", "knowngood lookup PACKAGE ...")
    return _answer_for_project(options)


def _choose_the_platform(options: argparse.Namespace) -> None:
    if options.here:
        shared.require_own_platform(options, "--here")
    elif options.platform:
        judge_for(options.platform)
    elif options.gpu and comes_only_in_arm_machines(options.gpu) and judged() != AARCH64:
        judge_for(AARCH64.name)
        console.PlainProgress().note(f"this answers for {AARCH64.name}, since that GPU comes only in Arm machines")


def _answer_for_project(options: argparse.Namespace) -> int:
    from knowngood.report.lookup import render_answer
    from knowngood.run.current_results import known_cells

    place = options.origin or str(shared.results_folder(options))
    cells = known_cells(place, options.config, not options.origin, console.PlainProgress())
    axes: set[str] = set()
    for cell in cells:
        axes.update(cell.axes)
    asked = query_of_options(options, cells)
    machine = this_machine(options)
    query = completed(asked, machine, axes)
    answer = look_up(cells, query, options.require or "loads")
    if options.json:
        show_answer_json(query, machine, **vars(answer))
    else:
        console.show(render_answer(answer, query))
    return 0 if answer.matches else EXIT_FAILED
