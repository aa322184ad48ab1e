"""Running fewer cells: a pairwise sample, or one shard of many."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from knowngood.model import axis_order
from knowngood.plan.planner import Plan, PlannedCell
from knowngood.versions import natural_key

_HEAVIEST_FIRST = ("torch", "cuda", "python", "compiler")
# Installing a toolchain and compiling its first binding takes about as long as this many further cells.
_NEW_TOOLCHAIN_COST = 3
Row = tuple[str, ...]


def _pairs(row: Row) -> set[tuple[tuple[int, str], ...]]:
    return set(itertools.combinations(enumerate(row), min(2, len(row))))


def pairwise(rows: Sequence[Row]) -> set[Row]:
    """Rows that between them hold every pair of values that any row holds."""
    from allpairspy import AllPairs

    if not rows or len(rows[0]) < 3:
        return set(rows)
    starts = {row[:length] for row in rows for length in range(1, len(row) + 1)}
    columns = [list(dict.fromkeys(column)) for column in zip(*rows, strict=True)]
    chosen = {tuple(row) for row in AllPairs(columns, filter_func=lambda start: tuple(start) in starts)}
    # The library stops at its first dead end, which rules can put well before the last pair.
    lacking = {pair for row in rows for pair in _pairs(row)} - {pair for row in chosen for pair in _pairs(row)}
    for least_gain in range(len(_pairs(rows[0])), 0, -1):
        if not lacking:
            break
        for row in rows:
            if len(gained := _pairs(row) & lacking) >= least_gain:
                chosen.add(row)
                lacking -= gained
    return chosen


def _keeping(plan: Plan, kept: set[str], among: Sequence[PlannedCell]) -> Plan:
    dropped = {planned.cell.id: planned.cell for planned in among if planned.cell.id not in kept}
    cells = [planned for planned in plan.cells if planned.cell.id not in dropped]
    return replace(plan, cells=cells, unselected=[*plan.unselected, *dropped.values()])


def sampled(plan: Plan) -> Plan:
    runnable = [planned for planned in plan.cells if planned.can_run]
    axes = sorted({axis for planned in runnable for axis in planned.cell.axes}, key=axis_order)
    rows = {tuple(planned.cell.axes.get(axis, "") for axis in axes): planned.cell.id for planned in runnable}
    return _keeping(plan, {rows[row] for row in pairwise(list(rows))}, runnable)


def _toolchain(planned: PlannedCell) -> tuple[object, ...]:
    return tuple(natural_key(planned.cell.axes.get(axis, "")) for axis in _HEAVIEST_FIRST)


def sharded(plan: Plan, number: int, count: int) -> Plan:
    """Neighbours in toolchain order, cut into runs of equal cost. It depends on nothing of this machine's cache."""
    cells = sorted((planned for planned in plan.cells if not planned.ruled_out), key=_toolchain)
    costs: list[float] = []
    for _, group in itertools.groupby(cells, _toolchain):
        size = len(list(group))
        costs += [1 + _NEW_TOOLCHAIN_COST / size] * size
    total, kept, shard, spent = sum(costs), set(), 1, 0.0
    for place, (planned, cost) in enumerate(zip(cells, costs, strict=True)):
        is_full = spent + cost / 2 > total * shard / count
        if place and shard < count and (is_full or len(cells) - place <= count - shard):
            shard += 1
        spent += cost
        if shard == number:
            kept.add(planned.cell.id)
    return _keeping(plan, kept, cells)
