"""The answer about one package, from the atlas or from its published wheels, for a terminal."""

import difflib
import itertools
import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime

from knowngood.diagnose.torch_symbols import describe_releases
from knowngood.model import CellResult
from knowngood.platforms import X86_64, judged
from knowngood.report.findings import wrapped
from knowngood.report.lookup import render_answer
from knowngood.report.text import paragraphs, plural, printable, titled
from knowngood.resolve.commands import install_command
from knowngood.resolve.lookup import WheelAnswer, WheelAnswers
from knowngood.resolve.publisher_names import NOT_TRIED_BY_US
from knowngood.resolve.queries import why_it_does_not_suit
from knowngood.results.atlas import AtlasEntry, limits_of, release_of
from knowngood.results.lookup import Answer, Query, differences

_FAILURES_SHOWN = 3


def age_of(cells: Sequence[CellResult | WheelAnswer]) -> str:
    """When the oldest of the cells was tested, since an answer is no newer than that."""
    oldest = min((cell.tested_at[:10] for cell in cells if cell.tested_at), default=None)
    if not oldest:
        return "not tested yet"
    days = (datetime.now(UTC).date() - date.fromisoformat(oldest)).days
    if days <= 0:
        return f"tested today ({oldest})"
    return f"tested {plural(days, 'day')} ago ({oldest})"


def _describe_wheel(matches: list[WheelAnswer], in_brief: bool) -> str:
    """`matches` are all for one wheel, each with another torch."""
    wheel = matches[0]
    torches = [match.axes["torch"] for match in matches]
    torch = describe_releases(torches) if len(torches) > 1 else torches[0]
    pythons = "any Python" if "any" in wheel.pythons else f"Python {', '.join(wheel.pythons)}"
    is_open_ended = "any" in wheel.pythons or any(python.endswith("+") for python in wheel.pythons)
    if is_open_ended and wheel.requires_python:
        pythons = f"Python {wheel.requires_python}"
    details = [f"for {pythons}"]
    if wheel.tested_at:
        details[0] += f"; {age_of(matches)} under Python {wheel.axes['python']}"
    if wheel.archs:
        details.append(f"device code: {', '.join(wheel.archs)}")
    details += wheel.notes
    lines = [f"  {wheel.package} {wheel.version} with torch {torch}"]
    if not in_brief:
        lines += [wrapped(detail, "    ") for detail in details]
    lines += [f"      {command}" for command in wheel.install]
    return printable("\n".join(lines))


def render_package(
    entry: AtlasEntry, answer: Answer, query: Query, commands: Sequence[str], publishers: Sequence[str] = ()
) -> str:
    """`publishers` are the addresses of wheels that we have not tried."""
    shown = [*answer.matches, *answer.failing, *answer.unproved, *answer.nearest] or entry.cells
    releases = list(dict.fromkeys(release_of(cell, entry) for cell in shown))
    if len(releases) > 1:
        answer = _with_releases_named(answer, entry)
    title = wrapped(f"{entry.package} {', '.join(releases)}, from the atlas: {age_of(shown)}")
    notes = [wrapped(f"note: {limit}") for limit in limits_of(entry)]
    if any(cell.lean for cell in [*answer.matches, *answer.nearest]):
        notes.append(wrapped("note: a lean build answers only for `knowngood install`; pip's own build was not tried"))
    blocks = ["\n".join([title, *notes]), render_answer(answer, query)]
    if publishers:
        blocks[1] = titled(
            wrapped(f"its publisher's wheels ({NOT_TRIED_BY_US}):"), [f"  {each}" for each in publishers]
        )
        blocks.append(f"this takes the one that fits, and proves it:\n  {install_command([entry.package])}")
    elif for_other_gpus := _only_built_for_other_gpus(answer, query):
        cell, any_gpu = for_other_gpus[0], {name: value for name, value in query.items() if name != "gpu"}
        blocks[1] = render_answer(replace(answer, matches=for_other_gpus), any_gpu)
        wanted = [f"{entry.package}=={release_of(cell, entry)}", f"torch=={cell.axes['torch']}", "--gpu", query["gpu"]]
        heading = f"never tested for compute capability {query['gpu']}. This builds it for that GPU, and proves it:"
        blocks.append(f"{heading}\n  {install_command(wanted)}")
    elif not answer.matches:
        if answer.never_tested and not answer.failing:
            blocks.append(f"this builds it for your torch, and proves it:\n  {install_command([entry.package])}")
        blocks.append("the atlas builds from source; --wheels reads its published wheels instead")
    return paragraphs(*blocks, _how_to_install(commands))


def _only_built_for_other_gpus(answer: Answer, query: Query) -> list[CellResult]:
    """The atlas builds for one GPU to save time, which is no reason to advise another GPU."""
    cells = [cell for cell in answer.nearest if differences(cell, query) == ["gpu"] and "torch" in cell.axes]
    return [cell for cell in cells if not why_it_does_not_suit(cell.axes["torch"], {"gpu": query["gpu"]})]


def _with_releases_named(answer: Answer, entry: AtlasEntry) -> Answer:
    """Until a new release is built everywhere, the cells of the one before it stand beside its own."""

    def named(cells: list[CellResult]) -> list[CellResult]:
        return [cell.but(id=f"{cell.id} ({entry.package} {release_of(cell, entry)})") for cell in cells]

    return replace(
        answer,
        matches=named(answer.matches),
        failing=named(answer.failing),
        unproved=named(answer.unproved),
        nearest=named(answer.nearest),
    )


def _how_to_install(commands: Sequence[str]) -> str:
    return titled("to install it here:", [f"  {printable(command)}" for command in commands])


def render_absence(wanted: str, entry: AtlasEntry | None, packages: Sequence[str]) -> str:
    """Names the package's other releases, or else the packages with a similar name."""
    if entry:
        alternatives = list(dict.fromkeys(release_of(cell, entry) for cell in entry.all_cells))
    else:
        alternatives = [name for name in difflib.get_close_matches(wanted, packages) if name != wanted]
    absence = f"the atlas has no results for {wanted}"
    if judged() != X86_64:
        absence += f" on {judged().name}"
    elif alternatives:
        absence += f"; it has {', '.join(alternatives)}"
    return f"{wrapped(absence)}\n  to find out: knowngood init --pypi {shlex.quote(wanted)} && knowngood run"


def _wheels_with(verdict: str, title: str, answers: WheelAnswers) -> str:
    """The atlas has a wheel for each of many torches, so only the first is shown in full."""
    by_file: dict[str, list[WheelAnswer]] = {}
    for match in answers.matches:
        if match.verdict == verdict:
            by_file.setdefault(match.file, []).append(match)
    wheels: list[str] = []
    for matches in by_file.values():
        wheels.append(_describe_wheel(matches, in_brief=answers.is_from_the_atlas and bool(wheels)))
    return titled(title, wheels)


def _failing_wheels(answers: WheelAnswers) -> list[str]:
    blocks = []
    for torch, wheels in itertools.groupby(answers.failing, lambda wheel: wheel.axes["torch"]):
        lines, shown = [], list(wheels)
        if answers.is_from_the_atlas and len(shown) > _FAILURES_SHOWN:  # the newest, and those nearest to what works
            shown = [shown[0], *shown[1 - _FAILURES_SHOWN :]]
        for wheel in shown:
            lines.append(wrapped(f"{wheel.package} {wheel.version}: {wheel.rule_detail}", "  "))
            if wheel.error and wheel.error not in str(wheel.rule_detail):
                lines.append(wrapped(wheel.error, "    "))
        verdict = "not these" if answers.matches else "no wheel fits"
        blocks.append(
            titled(f"{verdict}, of those {'tried' if answers.is_from_the_atlas else 'read'} for torch {torch}:", lines)
        )
    return blocks


def render_wheel_answers(answers: WheelAnswers, commands_here: Sequence[str]) -> str:
    blocks = [
        _wheels_with("loads", "loads (its wheel was installed and imported; its kernels were not run):", answers),
        _wheels_with("links", "links (its wheel finds every symbol; it was not imported or run):", answers),
        *_failing_wheels(answers),
        "\n".join(map(wrapped, answers.notes)),
        _how_to_install(commands_here),
    ]
    if answers.matches and answers.is_the_default_indexs and not answers.is_from_the_atlas:
        blocks.append(_how_to_try(answers.matches[0]))
    return paragraphs(*blocks)


def _how_to_try(match: WheelAnswer) -> str:
    return f"to really import it: knowngood init --pypi {match.package}=={match.version} --prebuilt && knowngood run"
