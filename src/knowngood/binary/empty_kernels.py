"""Kernels that do nothing, as when a condition on __CUDA_ARCH__ compiles their body out."""

import re
import struct
from collections.abc import Iterable, Mapping

from knowngood.binary.archs import GpuTarget
from knowngood.binary.demangle import demangle, kernel_family
from knowngood.binary.fatbin import DAMAGE, cubin_sections, kernels_in_image
from knowngood.errors import BinaryError

_EMPTY_PTX = re.compile(
    rb"\.entry\s+([\w$]+)[^{]*\{\s*(?:(?:\.(?:reg|loc|local)\b|//|\$)[^\n]*\n\s*)*ret;\s*(?:\$\S*\s*)*\}"
)
_INFO = b".nv.info."
_HAS_A_LENGTH, _EXIT_OFFSETS = 4, 0x1C  # an attribute's form, and EIATTR_EXIT_INSTR_OFFSETS
_SECOND_INSTRUCTION = 0x10  # the first sets up the stack pointer
_FIRST_WITH_LONG_INSTRUCTIONS, _OLD_NOP = 70, 0x50B0
_SAYS_IT_IS_EMPTY = re.compile(r"(?i)noop|no_op|dummy|empty|warm_?up")


def _exit_offsets(info: bytes) -> list[int]:
    position = 0
    while position + 4 <= len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, position)
        position += 4
        if form == _HAS_A_LENGTH:
            if attribute == _EXIT_OFFSETS:
                return [offset for (offset,) in struct.iter_unpack("<I", info[position : position + length])]
            position += length
    return []


def _empty_in(target: GpuTarget, image: bytes) -> set[str]:
    if target.is_ptx:
        return {name.decode() for name in _EMPTY_PTX.findall(image)}
    sections = {section.name: section.content for section in cubin_sections(image)}
    empty = set()
    for name, content in sections.items():
        kernel = name.removeprefix(_INFO)
        exits = _exit_offsets(content) if name.startswith(_INFO) else []
        if exits and _does_nothing_before(max(exits), sections.get(b".text." + kernel, b""), target):
            empty.add(kernel.decode("latin-1"))
    return empty


def _does_nothing_before(end: int, code: bytes, target: GpuTarget) -> bool:
    if target.number >= _FIRST_WITH_LONG_INSTRUCTIONS:
        return end <= _SECOND_INSTRUCTION
    # Instructions of 8 bytes, in threes after a word for the scheduler. The compiler pads them before an exit.
    starts = [start for start in range(_SECOND_INSTRUCTION, end, 8) if start % 32]
    return all(int.from_bytes(code[start + 6 : start + 8], "little") == _OLD_NOP for start in starts)


class EmptyKernels:
    def __init__(self, images: Iterable[tuple[GpuTarget, bytes]]) -> None:
        self._by_kernel: dict[str, dict[GpuTarget, bool]] = {}  # whether it is empty, for each target that has it
        for target, image in images:
            try:
                kernels, empty = kernels_in_image(target, image), _empty_in(target, image)
            except DAMAGE as error:
                raise BinaryError(f"the device code for {target} is damaged: {error}") from None
            for kernel in kernels:
                targets = self._by_kernel.setdefault(kernel, {})
                targets[target] = targets.get(target, True) and kernel in empty

    def on(self, capability: str) -> list[str]:
        """Those that are empty in the code which such a GPU would run."""
        empty = [kernel for kernel, targets in self._by_kernel.items() if _is_empty_on(capability, targets)]
        return sorted(kernel for kernel in empty if not _is_meant_to_be_empty(kernel))


def _is_meant_to_be_empty(kernel: str) -> bool:
    return demangle(kernel).endswith("()") or bool(_SAYS_IT_IS_EMPTY.search(kernel_family(kernel)))


def _is_empty_on(capability: str, targets: Mapping[GpuTarget, bool]) -> bool:
    fitting = [target for target in targets if target.runs_on(capability)]
    if not fitting:
        return False
    # The driver takes machine code before PTX, and then the newest.
    return targets[max(fitting, key=lambda target: (not target.is_ptx, target.number, target.suffix == "a"))]
