"""The files that leave an environment and those that enter it, when staged packages are applied."""

import csv
import filecmp
import json
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from knowngood.binary.elf import LIBRARY_NAME
from knowngood.causes import Cause
from knowngood.environment.distributions import Distribution
from knowngood.environment.environment import Environment
from knowngood.files import file_sha256, walk_files
from knowngood.install.outcome import CannotInstallError
from knowngood.install.staging import Editable, StagedPackage

_PLACED = "knowngood-placed.json"  # in an editable package's metadata: what we put into its checkout, with each sha256
_SET_ASIDE = ".before-knowngood"
_EASY_INSTALL = "easy-install.pth"


@dataclass
class FileChanges:
    removed: list[Path] = field(default_factory=list)
    added: dict[Path, Path] = field(default_factory=dict)  # each staged file, by where it goes
    kept_as: dict[Path, Path] = field(default_factory=dict)  # the user's files that are in the way, with new names
    overwritten: dict[str, str] = field(
        default_factory=dict
    )  # packages that lose a file, each with the one that has it


def site_of(environment: Environment) -> Path:
    return Path(environment.imports.install_folder).resolve()


def changes_for(
    environment: Environment, staged: Sequence[StagedPackage], removed: Collection[str], scratch: Path
) -> FileChanges:
    site, changes = site_of(environment), FileChanges()
    leaving = [*removed, *(package.name for package in staged)]
    old = [environment.distributions[name] for name in leaving if name in environment.distributions]
    old = [distribution for distribution in old if _is_ours_to_remove(distribution, environment)]
    owners = _owners(environment, but=leaving)
    for distribution in old:
        changes.removed += [path for path in files_of(distribution, environment) if path not in owners]
        _leave_easy_install(distribution, changes, scratch)

    replaced = set(changes.removed)
    for package in staged:
        if package.editable:
            _place_in_checkout(package, package.editable, environment, changes)
        for name, file in package.files.items():
            target = Path(os.path.normpath(site / name))
            if not target.is_relative_to(site):
                _require_its_usual_place(package.name, name, target, environment)
            if target not in replaced and target.is_file() and not filecmp.cmp(target, file, shallow=False):
                _overwrite(target, package.name, owners.get(target), changes)
            changes.added[target] = file
    return changes


def _is_ours_to_remove(distribution: Distribution, environment: Environment) -> bool:
    """A package in a later folder of the path, such as the system's, is only hidden by the new one."""
    sites = [Path(folder).resolve() for folder in environment.imports.sites]
    site = site_of(environment)
    if distribution.site in sites and site in sites:
        return sites.index(distribution.site) <= sites.index(site)
    return True


def _owners(environment: Environment, but: Collection[str]) -> dict[Path, str]:
    owners = {}
    for name, distribution in environment.distributions.items():
        if name not in but:
            owners.update(dict.fromkeys(_recorded(distribution), name))
    return owners


def _recorded(distribution: Distribution) -> Iterator[Path]:
    site = str(distribution.site)
    for row in csv.reader(distribution.record.splitlines()):
        if row:
            yield Path(os.path.normpath(os.path.join(site, row[0])))
    for line in distribution.read("installed-files.txt").splitlines():  # of an old pip
        yield Path(os.path.normpath(f"{distribution.info}/{line}"))


def _require_its_usual_place(package: str, name: str, target: Path, environment: Environment) -> None:
    """A script or a data file is named from the folder of packages, so behind a link it would land anywhere."""
    folder = environment.imports.install_folder
    if Path(os.path.normpath(f"{folder}/{name}")).resolve() != target.resolve():
        message = f"{folder} leads through a link, so {package} would put a file outside the environment: {target}"
        fix = "link the environment's whole folder, and no part of it"
        raise CannotInstallError.of(Cause.UNAVAILABLE, message, fix)


def files_of(distribution: Distribution, environment: Environment) -> list[Path]:
    """What uninstalling it removes. Nothing of a checkout is among them."""
    site = site_of(environment)
    if distribution.is_editable and not distribution.record:  # after `setup.py develop`
        return [link for link in site.glob("*.egg-link") if canonicalize_name(link.stem) == distribution.name]
    if distribution.site.suffix == ".egg":
        return list(walk_files(distribution.site))
    inside = (Path(environment.imports.prefix).resolve(), distribution.site.parents[2])
    files = [path for path in _recorded(distribution) if any(map(path.is_relative_to, inside))]
    if not files:
        message = f"the installed {distribution.name} has no list of its files, so it can't be replaced safely"
        raise CannotInstallError.of(Cause.PACKAGE_VERSION_SKEW, message, "remove it the way that it was installed")
    for folder in {path.parent for path in files if path.suffix == ".py"}:
        stems = {path.stem for path in files if path.parent == folder} if folder == distribution.site else None
        files += [path for path in folder.glob("__pycache__/*") if not stems or path.name.partition(".")[0] in stems]
    for info in [distribution.info, *distribution.stale]:
        files += walk_files(info) if info and info.is_dir() else []
    return list(dict.fromkeys(files))


def _leave_easy_install(distribution: Distribution, changes: FileChanges, scratch: Path) -> None:
    """setuptools put a checkout or an egg on the path by a line in a file that all such packages share."""
    listing = Path(distribution.imports.install_folder).resolve() / _EASY_INSTALL
    if distribution.record or not listing.is_file():
        return
    lines = changes.added.get(listing, listing).read_text(errors="surrogateescape").splitlines()
    kept = [line for line in lines if (listing.parent / line).resolve() != distribution.site]
    if kept != lines:
        scratch.mkdir(exist_ok=True)
        (scratch / _EASY_INSTALL).write_text("".join(f"{line}\n" for line in kept), errors="surrogateescape")
        changes.added[listing] = scratch / _EASY_INSTALL


def _overwrite(target: Path, package: str, owner: str | None, changes: FileChanges) -> None:
    """Packages that share files are common, and pip lets the later one win. Then the proof imports both."""
    if owner == "torch":
        message = f"{package} would overwrite {target}, which is torch's"
        raise CannotInstallError.of(Cause.BUNDLED_LIBRARY, message, "keep torch's files out of that package")
    if owner:
        changes.overwritten[owner] = package
    else:
        _set_aside(target, changes)


def _set_aside(path: Path, changes: FileChanges) -> None:
    name, number = path.with_name(path.name + _SET_ASIDE), 1
    while os.path.lexists(name):
        number += 1
        name = path.with_name(f"{path.name}{_SET_ASIDE}.{number}")
    changes.kept_as[path] = name


def _place_in_checkout(
    package: StagedPackage, editable: Editable, environment: Environment, changes: FileChanges
) -> None:
    earlier = environment.distributions.get(package.name)
    placed_before = json.loads(earlier.read(_PLACED) or "{}") if earlier else {}

    def is_ours(path: Path) -> bool:
        return path.is_file() and placed_before.get(str(path)) == file_sha256(path)

    changes.removed += [
        path for path in map(Path, placed_before) if path.is_relative_to(editable.checkout) and is_ours(path)
    ]
    placed = {}
    for name, file in editable.files.items():
        target = editable.checkout / name
        is_a_library = LIBRARY_NAME.search(name)
        if os.path.lexists(target) and not (is_a_library or is_ours(target)):
            continue  # a generated file that git ignores, and that the user may have edited
        # An older build of this module would be overwritten, or would be imported in its place.
        rivals = [target]
        if is_a_library:
            rivals += [
                target.with_name(target.name.partition(".")[0] + suffix) for suffix in environment.imports.suffixes
            ]
        for rival in dict.fromkeys(rivals):
            is_the_same = rival == target and rival.is_file() and filecmp.cmp(rival, file, shallow=False)
            if os.path.lexists(rival) and not (is_ours(rival) or is_the_same):
                _set_aside(rival, changes)
        changes.added[target] = file
        placed[str(target)] = file_sha256(file)
    package.write_info(_PLACED, json.dumps(placed))
