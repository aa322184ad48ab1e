"""An import of `pkg_resources`, which setuptools no longer has."""

import ast
import re
from collections.abc import Iterator

from knowngood.causes import Cause
from knowngood.port.attempt import Attempt
from knowngood.port.python_code import PythonCode
from knowngood.port.steps import Edit, Step, same_as

_MODULE = "pkg_resources"
# Each name's new module, and its name there.
_SUCCESSORS = {
    "parse_version": ("packaging.version", "parse"),
    "get_distribution": ("importlib.metadata", "distribution"),
    "DistributionNotFound": ("importlib.metadata", "PackageNotFoundError"),
}


def propose(attempt: Attempt) -> Iterator[Step]:
    for finding in (each for each in attempt.result.findings if _MODULE in each.message + each.evidence):
        files = [file for file in attempt.source.files if file.endswith(".py") and _MODULE in attempt.text(file)]
        setup = attempt.in_project("setup.py")
        is_building = attempt.result.stages["build"].status == "failed"
        for chosen in ([setup], files) if is_building else (files,):
            if edits := [edit for file in chosen for edit in _without_it(attempt.python(file))]:
                why = f"setuptools 82 dropped {_MODULE}; importlib.metadata and packaging do the same"
                yield Step(Cause.REMOVED_API, why, edits, ends=same_as(finding))
        requires = [*attempt.config.build.requires, "setuptools<82"]
        why = f"setuptools 82 dropped {_MODULE}; require an older one"
        yield Step(Cause.REMOVED_API, why, build={"requires": requires}, ends=same_as(finding))
        return


def _without_it(code: PythonCode) -> list[Edit]:
    """Nothing, where the file uses a name that has no successor."""
    uses = [node for node in code.nodes if isinstance(node, ast.Attribute) and code.spelling(node.value) == _MODULE]
    imports = [node for node in code.nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    taken = [node for node in imports if isinstance(node, ast.ImportFrom) and node.module == _MODULE]
    whole = [node for node in imports if code.spelling(node) == f"import {_MODULE}"]
    names = {*(use.attr for use in uses), *(alias.name for node in taken for alias in node.names)}
    if not names <= {*_SUCCESSORS, "packaging"}:
        return []
    edits = [code.replace(use, ".".join(_SUCCESSORS.get(use.attr, [use.attr]))) for use in uses]
    modules = sorted({_SUCCESSORS.get(use.attr, ["packaging.version"])[0] for use in uses})
    for node in whole:
        edits += _as_lines(code, node, [f"import {module}" for module in modules])
    for node in taken:
        edits += _as_lines(code, node, list(map(_import_of, node.names)))
    return edits


def _import_of(alias: ast.alias) -> str:
    if alias.name == "packaging":
        return "import packaging.version" + (f"; {alias.asname} = packaging" if alias.asname else "")
    module, name = _SUCCESSORS[alias.name]
    return f"from {module} import {name} as {alias.asname or alias.name}"


def _as_lines(code: PythonCode, statement: ast.stmt, lines: list[str]) -> list[Edit]:
    if not lines:
        return code.remove([statement]) or []
    before = re.split("[\n\ufeff]", code.text[: code.span(statement)[0]])[-1]
    return [code.replace(statement, ("; " if before.strip() else f"\n{before}").join(lines))]
