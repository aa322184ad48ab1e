"""`explain`: from text that a user pasted to findings, most likely first."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from knowngood.causes import Cause
from knowngood.data.packages import KnownPackage, listed
from knowngood.diagnose import loader_messages, log_text, logs, names, rules
from knowngood.diagnose.context import Context
from knowngood.diagnose.failing_package import package_of_error, package_of_file
from knowngood.diagnose.statements import statements, without_harmless
from knowngood.diagnose.symbols import distinct
from knowngood.diagnose.systems import System, judged_system, system_of
from knowngood.finding import Finding
from knowngood.platforms import AARCH64, X86_64, judge_for
from knowngood.versions import TorchVersion

_VERSION = r"v?([12]\.\d+\.\d+[\w.]*(?<!\.)(?:\+\w+(?:\.\w+)*)?)"
_TORCH_VERSION = re.compile(rf"(?i)(?<![\w-])(?:py)?torch(?:\.__version__| version)? *(?:==|=|:| ) *{_VERSION}")
_INSTALLED_TORCH = re.compile(rf"(?i)(?:torch .*\(you have|but you have torch) {_VERSION}")
_LACKS_A_PART = (
    r"No module named '(?P<part>(?P<package>\w+)\.[\w.]+)'",
    r"cannot import name '(?P<part>\w+)' from '(?P<package>\w+)",
    r"module '(?P<package>\w+)[\w.]*' has no attribute '(?P<part>\w+)'",
)
_LONGEST_LINE = 1500


@dataclass(frozen=True)
class PastedError:
    findings: list[Finding]
    text: str
    system: System
    torch: TorchVersion | None
    package: KnownPackage | None  # that the first finding is about
    packages_by_symbol: Mapping[str, KnownPackage]  # where the name of the file that needs a symbol tells

    def package_of(self, finding: Finding) -> KnownPackage | None:
        return self.packages_by_symbol.get(finding.symbol or "", self.package)


def explain_pasted(lines: list[str], torch: TorchVersion | None, platform: str | None = None) -> PastedError:
    """For text from any machine. From here on, the command judges for that machine's platform."""
    is_arm = system_of("\n".join(line[:_LONGEST_LINE] for line in without_harmless(lines))) is System.ARM
    judge_for(platform or (AARCH64 if is_arm else X86_64).name)
    error = explain_text(lines, torch)
    return replace(error, system=judged_system()) if platform else error


def explain_text(lines: list[str], torch: TorchVersion | None) -> PastedError:
    lines = without_harmless(lines)
    torch = torch or _torch_in(lines)
    findings = _findings(lines, Context(torch, is_pasted=True))
    by_symbol = _packages_by_symbol(lines)
    package = by_symbol.get(findings[0].symbol or "") or package_of_error(_line_of(findings[0], lines), lines)
    text = "\n".join(line[:_LONGEST_LINE] for line in lines)
    return PastedError(findings, text, system_of(text), torch, package, by_symbol)


def _torch_in(lines: list[str]) -> TorchVersion | None:
    """None where the text names several versions, and does not say which is installed."""
    text = "\n".join(line[:500] for line in lines if "orch" in line)
    versions = set(_INSTALLED_TORCH.findall(text) or _TORCH_VERSION.findall(text))
    return TorchVersion.parse(versions.pop()) if len(versions) == 1 else None


def _packages_by_symbol(lines: list[str]) -> dict[str, KnownPackage]:
    packages = {}
    for missing in loader_messages.missing_symbols(lines)[: logs.MAX_SYMBOLS]:
        if package := package_of_file(missing.needed_by):
            packages[missing.symbol] = package
    return packages


def _line_of(finding: Finding, lines: list[str]) -> str:
    if not finding.symbol:
        return finding.evidence
    return next((line for line in lines if finding.symbol in line), "")


def _findings(lines: list[str], context: Context) -> list[Finding]:
    recognised = logs.explain_lines(lines, context)
    errors = logs.compiler_errors(statements(lines))
    causes = [finding for finding in recognised if finding.cause not in (*logs.CONSEQUENCES, Cause.UNKNOWN)]
    # NumPy's complaint comes after the loader's own words, and before an installer's.
    of_numpy = [finding for finding in recognised if finding.cause == Cause.NUMPY_ABI]
    of_installers = [] if errors else _installation_errors(lines, context)
    if findings := distinct([*causes, *of_numpy, *of_installers, *recognised]):
        return findings
    if errors:
        fix = "no known cause matches this error; `knowngood run` shows whether other versions compile it"
        return [_missing_header(errors[0]) or logs.compile_error(errors[0], fix)]

    last_error = logs.last_error_line(lines)
    if known := names.explain_name(last_error) or _of_another_release(last_error):
        return [known]
    fix = "paste the whole log, from its first error on"
    unknown = Finding.of(Cause.UNKNOWN, "no known cause matches this text", last_error, fix)
    return [names.with_what_is_missing(unknown, last_error)]


def _of_another_release(error: str) -> Finding | None:
    """A package that we know is installed, and lacks a part that the code asks for."""
    match = next(filter(None, (re.search(pattern, error) for pattern in _LACKS_A_PART)), None)
    if not (match and listed(match["package"])):
        return None
    message = f"the code uses {match['part']}, which the installed version of {match['package']} does not have"
    return Finding.of(Cause.PACKAGE_VERSION_SKEW, message, error)


def _installation_errors(lines: list[str], context: Context) -> list[Finding]:
    with_warnings = statements(lines, with_other_warnings=True)
    if findings := rules.installation_errors(with_warnings, context):
        return findings
    return rules.installation_errors(log_text.rejoined(with_warnings), context)


def _missing_header(error: str) -> Finding | None:
    if known := names.explain_header(error, is_in_a_cell=False):
        return known
    header = names.missing_header(error)
    if not header:
        return None
    fix = (
        "if it is the project's own, run git submodule update --init --recursive in a clone; else install the package "
        "that has it, and add its folder to the include path"
    )
    finding = Finding.of(Cause.HEADER_MISSING, f"the build does not find {header}", log_text.shorten(error), fix)
    return finding.but(header=header)
