"""No port may reach green by removing a kernel, a check or a test."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from knowngood.config.schema import Config
from knowngood.data.symbol_index import qualified_name
from knowngood.port.build_files import script_code
from knowngood.port.failed_build import FailedBuild
from knowngood.port.native import Native
from knowngood.sources.diffs import changed_files, exact_text
from knowngood.sources.snapshot import NATIVE_SOURCE, Snapshot

_CHECK = r"(?:\w*(?:CHECK|ASSERT|EXPECT|[aA]ssert|[cC]heck|[eE]rr[cC]hk)\w*|AT_ERROR|abort)"
_IN_NATIVE_CODE = {
    "a kernel's launch": r"<<<|\bcu(da)?LaunchKernel",
    "a check": r"\bthrow\b",
    "a test": r"\bTEST(_[FP]|_CASE)?\s*\(",
    "a binding": r"\.(def|impl)\s*\(",
}
_IN_SCRIPTS = {
    "a check": r"\b(assert|raise|FATAL_ERROR)\b",
    "a test": r"\bdef test|\badd_test\b",
    "an extension": r"\b(CUDAExtension|load)\(",
}
# What a check tests is told by its constants and its operators, which no port needs to change.
_IN_A_CONDITION = re.compile(r"\b\d[\w.]*|\btrue\b|\bfalse\b|[<>=!]=|\|\||&&|\s[<>]\s|!")
_SWITCHES_OFF = re.compile(
    rf"\bNDEBUG\b|-DNDEBUG|#\s*undef\s+{_CHECK}|-D{_CHECK}\b\S*=|(#\s*define\s+|-D)__global__"
    rf"|#\s*define\s+{_CHECK}\b(?!(\\\r?\n|.)*\b({_CHECK}|throw|exit)\b)"
    r"|\bif\s*(constexpr\s*)?\(\s*(0|false)\s*(&&|\))|\bif\s+(False|0)\b|(?<=\{)\s*return\s*;(?!\s*\})"
)
_TEST_FILE = re.compile(r"(?i)(^|/)(tests?|testing)/|(^|/)(test_[^/]*|[^/]*_test\.\w+|conftest\.py|pytest\.ini)$")

# Something that a port must keep, such as a kernel or a check: what it is, and what tells it from others of its kind.
Mark = tuple[str, str]
Marks = Counter[tuple[Mark, tuple[str, ...]]]  # each with the conditions of the #ifs around it


@dataclass
class _IfBranch:
    condition: str  # its directive, after those of the branches before it
    marks: Marks = field(default_factory=Marks)


def refusal(before: Snapshot, after: Snapshot, config: Config) -> str | None:
    """Why an edit is refused by its text alone, before it is built. None if it may be tried."""
    files = changed_files(before, after)
    for file in files:
        if judges_the_port(file, config) and before.content(file):
            return f"it changes {file}, which tests the project"
    if added := [file for file in files if file.endswith("conftest.py")]:
        return f"it adds {added[0]}, which can switch tests off"
    old = {file: exact_text(before, file) for file in files}
    new = {file: exact_text(after, file) for file in files}
    # Counted over all files, since code may move from one to another.
    old_marks, new_marks = Marks(), Marks()
    for file in files:
        old_marks += _marks(file, old[file])
        new_marks += _marks(file, new[file])
    if lost := old_marks - new_marks:
        (what, _), _ = min(lost)
        return f"it removes or disables {what}"
    if any(_switches_off(file, new[file]) > _switches_off(file, old[file]) for file in files):
        return "it switches code or checks off"
    return None


def loss(earlier: Iterable[FailedBuild], green: FailedBuild) -> str | None:
    """What a green build lacks that an earlier build of its cell had: a compiled file, or a kernel."""
    green_kernels = set(map(qualified_name, green.kernels))
    for build in earlier:
        for file in build.compiled:
            if build.source.content(file) and file not in green.compiled:
                return f"{file} is no longer compiled"
        kernels = set(map(qualified_name, build.kernels))
        if len(green_kernels) < len(kernels):  # by their number, since a port may rename one
            return f"the kernel {min(kernels - green_kernels)} is no longer built"
    return None


def judges_the_port(file: str, config: Config) -> bool:
    """Whether a file is a test that no port may touch. A compiled test may need porting, so it is not one."""
    test = config.test
    named = re.findall(r"[\w./-]+\.\w+", f"{test.compare or ''} {test.pytest or ''} {test.run or ''}")
    is_a_test = _TEST_FILE.search(file) or any(f"/{file}".endswith(f"/{name.removeprefix('./')}") for name in named)
    return bool(is_a_test) and not NATIVE_SOURCE.search(file)


def _code(file: str, text: str) -> str:
    if NATIVE_SOURCE.search(file):
        return Native(file, text).code
    return script_code(text)


def _switches_off(file: str, text: str) -> int:
    return sum(1 for _ in _SWITCHES_OFF.finditer(_code(file, text)))


def _marks(file: str, text: str) -> Marks:
    if NATIVE_SOURCE.search(file):
        native = Native(file, text)
        return _under_conditions(native, _native_marks(native))
    code = script_code(text)
    marks = Marks()
    for what, pattern in _IN_SCRIPTS.items():
        for _ in re.finditer(pattern, code):
            marks[(what, ""), ()] += 1
    for name in set(re.findall(r"[\w*-]+\.cu\b", code)):
        marks[(f"the build's {name}", ""), ()] += 1
    return marks


def _native_marks(native: Native) -> Iterator[tuple[int, Mark]]:
    for what, pattern in _IN_NATIVE_CODE.items():
        for match in re.finditer(pattern, native.code):
            yield match.start(), (what, "")
    for directive in native.directives:
        if directive["word"] == "error" and native.branch_at(directive.start()):
            yield directive.start(), ("a check", "#error")
    for kernel in re.finditer(r"\b__global__\b[^;{}]*\{", native.code):
        body = native.code[kernel.end() : native.end_of_brackets(kernel.end() - 1) - 1]
        if re.sub(r"return|\(void\)\s*\w+|[\s;]", "", body):  # an emptied kernel does not count
            yield kernel.start(), ("a kernel", "")
    for check in re.finditer(rf"\b{_CHECK}\s*\(", native.code):
        start, end = native.arguments(check.end() - 1)[0]
        condition = native.code[start:end]
        yield check.start(), ("a check", " ".join(map(str.strip, _IN_A_CONDITION.findall(condition))))


def _under_conditions(native: Native, marks: Iterable[tuple[int, Mark]]) -> Marks:
    """Count the marks, each under the conditions of the #ifs around it."""
    events: list[tuple[int, Mark | re.Match[str]]] = list(marks)
    events += [(directive.start(), directive) for directive in native.directives]
    whole_file = _IfBranch("")
    open_ifs = [[whole_file]]  # the branches so far of each #if that is not yet closed
    for _, event in sorted(events, key=lambda pair: pair[0]):
        current = open_ifs[-1][-1]
        if isinstance(event, tuple):
            current.marks[event, ()] += 1
            continue
        word, directive = event["word"], " ".join(event[0].split())
        if word.startswith("if"):
            open_ifs.append([_IfBranch(directive)])
        elif word.startswith("el") and current is not whole_file:
            open_ifs[-1].append(_IfBranch(f"{current.condition} {directive}"))
        elif word == "endif" and current is not whole_file:
            closed = _joined(open_ifs.pop())
            open_ifs[-1][-1].marks.update(closed)
    return whole_file.marks


def _joined(branches: list[_IfBranch]) -> Marks:
    """The marks of a whole #if. With an #else, a mark that every branch has counts as standing outside it."""
    in_all = Marks()
    if branches[-1].condition.endswith("else"):
        in_all = Marks(branches[0].marks)
        for branch in branches:
            in_all &= branch.marks
    joined = Marks(in_all)
    for branch in branches:
        for (mark, inner_conditions), count in (branch.marks - in_all).items():
            joined[mark, (branch.condition, *inner_conditions)] += count
    return joined
