"""What is known about a combination. The page's form (report/page/lookup.js) gives the same answers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from knowngood.config.values import value_matches
from knowngood.model import SYSTEM, CellResult
from knowngood.results.gpus import cautions, least_driver, runs_on
from knowngood.verdicts import FAILED, GOOD, Verdict
from knowngood.versions import TorchVersion, numbers

# What each change costs a user. Any two outweigh any one, but for a new driver or GPU.
CHANGE_COSTS = {"torch": 10, "cutlass": 11, "compiler": 12, "python": 13, "cuda": 14, "driver": 40, "gpu": 100}
NEAREST = 3
Query = Mapping[str, str]


@dataclass(frozen=True)
class Answer:
    matches: list[CellResult]
    failing: list[CellResult]  # failed, or ruled out
    unproved: list[CellResult]  # only loads, where verified is required
    stale: list[CellResult]  # tested on other inputs, so they say nothing
    never_tested: int
    between: list[CellResult]  # those of the never tested that lie between two which agree
    nearest: list[CellResult]


def value_of(cell: CellResult, axis: str) -> str | None:
    """What a query is compared with: the configured value, made exact by what was observed."""
    value = cell.axes.get(axis)
    if value and (value == SYSTEM or axis == "torch"):
        return cell.versions.get(axis, value)
    return value


def _stands_in_for_release(value: str, wanted: str) -> bool:
    """What a nightly or a vendor's build did says nothing certain about the release with its number."""
    asks_for_release = wanted != "*" and TorchVersion.parse(wanted).is_official_release
    return asks_for_release and not TorchVersion.parse(value).is_official_release


def differences(cell: CellResult, query: Query) -> list[str]:
    """The queried things in which the cell is another."""

    def fits(name: str, wanted: str) -> bool:
        if name == "gpu":
            return runs_on(cell, wanted)
        if name == "driver":
            return numbers(wanted) >= (least_driver(cell, query.get("gpu")),)
        value = value_of(cell, name)
        if value is None or (name == "torch" and _stands_in_for_release(value, wanted)):
            return False
        return value_matches(name, wanted, value)

    return [name for name, wanted in query.items() if not fits(name, wanted)]


def _distance(cell: CellResult, query: Query, changed: Sequence[str]) -> int:
    def place(text: str) -> int:
        major, minor = (*map(int, re.findall(r"[0-9]+", text)[:2]), 0, 0)[:2]
        return 100 * major + minor

    return sum(abs(place(value_of(cell, name) or "") - place(query[name])) for name in changed if name in cell.axes)


def _nearest(good: Sequence[tuple[CellResult, list[str]]], query: Query) -> list[CellResult]:
    def rank(pair: tuple[CellResult, list[str]]) -> tuple[int, int, bool]:
        cell, changed = pair
        cost = sum(CHANGE_COSTS[name] for name in changed)
        return cost, _distance(cell, query, changed), cell.verdict is not Verdict.VERIFIED

    # A cell that lacks a queried axis is no neighbour: no change leads to it.
    reachable = [(cell, changed) for cell, changed in good if {*changed} <= {*cell.axes, "gpu", "driver"}]
    return [cell for cell, _ in sorted(reachable, key=rank)[:NEAREST]]


def _with_cautions(cell: CellResult, query: Query) -> CellResult:
    """As notes, so that a program which is offered the cell is told too."""
    if cell.verdict not in GOOD or not ("gpu" in query or cell.patch_risks):
        return cell
    return cell.but(notes=list(dict.fromkeys([*cell.notes, *cautions(cell, query.get("gpu"))])))


def look_up(cells: Sequence[CellResult], query: Query, require_verified: bool = False) -> Answer:
    good = {Verdict.VERIFIED} if require_verified else GOOD
    cells = [_with_cautions(cell.last_known or cell, query) for cell in cells]
    compared = [(cell, differences(cell, query)) for cell in cells]
    stale = [cell for cell, changed in compared if cell.stale and not changed]
    compared = [(cell, changed) for cell, changed in compared if not cell.stale]
    fitting = [cell for cell, changed in compared if not changed]
    matches = sorted(
        (cell for cell in fitting if cell.verdict in good), key=lambda cell: cell.verdict is not Verdict.VERIFIED
    )
    return Answer(
        matches=matches,
        failing=[cell for cell in fitting if cell.verdict in FAILED or cell.verdict is Verdict.UNSUPPORTED],
        unproved=[cell for cell in fitting if cell.verdict in GOOD - good],
        stale=stale,
        never_tested=sum(cell.verdict in (None, Verdict.ERROR) for cell in fitting),
        between=[cell for cell in fitting if cell.between],
        nearest=[] if matches else _nearest([pair for pair in compared if pair[0].verdict in good], query),
    )
