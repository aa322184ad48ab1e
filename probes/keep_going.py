"""Making a build go on past its first failure, so that one run shows every error. It still fails in the end.

The exception is a C++ standard that the headers refuse. Raising it compiles every file anew, so going on is wasted.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from typing import Any, Callable, Iterable

NINJA_RUN = "KNOWNGOOD_NINJA_RUN"
# In words, or by the first names of C++20 that c10's headers use.
_REFUSES_THE_STANDARD = re.compile(rb"# *error .*C\+\+\d\d\b|/include/c10/\S+ error: .*\b(bit_width|strong_ordering)\b")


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
            script.write(f'#!/bin/sh\nexport {NINJA_RUN}=$$-$(date +%s%N)\nexec {shlex.quote(real)} -k 0 "$@"\n')
        os.chmod(shim, 0o755)


def _given_up_mark(records: str) -> str | None:
    """One for each run of ninja. Any failed step fails that run, so leaving its other steps out changes no verdict."""
    run = os.environ.get(NINJA_RUN)
    return os.path.join(records, f"{run}.given-up") if run else None


def give_up_if_the_standard_is_refused(errors: bytes, records: str) -> None:
    mark = _given_up_mark(records)
    if mark and _REFUSES_THE_STANDARD.search(errors):
        open(mark, "w").close()


def has_given_up(records: str) -> bool:
    mark = _given_up_mark(records)
    return bool(mark and os.path.exists(mark))
