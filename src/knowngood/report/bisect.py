"""A bisection's answer, for a terminal."""

from knowngood.report.findings import render_findings, wrapped
from knowngood.run.bisect import Bisection


def render_bisection(axis: str, found: Bisection) -> str:
    lines = [f"first bad {axis}: {found.first_bad}", f"last good {axis}: {found.last_good}"]
    if found.skipped:
        between = ", ".join(found.skipped)
        lines.append(wrapped(f"these lie between and could not be tested, so one of them may be the first: {between}"))
    lines += [f"tried {found.tried} of {found.values} values", "", render_findings(found.failure.findings)]
    return "\n".join(lines)
