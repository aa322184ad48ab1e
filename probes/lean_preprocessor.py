"""Stands in for nvcc's host compiler: `lean_preprocessor.py FOLDER COMPILER ARGUMENTS...`.

A preprocessor's step whose output lies ready in the folder gets that. Every other step goes to the compiler.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys

import compiler_args


def prepared_path(folder: str, arguments: list[str]) -> str:
    command = "\0".join(compiler_args.without_outputs(arguments))
    return os.path.join(folder, hashlib.sha256(os.fsencode(command)).hexdigest() + ".ii")


def main() -> None:
    folder, compiler, *arguments = sys.argv[1:]
    prepared = prepared_path(folder, arguments)
    if not os.path.exists(prepared):
        os.execv(compiler, [compiler, *arguments])
    shutil.copyfile(prepared, compiler_args.outputs_of(arguments)[0])


if __name__ == "__main__":
    main()
