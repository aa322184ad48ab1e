"""One package of the atlas that is installed from wheels: the search for the newest release that works with a torch."""

import functools
import itertools
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood.atlas.wheel_trials import WheelTrials, WheelTry
from knowngood.config.values import version_matches
from knowngood.config.wheels_config import load_wheels_config
from knowngood.data import packages
from knowngood.diagnose.package import Metadata
from knowngood.errors import FormatError, UnavailableError
from knowngood.fetch import index, wheel_parts
from knowngood.fetch.places import Places
from knowngood.own_files import require_replaceable, write_own
from knowngood.platforms import HOST
from knowngood.progress import Progress
from knowngood.requirements import allows, name_of
from knowngood.resolve.releases import Releases
from knowngood.resolve.wheel_fit import WheelLimits
from knowngood.results.atlas_wheels import (
    FIRST_USE,
    IMPORTS,
    WHEELS_CONFIG,
    TorchSearch,
    WheelImport,
    WheelRelease,
    WheelResults,
    read_wheel_results,
)
from knowngood.versions import TorchVersion, minor_of, numbers

_FAILURES_ONE_BY_ONE = 4  # of releases whose symbols do not say which way to search
_NEWEST_WITH_NEIGHBOURS = 3  # a package that stopped pinning torch long ago has no release that people still keep
_RENEWED_AFTER = timedelta(days=30)  # a wheel stays as it is, but its dependencies move on


class WheelPackage:
    def __init__(self, folder: Path, trials: WheelTrials, renews: bool, progress: Progress) -> None:
        """With `renews`, old results are tried again."""
        self.name = canonicalize_name(folder.name)
        self._trials, self._renews, self._progress = trials, renews, progress
        self._config = load_wheels_config(folder / WHEELS_CONFIG)
        self._first_use = folder / FIRST_USE if (folder / FIRST_USE).is_file() else None
        self._path = folder / IMPORTS
        if not self._path.is_file():
            require_replaceable(self._path, "imports", "move it away")
        stored = WheelResults(wheels_of=self.name, platform=HOST.name)
        if self._path.exists():
            stored = read_wheel_results(self._path)
        if stored.platform != HOST.name:
            raise FormatError(f"{self._path} is for {stored.platform}", f"keep another atlas for {HOST.name}")
        self.results = stored.but(note=self._config.note, conda=self._config.conda, has_first_use=bool(self._first_use))
        self._published = self._list_releases()
        self._describe = functools.cache(self._read_release)
        self._drop_results_of_other_settings()

    @property
    def names(self) -> list[str]:
        """A package that was renamed has its later releases under another name."""
        return list(filter(None, [self.name, packages.named(self.name).renamed_to]))

    def _list_releases(self) -> dict[str, Releases]:
        """By version, the newest first: the list that has that release."""
        found: dict[str, Releases] = {}
        for name in self.names:
            releases = Releases(name, Places(), WheelLimits(self._config.python), self._progress, imported=self.results)
            if releases.candidates.refusals:  # or its releases would look deleted, and lose their results
                raise UnavailableError(releases.candidates.refusals[0])
            found |= {str(builds[0].version): releases for builds in releases.installable(SpecifierSet())}
        if not found:
            raise UnavailableError(f"the index has no wheel of {self.name} for Python {self._config.python}")
        return {version: found[version] for version in sorted(found, key=Version, reverse=True)}

    def _read_release(self, version: str) -> WheelRelease:
        """Only its metadata is downloaded."""
        releases = self._published[version]
        file = releases.installable(SpecifierSet(f"==={version}"))[0][0]
        metadata = Metadata.parse(wheel_parts.metadata_of(file), self._config.python)
        return WheelRelease(
            name=releases.name,
            version=version,
            file=file.filename,
            sha256=file.sha256,
            pythons=releases.pythons_of(file.version),
            requires=list(map(_without_marker, metadata.requires)),
            requires_python=str(metadata.python),
        )

    def _release(self, version: str) -> WheelRelease:
        return self.results.release(version) or self._describe(version)

    def _drop_results_of_other_settings(self) -> None:
        kept, outdated = [], set()
        for tried in self.results.imports:
            is_published = tried.version in self._published  # else it was yanked or deleted
            if is_published and tried.settings == self._wanted(tried.version, tried.torch).settings:
                kept.append(tried)
            else:
                outdated.add(tried.torch)
        searches = [search for search in self.results.searches if search.torch not in outdated]
        # A publisher may add wheels for more Pythons to a release.
        releases = []
        for release in self.results.releases:
            if any(tried.version == release.version for tried in kept):
                listed = self._describe(release.version)
                releases.append(release.but(pythons=listed.pythons, requires_python=listed.requires_python))
        self._save(self.results.but(imports=kept, searches=searches, releases=releases))

    @functools.cached_property
    def torches(self) -> set[str]:
        """Every release in the config's range, since many a package requires one patch exactly."""
        wheels = [file for file in index.list_files("torch") if file.suits(self._config.python) and not file.yanked]
        releases = {str(file.version) for file in wheels if not (file.version.is_prerelease or file.version.local)}
        return {release for release in releases if version_matches(self._config.torch, release)}

    def run_torch(self, torch: str) -> None:
        candidates = [version for version in self._published if self._allows(version, torch)]
        why_none = self._search(candidates, torch) if candidates else self._why_no_candidate(torch)
        if packages.named(self.name).made_for:  # only its README ties it to a torch, so pip takes the newest
            self._works(next(iter(self._published)), torch)
        self._try_a_neighbour(torch)
        search = TorchSearch(torch=torch, newest=next(iter(self._published)), why_none=why_none)
        others = [other for other in self.results.searches if other.torch != torch]
        self._save(self.results.but(searches=[*others, search]))

    def run_as_required(self, allowed: SpecifierSet, torch: str) -> None:
        """Another package requires a release in this range, which may be older than the newest that works."""
        if any(tried.works and allows(allowed, tried.version) for tried in self.results.tried_with(torch)):
            return
        in_range = [version for version in self._published if allows(allowed, version)]
        if candidates := [version for version in in_range if self._allows(version, torch)]:
            self._search(candidates, torch)

    def requirements_with(self, torch: str) -> list[Requirement]:
        """Those of the releases that work with this torch."""
        working = [tried for tried in self.results.tried_with(torch) if tried.works]
        return list(itertools.chain(*(self.results.release_of(tried).requirements for tried in working)))

    def _metadata(self, version: str) -> Metadata:
        return Metadata(requires=tuple(self._release(version).requirements))

    def _allows(self, version: str, torch: str) -> bool:
        return self._metadata(version).admits(TorchVersion(torch))

    def _why_no_candidate(self, torch: str) -> str:
        newest = next(iter(self._published))
        wanted = self._metadata(newest).wants("torch")
        return f"no release for Python {self._config.python} allows torch {torch}; {newest} requires torch{wanted}"

    def _search(self, candidates: Sequence[str], torch: str) -> str | None:
        """`candidates` are versions, the newest first. Returns why none of them works, if none does."""
        failed: list[str] = []
        skipped: Sequence[str] = ()  # by the last step
        place = 0  # the newest is the one that pip takes, so it is always tried
        while place < len(candidates):
            version = candidates[place]
            if self._works(version, torch):
                while place and self._works(candidates[place - 1], torch):  # up to its red neighbour
                    place -= 1
                return None
            if self._is_too_new(version, torch):
                place += self._first_that_is_not_too_new(candidates[place:], torch)
                continue
            if self._release(version).is_too_old_for(torch) and not self._fails_in_python(version, torch):
                if skipped and not self._search(skipped, torch):
                    return None
                later = "; the later ones that were tried fail too" if place else ""
                return f"{version} is built for an older torch or CUDA, so older releases were not tried{later}"
            failed.append(version)
            if version == candidates[-1]:
                break
            # A fault often lasts for a run of releases, so the steps grow. The oldest release is tried last.
            step = 2 ** max(len(failed) - _FAILURES_ONE_BY_ONE, 0)
            following = min(place + step, len(candidates) - 1)
            skipped, place = candidates[place + 1 : following], following
        if not failed:
            return f"even the oldest release that allows it, {candidates[-1]}, is built for a newer torch or CUDA"
        if len(failed) > _FAILURES_ONE_BY_ONE + 1:
            return f"{len(failed)} releases were tried, down to {failed[-1]}, and each fails"
        return "no release that allows it works"

    def _first_that_is_not_too_new(self, candidates: Sequence[str], torch: str) -> int:
        """Its place; the first is too new. This binary search assumes that later releases are for later torches."""
        too_new, other = 0, len(candidates)
        for place, version in enumerate(candidates):  # what is known already narrows it for nothing
            if self._is_too_new(version, torch):
                too_new = place
            elif self.results.release(version):
                other = place
                break
        step = 1  # it doubles, which keeps the search near the newer releases. The oldest fail for many reasons
        while other - too_new > 1:
            middle = min((too_new + other) // 2, too_new + step)
            if not self._works(candidates[middle], torch) and self._is_too_new(candidates[middle], torch):
                too_new, step = middle, 2 * step
            else:
                other = middle
        return other

    def _is_too_new(self, version: str, torch: str) -> bool:
        """By its symbols, or because even a later torch needed an older release than this."""
        release = self.results.release(version)
        if not release:
            return False
        for later in self.results.torches:
            tries = self.results.tried_with(later) if numbers(later) > numbers(torch) else []
            working = [Version(tried.version) for tried in tries if tried.works]
            has_failed = any(tried.version == version and not (tried.works or tried.is_forced) for tried in tries)
            if has_failed and working and max(working) < Version(version):
                return True
        return release.is_too_new_for(torch)

    def _fails_in_python(self, version: str, torch: str) -> bool:
        """Then its libraries did load, whatever the symbol index foretold."""
        tried = self.results.tried(version, torch)
        return bool(tried and tried.verdict == "import-failed")

    def _last_patch(self, torch: str) -> str:
        return max((other for other in self.torches if minor_of(other) == minor_of(torch)), key=numbers)

    def _works(self, version: str, torch: str) -> bool:
        """A failure that its symbols foretell is worth seeing once, and not for each patch of a torch."""
        release, last_patch = self._release(version), self._last_patch(torch)
        with_last_patch = self.results.tried(version, last_patch)
        has_failed = with_last_patch and not with_last_patch.works
        if torch != last_patch and has_failed and (release.is_too_new_for(torch) or release.is_too_old_for(torch)):
            return False
        return self._try(version, torch).works

    def _try_a_neighbour(self, torch: str) -> None:
        """People upgrade torch and keep the package, so that error is worth having. One patch of a torch gets it."""
        has_a_failure = any(not (tried.works or tried.is_forced) for tried in self.results.tried_with(torch))
        if has_a_failure or torch != self._last_patch(torch):
            return
        for version in self._published:
            pins = [clause.version for clause in self._metadata(version).wants("torch") if clause.operator == "=="]
            if pins and numbers(pins[0])[:2] < numbers(torch)[:2]:
                if version in list(self._published)[:_NEWEST_WITH_NEIGHBOURS] or self._pins_its_torch(torch):
                    self._try(version, torch)
                return

    def _pins_its_torch(self, torch: str) -> bool:
        return any(name_of(each) == "torch" and "==" in str(each) for each in self.requirements_with(torch))

    def _wanted(self, version: str, torch: str) -> WheelTry:
        config = self._config
        added, is_forced = config.requirements_for(version, torch), not self._allows(version, torch)
        return WheelTry(self._release(version), torch, config.python, added, config.conda, self._first_use, is_forced)

    def _try(self, version: str, torch: str) -> WheelImport:
        stored = self.results.tried(version, torch)
        if stored and not (self._renews and _is_old(stored)):
            return stored
        title = f"{self.name} {version} with torch {torch}"
        self._progress.update(title, "installing and importing")
        tried, release = self._trials.run(self._wanted(version, torch))
        self._progress.finish(title, f"{tried.verdict}: {tried.findings[0].cause}" if tried.findings else tried.verdict)
        imports = [other for other in self.results.imports if other is not stored]
        releases = [other for other in self.results.releases if other.version != version]
        self._save(self.results.but(imports=[*imports, tried], releases=[*releases, release]))
        return tried

    def _save(self, results: WheelResults) -> None:
        self.results = results.but(
            searches=sorted(results.searches, key=lambda search: numbers(search.torch)),
            releases=sorted(results.releases, key=lambda release: Version(release.version)),
            imports=sorted(results.imports, key=lambda tried: (numbers(tried.torch), Version(tried.version))),
        )
        write_own(self._path, self.results.as_json())


def _without_marker(requirement: Requirement) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{name_of(requirement)}{extras}{requirement.specifier}"


def _is_old(tried: WheelImport) -> bool:
    return datetime.now(UTC) - datetime.fromisoformat(tried.tested_at) > _RENEWED_AFTER
