"""Hard-coded GPU architectures that the toolkit has dropped, or that leave out the cell's."""

import ast
import functools
import re
from collections.abc import Iterator
from typing import Any

from knowngood.causes import Cause
from knowngood.data import facts
from knowngood.port.build_files import build_files, script_code
from knowngood.port.failed_build import FailedBuild
from knowngood.port.flags import Change, rewritings
from knowngood.port.python_code import PythonCode
from knowngood.port.steps import Edit, Step, caused_by
from knowngood.versions import Arch, CudaVersion

_FLAG = (
    r"""(?<![\w-])(?:(?:(?:-gencode|--generate-code)[= ]\s*)?arch=compute_(\d+)([af]?),"""
    r"""code=(?:\[[\w,]+\]|\\?"[\w,]+\\?"|\w+)"""
    r"|(?:(?:-arch|--gpu-architecture)[= ]|^)(?:sm|compute)_(\d+)([af]?)\b)"
)
_ANY_MENTION = r"(?<![\w/.-])(?:sm|compute)_(\d+)[af]?\b(?![/.-]\w)"  # but for a part of a file's name
_NUMBERS = r"\d[\d.; ]*(?:(?:\+PTX|-real|-virtual|[af])[\d.; ]*)*(?<![ ;])"
# As the value of a variable such as CUDA_ARCH, CMAKE_CUDA_ARCHITECTURES or the SMS of NVIDIA's samples.
_LIST = rf"""((?:-D|\b)(?P<name>\w*(?:ARCH|SMS)\w*)[ \t]*[?:+]?=?[ \t]*["']?)(?P<list>{_NUMBERS})(?![\w.])"""
_NAME_OF_A_LIST = re.compile(
    r"(?i)((\w+_)?(cuda|gpu|nvcc)?arch(e?s|itectures?|list)?|((cuda|gpu|nvcc|target)_)?sms)"
    r"(_(list|bin|ptx|flags?|versions?))?"
)
_NAME_OF_ANOTHER_NUMBER = re.compile(r"(?i)(^|_)(min|max|minimum|maximum|least|host|cpu|os|num|n|model|net)_")
# In Python a script also calls them compute capabilities.
_OTHER_NAME_OF_A_LIST = re.compile(r"(?i)(\w+_)?((compute_)?capabilit(y|ies)|compute_caps?|ccs|sm_(list|versions))")
_IN_A_MACRO_OR_A_TEST = re.compile(r"""(\s-D\w+=["']?|\bifn?eq\b.*|(==|!=|\bSTREQUAL|\bMATCHES)\s*["']?)\Z""")
_BEFORE_THE_OLDEST_TOOLKIT = {20, 21, 30, 32}
Guess = tuple[str, list[Edit], dict[str, Any]]


def propose(attempt: FailedBuild) -> Iterator[Step]:
    refused: set[int] = set()
    for finding in attempt.findings(Cause.UNSUPPORTED_ARCH):
        refused.update(Arch.parse(name.removeprefix("sm_")).number for name in finding.archs)
    is_for_other_gpus = any(finding.archs for finding in attempt.findings(Cause.NO_DEVICE_CODE))
    if not (refused or is_for_other_gpus):
        return
    cause = Cause.UNSUPPORTED_ARCH if refused else Cause.NO_DEVICE_CODE
    for why, edits, build in _HardCodedArchs(attempt, refused).guesses():
        yield Step(cause, why, edits, build, ends=caused_by(Cause.UNSUPPORTED_ARCH, Cause.NO_DEVICE_CODE))


def _names_a_list(name: str) -> bool:
    return bool(_NAME_OF_A_LIST.fullmatch(name)) and not _NAME_OF_ANOTHER_NUMBER.search(name)


def _number_of(spelling: str) -> int:
    """86 for 86, 8.6 or "8.6", and 0 for any other Python expression."""
    match = re.fullmatch(r"""["']?(\d+)\.?(\d)["']?""", spelling)
    return int(match[1] + match[2]) if match else 0


def _line_before(match: re.Match[str]) -> str:
    return " " + match.string[: match.start()].rpartition("\n")[2]


def _name_given_to(node: ast.expr, code: PythonCode) -> str:
    """The variable, the key or the parameter whose value, or default value, this is."""
    match code.parent(node):
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            return "".join(re.findall(r"\w+", code.spelling(target))[-1:])
        case ast.Call(args=[ast.Constant(value=str() as key), value]) if value is node:
            return key
        case ast.keyword(arg=str() as name):
            return name
    return ""


def _makes_flags(node: ast.expr, code: PythonCode) -> bool:
    """Whether a loop over it, or over its variable, spells architectures."""
    name = _name_given_to(node, code)
    for loop in code.nodes:
        if not isinstance(loop, ast.For | ast.comprehension):
            continue
        if loop.iter is node or code.spelling(loop.iter) == name:
            with_its_body = loop if isinstance(loop, ast.For) else code.parent(loop)
            if with_its_body and re.search(r"""\b(compute|sm)_['"{%]""", ast.unparse(with_its_body)):
                return True
    return False


class _HardCodedArchs:
    def __init__(self, attempt: FailedBuild, refused: set[int]) -> None:
        self._attempt, self._refused, self._own = attempt, refused, attempt.planned.arch.members[0]
        self._cuda = CudaVersion.parse(attempt.planned.layers["cuda"].version)
        self._supported: set[int] = set()  # empty for a toolkit that we don't know
        self._every = refused | _BEFORE_THE_OLDEST_TOOLKIT
        for cuda, release in facts.cuda_releases().items():
            numbers = {Arch.parse(name).number for name in release.archs}
            self._every |= numbers
            if cuda == self._cuda:
                self._supported = numbers

    def _is_gone(self, number: int) -> bool:
        return number in self._refused or bool(self._supported and number not in self._supported)

    def guesses(self) -> Iterator[Guess]:
        lacks = f"CUDA {self._cuda} lacks some hard-coded architectures"
        if not self._refused:
            lacks = f"no hard-coded architecture suits sm_{self._own.code}"
        if overrides := list(self._without_overrides()):
            yield f"{lacks}; let the builder's TORCH_CUDA_ARCH_LIST decide", overrides, {}
        for pattern, change, remedy in self._changes():
            for edits, build in rewritings(self._attempt, pattern, change):
                yield f"{lacks}; {remedy}", edits, build
        in_python: list[Edit] = []
        for file in build_files(self._attempt)[0]:
            if file.endswith(".py"):
                code = self._attempt.python(file)
                in_python += [*self._in_python_lists(code), *self._in_python_texts(code)]
        if in_python:
            yield f"{lacks}; take those off the list", in_python, {}

    def _without_overrides(self) -> Iterator[Edit]:
        """Removes each `os.environ["TORCH_CUDA_ARCH_LIST"] = "..."`."""
        for file in build_files(self._attempt)[0]:
            if not file.endswith(".py"):
                continue
            code = self._attempt.python(file)
            assignments = []
            for node in code.nodes:
                match node:
                    case ast.Assign([ast.Subscript(slice=ast.Constant("TORCH_CUDA_ARCH_LIST"))], ast.Constant()):
                        if "environ" in code.spelling(node) and not re.search(r"\d[af]\b", code.spelling(node)):
                            assignments.append(node)
            yield from code.remove(assignments) or []

    def _changes(self) -> Iterator[tuple[str, Change, str]]:
        """What to look for, what to put in its place, and that in words. The best guess comes first."""
        if self._attempt.gets_torchs_flags and not self._names_a_variant():
            yield _FLAG, lambda _: "", "drop them all, so that TORCH_CUDA_ARCH_LIST decides"
        if self._names_a_supported_one():
            yield _FLAG, self._without_gone, "drop those"
        yield _LIST, self._in_a_variable, "take those off the list"
        own = self._own.code
        oldest = str(min(self._supported, default=own))  # with its PTX, every GPU of this toolkit can run it
        for code in dict.fromkeys([oldest, own]):
            yield _FLAG, functools.partial(self._replaced, code), f"build for sm_{code} in their place"
        yield _ANY_MENTION, functools.partial(self._mention_replaced, own), f"name sm_{own} in their place"

    def _names_a_variant(self) -> bool:
        """Code for sm_90a may leave out kernels when it is built for sm_90, as torch's list would have it."""
        return any(re.search(r"(sm|compute)_\d+[af]\b", text) for text in self._build_texts())

    def _build_texts(self) -> list[str]:
        texts = [self._attempt.config.build.model_dump_json()]
        for files in build_files(self._attempt):
            texts += [script_code(self._attempt.text(file)) for file in files]
        return texts

    def _names_a_supported_one(self) -> bool:
        """Without one, dropping the others would leave the choice to nvcc's default."""
        numbers = re.findall(_ANY_MENTION, "\n".join(self._build_texts()))
        return any(not self._is_gone(int(number)) for number in numbers)

    def _without_gone(self, flag: re.Match[str]) -> str:
        """A flag that also makes code for a supported one stays, or those GPUs would lose it."""
        numbers = map(int, re.findall(r"(?<=_)\d+", flag[0]))
        return "" if all(map(self._is_gone, numbers)) else flag[0]

    def _replaced(self, code: str, flag: re.Match[str]) -> str:
        return re.sub(r"(?<=_)(\d+)[af]?", lambda arch: code if self._is_gone(int(arch[1])) else arch[0], flag[0])

    def _mention_replaced(self, code: str, mention: re.Match[str]) -> str:
        if _IN_A_MACRO_OR_A_TEST.search(_line_before(mention)):
            return mention[0]
        return self._replaced(code, mention)

    def _in_a_variable(self, match: re.Match[str]) -> str:
        name = match["name"]
        is_for_cmake = name.startswith("CMAKE_") or "cmake" in _line_before(match)
        is_a_macro = match[0].startswith("-D") and not is_for_cmake
        if is_a_macro or not _names_a_list(name):
            return match[0]
        return match[1] + self._list_without_gone(match["list"])

    def _are_architectures(self, numbers: list[int]) -> bool:
        """One number alone could be anything, so the compiler must have refused it."""
        if len(numbers) > 1:
            return set(numbers) <= self._every
        return set(numbers) <= self._refused

    def _list_without_gone(self, listed: str) -> str:
        items = re.findall(r"[^; ]+", listed)
        numbers = [int(re.sub(r"\D", "", item) or 0) for item in items]
        kept = [item for item, number in zip(items, numbers, strict=True) if not self._is_gone(number)]
        if kept == items or not self._are_architectures(numbers):
            return listed
        if not kept:
            return self._own.capability if "." in listed else self._own.code
        separator = ";" if ";" in listed else " "
        return separator.join(kept)

    def _in_python_texts(self, code: PythonCode) -> Iterator[Edit]:
        """Edits to lists in strings, as where a script sets TORCH_CUDA_ARCH_LIST itself."""
        for node in code.texts():
            old = str(node.value)
            if re.fullmatch(_NUMBERS, old) and _names_a_list(_name_given_to(node, code)):
                if (new := self._list_without_gone(old)) != old:
                    yield code.replace(node, code.spelling(node).replace(old, new))

    def _in_python_lists(self, code: PythonCode) -> Iterator[Edit]:
        """Edits to the lists of numbers from which a script makes its flags."""
        for node in code.nodes:
            if not isinstance(node, ast.List | ast.Tuple):
                continue
            numbers = [_number_of(code.spelling(item)) for item in node.elts]
            if not (self._refused & set(numbers) and self._are_architectures(numbers)):
                continue
            name = _name_given_to(node, code)
            if _names_a_list(name) or _OTHER_NAME_OF_A_LIST.fullmatch(name) or _makes_flags(node, code):
                gone = [item for item, number in zip(node.elts, numbers, strict=True) if self._is_gone(number)]
                yield from code.remove(gone) or []
