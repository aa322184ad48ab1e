"""Find a package's modules that name, as they are imported, something that this torch lacks.

`import package` often runs few of its modules. To import all would take minutes, and start its scripts.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import re
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Iterable, Iterator

_DOTTED = re.compile(r"\btorch(?:\.\w+)+")
_NAMES_IT_ANEW = re.compile(r"\bfrom torch\b|\bimport torch[\w.]* as\b")
_GUARDS = {"__name__", "hasattr", "TYPE_CHECKING"}
_NOT_FOR_USERS = re.compile(r"(test|example|benchmark|script|tool)s?|test_\w+|setup|conftest|__main__")


def modules_that_torch_may_fail(package: str) -> Iterator[str]:
    """Of a package that is imported. Only to import one tells, since it may ask for torch's version first."""
    for folder in map(Path, getattr(sys.modules.get(package), "__path__", ())):
        for file in sorted(folder.rglob("*.py")):
            parts = [part for part in file.relative_to(folder).with_suffix("").parts if part != "__init__"]
            module = ".".join([package, *parts])
            is_for_users = all(part.isidentifier() and not _NOT_FOR_USERS.fullmatch(part) for part in parts)
            if is_for_users and module not in sys.modules and _names_what_torch_lacks(file):
                yield module


def _names_what_torch_lacks(file: Path) -> bool:
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        source = importlib.util.decode_source(file.read_bytes())
        # To parse each of a thousand files would take seconds.
        if _NAMES_IT_ANEW.search(source) or any(map(_is_lacking, _DOTTED.findall(source))):
            return any(map(_is_lacking, _names_used_on_import(ast.parse(source), {})))
    return False


def _names_used_on_import(node: ast.AST, imported: dict[str, str]) -> Iterator[str]:
    """`imported` gathers the full name of what each name in the file stands for."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            if alias.asname:
                imported[alias.asname] = alias.name
            yield alias.name
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            if not node.level and alias.name != "*":
                imported[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                yield f"{node.module}.{alias.name}"
    elif isinstance(node, ast.Attribute) and (name := _dotted_name(node)):
        start, _, rest = name.partition(".")
        yield f"{imported.get(start, start)}.{rest}"
    else:
        for part in _parts_that_may_raise_on_import(node):
            yield from _names_used_on_import(part, imported)


def _parts_that_may_raise_on_import(node: ast.AST) -> Iterable[ast.AST]:
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return [*node.decorator_list, node.args]
    if isinstance(node, ast.Try):
        return [*node.handlers, *node.orelse, *node.finalbody]
    if isinstance(node, ast.If) and any(getattr(part, "id", None) in _GUARDS for part in ast.walk(node.test)):
        return []
    return [] if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node)


def _dotted_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        start = _dotted_name(node.value)
        return start and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


@functools.lru_cache(maxsize=None)
def _is_lacking(dotted: str) -> bool:
    """False where that can't be told without importing more of torch."""
    start, *attributes = dotted.split(".")
    holder = sys.modules.get(start) if start == "torch" else None
    for attribute in attributes:
        if type(holder) is not ModuleType:  # as torch.ops, which has whatever gets registered later
            return False
        if attribute not in vars(holder):
            return not _can_supply(holder, attribute)
        holder = vars(holder)[attribute]
    return False


def _can_supply(module: ModuleType, name: str) -> bool:
    try:
        is_a_submodule = "__path__" in vars(module) and importlib.util.find_spec(f"{module.__name__}.{name}")
        return bool(is_a_submodule) or hasattr(module, name)
    except Exception:  # its __getattr__ may raise anything
        return False
