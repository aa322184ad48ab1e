"""Comparing an op's outputs with its reference's, for tensors and for plain buffers alike."""

from __future__ import annotations

import array
import ctypes
import math
import struct
import sys
from typing import Any, NamedTuple

# (relative, absolute), by the type of the op's output. Integers and booleans must be equal.
TOLERANCES = {
    "float64": (1e-7, 1e-9),
    "float32": (1e-4, 1e-5),
    "float16": (2e-3, 1e-3),
    "bfloat16": (1.6e-2, 1e-2),
    "float8": (0.25, 0.125),
}
_BUFFER_TYPES = {"d": "float64", "f": "float32", "e": "float16"}
KEPT_VALUES = 16384


class Difference(NamedTuple):
    compared: int
    largest: float
    problem: str | None


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _flat(value: Any) -> tuple[list[Any], str]:
    """The numbers in a buffer, a nested list or a scalar, and the name of their type."""
    if is_tensor(value):
        return value.detach().cpu().flatten().tolist(), _tensor_type(value)
    try:
        view = memoryview(value)
    except TypeError:
        numbers = [n for item in value for n in _flat(item)[0]] if isinstance(value, (list, tuple)) else [value]
        has_floats = any(isinstance(number, float) for number in numbers)
        return numbers, "float32" if has_floats else "int"
    numbers = [number for (number,) in struct.iter_unpack(view.format, view.tobytes())]
    return numbers, _BUFFER_TYPES.get(view.format[-1], "int")


def _tensor_type(tensor: Any) -> str:
    name = str(tensor.real.dtype if tensor.is_complex() else tensor.dtype).rpartition(".")[2]
    return name.partition("_")[0]


def _tolerance(kind: str, check: dict[str, Any]) -> tuple[float, float]:
    relative, absolute = TOLERANCES.get(kind, (0, 0))
    return check.get("rtol", relative), check.get("atol", absolute)


def _problem(wrong: int, total: int, index: int, got: Any, expected: Any) -> str:
    return (
        f"{wrong} of {total} values are wrong; the first, at flat index {index}, is {got!r} and should be {expected!r}"
    )


def _compare_tensors(got: Any, expected: Any, check: dict[str, Any]) -> Difference:
    torch = sys.modules["torch"]
    if got.shape != expected.shape:
        return Difference(0, 0.0, f"the shape is {tuple(got.shape)} and should be {tuple(expected.shape)}")
    relative, absolute = _tolerance(_tensor_type(got), check)
    got, expected = got.detach().cpu().flatten(), expected.detach().cpu().flatten()
    wide = torch.complex128 if got.is_complex() or expected.is_complex() else torch.float64
    same = got.to(wide) == expected.to(wide)
    if not any(tensor.is_floating_point() or tensor.is_complex() for tensor in (got, expected)):
        same = got.long() == expected.long()  # float64 can't tell large integers apart
    error = (got.to(wide) - expected.to(wide)).abs().masked_fill(same, 0)
    close = error.isfinite() & (error <= absolute + relative * expected.to(wide).abs())
    right = same | close if relative or absolute else same
    wrong = (~right).nonzero().flatten()
    finite = error[error.isfinite()]
    largest = float(finite.max()) if finite.numel() else 0.0
    if not wrong.numel():
        return Difference(got.numel(), largest, None)
    first = int(wrong[0])
    return Difference(
        got.numel(), largest, _problem(len(wrong), len(got), first, got[first].item(), expected[first].item())
    )


def compare(got: Any, expected: Any, check: dict[str, Any]) -> Difference:
    """A NaN is always wrong, also where the reference has one."""
    if is_tensor(got) and is_tensor(expected):
        return _compare_tensors(got, expected, check)
    (values, kind), references = _flat(got), _flat(expected)[0]
    if len(values) != len(references):
        return Difference(0, 0.0, f"there are {len(values)} values and should be {len(references)}")
    relative, absolute = _tolerance(kind, check)
    errors = [0 if value == reference else abs(value - reference) for value, reference in zip(values, references)]

    def is_close(error: float, reference: Any) -> bool:
        return not error or (math.isfinite(error) and error <= absolute + relative * abs(reference))

    wrong = [index for index, error in enumerate(errors) if not is_close(error, references[index])]
    largest = float(max(filter(math.isfinite, errors), default=0))
    problem = _problem(len(wrong), len(values), wrong[0], values[wrong[0]], references[wrong[0]]) if wrong else None
    return Difference(len(values), largest, problem)


def bits_of(value: Any) -> bytes:
    if is_tensor(value):
        tensor = value.detach().cpu().contiguous()
        return ctypes.string_at(tensor.data_ptr(), tensor.numel() * tensor.element_size())
    try:
        return memoryview(value).tobytes()
    except TypeError:
        return b"".join(map(bits_of, value)) if isinstance(value, (list, tuple)) else repr(value).encode()


def sample_of(value: Any) -> bytes:
    """Evenly spread values as doubles, from which the drift between cells is measured."""
    if is_tensor(value):
        flat = value.detach().cpu().flatten()
        value = flat[:: math.ceil(len(flat) / KEPT_VALUES) or 1]
    numbers = _flat(value)[0]
    return array.array(
        "d", (number.real for number in numbers[:: math.ceil(len(numbers) / KEPT_VALUES) or 1])
    ).tobytes()
