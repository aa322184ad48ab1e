"""An import of a module that setuptools or torch no longer has."""

import ast
import re
from collections.abc import Iterator, Mapping

from knowngood.causes import Cause
from knowngood.diagnose import names
from knowngood.port.attempt import Attempt
from knowngood.port.python_code import PythonCode
from knowngood.port.steps import Edit, Step, same_as

# For each module, what takes the place of its names. A name without a dot is a whole package.
_SUCCESSORS = {
    "pkg_resources": {
        "packaging": "packaging",
        "parse_version": "packaging.version.parse",
        "get_distribution": "importlib.metadata.distribution",
        "DistributionNotFound": "importlib.metadata.PackageNotFoundError",
    },
    "setuptools.extern": {"packaging": "packaging"},
    "torch._six": {
        "inf": "math.inf",
        "nan": "math.nan",
        "container_abcs": "collections.abc",
        "string_classes": "builtins.str",
        "int_classes": "builtins.int",
    },
}
_LAST_WITH = {"pkg_resources": "setuptools<82", "setuptools.extern": "setuptools<71"}


def propose(attempt: Attempt) -> Iterator[Step]:
    for finding in attempt.result.findings:
        module, known = names.unknown_name(finding.evidence), names.explain_name(finding.evidence)
        if not (known and module in _SUCCESSORS):
            continue
        files = [file for file in attempt.source.files if file.endswith(".py") and module in attempt.text(file)]
        is_building = attempt.result.stages["build"].status == "failed"
        for chosen in ([attempt.in_project("setup.py")], files) if is_building else (files,):
            if edits := [edit for file in chosen for edit in _without(module, attempt.python(file))]:
                yield Step(
                    Cause.REMOVED_API, f"{known.message}; import what took its place", edits, ends=same_as(finding)
                )
        if module in _LAST_WITH:
            build = {"requires": [*attempt.config.build.requires, _LAST_WITH[module]]}
            yield Step(
                Cause.REMOVED_API, f"{known.message}; require {_LAST_WITH[module]}", (), build, ends=same_as(finding)
            )


def _without(module: str, code: PythonCode) -> list[Edit]:
    """Nothing, where the file uses a name that has no successor."""
    successors = _SUCCESSORS[module]
    uses = [node for node in code.nodes if isinstance(node, ast.Attribute) and code.spelling(node.value) == module]
    taken = [node for node in code.nodes if isinstance(node, ast.ImportFrom) and node.module == module]
    whole = [node for node in code.nodes if isinstance(node, ast.Import) and code.spelling(node) == f"import {module}"]
    if not {*(use.attr for use in uses), *(alias.name for node in taken for alias in node.names)} <= successors.keys():
        return []
    edits = [code.replace(use, successors[use.attr]) for use in uses] if whole else []
    holders = sorted({successors[use.attr].rpartition(".")[0] or "packaging.version" for use in uses})
    for statement in whole:
        edits += _as_lines(code, statement, [f"import {holder}" for holder in holders])
    for node in taken:
        edits += _as_lines(code, node, [_import_of(alias, successors) for alias in node.names])
    return edits


def _import_of(alias: ast.alias, successors: Mapping[str, str]) -> str:
    holder, _, name = successors[alias.name].rpartition(".")
    if not holder:  # the old module had loaded `packaging.version`, and `import packaging` does not
        return "import packaging.version" + (f", packaging as {alias.asname}" if alias.asname else "")
    known_as = alias.asname or alias.name
    return f"from {holder} import {name}" + f" as {known_as}" * (known_as != name)


def _as_lines(code: PythonCode, statement: ast.stmt, lines: list[str]) -> list[Edit]:
    if not lines:
        return code.remove([statement]) or []
    before = re.split("[\n\ufeff]", code.text[: code.span(statement)[0]])[-1]
    return [code.replace(statement, ("; " if before.strip() else f"\n{before}").join(lines))]
