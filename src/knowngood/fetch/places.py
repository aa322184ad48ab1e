"""The places where a project's wheels lie: the default index, other indexes, and pages or folders of links."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from knowngood.config.schema import default_of, unless_off
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import index, settings
from knowngood.fetch.index import ForbiddenError, IndexFile
from knowngood.fetch.torch_index import is_default_build
from knowngood.versions import TorchVersion


def local_path(address: str) -> Path | None:
    parts = urlsplit(address)
    if parts.scheme in ("http", "https"):
        return None
    return Path(url2pathname(parts.path) if parts.scheme == "file" else address).expanduser().resolve()


@dataclass(frozen=True)
class Places:
    """Those of the command line. pip's and uv's settings add theirs."""

    extra_indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    torch_index: str | None = None  # has the builds of torchvision, xformers and others for one CUDA

    def __post_init__(self) -> None:
        for address in self.find_links:
            if (path := local_path(address)) and not path.exists():
                raise UsageError(f"--find-links {address}: no such file or folder", "give a folder, a page or a URL")
        if wrong := next(filter(local_path, self.extra_indexes), None):
            raise UsageError(f"--extra-index-url {wrong}: this is no http or https address", "try --find-links")

    def __bool__(self) -> bool:
        return bool(self.extra_indexes or self.find_links)

    def beside(self, torch: TorchVersion | None) -> Self:
        """With the index that this torch came from, where that is PyTorch's own."""
        root = unless_off(default_of("torch_index"))
        if not (root and torch and torch.is_official_release) or is_default_build(torch):
            return self
        return replace(self, torch_index=f"{root.rstrip('/')}/{torch.build}")

    def wheels_of(self, project: str) -> list[IndexFile]:
        """Oldest first. No other project is asked about."""
        files = list(index.list_files(project))
        for address in dict.fromkeys([*self.extra_indexes, *settings.extra_indexes()]):
            with contextlib.suppress(ForbiddenError):
                files += [] if local_path(address) else index.list_files(project, address)
        with contextlib.suppress(UnavailableError):  # the user did not ask for it, and may be unable to reach it
            files += index.list_files(project, self.torch_index) if self.torch_index else []
        for address in dict.fromkeys([*self.find_links, *settings.find_links()]):
            files += _linked_files(address)
        wheels = (file for file in files if _is_a_wheel_of(project, file) and not file.yanked)
        return sorted(wheels, key=lambda file: file.version)


def _is_a_wheel_of(project: str, file: IndexFile) -> bool:
    try:
        return parse_wheel_filename(file.filename)[0] == canonicalize_name(project)
    except InvalidWheelFilename:
        return False


def _linked_files(address: str) -> tuple[IndexFile, ...]:
    from pypi_simple import DistributionPackage, Link, RepositoryPage

    from knowngood.fetch import http

    path = local_path(address)
    if not path:
        links = RepositoryPage.from_html(*http.page_at(address)).links
    elif path.is_file() and path.suffix != ".whl":
        links = RepositoryPage.from_html(path.read_bytes(), path.as_uri()).links
    else:
        links = [Link("", wheel.as_uri(), {}) for wheel in ([path] if path.is_file() else path.glob("*.whl"))]
    # On such a page a link's text can be anything, so the file's name comes from its address.
    named = (Link(Path(url2pathname(urlsplit(link.url).path)).name, link.url, link.attrs) for link in links)
    return index.files_among(map(DistributionPackage.from_link, named), address)
