"""Choosing the packages that go beside a cell's torch: wheels, and sdists for packages that have no fitting wheel.

To learn what an sdist requires, uv would run its code on this machine. So uv never sees an sdist. It gets a placeholder
instead: an empty wheel with the requirements that can be read from the sdist's files.
"""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from knowngood.errors import UsageError
from knowngood.fetch import sdists, uv
from knowngood.fetch.index import IndexFile
from knowngood.fetch.uv_errors import ConflictError
from knowngood.files import digest_of
from knowngood.layers import companions
from knowngood.layers.requirements import Installed, Obstacle, resolve_beside, unmet
from knowngood.layers.spec import LayerSpec, Sdist
from knowngood.model import Package
from knowngood.requirements import name_of, parse_requirement
from knowngood.sources.build_traits import read_traits
from knowngood.sources.declared_requirements import requirements_of_extras
from knowngood.sources.published import sdist_snapshot

_MOST_SDISTS_READ = 100
_Release = tuple[str, str]  # a name and a version


@dataclass(frozen=True)
class _ReadSdist:
    """An sdist that was downloaded and read."""

    package: Package
    dependencies: Sequence[str] = ()
    build_requires: Sequence[str] = ()


def pin(
    requirements: Sequence[str],
    python: str,
    installed: Installed,
    torch_index: str | None = None,
    needed_by: Sequence[str] = (),
) -> LayerSpec:
    """Pins a layer with the packages that the requirements need and `installed` lacks.

    `needed_by` is the chain of sdists whose builds need this layer. It is there to detect a cycle.
    """
    chosen = _choose_sdists(requirements, python, installed)
    with tempfile.TemporaryDirectory() as folder:
        placeholders = [
            uv.placeholder(sdist.package.name, sdist.package.version, Path(folder), sdist.dependencies)
            for sdist in chosen
        ]
        wheels = resolve_beside(installed, [*requirements, *placeholders], python, uv.Uv().resolve)
    wheels = [wheel for wheel in wheels if installed.get(wheel.name) != wheel.version]
    wheels_for_torch = companions.for_torch(wheels, installed.get("torch", ""), python, torch_index)
    label = parse_requirement(requirements[0]).name
    if len(requirements) > 1:
        label += f"+{len(requirements) - 1}"
    return LayerSpec(
        role="pip",
        version=label,
        origin="wheels",
        packages=wheels_for_torch,
        from_torch_index=wheels_for_torch != wheels,
        sdists=[_with_build_requirements(sdist, python, installed, needed_by) for sdist in chosen],
        state=digest_of(python)[:8],
    )


def find_obstacles(
    dependencies: Sequence[str],
    required: Sequence[str],
    python: str,
    installed: Installed,
    torch_index: str | None = None,
) -> dict[str, Obstacle]:
    """The `dependencies` that can't be installed together with `required` and `installed`, each with the reason."""

    def can_resolve(requirements: Sequence[str], beside: Installed) -> bool:
        try:
            _choose_sdists([*required, *requirements], python, beside)
        except ConflictError:
            return False
        return True

    obstacles: dict[str, Obstacle] = {}
    for text in dependencies:
        if companions.is_lacking(name_of(text), installed.get("torch", ""), torch_index):
            obstacles[text] = "no-wheel"
    others = [text for text in dependencies if text not in obstacles]
    if can_resolve(others, installed):
        return obstacles
    if required:  # a conflict among these is an error, and no fault of a dependency
        _choose_sdists(required, python, installed)
    # Add the dependencies one by one, to see which of them cause the conflict.
    kept: list[str] = []
    for text in others:
        if can_resolve([*kept, text], installed):
            kept.append(text)
        elif can_resolve([*kept, text], {}):
            obstacles[text] = "moves-torch"
        else:
            obstacles[text] = "no-wheel"
    return obstacles


def _choose_sdists(requirements: Sequence[str], python: str, installed: Installed) -> list[_ReadSdist]:
    """The sdists that the requirements need; an empty list if wheels are enough. Raises ConflictError.

    It resolves again and again. After a conflict, it offers uv the sdists of the packages that lack wheels. After a
    success, it reads the sdists that uv chose, since their requirements may change the solution.
    """
    offered: dict[str, dict[str, IndexFile]] = {}  # by name, then by version
    read: dict[_Release, _ReadSdist] = {}
    # These are allowed last of all, or uv would take a pre-release's wheel where a user gets the release's sdist.
    pre_releases: list[str] = []
    while len(read) < _MOST_SDISTS_READ:
        try:
            with tempfile.TemporaryDirectory() as folder:
                _write_placeholders(offered, read, Path(folder))
                resolver = uv.Uv(releases_only=True, links=Path(folder) if offered else None)
                resolved = resolve_beside(installed, [*requirements, *pre_releases], python, resolver.choose_versions)
        except ConflictError as conflict:
            to_offer = [name for name in conflict.lacking_wheels if name not in (*offered, "torch")]
            wanted_pre_releases = [f"{name}>=0.dev0" for name in conflict.pre_released]
            to_allow = [text for text in wanted_pre_releases if text not in pre_releases]
            if to_offer:
                offered |= {name: sdists.without_wheels(name, python) for name in to_offer}
            elif to_allow:
                pre_releases += to_allow
            else:
                raise
            continue
        added = uv.versions_in(resolved).items() - installed.items()
        chosen = [(name, version) for name, version in added if version in offered.get(name, {})]
        unread = [release for release in chosen if release not in read]
        if not unread:
            return [read[release] for release in sorted(chosen)]
        for name, version in unread:
            read[name, version] = _read_sdist(name, offered[name][version])
    message = f"{', '.join(requirements[:4])} could not be resolved, even after {len(read)} sdists were read"
    raise ConflictError(message, "name their versions in `build.requires`")


def _write_placeholders(
    offered: Mapping[str, Mapping[str, IndexFile]], read: Mapping[_Release, _ReadSdist], folder: Path
) -> None:
    """The placeholder of an sdist that has not been read yet has no requirements."""
    for name, files in offered.items():
        for version in files:
            sdist = read.get((name, version))
            uv.placeholder(name, version, folder, sdist.dependencies if sdist else [])


def _read_sdist(name: str, file: IndexFile) -> _ReadSdist:
    package = file.locked(name).but(sha256=file.hash())
    try:
        snapshot = sdist_snapshot(package)
        traits = read_traits(snapshot)
    except UsageError:  # its build meets the same error, and reports it as this dependency's failure
        return _ReadSdist(package)
    return _ReadSdist(package, [*traits.requirements.packages, *requirements_of_extras(snapshot)], traits.requires)


def _with_build_requirements(sdist: _ReadSdist, python: str, installed: Installed, needed_by: Sequence[str]) -> Sdist:
    package = sdist.package
    if package.name in needed_by:
        raise ConflictError(f"{package.name} has no wheel, and can't be built without itself", "ask for a wheel")
    wanted = unmet(sdist.build_requires, python, installed)
    if not wanted:
        return Sdist(package=package)
    try:
        return Sdist(package=package, for_build=pin(wanted, python, installed, needed_by=[*needed_by, package.name]))
    except ConflictError as conflict:
        message = f"the build of its dependency {package.name} {package.version} can't be prepared: {conflict.message}"
        raise ConflictError(message, conflict.fix) from None
