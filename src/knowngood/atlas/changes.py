"""Finding what a refresh broke and what it mended, by comparing the atlas before and after."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.errors import FormatError
from knowngood.model import now
from knowngood.results import atlas, offers
from knowngood.results.atlas import Atlas, AtlasEntry
from knowngood.results.atlas_changes import AtlasChange, with_torch
from knowngood.results.atlas_wheels import WheelResults
from knowngood.verdicts import FAILED, GOOD
from knowngood.versions import numbers


@dataclass(frozen=True)
class Standing:
    """Of one package with one torch."""

    works: str | None  # the newest release that does, as it was published
    fails: str | None  # the newest release that was tried, if that is another
    why: str = ""


Standings = Mapping[str, Mapping[str, Standing]]  # by package, then by torch


def standings_of(whole: Atlas) -> Standings:
    """A package whose results are damaged is left out. Its refresh reports that."""
    standings = {}
    for name in whole.packages:
        try:
            if results := whole.wheels(name):
                standings[name] = _of_wheels(results)
            elif entry := whole.entry(name):
                standings[name] = _of_builds(entry)
        except FormatError:
            continue
    return standings


def _of_wheels(results: WheelResults) -> dict[str, Standing]:
    standings = {}
    for search in results.searches:
        tries = [tried for tried in results.tried_with(search.torch) if not tried.is_forced]
        works = next((tried.version for tried in tries if tried.works), None)
        if tries and not tries[0].works:
            standings[search.torch] = Standing(works, tries[0].version, tries[0].findings[0].message)
        elif works:
            standings[search.torch] = Standing(works, None)
        else:
            standings[search.torch] = Standing(None, search.newest, search.why_none or "")
    return standings


def _of_builds(entry: AtlasEntry) -> dict[str, Standing]:
    standings = {}
    # A package that is built without torch has one standing, under no torch's name.
    by_torch = offers.cells_by_torch(entry) or {"": atlas.cells_of(entry, Requirement(entry.package))}
    for torch, cells in by_torch.items():
        plain = [cell for cell in cells if not atlas.is_ported(cell)]
        failed = next((cell for cell in plain if cell.verdict in FAILED), None)
        good = next((cell for cell in plain if cell.verdict in GOOD), None)
        works = atlas.release_of(good, entry) if good else None
        if failed:
            standings[torch] = Standing(works, atlas.release_of(failed, entry), offers.why_no_build([failed]))
        elif works:
            standings[torch] = Standing(works, None)
    return standings


def changes_between(before: Standings, after: Standings) -> list[AtlasChange]:
    """Filling a gap is no change. A torch that is newer than all before it is compared with the newest of those."""
    changes = []
    for package, by_torch in after.items():
        known = before.get(package, {})
        newest = max(known, key=numbers, default=None)
        for torch, standing in by_torch.items():
            compared_with = newest if newest and numbers(torch) > numbers(newest) else torch
            if compared_with in known:
                if change := _change(package, torch, known[compared_with], standing, compared_with):
                    changes.append(change)
    return changes


def _change(package: str, torch: str, was: Standing, standing: Standing, torch_before: str) -> AtlasChange | None:
    found = {"package": package, "torch": torch, "at": now()}
    has_lost_ground = was.works and (not standing.works or Version(standing.works) < Version(was.works))
    if was.works and standing.fails and (has_lost_ground or standing.fails != was.fails):
        worked = f"{was.works} worked{with_torch(torch_before)}"
        return AtlasChange(kind="broken", version=standing.fails, detail=f"{standing.why}; {worked}", **found)
    if standing.works and was.fails and torch == torch_before and not (was.works and standing.fails):
        return AtlasChange(kind="fixed", version=standing.works, detail=f"{was.fails} failed", **found)
    return None
