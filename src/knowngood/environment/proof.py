"""`check --env --prove`: making a change in a copy of the environment, and really importing its packages there."""

import contextlib
import itertools
import os
import re
import shutil
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from knowngood.causes import Cause
from knowngood.cell.imports import (
    TORCH,
    Imported,
    ImportFailed,
    ImportOutcome,
    ImportRun,
    NotTried,
    import_job,
    try_imports,
)
from knowngood.diagnose.check import OF_THE_PAIR, first_few
from knowngood.diagnose.hosts import preloaded_libraries
from knowngood.diagnose.pasted import explain_text
from knowngood.engines.gpu_access import gpu_variables
from knowngood.engines.host import HostEngine
from knowngood.engines.protocol import Command, Engine, EngineName, Mount
from knowngood.environment.checkup import Proof
from knowngood.environment.environment import Environment
from knowngood.environment.machine_container import MachineContainer
from knowngood.environment.modules_to_import import compiled_modules_in, modules_of
from knowngood.environment.proof_mounts import library_folders, mounts_for, paths_read_by
from knowngood.environment.scratch_env import changed_copy
from knowngood.environment.without_a_driver import lacks_the_driver, stubs_in
from knowngood.errors import UnavailableError
from knowngood.fetch.uv_errors import ConflictError
from knowngood.finding import Finding
from knowngood.messages import Loadable, LoadJob
from knowngood.progress import Progress
from knowngood.resolve.plan import InstallPlan
from knowngood.resolve.target import PackageStatus
from knowngood.resources import PROBES
from knowngood.run.cache_cleanup import live_scratch

NEEDS_A_GPU = "it needs a GPU to be imported"
MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
_LACKS_A_PART = re.compile(r"cannot open shared object|shared object not found|undefined symbol|No module named")
_FIRST_ON_THE_PATH = "first"  # a folder that holds nothing but a script of ours
_LONGEST_ERROR = 300
_FIRST_USE = "knowngood_first_use"


def prove(environment: Environment, plan: InstallPlan | None, wanted: EngineName | None, progress: Progress) -> Proof:
    with live_scratch() as scratch, contextlib.ExitStack() as stack:
        engine: Engine = HostEngine()
        if wanted != "host":
            try:
                engine = MachineContainer.open(environment, wanted, scratch, stack, progress)
            except UnavailableError as error:
                fix = f"{error.fix}; or pass --engine host, which imports them with your rights"
                message = f"{error.message}, and the plan's packages are someone else's code"
                raise UnavailableError(message, fix) from None
        progress.update("the plan", "installing it into a copy of the environment")
        try:
            changed = changed_copy(environment, plan, scratch / "env")
        except ConflictError:
            if not (plan and plan.from_source):
                raise
            why = f"the plan needs {', '.join(plan.from_source)}, of which there is no wheel"
            proof = Proof(engine.name, [], {}, {status.name: why for status in environment.packages})
        else:
            progress.update("the plan", "importing each package")
            proof = import_packages(changed, [status.name for status in changed.packages], engine, scratch / "work")
            proof = retried_with_the_stub(proof, changed, engine, scratch / "work", progress)
            # A package is no longer listed if the change removed it, or removed its libraries.
            for name in {status.name for status in environment.packages} - {each.name for each in changed.packages}:
                proof.not_tried[name] = "in the copy, nothing of it links against torch or CUDA"
        progress.finish("the plan", "tried")
        return proof


def import_packages(
    environment: Environment,
    names: Sequence[str],
    engine: Engine,
    work: Path,
    gpu: bool = False,
    first_use: Path | None = None,
    stubs: Path | None = None,
    searched: Collection[str] = (),
) -> Proof:
    """Really imports these installed packages. `work` is a scratch folder, and the log goes beside it.

    `first_use` is a script that must run without an error too, for the last of the packages to count as imported.
    `stubs` is a folder in `work`, in which the loader looks last.
    In the `searched` packages, a module that their import leaves out is noted if it needs another torch.
    """
    statuses = {status.name: status for status in environment.packages}
    targets_by_package = {name: list(_targets_of(name, statuses.get(name), environment)) for name in names}
    (work / _FIRST_ON_THE_PATH).mkdir(parents=True, exist_ok=True)
    if first_use:
        shutil.copyfile(first_use, work / _FIRST_ON_THE_PATH / f"{_FIRST_USE}.py")
        targets_by_package[names[-1]].append(Loadable(_FIRST_USE, "package"))
    all_targets = list(dict.fromkeys(itertools.chain(*targets_by_package.values())))

    compiled_modules = {}
    for name, targets in targets_by_package.items():
        libraries = [Path(target.path) for target in targets if target.kind == "linked"]
        for target in targets:
            if libraries and target.path in environment.copies[name].modules:
                compiled_modules[target.path] = compiled_modules_in(target.path, environment.copies[name], libraries)

    to_search = [target.path for name in names if name in searched for target in targets_by_package[name]]

    # The probe puts its `site` first on the path, and here the path must stay as Python made it.
    site, has_torch = f"{work}/{_FIRST_ON_THE_PATH}", bool(environment.torch)
    job = import_job(site, all_targets, has_torch, library_folders(environment))
    job = job._replace(helps_packages=False, compiled_modules=compiled_modules, searched=to_search)
    run = _try_imports(job, environment, engine, work, gpu, stubs)
    if run.fault and not run.torch_error:  # here torch is one of the packages on trial, and no tool of ours
        why = ": ".join(filter(None, [run.fault.message, run.fault.evidence]))
        raise UnavailableError(f"the imports could not be tried: {why}")

    outcomes = dict(zip(all_targets, run.outcomes, strict=True))
    proof = Proof(engine.name, [], {}, {})
    for name, targets in targets_by_package.items():
        if run.torch_error and name != "torch":
            proof.not_tried[name] = "torch does not import"
        else:
            _record(proof, name, statuses.get(name), [outcomes[target] for target in targets])
    return proof


def retried_with_the_stub(
    proof: Proof, environment: Environment, engine: Engine, work: Path, progress: Progress
) -> Proof:
    """NVIDIA's stub stands in for a driver that this machine lacks.

    A package that failed, and imports with the stub, counts as one that needs a GPU. One that stopped at the driver
    fails if it then lacks something else. Any other error of it may be the stub's doing.
    """
    waiting = [name for name, reason in proof.not_tried.items() if reason == NEEDS_A_GPU]
    if not ((proof.failed or waiting) and lacks_the_driver(environment)):
        return proof
    try:
        stubs = stubs_in(work / "driver", progress)
    except UnavailableError as error:
        if proof.failed:
            progress.note(f"an import may fail only because this machine has no NVIDIA driver; {error.message}")
        return proof
    again = import_packages(environment, [*proof.failed, *waiting], engine, work, stubs=stubs)
    failed = {
        name: error for name, error in again.failed.items() if name in proof.failed or _LACKS_A_PART.search(error)
    }
    not_tried = proof.not_tried | dict.fromkeys(proof.failed, NEEDS_A_GPU)
    return replace(proof, failed=failed, not_tried={name: why for name, why in not_tried.items() if name not in failed})


def _try_imports(
    job: LoadJob, environment: Environment, engine: Engine, work: Path, gpu: bool, stubs: Path | None
) -> ImportRun:
    mounts = [Mount(work, str(work), writable=True), Mount(PROBES, str(PROBES))]
    mounts += mounts_for(paths_read_by(environment))
    variables = _variables(environment, str(work)) | (gpu_variables() if gpu else {})
    if stubs:
        variables["LD_LIBRARY_PATH"] = ":".join([*environment.search_path, str(stubs)])
    argv = [environment.python.executable, "-B"]
    torch = environment.python.torch_folder
    if torch and not os.path.isdir(f"{torch}/__pycache__"):  # as after uv. Each import would compile it all again
        argv = [environment.python.executable, "-X", f"pycache_prefix={work}/bytecode"]
    python = Command(argv, variables, str(work), mounts, None, gpu=gpu)
    return try_imports(job, engine, python, work, work.with_name("import.log"))


def _record(proof: Proof, name: str, status: PackageStatus | None, outcomes: Sequence[ImportOutcome]) -> None:
    failures = [outcome for outcome in outcomes if isinstance(outcome, ImportFailed)]
    not_tried = [outcome for outcome in outcomes if isinstance(outcome, NotTried)]
    if failures:
        proof.failed[name] = _error_line(failures[0].error.text)
    elif status and (status.loads is False or status.is_damaged):  # its code hides that a library did not load
        proof.failed[name] = status.why
    elif not_tried:
        proof.not_tried[name] = NEEDS_A_GPU
    elif not outcomes:
        proof.not_tried[name] = "nothing was found in it to import"
    else:
        proof.imported.append(name)
        unusable = [item for outcome in outcomes if isinstance(outcome, Imported) for item in outcome.unusable.items()]
        if unusable:
            names = first_few([module for module, _ in unusable])
            fail = "would fail, the first with" if len(unusable) > 1 else "would fail:"
            proof.notes[name] = f"it imports without {names}, which {fail} {_error_line(unusable[0][1].text)}"


def explain_failure(name: str, error: str, environment: Environment) -> list[Finding]:
    """Why a package did not import. Its libraries may lack several things, so what the error names comes first."""
    status = next((status for status in environment.packages if status.name == name), None)
    by_links = [finding.plain() for finding in status.findings] if status and status.loads is False else []
    by_links.sort(key=lambda finding: finding.cause == Cause.PYTHON_ABI)  # a stray module seldom is what failed
    named = [finding for finding in by_links if (lacking := finding.symbol or finding.library) and lacking in error]
    if named or (status and by_links and (error == status.why or by_links[0].cause in OF_THE_PAIR)):
        return [*named, *(finding for finding in by_links if finding not in named)]
    explained = explain_text([error], environment.host.torch).findings
    by_text = [finding for finding in explained if finding.cause != Cause.UNKNOWN]
    if missing := MISSING_MODULE.match(error):
        message = f"it imports {missing[1]}, which is not installed"
        by_text.append(Finding.of(Cause.IMPORT_ERROR, message, error, "install that too").but(module=missing[1]))
    unexplained = Finding.of(Cause.IMPORT_ERROR, "it raises an error", error, "mend what this error names")
    return [*by_text, *by_links] or [unexplained]


def _error_line(error: str) -> str:
    """A SyntaxError's text begins with the place, and ends in the error."""
    lines = error.strip().splitlines() or [""]
    if lines[0].rstrip().endswith("Error:"):  # its message starts on a later line
        return textwrap.shorten(error, _LONGEST_ERROR, break_on_hyphens=False)
    return lines[-1] if lines[0].startswith("File ") else lines[0]


def _targets_of(name: str, status: PackageStatus | None, environment: Environment) -> Iterator[Loadable]:
    """A package's modules, and then its libraries by themselves, since many a package hides that one did not load."""
    if name == "torch":
        yield TORCH
        return
    modules = modules_of(environment.copies[name], environment.imports.suffixes)
    if not status:  # an ordinary package may bring others for optional uses, as matplotlib brings pylab
        modules = [module for module in modules if canonicalize_name(module) == name] or modules
    for module in modules:
        yield Loadable(module, "package")
    if not (status and status.checked):
        return
    examined = status.checked.examined
    for attempt in examined.attempts:
        is_optional = not attempt.loads and attempt not in examined.failures
        # A library that borrows symbols loads only after its package has opened the one that has them.
        borrows_symbols = attempt.file in examined.borrowers
        if not (is_optional or borrows_symbols or attempt.resolution.root.elf.is_executable):
            yield Loadable(attempt.resolution.root.path, "linked")


def _variables(environment: Environment, work: str) -> dict[str, str]:
    variables = {"HOME": work, "TMPDIR": work, "USER": "knowngood", "LANG": "C.UTF-8", "PATH": os.defpath}
    variables["LD_LIBRARY_PATH"] = ":".join(environment.search_path)
    # The imports run in another folder, so relative paths are spelled out. The loader searches for a bare name.
    preloaded = [os.path.abspath(name) if "/" in name else name for name in preloaded_libraries()]
    variables["LD_PRELOAD"] = ":".join(preloaded)
    if folders := os.environ.get("PYTHONPATH"):
        variables["PYTHONPATH"] = ":".join(map(os.path.abspath, folders.split(":")))
    return variables
