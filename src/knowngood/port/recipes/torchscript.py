"""TorchScript's functions, which torch 2.16 took out of `torch.jit` and left in its private modules."""

import ast
import itertools
import re
from collections.abc import Iterator

from knowngood.causes import Cause
from knowngood.port.failed_build import FailedBuild
from knowngood.port.guard import judges_the_port
from knowngood.port.python_code import PythonCode
from knowngood.port.steps import Edit, Step, same_as

# The module of `torch.jit` that defines each. Earlier torches have them there too.
_HOMES = {
    "script": "_script", "script_method": "_script", "interface": "_script",
    "trace": "_trace", "trace_module": "_trace",
    "load": "_serialization", "save": "_serialization",
    "fork": "_async", "wait": "_async",
    "freeze": "_freeze", "optimize_for_inference": "_freeze",
    "set_fusion_strategy": "_fuser",
}  # fmt: skip


def propose(attempt: FailedBuild) -> Iterator[Step]:
    for finding in attempt.result.findings:
        if finding.name not in [f"torch.jit.{name}" for name in _HOMES]:
            continue
        # An error shows one name, and the others would fail later, some only when they are called.
        scripts = []
        for file in attempt.source.files:
            if file.endswith(".py") and "jit" in attempt.text(file) and not judges_the_port(file, attempt.config):
                scripts.append(attempt.python(file))
        edits: list[Edit] = []
        for code in scripts:
            edits += [*_in_attributes(code), *_in_imports(code), *_after_star_imports(code)]
        if edits:
            why = f"{finding.name} is gone; take TorchScript's functions from the modules that define them"
            # Code that replaces one of them would now change it for torch's own modules too.
            replaces_one = any(
                not isinstance(use.ctx, ast.Load) for code in scripts for use in uses_of_dropped_names(code)
            )
            yield Step(Cause.REMOVED_API, why, edits, may_change_results=replaces_one, ends=same_as(finding))


def _spellings_of_jit(code: PythonCode) -> set[str]:
    spellings = set()
    for node in code.nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                if alias.name == "torch.jit" and alias.asname:
                    spellings.add(alias.asname)
                elif alias.name == "torch" or (alias.name.startswith("torch.") and not alias.asname):
                    spellings.add(f"{alias.asname or 'torch'}.jit")
        elif isinstance(node, ast.ImportFrom) and node.module == "torch" and not node.level:
            spellings.update(alias.asname or "jit" for alias in node.names if alias.name == "jit")
    return spellings


def uses_of_dropped_names(code: PythonCode) -> Iterator[ast.Attribute]:
    spellings = _spellings_of_jit(code)
    for node in code.nodes:
        if isinstance(node, ast.Attribute) and node.attr in _HOMES and (jit := ast.unparse(node.value)) in spellings:
            if not (_is_a_local(jit.partition(".")[0], node, code) or _has_a_fallback(node, code)):
                yield node


def _is_a_local(name: str, node: ast.AST, code: PythonCode) -> bool:
    """Whether a function around the node has a parameter or a variable of this name."""
    for function in code.enclosing(node):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            for inner in ast.walk(function):
                is_assigned = isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store) and inner.id == name
                if is_assigned or (isinstance(inner, ast.arg) and inner.arg == name):
                    return True
    return False


def _has_a_fallback(node: ast.AST, code: PythonCode) -> bool:
    """Its authors catch the very error, so that code works as it is."""
    error = "ImportError" if isinstance(node, ast.ImportFrom) else "AttributeError"
    for inner, outer in itertools.pairwise([node, *code.enclosing(node)]):
        if isinstance(outer, ast.Try) and outer.body == [inner]:
            return any(handler.type and error in ast.unparse(handler.type) for handler in outer.handlers)
        if isinstance(inner, ast.stmt):
            break
    return False


def _in_attributes(code: PythonCode) -> Iterator[Edit]:
    for use in uses_of_dropped_names(code):
        _, end = code.span(use)
        start = end - len(use.attr)
        yield Edit(code.path, start, start, f"{_HOMES[use.attr]}.")


def _imports_from_jit(code: PythonCode) -> Iterator[ast.ImportFrom]:
    for statement in code.nodes:
        if isinstance(statement, ast.ImportFrom) and statement.module == "torch.jit" and not statement.level:
            if not _has_a_fallback(statement, code):
                yield statement


def _in_imports(code: PythonCode) -> Iterator[Edit]:
    for statement in _imports_from_jit(code):
        by_module: dict[str, list[str]] = {}
        for alias in statement.names:
            module = f"torch.jit.{_HOMES[alias.name]}" if alias.name in _HOMES else "torch.jit"
            by_module.setdefault(module, []).append(ast.unparse(alias))
        if list(by_module) == ["torch.jit"]:
            continue
        imports = [f"from {module} import {', '.join(names)}" for module, names in by_module.items()]
        # Comments can stand only between parentheses, so the last import gets those.
        if comments := re.findall(r"#[^\r\n]*", code.spelling(statement)):
            start, _, names = imports[-1].partition(" import ")
            imports[-1] = f"{start} import (  " + "".join(f"{comment}\n    " for comment in comments) + f"{names})"
        yield code.replace(statement, "; ".join(imports))


def _after_star_imports(code: PythonCode) -> Iterator[Edit]:
    used = {node.id for node in code.nodes if isinstance(node, ast.Name)}
    added = "".join(f"; from torch.jit.{home} import {name}" for name, home in _HOMES.items() if name in used)
    for statement in _imports_from_jit(code):
        if added and statement.names[0].name == "*":
            yield code.replace(statement, code.spelling(statement) + added)
