"""The answer about several packages, for a terminal."""

import itertools

from knowngood.report.findings import wrapped
from knowngood.report.text import paragraphs, printable, titled
from knowngood.resolve.together import Combination, Obstacle, TogetherAnswer
from knowngood.results.offers import Offer
from knowngood.versions import numbers

_OBSTACLES_SHOWN = 12


def proof_of(offer: Offer) -> str:
    """What was proved of it, and when."""
    if not offer.verdict:
        return "nothing in it links against torch" if offer.origin == "index" else "not tried"
    words = [f"its wheel {offer.verdict}" if offer.origin == "index" else f"built from source, {offer.verdict}"]
    if offer.ported:
        words.append("with our port")
    if offer.lean:
        words.append("as `knowngood install` builds it")
    if offer.tested_at:
        words.append(f"tested {offer.tested_at[:10]}")
    return ", ".join(words)


def _in_full(combination: Combination) -> list[str]:
    cuda = f" (CUDA {combination.cuda})" if combination.cuda else ""
    lines = [f"  torch {combination.torch}{cuda}"]
    for offer in [offer for offer in combination.packages if offer.version or offer.notes]:
        lines.append(wrapped(f"{offer.name} {offer.version or ''}".strip() + f": {proof_of(offer)}", "    "))
        lines += [wrapped(note, "      ") for note in offer.notes]
    return [*lines, *(f"    {printable(command)}" for command in combination.install)]


def _in_brief(combination: Combination) -> list[str]:
    proofs = [f"{offer.name} {offer.verdict or 'not tried'}" for offer in combination.packages if offer.version]
    heading = wrapped(f"torch {combination.torch}: {', '.join(proofs)}".removesuffix(": "), "  ")
    return [heading, *(f"    {printable(command)}" for command in combination.install)]


def _listing(title: str, combinations: list[Combination]) -> str:
    """The newest in full, since the notes on the others mostly repeat."""
    if not combinations:
        return ""
    first, *others = combinations
    return titled(title, [*_in_full(first), *itertools.chain(*map(_in_brief, others))])


def _obstacles(obstacles: list[Obstacle], fitting: list[Combination]) -> list[str]:
    """A line for each run of torches that have the same one."""

    def run_of(obstacle: Obstacle) -> tuple[str, str, int]:
        newer_that_fit = sum(numbers(each.torch) > numbers(obstacle.torch) for each in fitting)
        return obstacle.package, obstacle.reason, newer_that_fit

    lines = []
    for (package, reason, _), group in itertools.groupby(obstacles, run_of):
        torches = [obstacle.torch for obstacle in group]
        span = torches[0] if len(torches) == 1 else f"{torches[-1]} to {torches[0]}"
        subject = "" if package == "torch" else f"{package}: "
        lines.append(wrapped(f"torch {span}: {subject}{reason}", "  "))
    if len(lines) > _OBSTACLES_SHOWN:
        return [*lines[:_OBSTACLES_SHOWN], "  and older ones, which the JSON lists"]
    return lines


def render_together(answer: TogetherAnswer) -> str:
    blocks = [
        _listing(
            "all of them work with these (each was tried by itself; `install` proves them together):", answer.matches
        ),
        _listing("nothing is known to fail with these, but not all is proved:", answer.unproved),
    ]
    fitting = [*answer.matches, *answer.unproved]
    if fitting and (left := [offer.name for offer in fitting[0].packages if not (offer.version or offer.notes)]):
        blocks.append(
            wrapped(f"not tried, and left to the installer, since they link against no torch: {', '.join(left)}")
        )
    title = "not with these:" if fitting else "no torch is known to work with all of them:"
    blocks.append(titled(title, _obstacles(answer.failing, fitting)))
    return paragraphs(*blocks, *map(wrapped, answer.notes))
