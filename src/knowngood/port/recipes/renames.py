"""A removed name that another can stand in for. Each row of renames.toml is one."""

import functools
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from knowngood.diagnose import names
from knowngood.port.attempt import Attempt
from knowngood.port.steps import Edit, Step


@functools.cache
def rows() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_name("renames.toml").read_text(encoding="utf-8"))["row"])


def propose(attempt: Attempt) -> Iterator[Step]:
    for error in attempt.errors:
        name, finding = names.unknown_name(error.text), names.explain_name(error.text)
        for row in (row for row in rows() if name and finding and re.fullmatch(row["name"], name)):
            edits: list[Edit] = []
            for native, found in attempt.sites(error, row.get("find") or rf"(?<![\w:])(::)?{re.escape(str(name))}\b"):
                if all(edit.file != native.file for edit in edits):
                    edits += native.provide(row.get("needs", []), found.start())
                edits.append(native.replace(found.span(), found.expand(row["put"])))
            if edits and finding:
                why = f"{finding.message}; {row['why']}"
                yield Step(finding.cause, why, edits, may_change_results=row.get("may_change_results", False))
