"""Sizes as people write them, and the one that the cache may have."""

import os
import re

from knowngood.errors import UsageError

LIMIT_VARIABLE = "KNOWNGOOD_CACHE_LIMIT"


def byte_size(text: str, origin: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])(i?)B?", text, re.IGNORECASE)
    if not match:
        raise UsageError(f"{origin}: {text!r} is not a size", "write it as 20GB or 500MB")
    number, unit, binary = match.groups()
    base = 1024 if binary else 1000
    power = {"M": 2, "G": 3, "T": 4}[unit.upper()]
    return int(float(number) * base**power)


def limit_from_environment() -> int | None:
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    return byte_size(text, LIMIT_VARIABLE) if text else None
