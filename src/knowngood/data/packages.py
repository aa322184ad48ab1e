"""Typed access to packages.toml."""

import functools
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from knowngood.versions import numbers

# Only a part of their package that few use opens these, and the package's import does not.
OPTIONAL_LIBRARIES = ("open3d_torch_ops.so", "open3d_tf_ops.so")


@dataclass(frozen=True)
class KnownPackage:
    name: str
    modules: Sequence[str] = ()
    imports: Sequence[str] = ()
    switches: str = ""
    repository: str | None = None
    wheels: Literal["pinned", "unpinned"] | None = None
    compares_cuda: Literal["major", "minor"] | None = None
    compares_major_since: str | None = None
    releases: Mapping[str, str] = field(default_factory=dict)
    made_for: Mapping[str, str] = field(default_factory=dict)
    renamed_to: str | None = None
    renamed_since: str | None = None
    runs_from: str | None = None
    pinned_by_torch: bool = False
    part_of: str | None = None
    needs: Sequence[str] = ()
    is_listed: bool = True  # else its name is only a guess from a folder's

    def torch_for(self, version: str) -> str | None:
        """A specifier for the torch that this release needs, though its metadata does not require it."""
        return self.made_for.get(".".join(version.split(".")[:2]))

    def undeclared_needs(self, version: str) -> list[str]:
        """Requirements on the packages without which this release is of no use, and which it does not declare."""
        whole = [f"{self.part_of}=={version.partition('+')[0]}"] if self.part_of else []
        return [*whole, *self.needs]

    def name_for(self, version: str) -> str:
        """The name under which this release is published."""
        if self.renamed_to and self.renamed_since and numbers(version) >= numbers(self.renamed_since):
            return self.renamed_to
        return self.name


@functools.cache
def _table() -> dict[str, KnownPackage]:
    rows = tomllib.loads(Path(__file__).with_name("packages.toml").read_text())
    return {name: KnownPackage(name, **row) for name, row in rows.items()}


@functools.cache
def _spellings() -> re.Pattern[str]:
    """One pattern for all names and modules, since a log's every word is tried. Group `rowN` is the table's row N."""
    groups = []
    for row, package in enumerate(_table().values()):
        spellings = [package.name.replace("-", "[-_]"), *package.modules]
        groups.append(f"(?P<row{row}>{'|'.join(spellings)})")
    return re.compile("|".join(groups), re.IGNORECASE)


def listed(name: str) -> KnownPackage | None:
    """The package that has this name, or a module of this name."""
    match = _spellings().fullmatch(name)
    if not match:
        return None
    row = int(str(match.lastgroup).removeprefix("row"))
    return list(_table().values())[row]


def named(name: str) -> KnownPackage:
    """The package with exactly this normalized name. One that the table lacks gets the defaults."""
    return _table().get(name) or KnownPackage(name)


def switches_read_by(setup: str) -> dict[str, str]:
    """The table's switches that this setup.py reads, with their values. They hold for a package's forks too."""
    switches = {}
    for package in _table().values():
        for assignment in package.switches.split():
            name, _, value = assignment.partition("=")
            if re.search(rf"""["']{name}["']""", setup):
                switches[name] = value
    return switches
