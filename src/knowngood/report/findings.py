"""Findings as text: what is wrong, the evidence, then what to do."""

import textwrap
from collections.abc import Sequence

from knowngood.causes import Cause
from knowngood.model import Finding
from knowngood.report.text import printable

WIDTH = 100
_WHOSE = {
    "source": "the source's",
    "combination": "this combination's",
    "machine": "the machine's",
    "unknown": "not decided",
}


def wrapped(text: str, indent: str = "", hanging: str = "    ") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _group_key(finding: Finding) -> tuple[str, str]:
    return finding.cause, "" if finding.cause == Cause.TORCH_VERSION_SKEW else finding.message


def render_findings(findings: Sequence[Finding], indent: str = "", most: int = 50, with_fix: bool = True) -> str:
    """Symbols that are missing for one reason stand under one heading. `most` bounds each heading's list."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault(_group_key(finding), []).append(finding)
    return "\n".join(line for group in groups.values() for line in _render_group(group, indent, most, with_fix))


def _heading(group: Sequence[Finding]) -> str:
    message = group[0].message
    if len(group) > 1:
        message = message.replace("a symbol that is", "a symbol that are").replace("a symbol", f"{len(group)} symbols")
    return f"{group[0].cause}: {message}"


def _render_group(group: Sequence[Finding], indent: str, most: int, with_fix: bool) -> list[str]:
    first = group[0]
    evidence = [line for finding in group[:most] for line in finding.evidence.splitlines() if line != first.message]
    # Every symbol names the library that won; it is said once, at the end.
    winners = list(dict.fromkeys(line for line in evidence if line.startswith("loaded ")))
    lines = [*(line for line in evidence if line not in winners), *winners]
    if len(group) > most:
        lines.append(f"and {len(group) - most} more, which the JSON lists")
    fixes = list(dict.fromkeys(finding.fix for finding in group))
    most_fixes = 1 if first.cause == Cause.TORCH_VERSION_SKEW else 3  # each of its symbols would name another torch
    inner = indent + "  "
    return [
        wrapped(_heading(group), indent),
        *(wrapped(line, inner) for line in lines),
        *(render_fix(fix, inner) for fix in fixes[:most_fixes] if with_fix),
        f"{inner}fault: {_WHOSE[first.blame]}",
    ]


def render_fix(fix: str, indent: str = "") -> str:
    """An indented line is a command, which must stay one line to be pasted."""
    first, *rest = fix.splitlines() or [""]
    under = indent + " " * len("fix: ")
    later = (under + printable(line) if line.startswith("  ") else wrapped(line, under, "") for line in rest)
    return "\n".join([wrapped(f"fix: {first}", indent), *later])
