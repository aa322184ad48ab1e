"""The files that a Python package index lists for a project."""

import functools
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import parse_wheel_filename
from packaging.version import InvalidVersion, Version

from knowngood.errors import UnavailableError
from knowngood.fetch import settings
from knowngood.model import Package
from knowngood.platforms import PLATFORM
from knowngood.versions import numbers

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage


class ForbiddenError(UnavailableError):
    """The index refused a page. PyTorch's answers so for one that it lacks."""


@dataclass(frozen=True)
class IndexFile:
    filename: str
    version: Version
    url: str
    sha256: str | None
    size: int | None
    yanked: bool
    index: str
    requires_python: str | None = None
    has_metadata: bool = False  # in a file of its own, at its address with .metadata added

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def pythons(self) -> list[str]:
        """The CPython versions that this wheel was built for on our platform; `any` for all of them."""
        if not self.is_wheel:
            return []
        found = set()
        for tag in parse_wheel_filename(self.filename)[3]:
            on_platform = re.fullmatch(rf"(many)?linux\w*_{PLATFORM.machine}", tag.platform)
            if tag.platform == "any" or (on_platform and tag.abi in ("none", "abi3") and tag.interpreter[:2] == "py"):
                found.add("any")
            elif on_platform and not tag.abi.endswith("t") and (match := re.fullmatch(r"cp(\d)(\d+)", tag.interpreter)):
                found.add(".".join(match.groups()))
        return sorted(found)

    def suits(self, python: str) -> bool:
        """Whether this is a wheel for that version of CPython on our platform."""
        if "-abi3-" in self.filename:
            return any(numbers(oldest) <= numbers(python) for oldest in self.pythons)
        return bool({python, "any"} & {*self.pythons})

    def locked(self, name: str) -> Package:
        """With an empty hash where the index lists none."""
        return Package(
            name=name, version=str(self.version), file=self.filename, sha256=self.sha256 or "", size=self.size
        )

    def hash(self) -> str:
        """Its sha256, by a download where the index lists none."""
        from knowngood.fetch.http import download

        with tempfile.TemporaryDirectory() as folder:
            return self.sha256 or download(self.url, Path(folder, self.filename), None)


def list_files(project: str, index: str | None = None) -> tuple[IndexFile, ...]:
    """Oldest first. An index that lacks the project lists nothing."""
    return _list_files(project, index or settings.default_index())


def find_file(project: str, filename: str, index: str | None = None) -> IndexFile:
    for file in list_files(project, index):
        if file.filename == filename:
            return file
    raise UnavailableError(f"the index no longer lists {filename}", "refresh the lock with --update")


@functools.cache
def _list_files(project: str, index: str) -> tuple[IndexFile, ...]:
    import pypi_simple
    import requests

    from knowngood.fetch import http

    try:
        with pypi_simple.PyPISimple(index, session=http.session()) as client:
            page = client.get_project_page(project, timeout=http.TIMEOUT)
    except pypi_simple.NoSuchProjectError:
        return ()
    except (requests.RequestException, ValueError) as error:
        failure = http.unreachable(f"the list of {project} releases at {index}", error)
        if isinstance(error, requests.HTTPError) and error.response.status_code == HTTPStatus.FORBIDDEN:
            raise ForbiddenError(failure.message, failure.fix) from None
        raise failure from None
    return files_among(page.packages, index)


def files_among(packages: Iterable["DistributionPackage"], index: str) -> tuple[IndexFile, ...]:
    files = []
    for package in packages:
        try:
            version = Version(package.version or "")
        except InvalidVersion:
            continue
        if Path(package.filename).name == package.filename:
            sha256 = package.digests.get("sha256")
            size, yanked = package.size, package.is_yanked
            file = IndexFile(package.filename, version, package.url, sha256, size, yanked, index)
            files.append(
                replace(file, requires_python=package.requires_python, has_metadata=bool(package.has_metadata))
            )
    return tuple(sorted(files, key=lambda file: (file.version, file.filename)))
