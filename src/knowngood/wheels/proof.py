"""Meeting a wheel as a user would: installed by pip and by uv beside only what it requires, and imported."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from knowngood.binary.loader import DRIVER_LIBRARIES
from knowngood.builds.site_packages import link_packages, required_packages
from knowngood.builds.workspace import ONLY_STUBS, Workspace
from knowngood.causes import Cause
from knowngood.cell.imports import try_imports
from knowngood.cell.installed import RECORDER
from knowngood.cell.job import WHEEL_LOG
from knowngood.cell.probes import run_probe
from knowngood.diagnose import logs
from knowngood.diagnose.context import Context
from knowngood.diagnose.log_text import shorten
from knowngood.diagnose.symbols import distinct
from knowngood.engines.protocol import Command
from knowngood.errors import UnavailableError
from knowngood.fetch.uv_errors import ConflictError
from knowngood.finding import Finding
from knowngood.layers.requirements import installed_by, unmet
from knowngood.layers.spec import LayerSpec, Role
from knowngood.messages import Failure, InstallJob, InstallReport
from knowngood.plan import dependencies
from knowngood.platforms import HOST
from knowngood.results.wheel_list import Wheel
from knowngood.run.cell_packages import with_dependencies
from knowngood.run.session import Session
from knowngood.sources.declared_requirements import requirements_in_metadata
from knowngood.versions import numbers
from knowngood.wheels.green_builds import GreenBuild
from knowngood.wheels.libraries import least_glibc

_SECONDS_TO_INSTALL = 300
_OF_A_USER: tuple[Role, ...] = ("base", "python", "torch", "pip", "built")
# The base has an old glibc beside a new libstdc++, and installers judge both by the first.
_CLAIMS_GLIBC = (
    "import os; os.confstr = lambda name, real=os.confstr: {0!r} if 'LIBC_VER' in str(name) else real(name)\n"
)


@dataclass(frozen=True)
class WheelTrial:
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)
    undeclared: list[str] = field(default_factory=list)  # the packages of `build.requires` that have what was missing


@contextlib.contextmanager
def users_machine(session: Session, build: GreenBuild, served: GreenBuild) -> Iterator["UsersMachine"]:
    """A workspace with the Python and the torch of `served`, and no toolkit, compiler or conda package."""
    planned = replace(served.planned, layers=served.planned.layers | _layer_of_requirements(session, build, served))
    planned = with_dependencies(session, planned)  # a user's installer builds them, with a toolkit if they need one
    layers = {role: spec for role, spec in planned.layers.items() if role in _OF_A_USER}
    with session.workspace(replace(planned, layers=layers), session.engine_for(planned)) as workspace:
        yield UsersMachine(session, workspace, build, served)


def _layer_of_requirements(session: Session, build: GreenBuild, served: GreenBuild) -> dict[Role, LayerSpec]:
    """The cell's own packages, unless the wheel requires more than its source told."""
    torch, locked = served.planned.layers.get("torch"), served.planned.layers.get("pip")
    wanted = requirements_in_metadata(build.info("METADATA")).packages
    is_this_machines_torch = torch and not torch.is_cached
    if unmet(wanted, served.python, installed_by(torch, locked)) and not is_this_machines_torch:
        with contextlib.suppress(ConflictError):  # what can't be had then fails the install
            beside_torch = unmet([*wanted, *build.installed.build_requires], served.python, installed_by(torch))
            torch_index = session.plan.addresses.torch_index
            return {"pip": dependencies.pin(beside_torch or wanted, served.python, installed_by(torch), torch_index)}
    return {"pip": locked} if locked else {}


class UsersMachine:
    def __init__(self, session: Session, workspace: Workspace, build: GreenBuild, served: GreenBuild) -> None:
        self._session, self._workspace, self._build, self._served = session, workspace, build, served
        wanted = [*build.installed.requirements, *build.undeclared]
        if build.torch:
            wanted.append("torch")
        self._packages = required_packages(workspace, wanted)
        self._log = served.installed.folder.with_name(WHEEL_LOG)

    @property
    def libraries(self) -> set[str]:
        """The names of the libraries that the wheel's requirements bring."""
        names: set[str] = set()
        for package in self._packages:
            names.update(path.name for path in package.files if ".so" in path.suffixes)
        return names

    def try_wheel(self, wheel: Wheel, folder: Path) -> WheelTrial:
        """Install the wheel from its index in `folder` with each installer, and import it."""
        self._log.unlink(missing_ok=True)
        self._workspace.reset()
        self._add_driver_stubs()
        shutil.copy(self._build.installed.folder.with_name(RECORDER), self._workspace.folder)
        sites = {installer: self._make_environment(installer, wheel) for installer in ("pip", "uv")}
        if findings := self._install(wheel, folder):
            return WheelTrial(findings)
        trial = WheelTrial([])
        for installer, site in sites.items():
            trial = self._import(installer, site)
            if trial.findings:
                break
        return trial

    def _add_driver_stubs(self) -> None:
        if all(DRIVER_LIBRARIES.keys().isdisjoint(elf.needed) for elf in self._build.binaries):
            return
        stubs = self._workspace.folder / ONLY_STUBS / "stubs"
        stubs.mkdir(parents=True)
        with contextlib.ExitStack() as stack:
            toolkit = self._session.provisioner.hold({"cuda": self._build.planned.layers["cuda"]}, stack)["cuda"]
            for soname in DRIVER_LIBRARIES:
                stub = toolkit / "lib64/stubs" / soname.removesuffix(".1")
                if stub.is_file():
                    shutil.copy(stub, stubs)

    def _make_environment(self, installer: str, wheel: Wheel) -> str:
        """Returns its folder of packages, as the cell sees it."""
        workspace = self._workspace
        site = workspace.make_empty_environment(installer)
        own_pip = required_packages(workspace, ["pip"])  # a system's Python may bundle none
        link_packages({*self._packages, *own_pip}, site, os.listdir(self._build.installed.folder))
        glibc = least_glibc(wheel.file.rpartition("-")[2])
        if glibc > numbers(HOST.glibc):
            (site / "glibc.pth").write_text(_CLAIMS_GLIBC.format("glibc {}.{}".format(*glibc)))
        return workspace.work(str(site.relative_to(workspace.folder)))

    def _install(self, wheel: Wheel, folder: Path) -> list[Finding]:
        import uv

        workspace = self._workspace
        shutil.copy(uv.find_uv_bin(), workspace.folder / "uv/bin/uv")
        index = next(served.index for served in wheel.serves if served.cell == self._served.id)
        pip = [workspace.work("pip/bin/python"), "-m", "pip", "install", "--isolated", "--disable-pip-version-check"]
        of_uv = [workspace.work("uv/bin/uv"), "pip", "install", "--no-config", "--python", workspace.work("uv")]
        served = workspace.add_mount("index", folder / index, writable=False)
        job = InstallJob(served, f"{wheel.package}=={wheel.version}", {"pip": pip, "uv": of_uv})
        command = self._python_of("pip", workspace.probe("install_wheel.py", job)[1:])
        probed = run_probe(workspace, command, InstallReport(), self._log, _SECONDS_TO_INSTALL, "the wheel's proof")
        self._require_no_fault(probed.fault)
        fix = "mend the package's metadata: all that it requires must be on the index, and fit this torch and Python"
        return [
            Finding.of(Cause.NO_MATCHING_WHEEL, f"{installer} does not install it", _last_lines(error), fix, "source")
            for installer, error in probed.report.errors.items()
        ]

    def _import(self, installer: str, site: str) -> WheelTrial:
        workspace = self._workspace
        job = self._build.installed.load_job(site, bool(self._build.torch), [workspace.work(ONLY_STUBS)])
        # An installer moves what is in NAME.data out of the folder of packages.
        targets = [target for target in job.targets if not target.path.partition("/")[0].endswith(".data")]
        job = job._replace(targets=targets, start_only=workspace.work(RECORDER))
        python = self._python_of(installer)
        run = try_imports(job, workspace.engine, python, workspace.folder, self._log, workspace.secrets)
        self._require_no_fault(run.fault)

        findings, missing_modules = [], set()
        for failure in run.failures:
            for error in filter(None, (failure.binary_error, failure.error)):
                findings.append(self._explain(failure.target, error))
                if error.missing_module:
                    missing_modules.add(error.missing_module.partition(".")[0])
        notes = list(dict.fromkeys(outcome.reason for outcome in run.not_tried))
        if added := ", ".join(self._build.undeclared):
            notes.append(f"it imports {added} without declaring it, so the wheel requires that too")
        return WheelTrial(distinct(findings), notes, self._providers(missing_modules))

    def _providers(self, modules: set[str]) -> list[str]:
        """The packages that have these modules, among those that `build.requires` brings and the wheel does not."""
        offered = required_packages(self._workspace, self._build.installed.build_requires)
        undeclared = [package for package in offered if package not in self._packages]
        return sorted(package.name for package in undeclared if package.modules & modules)

    def _explain(self, name: str, failure: Failure) -> Finding:
        evidence = self._workspace.without_machine_paths(shorten(failure.text))
        if failure.missing_module:
            message = f"it imports {failure.missing_module}, which none of its requirements brings"
            return Finding.of(Cause.IMPORT_ERROR, message, evidence, "add that to the package's own dependencies")
        known = logs.explain_lines(evidence.splitlines(), Context(torch=self._served.torch))
        if not known:
            return Finding.of(Cause.IMPORT_ERROR, f"{name} does not load once installed", evidence)
        if known[0].cause == Cause.MISSING_LIBRARY:
            fix = "put the folder that has it on the run path, starting from $ORIGIN, or link it statically"
            return known[0].but(fix=fix, blame="source")
        return known[0]

    def _python_of(self, installer: str, arguments: Sequence[str] = ()) -> Command:
        """The Python of that installer's environment, with no toolkit in its variables."""
        workspace = self._workspace
        path = [workspace.work(installer, "bin"), os.path.dirname(workspace.bash)]
        env = {"PATH": os.pathsep.join(path), "PIP_CONFIG_FILE": os.devnull}
        command = workspace.command([workspace.work(installer, "bin/python"), *arguments], env, workspace.work("home"))
        return replace(command, env={name: value for name, value in command.env.items() if name != "CUDA_HOME"})

    def _require_no_fault(self, fault: Finding | None) -> None:
        """What the machine spoiled says nothing about the wheel, so it neither passes nor is refused."""
        if fault:
            message = f"{self._served.id}: {fault.message}: {fault.evidence}"
            raise UnavailableError(self._workspace.without_machine_paths(message), fault.fix)


def _last_lines(output: str) -> str:
    return "\n".join(shorten(line.strip()) for line in output.splitlines()[-4:])
