"""Taking out of a preprocessed file those declarations of torch's headers that nothing in it can reach.

The preprocessor has run as published, so macros and `__has_include` are what they were. Every line keeps its number.
"""

from __future__ import annotations

import functools
import re
from typing import Sequence

from cxx_unit import Author, Unit
from lean_reach import Reach

_FOLDERS_OF_TORCH = (b"ATen/", b"c10/", b"caffe2/", b"torch/")
# Other directives hold beyond the declaration that they stand in, and stay.
_PRAGMA_OF_A_STATEMENT = rb"unroll|omp|ivdep|nv_exec_check_disable|hd_warning_disable|GCC (?:unroll|ivdep)|clang loop"
_LINE_THAT_GOES = re.compile(rb"\n(?:[^#\n]|#pragma\s+(?:" + _PRAGMA_OF_A_STATEMENT + rb"))[^\n]*")


def _author_of(path: bytes, roots: Sequence[bytes]) -> Author:
    for root in roots:
        if path.startswith(root + b"pybind11/"):
            return Author.PYBIND
        if path.startswith(root) and path[len(root) :].startswith(_FOLDERS_OF_TORCH):
            return Author.TORCH
    return Author.STANDARD if b"/include/c++/" in path else Author.OTHER


def made_lean(text: bytes, roots: Sequence[bytes]) -> bytes:
    """`roots` are torch's include folders, as the text spells them, each with a final slash."""
    author_of = functools.lru_cache(maxsize=None)(functools.partial(_author_of, roots=roots))
    pieces, position = [], 0
    for declaration in Reach(Unit(text, author_of)).unreached():
        pieces.append(text[position : declaration.start])
        _, newline, other_lines = text[declaration.start : declaration.end].partition(b"\n")
        pieces.append(_LINE_THAT_GOES.sub(b"\n", newline + other_lines))
        position = declaration.end
    pieces.append(text[position:])
    return b"".join(pieces)
