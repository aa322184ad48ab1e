"""A wheel for one source: the stored one, or a new build."""

from collections.abc import Sequence
from dataclasses import replace
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.causes import Cause
from knowngood.files import file_sha256
from knowngood.install import stored_builds
from knowngood.install.atlas_port import atlas_port_of, needs_the_atlas_port
from knowngood.install.build_settings import PackageSettings, settings_for
from knowngood.install.cuda_build import CudaBuild
from knowngood.install.outcome import CannotInstallError
from knowngood.install.plain_build import build_plainly
from knowngood.install.projects import UNKNOWN_VERSION, Projects
from knowngood.install.stored_builds import BuiltWheel, StoredBuilds
from knowngood.install.whole_source import from_the_repository, lacks_its_kernels
from knowngood.install.workshop import Workshop
from knowngood.layers import system
from knowngood.messages import Interpreter
from knowngood.requirements import applicable, name_of
from knowngood.resolve.plan import OriginKind, SourcePackage
from knowngood.results.atlas import Atlas
from knowngood.sources.build_traits import read_traits


class Builder:
    def __init__(self, workshop: Workshop, projects: Projects, stored: StoredBuilds, atlas: Atlas) -> None:
        self._workshop, self._projects, self._stored, self._atlas = workshop, projects, stored, atlas
        self._built: dict[Path, BuiltWheel] = {}  # by this command, so that a second plan does not call them reused

    def wheel_for(self, source: SourcePackage, python: Interpreter) -> BuiltWheel | None:
        """None if the source turns out to need other packages than it was planned with, so that a new plan is due."""
        settings = settings_for(source, self._atlas)
        with self._stored.place_for(source.identity, python, _all_that_shapes(source, settings, python)) as folder:
            built = self._built.get(folder) or stored_builds.stored_in(folder)
            if not built and settings.needs_a_toolkit:
                built = self._build_with_cuda(source, settings, python, folder)
            elif not built:
                built = self._build_plainly(source, settings, python, folder)
        if not built:
            return None
        self._built[folder] = built
        return built if self._is_as_planned(source, built.metadata, python) else None

    def download_for(self, source: SourcePackage, python: Interpreter) -> bool:
        """All that its build will need. False if a new plan is due, as for `wheel_for`."""
        settings = settings_for(source, self._atlas)
        if not settings.needs_a_toolkit:  # it takes seconds, and only the build tells all that it requires
            return bool(self.wheel_for(source, python))
        whole = source
        if lacks_its_kernels(source):
            whole = from_the_repository(source, self._workshop.progress)
            settings = settings_for(whole, self._atlas)
        build = CudaBuild(whole, settings, python, self._workshop, self._atlas, self._workshop.scratch / source.name)
        if whole is source and self._has_other_metadata(source, build, python):
            return False
        build.download()
        return True

    def _has_other_metadata(self, source: SourcePackage, build: CudaBuild, python: Interpreter) -> bool:
        if not _must_be_asked(source) or self._projects.has_learned(source):
            return False
        return not self._is_as_planned(source, build.ask_for_metadata(), python)

    def _build_plainly(
        self, source: SourcePackage, settings: PackageSettings, python: Interpreter, folder: Path
    ) -> BuiltWheel:
        """A package that compiles on first use may need the atlas's port too."""
        patch = None
        if needs_the_atlas_port(source, system.torch_of(python), self._atlas):
            if port := atlas_port_of(source, self._atlas):
                patch, snapshot = port
                source = replace(source, snapshot=snapshot)
        return build_plainly(source, settings, patch, python, self._workshop, folder)

    def _build_with_cuda(
        self, source: SourcePackage, settings: PackageSettings, python: Interpreter, folder: Path
    ) -> BuiltWheel | None:
        if lacks_its_kernels(source):
            return self._build_from_the_repository(source, python, folder)
        build = CudaBuild(source, settings, python, self._workshop, self._atlas, folder)
        if self._has_other_metadata(source, build, python):
            return None
        try:
            return build.build()
        except CannotInstallError as error:
            is_an_sdist = source.origin.kind is OriginKind.INDEX and not source.snapshot.info.commit
            if not (is_an_sdist and error.findings[0].cause == Cause.SOURCE_MISSING):
                raise
        return self._build_from_the_repository(source, python, folder)

    def _build_from_the_repository(self, sdist: SourcePackage, python: Interpreter, folder: Path) -> BuiltWheel:
        source = from_the_repository(sdist, self._workshop.progress)
        settings = settings_for(source, self._atlas)
        built = CudaBuild(source, settings, python, self._workshop, self._atlas, folder).build()
        name, version = built.path.name.split("-")[:2]
        if (canonicalize_name(name), Version(version).public) != (sdist.name, Version(sdist.version).public):
            stored_builds.forget(built)
            message = f"the sdist of {sdist.name} {sdist.version} lacks sources, and its tag builds {name} {version}"
            raise CannotInstallError.of(Cause.SOURCE_MISSING, message, "name the repository, as git+URL@COMMIT")
        return built

    def _is_as_planned(self, source: SourcePackage, metadata: str, python: Interpreter) -> bool:
        real = self._projects.learn(source, metadata)
        if source.origin.kind is OriginKind.INDEX and real.name != source.name:
            message = f"the sdist of {source.name} builds another package, {real.name}"
            raise CannotInstallError.of(Cause.ARTIFACT_MISSING, message, f"ask for {real.name}, if that is meant")
        planned = (source.name, Version(source.version), source.python, _spelled(source.requires, python))
        return planned == (real.name, Version(real.version), real.python, _spelled(real.requires, python))


def _must_be_asked(source: SourcePackage) -> bool:
    """Whether reading its files leaves its metadata in doubt. A conflict should show before a long build."""
    snapshot = source.snapshot
    if released := HeaderParser().parsestr(snapshot.text("PKG-INFO")).get_all("Requires-Dist"):
        has_addresses = any("@" in text and "extra ==" not in text for text in released)
    else:
        has_addresses = " @ " in snapshot.text("setup.py") + snapshot.text("pyproject.toml")
    return source.version == UNKNOWN_VERSION or has_addresses or not read_traits(snapshot).requirements.is_complete


def _spelled(requires: Sequence[str], python: Interpreter) -> set[str]:
    """What counts here, and whether any extra has requirements, which reading may have missed."""
    plain = {
        f"{name_of(each)}{each.extras or ''}{each.specifier}{each.url}" for each in applicable(requires, python.release)
    }
    return plain | {"extras" for text in requires if "extra ==" in text}


def _all_that_shapes(source: SourcePackage, settings: PackageSettings, python: Interpreter) -> object:
    """Beside its source, the torch, the Python and the GPUs. NumPy's headers decide which NumPy a module accepts."""
    names = {"numpy", *map(name_of, read_traits(source.snapshot).requires)} - {"setuptools", "wheel", "ninja", "torch"}
    if "numpy" not in source.snapshot.text("setup.py") + source.snapshot.text("pyproject.toml"):
        names.discard("numpy")
    versions = {name: python.packages.get(name) for name in names - {"packaging"}}
    patches = [(file_sha256(Path(patch["file"])), patch["where"]) for patch in settings.patches]
    return settings.build.model_dump(mode="json"), patches, versions
