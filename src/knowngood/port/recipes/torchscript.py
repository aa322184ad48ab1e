"""TorchScript's functions, which torch 2.16 took out of `torch.jit` and left in its private modules."""

import ast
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
        edits: list[Edit] = []
        for file in attempt.source.files:
            if file.endswith(".py") and "jit" in attempt.text(file) and not judges_the_port(file, attempt.config):
                code = attempt.python(file)
                edits += [*_in_attributes(code), *_in_imports(code)]
        if edits:
            why = f"{finding.name} is gone; take TorchScript's functions from the modules that define them"
            yield Step(Cause.REMOVED_API, why, edits, ends=same_as(finding))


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


def _in_attributes(code: PythonCode) -> Iterator[Edit]:
    spellings = _spellings_of_jit(code)
    for node in code.nodes:
        if not (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and node.attr in _HOMES):
            continue
        if (jit := ast.unparse(node.value)) in spellings:
            yield code.replace(node, f"{jit}.{_HOMES[node.attr]}.{node.attr}")


def _in_imports(code: PythonCode) -> Iterator[Edit]:
    for statement in code.nodes:
        if not (isinstance(statement, ast.ImportFrom) and statement.module == "torch.jit" and not statement.level):
            continue
        by_module: dict[str, list[str]] = {}
        for alias in statement.names:
            module = f"torch.jit.{_HOMES[alias.name]}" if alias.name in _HOMES else "torch.jit"
            by_module.setdefault(module, []).append(ast.unparse(alias))
        if list(by_module) != ["torch.jit"]:
            imports = [f"from {module} import {', '.join(names)}" for module, names in by_module.items()]
            yield code.replace(statement, "; ".join(imports))
