"""What a user asks for, in pip's words: on the command line, and in requirements files."""

import argparse
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import parse_qs, unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from knowngood.addresses import secrets_in
from knowngood.errors import UsageError
from knowngood.fetch.places import local_path
from knowngood.redaction import hide_everywhere
from knowngood.requirements import name_of, parse_requirement
from knowngood.text import decode

ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_EXTRAS = re.compile(r"(.+?)\[([\w.,\s-]*)\]")
_ADDRESS = re.compile(r"(git\+[\w+]+|https?|file):", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """A wheel, an sdist, a folder or a repository."""

    address: str
    extras: frozenset[str] = frozenset()
    is_editable: bool = False
    name: str | None = None  # where the user wrote NAME @ ADDRESS
    marker: str = ""
    hashes: tuple[str, ...] = ()

    @property
    def fragment(self) -> dict[str, str]:
        return {key: values[0] for key, values in parse_qs(self.address.partition("#")[2]).items()}

    @property
    def pin(self) -> Requirement | None:
        """A wheel's name says its release."""
        filename = unquote(re.split("[#?]", self.address)[0].rpartition("/")[2])
        try:
            name, version, _, _ = parse_wheel_filename(filename)
        except InvalidWheelFilename:
            return None
        return Requirement(f"{name}=={version}" + (f"; {self.marker}" if self.marker else ""))


@dataclass
class Wishes:
    requirements: list[Requirement] = field(default_factory=list)
    locations: list[Location] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    hashes: dict[str, list[str]] = field(default_factory=dict)
    index: str | None = None
    extra_indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    no_index: bool = False
    upgrades: bool = False
    ignored_options: list[str] = field(default_factory=list)

    def add(self, text: str, is_editable: bool = False) -> None:
        """One requirement, path or address."""
        text = text.strip()
        place, _, marker = re.sub(r"\s*;\s+|\s+;", "; ", text, count=1).partition("; ")
        extras: frozenset[str] = frozenset()
        if (with_extras := _EXTRAS.fullmatch(place)) and not os.path.exists(place):
            place, extras = with_extras[1], frozenset(re.findall(r"[\w.-]+", with_extras[2]))
        if _ADDRESS.match(place):
            self._add_location(Location(place, extras, is_editable, marker=marker))
        elif is_editable or _looks_like_a_path(place):
            path = Path(place).expanduser()
            if not path.exists():
                raise UsageError(f"{place}: no such file or folder")
            self._add_location(Location(os.path.abspath(path), extras, is_editable, marker=marker))
        else:
            self.add_requirement(_requirement(text))

    def add_requirement(self, requirement: Requirement) -> None:
        if not requirement.url:
            self.requirements.append(requirement)
            return
        extras, marker = frozenset(requirement.extras), str(requirement.marker or "")
        self._add_location(Location(requirement.url, extras, name=name_of(requirement), marker=marker))

    def _add_location(self, location: Location) -> None:
        hide_everywhere(secrets_in(location.address.removeprefix("git+"), location.address.startswith("git+")))
        if location.marker:
            _requirement(f"any; {location.marker}")
        self.locations.append(location)

    def read_file(self, path: Path, as_constraints: bool = False, readers: tuple[Path, ...] = ()) -> None:
        if path.resolve() in readers:
            raise UsageError(f"{path} includes itself")
        try:
            text = decode(path.read_bytes())
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}", "-r takes a requirements file") from None
        for number, line in _logical_lines(text):
            try:
                self._read_line(line, path, as_constraints, (*readers, path.resolve()))
            except UsageError as error:
                raise UsageError(f"{path}, line {number}: {error.message}", error.fix) from None

    def _read_line(self, line: str, path: Path, as_constraints: bool, readers: tuple[Path, ...]) -> None:
        wanted, *rest = re.split(r"(?:^|\s)(?=--?[a-zA-Z])", line, maxsplit=1)
        options, unknown = _parse_options(rest[0] if rest else "")
        self.ignored_options += [word.partition("=")[0] for word in unknown if word.startswith("-")]
        locations_before = len(self.locations)
        if wanted and as_constraints:
            self.constraints.append(_requirement(wanted))
        elif wanted:
            self.add(wanted)
        digests = tuple(digest.removeprefix("sha256:") for digest in options.hash)
        if len(self.locations) > locations_before:  # its name is not known yet
            self.locations[-1] = replace(self.locations[-1], hashes=digests)
        elif digests and wanted:
            self.hashes.setdefault(name_of(_requirement(wanted)), []).extend(digests)
        if options.editable:
            self.add(options.editable, is_editable=True)
        for nested in options.requirement:
            self.read_file(path.parent / nested, as_constraints, readers)
        for nested in options.constraint:
            self.read_file(path.parent / nested, True, readers)
        self.index = options.index_url or self.index
        self.extra_indexes += options.extra_index_url
        self.no_index |= options.no_index
        for address in options.find_links:
            beside_the_file = path.parent / address
            self.find_links.append(
                str(beside_the_file) if local_path(address) and beside_the_file.exists() else address
            )


def _looks_like_a_path(text: str) -> bool:
    """As for pip, a bare name is a package even where a folder has that name."""
    if " @" in text or re.match(r"[\w.\[\],-]+@\w+[+:]", text):
        return False
    return "/" in text or text.startswith((".", "~")) or text.lower().endswith(ARCHIVES)


def _requirement(text: str) -> Requirement:
    try:
        return parse_requirement(text)
    except InvalidRequirement:
        fix = "write it as pip takes it: NAME, NAME==1.2, a wheel, ./folder or git+URL"
        raise UsageError(f"`{text[:200]}` is not a requirement", fix) from None


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, with continued lines joined, and with each ${VARIABLE} that is set filled in."""
    pending, start = "", 1
    for number, line in enumerate([*text.splitlines(), ""], 1):
        if not pending:
            start = number
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        pending += line.removesuffix("\\")
        if line.endswith("\\"):
            continue
        if pending.strip():
            yield start, re.sub(r"\$\{([A-Z0-9_]+)\}", _value_of, pending.strip())
        pending = ""


def _value_of(reference: re.Match[str]) -> str:
    return os.environ.get(reference[1], reference[0])


class _OptionParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def _parse_options(text: str) -> tuple[argparse.Namespace, list[str]]:
    parser = _OptionParser(add_help=False, allow_abbrev=False)
    for names in (("-r", "--requirement"), ("-c", "--constraint"), ("-f", "--find-links")):
        parser.add_argument(*names, action="append", default=[])
    for name in ("--extra-index-url", "--hash"):
        parser.add_argument(name, action="append", default=[])
    parser.add_argument("-e", "--editable")
    parser.add_argument("-i", "--index-url")
    parser.add_argument("--no-index", action="store_true")
    try:
        return parser.parse_known_args(shlex.split(text))
    except ValueError as error:
        raise UsageError(str(error).lower()) from None
