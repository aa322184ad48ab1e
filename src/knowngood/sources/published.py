"""Sources that are fetched: a commit of a repository, or a release on the package index."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from email.parser import HeaderParser
from pathlib import Path

from packaging.requirements import Requirement

from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import archives, http, index, sdists
from knowngood.fetch.git import Repository
from knowngood.fetch.places import local_path
from knowngood.files import cache_root, digest_of, file_sha256, passes_a_link, walk_files, write_atomically
from knowngood.model import Package, Source
from knowngood.requirements import allows
from knowngood.sources.snapshot import Snapshot

_REPOSITORY = re.compile(r"https://(github\.com|gitlab\.com|codeberg\.org)/[\w.-]+/[\w.-]+|https?://\S+\.git\b")


def _fetched_once(key: str, fill: Callable[[Path], Path], may_download: bool) -> Path:
    """A source in the cache. If it is missing, `fill` makes it in a scratch folder, and returns where it lies there."""
    path = cache_root() / "sources" / key
    if not path.is_dir():
        if not may_download:
            raise UnavailableError("it is not in the cache")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
            filled = fill(Path(scratch))
            try:
                filled.rename(path)
            except OSError:
                if not path.is_dir():  # else another run was first
                    raise
    return path


def fetch_commit(repository: Repository, commit: str, may_download: bool) -> Path:
    def fill(scratch: Path) -> Path:
        repository.export(commit, scratch / "tree")
        for path in walk_files(scratch / "tree"):  # a commit has no times, and those of the export are chance
            os.utime(path, (0, 0))
        return scratch / "tree"

    return _fetched_once(commit, fill, may_download)


def pin_release(wanted: str, kind: str) -> Package:
    """The sdist or a wheel of the newest release that fits a requirement."""
    requirement = Requirement(wanted)
    files = [file for file in index.list_files(requirement.name) if not file.yanked]
    if kind == "wheel":
        files = [file for file in files if file.pythons]
    else:
        files = [file for file in files if not file.is_wheel]
    allowed = {file.version for file in files if allows(requirement.specifier, file.version)}
    finals = {version for version in allowed if not version.is_prerelease}
    if finals and not requirement.specifier.prereleases:  # as pip does: a pre-release only if asked for, or if need be
        allowed = finals
    if not allowed:
        versions = list(dict.fromkeys(str(file.version) for file in files))
        fix = f"it has {', '.join(versions[-8:])}" if versions else "check the name and `kind`"
        raise UsageError(f"the index has no {kind} of {wanted}", fix)
    newest = max(allowed)
    file = next(file for file in files if file.version == newest)
    return file.locked(requirement.name).but(sha256=file.hash())  # planning reads the source in any case


def fetch_release(package: Package, may_download: bool) -> Path:
    return _fetch_archive(package, lambda: index.find_file(package.name, package.file), may_download)


def repositories_of(sdist: Snapshot) -> list[str]:
    """Those that its metadata names."""
    headers = HeaderParser().parsestr(sdist.text("PKG-INFO"))
    links = [*headers.get_all("Home-page", []), *headers.get_all("Project-URL", [])]
    return list(dict.fromkeys(match[0] for match in map(_REPOSITORY.search, links) if match))


def sdist_snapshot(package: Package) -> Snapshot:
    """The sdist of a dependency, which may come from an extra index."""
    root = _fetch_archive(package, lambda: sdists.find_locked(package), may_download=True)
    return snapshot_of_tree(root, Source(name=f"{package.name} {package.version}", fingerprint=package.sha256[:32]))


def fetch_sdist(url: str, filename: str, sha256: str | None) -> tuple[Path, str]:
    """An sdist on the web or on this machine, unpacked in the cache. Also returns its sha256."""
    if sha256 and (cache_root() / "sources" / sha256).is_dir():
        return cache_root() / "sources" / sha256, sha256
    with tempfile.TemporaryDirectory() as folder:
        archive = local_path(url) or Path(folder, filename)
        digest = file_sha256(archive) if local_path(url) else http.download(url, archive, sha256)
        if sha256 and digest != sha256:
            raise UsageError(f"{filename} does not have the sha256 that is listed for it")
        return _fetched_once(digest, lambda scratch: _unpacked(archive, scratch), may_download=True), digest


def snapshot_of_tree(root: Path, info: Source) -> Snapshot:
    files = []
    for path in root.rglob("*"):
        if path.is_symlink() or path.is_file():
            files.append(str(path.relative_to(root)))
    return Snapshot(root, tuple(sorted(files)), ".", info)


def _fetch_archive(package: Package, find: Callable[[], index.IndexFile], may_download: bool) -> Path:
    def fill(scratch: Path) -> Path:
        http.download(find().url, scratch / package.file, package.sha256)
        return _unpacked(scratch / package.file, scratch)

    return _fetched_once(package.sha256, fill, may_download)


def _unpacked(archive: Path, scratch: Path) -> Path:
    tree = scratch / "tree"
    archives.unpack(archive, tree)
    entries = list(tree.iterdir())
    if len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink():
        return entries[0]  # an sdist has everything in one folder
    return tree


def with_file(root: Path, name: str, content: bytes) -> Path:
    """A copy of a fetched source with one more file. Its other files are hard links."""

    def fill(scratch: Path) -> Path:
        tree = scratch.resolve() / "tree"
        shutil.copytree(root, tree, symlinks=True, copy_function=os.link)
        if passes_a_link(tree / name):
            raise UsageError(f"{name} can't be added to the source, which has a link in that place", "rename it")
        write_atomically(tree / name, content)
        return tree

    return _fetched_once(digest_of(root.name, name, hashlib.sha256(content).hexdigest()), fill, may_download=True)
