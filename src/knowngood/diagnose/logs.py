"""From a log or a pasted error to findings, most likely first."""

import collections
import functools
import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from knowngood.causes import CAUSES, Cause
from knowngood.diagnose import mentions, text
from knowngood.diagnose.context import Context
from knowngood.diagnose.symbols import distinct, explain_symbol
from knowngood.diagnose.system_symbols import explain_library, explain_version
from knowngood.model import Finding
from knowngood.versions import TorchVersion

MAX_SYMBOLS = 500
_WARNING = re.compile(r"[)\d]: (warning|note|remark)\b|^(nvcc|ptxas|cc1plus|ld) ?:? ?warning|#pragma message")
_COMPILER_ERROR = re.compile(
    r"[)\d](?<!collect2): (fatal |catastrophic )?error\b|^(nvcc|ptxas|nvlink|cc1plus|\S*ld|\S*\+\+"
    r"|gcc)\b.{0,60}\b(fatal|error) *:(?! ld returned)|^CMake Error"
)
_EXCEPTION = re.compile(r"([\w.]*(Error|Exception)|error): \S|make.*\*\*\*|\S+: (command )?not found")
_VAGUE = re.compile(
    r"Error (compiling objects|building extension)|CalledProcessError|error: command |\] Error \d|ninja: build stopped"
)
_TORCH_VERSION = re.compile(
    r"(?i)\b(?:py)?torch(?:\.__version__| version)? *(?:==|=|:| ) *v?([12]\.\d+\.\d+[\w.]*(?:\+\w+)?)"
)


@functools.cache
def _rules() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_name("log_rules.toml").read_text(encoding="utf-8"))["rule"])


def shorten(line: str, around: int = 0, width: int = 400) -> str:
    start = max(0, min(around - width // 4, len(line) - width))
    return "..." * bool(start) + line[start : start + width] + "..." * (len(line) > start + width)


def _apply_rules(lines: list[str], in_cell: bool) -> list[Finding]:
    # Commands are long, and repeat every path and flag that a rule looks for.
    whole = "\n".join(line[:1500] for line in lines if not _WARNING.search(line[:1500]))
    findings = []
    for rule in _rules():
        if (rule.get("only_in_cell") and not in_cell) or not re.search(rule.get("needs", ""), whole):
            continue
        matches = filter(None, (re.search(pattern, whole, re.MULTILINE) for pattern in rule["patterns"]))
        if match := min(matches, key=lambda found: found.start(), default=None):
            start = whole.rfind("\n", 0, match.start()) + 1
            line = whole[start:].partition("\n")[0]
            fields = rule | (rule.get("in_cell", {}) if in_cell else {})
            names = collections.defaultdict(str, match.groupdict(default=""))
            message, evidence = fields["message"].format_map(names), shorten(line, match.start() - start)
            findings.append(
                Finding.of(CAUSES[fields["cause"]], message, evidence, fields.get("fix", ""), fields.get("blame"))
            )
    return findings


def _loader_findings(lines: list[str], context: Context) -> list[Finding]:
    findings = []
    for line in lines:
        if "not found" in line and (version := mentions.VERSION_NOT_FOUND.search(line)):
            findings.append(explain_version(version[2], version[1], version[3] or ""))
        elif ".so" in line and (library := mentions.LIBRARY_NOT_FOUND.search(line)):
            findings.append(explain_library(library[1], "", context, torch_is_loaded=context.built_here))
    return findings


def _with_torch_from_text(lines: list[str], context: Context) -> Context:
    named = {found for line in lines if "orch" in line for found in _TORCH_VERSION.findall(line[:500])}
    return replace(context, torch=TorchVersion.parse(named.pop())) if not context.torch and len(named) == 1 else context


def explain_lines(lines: list[str], context: Context) -> list[Finding]:
    """Only what a rule recognises. `first_compiler_error` gives the rest."""
    context = _with_torch_from_text(lines, context)
    missing = mentions.missing_symbols(lines)[:MAX_SYMBOLS]
    symbols = [explain_symbol(one, context) for one in missing]
    loading = _loader_findings(lines, context) + [finding for finding in symbols if finding.cause != "unknown"]
    ruled = _apply_rules(lines, context.built_here)
    if not (loading or ruled or context.built_here):
        wrapped = text.rejoined(lines)
        loading, ruled = _loader_findings(wrapped, context), _apply_rules(wrapped, False)
    # An operator is missing because its library did not load, so the loader's message comes first.
    before = [
        finding
        for finding in ruled
        if finding.cause not in (Cause.OPERATOR_MISSING, Cause.NUMPY_ABI, Cause.NO_DEVICE_CODE)
    ]
    return distinct([*before, *loading, *ruled, *symbols])


def first_compiler_error(lines: list[str]) -> Finding | None:
    line = next((line for line in lines if _COMPILER_ERROR.search(line[:1500])), None)
    return Finding.of(Cause.COMPILE_ERROR, "the code does not compile", shorten(line)) if line else None


def last_error_line(lines: list[str]) -> str:
    telling = [line for line in lines if _EXCEPTION.match(line) and not _VAGUE.search(line)]
    return shorten((telling or lines or ["there was no output"])[-1])


def explain_text(lines: list[str], torch: TorchVersion | None) -> list[Finding]:
    if findings := explain_lines(lines, Context(torch=torch)):
        return findings
    if compiler_error := first_compiler_error(lines):
        fix = "no known cause matches this error; `knowngood run` shows whether other versions compile it"
        return [compiler_error.but(fix=fix)]
    fix = "paste the whole log, from its first error on; for a file that does not load, run `knowngood check FILE`"
    return [Finding.of(Cause.UNKNOWN, "no known cause matches this text", last_error_line(lines), fix)]
