"""`explain --env`: what the environment shows comes before what the error's text suggests."""

import re
import shlex
from pathlib import Path

from knowngood.causes import Cause, verdict_for
from knowngood.data import packages
from knowngood.diagnose.pasted import PastedError
from knowngood.environment.checkup import Checkup
from knowngood.environment.distributions import project_around
from knowngood.environment.environment import Environment
from knowngood.environment.library_files import libraries_under
from knowngood.finding import Finding
from knowngood.resolve.advice_install import BY_HAND, our_command
from knowngood.resolve.advice_packages import under_its_installed_name
from knowngood.resolve.target import PackageStatus
from knowngood.scaffold.module_names import WELL_KNOWN
from knowngood.verdicts import Verdict

_FRAME = re.compile(r'File "([^"<]+\.py)"')
_NO_MODULE = re.compile(r"No module named '?(\w+)'?\s*$", re.MULTILINE)
_FAILS_TO_IMPORT = re.compile(r"ImportError|ModuleNotFoundError|OSError")
# What a text may say when a library did not load, and the package went on without it.
_GUESSES = (Cause.UNKNOWN, Cause.EXTENSION_NOT_BUILT, Cause.IMPORT_ERROR)


def in_the_environment(findings: list[Finding], error: PastedError, checkup: Checkup) -> list[Finding]:
    environment = checkup.environment
    if seen := _hidden_by_a_checkout(error, environment) or _not_installed(error, environment):
        return [seen]
    named = under_its_installed_name(error.package, environment.target)
    status = checkup.status_of(named.name if named else None) or _named_in(error, checkup)
    if status and status.is_faulty and status.findings and findings[0].cause in _GUESSES:
        own = [finding.plain() for finding in status.findings]
        return [_with_mending(finding, finding.fix, checkup) for finding in own]
    fix = checkup.fix_for(status.name if status else None)
    if not fix:
        return findings
    return [_with_mending(finding, fix, checkup) if _is_of_an_environment(finding) else finding for finding in findings]


def _with_mending(finding: Finding, fix: str, checkup: Checkup) -> Finding:
    if not checkup.can_be_mended:
        return finding.but(fix=fix)
    if "\n" not in fix and fix == checkup.command(checkup.resolved.plan):
        fix = f"in this environment:\n  {fix}"
    command = our_command("install", checkup.environment.target, "--mend")
    return finding.but(fix=f"mend the environment:\n  {command}\n{BY_HAND}{fix}")


def _is_of_an_environment(finding: Finding) -> bool:
    of_loading = verdict_for(finding.cause) is Verdict.UNRESOLVED and finding.blame != "source"
    return of_loading or finding.cause in (Cause.OPERATOR_MISSING, Cause.NO_KERNEL_IMAGE, Cause.DRIVER_TOO_OLD)


def _named_in(error: PastedError, checkup: Checkup) -> PackageStatus | None:
    """A broken package of which the text names a module."""
    words = set(re.findall(r"\w+", error.text))
    for status in checkup.packages:
        copy = checkup.environment.copies.get(status.name)
        is_named = copy and not words.isdisjoint(module.partition(".")[0] for module in copy.modules)
        if status.is_faulty and is_named and (status.name != "torch" or status.loads is False):
            return status
    return None


def _hidden_by_a_checkout(error: PastedError, environment: Environment) -> Finding | None:
    """Python looks in the script's folder first, and a package there has no compiled modules."""
    if not _FAILS_TO_IMPORT.search(error.text):
        return None
    frames = [Path(name).absolute() for name in _FRAME.findall(error.text)]
    for name, distribution in environment.distributions.items():
        if distribution.libraries and (finding := _hiding(name, frames, environment)):
            return finding
    return None


def _hiding(name: str, frames: list[Path], environment: Environment) -> Finding | None:
    for module, installed in environment.copies[name].modules.items():
        folders = [folder for frame in frames for folder in frame.parents if folder.name == module]
        for folder in folders:
            is_another_copy = (folder / "__init__.py").is_file() and folder.resolve() != installed.resolve()
            if not is_another_copy or "-packages" in str(folder) or any(libraries_under(folder)):
                continue
            message = f"Python imported {module} from {folder}, which is not built, and hides the installed {name}"
            python = shlex.quote(environment.python.executable)
            fix = f"start Python in another folder:\n  cd / && {python} -c 'import {module}'"
            if checkout := project_around(folder.parent):
                command = our_command("install", environment.target, "-e", str(checkout))
                fix = f"build it in that checkout:\n  {command}\nOr {fix}"
            return Finding.of(Cause.EXTENSION_NOT_BUILT, message, f"the installed one is {installed}", fix, "machine")
    return None


def _not_installed(error: PastedError, environment: Environment) -> Finding | None:
    """Only for a module whose package we know, and not where a build missed it: that may have been isolated."""
    missing = _NO_MODULE.findall(error.text)
    if not missing or re.search(r"setup\.py|build_meta|pip-build-env", error.text):
        return None
    module, target = missing[-1], environment.target
    listed = packages.listed(module)
    name = listed.name if listed else {**WELL_KNOWN, "torch": "torch"}.get(module)
    if not name or name in environment.distributions or environment.imports.find(module):
        return None
    what = f"git+{listed.repository}" if listed and listed.repository else name
    cause = Cause.EXTENSION_NOT_BUILT if listed else Cause.IMPORT_ERROR
    fix = f"install it:\n  {our_command('install', target, what)}"
    return Finding.of(cause, f"{name} is not installed here", f"No module named '{module}'", fix, "machine")
