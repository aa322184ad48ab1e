"""From a folder, a repository, an sdist or a wheel to the packages in it. None of their code is run."""

import os
import re
import tomllib
from dataclasses import replace
from email.parser import HeaderParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from knowngood.addresses import without_login
from knowngood.builds.settings import version_variables
from knowngood.errors import UsageError
from knowngood.fetch import git, wheel_parts
from knowngood.fetch.index import IndexFile
from knowngood.fetch.places import local_path
from knowngood.files import digest_of
from knowngood.install.arguments import ARCHIVES, Location
from knowngood.install.checkouts import copy_checkout, root_for
from knowngood.install.stored_builds import StoredBuilds
from knowngood.model import Source
from knowngood.progress import Progress
from knowngood.resolve.choices import planned_build
from knowngood.resolve.plan import Origin, OriginKind, PlannedPackage, SourcePackage
from knowngood.resolve.publishers import wheel_at
from knowngood.scaffold.jit import survey_loads
from knowngood.scaffold.layout import nested_extensions
from knowngood.sources import published
from knowngood.sources.build_traits import read_traits
from knowngood.sources.declared_requirements import requirements_of_extras
from knowngood.sources.python_script import Script, called_name, is_known
from knowngood.sources.snapshot import NATIVE_SOURCE, Snapshot, fingerprint

UNKNOWN_VERSION = "0"  # until the build tells
_COMPILES_CUDA = re.compile(r"""CUDAExtension|\.cu["']|\bnvcc\b|CUDA_HOME|cuda_path|cuda_toolkit""")


def compiles_cuda(snapshot: Snapshot) -> bool:
    """Whether its build needs a toolkit."""
    traits, setup = read_traits(snapshot), snapshot.text("setup.py")
    if _COMPILES_CUDA.search(setup) and re.search(r"Extension\b|ext_modules", setup):
        return True
    builds_by_cmake = "cmake" in setup.lower() or "setuptools" not in traits.backend
    native_build = snapshot.text("CMakeLists.txt") + snapshot.text("meson.build")
    has_kernels = any(name.endswith(".cu") for name in snapshot.names)
    return builds_by_cmake and has_kernels and "cuda" in native_build.lower()


class Projects:
    """It remembers what a build has told of a source's metadata, so that the next plan is made with that."""

    def __init__(self, scratch: Path, builds: StoredBuilds, progress: Progress) -> None:
        self._scratch, self._builds, self._progress = scratch, builds, progress
        self._copies: dict[Path, Snapshot] = {}
        self._read: dict[object, list[SourcePackage]] = {}
        self._metadata: dict[str, str] = {}  # by a source's identity

    def learn(self, source: SourcePackage, metadata: str) -> SourcePackage:
        self._metadata[source.identity] = metadata
        return self._as_learned(source)

    def has_learned(self, source: SourcePackage) -> bool:
        return source.identity in self._metadata

    def _as_learned(self, source: SourcePackage) -> SourcePackage:
        headers = HeaderParser().parsestr(self._metadata.get(source.identity, ""))
        if not (headers["Name"] and _is_a_version(headers["Version"] or "")):
            return source
        return replace(
            source,
            name=canonicalize_name(headers["Name"]),
            version=str(Version(headers["Version"])),
            requires=headers.get_all("Requires-Dist", []),
            python=headers.get("Requires-Python", ""),
        )

    def has_built(self, sdist: IndexFile) -> bool:
        return bool(sdist.sha256) and self._builds.has_any(str(sdist.sha256))

    def read_sdist(self, name: str, file: IndexFile) -> SourcePackage:
        if file not in self._read:
            self._progress.detail(name, f"reading {file.filename}")
            root, digest = published.fetch_sdist(file.url, file.filename, file.sha256)
            snapshot = published.snapshot_of_tree(root, Source(name=f"{name} {file.version}", fingerprint=digest[:32]))
            source = _described(snapshot, Origin(), digest)
            self._read[file] = [replace(source, name=name, version=str(file.version), sha256=digest)]
        return self._as_learned(self._read[file][0])

    def read_installed(self, name: str, origin: Origin) -> SourcePackage:
        sources = self._sources_at(Location(origin.address, is_editable=origin.is_editable))
        return self._as_learned(replace(sources[0], name=name))

    def packages_at(self, location: Location) -> list[PlannedPackage]:
        if urlsplit(location.address).path.endswith(".whl"):
            return [_wheel_at(location)]
        sources = self._sources_at(location)
        if location.name and len(sources) == 1:
            sources = [replace(sources[0], name=location.name)]
        return [planned_build(self._as_learned(source)) for source in sources]

    def _sources_at(self, location: Location) -> list[SourcePackage]:
        if location not in self._read:
            self._read[location] = self._read_location(location)
        return self._read[location]

    def _read_location(self, location: Location) -> list[SourcePackage]:
        address, subdirectory = location.address.partition("#")[0], location.fragment.get("subdirectory", ".")
        if address.startswith("git+"):
            if location.is_editable:
                self._progress.note(f"{without_login(address)} is installed as a copy; clone it to edit it")
            return self._read_repository(address.removeprefix("git+"), subdirectory)
        path = Path(location.address) if location.address.startswith("/") else local_path(address)
        if path and path.is_dir():
            return self._read_folder((path / subdirectory).resolve(), location.is_editable)
        filename = path.name if path else unquote(urlsplit(address).path).rpartition("/")[2]
        if not filename.lower().endswith(ARCHIVES) or location.is_editable:
            wanted = "a folder" if location.is_editable else "a wheel, an sdist, a folder or git+URL"
            raise UsageError(f"{without_login(address)} is not {wanted}", "for a requirements file, use -r")
        address = path.as_uri() if path else address
        root, digest = published.fetch_sdist(address, filename, location.fragment.get("sha256"))
        snapshot = _in_subfolder(published.snapshot_of_tree(root, Source(name=filename)), subdirectory)
        origin = Origin(OriginKind.FILE, without_login(address))
        return [replace(_described(snapshot, origin, digest_of(digest, snapshot.subdir)), sha256=digest)]

    def _read_repository(self, address: str, subdirectory: str) -> list[SourcePackage]:
        parts = urlsplit(address)
        path, _, ref = parts.path.partition("@")
        url = address.removesuffix(parts.path) + path
        repository = git.Repository(url)
        self._progress.update(without_login(url), "fetching")
        commit = repository.resolve(unquote(ref) or "HEAD")
        root = published.fetch_commit(repository, commit, may_download=True)
        self._progress.finish(without_login(url), "fetched")
        info = Source(name=Path(path).stem, commit=commit)
        snapshot = _in_subfolder(published.snapshot_of_tree(root, info), subdirectory)
        public = url if url.startswith("ssh:") else without_login(url)  # there the login is `git`, and no secret
        sources = []
        for project in self._projects_in(snapshot, public):
            fragment = "" if project.subdir == "." else f"#subdirectory={project.subdir}"
            origin = Origin(OriginKind.REPOSITORY, f"git+{public}@{commit}{fragment}")
            sources.append(
                _described(project, origin, digest_of(commit, project.subdir), repository.version_at(commit))
            )
        return sources

    def _read_folder(self, folder: Path, is_editable: bool) -> list[SourcePackage]:
        root = root_for(folder)
        if root not in self._copies:
            target = self._scratch / f"source-{len(self._copies)}" / root.name
            self._copies[root] = copy_checkout(root, target, self._progress)
        snapshot = replace(self._copies[root], subdir=os.path.relpath(folder, root))
        sources = []
        for project in self._projects_in(snapshot, str(folder)):
            own = Path(os.path.normpath(root / project.subdir))
            has_its_files = (own / "setup.py").is_file() or (own / "pyproject.toml").is_file()  # no empty submodule
            origin = Origin(OriginKind.FOLDER, str(own), is_editable=is_editable and has_its_files)
            sources.append(_described(project, origin, _identity_of(project), git.version_by_tags(folder)))
        return sources

    def _projects_in(self, snapshot: Snapshot, shown: str) -> list[Snapshot]:
        """Its own package, and unless that is an extension, each extension in a subfolder."""
        has_own = _has_a_package(snapshot)
        nested = nested_extensions(snapshot)
        if has_own and compiles_cuda(snapshot):
            if separate := [name for name in nested if os.path.basename(name) not in snapshot.text("setup.py")]:
                self._progress.note(f"{', '.join(separate)} can be installed too; name the folder")
            return [snapshot]
        projects = [snapshot] if has_own else []
        projects += [replace(snapshot, subdir=os.path.normpath(f"{snapshot.subdir}/{name}")) for name in nested]
        if projects:
            return projects
        if survey_loads(snapshot, snapshot.names):
            message = f"{shown} has no package to install: it compiles its kernels when it runs"
            raise UsageError(message, "start it with `knowngood exec -- python ...`, which gives it a toolkit")
        raise UsageError(f"{shown} has no setup.py or pyproject.toml with a package, and nor has any subfolder")


def _in_subfolder(snapshot: Snapshot, subdirectory: str) -> Snapshot:
    subdir = os.path.normpath(subdirectory)
    if subdir.startswith(("/", "..")) or not (snapshot.root / subdir).is_dir():
        raise UsageError(f"{snapshot.info.name} has no folder {subdirectory}")
    return replace(snapshot, subdir=subdir)


def _has_a_package(snapshot: Snapshot) -> bool:
    """Many a checkout has a pyproject.toml only for its linters."""
    has_tables = re.search(r"(?m)^\[(project|build-system|tool\.poetry)\]", snapshot.text("pyproject.toml"))
    return bool(snapshot.text("setup.py") or has_tables)


def _identity_of(project: Snapshot) -> str:
    """An edit to a script elsewhere in the checkout changes no extension."""
    own = {os.path.normpath(f"{project.subdir}/{name}") for name in project.names}
    files = [name for name in project.files if name in own or NATIVE_SOURCE.search(name)]
    return fingerprint(project.root, files, (), project.subdir)


def _described(snapshot: Snapshot, origin: Origin, identity: str, tagged: str | None = None) -> SourcePackage:
    declared = read_traits(snapshot).requirements
    name = declared_value(snapshot, "name") or os.path.basename(snapshot.root / snapshot.subdir)
    name = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "project"
    version = declared_value(snapshot, "version") or ""
    if tagged and not version and version_variables(snapshot):
        version = tagged
    version = str(Version(version)) if _is_a_version(version) else UNKNOWN_VERSION
    requires = [*declared.packages, *requirements_of_extras(snapshot)]
    return SourcePackage(name, version, requires, declared.python, origin, snapshot, identity)


def declared_value(snapshot: Snapshot, key: str) -> str | None:
    """The package's `name` or `version`, where reading tells it."""
    if released := HeaderParser().parsestr(snapshot.text("PKG-INFO")).get(key):
        return released
    project = tomllib.loads(snapshot.text("pyproject.toml").removeprefix("\ufeff")).get("project", {})
    if isinstance(project.get(key), str):
        return str(project[key])
    script = Script(snapshot.text("setup.py"), "setup.py")
    for call in script.calls():
        value = script.argument(call, key) if called_name(call) == "setup" else None
        if isinstance(value, str) and is_known(value):
            return value
    return None


def _is_a_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def _wheel_at(location: Location) -> PlannedPackage:
    address = location.address.partition("#")[0]
    if location.address.startswith("/"):
        address = Path(location.address).as_uri()
    file = wheel_at(address, location.fragment.get("sha256"))
    if not file:
        raise UsageError(f"{without_login(address)} is not named as a wheel is", "keep the name that it came with")
    wheel_parts.metadata_of(file)  # raises for one that is damaged
    name = parse_wheel_filename(file.filename)[0]
    return PlannedPackage(name, str(file.version), Origin(OriginKind.FILE, file.url), wheel=file)
