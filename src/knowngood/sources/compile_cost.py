"""How long a project's files are likely to compile, by the headers of torch that they reach."""

import os
import re
from collections.abc import Iterator

from knowngood.sources.snapshot import NATIVE_SOURCE, Snapshot

_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|cu)$")
_SELDOM_BUILT = re.compile(r"(^|/)(third_party|3rdparty|extern\w*|cutlass|tests?|examples?|benchmarks?)/")
_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)', re.MULTILINE)
_ALL_OF_TORCH = ("torch/extension.h", "torch/torch.h", "torch/all.h", "torch/script.h")
# Seconds for a CUDA file and for any other, as measured with one architecture on one core.
_WITH_ALL_OF_TORCH, _WITH_SOME_OF_TORCH, _WITHOUT_TORCH = (105, 30), (35, 8), (6, 1)
_LEAN = (28, 14)  # at most


class CompileCost:
    def __init__(self, snapshot: Snapshot, is_lean: bool = False) -> None:
        self._snapshot, self._is_lean = snapshot, is_lean
        self._by_name: dict[str, str] = {}
        for path in filter(NATIVE_SOURCE.search, snapshot.files):
            if not _SELDOM_BUILT.search(path):
                self._by_name.setdefault(os.path.basename(path), path)

    def likely_sources(self) -> list[str]:
        """The files that the build probably compiles, for when it has not yet said so itself."""
        sources = []
        for path in self._snapshot.files:
            name = self._from_project_folder(path)
            if _COMPILED.search(name) and not name.startswith("..") and not _SELDOM_BUILT.search(name):
                sources.append(os.path.normpath(path))
        return sources

    def _from_project_folder(self, path: str) -> str:
        return os.path.relpath(path, self._snapshot.subdir or ".")

    def seconds(self, path: str) -> float:
        included = set(self._includes(path, set()))
        if included.intersection(_ALL_OF_TORCH):
            cuda, other = _WITH_ALL_OF_TORCH
        elif any(name.startswith(("torch/", "ATen/")) for name in included):
            cuda, other = _WITH_SOME_OF_TORCH
        else:
            cuda, other = _WITHOUT_TORCH
        if self._is_lean:
            cuda, other = min(cuda, _LEAN[0]), min(other, _LEAN[1])
        return cuda if path.endswith(".cu") else other

    def _includes(self, path: str, visited: set[str]) -> Iterator[str]:
        """A file's includes, also through the project's own headers. Those are found by their file names alone."""
        visited.add(path)
        for name in _INCLUDE.findall(self._snapshot.text(self._from_project_folder(path))):
            yield name
            header = self._by_name.get(os.path.basename(name))
            if header and header not in visited:
                yield from self._includes(header, visited)
