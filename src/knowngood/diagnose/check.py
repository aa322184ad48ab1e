"""Checking binaries against an environment or a torch release, without running them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from knowngood.binary.elf import Elf, Need
from knowngood.binary.loader import Process, Resolution
from knowngood.binary.torch_process import has_cxx11_abi, import_torch, start_python
from knowngood.binary.view import View
from knowngood.causes import Cause
from knowngood.data.symbol_index import load_index
from knowngood.diagnose.assumed_torch import TORCH_SONAME, AssumedTorch
from knowngood.diagnose.build_evidence import BuildEvidence
from knowngood.diagnose.context import Context, Missing
from knowngood.diagnose.symbols import distinct, explain_resolution, explain_symbol
from knowngood.diagnose.system_symbols import PYTHON_SYMBOL
from knowngood.diagnose.torch_symbols import (
    REBUILD,
    indexed_neighbours,
    indexed_release,
    is_torch_symbol,
    uses_cxx11_abi,
)
from knowngood.layers.system import torch_of
from knowngood.messages import Interpreter
from knowngood.model import Finding
from knowngood.versions import TorchVersion, minor_of


@dataclass
class Checked:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    against: str = ""


def _torch_needs(binaries: Sequence[Elf]) -> set[str]:
    wanted = {need.name for elf in binaries for need in elf.needs if not need.weak and not need.version}
    return {
        name for name in wanted if is_torch_symbol(Missing(name)) and not any(name in elf.exports for elf in binaries)
    }


def needs_torch(binaries: Sequence[Elf]) -> bool:
    return bool(_torch_needs(binaries))


def links_with(binaries: Sequence[Elf]) -> list[str]:
    """The indexed releases whose default wheel exports every torch symbol that these need."""
    index = load_index("torch")
    releases = set(index.releases)
    for name in _torch_needs(binaries):
        releases &= set(index.exported_by(name))
    return [release for release in index.releases if release in releases]


def torch_findings(binaries: Sequence[Elf], torch: TorchVersion) -> list[Finding] | None:
    """What the index says that this torch lacks. None where it can't say."""
    release = indexed_release(torch)
    if not release or uses_cxx11_abi(torch) is None:
        return None
    lacking = (name for name in sorted(_torch_needs(binaries)) if release not in load_index("torch").exported_by(name))
    return [explain_symbol(Missing(name), Context(torch=torch)) for name in lacking]


def _wrong_python(elf: Elf, version: str) -> Finding | None:
    tag = re.search(r"\.cpython-(\d)(\d+)", elf.path.name)
    if not tag or ".".join(tag.groups()) == minor_of(version):
        return None
    message = f"{elf.path.name} was built for Python {tag[1]}.{tag[2]}, and Python {version} will not import it"
    fix = f"install a build for this Python, or rebuild it: {REBUILD}; or name its Python with --python"
    return Finding.of(Cause.PYTHON_ABI, message, elf.path.name, fix)


def _what_was_not_checked(torch: TorchVersion | None) -> str:
    if not torch:
        return "this Python has no torch, so torch's symbols were not checked; name a release with --torch"
    neighbours = " and ".join(indexed_neighbours(torch))
    return (
        f"torch {torch} is not in the symbol index, so its own changes were not checked, only what is lacking in "
        f"{neighbours}; to be sure, install it and name its Python with --python"
    )


class Checker:
    """`seen` gives each binary's path as Python would see it; `mounts` puts an unpacked wheel there."""

    def __init__(
        self, seen: dict[Elf, str], mounts: dict[str, Path], python: Interpreter | None, torch: TorchVersion | None
    ) -> None:
        self._seen, self._python = seen, python
        self._view = View({"/": Path("/"), **mounts})
        self._library_path = [os.path.abspath(f) for f in os.environ.get("LD_LIBRARY_PATH", "").split(":") if f]
        self._process = Process(self._view, self._library_path)
        uses_torch = needs_torch(list(seen)) or any(TORCH_SONAME.match(name) for elf in seen for name in elf.needed)
        installed = python and python.torch_folder
        self._assumed = AssumedTorch(torch) if torch or (uses_torch and not installed) else None
        self.checked = Checked(against=f"torch {torch}, by the symbol index")
        if python:
            start_python(self._process, python.executable)
            self.checked.against = f"Python {python.version} at {python.executable}"
        if python and python.torch_folder and python.torch:
            import_torch(self._process, python.torch_folder)
            torch = torch_of(python)
            self.checked.against = f"torch {torch} and {self.checked.against}"
        self._context = Context(torch=torch, torch_has_cxx11_abi=has_cxx11_abi(self._process))
        if self._assumed:
            self._process.assumes = self._assumed.has_library
            if runtime := self._process.locate("libstdc++.so.6"):  # torch's libraries would bring it
                self._process.open(runtime, is_global=True, check=False)
            if not self._assumed.release:
                self.checked.notes.append(_what_was_not_checked(torch))

    def _resolve(self, elf: Elf) -> Resolution:
        if not elf.is_executable:
            return self._process.fork().open(self._seen[elf])
        program = Process(self._view, self._library_path)
        program.assumes = self._process.assumes
        return program.start(self._seen[elf])

    def _evidence(self) -> BuildEvidence:
        libraries = [elf.path for elf in self._seen]
        if self._python and self._python.torch_folder:
            libraries += sorted(Path(self._python.torch_folder, "lib").glob("*.so"))
        return BuildEvidence({elf.path: elf.path.name for elf in self._seen}, libraries=libraries)

    def _findings(self, elf: Elf, resolution: Resolution) -> list[Finding]:
        wrong_python = _wrong_python(elf, self._python.version) if self._python else None

        def is_news(need: Need) -> bool:
            if wrong_python and PYTHON_SYMBOL.match(need.name):
                return False
            return not (self._assumed and self._assumed.has_symbol(need, resolution.assumed))

        kept = [(need, needer) for need, needer in resolution.missing_symbols if is_news(need)]
        resolution = replace(resolution, missing_symbols=kept)
        context = self._context if resolution.resolves else self._evidence().added_to(self._context)
        if elf.is_executable:
            context = replace(context, torch=None)
        absent = self._assumed.library_findings(resolution, context) if self._assumed else []
        return [*explain_resolution(resolution, context, self._view), *absent, *filter(None, [wrong_python])]

    def check(self) -> Checked:
        resolutions = {elf: self._resolve(elf) for elf in self._seen}
        # A library that another of these loads is judged there, where it has that one's search path and symbols.
        inner = {loaded.elf.path for found in resolutions.values() for loaded in found.root.closure()[1:]}
        roots = [elf for elf in resolutions if elf.path.resolve() not in inner] or list(resolutions)
        self.checked.findings = distinct(finding for elf in roots for finding in self._findings(elf, resolutions[elf]))
        if any("libcuda.so.1" in found.assumed for found in resolutions.values()):
            self.checked.notes.append("this machine has no NVIDIA driver, so the driver's symbols were not checked")
        return self.checked
