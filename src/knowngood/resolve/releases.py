"""Finding the newest release of a package whose wheel fits a torch."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood.diagnose.hosts import Host
from knowngood.diagnose.package import Metadata
from knowngood.fetch import wheel_parts
from knowngood.fetch.index import IndexFile
from knowngood.fetch.places import Places
from knowngood.progress import Progress
from knowngood.requirements import allows, allows_python
from knowngood.resolve.imported_wheels import ImportedWheels
from knowngood.resolve.origins import candidates_for, origin_of_file
from knowngood.resolve.plan import PlannedPackage
from knowngood.resolve.target import InstalledPackage
from knowngood.resolve.wheel_fit import LINKS_NO_TORCH, Fit, JudgedWheel, WheelJudge, WheelLimits
from knowngood.results.atlas_wheels import WheelResults
from knowngood.versions import USUAL_PYTHON, minor_of, numbers

# Releases are not always in torch's order, so they are read one by one, newest first, up to this many bytes.
BYTES_READ_IN_ORDER = 300_000_000
_ASSUMED_SIZE = 10_000_000  # of a wheel whose index gives none
_READ_AFTER_A_MISS = 4

Release = list[IndexFile]  # one wheel of each of its builds


@dataclass
class ReleaseSearch:
    match: JudgedWheel | None = None
    misfits: list[JudgedWheel] = field(default_factory=list)  # newest first
    unread: int = 0  # releases that were too large to read one by one, and that might be a better answer


class Releases:
    def __init__(
        self,
        name: str,
        places: Places,
        limits: WheelLimits,
        progress: Progress,
        installed: InstalledPackage | None = None,
        torch_index: str | None = None,
        imported: WheelResults | None = None,  # the atlas's results for it
    ) -> None:
        self.name, self._places, self._limits, self._imported = name, places, limits, imported
        self.candidates = candidates_for(name, installed, places, torch_index)
        self.judge = WheelJudge(name, limits, progress)
        compiled = [file for file in self.candidates.files if file.pythons and "-none-any." not in file.filename]
        if imported and compiled:  # the atlas also tries the later releases that have given up compiled code
            compiled += [file for file in self.candidates.files if file.pythons and file.version > compiled[-1].version]
        self.wheels = [file for file in compiled if not file.yanked]
        self._yanked = [file for file in compiled if file.yanked]

    def planned(self, file: IndexFile, before: Version | None, added: Sequence[str] = ()) -> PlannedPackage:
        origin = origin_of_file(file, self.candidates, self._places)
        # An installer takes the build that is there for any other of the same release.
        reinstalls = bool(before and before.public == file.version.public)
        planned = PlannedPackage(self.name, str(file.version), origin, reinstalls=reinstalls, wheel=file, added=added)
        return replace(planned, before=str(before) if before else None)

    def pythons_of(self, version: Version) -> list[str]:
        """`3.9+` stands for a wheel on Python's stable ABI."""
        pythons = set()
        for file in self.wheels:
            if file.version == version:
                suffix = "+" if "-abi3-" in file.filename else ""
                pythons |= {python + suffix for python in file.pythons}
        return sorted(pythons, key=numbers)

    def yanked(self, allowed: SpecifierSet) -> list[str]:
        suiting = filter(self.suits_the_machine, self._yanked)
        return list(dict.fromkeys(str(file.version) for file in suiting if allows(allowed, file.version)))

    def later_and_not_compiled(self, allowed: SpecifierSet) -> list[IndexFile]:
        """The files of the newest release, if only earlier ones have compiled wheels."""
        files = [file for file in self.candidates.files if not file.yanked]
        newest = max(allowed.filter({file.version for file in files}), default=None)
        compiled = [file.version for file in [*self.wheels, *self._yanked] if allows(allowed, file.version)]
        if not (newest and compiled and newest > max(compiled)):
            return []
        return [file for file in files if file.version == newest]

    def installable(self, allowed: SpecifierSet) -> list[Release]:
        """Oldest first. A pre-release counts where it is asked for, or there is nothing else."""
        suiting = list(filter(self.suits_the_machine, self.wheels))
        versions = set(allowed.filter({file.version for file in suiting}))
        files = [file for file in suiting if file.version in versions]
        by_release = itertools.groupby(files, lambda file: file.version.public)
        return [_one_for_each_build(builds) for _, builds in by_release]

    def newest_metadata(self, allowed: SpecifierSet) -> Metadata | None:
        releases = self.installable(allowed)
        if not releases:
            return None
        return Metadata.parse(wheel_parts.metadata_of(releases[-1][0]), self._limits.python)

    def suits_the_machine(self, file: IndexFile) -> bool:
        python, glibc = self._limits.python, self._limits.glibc
        glibcs = [(int(major), int(minor)) for major, minor in re.findall(r"manylinux_(\d+)_(\d+)", file.filename)]
        if glibc and glibcs and min(glibcs) > glibc:
            return False
        return not python or (file.suits(minor_of(python)) and allows_python(file.requires_python, python))

    def was_imported(self, allowed: SpecifierSet, host: Host) -> bool:
        """Whether the atlas has seen any of these releases work with this torch."""
        imported = ImportedWheels(self._imported, self.candidates.files, host)
        return any(imported.working(file) for builds in self.installable(allowed) for file in builds)

    def newest_fitting(self, allowed: SpecifierSet, host: Host) -> ReleaseSearch:
        search, waiting = ReleaseSearch(), self.installable(allowed)
        imported = ImportedWheels(self._imported, self.candidates.files, host)
        if self.was_imported(allowed, host):
            # A release that was seen to work beats one that might link. Only those newer than the atlas are read.
            waiting = [builds for builds in waiting if not all(map(imported.was_passed_over, builds))]
        for builds in [builds for builds in reversed(waiting) if all(map(imported.objection_to, builds))]:
            search.misfits.append(JudgedWheel(builds[0], Fit.OTHER, imported.objection_to(builds[0])))
            waiting.remove(builds)
        bytes_read = 0
        while waiting and bytes_read < BYTES_READ_IN_ORDER:
            judged = self._judge_builds(waiting.pop(), host)
            if judged[-1].fit is Fit.FITS:
                search.match = judged[-1]
                return search
            search.misfits += judged
            bytes_read += sum(wheel.file.size or _ASSUMED_SIZE for wheel in judged if wheel.examined)
            if sum(wheel.objection == LINKS_NO_TORCH for wheel in search.misfits) >= _READ_AFTER_A_MISS:
                return search  # it is no extension
        possible = [release for release in waiting if not all(self.judge.objection_to(file, host) for file in release)]
        self._binary_search(possible, host, search)
        return search

    def _binary_search(self, releases: Sequence[Release], host: Host, search: ReleaseSearch) -> None:
        """For the last release that is not too new. This assumes that later releases are for later torches."""
        judged: dict[int, list[JudgedWheel]] = {}
        below, above = -1, len(releases)
        while above - below > 1:
            middle = (below + above) // 2 if judged else above - 1
            judged[middle] = self._judge_builds(releases[middle], host)
            if all(wheel.fit is Fit.TOO_NEW for wheel in judged[middle] if wheel.examined):
                above = middle
            else:
                below = middle
        oldest_of_interest = 0
        for place in range(below, max(below - _READ_AFTER_A_MISS, -1), -1):
            if place not in judged:
                judged[place] = self._judge_builds(releases[place], host)
            if judged[place][-1].fit is Fit.FITS:
                break
        for place in sorted(judged, reverse=True):
            if judged[place][-1].fit is Fit.FITS:
                search.match, oldest_of_interest = judged[place][-1], place
                break
            search.misfits += judged[place]
        search.unread = sum(place not in judged for place in range(oldest_of_interest, len(releases)))

    def _judge_builds(self, builds: Release, host: Host) -> list[JudgedWheel]:
        """Up to the first that fits. Those labelled with this torch's own CUDA come first."""
        label = host.cuda.label if host.cuda else "cpu"
        imported = ImportedWheels(self._imported, self.candidates.files, host)
        judged = []
        for file in sorted(builds, key=lambda file: label not in (file.version.local or "").replace(".", "")):
            tried = imported.working(file)
            if tried and not self.judge.objection_to(file, host):
                judged.append(self.judge.as_imported(file, imported.archs_of(tried), tried.added))
            else:
                judged.append(self.judge.judge(file, host))
            if judged[-1].fit is Fit.FITS:
                break
        return judged


def _one_for_each_build(files: Iterable[IndexFile]) -> Release:
    """Where any Python will do, a build links alike for all of them. The usual Python's wheel stands for it."""
    chosen = {}
    for file in sorted(files, key=lambda file: (file.suits(USUAL_PYTHON), numbers(file.pythons[-1]))):
        chosen[file.version, file.index] = file
    return list(chosen.values())
