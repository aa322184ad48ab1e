"""Typed access to system_packages.toml."""

import functools
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path


@functools.cache
def _table() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads(Path(__file__).with_name("system_packages.toml").read_text())


def _package_with(kind: str, name: str) -> str | None:
    for package, row in _table().items():
        if any(fnmatchcase(name, pattern) for pattern in row.get(kind, [])):
            return package
    return None


def with_header(path: str) -> str | None:
    return _package_with("headers", path)


def with_library(name: str) -> str | None:
    """The conda package of a library. `name` is spelled as after the linker's -l."""
    return _package_with("libraries", name)


def with_soname(soname: str) -> str | None:
    return _package_with("sonames", soname)
