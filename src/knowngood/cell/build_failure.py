"""Why a build failed, from its log and from each compiler's errors."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from knowngood.builds.workspace import CUDA_HOME, LAYERS, Workspace
from knowngood.causes import Cause
from knowngood.cell import machine_faults
from knowngood.cell.job import LOGS, CellJob, Observations
from knowngood.cell.logs import lines_of, log_lines
from knowngood.cell.missing_files import explain_missing_header, explain_own_file
from knowngood.cell.symbol_evidence import gather_evidence
from knowngood.diagnose import logs, names, rules
from knowngood.diagnose.context import Context
from knowngood.diagnose.statements import statements
from knowngood.finding import Finding

_IN_A_BUILD = Context(built_here=True, is_building=True)
_MISSING_PROGRAM = re.compile(r"([\w.+-]+): (?:command )?not found|FileNotFoundError: .*: '([\w+-]+)'$")
_PLACE = re.compile(r"(?:\S+|[^:(]+)(?:\(\d+\)|:\d+)(?=:)")
_LIBRARY_HEADER = re.compile(rf"{LAYERS}/|{CUDA_HOME}/|/usr/|\S*include/(cutlass|cute)/")
# What a linker says of an object that an earlier error kept from being made.
_ONLY_FOLLOWS = re.compile(r"linker command failed|no input files|(\.o|\.a)'?(: No such file|$)")


def stopped_compilation(workspace: Workspace, observed: Observations) -> Finding | None:
    """The machine's fault, if it ended a compiler whose work was never done again. The build may have gone past it."""
    records = [compilation.record for compilation in observed.compilations]
    succeeded = {tuple(record.sources) for record in records if record.status == 0}
    for record in records:
        if tuple(record.sources) in succeeded:
            continue
        signal_number = record.status - machine_faults.SHELLS_SIGNAL_BASE
        if fault := machine_faults.ended_from_outside("a compiler", signal_number):
            return fault
        if fault := rules.machine_fault(statements(lines_of(record.errors, workspace)), _IN_A_BUILD):
            return fault
    return None


def explain_failed_build(job: CellJob, workspace: Workspace, observed: Observations) -> list[Finding]:
    """A finding for every distinct error, so that a known failure hides no other."""
    snapshot = job.planned.snapshot
    lines, statements_by_tool = _read_log(job, workspace, observed)
    built, installed = workspace.folder / "src", job.folder / "artifacts"
    evidence = gather_evidence(observed.compilations, snapshot, built, installed, workspace.paths)
    context = evidence.added_to(replace(_IN_A_BUILD, torch=observed.cell.torch))

    # The rules go by names alone, so they don't get the lines about files that the source has.
    about_own_files: dict[str, Finding] = {}
    for line in statements(lines):
        if finding := explain_own_file(line, job.planned):
            about_own_files[line] = finding
    findings = logs.explain_lines([line for line in lines if line not in about_own_files], context)
    findings += list(about_own_files.values())[: rules.MOST_OF_A_KIND]

    unexplained: list[str] = []
    for output in statements_by_tool:
        unexplained += [error for error in _unexplained_errors(output) if error not in about_own_files]
    for error in list(dict.fromkeys(unexplained))[: rules.MOST_OF_A_KIND]:
        findings.append(explain_missing_header(error, snapshot) or logs.compile_error(error))

    if not findings:
        return [_without_a_compiler_error(logs.last_error_line(lines), context)]
    # A source that is not whole comes first, since no other version and no edit mends that.
    findings.sort(key=lambda finding: (finding.cause, finding.blame) != (Cause.SOURCE_MISSING, "source"))
    return logs.without_what_a_standard_causes(findings, _LIBRARY_HEADER)


def _read_log(job: CellJob, workspace: Workspace, observed: Observations) -> tuple[list[str], list[list[str]]]:
    """The log's lines, and its statements in groups: one for each failed compilation, and one for all the rest.

    setup.py scripts try a flag on a temporary file, and go on when that fails. The errors of such trials are left out.
    """
    trial_lines: set[str] = set()
    compiler_outputs = []
    for compilation in observed.compilations:
        record = compilation.record
        if not record.status:
            continue
        output = lines_of(record.errors, workspace)
        if record.sources and all(source.startswith("../tmp/") for source in record.sources):
            trial_lines.update(output)
        else:
            compiler_outputs.append(output)
    compiler_lines = set(itertools.chain.from_iterable(compiler_outputs))
    only_in_trials = trial_lines - compiler_lines
    lines = [line for line in log_lines(job.folder / LOGS["build"], workspace) if line not in only_in_trials]

    in_the_log = set(lines)  # what the build sent to /dev/null was a trial too
    groups = []
    for output in compiler_outputs:
        groups.append([line for line in statements(output) if line in in_the_log])
    rest = [line for line in statements(lines) if line not in compiler_lines]
    groups.append([line for line in rest if not _ONLY_FOLLOWS.search(line)])
    return lines, groups


def _unexplained_errors(output: list[str]) -> Iterator[str]:
    """One tool's errors that no rule knows. After its first, only those at a new line of the project's own count."""
    places = set()
    for number, error in enumerate(logs.compiler_errors(output)[: rules.MOST_OF_A_KIND]):
        place = _PLACE.match(error)
        is_news = number == 0 or (place and place[0] not in places and not _LIBRARY_HEADER.match(error))
        if place:
            places.add(place[0])
        if is_news and not logs.explain_lines([error], _IN_A_BUILD):
            yield error


def _without_a_compiler_error(last_line: str, context: Context) -> Finding:
    if known := names.explain_name(last_line):
        return known
    if module := re.search(r"No module named '([\w.]+)", last_line):
        message = f"the build imports {module[1]} without declaring it"
        fix = "add a `torch` axis" if module[1] == "torch" else "add its package to `build.requires`"
        return Finding.of(Cause.COMPILE_ERROR, message, last_line, fix, blame="source").but(module=module[1])
    if program := _MISSING_PROGRAM.search(last_line):
        name = program[program.lastindex or 0]
        message = f"the build runs {name}, which a cell does not have"
        fix = "add its conda-forge package to `build.conda`"
        return Finding.of(Cause.COMPILE_ERROR, message, last_line, fix).but(program=name)
    if skew := rules.version_skew([last_line], context):
        return skew
    fix = "mend what this error names; `build.env` and `build.args` pass settings to the build"
    return Finding.of(Cause.COMPILE_ERROR, "the build stopped by itself, with no compiler error", last_line, fix)
