"""Where a package would be loaded: a Python of this machine, or a torch release that is not installed."""

import contextlib
import copy
import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.binary.elf import Elf, Need
from knowngood.binary.loader import DRIVER_LIBRARIES, Loaded, Process, Resolution
from knowngood.binary.torch_process import has_cxx11_abi, import_torch, start_python
from knowngood.binary.view import View
from knowngood.data import facts
from knowngood.data.symbol_index import load_index, qualified_name
from knowngood.diagnose.assumed_torch import AssumedTorch, comes_with_some_torch, is_bundled
from knowngood.diagnose.context import Context
from knowngood.diagnose.load_attempts import LoadAttempt, doubt_about, failures_that_count, is_needed, without_echoes
from knowngood.diagnose.other_machine import is_of_the_other_machine, is_on_every_machine, may_be_on_the_other_machine
from knowngood.diagnose.package import BinaryPackage
from knowngood.diagnose.system_symbols import PYTHON_SYMBOL
from knowngood.errors import BinaryError
from knowngood.layers.system import torch_of
from knowngood.messages import Interpreter
from knowngood.platforms import judged, judges_another_machine
from knowngood.requirements import name_of
from knowngood.versions import CudaVersion, TorchVersion, minor_of, numbers

_FINDS_NVIDIAS_WHEELS = "cuda-pathfinder"  # with it a package opens their libraries, though no search path has them


@dataclass(frozen=True)
class LoadCheck:
    """What became of each of a package's binaries when a host loaded it."""

    package: BinaryPackage
    host: "Host"
    attempts: Sequence[LoadAttempt]
    borrowers: Sequence[str] = ()  # the files that take symbols from a library which they are not linked to

    @functools.cached_property
    def failures(self) -> list[LoadAttempt]:
        torch_is_cpu = bool(self.host.torch and self.host.torch.is_cpu)
        counting = failures_that_count(self.attempts, torch_is_cpu, self.package.metadata.is_published)
        known = self.package.metadata.known
        if known and known.imports:  # a module for another Python, in a package that need not import, fails nothing
            counting = [each for each in counting if not each.other_python or each.file.split("/")[0] in known.imports]
        if not any(attempt.loads for attempt in self.attempts):
            return counting
        files = {attempt.file for attempt in counting}
        for attempt in self.attempts:
            looked_optional = not attempt.loads and attempt.file not in files
            if looked_optional and is_needed(attempt, self.package.code, self.host.torch, self.host.cuda):
                counting.append(attempt)
        return counting

    @functools.cached_property
    def doubts(self) -> list[str]:
        """Why it may still not load, where nothing is sure to fail."""
        if self.failures:
            return []
        loading = [attempt for attempt in self.attempts if attempt.loads]
        doubts = [doubt_about(attempt, loading, self.package.code) for attempt in self.attempts if not attempt.loads]
        if not self.package.opens_libraries_globally:
            unsure = (attempt.file for attempt in loading if attempt.file in self.borrowers)
            doubts += [f"{file} needs the package's compiled code to open another library first" for file in unsure]
        for attempt in loading:
            if attempt.unchecked and attempt.file not in self.borrowers:
                symbol = qualified_name(attempt.unchecked[0])
                doubts.append(f"{attempt.file} needs {symbol}, and the symbol index leaves out what torch bundles")
        return [doubt for doubt in doubts if doubt]

    @property
    def suits_torch(self) -> bool:
        return all(attempt.suits_torch for attempt in self.failures) and not self.refused_cuda

    @property
    def refused_cuda(self) -> CudaVersion | None:
        """The CUDA that it was built with, where its own check on import refuses torch's for that."""
        known, built, torchs = self.package.metadata.known, self.package.built_with, self.host.cuda
        if not (known and known.compares_cuda and built and torchs):
            return None
        since = known.compares_major_since
        is_lenient_release = since and numbers(self.package.metadata.version) >= numbers(since)
        compares_only_major = known.compares_cuda == "major" or is_lenient_release
        if built == torchs or (compares_only_major and built.major == torchs.major):
            return None
        return built

    @property
    def lacks_the_driver(self) -> bool:
        for attempt in self.attempts:
            if attempt.loads and any(name in DRIVER_LIBRARIES for name in attempt.resolution.assumed):
                return True
        return False


def library_path() -> list[str]:
    return [os.path.abspath(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]


def preloaded_libraries() -> list[str]:
    return os.environ.get("LD_PRELOAD", "").replace(":", " ").split()


class Host:
    """A Python with the torch that it has, if any."""

    def __init__(self, python: Interpreter | None, search_path: Sequence[str], checks_torch: bool = False) -> None:
        self.python, self._search_path = python, search_path
        self.torch = torch_of(python) if python else None
        self.process = Process(View(), search_path)
        self.torchs_own: list[Resolution] = []
        if python:
            start_python(self.process, python.executable)
            self._preload()
        if python and python.torch_folder and python.torch:
            tag = python.version.replace(".", "")
            self.torchs_own = import_torch(self.process, python.torch_folder, checks_torch, tag)

    def _preload(self) -> None:
        for name in preloaded_libraries():
            path = os.path.abspath(name) if "/" in name else self.process.locate(name)
            with contextlib.suppress(BinaryError):  # the loader too goes on without it
                self.process.open(path or name, is_global=True, check=False)

    def __str__(self) -> str:
        if not self.python:
            return ""
        python = f"Python {self.python.version} at {self.python.executable}"
        return f"torch {self.torch} and {python}" if self.torch else python

    @property
    def cuda(self) -> CudaVersion | None:
        return self.torch.cuda if self.torch else None

    @property
    def context(self) -> Context:
        return Context(torch=self.torch, torch_has_cxx11_abi=has_cxx11_abi(self.process))

    def view_of(self, package: BinaryPackage) -> View:
        """A wheel's run paths lead to its neighbours, so it is seen where pip would put it."""
        site = self._site_of(package)
        mounts = {"/": Path("/")}
        if site != package.root:
            mounts.update({str(site / entry.name): entry for entry in package.root.iterdir()})
        return View(mounts)

    def _site_of(self, package: BinaryPackage) -> Path:
        if package.is_unpacked_wheel and self.python and self.python.torch_folder:
            return Path(self.python.torch_folder).resolve().parent
        return package.root

    def examine(self, package: BinaryPackage, beside: Sequence[Elf] = ()) -> LoadCheck:
        """`beside` are other packages' libraries, which this one is taken to load first."""
        resolutions = self._resolve(package, beside)
        # A library that another of these loads is judged there, where it has that one's search path and symbols.
        inner: set[Path] = set()
        for resolution in resolutions.values():
            inner.update(loaded.elf.path for loaded in resolution.root.closure()[1:])
        roots = [elf for elf in resolutions if elf.path.resolve() not in inner] or list(resolutions)
        attempts, borrowers = [], []
        for elf in roots:
            attempt = self._attempt(package, elf, resolutions[elf])
            missing = attempt.resolution.missing_symbols
            left = [pair for pair in missing if not _is_lent(pair[0], elf, package, beside)]
            attempts.append(replace(attempt, resolution=replace(attempt.resolution, missing_symbols=left)))
            if len(left) < len(missing):
                borrowers.append(attempt.file)
        return LoadCheck(package, self, attempts, borrowers)

    def _resolve(self, package: BinaryPackage, beside: Sequence[Elf]) -> dict[Elf, Resolution]:
        site, view = self._site_of(package), self.view_of(package)
        paths = {elf: str(elf.path) for elf in package.binaries}  # as the loader would see them
        if site != package.root:
            paths = {elf: str(site / package.name_of(elf)) for elf in package.binaries}
        folders = [os.path.dirname(path) for path in paths.values()]
        folders += [str(other.path.parent) for other in beside]
        if any(name_of(required) == _FINDS_NVIDIAS_WHEELS for required in package.metadata.requires):
            folders += view.glob(str(site), "nvidia/*/lib")
        own_names = {elf.path.name for elf in package.binaries}

        def assumes(soname: str) -> bool:
            return soname not in own_names and self._assumes(soname)

        resolutions = {}
        for elf in package.to_load:
            if elf.is_executable:
                process = Process(view, self._search_path)
                process.assumes = assumes
                resolutions[elf] = process.start(paths[elf])
                continue
            process = self.process.fork()
            process.view, process.assumes = view, assumes
            if package.is_a_package:  # its Python code loads its own libraries before those that need them
                process.last_folders = list(dict.fromkeys(folders))
            resolutions[elf] = process.open(paths[elf])
        return resolutions

    def _assumes(self, soname: str) -> bool:
        return False

    def _attempt(self, package: BinaryPackage, elf: Elf, resolution: Resolution) -> LoadAttempt:
        other_python = self._other_python(elf)
        symbols = without_echoes(resolution).missing_symbols
        if other_python:
            symbols = [pair for pair in symbols if not PYTHON_SYMBOL.match(pair[0].name)]
        return LoadAttempt(package.name_of(elf), replace(resolution, missing_symbols=symbols), other_python)

    def _other_python(self, elf: Elf) -> str | None:
        tag = re.search(r"\.cpython-(\d)(\d+)", elf.path.name)
        if not (tag and self.python):
            return None
        built_for = ".".join(tag.groups())
        return built_for if built_for != minor_of(self.python.version) else None


def _is_lent(need: Need, borrower: Elf, package: BinaryPackage, beside: Sequence[Elf]) -> bool:
    """Whether the symbol is in a library that the package may have opened globally."""
    lenders = [other for other in [*package.binaries, *beside] if other.satisfies(need)]
    if not lenders:
        return False
    return package.opens_libraries_globally or any(package.opens_both(borrower, lender) for lender in lenders)


class AssumedHost(Host):
    """A torch by the symbol index, with the CUDA libraries that it installs. All else is this machine's."""

    def __init__(self, torch: TorchVersion | None, python: Interpreter | None = None) -> None:
        if python:
            python = python._replace(torch=None, torch_folder=None)
        super().__init__(python, library_path())
        self._assume(torch)
        if runtime := self.process.locate("libstdc++.so.6"):  # torch's libraries would bring it
            self.process.open(runtime, is_global=True, check=False)
        self._resolved: dict[BinaryPackage, dict[Elf, Resolution]] = {}

    def __str__(self) -> str:
        if not self.torch:
            return super().__str__()
        where = f" on {judged().name}" if judges_another_machine() else ""
        return f"torch {self.torch}{where}, by the symbol index"

    @property
    def cuda(self) -> CudaVersion | None:
        return self.assumed.cuda

    def with_torch(self, torch: TorchVersion) -> "AssumedHost":
        """The copy shares what was resolved, which is the same for every torch."""
        other = copy.copy(self)
        other._assume(torch)
        return other

    def _assume(self, torch: TorchVersion | None) -> None:
        self.assumed = AssumedTorch(torch)
        self.torch = self.assumed.torch if torch else None

    def _resolve(self, package: BinaryPackage, beside: Sequence[Elf]) -> dict[Elf, Resolution]:
        if package not in self._resolved:
            self._resolved[package] = super()._resolve(package, beside)
        return self._resolved[package]

    def _assumes(self, soname: str) -> bool:
        return comes_with_some_torch(soname) or is_of_the_other_machine(soname)

    def _attempt(self, package: BinaryPackage, elf: Elf, resolution: Resolution) -> LoadAttempt:
        libraries = [*resolution.missing_libraries, *self._not_installed(package, resolution)]
        symbols = []
        for need, needer in resolution.missing_symbols:
            if not (self.assumed.has_symbol(need, resolution.assumed) or may_be_on_the_other_machine(need, resolution)):
                symbols.append((need, needer))
        bundled = [need for need, _ in resolution.missing_symbols if is_bundled(need)]
        unchecked = [need.name for need in bundled if not is_on_every_machine(need)]
        resolution = replace(resolution, missing_libraries=libraries, missing_symbols=symbols)
        return replace(super()._attempt(package, elf, resolution), unchecked=unchecked)

    def _not_installed(self, package: BinaryPackage, resolution: Resolution) -> Iterator[tuple[str, Loaded]]:
        for needer in resolution.root.closure():
            for name in needer.elf.needed:
                if name not in resolution.assumed or not self.assumed.lacks_library(name):
                    continue
                # A published package's run path may name its builder's toolkit, which users don't have.
                if package.metadata.is_published or not self.process.is_on_run_path(name, needer):
                    yield name, needer

    def releases_that_suit(self, package: BinaryPackage, among: Sequence[str] = ()) -> list[str]:
        """The indexed releases whose usual builds have all that its binaries ask of a torch."""
        suiting = []
        for release in among or load_index("torch").releases:
            if any(self.with_torch(build).examine(package).suits_torch for build in _usual_builds(release)):
                suiting.append(release)
        return suiting


def _usual_builds(release: str) -> list[TorchVersion]:
    """The default one. Where that has no CUDA, people take PyTorch's own."""
    default = TorchVersion(release)
    if not facts.default_torch_lacks_cuda(release):
        return [default]
    return [default, *map(default.built_for, facts.torch_cudas(release))]
