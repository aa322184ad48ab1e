"""The files that a Python package index lists for a project."""

import functools
import json
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from knowngood.errors import UnavailableError
from knowngood.fetch import settings
from knowngood.fetch.refusals import ForbiddenError
from knowngood.model import Package
from knowngood.platforms import judged
from knowngood.versions import numbers

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

__all__ = ["ForbiddenError", "IndexFile", "files_among", "find_file", "list_files", "list_files_if_present"]

_JSON_PAGE = "application/vnd.pypi.simple.v1+json"
_HTML_PAGES = ("application/vnd.pypi.simple.v1+html", "text/html")


@dataclass(frozen=True)
class IndexFile:
    filename: str
    version: Version
    url: str  # without a login; `http` adds that to each request
    sha256: str | None
    size: int | None
    yanked: bool
    index: str = field(repr=False)  # as the user gave it, so it may hold a login
    requires_python: str | None = None
    has_metadata: bool = False  # in a file of its own, at its address with .metadata added
    metadata_sha256: str | None = None

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def pythons(self) -> list[str]:
        """The CPython versions that this wheel was built for on our platform; `any` for all of them."""
        if not self.is_wheel:
            return []
        _name, _version, _build, tags = parse_wheel_filename(self.filename)
        return sorted(set(filter(None, map(_python_of, tags))))

    def suits(self, python: str) -> bool:
        """Whether this is a wheel for that version of CPython on our platform."""
        if "-abi3-" in self.filename:
            return any(numbers(oldest) <= numbers(python) for oldest in self.pythons)
        return python in self.pythons or "any" in self.pythons

    def locked(self, name: str) -> Package:
        """Its entry for the lock, with an empty hash where the index lists none."""
        return Package(
            name=name, version=str(self.version), file=self.filename, sha256=self.sha256 or "", size=self.size
        )

    def hash(self) -> str:
        """Its sha256. The file is downloaded where the index lists none."""
        from knowngood.fetch.http import download

        with tempfile.TemporaryDirectory() as folder:
            return self.sha256 or download(self.url, Path(folder, self.filename), None)


def _python_of(tag: Tag) -> str | None:
    if tag.platform == "any":
        return "any"
    if not re.fullmatch(rf"(many)?linux\w*_{judged().machine}", tag.platform):
        return None
    if tag.interpreter.startswith("py") and tag.abi in ("none", "abi3"):
        return "any"
    cpython = re.fullmatch(r"cp(\d)(\d+)", tag.interpreter)
    is_free_threaded = tag.abi.endswith("t")
    if cpython and not is_free_threaded:
        return f"{cpython[1]}.{cpython[2]}"
    return None


def list_files(project: str, index: str | None = None) -> tuple[IndexFile, ...]:
    """Oldest first. An index that lacks the project lists nothing, and one that refuses raises ForbiddenError."""
    return _list_files(project, index or settings.default_index())


def list_files_if_present(project: str, index: str) -> tuple[IndexFile, ...]:
    """For an index that may answer 403 for a page that it lacks, as PyTorch's does. A 401 still raises."""
    try:
        return list_files(project, index)
    except ForbiddenError as refusal:
        if refusal.may_be_absent:
            return ()
        raise


def find_file(project: str, filename: str, index: str | None = None) -> IndexFile:
    for file in list_files(project, index):
        if file.filename == filename:
            return file
    raise UnavailableError(f"the index no longer lists {filename}", "refresh the lock with --update")


@functools.cache
def _list_files(project: str, index: str) -> tuple[IndexFile, ...]:
    import pypi_simple

    from knowngood.fetch import http

    what = f"the list of {project} releases at {index}"
    url = f"{index.rstrip('/')}/{canonicalize_name(project)}/"
    try:
        # pypi_simple's own client would read a page of any size.
        with http.get(url, what, {"Accept": pypi_simple.ACCEPT_ANY}) as reply:
            content = http.read_body(reply, what)
        packages = _parse_page(project, content, reply.headers.get("Content-Type", "text/html"), reply.url)
    except http.NotFoundError:
        return ()
    except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise http.unreachable(what, error) from None
    return files_among(packages, index)


def _parse_page(project: str, content: bytes, content_type: str, url: str) -> list["DistributionPackage"]:
    from pypi_simple import ProjectPage

    kind = content_type.partition(";")[0].strip().lower()
    if kind == _JSON_PAGE:
        return ProjectPage.from_json_data(json.loads(content), url).packages
    if kind in _HTML_PAGES:
        return ProjectPage.from_html(project, content, url).packages
    raise ValueError(f"the answer is {kind}, and no page of an index")


def files_among(packages: Iterable["DistributionPackage"], index: str) -> tuple[IndexFile, ...]:
    """Oldest first. Links that installers would skip are left out."""
    files = []
    for package in packages:
        try:
            files.append(_index_file(package, index))
        except ValueError:
            continue
    return tuple(sorted(files, key=lambda file: (file.version, file.filename)))


def _index_file(package: "DistributionPackage", index: str) -> IndexFile:
    """Raises ValueError where the name, the version or the address is malformed."""
    from knowngood.fetch import http

    if Path(package.filename).name != package.filename:  # the name becomes a path on this machine
        raise ValueError(f"{package.filename} is no file's name")
    if package.filename.endswith(".whl"):
        parse_wheel_filename(package.filename)
    metadata_digests = package.metadata_digests or {}
    return IndexFile(
        filename=package.filename,
        version=Version(package.version or ""),
        url=http.set_login_aside(package.url, index),
        sha256=package.digests.get("sha256"),
        size=package.size,
        yanked=package.is_yanked,
        index=index,
        requires_python=package.requires_python,
        has_metadata=bool(package.has_metadata),
        metadata_sha256=metadata_digests.get("sha256"),
    )
