"""Where one package of an installation comes from: an earlier build, an index, its publisher, or its source."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood.causes import Cause
from knowngood.data import packages
from knowngood.data.wheel_sources import WheelSource, wheel_sources
from knowngood.diagnose.hosts import Host
from knowngood.diagnose.package import Metadata
from knowngood.errors import BinaryError, UnavailableError
from knowngood.fetch import wheel_parts
from knowngood.fetch.index import IndexFile
from knowngood.fetch.places import Places
from knowngood.progress import Progress
from knowngood.requirements import allows, allows_python, name_of
from knowngood.resolve.builds import needs_the_port, plan_rebuild
from knowngood.resolve.conflicts import Conflict, own_source_of
from knowngood.resolve.plan import Method, Origin, OriginKind, PlannedPackage, SourcePackage
from knowngood.resolve.publishers import OtherPlaces
from knowngood.resolve.releases import Releases
from knowngood.resolve.request import InstallRequest, NeedsTorchError, SourceReader, UnsatisfiableError
from knowngood.resolve.target import EnvironmentState
from knowngood.resolve.torch_builds import companions_index_for
from knowngood.resolve.wheel_fit import WheelLimits
from knowngood.results.atlas import Atlas, entry_paths
from knowngood.versions import minor_of

_NAMES_TORCH_OR_CUDA = re.compile(r"torch|pt\d|cu\.?\d")


def planned_build(source: SourcePackage) -> PlannedPackage:
    return PlannedPackage(source.name, source.version, source.origin, Method.BUILD, source=source)


class Chooser:
    """It keeps what it has read, so that trying another torch or another request costs little."""

    def __init__(
        self, environment: EnvironmentState, places: Places, atlas: Atlas, sources: SourceReader, progress: Progress
    ) -> None:
        self._environment, self._places, self._atlas = environment, places, atlas
        self._sources, self._progress = sources, progress
        self._python = minor_of(environment.python.version)
        self._in_the_atlas = entry_paths(atlas.folder).keys()
        self._releases = functools.cache(self._list_releases)
        self._other_places = functools.cache(lambda host: OtherPlaces(host, self._python, progress))
        self._note = functools.cache(progress.note)  # each is said once

    def releases(self, name: str, host: Host) -> Releases:
        return self._releases(name, companions_index_for(host.torch))

    def _list_releases(self, name: str, torch_index: str | None) -> Releases:
        limits, installed = WheelLimits.of(self._environment), self._environment.installed.get(name)
        releases = Releases(
            name, self._places, limits, self._progress, installed, torch_index, self._atlas.wheels(name)
        )
        # A wheel that links against neither torch nor CUDA fits every torch, unless we know that it should.
        releases.judge.is_chosen_by_torch = not self.is_known(name)
        return releases

    def is_known(self, name: str) -> bool:
        """Whether our tables have it as an extension."""
        listed = packages.listed(name)
        is_listed = bool(listed and listed.name == name and not listed.pinned_by_torch)
        return is_listed or name in self._in_the_atlas or any(name in row.packages for row in wheel_sources())

    def choose(
        self, name: str, allowed: SpecifierSet, host: Host, request: InstallRequest, must_build: bool = False
    ) -> PlannedPackage | None:
        """None where any installer would take the right wheel. Raises UnsatisfiableError or NeedsTorchError."""
        installed = self._environment.installed.get(name)
        if installed and installed.origin.kind is not OriginKind.INDEX and (origin := own_source_of(installed)):
            return planned_build(self._sources.read_installed(name, origin))
        releases = self.releases(name, host)
        files = self._files(releases, allowed, request)
        newest = [file for file in files if file.version.public == files[-1].version.public]
        sdist = next((file for file in reversed(files) if not file.is_wheel), None)
        is_an_extension = self.is_known(name) or name in request.extensions or releases.was_imported(allowed, host)
        if not (is_an_extension or self._says_it_needs_torch(name, newest)):
            return self._ordinary(releases, allowed, newest)
        if not host.torch:
            raise NeedsTorchError

        if sdist and (must_build or self._sources.has_built(sdist) or self._its_wheel_needs_a_port(name, sdist, host)):
            return self._build(releases, sdist, host)
        has_only_pure_wheels = all("-none-any." in file.filename for file in newest if file.is_wheel)
        needs_kernels = self.must_hold_gpu_code(name) or releases.was_imported(allowed, host)
        if has_only_pure_wheels and any(file.is_wheel for file in newest) and not needs_kernels:
            return None
        if wheel := releases.newest_fitting(allowed, host).match:
            return releases.planned(wheel.file, None, wheel.added)
        if releases.candidates.refusals:  # it may have the wheel
            raise UnavailableError(releases.candidates.refusals[0])
        if elsewhere := self._from_elsewhere(releases, allowed, host, request):
            return elsewhere
        if sdist and self.may_build(name, host):
            return self._build(releases, sdist, host)
        raise UnsatisfiableError(self._nothing_fits(releases, allowed, host))

    def _its_wheel_needs_a_port(self, name: str, sdist: IndexFile, host: Host) -> bool:
        """A wheel that compiles on first use holds the same code as the sdist, for which the port is."""
        entry = self._atlas.entry(name)
        if not (entry and entry.installation.builds_on_first_use):
            return False
        return needs_the_port(name, sdist.version.public, Origin(), host.torch, entry)

    def may_build(self, name: str, host: Host) -> bool:
        """A package that is published as wheels is built only for a torch that its wheels are never made for."""
        return not (packages.named(name).wheels and host.torch and host.torch.is_official_release)

    def _files(self, releases: Releases, allowed: SpecifierSet, request: InstallRequest) -> list[IndexFile]:
        """The sdists, and the wheels for this machine, of the allowed releases. Oldest first."""
        takes_yanked = any(clause.operator in ("==", "===") and "*" not in clause.version for clause in allowed)
        hashes = request.hashes.get(releases.name)
        files = []
        for file in releases.candidates.files:
            if (file.yanked and not takes_yanked) or (hashes and file.sha256 and file.sha256 not in hashes):
                continue
            if file.is_wheel:
                is_for_us = bool(file.pythons) and releases.suits_the_machine(file)
            else:
                is_for_us = allows_python(file.requires_python, self._environment.python.release)
            if is_for_us:
                files.append(file)
        versions = set(allowed.filter({file.version for file in files}))
        return [file for file in files if file.version in versions]

    def sdist_versions(self, name: str, host: Host, request: InstallRequest) -> list[Version]:
        """Of the releases that have no wheel for this machine."""
        files = self._files(self.releases(name, host), SpecifierSet(prereleases=True), request)
        return sorted({file.version for file in files} - {file.version for file in files if file.is_wheel})

    def _says_it_needs_torch(self, name: str, newest: Sequence[IndexFile]) -> bool:
        compiled = [file for file in newest if file.is_wheel and "-none-any." not in file.filename]
        if not compiled or packages.named(name).pinned_by_torch or name.startswith("nvidia-"):
            return False
        if "torch" in name or any(_NAMES_TORCH_OR_CUDA.search(file.version.local or "") for file in compiled):
            return True
        try:
            metadata = Metadata.parse(wheel_parts.metadata_of(compiled[-1]), self._environment.python.release)
        except BinaryError:
            return False
        return any(name_of(requirement) == "torch" for requirement in metadata.requires)

    def must_hold_gpu_code(self, name: str) -> bool:
        """Whether its own build compiles kernels. A wheel with none is then for the CPU, or compiles on first use."""
        entry = self._atlas.entry(name)
        if entry:
            return not (entry.installation.builds_on_first_use or entry.installation.is_prebuilt)
        return "FORCE_CUDA" in packages.named(name).switches

    def _ordinary(
        self, releases: Releases, allowed: SpecifierSet, newest: Sequence[IndexFile]
    ) -> PlannedPackage | None:
        if not newest:
            if releases.candidates.refusals:
                raise UnavailableError(releases.candidates.refusals[0])
            raise UnsatisfiableError(self._no_release(releases, allowed))
        wheels = [file for file in newest if file.is_wheel]
        if not wheels:
            return planned_build(self._sources.read_sdist(releases.name, newest[0]))
        if releases.candidates.namesakes:  # an installer might take the default index's
            return releases.planned(wheels[-1], None)
        return None

    def _build(self, releases: Releases, sdist: IndexFile, host: Host) -> PlannedPackage:
        name, entry = releases.name, self._atlas.entry(releases.name)
        target = replace(self._environment.target, torch=host.torch)
        known = plan_rebuild(name, sdist.version.public, Origin(), target, entry)
        # Its repository may have the files that the atlas missed in the sdist.
        lacks_files = entry and any(cell.cause == Cause.SOURCE_MISSING for cell in entry.cells)
        if not known.package and not lacks_files and not releases.candidates.namesakes:
            raise UnsatisfiableError(Conflict((name, "torch"), known.notes[0]))
        return planned_build(self._sources.read_sdist(name, sdist))

    def _rows_for(self, releases: Releases) -> Iterator[WheelSource]:
        """A private package's name goes to nobody, and no public wheel stands in for it."""
        installed = self._environment.installed.get(releases.name)
        is_its_own = installed and installed.origin.kind is not OriginKind.INDEX
        if releases.candidates.namesakes or is_its_own or self._places.indexes.only_links:
            return
        for row in sorted(wheel_sources(), key=lambda row: row.party != "publisher"):
            if releases.name in row.packages or (not row.packages and self.is_known(releases.name)):
                yield row

    def _from_elsewhere(
        self, releases: Releases, allowed: SpecifierSet, host: Host, request: InstallRequest
    ) -> PlannedPackage | None:
        if releases.name in request.hashes:  # those are of the index's files
            return None
        places, untrusted = self._other_places(host), []
        for row in self._rows_for(releases):
            files = [file for file in places.labelled(row, releases, allowed) if file.filename not in request.refused]
            if row.party != "publisher" and row.name not in request.trusted:
                untrusted += [(row, file) for file in files[:1]]
            elif wheel := places.newest_fitting(row, releases, files):
                return PlannedPackage(releases.name, str(wheel.file.version), wheel=wheel.file, supplier=row)
        for row, file in untrusted:
            self._note(f"a third party has {file.filename}, which may save a build; --trust {row.name} takes it")
        return None

    def _nothing_fits(self, releases: Releases, allowed: SpecifierSet, host: Host) -> Conflict:
        name = releases.name
        if repository := packages.named(name).repository:
            reason = f"the {name} that people mean is not on the default index, where a package of that name is "
            reason += f"someone else's or is out of date. It is at {repository}"
            return Conflict((name, "the index"), reason, f"build it from there:\n  knowngood install git+{repository}")
        if not any(allows(allowed, file.version) for file in releases.candidates.files):
            return self._no_release(releases, allowed)
        reason = f"{name}{allowed} has no wheel for torch {host.torch} and Python {self._python}"
        misfits = releases.newest_fitting(allowed, host).misfits
        if misfits and misfits[0].objection:
            reason += f". Of {misfits[0].file.version}, {misfits[0].objection}"
        return Conflict((name, "torch"), ". ".join([reason, *releases.candidates.notes]))

    def _no_release(self, releases: Releases, allowed: SpecifierSet) -> Conflict:
        name, files = releases.name, releases.candidates.files
        installed = self._environment.installed.get(name)
        if installed and installed.origin.kind is not OriginKind.INDEX:
            reason = f"the installed {name} {installed.version} came from no index, so no index's package replaces it"
            return Conflict((name, "the index"), reason, "name its file or folder, or uninstall it first")
        if not files:
            return Conflict((name, "the index"), f"no index has a package named {name}", "check its name")
        if any(allows(allowed, file.version) for file in files):
            reason = f"no file of {name}{allowed} suits Python {self._python} on this machine"
            return Conflict((name, "python"), reason)
        versions = list(dict.fromkeys(file.version.public for file in files))
        return Conflict((name, "the index"), f"there is no {name}{allowed}; the newest are {', '.join(versions[-5:])}")
