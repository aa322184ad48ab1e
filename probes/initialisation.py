"""Initialise each compiled module once, and remember how that went.

A package may load its module by its path, under any name, swallow the error and put a stub in its place. So
`sys.modules` does not tell, and a second try does not either: pybind11 refuses to register a type twice.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

# By the real path of a compiled module: what came of the last try to import it.
_outcomes: dict[str, ModuleType | Exception] = {}


def watch_initialisations() -> None:
    for module in list(sys.modules.values()):  # those that came with torch, or at Python's start
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".so"):
            _outcomes[os.path.realpath(file)] = module

    loader: Any = importlib.machinery.ExtensionFileLoader
    create, execute = loader.create_module, loader.exec_module

    def create_module(self: Any, spec: Any) -> Any:
        file = os.path.realpath(self.path)
        try:
            _outcomes[file] = module = create(self, spec)
        except Exception as error:
            _outcomes.setdefault(file, error)  # a module that is made stays usable
            raise
        return module

    def exec_module(self: Any, module: ModuleType) -> None:
        try:
            execute(self, module)
        except Exception as error:
            _outcomes[os.path.realpath(self.path)] = error
            raise

    loader.create_module, loader.exec_module = create_module, exec_module


def was_tried(path: str) -> bool:
    return os.path.realpath(path) in _outcomes


def initialise(path: str, name: str) -> None:
    """Raises what its initialisation raised, now or before."""
    if not was_tried(path):
        spec: Any = importlib.util.spec_from_file_location(name, path)
        importlib.util.module_from_spec(spec)
    outcome = _outcomes[os.path.realpath(path)]
    if isinstance(outcome, Exception):
        raise outcome
    # The second phase. Python does not repeat it.
    importlib.machinery.ExtensionFileLoader(name, path).exec_module(outcome)
