"""Calls to TorchScript, which torch 2.16 dropped. One inside a function fails only after the import has passed."""

import ast
from collections.abc import Collection, Iterator
from pathlib import Path

from knowngood.diagnose.check import first_few
from knowngood.environment.environment import Environment
from knowngood.environment.imported_copy import ImportedCopy
from knowngood.port.python_code import PythonCode
from knowngood.port.recipes.torchscript import uses_of_dropped_names
from knowngood.text import decode

_FIRST_WITHOUT = (2, 16)


def notes_on_dropped_calls(trial: Environment, asked: Collection[str]) -> list[str]:
    torch = trial.host.torch
    if not torch or torch.numbers < _FIRST_WITHOUT:
        return []
    notes = []
    for name in asked:
        if name != "torch" and name in trial.copies and (files := _files_that_call_it(trial.copies[name])):
            calls = f"{name} calls TorchScript in {first_few(files)}, and torch {torch.release} has dropped that"
            notes.append(f"{calls}. If your program reaches such a call, it needs an older torch")
    return notes


def _files_that_call_it(copy: ImportedCopy) -> list[str]:
    files = []
    for file in _python_files(copy):
        source, name = file.read_bytes(), str(file.relative_to(copy.root) if copy.root in file.parents else file)
        uses = uses_of_dropped_names(PythonCode(name, decode(source))) if b"jit" in source else ()
        if any(isinstance(use.ctx, ast.Load) for use in uses):
            files.append(name)
    return files


def _python_files(copy: ImportedCopy) -> Iterator[Path]:
    for place in copy.modules.values():
        for file in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            if file.suffix == ".py" and file.is_file() and not file.name.startswith("test_"):
                yield file
