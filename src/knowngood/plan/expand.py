"""The matrix to its cells."""

import itertools
import math
from collections.abc import Sequence

from knowngood.config.load import Project
from knowngood.config.selectors import CELL_ID, Selector, selects
from knowngood.config.values import LATEST
from knowngood.model import Cell, axis_order, cell_id
from knowngood.plan.catalog import Catalog

MAX_CELLS = 200_000


def with_latest_resolved(selector: Selector, catalog: Catalog) -> Selector:
    def resolved(axis: str, pattern: str) -> list[str]:
        return catalog.resolve(axis, pattern) if LATEST in pattern and axis != CELL_ID else [pattern]

    return {axis: [value for pattern in selector[axis] for value in resolved(axis, pattern)] for axis in selector}


def _values(axis: str, specs: Sequence[str], catalog: Catalog) -> list[str]:
    return list(dict.fromkeys(value for spec in specs for value in catalog.resolve(axis, spec)))


def expand(project: Project, catalog: Catalog) -> list[Cell]:
    """An included block takes the axes that it leaves out from the main one, and is not subject to `exclude`."""
    matrix = project.config.matrix
    main = matrix.written()
    excluded = [with_latest_resolved(selector, catalog) for selector in matrix.exclude]
    cells: dict[str, Cell] = {}
    blocks: list[tuple[dict[str, list[str]], Sequence[Selector]]] = [(main, excluded)]
    blocks += [(main | block.written(), []) for block in matrix.include]
    for written, exclude in blocks:
        if not written:
            continue
        names = sorted(written, key=axis_order)
        columns = [_values(name, written[name], catalog) for name in names]
        if (count := len(cells) + math.prod(map(len, columns))) > MAX_CELLS:
            raise project.error(["matrix"], f"has {count:,} cells; the limit is {MAX_CELLS:,}", "use fewer values")
        for combination in itertools.product(*columns):
            axes = dict(zip(names, combination, strict=True))
            if not any(selects(selector, axes) for selector in exclude):
                cell = Cell(id=cell_id(axes), axes=axes)
                cells.setdefault(cell.id, cell)
    return list(cells.values())
