"""What the atlas offers for a package: each release that works with a torch, be it a wheel or a build."""

from typing import Literal

from packaging.requirements import Requirement
from pydantic import Field

from knowngood.binary.archs import notes_on_extra_kernels, package_runs_on
from knowngood.binary.loader import DRIVER_LIBRARIES
from knowngood.data import packages
from knowngood.frozen import Frozen
from knowngood.model import ON_ANOTHER_TORCH, CellResult
from knowngood.requirements import allows, allows_python, applicable_without_markers, can_all_hold, name_of, range_for
from knowngood.results import atlas
from knowngood.results.atlas import AtlasEntry
from knowngood.results.atlas_wheels import WheelImport, WheelResults
from knowngood.results.gpus import cautions
from knowngood.verdicts import FAILED, GOOD, Verdict
from knowngood.versions import USUAL_PYTHON, TorchVersion, numbers

NEVER_TESTED = "never tested"
BUILT_FOR_ANOTHER_GPU = "we built it for another GPU; `install` builds it for yours"


class Offer(Frozen):
    """One release of a package, for one torch."""

    name: str
    version: str | None  # None where it is left to the installer
    verdict: Literal["verified", "loads", "links"] | None  # None: we have not tried it
    origin: Literal["index", "built", "publisher"]  # as in the answer of `install`
    tested_at: str | None = None
    lean: bool = False
    ported: bool = False
    is_clean: bool = False
    archs: list[str] = []  # of a wheel. A build is made for the user's GPU
    pythons: list[str] = []  # of a wheel
    requires_python: str = ""
    requires: list[str] = []
    added: list[str] = []  # what it needs, and does not declare
    notes: list[str] = []
    tried_with: dict[str, str] = Field({}, exclude=True)  # the version of each package that came with it
    built_for: list[str] = Field([], exclude=True)  # the compute capabilities on which our build runs

    @property
    def pins(self) -> list[str]:
        """What to ask an installer for."""
        return [f"{self.name}=={self.version}", *self.added] if self.version else []

    def runs_on(self, gpu: str) -> bool:
        return package_runs_on(self.name, self.archs, gpu)

    def suits_python(self, python: str) -> bool:
        """In `pythons`, 3.9+ stands for that one and all later."""
        from_then_on = [numbers(each) for each in self.pythons if each.endswith("+")]
        is_listed = not self.pythons or python in self.pythons or "any" in self.pythons
        has_a_wheel = is_listed or any(oldest <= numbers(python) for oldest in from_then_on)
        return has_a_wheel and allows_python(self.requires_python, python)

    @property
    def requirements(self) -> list[Requirement]:
        """With its own release, which others may have a range for."""
        return [Requirement(text) for text in [*self.pins, *self.requires]]


def disagreement(first: list[Requirement], second: list[Requirement]) -> str | None:
    """The package of which no release meets both lists. torch is left out, since each offer is for one."""
    for name in sorted({*map(name_of, first)} & {*map(name_of, second)} - {"torch"}):
        if not can_all_hold(range_for(name, [*first, *second])):
            return name
    return None


def doubt_about(offer: Offer, other: Offer) -> str | None:
    """We do not know what its dependencies declare. They may need the very release that it came with."""
    for requirement in other.requirements:
        name = name_of(requirement)
        tried = offer.tried_with.get(name)
        if tried and name not in ("torch", offer.name) and not allows(requirement.specifier, tried):
            needs = f"{name}{requirement.specifier}, which {other.name} needs"
            return f"it came with {name} {tried}, and its dependencies may not allow {needs}"
    return None


def offer_of_wheel(tried: WheelImport, results: WheelResults) -> Offer:
    assert tried.verdict == "loads" or tried.verdict == "links"
    release = results.release_of(tried)
    notes = []
    if results.conda:
        notes.append(f"your machine must have the libraries of {', '.join(results.conda)} (conda-forge's names)")
    if tried.verdict == "links":
        notes.append("its import needs a GPU, so only its libraries were loaded")
    elif any(library in DRIVER_LIBRARIES for library in release.libraries):
        notes.append("it needs the NVIDIA driver, for which NVIDIA's stub stood in")
    notes += notes_on_extra_kernels(release.name)
    return Offer(
        name=release.name,
        version=tried.version,
        verdict=tried.verdict,
        origin="index",
        tested_at=tried.tested_at,
        archs=release.archs,
        pythons=release.pythons,
        requires_python=release.requires_python,
        requires=release.requires,
        added=tried.added,
        tried_with=tried.installed,
        notes=[*notes, *filter(None, [results.note])],
    )


def wheel_offers(results: WheelResults) -> dict[str, list[Offer]]:
    """By torch, the newest release first."""
    offers = {}
    for torch in results.torches:
        offers[torch] = [offer_of_wheel(tried, results) for tried in results.tried_with(torch) if tried.works]
    return offers


def why_no_wheel(results: WheelResults, torch: str) -> str:
    search = results.search(torch)
    return search.why_none if search and search.why_none else NEVER_TESTED


def cells_by_torch(entry: AtlasEntry) -> dict[str, list[CellResult]]:
    """Those with the default build of a torch, and with what a GPU found in other cells of their release."""
    cells = atlas.cells_of(entry, Requirement(entry.package))
    by_torch: dict[str, list[CellResult]] = {}
    for cell in cells:
        torch = TorchVersion.parse(cell.axes.get("torch", ""))
        if torch.numbers and torch.is_official_release and not torch.build:
            by_torch.setdefault(torch.release, []).append(atlas.with_what_a_gpu_found(cell, cells))
    return by_torch


def built_offers(entry: AtlasEntry, cells: list[CellResult]) -> list[Offer]:
    """`cells` are those of one torch."""
    return [_offer_of_cell(cell, entry) for cell in cells if cell.verdict in GOOD]


def _offer_of_cell(cell: CellResult, entry: AtlasEntry) -> Offer:
    verdict: Literal["verified", "loads", "links"] = "verified" if cell.verdict is Verdict.VERIFIED else "loads"
    notes = [note for note in cautions(cell, None) if note.startswith(ON_ANOTHER_TORCH) or note not in cell.notes]
    release = atlas.release_of(cell, entry)
    is_the_followed_release = entry.project.endswith(f" {release}")
    requires = applicable_without_markers(list(map(Requirement, entry.requires)), USUAL_PYTHON)
    return Offer(
        name=name_of(entry.package),
        version=release,
        verdict="links" if cell.import_needs_a_gpu else verdict,
        origin="built",
        tested_at=cell.tested_at,
        lean=cell.lean,
        ported=atlas.is_ported(cell),
        added=packages.named(name_of(entry.package)).undeclared_needs(release),
        requires=list(map(str, requires)) if is_the_followed_release else [],
        tried_with=entry.installed.get(cell.axes["torch"], {}) if is_the_followed_release else {},
        built_for=[capability for artifact in cell.artifacts for capability in artifact.runs_on],
        is_clean=not cell.why_not_clean,
        notes=[*notes, *atlas.limits_of(entry)],
    )


def why_no_build(cells: list[CellResult]) -> str:
    """`cells` are those of one torch."""
    for cell in cells:
        if cell.verdict in FAILED and cell.findings:
            return f"{cell.findings[0].message} ({cell.cause})"
    return next((cell.rule_detail for cell in cells if cell.rule_detail), NEVER_TESTED)
