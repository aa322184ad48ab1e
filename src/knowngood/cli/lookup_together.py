"""`knowngood lookup` for several packages, or for a requirements file."""

import argparse
import re
import shlex
from collections.abc import Sequence

from packaging.requirements import Requirement

from knowngood.cli import console
from knowngood.cli.lookup_query import (
    atlas_of,
    completed,
    query_without_cells,
    show_answer_json,
    this_machine,
)
from knowngood.errors import EXIT_FAILED, UsageError
from knowngood.fetch import settings
from knowngood.fetch.logins import hide_logins
from knowngood.fetch.places import Places
from knowngood.install.arguments import Wishes
from knowngood.redaction import redact
from knowngood.report.together import render_together
from knowngood.requirements import applicable_without_markers, can_all_hold, name_of
from knowngood.resolve.together import Offering, TogetherAnswer, TogetherQuestion, look_up_together
from knowngood.results.atlas import Atlas
from knowngood.results.lookup import Query
from knowngood.versions import USUAL_PYTHON


def answer_for_several(options: argparse.Namespace) -> int:
    machine = this_machine(options)
    query = completed(query_without_cells(options), machine, {"torch", "python"})
    answer = _answer(options, query, atlas_of(options))
    if options.json:
        show_answer_json(query, machine, install=answer.matches[0].install if answer.matches else [], **vars(answer))
    else:
        console.show(render_together(answer))
    return 0 if answer.matches else EXIT_FAILED


def _answer(options: argparse.Namespace, query: Query, atlas: Atlas) -> TogetherAnswer:
    if options.wheels:
        raise UsageError("--wheels goes with one package")
    wishes = Wishes(extra_indexes=list(options.extra_index_url), find_links=list(options.find_links))
    for text in options.package:
        wishes.add(text)
        if wishes.locations:
            raise UsageError(f"{redact(text)} is not a package such as torchsort", "`knowngood check` reads a wheel")
    python = query.get("python", USUAL_PYTHON)
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", python):
        raise UsageError(f"--python {python}: for several packages, give one version such as 3.12")
    typed = applicable_without_markers(wishes.requirements, python)
    for path in options.requirement:
        wishes.read_file(path)
    hide_logins([wishes.index or "", *wishes.extra_indexes, *wishes.find_links])
    requirements = applicable_without_markers(wishes.requirements, python)
    if not (requirements or wishes.locations):
        raise UsageError("there is no package to look up", "name one, or a requirements file that lists some")

    pins_of_wheels = [location.pin for location in wishes.locations if location.pin]
    question = TogetherQuestion(
        requirements,
        applicable_without_markers([*wishes.constraints, *pins_of_wheels], python),
        query,
        options.require,
        _for_install(options, typed, atlas),
        _unjudged(wishes),
    )
    for name in map(name_of, requirements):
        if not can_all_hold(question.allowed(name).specifier):
            raise UsageError(f"no release can be {question.allowed(name)}", "take one of those requirements out")
    places = Places(tuple(wishes.extra_indexes), tuple(wishes.find_links))
    if wishes.index or wishes.no_index:  # or a private package's name would go to the default index
        settings.use_indexes(settings.Indexes(default=wishes.index, only_links=wishes.no_index))

    def outside(wanted: Requirement) -> tuple[Offering, bool]:
        from knowngood.resolve.outside_offers import outside_offering

        return outside_offering(wanted, query, places, console.PlainProgress())

    answer = look_up_together(question, atlas, outside)
    if options.origin:
        answer.notes.extend(_how_to_get_the_ports(answer, str(options.origin)))
    return answer


def _how_to_get_the_ports(answer: TogetherAnswer, atlas: str) -> list[str]:
    """`install` has only the ports that come with knowngood."""
    offers = [offer for combination in [*answer.matches, *answer.unproved] for offer in combination.packages]
    notes = []
    for name in dict.fromkeys(offer.name for offer in offers if offer.ported):
        command = shlex.join(["knowngood", "patch", name, "--from", atlas, "--into", name])
        notes.append(f"`install` does not read this atlas's ports. Run `{command}`, and install that folder")
    return notes


def _unjudged(wishes: Wishes) -> list[str]:
    """The atlas's results are for the wheels on PyPI."""
    unjudged = [redact(location.name or location.address) for location in wishes.locations]
    if wishes.index or wishes.no_index or wishes.extra_indexes or wishes.find_links:
        unjudged.append("the builds that your indexes may have in place of PyPI's")
    if "--no-binary" in wishes.ignored_options:
        unjudged.append("the builds that --no-binary asks for")
    return unjudged


def _for_install(options: argparse.Namespace, typed: Sequence[Requirement], atlas: Atlas) -> list[str]:
    """All that the pins of the atlas's packages do not say."""
    arguments = []
    for requirement in typed:
        name = name_of(requirement)
        is_pinned = name == "torch" or atlas.wheels(name) or atlas.entry(name)
        if requirement.extras or not is_pinned:
            arguments.append(str(requirement))
    for path in options.requirement:
        arguments += ["-r", str(path)]
    for address in options.extra_index_url:
        arguments += ["--extra-index-url", redact(address)]
    for address in options.find_links:
        arguments += ["--find-links", redact(address)]
    if options.gpu:
        arguments += ["--gpu", options.gpu]
    return arguments
