"""A function that is declared one way and defined another: in its name, its parameters or its linkage."""

import re
from collections.abc import Iterator

from knowngood.binary.demangle import Name, parse_name
from knowngood.causes import Cause
from knowngood.model import Finding
from knowngood.port.attempt import Attempt
from knowngood.port.native import Function
from knowngood.port.steps import Edit, Step, same_as


def propose(attempt: Attempt) -> Iterator[Step]:
    for finding in attempt.findings(Cause.OWN_SYMBOL_MISNAMED, Cause.EXTERN_C_MISMATCH):
        if finding.demangled and len(finding.candidates) == 1:  # among several, only a person can choose
            wanted, defined = parse_name(finding.demangled), parse_name(finding.candidates[0])
            if step := _step(attempt, finding, wanted, defined):
                yield step
    yield from _module_names(attempt)


def _functions(attempt: Attempt, name: str) -> list[Function]:
    """In the files that were compiled, and in headers."""
    natives = attempt.natives_with(name)
    built = (each for each in natives if each.file in attempt.compiled or re.search(r"\.(h\w*|cuh|inl)$", each.file))
    return [function for native in built for function in native.functions(name)]


def _step(attempt: Attempt, finding: Finding, wanted: Name, defined: Name) -> Step | None:
    definitions = [function for function in _functions(attempt, defined.base) if function.has_body]
    declarations = [function for function in _functions(attempt, wanted.base) if not function.has_body]
    if len(definitions) != 1 or wanted.scope != defined.scope:
        return None
    (definition,) = definitions
    holder, is_risky = attempt.native(definition.file), True
    if wanted.base != defined.base:
        why = f"the code calls {wanted.base} and defines {defined.base}; take them for one function"
        names = re.finditer(rf"\b{re.escape(defined.base)}\b", holder.code)
        edits = [holder.replace(found.span(), wanted.base) for found in names]
    elif finding.cause == Cause.EXTERN_C_MISMATCH:
        why, is_risky = f'only one side gives {wanted.base} C linkage; make both say extern "C"', False
        lacking = declarations if wanted.parameters else [definition]
        edits = [_with_c_linkage(attempt, function) for function in lacking]
    else:
        why = f"{wanted.base} is declared with other parameters than it is defined with; declare the definition's"
        parameters = holder.text[slice(*definition.parameters)]
        edits = [Edit(function.file, *function.parameters, parameters) for function in declarations]
    return Step(finding.cause, why, edits, may_change_results=is_risky, ends=same_as(finding)) if edits else None


def _with_c_linkage(attempt: Attempt, function: Function) -> Edit:
    plain = re.compile(r"(extern\s+)?").match(attempt.native(function.file).code, function.start)
    return Edit(function.file, function.start, plain.end() if plain else function.start, 'extern "C" ')


def _module_names(attempt: Attempt) -> Iterator[Step]:
    for finding in attempt.findings(Cause.MODULE_INIT_MISMATCH)[:1]:
        built = (native for native in attempt.natives_with("PYBIND11_MODULE") if native.file in attempt.compiled)
        pattern = r"\bPYBIND11_MODULE\s*\(\s*(?!TORCH_EXTENSION_NAME)(\w+)"
        edits = [n.replace(m.span(1), "TORCH_EXTENSION_NAME") for n in built for m in re.finditer(pattern, n.code)]
        if edits:
            why = "the module names itself otherwise than the build does; take the build's name"
            yield Step(finding.cause, why, edits, ends=same_as(finding))
