"""The atlas's answer about one package, for a terminal."""

import difflib
import shlex
from collections.abc import Sequence
from datetime import UTC, date, datetime

from knowngood.model import CellResult
from knowngood.report.findings import wrapped
from knowngood.report.lookup import render_answer
from knowngood.report.text import paragraphs, plural, titled
from knowngood.results.atlas import Entry, limits_of, release_of
from knowngood.results.installing import install_commands
from knowngood.results.lookup import Answer, Query, differences
from knowngood.results.routes import how_to_change


def age_of(cells: Sequence[CellResult]) -> str:
    """Of the oldest, since an answer is no newer than that."""
    oldest = min((cell.tested_at[:10] for cell in cells if cell.tested_at), default=None)
    if not oldest:
        return "not tested yet"
    days = (datetime.now(UTC).date() - date.fromisoformat(oldest)).days
    return f"tested {'today' if days <= 0 else plural(days, 'day') + ' ago'} ({oldest})"


def render_package(entry: Entry, answer: Answer, query: Query, here: Query | None) -> str:
    shown = [*answer.matches, *answer.failing, *answer.unproved, *answer.nearest] or entry.cells
    releases = ", ".join(dict.fromkeys(release_of(cell, entry) for cell in shown))
    title = wrapped(f"{entry.package} {releases}, from the atlas: {age_of(shown)}")
    title = "\n".join([title, *(wrapped(f"note: {limit}") for limit in limits_of(entry))])
    commands = [] if here is None else how_to_install(entry, answer, query, here)
    heading = "to install it here:" if answer.matches else "to install it with the nearest that is known to be good:"
    wheels = "" if answer.matches else "the atlas builds from source; --wheels reads its published wheels instead"
    return paragraphs(title, render_answer(answer, query), wheels, titled(heading, [f"  {line}" for line in commands]))


def how_to_install(entry: Entry, answer: Answer, query: Query, here: Query) -> list[str]:
    """With the best match; else with the nearest cell, after the changes that lead to it."""
    cell = next(iter([*answer.matches, *answer.nearest]), None)
    if not cell:
        return []
    steps = how_to_change(cell, here.get("gpu"))
    changed = differences(cell, {name: value for name, value in here.items() if name in query})
    changed += ["torch"] * ("torch" not in here)
    changes = [steps[name] for name in changed if name in steps]
    has = {name: value for name, value in here.items() if name != "gpu" or "gpu" not in changed}
    return [*changes, *install_commands(entry, cell, has)]


def render_absence(wanted: str, entry: Entry | None, packages: Sequence[str]) -> str:
    known = difflib.get_close_matches(wanted, packages)
    if entry:
        known = list(dict.fromkeys(release_of(cell, entry) for cell in entry.all_cells))
    absence = wrapped(f"the atlas has no results for {wanted}" + f"; it has {', '.join(known)}" * bool(known))
    return f"{absence}\n  to find out: knowngood init --pypi {shlex.quote(wanted)} && knowngood run"
