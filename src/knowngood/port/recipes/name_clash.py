"""A function of the project's whose name a newer C++ standard has taken."""

import os
import re
from collections.abc import Iterator

from knowngood.causes import Cause
from knowngood.port.attempt import Attempt
from knowngood.port.steps import Step


def propose(attempt: Attempt) -> Iterator[Step]:
    """The project's own is kept, since the standard's may round otherwise."""
    for finding in attempt.findings(Cause.CXX_NAME_CLASH):
        name = finding.message.partition(",")[0].rpartition(" ")[2]
        pointed = {file for error in attempt.errors if name in error.text for file, _ in error.places[:1]}
        definers = (each for each in attempt.natives_with(name) if any(f.has_body for f in each.functions(name)))
        seeing = (_with_includers(attempt, {native.file}) for native in definers)
        files = {file for group in seeing if group & pointed for file in group}
        edits = [
            native.replace(use.span(1), f"own_{name}")
            for native in map(attempt.native, sorted(files))
            for use in re.finditer(rf"(?<![\w.>:])(?:::)?({name})\s*\(", native.code)
        ]
        if edits:
            yield Step(finding.cause, f"C++20 has a {name} too; call the project's own_{name}", edits)


def _with_includers(attempt: Attempt, files: set[str]) -> set[str]:
    """Headers are found by their names alone."""
    names = map(os.path.basename, files)
    includers = {
        native.file
        for name in names
        for native in attempt.natives_with(name)
        if re.search(rf"""include\s*["<]([^">]*/)?{re.escape(name)}[">]""", native.code)
    }
    return files if includers <= files else _with_includers(attempt, files | includers)
