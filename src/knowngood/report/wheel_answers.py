"""What a package's published wheels link with, for a terminal."""

from knowngood.diagnose.torch_symbols import describe_releases
from knowngood.machine.wheel_lookup import WheelAnswer, WheelAnswers
from knowngood.report.findings import wrapped
from knowngood.report.text import paragraphs, printable, titled


def _match(same_release: list[WheelAnswer]) -> str:
    first, torches = same_release[0], [match.axes["torch"] for match in same_release]
    named = describe_releases(torches) if len(torches) > 1 else torches[0]
    pythons = "any Python" if "any" in first.pythons else f"Python {', '.join(first.pythons)}"
    details = [f"for {pythons}", *first.notes]
    if first.archs:
        details.insert(1, f"device code: {', '.join(first.archs)}")
    lines = [f"  {first.package} {first.version} with torch {named}", *(wrapped(line, "    ") for line in details)]
    return printable("\n".join([*lines, *(f"      {command}" for command in first.install)]))


def render_wheel_answers(answers: WheelAnswers) -> str:
    by_file: dict[str, list[WheelAnswer]] = {}
    for match in answers.matches:
        by_file.setdefault(match.file, []).append(match)
    failing = [wrapped(f"{each.package} {each.version}: {each.rule_detail}", "  ") for each in answers.failing]
    torch = answers.failing[0].axes["torch"] if answers.failing else ""
    matches = list(map(_match, by_file.values()))
    return paragraphs(
        titled("links (its wheel finds every symbol; it was not imported or run):", matches),
        titled(f"{'not these' if answers.matches else 'no wheel fits'}, of those read for torch {torch}:", failing),
        *map(wrapped, answers.notes),
        _how_to_try(answers.matches[0]) if answers.matches else "",
    )


def _how_to_try(match: WheelAnswer) -> str:
    return f"to really import it: knowngood init --pypi {match.package}=={match.version} --prebuilt && knowngood run"
