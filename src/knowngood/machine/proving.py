"""`check --env --prove`: making a change in a copy of the environment, and really importing its packages there."""

import contextlib
import csv
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from knowngood.binary.loader import Process
from knowngood.binary.view import View
from knowngood.builds.trial import Trial
from knowngood.builds.workspace import LAYERS, WORK
from knowngood.cell.excuses import NO_GPU
from knowngood.cell.installed import SECONDS_FOR_ONE_LOAD
from knowngood.engines.docker import DockerEngine
from knowngood.engines.host import HostEngine
from knowngood.engines.protocol import Command, Engine, Mount
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch.uv import Uv
from knowngood.files import read_message, remove_tree, write_message
from knowngood.layers import base, system
from knowngood.layers.provision import Addresses, Provisioner
from knowngood.machine.checkup import Proof
from knowngood.machine.distributions import Distribution
from knowngood.machine.environment import Environment, Status
from knowngood.machine.settling import Change
from knowngood.messages import Loadable, LoadJob, LoadReport
from knowngood.platforms import PLATFORM
from knowngood.progress import Progress
from knowngood.resources import PROBES
from knowngood.run.housekeeping import live_scratch


def prove(environment: Environment, change: Change | None, on_host: bool, progress: Progress) -> Proof:
    with live_scratch() as scratch, contextlib.ExitStack() as stack:
        cell = _Cell(scratch, on_host, stack, progress)
        progress.update("the plan", "installing it into a copy of the environment")
        changed = _changed_copy(environment, change, scratch / "site-packages")
        progress.update("the plan", "importing each package")
        proof = cell.import_each(changed)
        progress.finish("the plan", "tried")
        return proof


def _link_or_copy(source: str, target: str) -> None:
    """Installers replace files and never write into them, so the environment's own stay as they are."""
    Path(target).unlink(missing_ok=True)
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy2(source, target)


def _changed_copy(environment: Environment, change: Change | None, site: Path) -> Environment:
    python = environment.python
    installed = {str(each.site) for each in environment.distributions.values() if each.read("RECORD")}
    merged = [folder for folder in python.site if str(Path(folder).resolve()) in installed]
    for folder in reversed(merged):
        shutil.copytree(folder, site, copy_function=_link_or_copy, dirs_exist_ok=True, ignore_dangling_symlinks=True)
    site.mkdir(exist_ok=True)
    for name in change.remove if change else []:
        _uninstall(environment.distributions[name], site)
    if change and change.install:
        resolved = [f"{name}=={version}" for name, version in change.versions.items() if "/" not in version]
        Uv().add([*change.install, *resolved], site, python.executable)
    editable = [str(folder) for each in environment.distributions.values() for folder in _import_folders(each)]
    folders = [str(site), *(folder for folder in python.site if folder not in merged), *editable]
    search_path = environment.search_path if not change or change.search_path is None else change.search_path
    return Environment(system.describe_python(python.executable, *dict.fromkeys(folders)), None, search_path)


def _import_folders(distribution: Distribution) -> list[Path]:
    folder = distribution.source_folder
    return [each for each in (folder / "src", folder) if each.is_dir()] if folder and distribution.is_editable else []


def _uninstall(distribution: Distribution, site: Path) -> None:
    for name, *_ in filter(None, csv.reader(distribution.read("RECORD").splitlines())):
        if (path := Path(os.path.normpath(site / name))).is_relative_to(site):
            path.unlink(missing_ok=True)
    if distribution.info:
        remove_tree(site / distribution.info.name)


class _Cell:
    """It runs the environment's Python on this machine's C library, which its packages may have been built for."""

    def __init__(self, scratch: Path, on_host: bool, stack: contextlib.ExitStack, progress: Progress) -> None:
        self._work, self._root = scratch / "work", None
        self._engine: Engine = HostEngine()
        self._work.mkdir()
        if on_host:
            return
        try:
            self._engine = DockerEngine(scratch.name)
        except UnavailableError as error:
            fix = f"{error.fix}; or pass --engine host, which imports them with your rights"
            raise UsageError(f"{error.message}, and the plan's packages are someone else's code", fix) from None
        self._root = Provisioner(Addresses(), progress).hold({"base": base.pin()}, stack)["base"]
        Trial(self._engine, self._root, scratch / "trial").require_cells_run()

    def import_each(self, environment: Environment) -> Proof:
        targets = {status.name: list(_targets_of(status, environment)) for status in environment.packages}
        report = self._load(environment, [target for own in targets.values() for target in own])
        errors = {load.path: failure.text for load in report.loads if (failure := load.package_error or load.error)}
        proof = Proof(self._engine.name, [], {}, {})
        for name, own in targets.items():
            error = report.broken_tools or next((errors[target.path] for target in own if target.path in errors), None)
            if not error:
                proof.imported.append(name)
            elif NO_GPU.search(error) or "libcuda.so.1: cannot open" in error:
                proof.not_tried[name] = "it needs a GPU to be imported"
            else:
                proof.failed[name] = error.strip().splitlines()[0]
        return proof

    def _load(self, environment: Environment, targets: Sequence[Loadable]) -> LoadReport:
        python, mounts = environment.python, _Mounts(self._engine)
        work = mounts.add(self._work, WORK, writable=True)
        folders = [mounts.add(Path(folder)) for folder in python.site]
        own = {os.path.dirname(mounts.seen(path)) for each in environment.extensions for path in each.libraries}
        seen = [
            each if each.kind == "package" else each._replace(path=mounts.seen(Path(each.path))) for each in targets
        ]
        job = LoadJob(folders[0], bool(python.torch), seen, PLATFORM.loader, SECONDS_FOR_ONE_LOAD, sorted(own))
        write_message(self._work / "job.json", job)
        argv = [*self._start_python(environment, mounts), "-S", "-B", f"{mounts.add(PROBES)}/load_artifacts.py"]
        env = {"PYTHONPATH": ":".join(folders), "HOME": work, "TMPDIR": work, "USER": "knowngood", "LANG": "C.UTF-8"}
        env |= {"PATH": f"{LAYERS}/base/bin:{os.defpath}", "LD_LIBRARY_PATH": ":".join(environment.search_path)}
        command = Command([*argv, f"{work}/job.json", f"{work}/report.json"], env, work, mounts.all, self._root)
        self._engine.run(command, log := self._work.with_name("import.log"), SECONDS_FOR_ONE_LOAD * (len(targets) + 1))
        if not (report := read_message(LoadReport, self._work / "report.json")):
            raise UnavailableError(f"the imports could not be tried: {log.read_text(errors='replace')[-300:].strip()}")
        as_named = (load._replace(path=each.path) for load, each in zip(report.loads, targets, strict=False))
        return report._replace(loads=list(as_named))

    def _start_python(self, environment: Environment, mounts: "_Mounts") -> list[str]:
        python = Path(environment.python.executable).resolve()
        home = Path(environment.python.home).resolve()
        if not self._root:
            return [str(python)]
        libc = Path(str(Process(View()).locate("libc.so.6"))).resolve().parent
        folders = [*map(Path, environment.search_path), home / "lib", libc]
        mounts.add(home)
        search_path = ":".join(mounts.add(folder) for folder in folders if folder.is_dir())
        loader = mounts.seen(Path(PLATFORM.loader).resolve())
        return [loader, "--library-path", search_path, mounts.seen(python)]


class _Mounts:
    """Folders of this machine, read-only, each at a place of its own in the cell."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.all: list[Mount] = []

    def add(self, folder: Path, target: str = "", writable: bool = False) -> str:
        self.all.append(Mount(folder.resolve(), target or f"{LAYERS}/mounts/{len(self.all)}", writable))
        return self._engine.path_of(self.all[-1])

    def seen(self, path: Path) -> str:
        mount = next(mount for mount in self.all if path.is_relative_to(mount.source))
        return os.path.join(self._engine.path_of(mount), path.relative_to(mount.source))


def _targets_of(status: Status, environment: Environment) -> Iterator[Loadable]:
    """Its packages, and then its libraries by themselves, since many a package hides that one did not load."""
    if not status.checked:
        return
    distribution, examined = environment.distributions[status.name], status.checked.examined
    names = (name for name in distribution.top_level if (distribution.site / name / "__init__.py").is_file())
    yield from (Loadable(name, "package") for name in names if not name.startswith(("test", "example", "doc")))
    for attempt in (each for each in examined.attempts if each.loads or each in examined.failures):
        yield Loadable(str(attempt.resolution.root.elf.path), "linked")
