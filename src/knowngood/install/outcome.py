"""What `install` did or would do, as it reports it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from knowngood.causes import Cause
from knowngood.finding import Finding, Hazard
from knowngood.frozen import Frozen


class PackageOutcome(Frozen):
    name: str
    version: str
    before: str | None
    origin: Literal["index", "publisher", "third-party", "built", "local"]
    ported: bool = False
    verdict: Literal["verified", "loads", "links"] | None = None
    reused: bool = False  # an earlier build of ours
    is_asked_for: bool = False
    is_changed: bool = True  # else it was there already
    supplier: str | None = None  # the publisher's or the third party's name in the table
    proof: str = ""  # in words
    patch: str | None = None
    hazards: list[Hazard] = []
    notes: list[str] = []


@dataclass(frozen=True)
class InstallOutcome:
    changed: bool = False
    packages: Sequence[PackageOutcome] = ()
    removed: Sequence[str] = ()
    findings: Sequence[Finding] = ()  # why it can't be done
    notes: list[str] = field(default_factory=list)  # an indented line in one is for pasting


class CannotInstallError(Exception):
    def __init__(self, *findings: Finding) -> None:
        self.findings = findings

    @classmethod
    def of(cls, cause: Cause, message: str, fix: str, evidence: str = "") -> "CannotInstallError":
        return cls(Finding.of(cause, message, evidence, fix))


def wrong_hash(name: str) -> CannotInstallError:
    message = f"the file of {name} does not have the hash that is listed for it"
    return CannotInstallError.of(Cause.NO_MATCHING_WHEEL, message, "find out who changed the file or the hash")
