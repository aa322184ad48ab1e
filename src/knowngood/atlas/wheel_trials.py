"""Installing one published wheel beside one torch, and importing it as `install` would. Nothing is compiled."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from knowngood.causes import Cause
from knowngood.data.symbol_index import load_index
from knowngood.diagnose.assumed_torch import CUDA_SONAME, AssumedTorch
from knowngood.diagnose.hosts import AssumedHost
from knowngood.engines.host import HostEngine
from knowngood.engines.protocol import Engine
from knowngood.environment import hardware
from knowngood.environment.environment import Environment
from knowngood.environment.machine_container import MachineContainer
from knowngood.environment.proof import NEEDS_A_GPU, explain_failure, import_packages
from knowngood.environment.scratch_env import link_folder
from knowngood.environment.without_a_driver import stubs_in
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import conda, settings
from knowngood.fetch.uv import Uv
from knowngood.fetch.uv_errors import ConflictError
from knowngood.files import cache_lock, digest_of, remove_tree
from knowngood.finding import Finding
from knowngood.layers import python as python_layer
from knowngood.layers import system
from knowngood.layers import torch as torch_layer
from knowngood.layers.provision import Addresses, Provisioner
from knowngood.layers.spec import LayerSpec, Role
from knowngood.messages import Interpreter
from knowngood.model import now
from knowngood.process import run_tool
from knowngood.progress import Progress
from knowngood.resolve.torch_builds import cuda_of
from knowngood.results.atlas_wheels import WHEELS_CONFIG, WheelImport, WheelRelease, WheelVerdict
from knowngood.run.cache_cleanup import live_scratch
from knowngood.run.cache_limit import CacheLimit
from knowngood.run.session import RunOptions
from knowngood.versions import TorchVersion, numbers

_ON_EVERY_MACHINE = re.compile(r"ld-linux|lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+)\.so")
_OF_A_DISTRIBUTION = re.compile(r"lib(numa|E?GL|X11|xcb|usb-1\.0|udev|idn2|gomp|z|ibverbs|glib-2\.0)\.so")
_WARM_UP = "import sys; sys.path.insert(0, sys.argv[1]); import torch._dynamo, torch._inductor.compile_fx, triton"
_GROWTH_BETWEEN_LOOKS = 5 * 10**9
_LONGEST_ERROR = 400
_FINDINGS_KEPT = 2


@dataclass(frozen=True)
class WheelTry:
    release: WheelRelease
    torch: str
    python: str
    added: Sequence[str]
    conda: Sequence[str]
    first_use: Path | None
    is_forced: bool

    @property
    def settings(self) -> str:
        script = self.first_use.read_text(encoding="utf-8") if self.first_use else ""
        return digest_of(self.release.sha256, self.python, list(self.added), list(self.conda), script)[:12]

    def result(self, verdict: WheelVerdict, **fields: object) -> WheelImport:
        cuda = cuda_of(TorchVersion(self.torch))
        tried = WheelImport(
            version=self.release.version,
            torch=self.torch,
            cuda=str(cuda) if cuda else None,
            python=self.python,
            verdict=verdict,
            is_forced=self.is_forced,
            added=list(self.added),
            settings=self.settings,
            tested_at=now(),
        )
        return tried.but(**fields)


class WheelTrials:
    """One for a whole refresh. `stack` ends its scratch folder and its engine."""

    def __init__(self, options: RunOptions, stack: contextlib.ExitStack, progress: Progress) -> None:
        self._options, self._stack, self._progress = options, stack, progress
        self._provisioner = Provisioner(Addresses(), progress)
        self._cache_limit = CacheLimit(options.cache_limit)
        self._pin_python = functools.cache(python_layer.pin_python)
        self._pin_torch = functools.cache(torch_layer.pin)
        self._pin_conda = functools.cache(_conda_layer)
        self._container: Engine | None = None
        self._free_at_last_look = 0

    @functools.cached_property
    def _scratch(self) -> Path:
        return self._stack.enter_context(live_scratch())

    def run(self, wanted: WheelTry) -> tuple[WheelImport, WheelRelease]:
        """The result, and the release with what was learnt of it. Raises UnavailableError for the machine's faults."""
        release = wanted.release
        specs: dict[Role, LayerSpec] = {
            "python": self._pin_python(wanted.python),
            "torch": self._pin_torch(_default_build(wanted.torch), wanted.python, None),
        }
        if wanted.conda:
            specs["conda"] = self._pin_conda(tuple(wanted.conda))
        with contextlib.ExitStack() as stack:
            with self._cache_limit.installing(release.name, specs.values(), stack):
                layers = self._provisioner.hold(specs, stack)
            # The folder is named for its layers, since what is known of a Python is cached by its path.
            folder = self._scratch / digest_of(specs["python"].name, specs["torch"].name)[:8]
            stack.callback(remove_tree, folder)
            self._keep_within_the_limit()
            torch = self._with_bytecode(layers["torch"], layers["python"])
            python, site = _environment_with(torch, folder / "env", wanted.python, layers["python"])
            search_path = [str(self._stub_driver)]
            if wanted.conda:
                search_path.append(str(layers["conda"] / "lib"))

            def attempt(added: Sequence[str]) -> tuple[WheelImport, Environment]:
                installed = _install(wanted, added, folder / "env", layers["python"])
                environment = Environment(python, None, search_path)
                tried = self._import(wanted, environment, folder / "work")
                return tried.but(added=list(added), installed=installed), environment

            try:
                tried, environment = attempt(wanted.added)
            except ConflictError as error:
                return wanted.result("unsupported", findings=[_as_finding(error)]), release
            release = _as_installed(release, environment)
            if cuda_wheels := _cuda_wheels_that_mend(release.name, environment):
                with contextlib.suppress(ConflictError):
                    mended, _ = attempt([*wanted.added, *cuda_wheels])
                    if mended.works:  # it keeps the error, which is what people paste
                        tried = mended.but(error=tried.error, installed=tried.installed | mended.installed)
            release = _with_bounds_from(tried, release)
            return _without_folders(tried, site, self._scratch, *layers.values()), release

    def _keep_within_the_limit(self) -> None:
        """Wheels pile up in the cache while no layer is added. To measure it takes seconds, so that is done seldom."""
        free = shutil.disk_usage(self._scratch).free
        if self._free_at_last_look - free > _GROWTH_BETWEEN_LOOKS:
            self._cache_limit.enforce()
            free = self._free_at_last_look = shutil.disk_usage(self._scratch).free
        self._free_at_last_look = max(free, self._free_at_last_look)

    def _with_bytecode(self, torch: Path, python: Path) -> Path:
        """A copy of torch's layer. Most packages import parts that the layer has not compiled, at seconds a time."""
        copy = self._scratch / "torch" / torch.name
        if not copy.is_dir():
            remove_tree(copy.parent)
            copy.parent.mkdir()
            link_folder(str(torch), str(copy))
            run_tool([str(python / "bin/python3"), "-I", "-c", _WARM_UP, str(copy)], env={})
        return copy

    def _import(self, wanted: WheelTry, environment: Environment, work: Path) -> WheelImport:
        name = wanted.release.name
        proof = import_packages(environment, [name], self._engine(environment), work, first_use=wanted.first_use)
        result = functools.partial(wanted.result, cuda=environment.python.torch_cuda)
        if error := proof.failed.get(name):
            findings = explain_failure(name, error, environment)[:_FINDINGS_KEPT]
            _require_the_usual_libraries(wanted, findings[0])
            is_unresolved = any(finding.symbol or finding.library for finding in findings)
            return result("unresolved" if is_unresolved else "import-failed", findings=findings, error=error)
        if name in proof.not_tried and proof.not_tried[name] != NEEDS_A_GPU:
            raise UnavailableError(f"{name} could not be tried with torch {wanted.torch}: {proof.not_tried[name]}")
        if wanted.is_forced:
            message = "it imports, but its publisher allows it only with another torch"
            return result("unsupported", findings=[Finding.of(Cause.PACKAGE_VERSION_SKEW, message)])
        return result("loads" if name in proof.imported else "links")

    def _engine(self, environment: Environment) -> Engine:
        if self._options.engine == "host":
            return HostEngine()
        if not self._container:
            bare = Environment(system.describe_python(os.path.realpath(environment.python.executable)), None, [])
            try:
                wanted = self._options.engine
                self._container = MachineContainer.open(bare, wanted, self._scratch, self._stack, self._progress)
            except UnavailableError as error:
                fix = f"{error.fix}; or pass --engine host, which imports them with your rights"
                raise UsageError(f"{error.message}, and these wheels are someone else's code", fix) from None
        return self._container

    @functools.cached_property
    def _stub_driver(self) -> Path:
        return stubs_in(self._scratch / "driver", self._progress)


def _require_the_usual_libraries(wanted: WheelTry, finding: Finding) -> None:
    """That this machine lacks libnuma or OpenGL says nothing about the wheel."""
    if finding.library and _OF_A_DISTRIBUTION.match(finding.library) and not wanted.conda:
        message = f"{wanted.release.name} {wanted.release.version} needs {finding.library}, which this machine lacks"
        raise UnavailableError(message, f"install it, or name its conda-forge package in {WHEELS_CONFIG}")


def _default_build(release: str) -> TorchVersion:
    """With its label, as a cell names it, so that both use one layer."""
    cuda = cuda_of(TorchVersion(release))
    return TorchVersion(release).built_for(cuda) if cuda else TorchVersion(release)


def _conda_layer(specs: tuple[str, ...]) -> LayerSpec:
    return LayerSpec(role="conda", version=specs[0], origin="conda", packages=conda.solve(list(specs)))


def _environment_with(torch: Path, prefix: Path, version: str, python: Path) -> tuple[Interpreter, Path]:
    """Its Python, and its folder of packages. A wheel's run paths lead to torch's folder, so they must share that."""
    site = prefix / f"lib/python{version}/site-packages"
    site.parent.mkdir(parents=True)
    link_folder(str(torch), str(site))
    (prefix / "bin").mkdir()
    (prefix / "bin/python").symlink_to(python / "bin/python3")
    (prefix / "pyvenv.cfg").write_text(f"home = {python / 'bin'}\ninclude-system-site-packages = false\n")
    # It is asked now: once the wheel is there, starting it would run that wheel's .pth files outside the container.
    return system.describe_python(str(prefix / "bin/python")), site


def _install(wanted: WheelTry, added: Sequence[str], prefix: Path, python: Path) -> dict[str, str]:
    """Returns the versions of the packages that came with it."""
    release = wanted.release
    requirements = [f"{release.name}==={release.version}", *added]
    uv = Uv([settings.default_index()])
    with cache_lock("downloads", shared=True):  # or another run might prune them halfway
        installed = uv.add_beside(wanted.torch, requirements, prefix, str(python / "bin/python3"), wanted.is_forced)
    return {name: version for name, version in installed.items() if name != release.name}


def _cuda_wheels_that_mend(name: str, environment: Environment) -> list[str]:
    """A wheel for CUDA 12 may lack nothing but those libraries, which a torch for CUDA 13 loads beside its own."""
    for status in environment.packages:
        if status.name == name and status.checked and status.checked.mismatch:
            return status.checked.mismatch.cuda_wheels
    return []


def _as_finding(error: ConflictError) -> Finding:
    reason = re.sub(r".*?Because ", "because ", error.message, count=1).partition(" hint:")[0]
    if error.lacking_wheels:
        message = f"its dependency {error.lacking_wheels[0]} has no wheel on the index"
        return Finding.of(Cause.NO_MATCHING_WHEEL, message, reason)
    return Finding.of(Cause.PACKAGE_VERSION_SKEW, "its dependencies can't be installed beside this torch", reason)


def _as_installed(release: WheelRelease, environment: Environment) -> WheelRelease:
    package = environment.copies[release.name].package
    if release.libraries or release.archs:  # earlier tries have corrected its range of torches
        return release.but(archs=hardware.archs_of(package.binaries))
    own = {elf.path.name for elf in package.binaries} | {elf.soname for elf in package.binaries}
    needed = {name for elf in package.to_load for name in elf.needed} - own
    libraries = sorted(name for name in needed if not _ON_EVERY_MACHINE.match(name))
    release = release.but(libraries=libraries, archs=hardware.archs_of(package.binaries))

    indexed = list(load_index("torch").releases)
    suited = AssumedHost(None, environment.python).releases_that_suit(package)
    if not suited:
        return release
    later = indexed[indexed.index(suited[-1]) + 1 :]
    return release.but(first_torch=suited[0] if suited[0] != indexed[0] else None, ends_before=next(iter(later), None))


def _with_bounds_from(tried: WheelImport, release: WheelRelease) -> WheelRelease:
    """The symbol index sees neither which of a wheel's libraries count, nor those that its dependencies bring."""
    torch = tried.torch
    if tried.works and release.is_too_new_for(torch):
        return release.but(first_torch=None)
    if tried.works and release.is_too_old_for(torch):
        return release.but(ends_before=None)
    if not tried.findings or release.is_too_new_for(torch) or release.is_too_old_for(torch):
        return release
    having = _torches_that_have(tried.findings[0])
    if having and all(numbers(other) > numbers(torch) for other in having):
        return release.but(first_torch=having[0])
    if having and all(numbers(other) < numbers(torch) for other in having):
        return release.but(ends_before=torch)
    return release


def _torches_that_have(finding: Finding) -> list[str]:
    """The symbol or the library that was lacking. The oldest is first."""
    index = load_index("torch")
    if finding.symbol:
        return list(index.exported_by(finding.symbol))
    if finding.library and CUDA_SONAME.match(finding.library):
        torches = {release: AssumedTorch(TorchVersion(release)) for release in index.releases}
        return [release for release, torch in torches.items() if not torch.lacks_library(finding.library)]
    return []


def _without_folders(tried: WheelImport, *folders: Path) -> WheelImport:
    """Errors name the files of this machine."""

    def cleaned(text: str) -> str:
        for folder in folders:
            text = text.replace(f"{folder}/", "").replace(str(folder), ".")
        return text[:_LONGEST_ERROR]

    findings = []
    for finding in tried.findings:
        words = {name: cleaned(getattr(finding, name)) for name in ("message", "evidence", "fix")}
        findings.append(finding.but(**words, candidates=[], exported_by=[]))
    return tried.but(findings=findings, error=cleaned(tried.error) if tried.error else None)
