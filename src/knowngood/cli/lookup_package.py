"""`knowngood lookup` for one published package."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from knowngood.cli import console
from knowngood.cli.lookup_query import (
    atlas_of,
    completed,
    prefers_wheels,
    query_of_options,
    query_without_cells,
    show_answer_json,
    this_machine,
)
from knowngood.environment.machine import Machine
from knowngood.errors import EXIT_FAILED
from knowngood.fetch.places import Places
from knowngood.report.package_lookup import render_absence, render_package, render_wheel_answers
from knowngood.resolve.atlas_lookup import look_up_imports
from knowngood.resolve.lookup import WheelAnswers, look_up_wheels, torches_meant_by
from knowngood.resolve.publisher_names import publishers_wheels
from knowngood.results import atlas
from knowngood.results.atlas_wheels import WheelResults
from knowngood.results.lookup import Query, look_up
from knowngood.versions import minor_of

if TYPE_CHECKING:
    from knowngood.environment.lookup_here import LookupHere

_PUBLISHERS_WHEELS_NAMED = 16


def answer_for_package(options: argparse.Namespace, text: str) -> int:
    chosen = atlas_of(options)
    wanted = atlas.find_package(text, chosen.folder)
    entry = wanted.entry
    cells = atlas.cells_of(entry, wanted.requirement) if entry else []
    if not prefers_wheels(options) and (imported := chosen.wheels(wanted.requirement.name)):
        return _answer_from_wheels(options, wanted, chosen, imported)
    is_unknown_to_our_atlas = not cells and not options.origin
    # Reading a wheel shows only that it links, which meets no --require.
    if not options.require and (prefers_wheels(options) or is_unknown_to_our_atlas):
        return _answer_from_wheels(options, wanted, atlas.Atlas(), None)

    asked = query_of_options(options, cells)
    machine = this_machine(options)
    # The atlas does not vary the compiler or Python, so this machine's would only keep every cell from matching.
    query = completed(asked, machine, {"torch", "cuda"})
    answer = atlas.look_up_package(cells, query, options.require or "loads")
    commands, publishers = [], []
    if entry and machine:
        commands = _lookup_here(options, wanted, asked, machine, chosen).for_atlas(entry, answer, query)
    if entry:
        python = minor_of(completed(asked, machine, {"python"}).get("python", ""))
        for torch in torches_meant_by(query)[:_PUBLISHERS_WHEELS_NAMED]:
            publishers += publishers_wheels(entry, torch, python)
        publishers = list(dict.fromkeys(publishers))
    if options.json:
        show_answer_json(query, machine, install=commands, untried_wheels=publishers, **vars(answer))
    if not (entry and cells):
        console.show(render_absence(text, entry, chosen.names), to_stderr=options.json)
    elif not options.json:
        console.show(render_package(entry, answer, query, commands, publishers))
    return 0 if answer.matches else EXIT_FAILED


def _answer_from_wheels(
    options: argparse.Namespace, wanted: atlas.AtlasQuery, chosen: atlas.Atlas, imported: WheelResults | None
) -> int:
    """From the atlas's imports where they tell, and else by reading the wheels."""
    asked = query_without_cells(options)
    machine = this_machine(options)
    query = completed(asked, machine, {"torch", "python"})
    known = look_up_imports(wanted.requirement, query, imported, options.require) if imported else None
    if imported and not known and (options.require or options.origin):
        known = WheelAnswers(notes=["never tested: the atlas has not tried this combination"], is_from_the_atlas=True)
    if machine:
        answers, commands = _lookup_here(options, wanted, asked, machine, chosen).for_wheels(query, imported, known)
    else:
        progress = console.PlainProgress()
        answers = known or look_up_wheels(wanted.requirement, query, _places(options), progress, imported=imported)
        commands = answers.matches[0].install if answers.matches else []
    if options.require and not answers.is_from_the_atlas:  # its wheels were only read
        note = f"a wheel that only links is less than --require {options.require} asks"
        answers, commands = replace(answers, matches=[], notes=[*answers.notes, note]), []

    if options.json:
        fields = vars(look_up([], query))  # every field that an answer from results has
        fields |= {"matches": answers.matches, "failing": answers.failing, "notes": answers.notes}
        show_answer_json(query, machine, install=commands, **fields)
    else:
        is_shown_already = bool(answers.matches and answers.matches[0].install == commands)
        console.show(render_wheel_answers(answers, [] if is_shown_already else commands))
    if answers.is_the_default_indexs and not (answers.matches or commands or imported or prefers_wheels(options)):
        absence = render_absence(options.package[0], wanted.entry, chosen.names)
        console.show(f"\n{absence}", to_stderr=options.json)
    return 0 if answers.matches else EXIT_FAILED


def _places(options: argparse.Namespace) -> Places:
    return Places(tuple(options.extra_index_url), tuple(options.find_links))


def _lookup_here(
    options: argparse.Namespace, wanted: atlas.AtlasQuery, asked: Query, machine: Machine, chosen: atlas.Atlas
) -> "LookupHere":
    from knowngood.environment.lookup_here import LookupHere

    return LookupHere(wanted.requirement, asked, machine, _places(options), chosen, console.PlainProgress())
