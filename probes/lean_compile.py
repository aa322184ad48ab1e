"""The command that compiles a file from its preprocessed passes, once those are lean."""

from __future__ import annotations

import functools
import gc
import os
import re
import shlex
import sys
from typing import Collection, Sequence

import compiler_args
import lean_preprocessor
from forks import run_forked
from lean_text import made_lean
from object_key import PreprocessorPass

_MARKER = "c10/macros/Macros.h"
# With these, what is never used still reaches the object, or the preprocessor's output is not plain code.
_NEEDS_THE_WHOLE_TEXT = re.compile(r"(^|[=, ])-(fkeep-\S+|finput-charset=\S+|fdirectives-only|C|CC|d[DNIU])($|[, ])")
# Compilers only warn of these.
_LACKS_A_DEFINITION = re.compile(
    rb"used but never defined|referenced but not defined|-Wdelete-incomplete|-Wundefined-in"
)


def torchs_folders(headers: Collection[str], project: str) -> list[bytes]:
    """The include folders that these headers of torch came from. A project's own copy may have been edited."""
    roots = [header[: -len(_MARKER)] for header in headers if header.endswith("/" + _MARKER)]
    inside_the_project = os.path.realpath(project) + "/"
    return [os.fsencode(root) for root in roots if not os.path.realpath(root).startswith(inside_the_project)]


def allows_lean_text(arguments: Sequence[str]) -> bool:
    return not any(map(_NEEDS_THE_WHOLE_TEXT.search, arguments))


def lacks_a_definition(errors: bytes) -> bool:
    return bool(_LACKS_A_DEFINITION.search(errors))


def _rewrite(passes: Sequence[PreprocessorPass], roots: Sequence[bytes]) -> None:
    gc.disable()  # this process is short-lived, and collecting its many small objects only costs time
    for each in passes:
        with open(each.path, "rb") as stream:
            text = made_lean(stream.read(), roots)
        with open(each.path, "wb") as stream:
            stream.write(text)


def make_passes_lean(passes: Sequence[PreprocessorPass], roots: Sequence[bytes]) -> bool:
    """Whether that worked. It runs in a fork, whose memory is free again before the compiler starts."""
    (outcome,) = run_forked([functools.partial(_rewrite, passes, roots)], 1)
    try:
        outcome()
    except Exception:  # whatever it was, the published text still compiles
        return False
    return True


def host_arguments(arguments: list[str], only_pass: PreprocessorPass, output: str) -> list[str]:
    (source,) = compiler_args.sources_in(arguments)
    kept = compiler_args.without_preprocessor_flags(compiler_args.without_outputs(arguments))
    kept = compiler_args.split_off(kept, "-x", "-include", "-imacros")[0]
    kept.remove(source)
    return [*kept, "-x", "c++-cpp-output", only_pass.path, "-o", output]


def nvcc_arguments(arguments: list[str], passes: Sequence[PreprocessorPass], output: str) -> list[str]:
    """nvcc runs all its steps itself. Its host compiler answers the preprocessor's steps with our text."""
    kept, (compiler,) = compiler_args.split_off(compiler_args.without_outputs(arguments), "-ccbin")
    folder = os.path.dirname(passes[0].path)
    for each in passes:
        os.rename(each.path, lean_preprocessor.prepared_path(folder, each.argv[1:]))
    stand_in = os.path.join(folder, os.path.basename(compiler))
    argv = [sys.executable, "-BESs", lean_preprocessor.__file__, folder, compiler]
    with open(stand_in, "w", errors="surrogateescape") as script:
        script.write(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    os.chmod(stand_in, 0o755)
    return ["-ccbin", stand_in, *kept, "-o", output]
