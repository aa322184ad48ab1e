"""Making a build go on past its first failure, so that one run shows every error. It still fails in the end."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from typing import Any, Callable, Iterable


def run_all(steps: Iterable[Callable[[], Any]]) -> list[Any]:
    """Run every step, and return their results. If any failed, raise the first error at the end."""
    results, errors = [], []
    for step in steps:
        try:
            results.append(step())
        except Exception as error:
            errors.append(error)
    for later in errors[1:]:
        print(f"{type(later).__name__}: {later}", file=sys.stderr)
    if errors:
        raise errors[0]
    return results


def in_ninja(shims: str) -> None:
    """Put a ninja with `-k 0` first on PATH: torch and CMake start it themselves, and it reads no variable for that."""
    real, shim = shutil.which("ninja"), os.path.join(shims, "ninja")
    if real and real != shim:
        with open(shim, "w") as script:
            script.write(f'#!/bin/sh\nexec {shlex.quote(real)} -k 0 "$@"\n')
        os.chmod(shim, 0o755)
