"""Typed access to wheel_sources.toml, or to the file that KNOWNGOOD_WHEEL_SOURCES names in its place."""

import functools
import os
import string
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from packaging.utils import canonicalize_name

from knowngood.addresses import secrets_in
from knowngood.errors import UsageError
from knowngood.redaction import hide_everywhere
from knowngood.text import decode

VARIABLE = "KNOWNGOOD_WHEEL_SOURCES"
FIELDS = ("version", "torch", "torch_minor", "torch_digits", "cuda", "cuda_major", "abi", "python", "machine")
_OUR_TABLE = Path(__file__).with_suffix(".toml")
_KINDS = ("index", "links", "file")
_KEYS = ("name", "party", "packages", "source", *_KINDS)


@dataclass(frozen=True)
class WheelSource:
    name: str
    party: Literal["publisher", "third-party"]
    kind: str  # one of `_KINDS`
    addresses: Sequence[str]  # with fields to fill in
    packages: Sequence[str]  # empty where it may have any


def wheel_sources() -> tuple[WheelSource, ...]:
    chosen = os.environ.get(VARIABLE)
    if chosen and chosen.lower() == "none":
        return ()
    return _read(Path(chosen).expanduser() if chosen else _OUR_TABLE)


def sources_to_name() -> tuple[WheelSource, ...]:
    """A user may reach these also where we were told not to ask them."""
    return wheel_sources() or _read(_OUR_TABLE)


@functools.cache
def _read(path: Path) -> tuple[WheelSource, ...]:
    try:
        tables = tomllib.loads(decode(path.read_bytes()))
        rows = tables.pop("source", [])
        if tables or not isinstance(rows, list):
            raise ValueError("it must hold only [[source]] tables")
        return tuple(map(_source_of, rows))
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"{VARIABLE}: {path} can't be used: {reason}", "docs/install.md describes it") from None


def _source_of(row: Any) -> WheelSource:
    if not isinstance(row, dict) or not isinstance(row.get("name"), str):
        raise ValueError("each source needs a `name`")
    name = row["name"]
    if unknown := row.keys() - set(_KEYS):
        raise ValueError(f"{name} has the unknown key `{min(unknown)}`")
    if row.get("party") not in ("publisher", "third-party"):
        raise ValueError(f"the `party` of {name} must be publisher or third-party")
    kinds = [kind for kind in _KINDS if kind in row]
    if len(kinds) != 1:
        raise ValueError(f"{name} needs exactly one of {', '.join(_KINDS)}")
    addresses, packages = _texts(row, kinds[0]), _texts(row, "packages")
    if row["party"] == "publisher" and not packages:
        raise ValueError(f"{name} must list the `packages` that it publishes")
    for address in addresses:
        hide_everywhere(secrets_in(address))
        fields = {field for _, field, _, _ in string.Formatter().parse(address) if field is not None}
        if unknown := fields - set(FIELDS):
            raise ValueError(f"the address of {name} has the unknown field {{{min(unknown)}}}")
    return WheelSource(name, row["party"], kinds[0], addresses, tuple(map(canonicalize_name, packages)))


def _texts(row: dict[str, Any], key: str) -> tuple[str, ...]:
    value = row.get(key, [])
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"`{key}` of {row['name']} must be a string, or a list of them")
    return tuple(texts)
