"""A toolkit and a compiler that fit an environment's torch, for its builds and for `exec`."""

import contextlib
import functools
import re
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from knowngood.binary.elf import read_elf
from knowngood.config.load import Project
from knowngood.config.schema import Config
from knowngood.config.yaml_tree import Map
from knowngood.diagnose.hosts import Host, library_path
from knowngood.errors import UnavailableError, UsageError
from knowngood.files import cache_lock, cache_root, digest_of, remove_tree, write_script
from knowngood.layers import base, compiler, system
from knowngood.layers.provision import Provisioner
from knowngood.layers.spec import LayerSpec, Role
from knowngood.messages import Interpreter
from knowngood.model import SYSTEM
from knowngood.plan import rules
from knowngood.plan.catalog import Catalog
from knowngood.plan.lock import IndexAccess, Lock
from knowngood.plan.machine_lock import machine_config
from knowngood.plan.pins import Pins
from knowngood.progress import Progress
from knowngood.redaction import Secrets
from knowngood.run.cache_limit import CacheLimit
from knowngood.sizes import limit_from_environment
from knowngood.versions import ArchList, CompilerVersion, CudaVersion, minor_of

_CXX_RUNTIME = "libstdc++.so.6"


def project_of(keys: dict[str, Any], python: Interpreter, copy_of: str = "", secrets: Secrets | None = None) -> Project:
    """A project with no config file. All of them share one lock in the cache, so each layer is resolved only once."""
    config = Config.model_validate({"matrix": {"torch": SYSTEM}} | keys)
    return Project(config, machine_config(), None, Map(), secrets or Secrets(), python, copy_of or "nothing")


@dataclass(frozen=True)
class CxxRuntime:
    path: Path
    level: int  # 30 for GLIBCXX_3.4.30


def _runtime_at(path: Path) -> CxxRuntime:
    levels = re.findall(rb"GLIBCXX_3\.4\.(\d+)", read_elf(path).section_named(".dynstr"))
    return CxxRuntime(path.resolve(), max(map(int, levels), default=0))


def machines_cxx_runtime(python: Interpreter) -> CxxRuntime | None:
    """The libstdc++ that an extension meets in this environment: the one that torch has loaded."""
    return _runtime_of(python.executable, python.torch_folder)


@functools.cache
def _runtime_of(executable: str, _torch_folder: str | None) -> CxxRuntime | None:
    process = Host(system.describe_python(executable), library_path()).process
    loaded = process.library_named(_CXX_RUNTIME)
    path = loaded.path if loaded else process.locate(_CXX_RUNTIME)
    return _runtime_at(Path(path)) if path else None


@dataclass(frozen=True)
class BuildTools:
    specs: dict[Role, LayerSpec]
    paths: dict[Role, Path]
    adapter: Path  # its `include` and `lib` make the compiler suit this Python and this machine's libstdc++

    @property
    def axes(self) -> dict[str, str]:
        """As a matrix names them."""
        roles: tuple[Role, ...] = ("cuda", "compiler")
        return {role: self.specs[role].version if self.specs[role].is_cached else SYSTEM for role in roles}

    @property
    def compilers(self) -> tuple[Path, Path]:
        path = self.paths["compiler"]
        if self.specs["compiler"].is_cached:
            return path / compiler.TOOLS / "gcc", path / compiler.TOOLS / "g++"
        return system.c_compiler_beside(path), path

    @property
    def variables(self) -> dict[str, str]:
        include = str(self.adapter / "include")
        return {
            "C_INCLUDE_PATH": include,
            "CPLUS_INCLUDE_PATH": include,
            "LDFLAGS": shlex.quote(f"-L{self.adapter}/lib"),
        }


class Toolchains:
    """Layers are held until `stack` closes."""

    def __init__(self, python: Interpreter, archs: ArchList, stack: contextlib.ExitStack, progress: Progress) -> None:
        self._archs, self._stack, self._progress = archs, stack, progress
        project = project_of({}, python)
        self._lock = Lock(project.lock_path, None, IndexAccess.IF_UNLOCKED, progress)
        self._catalog = Catalog(project, self._lock)
        self._pins = Pins(project, self._lock, self._catalog)
        self.provisioner = Provisioner(self._pins.addresses(), progress)
        self._tools: dict[str | None, BuildTools] = {}

    def _pinned(self, pin: Callable[[], LayerSpec]) -> LayerSpec:
        spec = pin()
        self._lock.save(whole_matrix=False)
        return spec

    def for_cuda(self, python: Interpreter) -> BuildTools:
        assert python.torch_cuda
        return self._cached(python, python.torch_cuda)

    def for_c(self, python: Interpreter) -> BuildTools:
        """With no toolkit."""
        return self._cached(python, None)

    def _cached(self, python: Interpreter, cuda: str | None) -> BuildTools:
        if cuda not in self._tools:
            version = CudaVersion.parse(cuda) if cuda else None
            try:
                specs = self._ours(version)
                with CacheLimit(limit_from_environment()).installing("toolchain", specs.values(), self._stack):
                    paths = self.provisioner.hold(specs, self._stack)
            except UnavailableError as error:
                specs = self._the_machines(version, error)
                paths = self.provisioner.hold(specs, self._stack)
            self._tools[cuda] = BuildTools(specs, paths, self._adapter(python, specs, paths))
        return self._tools[cuda]

    def _ours(self, torchs_cuda: CudaVersion | None) -> dict[Role, LayerSpec]:
        specs: dict[Role, LayerSpec] = {"base": self._pinned(self._pins.base)}
        gcc = CompilerVersion("gcc", "12")
        if torchs_cuda:
            near = functools.partial(self._catalog.toolkit_near, torchs_cuda)
            cuda = CudaVersion.parse(self._lock.answer(f"toolkit for CUDA {torchs_cuda}", near))
            self._require_archs(cuda)
            specs["cuda"] = self._pinned(lambda: self._pins.toolkit(cuda))
            gcc = rules.default_compiler(cuda)
        specs["compiler"] = self._pinned(lambda: self._pins.compiler(gcc))
        return specs

    def _require_archs(self, cuda: CudaVersion) -> None:
        if rule := rules.toolkit_arch(cuda, self._archs):
            fix = "install a torch for a CUDA that has this GPU, or name another with --gpu"
            raise UsageError(f"your torch needs CUDA {cuda}, and {rule.detail}", fix)

    def _the_machines(self, torchs_cuda: CudaVersion | None, error: UnavailableError) -> dict[Role, LayerSpec]:
        try:
            specs: dict[Role, LayerSpec] = {"compiler": system.compiler()}
            if torchs_cuda:
                specs["cuda"] = system.toolkit()
                cuda = CudaVersion.parse(specs["cuda"].version)
                if cuda.major != torchs_cuda.major:
                    raise UnavailableError(f"this machine's CUDA {cuda} does not fit torch's {torchs_cuda}")
                if rule := rules.compiler_range(cuda, CompilerVersion.parse(specs["compiler"].version)):
                    raise UnavailableError(f"on this machine, {rule.detail}")
                self._require_archs(cuda)
        except UnavailableError as unfit:
            raise UnavailableError(f"{error.message}; and {unfit.message}", error.fix) from None
        tools = " and ".join(spec.title for spec in specs.values())
        self._progress.note(f"building with this machine's {tools}, since {error.message}")
        return specs

    def _adapter(self, python: Interpreter, specs: dict[Role, LayerSpec], paths: dict[Role, Path]) -> Path:
        runtime = machines_cxx_runtime(python)
        key = digest_of(python.home, python.version, runtime, specs["compiler"].identity)[:16]
        folder = cache_root() / "installs/toolchains" / key
        with cache_lock(f"toolchain-{key}"):
            if not (folder / "bin/g++").exists():  # it is written last
                remove_tree(folder)
                (folder / "lib").mkdir(parents=True)
                self._add_python_headers(python, folder / "include")
                if runtime and specs["compiler"].is_cached:
                    _link_against(runtime, paths["compiler"], folder / "lib")
                _write_wrappers(BuildTools(specs, paths, folder))
            folder.touch()
        return folder

    def _add_python_headers(self, python: Interpreter, include: Path) -> None:
        """A distribution's Python may have no headers, or keep a part of them where only its own compiler looks."""
        name = f"python{minor_of(python.version)}"
        include.mkdir()
        if not any(Path(python.home).glob(f"include/{name}*/Python.h")):
            spec = self._pinned(lambda: self._pins.python(minor_of(python.version)))
            layer = self.provisioner.hold({"python": spec}, self._stack)["python"]
            shutil.copytree(layer / "include" / name, include, dirs_exist_ok=True)
            return
        for folder in Path(python.home).glob(f"include/*-linux-gnu/{name}"):
            shutil.copytree(folder, include / folder.parent.name / name)
        if python.version in ("3.8", "3.9", "3.10"):  # their Python.h includes it, and uses nothing of it
            (include / "crypt.h").touch()


def _link_against(runtime: CxxRuntime, compiler_layer: Path, folder: Path) -> None:
    """Where this machine's libstdc++ is older than the compiler's, what it lacks is linked in statically."""
    archive = next(compiler_layer.glob("**/libstdc++.a"), None)
    if archive and runtime.level < _runtime_at(compiler_layer / "lib" / _CXX_RUNTIME).level:
        shutil.copy(runtime.path, folder / _CXX_RUNTIME)
        (folder / "libstdc++.so").write_text(f'INPUT("{folder / _CXX_RUNTIME}" "{archive}")\n')


def _write_wrappers(tools: BuildTools) -> None:
    """For `exec`, which sets no variable for search paths."""
    folder = tools.adapter / "bin"
    folder.mkdir()
    if "base" in tools.paths:  # torch's load() can't do without it
        (folder / "ninja").symlink_to(tools.paths["base"] / base.PREFIX / "bin/ninja")
    for name, program in zip(("gcc", "g++"), tools.compilers, strict=True):
        argv = [str(program), "-isystem", str(tools.adapter / "include"), f"-L{tools.adapter}/lib"]
        write_script(folder / name, f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
