"""The import harness: really import packages and load libraries, and say of each how that went.

Every import proof goes through here: a cell's, a wheel's, an environment's and a bundle's. They differ in the Python
that they start and in how they word a failure. What counts as imported, failed or not tried is decided only here.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from knowngood.cell import machine_faults
from knowngood.cell.logs import hide_secrets
from knowngood.diagnose import logs
from knowngood.diagnose.log_text import read_lines
from knowngood.engines.protocol import Command, Engine, Exit
from knowngood.files import read_message, write_message
from knowngood.finding import Finding
from knowngood.messages import Failure, Load, Loadable, LoadJob, LoadReport
from knowngood.model import NOT_TRIED
from knowngood.platforms import HOST
from knowngood.redaction import Secrets
from knowngood.resources import PROBES

SECONDS_FOR_ONE_LOAD = 300
TORCH = Loadable("torch", "package")

_NO_GPU = re.compile(
    r"no NVIDIA driver|No CUDA GPUs|0 active drivers|driver version is insufficient|stub library"
    r"|no CUDA-capable device|CUDA driver initialization failed"
)
_NO_DRIVER_LIBRARY = re.compile(r"lib(cuda|nvcuvid|nvoptix|nvidia-[\w-]+)\.so(\.1)?(: cannot open| => not found)")
_JOB_FILE, _REPORT_FILE = "import-job.json", "import-report.json"


@dataclass(frozen=True)
class Imported:
    target: str  # a package's name, or a binary's path
    unusable: Mapping[str, Failure] = field(default_factory=dict)  # as in Load


@dataclass(frozen=True)
class ImportFailed:
    target: str
    error: Failure
    package: str | None = None  # the package whose Python code raised the error, if one did
    # When a module's package fails, the module is still loaded by its path, and may fail in its own way.
    binary_error: Failure | None = None


@dataclass(frozen=True)
class NotTried:
    target: str
    reason: str
    lacks_driver: bool = False  # the binary links against NVIDIA's driver, so it could not even be opened


ImportOutcome = Imported | ImportFailed | NotTried


@dataclass(frozen=True)
class ImportRun:
    outcomes: Sequence[ImportOutcome]  # one for each of the job's targets, in their order
    fault: Finding | None = None  # the machine's. Without one, a target is not tried only for lack of a GPU
    torch_error: str | None = None  # set, beside the fault, if torch or its C++ runtime does not load
    runtime: Mapping[str, str] = field(default_factory=dict)  # as in LoadReport
    loaded: Sequence[str] = ()  # as in LoadReport
    supplied: Sequence[tuple[str, str]] = ()  # soname and path of each library that only `last_folders` had

    @property
    def failures(self) -> list[ImportFailed]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, ImportFailed)]

    @property
    def not_tried(self) -> list[NotTried]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, NotTried)]


def import_job(site: str, targets: Sequence[Loadable], has_torch: bool, last_folders: Sequence[str]) -> LoadJob:
    """`site` goes first on Python's path. `last_folders` are searched for a library that the loader does not find."""
    return LoadJob(site, has_torch, targets, HOST.loader, SECONDS_FOR_ONE_LOAD, last_folders)


def try_imports(
    job: LoadJob, engine: Engine, python: Command, scratch: Path, log: Path, secrets: Secrets | None = None
) -> ImportRun:
    """Load each target in a process of its own.

    `python` starts the interpreter, with no script. It must mount `PROBES`, and the writable folder `scratch`.
    """
    try:
        ending, report = _run_probe(job, engine, python, scratch, log)
        if report is None and job.has_torch and not machine_faults.was_stopped(ending):
            # The probe imports torch itself, so a torch that crashes takes it along. A child process shows that.
            torch_alone = job._replace(has_torch=False, targets=[TORCH])
            report = _torch_failure(_run_probe(torch_alone, engine, python, scratch, log)[1])
    finally:
        hide_secrets(log, secrets or Secrets())

    if report is None:
        with log.open("rb") as stream:
            last_line = logs.last_error_line(read_lines(stream))
        fault = machine_faults.probe_fault(ending, "the import", _time_limit(job), last_line)
        return ImportRun([NotTried(target.path, fault.message) for target in job.targets], fault)
    if report.broken_tools:
        return _without_torch(job, report.broken_tools)
    return _read_report(report)


def outcome_of(load: Load) -> ImportOutcome:
    """Also for the loads that a bundle brings back from another machine."""
    if fault := _killed_from_outside(load):
        return NotTried(load.path, fault.message)

    package_error = _unless_for_lack_of_a_gpu(load.package_error)
    binary_error = _unless_for_lack_of_a_gpu(load.error)
    if package_error:
        return ImportFailed(load.path, package_error, load.package, binary_error)
    if binary_error:
        return ImportFailed(load.path, binary_error)
    if load.package_error or load.error:
        lacks_driver = bool(load.error and _NO_DRIVER_LIBRARY.search(load.error.text))
        return NotTried(load.path, _why_it_needs_a_gpu(load), lacks_driver)
    unusable = {name: error for name, error in load.unusable.items() if _unless_for_lack_of_a_gpu(error)}
    return Imported(load.path, unusable)


def _time_limit(job: LoadJob) -> int:
    """For the whole probe, which limits each target by itself. Importing torch counts as one more."""
    return job.timeout * (len(job.targets) + 1)


def _run_probe(
    job: LoadJob, engine: Engine, python: Command, scratch: Path, log: Path
) -> tuple[Exit, LoadReport | None]:
    """The report is None unless the probe ended well and answered for every target."""
    probes = engine.path_of(next(mount for mount in python.mounts if mount.source == PROBES))
    work = engine.path_of(next(mount for mount in python.mounts if mount.source == scratch))
    write_message(scratch / _JOB_FILE, job)
    (scratch / _REPORT_FILE).unlink(missing_ok=True)

    script = os.path.join(probes, "load_artifacts.py")
    argv = [*python.argv, script, os.path.join(work, _JOB_FILE), os.path.join(work, _REPORT_FILE)]
    ending = engine.run(replace(python, argv=argv), log, _time_limit(job))

    report = read_message(LoadReport, scratch / _REPORT_FILE)
    if ending.status or report is None:
        return ending, None
    is_complete = [load.path for load in report.loads] == [target.path for target in job.targets]
    if not is_complete and not report.broken_tools:
        return ending, None
    return ending, report


def _torch_failure(report_on_torch: LoadReport | None) -> LoadReport | None:
    """The report that the probe would have written, had it outlived torch's import. None if torch is not at fault."""
    if report_on_torch is None or report_on_torch.broken_tools:
        return report_on_torch
    outcome = outcome_of(report_on_torch.loads[0])
    if isinstance(outcome, ImportFailed):
        return LoadReport(broken_tools=outcome.error.text)
    return None


def _without_torch(job: LoadJob, error: str) -> ImportRun:
    outcomes: list[ImportOutcome] = []
    for target in job.targets:
        if target == TORCH:
            outcomes.append(ImportFailed(target.path, Failure(error), package=target.path))
        else:
            outcomes.append(NotTried(target.path, "torch does not import"))
    return ImportRun(outcomes, machine_faults.broken_tools(error), torch_error=error)


def _read_report(report: LoadReport) -> ImportRun:
    fault = None
    supplied: list[tuple[str, str]] = []
    for load in report.loads:
        fault = fault or _killed_from_outside(load)
        supplied += load.supplied.items()
    outcomes = [outcome_of(load) for load in report.loads]
    return ImportRun(outcomes, fault, runtime=report.runtime, loaded=report.loaded, supplied=supplied)


def _killed_from_outside(load: Load) -> Finding | None:
    """As by the kernel, for lack of memory. That says nothing about the package."""
    if not load.error:
        return None
    return machine_faults.ended_from_outside(f"the loading of {load.path}", load.error.signal)


def _unless_for_lack_of_a_gpu(error: Failure | None) -> Failure | None:
    # A module that is missing is missing on every machine, whatever the error's text says.
    if error is None or error.missing_module:
        return error
    if _NO_GPU.search(error.text):
        return None
    # The loader lists all that a program lacks, and the driver excuses nothing else on that list.
    other_lines = [line for line in error.text.splitlines() if not _NO_DRIVER_LIBRARY.search(line)]
    if _NO_DRIVER_LIBRARY.search(error.text) and not any("not found" in line for line in other_lines):
        return None
    return error


def _why_it_needs_a_gpu(load: Load) -> str:
    if load.kind == "executable":
        return f"{load.path} needs a GPU to start, {NOT_TRIED}; only its symbols were checked"
    if load.package:
        return f"`import {load.package}` needs a GPU, {NOT_TRIED}"
    return f"{os.path.basename(load.path)} needs a GPU to be loaded, {NOT_TRIED}"
