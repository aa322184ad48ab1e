"""The atlas's ports: patches that make a published package build where it fails.

The atlas stores only our own edits, and none of the package's code. The diff is made on the user's machine.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from knowngood.atlas.source_package import BuiltPackage
from knowngood.causes import Cause
from knowngood.config.edit import config_with
from knowngood.config.load import load_project
from knowngood.errors import UsageError
from knowngood.files import parse_json_document
from knowngood.model import CellResult, Source
from knowngood.own_files import require_replaceable, write_own
from knowngood.plan.lock import IndexAccess, Lock
from knowngood.port import guard
from knowngood.port.apply import rewrite
from knowngood.port.failed_build import FailedBuild
from knowngood.port.fix import search_port
from knowngood.port.loop import PortOutcome
from knowngood.port.steps import Port
from knowngood.progress import Progress
from knowngood.requirements import allows
from knowngood.results.atlas import PORT, PORTED, PORTED_RESULTS, AtlasEntry, AtlasQuery, read_entry, with_only
from knowngood.results.precedence import ran_on_a_gpu
from knowngood.results.store import RESULTS, Store, as_json
from knowngood.run.identity import settings_that_hold
from knowngood.run.session import RunOptions
from knowngood.sources import published
from knowngood.sources.diffs import write_diff
from knowngood.sources.edit_list import EditList, apply_edits, list_edits
from knowngood.sources.folder import list_source
from knowngood.sources.patches import Patch
from knowngood.sources.snapshot import Snapshot
from knowngood.verdicts import FAILED, GOOD

_HOW_TO_PORT = "to port it yourself: knowngood init --pypi NAME && knowngood fix"
# No edit brings back a file that the sdist lacks, or changes the libraries that torch installs.
_BEYOND_A_PORT = (Cause.SOURCE_MISSING, Cause.CUDA_LIBRARY_SKEW)


def port_package(package: BuiltPackage, options: RunOptions, progress: Progress) -> None:
    """Searches for a port if the package's red cells have changed, and builds the cells that the port fixes.

    A port is offered only for those cells, so no green cell has to be built with it.
    """
    if package.project.config.build.prebuilt:
        return
    entry = read_entry(package.folder / RESULTS)
    failed = [cell for cell in entry.cells if cell.verdict in FAILED and not cell.stale]
    red_cells = [cell for cell in failed if not (cell.fails_whatever_the_versions or cell.cause in _BEYOND_A_PORT)]
    red_fingerprints = {cell.id: str(cell.fingerprint) for cell in red_cells}
    empty = entry.but(cells=[], never_tested=[])
    ported = _under_the_present_config(entry.ported or empty, package)
    tried = ported.tried
    fixed = [cell.id for cell in ported.all_cells]

    if red_fingerprints != tried and not options.is_out_of_time:
        options = replace(options, deadline=None)  # a port that is half proved would be lost
        # A refresh that was interrupted while it built ported cells has left their results, and no `tried`.
        has_a_port = bool(fixed) and ported.project == entry.project
        if (tried or has_a_port) and tried.items() <= red_fingerprints.items():
            fixed = _port_new_reds(package, red_cells, ported, options, progress)
        else:
            fixed = _find_port(package, red_cells, options, progress)
        tried = red_fingerprints
        ported = empty
    path = package.folder / PORTED_RESULTS
    if fixed and red_fingerprints == tried:
        _run_ported_cells(package, fixed, options, progress)
        ported = read_entry(path)
        # This drops a new red cell that the port did not fix.
        ported = ported.but(cells=[cell for cell in ported.cells if cell.id in fixed or ran_on_a_gpu(cell)])
    if tried or path.exists():
        write_own(path, as_json(_with_settings_named(ported, entry).but(tried=tried)))


def _profiles_of(package: BuiltPackage) -> list[str]:
    """Read anew, since this refresh may have added or removed ours."""
    return list(load_project(package.project.path, None).config.profiles)


def _under_the_present_config(ported: AtlasEntry, package: BuiltPackage) -> AtlasEntry:
    """A refresh that has no time to build must still drop what an edit of the config has outdated."""
    settings: set[str] = set()
    if PORTED in _profiles_of(package):
        settings = settings_that_hold(load_project(package.project.path, PORTED).config)
    return with_only(ported, lambda cell: not cell.inputs or cell.inputs.settings in settings)


def _port_new_reds(
    package: BuiltPackage, red_cells: Sequence[CellResult], ported: AtlasEntry, options: RunOptions, progress: Progress
) -> list[str]:
    """Returns the ids of all cells that the port then fixes.

    A new torch mostly fails as the one before it did, so our port goes first: a search builds its older cells again.
    """
    fixed = [cell.id for cell in ported.all_cells]
    new_reds = [cell.id for cell in red_cells if cell.id not in ported.tried]
    wanted = list(dict.fromkeys([*fixed, *new_reds]))
    if fixed:
        with_port = _run_ported_cells(package, wanted, options, progress)
        unmended = [cell for cell in new_reds if not _is_mended(package.build_of(cell), with_port.build_of(cell))]
        still_red = [cell for cell in red_cells if cell.id in unmended]
        # They are searched alone first. If no edit helps them, the port that we have stays, and nothing is rebuilt.
        if not (still_red and _search(package, still_red, options, progress)[0].fixed):
            return [cell for cell in wanted if cell not in unmended]
    return _find_port(package, [cell for cell in red_cells if cell.id in wanted], options, progress)


def _is_mended(red: FailedBuild, ported: FailedBuild) -> bool:
    """By the standard of a search: a port that drops a file or a kernel has mended nothing."""
    return ported.result.verdict in GOOD and not guard.loss([red], ported)


def _run_ported_cells(
    package: BuiltPackage, fixed: Sequence[str], options: RunOptions, progress: Progress
) -> BuiltPackage:
    # This empties the profile's part of the lock, so that it takes the release and versions of the plain cells.
    Lock(package.project.lock_path, PORTED, IndexAccess.NEVER, progress).save(whole_matrix=True)
    stored = Store(package.store.folder / PORTED).read().cells
    on_a_gpu = [cell.id for cell in stored if ran_on_a_gpu(cell)]
    with_port = BuiltPackage(package.folder, IndexAccess.IF_UNLOCKED, progress, [*fixed, *on_a_gpu])
    with_port.fill_gaps(options)
    return with_port


def _find_port(
    package: BuiltPackage, red_cells: Sequence[CellResult], options: RunOptions, progress: Progress
) -> list[str]:
    """Searches for a port and saves it. Returns the ids of the cells that it fixes."""
    outcome, bases = _search(package, red_cells, options, progress)
    _save_port(outcome.port, bases, package)
    return outcome.fixed


def _search(
    package: BuiltPackage, red_cells: Sequence[CellResult], options: RunOptions, progress: Progress
) -> tuple[PortOutcome, Sequence[Snapshot]]:
    outcome, bases = search_port(package.project, package.store, red_cells, [], False, None, options, progress)
    for cell, stuck in outcome.unfixed.items():
        progress.note(f"{cell} stays red: {stuck.reason}")
    return outcome, bases


def _save_port(port: Port, bases: Sequence[Snapshot], package: BuiltPackage) -> None:
    """The edits go into port.json, and the settings into the config's `ported` profile."""
    profile: dict[str, object] = {"build": port.build} if port.build else {}
    require_replaceable(package.folder / PORT, "edits", "move it away")
    if port.diff:
        edits = list_edits(bases[0], port.over(bases[0]), port.reasons)
        write_own(package.folder / PORT, json.dumps(edits.model_dump(mode="json")) + "\n")
        profile["patches"] = [PORT]
    else:
        (package.folder / PORT).unlink(missing_ok=True)
    config = package.project.path
    profiles = _profiles_of(package)
    if PORTED in profiles:  # its settings may be for an older release
        rewrite(config, config_with(config, {"profiles": {PORTED: None} if len(profiles) > 1 else None}))
    if profile:
        rewrite(config, config_with(config, {"profiles": {PORTED: profile}}))


def settings_added_by(ported: AtlasEntry, plain: AtlasEntry) -> list[str]:
    with_port, without_port = ported.installation, plain.installation
    added = [item for item in with_port.requires if item not in without_port.requires]
    added += [item for item in with_port.conda if item not in without_port.conda]
    added += [item for item in with_port.args if item not in without_port.args]
    added += [f"{name}={value}" for name, value in with_port.env.items() if without_port.env.get(name) != value]
    return added


def _with_settings_named(ported: AtlasEntry, plain: AtlasEntry) -> AtlasEntry:
    """Lists the port's build settings as a workaround. A port without a patch would otherwise not show in a result."""
    added = settings_added_by(ported, plain)
    workaround = f"built with {', '.join(added) or 'other build settings'}"

    cells = []
    for cell in ported.cells:
        workarounds = list(cell.workarounds)
        if added or not cell.patches:
            workarounds.append(workaround)
        cells.append(cell.but(workarounds=list(dict.fromkeys(workarounds))))
    return ported.but(cells=cells)


def ported_release(wanted: AtlasQuery, atlas: Path, plain: Snapshot | None = None) -> tuple[Patch, Snapshot]:
    """Applies our edits to the release, downloaded unless it is given. Returns their diff, and the patched release."""
    requirement = wanted.requirement
    path = wanted.folder / PORT if wanted.folder else None
    if not (path and path.exists()):
        having = ", ".join(sorted(port.parent.name for port in atlas.glob(f"*/{PORT}")))
        others = f"; it has one for {having}" if having else ""
        raise UsageError(f"the atlas has no patch for {requirement.name}{others}", _HOW_TO_PORT)
    edits = parse_json_document(EditList, path.read_bytes(), path)
    version = edits.release.rpartition(" ")[2]
    if not allows(requirement.specifier, version):
        raise UsageError(f"the atlas's patch is for {edits.release}, and not for {requirement}", _HOW_TO_PORT)
    if not plain:
        release = published.pin_release(f"{requirement.name}=={version}", "sdist")
        root = published.fetch_release(release, may_download=True)
        plain = Snapshot(root, tuple(list_source(root, obey_ignores=False)[0]), ".", Source(name=edits.release))
    ported = apply_edits(edits, plain)
    return Patch.of(PORT, edits.reasons, write_diff(plain, ported)), ported
