"""A field that `cudaDeviceProp` has lost, and that every toolkit gives as an attribute of the device."""

import re
from collections.abc import Iterator

from knowngood.diagnose import names
from knowngood.port.attempt import Attempt
from knowngood.port.native import Native
from knowngood.port.steps import Edit, Step

_ATTRIBUTES = {
    "clockRate": "ClockRate",
    "memoryClockRate": "MemoryClockRate",
    "computeMode": "ComputeMode",
    "deviceOverlap": "GpuOverlap",
    "kernelExecTimeoutEnabled": "KernelExecTimeout",
}
# A macro, since two headers of one file may both get it.
_READER = """#define CUDA_DEVICE_ATTRIBUTE(attribute, device) [](int ordinal) { \\
  int value = 0; \\
  if (ordinal < 0) cudaGetDevice(&ordinal); \\
  cudaDeviceGetAttribute(&value, attribute, ordinal); \\
  return value; \\
}(device)"""
_CURRENT = "-1"


def propose(attempt: Attempt) -> Iterator[Step]:
    for error in attempt.errors:
        finding, (scope, _, field) = names.explain_name(error.text), str(names.unknown_name(error.text)).partition("::")
        if not (finding and scope == "cudaDeviceProp" and field in _ATTRIBUTES):
            continue
        edits, is_guessed = list[Edit](), False
        for native, use in attempt.sites(error, rf"(?<![\w.>:])(\w+)\s*(?:\.|->)\s*{field}\b"):
            device = _device_of(native, use)
            if not (device or re.search(rf"cudaDeviceProp\b[\s*&const]*{use[1]}\b", native.code)):
                continue  # another struct's field
            is_guessed |= not device
            edits += [] if edits else native.provide([_READER], use.start())
            call = f"CUDA_DEVICE_ATTRIBUTE(cudaDevAttr{_ATTRIBUTES[field]}, {device or _CURRENT})"
            edits.append(native.replace(use.span(), call))
        if edits:
            why = f"{finding.message}; ask for that attribute of the {'current' if is_guessed else 'same'} device"
            yield Step(finding.cause, why, edits, may_change_results=is_guessed)


def _device_of(native: Native, use: re.Match[str]) -> str | None:
    """The one whose properties the same block last put into this variable."""
    fillings = (
        rf"cudaGetDeviceProperties\(\s*&?{use[1]}\s*,\s*(\w+)\s*\)|\b{use[1]}\s*=[\w\s:]*getCurrentDeviceProperties"
    )
    last = [None, *re.finditer(fillings, native.code[: use.start()])][-1]
    if not last:
        return None
    between = native.code[last.end() : use.start()]
    closes_the_block = any(
        between.count("}", 0, end + 1) > between.count("{", 0, end)
        for end, letter in enumerate(between)
        if letter == "}"
    )
    return None if closes_the_block else last[1] or _CURRENT
