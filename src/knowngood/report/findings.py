"""Findings as text: what is wrong, the evidence, then what to do."""

import itertools
import textwrap
from collections.abc import Sequence

from knowngood.causes import Cause
from knowngood.finding import Finding, Hazard
from knowngood.report.text import printable

WIDTH = 100
_FAULT_BY_BLAME = {
    "source": "the source's",
    "combination": "this combination's",
    "machine": "the machine's",
    "unknown": "not decided",
}


def render_findings(findings: Sequence[Finding], indent: str = "", most: int = 50, with_fix: bool = True) -> str:
    """Symbols that are missing for one reason stand under one heading. `most` bounds each heading's list."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault(_group_key(finding), []).append(finding)
    lines = []
    for group, following in itertools.pairwise([*groups.values(), []]):
        fix_follows = bool(following) and _is_one_fix(group[0], following[0])
        lines += _render_group(group, indent, most, with_fix and not fix_follows)
    return "\n".join(lines)


def hazard_words(hazards: Sequence[Hazard]) -> str:
    """What stands beside `verified`. Empty where there is no hazard."""
    causes = list(dict.fromkeys(hazard.cause for hazard in hazards))
    if not causes:
        return ""
    return f"{'hazard' if len(hazards) == 1 else 'hazards'}: {', '.join(causes)}"


def _is_one_fix(first: Finding, second: Finding) -> bool:
    """One package of the system brings several libraries. Its fix stands once, under the last of them."""
    return first.cause == second.cause == Cause.MISSING_LIBRARY and first.fix == second.fix


def _group_key(finding: Finding) -> tuple[str, str]:
    if finding.cause == Cause.TORCH_VERSION_SKEW:  # one problem, though its symbols' messages differ
        return finding.cause, ""
    return finding.cause, finding.message


def _render_group(group: Sequence[Finding], indent: str, most: int, with_fix: bool) -> list[str]:
    first = group[0]
    inner = indent + "  "
    lines = [wrapped(_heading(group), indent)]
    lines += [wrapped(line, inner) for line in _evidence_lines(group, most)]
    if first.kernel or first.source_line:
        lines.append(wrapped(f"in {', '.join(filter(None, [first.kernel, first.source_line]))}", inner))
    if first.reproduction:  # never wrapped, so that it can be pasted
        lines.append(f"{inner}to reproduce:")
        lines += [f"{inner}  {printable(line)}" for line in first.reproduction.splitlines()]
    if with_fix:
        fixes = list(dict.fromkeys(finding.fix for finding in group))
        most_fixes = 1 if first.cause == Cause.TORCH_VERSION_SKEW else 3  # each of its symbols would name another torch
        lines += [render_fix(fix, inner) for fix in fixes[:most_fixes]]
    lines.append(f"{inner}fault: {_FAULT_BY_BLAME[first.blame]}")
    return lines


def _heading(group: Sequence[Finding]) -> str:
    message = group[0].message
    if len(group) > 1:
        message = message.replace("a symbol that is", "a symbol that are").replace("a symbol", f"{len(group)} symbols")
    kind = "hazard " if isinstance(group[0], Hazard) else ""
    return f"{kind}{group[0].cause}: {message}"


def _evidence_lines(group: Sequence[Finding], most: int) -> list[str]:
    lines = []
    loaded = []  # every symbol's evidence names the library that was loaded; it is shown once, at the end
    for finding in group[:most]:
        for line in finding.evidence.splitlines():
            if line == group[0].message:
                continue
            if line.startswith("loaded "):
                loaded.append(line)
            else:
                lines.append(line)
    lines += dict.fromkeys(loaded)
    if len(group) > most:
        lines.append(f"and {len(group) - most} more, which the JSON lists")
    return lines


def render_fix(fix: str, indent: str = "") -> str:
    first, *rest = fix.splitlines() or [""]
    under = indent + " " * len("fix: ")
    lines = [wrapped(f"fix: {first}", indent)]
    for line in rest:
        if line.startswith("  "):  # a command, which must stay on one line to be pasted
            lines.append(under + printable(line))
        else:
            lines.append(wrapped(line, under, ""))
    return "\n".join(lines)


def wrapped(text: str, indent: str = "", hanging: str = "    ") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )
