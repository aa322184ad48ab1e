"""A name that Python or NumPy no longer has, such as `importlib.find_loader` or `collections.Iterable`."""

import ast
from collections.abc import Iterator

from knowngood.causes import Cause
from knowngood.port.failed_build import FailedBuild
from knowngood.port.python_code import PythonCode
from knowngood.port.steps import Edit, Step, same_as

_ABSTRACT_CLASSES = (
    "Callable", "Container", "Hashable", "Iterable", "Iterator", "Mapping", "MutableMapping", "MutableSequence",
    "MutableSet", "Sequence", "Set", "Sized",
)  # fmt: skip
_FIND_SPEC = "importlib.util.find_spec"
_SUCCESSORS = {
    "importlib.find_loader": _FIND_SPEC,
    "pkgutil.find_loader": _FIND_SPEC,
    **{f"collections.{name}": f"collections.abc.{name}" for name in _ABSTRACT_CLASSES},
    # These were Python's own types under another name.
    **{f"numpy.{name}": name for name in ("int", "float", "complex", "object", "str")},
}


def propose(attempt: FailedBuild) -> Iterator[Step]:
    for finding in attempt.result.findings:
        if finding.name not in _SUCCESSORS:
            continue
        # An error shows one name, and the module's other lost names would follow it one build at a time.
        module = finding.name.partition(".")[0]
        edits: list[Edit] = []
        for file in attempt.source.files:
            if file.endswith(".py") and module in attempt.text(file):
                code = attempt.python(file)
                edits += [*_in_attributes(module, code), *_in_imports(module, code)]
        if edits:
            why = f"{finding.name} is gone; use {_SUCCESSORS[finding.name]}"
            yield Step(Cause.REMOVED_API, why, edits, ends=same_as(finding))


def _in_attributes(module: str, code: PythonCode) -> Iterator[Edit]:
    for statement in code.nodes:
        if not isinstance(statement, ast.Import):
            continue
        known_as = [alias.asname or module for alias in statement.names if alias.name == module]
        new_modules = set()
        for node in code.nodes:
            if not (isinstance(node, ast.Attribute) and ast.unparse(node.value) in known_as):
                continue
            successor = _SUCCESSORS.get(f"{module}.{node.attr}")
            if not successor or not isinstance(node.ctx, ast.Load) or not _means_the_same(successor, node, code):
                continue
            yield code.replace(node, successor)
            new_modules.add(successor.rpartition(".")[0])
        if new_modules := new_modules - {""}:
            yield code.replace(statement, ", ".join([code.spelling(statement), *sorted(new_modules)]))


def _means_the_same(successor: str, use: ast.Attribute, code: PythonCode) -> bool:
    if successor == _FIND_SPEC:  # it gives a spec and no loader, so only a test of whether there is one stays right
        call = code.parent(use)
        if not (isinstance(call, ast.Call) and len(call.args) == 1):
            return False
        return isinstance(code.parent(call), ast.Compare | ast.If | ast.IfExp | ast.UnaryOp)
    for node in code.nodes:  # a file may have an `int` or an `object` of its own
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.alias(name=name) if name == successor:
                return False
    return True


def _in_imports(module: str, code: PythonCode) -> Iterator[Edit]:
    if module != "collections":
        return
    for statement in code.nodes:
        if not (isinstance(statement, ast.ImportFrom) and statement.module == module and not statement.level):
            continue
        moved = [ast.unparse(alias) for alias in statement.names if alias.name in _ABSTRACT_CLASSES]
        staying = [ast.unparse(alias) for alias in statement.names if alias.name not in _ABSTRACT_CLASSES]
        if not moved:
            continue
        imports = [f"from collections.abc import {', '.join(moved)}"]
        if staying:
            imports.append(f"from collections import {', '.join(staying)}")
        yield code.replace(statement, "; ".join(imports))
