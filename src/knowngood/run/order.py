"""The order in which cells run."""

from collections.abc import Sequence

from knowngood.layers.spec import Role
from knowngood.run.workers import Pending

_HEAVIEST_FIRST: tuple[Role, ...] = ("torch", "cuda", "compiler")


def _toolchain(cell: Pending) -> tuple[str, ...]:
    layers = cell.planned.layers
    return tuple(layers[role].name if role in layers else "" for role in _HEAVIEST_FIRST)


def by_layers(cells: Sequence[Pending]) -> list[Pending]:
    """Each torch's cells together, so that a layer is never needed again once they are done."""
    return sorted(cells, key=_toolchain)


def for_sharing(cells: Sequence[Pending]) -> list[Pending]:
    """One cell of each toolchain first, each with another CUTLASS.

    Neighbours then compile different objects instead of waiting for the same one.
    """
    groups: dict[tuple[str, ...], list[Pending]] = {}
    for cell in by_layers(cells):
        groups.setdefault(_toolchain(cell), []).append(cell)
    ranked = []
    for number, group in enumerate(groups.values()):
        ranked += [((place - number) % len(group), number, cell) for place, cell in enumerate(group)]
    return [cell for *_, cell in sorted(ranked, key=lambda entry: entry[:2])]
