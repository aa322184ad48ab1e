"""Applying advice.toml, which turns a finding's plain-words fix into commands with its own names and numbers."""

import functools
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from knowngood.causes import Cause
from knowngood.diagnose.check import PackageDiagnosis
from knowngood.diagnose.pasted import PastedError
from knowngood.diagnose.systems import System, judged_system, this_system
from knowngood.finding import Finding
from knowngood.resolve import advice_commands, advice_packages, advice_torch
from knowngood.resolve.advice_case import AdviceCase
from knowngood.resolve.advice_install import with_our_command
from knowngood.resolve.fixes import with_its_fix
from knowngood.resolve.target import Target
from knowngood.results.atlas import Atlas

# Each gives the text of one field of the table, or None where this error or this system has none.
FIELDS: dict[str, Callable[[AdviceCase], str | None]] = {
    **advice_commands.FIELDS,
    **advice_packages.FIELDS,
    **advice_torch.FIELDS,
}
_OUR_COMMAND_IN_A_CLAUSE = re.compile(r"; `knowngood [^;\n]*")


def advise_on_error(error: PastedError, atlas: Atlas, environment: Target | None = None) -> list[Finding]:
    """`environment` is the one that gave the error, where the user has named it."""
    target, system = Target(error.torch), error.system
    if environment:
        target, system = replace(environment, torch=error.torch), this_system()
    findings = []
    for finding in error.findings:
        package = advice_packages.under_its_installed_name(error.package_of(finding), target)
        case = AdviceCase(finding, package, error.text, system, target, atlas)
        findings.append(with_our_command(_advised(case), case))
    return findings


def advise_on_package(diagnosis: PackageDiagnosis, target: Target, atlas: Atlas) -> PackageDiagnosis:
    """For a package or a file that was read on this machine, and that no plan for an environment mends."""
    if diagnosis.mismatch or not diagnosis.findings:
        return with_its_fix(diagnosis, target, atlas)
    findings, metadata = diagnosis.findings, diagnosis.examined.package.metadata
    if metadata.name:  # its findings have one fix, and that brings every library that it lacks
        lacking = [finding for finding in findings[1:] if finding.cause == Cause.MISSING_LIBRARY]
        fix = fix_for_all([findings[0], *lacking], diagnosis, target, atlas)
        return replace(diagnosis, findings=[finding.but(fix=fix) for finding in findings])
    advised = [finding.but(fix=fix_for_all([finding], diagnosis, target, atlas)) for finding in findings]
    return replace(diagnosis, findings=advised)


def fix_for_all(findings: Sequence[Finding], diagnosis: PackageDiagnosis, target: Target, atlas: Atlas) -> str:
    """The fixes of some of a package's findings, each said once."""
    metadata = diagnosis.examined.package.metadata
    fixes = []
    for finding in findings:
        text = f"{metadata.name}=={metadata.version}\n{finding.evidence}"
        fixes.append(_advised(AdviceCase(finding, metadata.known, text, judged_system(), target, atlas)).fix)
    return "\nAlso ".join(dict.fromkeys(fixes))


@functools.cache
def table() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_name("advice.toml").read_text(encoding="utf-8"))["advice"])


def _advised(case: AdviceCase) -> Finding:
    finding = _by_the_table(case)
    if case.is_linux:
        return finding.but(fix=advice_packages.for_an_error_of_the_atlas(case) or finding.fix)
    return finding.but(fix=_OUR_COMMAND_IN_A_CLAUSE.sub("", finding.fix))


def _by_the_table(case: AdviceCase) -> Finding:
    finding = case.finding
    for entry in table():
        groups = _groups_if_it_applies(entry, case)
        if groups is None:
            continue
        fields = _Fields(replace(case, entry=entry, groups=groups))
        fix = fields.fill(entry["fix"])
        message = fields.fill(entry["message"]) if "message" in entry else finding.message
        if fix is None or message is None:
            continue
        for template in entry.get("also", []):
            if more := fields.fill(template):
                fix += f"\n{more}"
        return finding.but(message=message, fix=fix)
    return finding


def _groups_if_it_applies(entry: Mapping[str, Any], case: AdviceCase) -> dict[str, str] | None:
    finding = case.finding
    if finding.cause not in entry["causes"] or case.system not in entry.get("on", list(System)):
        return None
    if finding.blame != entry.get("blame", finding.blame):
        return None
    if "unless" in entry and re.search(entry["unless"], case.text):
        return None
    groups = {}
    for key, subject in (("line", finding.evidence), ("text", case.text)):
        match = re.search(entry.get(key, ""), subject)
        if not match:
            return None
        groups.update({name: value for name, value in match.groupdict().items() if value})
    return groups


class _NoValueError(Exception):
    pass


class _Fields:
    """Works a field out only when a template asks for it, since some read the atlas or the symbol index."""

    def __init__(self, case: AdviceCase) -> None:
        self._case = case

    def fill(self, template: str) -> str | None:
        """None where a field has no value. A field that does not exist is a fault of the table, and raises."""
        try:
            return template.format_map(self)
        except _NoValueError:
            return None

    def __getitem__(self, name: str) -> str:
        if name in self._case.groups:
            return self._case.groups[name]
        value = FIELDS[name](self._case) if name in FIELDS else getattr(self._case.finding, name)
        if value is None:
            raise _NoValueError
        return str(value)
