"""From many red cells to the few axis values that they have in common."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from knowngood.model import CellResult, axis_order
from knowngood.verdicts import BUILT
from knowngood.versions import is_release, natural_key, numbers

_MOST_NAMED = 3
_TITLES = {"cuda": "CUDA", "cutlass": "CUTLASS", "python": "Python"}
# Where the cells can't tell two axes apart, the one that the cause is about is kept.
_ABOUT = {
    "cutlass": ("cutlass", "cuda"),
    "compiler": ("compiler", "cuda"),
    "nvcc": ("compiler", "cuda"),
    "arch": ("arch", "cuda"),
}


@dataclass(frozen=True)
class _Condition:
    axis: str
    sign: str  # >=, <= or in
    values: tuple[str, ...]

    def holds(self, cell: CellResult) -> bool:
        value = cell.axes.get(self.axis)
        if value is None or self.sign == "in":
            return value in self.values
        (family, found), (wanted_family, bound) = _rank(self.axis, value), _rank(self.axis, self.values[0])
        if not found or family != wanted_family:
            return False
        return found >= bound if self.sign == ">=" else found <= bound


@dataclass(frozen=True)
class Pattern:
    """Every tested cell that meets `when` fails with this cause. `when` names only values that were tested."""

    when: str
    cause: str
    cells: list[str]

    def __str__(self) -> str:
        where = f"whenever {self.when}" if self.when else "in every tested cell"
        count = "the 1 such cell that was" if len(self.cells) == 1 else f"all {len(self.cells)} such cells that were"
        return f"fails {where}: {self.cause} ({count} tested)"


@functools.cache
def _rank(axis: str, value: str) -> tuple[str, tuple[int, ...]]:
    """A value's family and its place in it. One that has no order, such as a commit, has no place."""
    family, _, version = value.rpartition("-") if axis == "compiler" else ("", "", value)
    is_ordered = axis in ("cuda", "torch", "compiler", "python", "arch") or (axis == "cutlass" and is_release(value))
    return family, numbers(version) if is_ordered and ";" not in value else ()


def _box(cells: Sequence[CellResult]) -> list[_Condition]:
    """The tightest conditions that all these cells meet."""
    conditions = []
    for axis in sorted(set.intersection(*(set(cell.axes) for cell in cells)), key=axis_order):
        values = sorted({cell.axes[axis] for cell in cells}, key=natural_key)
        ranks = [_rank(axis, value) for value in values]
        if all(place for _, place in ranks) and len({family for family, _ in ranks}) == 1:
            conditions += [_Condition(axis, ">=", (values[0],)), _Condition(axis, "<=", (values[-1],))]
        else:
            conditions.append(_Condition(axis, "in", tuple(values)))
    return conditions


def _meeting(conditions: Sequence[_Condition], cells: Sequence[CellResult]) -> list[CellResult]:
    return [cell for cell in cells if all(condition.holds(cell) for condition in conditions)]


def _loosened(conditions: list[_Condition], others: Sequence[CellResult], cause: str) -> list[_Condition]:
    about = next((axes for word, axes in _ABOUT.items() if word in cause), ("torch", "cuda"))
    for condition in sorted(conditions, key=lambda c: (c.axis in about, c.axis == about[0])):
        fewer = [other for other in conditions if other != condition]
        if not _meeting(fewer, others):
            conditions = fewer
    return conditions


def _describe(conditions: Sequence[_Condition], cells: Sequence[CellResult]) -> str:
    """By the values that these cells have. A bound would speak of releases that nobody tried."""
    parts = []
    for axis in dict.fromkeys(condition.axis for condition in conditions):
        values = sorted({cell.axes[axis] for cell in cells}, key=natural_key)
        text = " or ".join(values)
        if len(values) > _MOST_NAMED and all(c.sign != "in" for c in conditions if c.axis == axis):
            text = f"any of the {len(values)} tested from {values[0]} to {values[-1]}"
        parts.append(f"{_TITLES.get(axis, axis)} is {text}")
    return " and ".join(parts)


def blame_axes(cells: Sequence[CellResult], most: int = 20) -> list[Pattern]:
    """Only cells that were built count, for and against. Errors, older sources and untested cells say nothing."""
    tested = [cell for cell in cells if cell.verdict in BUILT and not cell.stale]
    patterns: list[Pattern] = []
    for cause in dict.fromkeys(cell.cause for cell in tested if cell.cause):
        failing = [cell for cell in tested if cell.cause == cause]
        others = [cell for cell in tested if cell.cause != cause]
        left = failing
        while left and len(patterns) < most:
            whole = _box(left)
            conditions = _box(left[:1]) if _meeting(whole, others) else whole
            if _meeting(conditions, others):  # another cell has the same values and more axes
                left = left[1:]
                continue
            conditions = _loosened(conditions, others, cause)
            met = _meeting(conditions, failing)
            covered = dict.fromkeys(cell.id for cell in met)
            patterns.append(Pattern(_describe(conditions, met), cause, list(covered)))
            left = [cell for cell in left if cell.id not in covered]
    return sorted(patterns, key=lambda pattern: -len(pattern.cells))
