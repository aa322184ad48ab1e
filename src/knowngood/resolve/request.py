"""What `install` is asked for, and what planning that needs from the code that builds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from packaging.requirements import Requirement

from knowngood.fetch.index import IndexFile
from knowngood.requirements import name_of
from knowngood.resolve.conflicts import Conflict
from knowngood.resolve.plan import InstallPlan, Origin, PlannedPackage, SourcePackage


@dataclass(frozen=True)
class GivenPackage:
    """One that was named by its file, its folder or its repository. No index stands in for it."""

    package: PlannedPackage  # with its `wheel` or its `source`
    extras: frozenset[str] = frozenset()


@dataclass(frozen=True)
class InstallRequest:
    requirements: Sequence[Requirement] = ()  # by name
    given: Sequence[GivenPackage] = ()
    constraints: Sequence[Requirement] = ()
    hashes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by name: the sha256s that a file may have
    typed: Sequence[str] = ()  # the command's arguments, for a request that would work
    may_move_torch: bool = False  # only a torch that is named on the command line replaces the user's
    trusted: Sequence[str] = ()  # third parties
    upgrades: bool = False  # what is asked for by name is to be the newest that fits
    unfit: frozenset[str] = frozenset()  # what is asked for and installed, and must be replaced all the same
    mending: InstallPlan | None = None  # what `check --env` plans
    # What an earlier try taught.
    extensions: frozenset[str] = frozenset()  # packages that link against torch, and do not say so
    refused: frozenset[str] = frozenset()  # wheels that did not import

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*map(name_of, self.requirements), *(given.package.name for given in self.given)]))


class SourceReader(Protocol):
    def read_sdist(self, name: str, file: IndexFile) -> SourcePackage:
        """Downloads it, and runs none of it."""

    def read_installed(self, name: str, origin: Origin) -> SourcePackage:
        """From the folder, the sdist or the commit that a package was installed from."""

    def has_built(self, sdist: IndexFile) -> bool:
        """Whether an earlier build of it fits the environment."""


class UnsatisfiableError(Exception):
    def __init__(self, conflict: Conflict, mentioned: Sequence[str] = ()) -> None:
        self.conflict = conflict
        self.mentioned = mentioned or conflict.packages  # all the packages that have a part in it


class NeedsTorchError(Exception):
    """The environment has no torch, and what is asked for turns out to need one."""
