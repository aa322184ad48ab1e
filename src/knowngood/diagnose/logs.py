"""From the lines of a log to findings, most likely first."""

import re

from knowngood.causes import Cause
from knowngood.diagnose import loader_messages, log_text, names, rules
from knowngood.diagnose.context import Context
from knowngood.diagnose.log_text import shorten
from knowngood.diagnose.statements import is_other_warning, statements, without_quotations
from knowngood.diagnose.symbols import distinct, explain_symbol
from knowngood.diagnose.system_symbols import explain_library, explain_version
from knowngood.finding import Finding

MAX_SYMBOLS = 500
# These often follow from a library that did not load, so the loader's own message comes before them.
CONSEQUENCES = (Cause.OPERATOR_MISSING, Cause.NUMPY_ABI, Cause.NO_DEVICE_CODE)
_CAN_FOLLOW_A_STANDARD = (
    Cause.CXX_STANDARD_TOO_LOW,
    Cause.REMOVED_API,
    Cause.MISSING_INCLUDE,
    Cause.COMPILE_ERROR,
    Cause.NVCC_HOST_BUG,
)
_TORCHS_HEADER = re.compile(r"\S*torch/include/")


def explain_lines(lines: list[str], context: Context) -> list[Finding]:
    """Only what a rule recognises. `compiler_errors` gives the rest."""
    unquoted = without_quotations(lines)
    if context.built_here:  # in pasted text, a warning may hold the loader's only word
        unquoted = [line for line in unquoted if not is_other_warning(line) or "needed by" in line]
    missing_symbols = loader_messages.missing_symbols(unquoted)[:MAX_SYMBOLS]
    of_symbols = [explain_symbol(missing, context) for missing in missing_symbols]
    of_the_loader = _loader_findings(unquoted, context)
    of_the_loader += [finding for finding in of_symbols if finding.cause != Cause.UNKNOWN]

    stated = statements(lines)
    of_rules = rules.known_errors(stated, context)
    if fault := rules.machine_fault(stated, context):
        of_rules.insert(0, fault)
    if not context.built_here:
        if not compiler_errors(stated):  # nothing stopped, so a warning may be what the user asks about
            stated = statements(lines, with_other_warnings=True)
            of_rules += rules.known_errors(stated, context)
        if not (of_the_loader or of_rules):
            unwrapped = log_text.rejoined(stated)
            of_the_loader, of_rules = _loader_findings(unwrapped, context), rules.known_errors(unwrapped, context)
        of_rules = without_what_a_standard_causes(of_rules, _TORCHS_HEADER)
    causes = [finding for finding in of_rules if finding.cause not in CONSEQUENCES]
    return distinct([*causes, *of_the_loader, *of_rules, *of_symbols])


def without_what_a_standard_causes(findings: list[Finding], library_header: re.Pattern[str]) -> list[Finding]:
    """Under too old a standard, a library's headers fail in many ways that say nothing of the project."""
    first = next((finding for finding in findings if finding.cause == Cause.CXX_STANDARD_TOO_LOW), None)
    if not first:
        return findings

    def follows(finding: Finding) -> bool:
        return finding.cause in _CAN_FOLLOW_A_STANDARD and bool(library_header.match(finding.evidence))

    return [finding for finding in findings if finding is first or not follows(finding)]


def _loader_findings(lines: list[str], context: Context) -> list[Finding]:
    findings = []
    for line in lines:
        # The plain tests come first, since the patterns are slow on a long log.
        if "not found" in line and (version := loader_messages.VERSION_NOT_FOUND.search(line)):
            findings.append(explain_version(version[2], version[1], version[3] or ""))
        elif ".so" in line and (library := loader_messages.LIBRARY_NOT_FOUND.search(line)):
            findings.append(explain_library(library[1], "", context, torch_is_loaded=context.built_here))
    return findings


def compiler_errors(stated: list[str]) -> list[str]:
    """Of a log's statements."""
    return [line for line in dict.fromkeys(stated) if rules.COMPILER_ERROR.search(line)]


def compile_error(line: str, fix: str = "") -> Finding:
    general = Finding.of(Cause.COMPILE_ERROR, "the code does not compile", shorten(line), fix)
    return names.sharpened(general, line, is_in_a_cell=False)


def last_error_line(lines: list[str]) -> str:
    stated = statements(lines)
    for line in reversed(stated):
        if rules.EXCEPTION.match(line) and not rules.VAGUE.search(line):
            return shorten(line)
    if not lines:
        return "there was no output"
    return shorten((stated or lines)[-1])
