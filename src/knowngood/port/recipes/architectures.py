"""Hard-coded GPU architectures that the toolkit has dropped, or that leave out the cell's."""

import ast
import functools
import re
from collections.abc import Iterator
from typing import Any

from knowngood.causes import Cause
from knowngood.data import facts
from knowngood.model import ONLY_FOR
from knowngood.port.attempt import Attempt
from knowngood.port.build_files import build_files, script_code
from knowngood.port.flags import Change, rewritings
from knowngood.port.python_code import PythonCode
from knowngood.port.steps import Edit, Step, caused_by
from knowngood.versions import Arch, CudaVersion

_FLAG = (
    r"""(?<![\w-])(?:(?:(?:-gencode|--generate-code)[= ]\s*)?arch=compute_(\d+)([af]?),"""
    r"""code=(?:\[[\w,]+\]|\\?"[\w,]+\\?"|\w+)"""
    r"|(?:(?:-arch|--gpu-architecture)[= ]|^)(?:sm|compute)_(\d+)([af]?)\b)"
)
_ANY_MENTION = r"(?<![\w-])(?:sm|compute)_(\d+)[af]?\b"
_NUMBERS = r"\d[\d.; ]*(?:(?:\+PTX|-real|-virtual|[af])[\d.; ]*)*(?<![ ;])"
# As the value of a variable such as CUDA_ARCH, CMAKE_CUDA_ARCHITECTURES or the SMS of NVIDIA's samples.
_LIST = rf"""((?:ARCH\w*|\bSMS)[ \t]*[?:]?=?[ \t]*["']?)({_NUMBERS})"""
Guess = tuple[str, list[Edit], dict[str, Any]]


def propose(attempt: Attempt) -> Iterator[Step]:
    said = " ".join(finding.evidence for finding in attempt.findings(Cause.UNSUPPORTED_ARCH))
    refused = re.findall(r"(?:sm|compute)_(\d+)|arch \((\d+\.\d)", said)
    is_for_others = any(ONLY_FOR in finding.evidence for finding in attempt.findings(Cause.NO_DEVICE_CODE))
    if refused or is_for_others:
        cause = Cause.UNSUPPORTED_ARCH if refused else Cause.NO_DEVICE_CODE
        archs = _Archs(attempt, {Arch.parse(number or dotted).number for number, dotted in refused})
        for why, edits, build in archs.guesses():
            yield Step(cause, why, edits, build, ends=caused_by(Cause.UNSUPPORTED_ARCH, Cause.NO_DEVICE_CODE))


class _Archs:
    def __init__(self, attempt: Attempt, refused: set[int]) -> None:
        self._attempt, self._refused, self._own = attempt, refused, attempt.planned.arch.members[0]
        self._cuda = CudaVersion.parse(attempt.planned.layers["cuda"].version)
        known = facts.cuda_releases().get(self._cuda)
        self._supported = {Arch.parse(name).number for name in known.archs} if known else set()

    def _is_gone(self, number: int) -> bool:
        return number in self._refused or bool(self._supported and number not in self._supported)

    def guesses(self) -> Iterator[Guess]:
        lacks = f"CUDA {self._cuda} lacks some hard-coded architectures"
        if not self._refused:
            lacks = f"no hard-coded architecture suits sm_{self._own.code}"
        changes: list[tuple[str, Change, str]] = [(_LIST, self._in_a_variable, f"{lacks}; take those off the list")]
        if self._names_a_supported_one():
            changes.insert(0, (_FLAG, self._without_gone, f"{lacks}; drop those"))
        # The oldest first: with its PTX, every GPU of this toolkit can run it.
        for code in dict.fromkeys([str(min(self._supported, default=self._own.code)), self._own.code]):
            in_place = functools.partial(self._replaced, code)
            changes.append((_FLAG, in_place, f"{lacks}; build for sm_{code} in their place"))
        changes.append((_ANY_MENTION, in_place, f"{lacks}; name sm_{code} in their place"))
        if self._attempt.gets_torchs_flags and not self._names_a_variant():
            changes.insert(0, (_FLAG, lambda _: "", f"{lacks}; drop them all, so that TORCH_CUDA_ARCH_LIST decides"))
        for pattern, change, why in changes:
            yield from ((why, edits, build) for edits, build in rewritings(self._attempt, pattern, change))
        scripts = (self._attempt.python(file) for file in build_files(self._attempt)[0] if file.endswith(".py"))
        if edits := [edit for code in scripts for edit in [*self._in_python_lists(code), *self._in_python_texts(code)]]:
            yield f"{lacks}; take those off the list", edits, {}

    def _names_a_variant(self) -> bool:
        """Code for sm_90a may leave out kernels when it is built for sm_90, as torch's list would have it."""
        texts = map(self._attempt.text, build_files(self._attempt)[0])
        return any(re.search(r"(sm|compute)_\d+[af]\b", text) for text in texts)

    def _names_a_supported_one(self) -> bool:
        """Without one, dropping the others would leave the choice to nvcc's default."""
        files = [file for group in build_files(self._attempt) for file in group]
        texts = [self._attempt.config.build.model_dump_json(), *(script_code(self._attempt.text(f)) for f in files)]
        return any(not self._is_gone(int(number)) for text in texts for number in re.findall(_ANY_MENTION, text))

    def _without_gone(self, flag: re.Match[str]) -> str:
        return "" if self._is_gone(int(flag[1] or flag[3])) else flag[0]

    def _replaced(self, code: str, flag: re.Match[str]) -> str:
        is_gone = self._is_gone(int(next(filter(None, flag.groups()))))
        return re.sub(r"(?<=_)\d+[af]?", code, flag[0]) if is_gone else flag[0]

    def _in_a_variable(self, found: re.Match[str]) -> str:
        return found[1] + self._list_without_gone(found[2])

    def _list_without_gone(self, listed: str) -> str:
        items = re.findall(r"[^; ]+", listed)
        kept = [item for item in items if not self._is_gone(int(re.sub(r"\D", "", item) or 0))]
        if kept == items or not all(re.match(r"\d\d|\d\.\d", item) for item in items):
            return listed
        own = self._own.capability if "." in listed else self._own.code
        return (";" if ";" in listed else " ").join(kept or [own])

    def _in_python_texts(self, code: PythonCode) -> Iterator[Edit]:
        """As where a script sets TORCH_CUDA_ARCH_LIST itself."""
        for node in (node for node in code.texts() if re.fullmatch(_NUMBERS, str(node.value))):
            old, new, holder = str(node.value), self._list_without_gone(str(node.value)), code.parent(node)
            if new != old and isinstance(holder, ast.Assign | ast.Call) and "ARCH" in code.spelling(holder).upper():
                yield code.replace(node, code.spelling(node).replace(old, new))

    def _in_python_lists(self, code: PythonCode) -> Iterator[Edit]:
        """Numbers from which a script makes its flags."""
        every = {Arch.parse(name).number for release in facts.cuda_releases().values() for name in release.archs}
        for node in (node for node in code.nodes if isinstance(node, ast.List | ast.Tuple)):
            spelled = [re.fullmatch(r"""["']?(\d+)\.?(\d)["']?""", code.spelling(item)) for item in node.elts]
            numbers = [int(found[1] + found[2]) if found else 0 for found in spelled]
            if self._refused & set(numbers) and set(numbers) <= every | self._refused:
                gone = [item for item, number in zip(node.elts, numbers, strict=True) if self._is_gone(number)]
                yield from code.remove(gone) or []
