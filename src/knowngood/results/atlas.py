"""The atlas: results for published packages, a folder for each."""

import functools
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import Field

from knowngood.causes import Cause
from knowngood.data import system_packages
from knowngood.data.packages import named
from knowngood.errors import UsageError
from knowngood.files import parse_json_document
from knowngood.frozen import Frozen
from knowngood.model import FROM_THE_CELL, NOT_TRIED, ON_ANOTHER_TORCH, CellResult, DeviceCode, Results, Untested
from knowngood.platforms import judged
from knowngood.redaction import Secrets
from knowngood.requirements import allows
from knowngood.resources import ATLAS
from knowngood.results.atlas_wheels import IMPORTS, WheelResults, read_wheel_results
from knowngood.results.lookup import Answer, Query, look_up, value_of
from knowngood.results.one_platform import platforms_of
from knowngood.results.store import RESULTS
from knowngood.results.upgrade import upgraded
from knowngood.sources.patches import Patch
from knowngood.sources.snapshot import identity_of
from knowngood.verdicts import GOOD, Required, Verdict
from knowngood.versions import minor_of, natural_key

CONFIG = "matrix.yaml"
PORTED = "ported"  # the profile that builds a package with our port
PORTED_RESULTS = "ported.json"
PORT = "port.json"
_MOST_FROM_A_GPU = 3


class Installation(Frozen):
    """The settings of the cells' builds, which a user needs in order to build the package too."""

    builds_on_first_use: bool = False  # with torch's load(), so that installing compiles nothing
    is_prebuilt: bool = False
    requires: list[str] = []
    conda: list[str] = []
    env: dict[str, str] = {}
    args: list[str] = []
    device_code: DeviceCode = "linked"
    imports: list[str] | None = None

    @property
    def build_keys(self) -> dict[str, Any]:
        """As under `build:` in a config."""
        keys = {"requires", "conda", "env", "args", "device_code", "imports"}
        return self.model_dump(include=keys, exclude_defaults=True)


class AtlasEntry(Results):
    """A package's results. Each cell is for the release in its own `source`."""

    package: str
    installation: Installation
    requires: list[str] = []  # what the release declares
    installed: dict[str, dict[str, str]] = {}  # by torch: the version of each package that comes with it
    repository: str | None = None  # where the sdist lacks files: the place that its metadata names
    ported: "AtlasEntry | None" = Field(None, exclude=True)  # the results with our port, from ported.json
    tried: dict[str, str] = {}  # only in ported.json: the fingerprint of each red cell that `fix` has tried


@dataclass(frozen=True)
class AtlasQuery:
    requirement: Requirement
    entry: AtlasEntry | None
    folder: Path | None


def read_entry(path: Path) -> AtlasEntry:
    entry = parse_json_document(AtlasEntry, path.read_bytes(), path)
    entry = entry.but(cells=list(map(upgraded, entry.cells)), installation=_without_secrets(entry.installation))
    ported = path.with_name(PORTED_RESULTS)
    if path != ported and ported.exists():
        return entry.but(ported=_for_the_present_edits(read_entry(ported), path.with_name(PORT)))
    return entry


def _for_the_present_edits(ported: AtlasEntry, port: Path) -> AtlasEntry:
    """Users get the port that is there now, so a result with other edits proves nothing."""
    edits = identity_of([Patch.read(port, PORT).applied]) if port.exists() else None
    return with_only(ported, lambda cell: not cell.inputs or cell.inputs.components.get("patches") == edits)


def with_only(entry: AtlasEntry, holds: Callable[[CellResult], bool]) -> AtlasEntry:
    """Its other cells become untested."""
    untested = [Untested(id=cell.id, axes=cell.axes) for cell in entry.cells if not holds(cell)]
    return entry.but(cells=list(filter(holds, entry.cells)), never_tested=[*entry.never_tested, *untested])


def _without_secrets(installation: Installation) -> Installation:
    """The second release stored `build.args` as they were, and variables that have an ordinary name."""
    secrets = Secrets.among(installation.env)
    secrets.add_flags(" ".join(installation.args))
    return installation.but(
        env=secrets.hide_variables(installation.env), args=list(map(secrets.hide, installation.args))
    )


def ported_cells(entry: AtlasEntry) -> list[CellResult]:
    """The cells that are good only with our port."""
    if not entry.ported:
        return []
    # A port makes a package build. It mends no fault that the audit finds in the source.
    building = [cell for cell in entry.cells if cell.verdict in GOOD or cell.fails_whatever_the_versions]
    good_without_it = {(cell.id, release_of(cell, entry)) for cell in building}
    cells = []
    for cell in entry.ported.cells:
        if cell.verdict in GOOD and (cell.id, release_of(cell, entry)) not in good_without_it:
            cells.append(cell.but(ported=True))
    return cells


def installation_for(cell: CellResult, entry: AtlasEntry) -> Installation:
    return entry.ported.installation if entry.ported and is_ported(cell) else entry.installation


def is_ported(cell: CellResult) -> bool:
    return bool(getattr(cell, "ported", False))


def entry_paths(atlas: Path) -> dict[str, Path]:
    """The results file of each package, by its normalized name."""
    return {canonicalize_name(path.parent.name): path for path in sorted(atlas.glob(f"*/{RESULTS}"))}


@dataclass(frozen=True)
class Atlas:
    """An atlas's folder, from which a package's results are read when they are asked for."""

    folder: Path = ATLAS

    @functools.cached_property
    def _imports_paths(self) -> dict[str, Path]:
        """By each name that its releases are published under."""
        paths: dict[str, Path] = {}
        for path in sorted(self.folder.glob(f"*/{IMPORTS}")):
            name = canonicalize_name(path.parent.name)
            paths[name] = paths[named(name).renamed_to or name] = path
        return paths

    @functools.cached_property
    def packages(self) -> list[str]:
        with_wheels = {canonicalize_name(path.parent.name) for path in self._imports_paths.values()}
        return sorted({*entry_paths(self.folder), *with_wheels})

    @functools.cached_property
    def names(self) -> list[str]:
        """With the new names of the packages that were renamed."""
        return sorted({*entry_paths(self.folder), *self._imports_paths})

    def wheels(self, package: str) -> WheelResults | None:
        """The results of a package that is installed from wheels."""
        path = self._imports_paths.get(canonicalize_name(package))
        results = read_wheel_results(path) if path else None
        return results if results and results.platform == judged().name else None

    def entry(self, package: str) -> AtlasEntry | None:
        """The results of a package that is built from source."""
        path = entry_paths(self.folder).get(canonicalize_name(package))
        if not path:
            return None
        entry = _for_the_judged_platform(read_entry(path))
        if self.folder == ATLAS or not entry.ported:
            return entry
        # The stored `knowngood patch` commands would read the built-in atlas.
        option = f" --from {shlex.quote(str(self.folder))}"
        cells = []
        for cell in entry.ported.cells:
            cells.append(cell.but(patch_sources=[command + option for command in cell.patch_sources]))
        return entry.but(ported=entry.ported.but(cells=cells))


def _for_the_judged_platform(entry: AtlasEntry) -> AtlasEntry:
    """Its settings and its port hold everywhere. Its results do not."""
    if platforms_of(entry.cells) <= {judged().name}:
        return entry
    ported = entry.ported.but(cells=[]) if entry.ported else None
    return entry.but(cells=[], never_tested=[], ported=ported)


def find_package(text: str, atlas: Path) -> AtlasQuery:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise UsageError(f"{text} is not a package such as torchsort or torchsort==0.1.10") from None
    path = entry_paths(atlas).get(canonicalize_name(requirement.name))
    return AtlasQuery(requirement, Atlas(atlas).entry(requirement.name), path.parent if path else None)


def release_of(cell: CellResult, entry: AtlasEntry) -> str:
    """The package's version in a cell. A cell that was never tested has the version that the atlas follows."""
    name_and_version = cell.source.name if cell.source else entry.project
    return name_and_version.rpartition(" ")[2]


def limits_of(entry: AtlasEntry) -> list[str]:
    """Sentences about what the cells leave unproved for the package as a whole."""
    limits: list[str] = []
    libraries: set[str] = set()
    supplied: set[str] = set()
    for cell in [*entry.cells, *ported_cells(entry)]:
        if cell.verdict in GOOD:
            limits += [note.partition(";")[0] for note in cell.notes if NOT_TRIED in note]
            libraries.update(artifact.path.removesuffix(".so") for artifact in cell.artifacts)
            supplied.update(note.split()[0] for note in cell.notes if FROM_THE_CELL in note)
    if of_the_system := sorted(filter(system_packages.with_soname, supplied)):
        limits.append(f"your machine must have {', '.join(of_the_system)}")
    if entry.installation.builds_on_first_use and libraries:
        limits.append(f"of the kernels that it builds on first use, this covers only {', '.join(sorted(libraries))}")
    if entry.repository:
        limits.append(f"its sdist lacks some of its sources. The whole source is at {entry.repository}")
    if any(cell.cause == Cause.TIMEOUT for cell in entry.cells):
        limits.append("a build was started, and is too large to finish within the atlas's time limit")
    return list(dict.fromkeys(limits))


def unknown_to_install(entry: AtlasEntry) -> list[str]:
    """A sentence for the site of someone's own atlas: `install` and `patch` read the one that comes with knowngood."""
    needs_its_atlas = bool(ported_cells(entry)) or entry.installation != Installation()
    if not needs_its_atlas or canonicalize_name(entry.package) in entry_paths(ATLAS):
        return []
    lookup = f"knowngood lookup {entry.package} --from FOLDER"
    return [f"`install` has neither the settings nor the ports of this atlas. With its folder, ask `{lookup}`"]


def cells_of(entry: AtlasEntry, requirement: Requirement) -> list[CellResult]:
    """The cells of the releases that fit, by release and then by torch, the newest first."""

    def versions(cell: CellResult) -> tuple[Version, object]:
        return Version(release_of(cell, entry)), natural_key(value_of(cell, "torch") or "")

    cells = []
    for cell in [*entry.all_cells, *ported_cells(entry)]:
        release = release_of(cell, entry)
        if allows(requirement.specifier, release):
            # A result for an older release is not stale, since it names its release.
            cells.append(_with_observed_axes(cell.but(package=entry.package, version=release, stale=False)))
    return sorted(cells, key=versions, reverse=True)


def _with_observed_axes(cell: CellResult) -> CellResult:
    """Adds the versions that the config left to their defaults, since a user can ask for those too."""
    observed: dict[str, str] = {}
    for axis in ("cuda", "python"):
        if axis in cell.versions:
            observed[axis] = minor_of(cell.versions[axis])
    if "compiler" in cell.versions:
        observed["compiler"] = cell.versions["compiler"].partition(".")[0]
    return cell.but(axes=observed | cell.axes)


def with_what_a_gpu_found(cell: CellResult, cells: list[CellResult]) -> CellResult:
    """A cell that only loads is built from the same source as one that was audited, and must not look the safer."""
    if cell.verdict is not Verdict.LOADS:
        return cell
    notes = []
    for other in cells:
        if other.audit and other.source and cell.source and other.source.name == cell.source.name:
            for finding in [*other.findings, *other.hazards][:_MOST_FROM_A_GPU]:
                if finding.blame == "source":
                    notes.append(
                        f"{ON_ANOTHER_TORCH} {other.axes.get('torch')} that {finding.message} ({finding.cause})"
                    )
    return cell.but(notes=[*cell.notes, *notes])


def look_up_package(cells: list[CellResult], query: Query, required: Required) -> Answer:
    """Like `look_up`, but the matches keep the order of `cells`."""
    cells = [with_what_a_gpu_found(cell, cells) for cell in cells]
    answer = look_up(cells, query, required)
    positions = {(cell.id, is_ported(cell)): position for position, cell in enumerate(cells)}
    # An untested cell has no observed versions, so only its torch is compared.
    untested = [cell for cell in cells if cell.verdict is None]
    gaps = look_up(untested, {axis: value for axis, value in query.items() if axis == "torch"})
    return replace(
        answer,
        matches=sorted(answer.matches, key=lambda cell: positions[cell.id, is_ported(cell)]),
        between=gaps.between,
        nearest=[] if answer.fails_whatever_the_versions else answer.nearest,
        never_tested=max(answer.never_tested, gaps.never_tested),
    )
