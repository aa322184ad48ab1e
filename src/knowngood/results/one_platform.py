"""A cell has the same id on every platform, so results are kept apart: one platform's never answer for another."""

from collections.abc import Iterable

from knowngood.errors import UsageError
from knowngood.model import CellResult
from knowngood.platforms import X86_64


def platform_of_cell(cell: CellResult) -> str:
    return cell.platform or X86_64.name  # the first release wrote none, and knew no other


def platforms_of(cells: Iterable[CellResult]) -> set[str]:
    return set(map(platform_of_cell, cells))


def require_one_platform(stored: Iterable[CellResult], arriving: set[str], place: object) -> None:
    platforms = platforms_of(stored) | arriving
    if len(platforms) > 1:
        message = f"{place} would mix results for {' and '.join(sorted(platforms))}"
        raise UsageError(message, "give each platform a folder of its own with --out")
