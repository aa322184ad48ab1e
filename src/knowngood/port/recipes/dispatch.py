"""A tensor's `.type()` as the first argument of an AT_DISPATCH macro."""

import re
from collections.abc import Iterator

from knowngood.diagnose import names
from knowngood.port.attempt import Attempt
from knowngood.port.steps import Step

_MACRO = r"\b\w*DISPATCH\w*\s*\("


def propose(attempt: Attempt) -> Iterator[Step]:
    for error in attempt.errors:
        finding = names.explain_name(error.text)
        if not finding or names.unknown_name(error.text) != names.TYPE_IN_DISPATCH:
            continue
        edits = []
        for native, macro in attempt.sites(error, _MACRO):
            for start, end in native.arguments(macro.end() - 1)[:-1]:  # the last is the body
                if call := re.compile(r"(?:\.|->)\s*(type)\s*\(\s*\)[\s\\]*$").search(native.code, start, end):
                    edits.append(native.replace(call.span(1), "scalar_type"))
        if edits:
            yield Step(finding.cause, f"{finding.message}; .scalar_type() names the same type", edits)
