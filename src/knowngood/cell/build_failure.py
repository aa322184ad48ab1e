"""Why a build failed, from its log and from what it had compiled."""

import os
import re

from knowngood.builds.workspace import Workspace
from knowngood.causes import Cause
from knowngood.cell.evidence import gather_evidence
from knowngood.cell.job import LOGS, CellJob, Observations
from knowngood.cell.logs import log_lines
from knowngood.diagnose import logs
from knowngood.diagnose.context import Context
from knowngood.model import Finding
from knowngood.sources.snapshot import Snapshot

_MISSING_HEADER = re.compile(r"error: '?([\w./+-]+)(?:: No such file|' file not found)")


def explain_failed_build(job: CellJob, workspace: Workspace, seen: Observations) -> list[Finding]:
    snapshot = job.planned.snapshot
    lines = log_lines(job.folder / LOGS["build"], workspace)
    built, installed = workspace.folder / "src", job.folder / "artifacts"
    evidence = gather_evidence(seen.compilations, snapshot, built, installed, workspace.paths)
    findings = logs.explain_lines(lines, evidence.added_to(Context(torch=seen.cell.torch, built_here=True)))
    first = logs.first_compiler_error(lines)
    # An earlier error that no rule knows must not hide behind a later one that is known.
    if first and not logs.explain_lines([first.evidence], Context(built_here=True)):
        findings.append(_missing_header(first, snapshot) or first)
    return findings or [_without_a_compiler_error(logs.last_error_line(lines))]


def _missing_header(error: Finding, snapshot: Snapshot) -> Finding | None:
    header = _MISSING_HEADER.search(error.evidence)
    if not header or any(name.endswith("/" + os.path.basename(header[1])) for name in snapshot.files):
        return None
    message = f"the build needs {header[1]}, which the source does not have"
    fix = "add it to the source (a submodule, or MANIFEST.in), or its package to `build.conda`"
    return Finding.of(Cause.SOURCE_MISSING, message, error.evidence, fix, blame="unknown")


def _without_a_compiler_error(last_line: str) -> Finding:
    if module := re.search(r"No module named '(\w+)", last_line):
        message = f"the build imports {module[1]} without declaring it"
        fix = "add a `torch` axis" if module[1] == "torch" else "add its package to `build.requires`"
        return Finding.of(Cause.COMPILE_ERROR, message, last_line, fix, blame="source")
    return Finding.of(Cause.COMPILE_ERROR, "the build failed, with no compiler error", last_line, "see the log")
