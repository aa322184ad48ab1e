"""Applying the rules in log_rules.toml, machine_rules.toml and install_rules.toml to a log's statements."""

import collections
import functools
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from knowngood.causes import CAUSES, Cause
from knowngood.diagnose import names
from knowngood.diagnose.context import Context
from knowngood.diagnose.log_text import shorten
from knowngood.finding import Finding

RuleRow = dict[str, Any]
MOST_OF_A_KIND = 50
COMPILER_ERROR = re.compile(
    r"[)\d](?<!collect2) ?: (fatal |catastrophic )?error\b|^(nvcc|ptxas|nvlink|cc1plus|\S*ld|\S*\+\+"
    r"|gcc)\b.{0,60}\b(fatal|error) *:(?! ld returned)|^CMake Error"
)
EXCEPTION = re.compile(r"([\w.]*(Error|Exception)|error): \S|make.*\*\*\*|\S+: (command )?not found")
# These only pass on that something before them failed.
VAGUE = re.compile(
    r"Error (compiling objects|building extension)|CalledProcessError|error: command |\] Error \d|ninja: build stopped"
    r"|not remade because of errors|Waiting for unfinished jobs"
)
# A compiler or a test repeats words that the project wrote.
_THE_PROJECTS_WORDS = re.compile(r"#error|static.assert|AssertionError|: assert |(is|was) (undefined|not declared)")
_CHAINED = ("The above exception was the direct cause", "During handling of the above exception")
_ARCHITECTURE = re.compile(r"(?:sm|compute)_(\d+[af]?)|arch \((\d+\.\d[af]?)")  # as nvcc and as torch name one


def known_errors(statements: list[str], context: Context) -> list[Finding]:
    """Each rule's first match in pasted text. In a cell all of them, so that a known failure hides none."""
    log = "\n".join(statements)
    most = MOST_OF_A_KIND if context.built_here else 1
    findings = []
    for rule in _rules("log_rules.toml"):
        for number, finding in _findings_of(rule, log, context, most):
            findings.append(names.sharpened(finding, statements[number], context.built_here))
    if context.is_building:  # a build is given no GPU, so no driver is to blame
        return [finding for finding in findings if finding.cause not in (Cause.DRIVER_TOO_OLD, Cause.UNSUPPORTED_PTX)]
    return findings


def installation_errors(statements: list[str], context: Context) -> list[Finding]:
    """Each rule's first match. A cell has little use for these: it sees for itself what was built and installed."""
    log = "\n".join(statements)
    findings = []
    for rule in _rules("install_rules.toml"):
        for number, finding in _findings_of(rule, log, context, most=1):
            findings.append(names.with_what_is_missing(finding, statements[number]))
    return findings


def version_skew(statements: list[str], context: Context) -> Finding | None:
    """For a cell. For example, the package's Python code uses a function that came with a later torch."""
    for finding in installation_errors(statements, context):
        if finding.cause == Cause.PACKAGE_VERSION_SKEW:
            fix = "use the versions that it was written for, and name them in the package's own requirements"
            return finding.but(fix=fix)
    return None


def machine_fault(statements: list[str], context: Context) -> Finding | None:
    log = "\n".join(statements)
    for rule in _rules("machine_rules.toml"):
        for number, finding in _findings_of(rule, log, context, MOST_OF_A_KIND):
            line, later = statements[number], statements[number + 1 :]
            if not _THE_PROJECTS_WORDS.search(line) and not _was_gone_past(line, later):
                return finding
    return None


def _was_gone_past(line: str, later: list[str]) -> bool:
    """Whether the work went on after this line, and then failed for a reason of its own."""
    if COMPILER_ERROR.search(line) or "***" in line:  # it stopped a compiler or make, whatever their siblings did
        return False
    is_chained = False
    for later_line in later:
        if later_line.startswith(_CHAINED):
            is_chained = True
        if COMPILER_ERROR.search(later_line) or "undefined reference to" in later_line:
            return True
        only_passes_it_on = is_chained or VAGUE.search(later_line) or later_line.startswith("error:")
        if EXCEPTION.match(later_line) and not only_passes_it_on:
            return True
    return False


@functools.cache
def _rules(file: str) -> list[RuleRow]:
    return list(tomllib.loads(Path(__file__).with_name(file).read_text(encoding="utf-8"))["rule"])


def _applies(rule: RuleRow, log: str, context: Context) -> bool:
    if rule.get("only_in_cell") and not context.built_here:
        return False
    if rule.get("not_in_builds") and context.is_building:
        return False
    if "unless" in rule and re.search(rule["unless"], log):
        return False
    return bool(re.search(rule.get("needs", ""), log))


def _findings_of(rule: RuleRow, log: str, context: Context, most: int) -> Iterator[tuple[int, Finding]]:
    """A finding for each line that the rule matches, in the log's order, with the line's number."""
    if not _applies(rule, log, context):
        return
    if context.built_here:
        rule = rule | rule.get("in_cell", {})
    matches: list[re.Match[str]] = []
    for pattern in rule["patterns"]:
        matches += re.finditer(pattern, log, re.MULTILINE)
    first_by_line: dict[int, re.Match[str]] = {}  # by where the line starts
    for match in sorted(matches, key=re.Match.start):
        first_by_line.setdefault(log.rfind("\n", 0, match.start()) + 1, match)
    for start, match in list(first_by_line.items())[:most]:
        line = log[start:].partition("\n")[0]
        yield log.count("\n", 0, start), _finding(rule, match, shorten(line, match.start() - start))


def _finding(rule: RuleRow, match: re.Match[str], evidence: str) -> Finding:
    groups = collections.defaultdict(str, match.groupdict(default=""))
    message = rule["message"].format_map(groups)
    finding = Finding.of(CAUSES[rule["cause"]], message, evidence, rule.get("fix", ""), rule.get("blame"))
    fields = {field: template.format_map(groups) for field, template in rule.get("fields", {}).items()}
    if finding.cause == Cause.UNSUPPORTED_ARCH:
        fields["archs"] = _architectures_in(evidence)
    return finding.but(**fields)


def _architectures_in(line: str) -> list[str]:
    codes = [code or dotted.replace(".", "") for code, dotted in _ARCHITECTURE.findall(line)]
    return [f"sm_{code}" for code in dict.fromkeys(codes)]
