"""How to build one package from source for a torch, with what the atlas knows of that."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from knowngood.data import packages
from knowngood.layers.requirements import FIRST_SETUPTOOLS_WITHOUT_WHEEL
from knowngood.model import CellResult
from knowngood.requirements import allows, name_of
from knowngood.resolve.commands import install_command
from knowngood.resolve.plan import BuildSettings, Method, Origin, OriginKind, PlannedPackage
from knowngood.resolve.target import Target
from knowngood.results import atlas
from knowngood.results.atlas import AtlasEntry
from knowngood.verdicts import FAILED, GOOD
from knowngood.versions import TorchVersion, numbers

_USUAL_TOOLS = ("setuptools", "wheel", "ninja")


@dataclass(frozen=True)
class SourceBuild:
    package: PlannedPackage | None  # None where the atlas says that it fails, and has no port
    notes: list[str] = field(default_factory=list)
    works_with: str | None = None  # then: the nearest torch that it is known to build with


def plan_rebuild(
    name: str, version: str | None, origin: Origin, target: Target, entry: AtlasEntry | None
) -> SourceBuild:
    """The same release from the same origin. With no version, it is whichever is installed."""
    installed = (target.installed or {}).get(name)
    settings = BuildSettings(_variables_for(name, target), tools=_lacking_tools(target))
    before = str(installed.version) if installed and installed.version else None
    plain = PlannedPackage(name, version, origin, Method.BUILD, before, reinstalls=True, build=settings)
    if not (entry and target.torch and origin.kind is OriginKind.INDEX):
        return SourceBuild(plain)

    wanted = Requirement(f"{name}=={version}" if version else name)
    cells = [cell for cell in atlas.cells_of(entry, wanted) if cell.verdict in GOOD | FAILED and "torch" in cell.axes]
    if not version:  # the newest release speaks for the package
        cells = [cell for cell in cells if atlas.release_of(cell, entry) == atlas.release_of(cells[0], entry)]
    witnesses = _witnesses(cells, target.torch)
    if not witnesses:
        return SourceBuild(plain)
    return _by_the_atlas(plain, witnesses, cells, entry, target)


def needs_the_port(
    name: str, version: str, origin: Origin, torch: TorchVersion | None, entry: AtlasEntry | None
) -> bool:
    """Whether the atlas knows that this release works with this torch only with our patch."""
    known = plan_rebuild(name, version, origin, Target(torch), entry)
    return bool(known.package and known.package.method is Method.PORTED_BUILD)


def _builds(cell: CellResult) -> bool:
    return cell.verdict in GOOD or cell.fails_whatever_the_versions


def _release_of_torch(cell: CellResult) -> tuple[int, ...]:
    return TorchVersion.parse(cell.axes["torch"]).numbers


def _witnesses(cells: Sequence[CellResult], torch: TorchVersion) -> list[CellResult]:
    """The best cell with this torch. Failing that, the best of the nearest tested torch on either side."""

    def best_with(release: tuple[int, ...]) -> CellResult:
        candidates = [cell for cell in cells if _release_of_torch(cell) == release]
        return min(candidates, key=lambda cell: (not _builds(cell), atlas.is_ported(cell), cell.lean))

    tested = {_release_of_torch(cell) for cell in cells}
    same = [release for release in tested if release[: len(torch.numbers)] == torch.numbers]
    if same and torch.is_official_release:
        return [best_with(max(same))]
    below = [release for release in tested if release < torch.numbers]
    above = [release for release in tested if release >= torch.numbers]
    if below and above:
        return [best_with(max(below)), best_with(min(above))]
    return []


def _by_the_atlas(
    plain: PlannedPackage,
    witnesses: Sequence[CellResult],
    cells: Sequence[CellResult],
    entry: AtlasEntry,
    target: Target,
) -> SourceBuild:
    cell = witnesses[-1]
    release = f"{entry.package} {atlas.release_of(cell, entry)}"
    is_tested = len(witnesses) == 1
    where = f"torch {' and '.join(witness.axes['torch'] for witness in witnesses)}"
    if not is_tested:
        where += ", on either side of yours"

    only_lean = []
    if any(witness.lean and _builds(witness) for witness in witnesses):
        command = install_command([release.replace(" ", "==")])
        only_lean.append(f"With {where}, we tried only the build that this makes, and not pip's:\n  {command}")

    if not any(map(_builds, witnesses)):
        why = f": {cell.findings[0].message}" if cell.findings else ""
        return SourceBuild(None, [f"{release} is known to fail with {where}{why}"], _nearest_good(cells, target))
    if all(atlas.is_ported(witness) for witness in witnesses):
        how = "our patch" if cell.patches else "these settings"
        notes = [f"{release} builds with {where}, but only with {how}", *cell.patch_warnings, *only_lean]
        return SourceBuild(plan_from_cell(entry, cell, target, reinstalls=True), notes)
    if any(not _builds(witness) or atlas.is_ported(witness) for witness in witnesses):
        return SourceBuild(plain, [f"{release} builds as it is with only one of {where}", *only_lean])
    notes = only_lean or [f"{release} is known to build with {where}"]
    if cell.fails_whatever_the_versions:
        notes.append(f"but on a GPU, {cell.findings[0].message} ({cell.cause})")
    if not plain.version:
        return SourceBuild(plain, notes)
    return SourceBuild(plan_from_cell(entry, cell, target, reinstalls=True), notes)


def _nearest_good(cells: Sequence[CellResult], target: Target) -> str | None:
    own = target.torch.numbers if target.torch else ()

    def distance(cell: CellResult) -> list[int]:
        return [abs(theirs - ours) for theirs, ours in zip(_release_of_torch(cell), own, strict=False)]

    good = [cell for cell in cells if _builds(cell)]
    return min(good, key=distance).axes["torch"] if good else None


def plan_from_cell(entry: AtlasEntry, cell: CellResult, target: Target, reinstalls: bool = False) -> PlannedPackage:
    """The package as a good cell of the atlas built it."""
    name, version = name_of(entry.package), atlas.release_of(cell, entry)
    installed = (target.installed or {}).get(name)
    before = installed.version if installed else None
    reinstalls = reinstalls or bool(before and before.public == version)
    package = PlannedPackage(name, version, before=str(before) if before else None, reinstalls=reinstalls)
    how = atlas.installation_for(cell, entry)
    compiles_now = not (how.builds_on_first_use or how.is_prebuilt)
    if not (compiles_now or cell.patches):
        return package

    variables = dict(how.env)
    if archs := target.gpu or cell.build_settings.get("TORCH_CUDA_ARCH_LIST"):
        variables["TORCH_CUDA_ARCH_LIST"] = archs
    tools = {name_of(text): text for text in [*_USUAL_TOOLS, *how.requires]}
    lacking = [text for text in tools.values() if not _is_installed(text, target)]
    settings = BuildSettings(variables, how.args, lacking, how.conda)
    if not cell.patches:
        return replace(package, method=Method.BUILD, build=settings)
    settings = replace(settings, patch_command=cell.patch_sources[0])
    folder = Origin(OriginKind.FOLDER, f"./{entry.package}-{version}")
    return replace(package, origin=folder, method=Method.PORTED_BUILD, build=settings)


def _is_installed(text: str, target: Target) -> bool:
    installed = (target.installed or {}).get(name_of(text))
    return bool(installed and installed.version and allows(Requirement(text).specifier, installed.version))


def _variables_for(name: str, target: Target) -> dict[str, str]:
    """Without its switches, a build may download a wheel, or leave CUDA out."""
    variables = {}
    for switch in shlex.split(packages.named(name).switches):
        variable, _, value = switch.partition("=")
        variables[variable] = value
    if target.gpu:
        variables["TORCH_CUDA_ARCH_LIST"] = target.gpu
    return variables


def _lacking_tools(target: Target) -> list[str]:
    """An environment that uv made has no setuptools."""
    if target.installed is None:
        return []
    setuptools = target.installed.get("setuptools")
    if not setuptools:
        return ["setuptools"]
    if numbers(str(setuptools.version)) < FIRST_SETUPTOOLS_WITHOUT_WHEEL and "wheel" not in target.installed:
        return ["wheel"]
    return []
