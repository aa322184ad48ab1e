"""Refreshing the atlas within a time budget.

It goes torch by torch, so that a small disk need hold only one at a time, and the most used come first.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from knowngood.atlas.ports import port_package
from knowngood.atlas.source_package import BuiltPackage
from knowngood.atlas.wheel_package import WheelPackage
from knowngood.atlas.wheel_trials import WheelTrials
from knowngood.causes import Cause
from knowngood.config.values import suggestion, value_matches
from knowngood.errors import FormatError, KnowngoodError, StoppedError, UsageError
from knowngood.plan.lock import IndexAccess
from knowngood.progress import Progress
from knowngood.requirements import name_of
from knowngood.results.atlas import CONFIG, read_entry
from knowngood.results.atlas_wheels import WHEELS_CONFIG
from knowngood.results.store import RESULTS
from knowngood.run.session import RunOptions
from knowngood.versions import minor_of, natural_key

_MOST_USED_TORCHES = ("2.7", "2.10", "2.11")


@dataclass
class RefreshReport:
    unfinished: set[str] = field(default_factory=set)  # the cells that ended in an error
    stopped: dict[Path, KnowngoodError] = field(default_factory=dict)  # the packages that could not go on
    not_updated: dict[Path, KnowngoodError] = field(default_factory=dict)  # those that went on with their lock


def refresh(
    folders: Sequence[Path], only_torch: Sequence[str], access: IndexAccess, options: RunOptions, progress: Progress
) -> RefreshReport:
    """A package that can't be planned keeps its lock and its results. `only_torch` are versions or ranges."""
    with contextlib.ExitStack() as stack:
        run = _Refresh(options, progress)
        trials = WheelTrials(options, stack, progress)
        for folder in folders:
            run.add(folder, access, trials)
        if only_torch:
            run.only(only_torch)
        else:
            run.everything()
        return run.finish()


class _Refresh:
    def __init__(self, options: RunOptions, progress: Progress) -> None:
        self._options, self._progress = options, progress
        self._built: dict[Path, BuiltPackage] = {}
        self._wheels: dict[Path, WheelPackage] = {}
        self._report = RefreshReport()
        self._current: Path | None = None

    def _turn_to(self, folder: Path) -> None:
        """A cell's lines of progress do not name its package."""
        if folder != self._current:
            self._progress.note(f"turning to {folder.name}")
        self._current = folder

    @contextlib.contextmanager
    def _alone(self, folder: Path) -> Iterator[None]:
        """After one package's trouble, the others go on."""
        try:
            yield
        except StoppedError:
            raise
        except KnowngoodError as error:
            self._report.stopped[folder] = error
            self._built.pop(folder, None)
            self._wheels.pop(folder, None)

    def add(self, folder: Path, access: IndexAccess, trials: WheelTrials) -> None:
        with self._alone(folder):
            if (folder / CONFIG).exists():
                self._built[folder] = BuiltPackage(folder, access, self._progress)
            else:
                self._wheels[folder] = WheelPackage(folder, trials, access is IndexAccess.ALWAYS, self._progress)

    @property
    def _torches(self) -> list[str]:
        """The last patch of each release comes before the other patches, and else the newest is first."""
        torches: set[str] = set()
        for package in self._built.values():
            torches |= package.torches
        for folder, wheels in list(self._wheels.items()):
            with self._alone(folder):
                torches |= wheels.torches
        oldest_first = sorted(torches, key=natural_key)
        last_patches = list({minor_of(torch): torch for torch in oldest_first}.values())
        others = [torch for torch in oldest_first if torch not in last_patches]
        return [*reversed(last_patches), *reversed(others)]

    def only(self, patterns: Sequence[str]) -> None:
        torches, chosen = self._torches, []
        for pattern in patterns:
            matching = [torch for torch in torches if value_matches("torch", pattern, torch)]
            if torches and not matching:
                raise UsageError(f"--torch {pattern}: none of these packages has such a torch in its config")
            chosen += matching
        self._go_through(dict.fromkeys(chosen), builds=True)

    def everything(self) -> None:
        torches = self._torches
        first = [next((torch for torch in torches if minor_of(torch) == minor), "") for minor in _MOST_USED_TORCHES]
        first = list(dict.fromkeys(filter(None, [*first, *torches[:1]])))
        self._go_through(first, builds=True)
        self._for_each_built(BuiltPackage.run_newest, even_late=True)
        self._for_each_built(BuiltPackage.run_boundaries)
        self._for_each_built(self._port)
        fills_gaps = self._options.deadline is not None
        self._go_through([torch for torch in torches if torch not in first], builds=fills_gaps)
        if fills_gaps:
            self._for_each_built(BuiltPackage.fill_gaps)

    def finish(self) -> RefreshReport:
        built = dict(self._built)
        # Once more: for red cells that were found in the gaps, and to publish newer results from a GPU.
        self._for_each_built(self._port, even_late=True)
        for folder, package in built.items():
            if package.not_updated:
                self._report.not_updated[folder] = package.not_updated[0]
            for cell, cause in package.errors.items():
                # A config limits the time of a build that is too large for the atlas, and the site says so.
                if cause != Cause.TIMEOUT:
                    self._report.unfinished.add(f"{folder.name} {cell}")
        return self._report

    def _port(self, package: BuiltPackage, options: RunOptions) -> None:
        port_package(package, options, self._progress)

    def _for_each_built(self, step: Callable[[BuiltPackage, RunOptions], None], even_late: bool = False) -> None:
        """`even_late` is for a step that has results to publish, also when no cell may start any more."""
        for folder, package in list(self._built.items()):
            if even_late or not self._options.is_out_of_time:
                self._turn_to(folder)
                with self._alone(folder):
                    step(package, self._options)

    def _go_through(self, torches: Iterable[str], builds: bool) -> None:
        for torch in torches:
            self._import_wheels(torch)
            for folder, package in list(self._built.items()):
                if builds and torch in package.torches and not self._options.is_out_of_time:
                    self._turn_to(folder)
                    with self._alone(folder):
                        package.run_torch(torch, self._options)

    def _import_wheels(self, torch: str) -> None:
        """The newest release of each, and then those that the others require, so that they can go together."""
        requirements = []
        for folder, package in list(self._wheels.items()):
            if torch in package.torches and not self._options.is_out_of_time:
                with self._alone(folder):
                    package.run_torch(torch)
                    requirements += package.requirements_with(torch)
        for requirement in requirements:
            for folder, package in list(self._wheels.items()):
                is_required = name_of(requirement) in package.names and torch in package.torches
                if is_required and not self._options.is_out_of_time:
                    with self._alone(folder):
                        package.run_as_required(requirement.specifier, torch)


def package_folders(atlas: Path, names: Sequence[str]) -> list[Path]:
    """The named packages, or all. The least recently tested come first, so that each has its turn on some night."""
    configs = sorted([*atlas.glob(f"*/{CONFIG}"), *atlas.glob(f"*/{WHEELS_CONFIG}")])
    folders = {canonicalize_name(path.parent.name): path.parent for path in configs}
    if not folders:
        raise UsageError(f"{atlas} holds no package", f"start one with `knowngood init --pypi NAME {atlas}/NAME`")
    for name in names:
        if canonicalize_name(name) not in folders:
            raise UsageError(f"{atlas} has no package {name}", suggestion(name, folders))
    chosen = {folders[canonicalize_name(name)] for name in names} or folders.values()
    for folder in chosen:
        if (folder / CONFIG).exists() and (folder / WHEELS_CONFIG).exists():
            message = f"{folder} has both {CONFIG} and {WHEELS_CONFIG}"
            raise UsageError(message, "keep the first to build it from source, or the second to import its wheels")
    return sorted(chosen, key=_last_tested)


def _last_tested(folder: Path) -> tuple[str, str]:
    try:
        cells = read_entry(folder / RESULTS).cells
    except (OSError, FormatError):  # the package is new or has only wheels, or refreshing it will report the damage
        cells = []
    return max((cell.tested_at or "" for cell in cells), default=""), folder.name
