"""Cells in a row along an ordered axis, and what the tested ones suggest of those between them."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from knowngood.model import Between, Cell, Results
from knowngood.verdicts import BUILT
from knowngood.versions import NIGHTLY, CompilerVersion, TorchVersion, is_release, natural_key, numbers

# The ids of cells that differ in one axis only, in its order.
Line = list[str]


def _series(axis: str, value: str) -> str | None:
    """Values of one series have an order. A commit, `system` and a variable's value have none."""
    if axis == "compiler":
        compiler = CompilerVersion.parse(value)
        return compiler.family if compiler.release else None
    if axis == "torch":
        torch = TorchVersion.parse(value)
        is_ordered = (numbers(value) or torch.release == NIGHTLY) and not torch.is_vendors
    elif axis == "cutlass":
        is_ordered = is_release(value)
    else:
        is_ordered = axis in ("cuda", "python", "arch") and bool(numbers(value)) and ";" not in value
    return axis if is_ordered else None


def lines_of(cells: Iterable[Cell]) -> list[Line]:
    lines: dict[Hashable, list[tuple[object, str]]] = {}
    for cell in cells:
        for axis, value in cell.axes.items():
            if series := _series(axis, value):
                others = frozenset(item for item in cell.axes.items() if item[0] != axis)
                lines.setdefault((series, others), []).append((natural_key(value), cell.id))
    return [[cell for _, cell in sorted(line)] for line in lines.values() if len(line) > 1]


@dataclass(frozen=True)
class Stretch:
    """A part of a line: two known cells, and those between them, which are not."""

    first: str
    inside: Line
    last: str


def stretches(lines: Iterable[Line], known: Mapping[str, object]) -> Iterator[Stretch]:
    for line in lines:
        places = [place for place, cell in enumerate(line) if cell in known]
        for first, last in itertools.pairwise(places):
            if last - first > 1:
                yield Stretch(line[first], line[first + 1 : last], line[last])


def enclosed(lines: Sequence[Line], outcomes: Mapping[str, Hashable]) -> dict[str, tuple[str, str]]:
    """Each untested cell that lies between two with one outcome, with those two.

    The inside of a grid is enclosed by its enclosed edges. A cell whose neighbours differ on any line is not enclosed.
    """
    witnesses = {cell: (cell, cell) for cell in outcomes}
    disputed: set[str] = set()
    while True:
        found: dict[str, tuple[str, str]] = {}
        for stretch in stretches(lines, witnesses):
            first, last = witnesses[stretch.first][0], witnesses[stretch.last][1]
            for cell in stretch.inside:
                earlier = found.setdefault(cell, (first, last))[0]
                if not outcomes[first] == outcomes[last] == outcomes[earlier]:
                    disputed.add(cell)
        agreed = {cell: pair for cell, pair in found.items() if cell not in disputed}
        if not agreed:
            return {cell: pair for cell, pair in witnesses.items() if cell not in outcomes}
        witnesses |= agreed


def with_gaps_described(results: Results) -> Results:
    """Each cell that was never tested says between which two it lies, if their results are current and agree."""
    if not results.never_tested:
        return results
    known = [cell.last_known or cell for cell in results.cells]
    causes = {cell.id: cell.cause for cell in known if cell.verdict in BUILT and not cell.stale}
    lines = lines_of([*(cell for cell in known if not cell.rule), *results.never_tested])
    pairs = enclosed(lines, causes)
    between = {cell: Between(cells=list(pair), cause=causes[pair[0]]) for cell, pair in pairs.items()}
    return results.but(never_tested=[cell.but(between=between.get(cell.id)) for cell in results.never_tested])
