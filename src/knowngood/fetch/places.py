"""The places where a project's wheels lie: the default index, other indexes, and pages or folders of links."""

import contextlib
import functools
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    canonicalize_name,
    parse_sdist_filename,
    parse_wheel_filename,
)

from knowngood.addresses import without_login
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import index, settings
from knowngood.fetch.index import ForbiddenError, IndexFile
from knowngood.fetch.settings import Indexes

_PACKAGES = (".whl", ".tar.gz", ".zip")


def local_path(address: str) -> Path | None:
    """The file or folder that an address names, or None for one on the web."""
    if address.lower().startswith(("http://", "https://")):
        return None
    path = url2pathname(urlsplit(address).path) if address.startswith("file:") else address
    return Path(path).expanduser().resolve()


@dataclass
class Listing:
    """One project's files, oldest first, with the yanked ones."""

    default: list[IndexFile] = field(default_factory=list)  # on the default index
    elsewhere: list[IndexFile] = field(default_factory=list)  # at the places that the user named
    pytorch: list[IndexFile] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # of the places that may have it, and would not say
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Places:
    """The indexes and links that the command line names. pip's and uv's settings add theirs."""

    extra_indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for address in self.find_links:
            path = local_path(address)
            if path and not path.exists():
                raise UsageError(f"--find-links {address}: no such file or folder", "give a folder, a page or a URL")
        for address in self.extra_indexes:
            if local_path(address):
                raise UsageError(f"--extra-index-url {address}: this is no http or https address", "try --find-links")

    @property
    def given(self) -> Indexes:
        # A printed command must find a folder from anywhere.
        links = [str(local_path(address) or address) for address in self.find_links]
        return Indexes(None, self.extra_indexes, tuple(links))

    @property
    def indexes(self) -> Indexes:
        configured = settings.indexes()
        for address in [*self.extra_indexes, *self.find_links, configured.default or "", *configured.extra]:
            _require_an_address(address)
        links = tuple(filter(_may_exist, configured.links))
        return self.given.followed_by(replace(configured, links=links))


def _require_an_address(address: str) -> None:
    try:
        urlsplit(address)
    except ValueError:
        fix = "write the brackets in its login as %5B and %5D"
        raise UsageError(f"the address of the index {without_login(address)} is not a valid URL", fix) from None


def _may_exist(address: str) -> bool:
    """pip passes over a configured folder that is not there, and uv would stop at it."""
    path = local_path(address)
    return not path or path.exists()


def listing_of(project: str, indexes: Indexes, torch_index: str | None = None, asks_default: bool = True) -> Listing:
    """Asks each place about this one project. `torch_index` has torchvision, xformers and others for one CUDA."""
    listing = Listing()
    if indexes.only_links:
        indexes, asks_default, torch_index = replace(indexes, extra=()), False, None
    if asks_default:
        listing.default = _files_on(settings.default_index(), project, listing)
    for address in indexes.extra:
        if folder := local_path(address):
            listing.elsewhere += _files_in_local_index(folder, project)
        elif address.rstrip("/") != settings.default_index().rstrip("/"):
            listing.elsewhere += _files_on(address, project, listing)
    for address in indexes.links:
        listing.elsewhere += files_at(address, project)
    listing.elsewhere.sort(key=lambda file: file.version)
    if torch_index:
        with contextlib.suppress(UnavailableError):  # the user did not ask for it, and may be unable to reach it
            listing.pytorch = list(index.list_files(project, torch_index))
    return listing


def files_at(address: str, project: str) -> list[IndexFile]:
    """A project's files on a page of links."""
    return [file for file in _linked_files(address) if _is_a_file_of(project, file)]


def _files_on(address: str, project: str, listing: Listing) -> list[IndexFile]:
    try:
        return [file for file in index.list_files(project, address) if _is_a_file_of(project, file)]
    except ForbiddenError as error:
        # PyTorch's index and other buckets answer 403 for a page that they lack, and still show their first page.
        if error.may_be_absent and _shows_its_first_page(address):
            listing.notes.append(f"{without_login(address)} refused the page of {project}, as some do if they lack it")
        else:
            listing.refusals.append(error.message)
        return []


@functools.cache
def _shows_its_first_page(address: str) -> bool:
    import requests

    from knowngood.fetch import http

    try:
        with http.session() as client, client.get(f"{address.rstrip('/')}/", stream=True, timeout=http.TIMEOUT) as page:
            return page.status_code not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    except requests.RequestException:
        return False


def _files_in_local_index(folder: Path, project: str) -> list[IndexFile]:
    page = folder / canonicalize_name(project) / "index.html"
    return list(_linked_files(str(page))) if page.is_file() else []


def _is_a_file_of(project: str, file: IndexFile) -> bool:
    parse = parse_wheel_filename if file.is_wheel else parse_sdist_filename
    try:
        return parse(file.filename)[0] == canonicalize_name(project)
    except (InvalidWheelFilename, InvalidSdistFilename):
        return False


def _linked_files(address: str) -> tuple[IndexFile, ...]:
    """The files of a --find-links address: a page on the web or on disk, one package, or a folder of them."""
    from pypi_simple import DistributionPackage, Link, RepositoryPage

    from knowngood.fetch import http

    path = local_path(address)
    if not path:
        links = RepositoryPage.from_html(*http.page_at(address)).links
    elif not path.is_file():
        links = [Link("", file.as_uri(), {}) for file in path.iterdir() if file.name.endswith(_PACKAGES)]
    elif path.name.endswith(_PACKAGES):
        links = [Link("", path.as_uri(), {})]
    else:
        links = RepositoryPage.from_html(path.read_bytes(), path.as_uri()).links

    def as_package(link: Link) -> DistributionPackage:
        # On such a page a link's text can be anything, so the file's name comes from its address.
        filename = Path(url2pathname(urlsplit(link.url).path)).name
        return DistributionPackage.from_link(Link(filename, link.url, link.attrs))

    return index.files_among(map(as_package, links), address)
