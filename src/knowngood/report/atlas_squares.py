"""The rows of the atlas's table: for each package and torch, a square, and what it opens."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from knowngood.causes import Cause
from knowngood.data.packages import named
from knowngood.model import CellResult
from knowngood.report.lookup import evidence_of
from knowngood.resolve.commands import install_command
from knowngood.resolve.publisher_names import NOT_TRIED_BY_US, publishers_wheels
from knowngood.results.atlas import (
    AtlasEntry,
    is_ported,
    limits_of,
    ported_cells,
    release_of,
    unknown_to_install,
    with_what_a_gpu_found,
)
from knowngood.results.atlas_wheels import WheelImport, WheelResults
from knowngood.results.gpus import cautions
from knowngood.results.offers import offer_of_wheel
from knowngood.verdicts import FAILED, GOOD, Verdict
from knowngood.versions import TorchVersion, minor_of

_NO_TORCH = "none"  # the column of the cells that have no torch


@dataclass(frozen=True)
class Mark:
    """A sign in the front page's table. `style` is its CSS class, and `words` its entry in the legend."""

    style: str
    sign: str
    words: str


_VERIFIED = Mark("verified", "✓✓", "verified on a GPU")
_WITH_HAZARDS = Mark("verified", "✓✓!", "verified on a GPU, with hazards")
_LOADS = Mark("loads", "✓", "imports")
_LEAN = Mark("loads", "✓ⁱ", "imports as knowngood install builds it")
_LINKS = Mark("loads", "✓ᵍ", "its libraries load; its import needs a GPU")
_PORTED_VERIFIED = Mark("verified", "✓✓ᵖ", "verified with our patch")
_PORTED = Mark("loads", "✓ᵖ", "imports with our patch")
_FAILS = Mark("failed", "✗", "fails")
_LIKELY = Mark("between", "(✓)", "untested, between two that load")
_UNLIKELY = Mark("between", "(✗)", "untested, between two that fail")
_UNFINISHED = Mark("error", "…", "too large to finish")
_RULED_OUT = Mark("unsupported", "–", "ruled out")
_UNTESTED = Mark("never", "·", "untested")
# If one square has several cells, the earliest of these marks is shown.
LEGEND = (
    _VERIFIED,
    _WITH_HAZARDS,
    _LOADS,
    _LEAN,
    _LINKS,
    _PORTED_VERIFIED,
    _PORTED,
    _FAILS,
    _LIKELY,
    _UNLIKELY,
    _UNFINISHED,
    _RULED_OUT,
    _UNTESTED,
)


@dataclass(frozen=True)
class Result:
    """One entry in an opened square."""

    mark: Mark
    title: str
    lines: Sequence[str] = ()
    code: Sequence[str] = ()  # errors and commands
    link: str | None = None  # to the cell, on its package's page


@dataclass(frozen=True)
class Square:
    marks: Sequence[Mark] = ()
    label: str = ""  # the release, where each torch has another
    results: Sequence[Result] = ()


@dataclass(frozen=True)
class Row:
    package: str
    release: str  # empty for wheels
    link: str | None
    squares: dict[str, Square] = field(default_factory=dict)  # by torch's first two numbers
    new_name: str | None = None


def row_of_wheels(results: WheelResults) -> Row:
    by_minor: dict[str, list[Result]] = {}
    labels: dict[str, str] = {}
    for torch in results.torches:
        shown = by_minor.setdefault(minor_of(torch), [])
        tries = sorted(results.tried_with(torch), key=lambda tried: not tried.works)
        if (search := results.search(torch)) and search.why_none:
            shown.append(Result(_RULED_OUT, f"No release for torch {torch}", [search.why_none]))
        shown += [_result_of_import(tried, results) for tried in tries]
        if tries and tries[0].works:
            labels.setdefault(minor_of(torch), tries[0].version)
    squares = {}
    for minor, shown in by_minor.items():
        squares[minor] = Square([min((each.mark for each in shown), key=LEGEND.index)], labels.get(minor, ""), shown)
    return Row(results.package, "", None, squares, named(results.package).renamed_to)


def _result_of_import(tried: WheelImport, results: WheelResults) -> Result:
    release = results.release_of(tried)
    title = f"{release.name} {tried.version} with torch {tried.torch}"
    lines = [f"its wheel, under Python {tried.python} and CUDA {tried.cuda}; tested {tried.tested_at[:10]}"]
    if not tried.works:
        lines += [f"{finding.cause}: {finding.message}" for finding in tried.findings[:1]]
        mark = _RULED_OUT if tried.verdict == "unsupported" else _FAILS
        return Result(mark, title, lines, [tried.error] if tried.error else [])
    offer = offer_of_wheel(tried, results)
    lines.append("its kernels were not run")
    if release.archs:
        lines.append(f"device code: {', '.join(release.archs)}")
    command = install_command([f"torch=={tried.torch}", *offer.pins])
    return Result(_LOADS if tried.verdict == "loads" else _LINKS, title, [*lines, *offer.notes], [command])


def row_of_builds(entry: AtlasEntry) -> Row:
    """It shows one release: the one that was tested last."""
    last_tested = max(entry.cells, key=lambda cell: cell.tested_at or "", default=None)
    release = release_of(last_tested, entry) if last_tested else entry.project.rpartition(" ")[2]
    cells = [cell for cell in [*entry.all_cells, *ported_cells(entry)] if release_of(cell, entry) == release]
    by_minor: dict[str, list[CellResult]] = {}
    for cell in cells:
        minor = minor_of(cell.axes.get("torch", "")) or _NO_TORCH
        by_minor.setdefault(minor, []).append(with_what_a_gpu_found(cell, cells))
    squares = {minor: _square_of_cells(group, entry) for minor, group in by_minor.items()}
    return Row(entry.package, release, f"{quote(entry.package)}/index.html", squares)


def _square_of_cells(cells: Sequence[CellResult], entry: AtlasEntry) -> Square:
    """It shows the best mark. If a cell with another toolkit fails and has no patch, it shows that failure too."""
    results = [_result_of_cell(cell, entry) for cell in cells]
    results.sort(key=lambda result: LEGEND.index(result.mark))
    marks = [results[0].mark]
    ported = {cell.id for cell in cells if is_ported(cell)}
    still_fails = any(cell.verdict in FAILED and cell.id not in ported for cell in cells)
    if still_fails and _FAILS not in marks:
        marks.append(_FAILS)
    return Square(marks, "", results)


def _result_of_cell(cell: CellResult, entry: AtlasEntry) -> Result:
    torch, pin = cell.axes.get("torch", _NO_TORCH), f"{entry.package}=={release_of(cell, entry)}"
    lines = [f"built from source; {evidence_of(cell)}"] if cell.tested_at else []
    lines += [f"{finding.cause}: {finding.message}" for finding in cell.findings[:1]]
    lines += filter(None, [cell.rule_detail])
    code = []
    if cell.verdict in GOOD:
        lines += [*cautions(cell, None), *limits_of(entry)]
        if cell.verdict is Verdict.LOADS:
            lines.append("its kernels were not run")
        pins = [pin] if torch == _NO_TORCH else [f"torch=={torch}", pin]
        if in_place_of_commands := unknown_to_install(entry):
            lines += in_place_of_commands
        else:
            code = [install_command(pins), *cell.patch_sources]
    elif addresses := publishers_wheels(entry, TorchVersion.parse(torch)):
        lines.append(f"its publisher's wheel ({NOT_TRIED_BY_US}):")
        code = addresses
    elif cell.verdict in FAILED and entry.repository:
        lines.append(f"the whole source is at {entry.repository}")
    page = "ported/index.html" if is_ported(cell) else "index.html"
    link = f"{quote(entry.package)}/{page}#cell={quote(cell.id)}"
    return Result(_mark(cell), f"{pin.replace('==', ' ')} with torch {torch}", lines, code, link)


def _mark(cell: CellResult) -> Mark:
    if cell.verdict is Verdict.VERIFIED and cell.hazards:
        return _WITH_HAZARDS
    if is_ported(cell):
        return _PORTED_VERIFIED if cell.verdict is Verdict.VERIFIED else _PORTED
    if cell.verdict is Verdict.VERIFIED:
        return _VERIFIED
    if cell.import_needs_a_gpu:
        return _LINKS
    if cell.verdict is Verdict.LOADS:
        return _LEAN if cell.lean else _LOADS
    if cell.verdict in FAILED:
        return _FAILS
    if cell.between:
        return _UNLIKELY if cell.between.cause else _LIKELY
    if cell.cause == Cause.TIMEOUT:
        return _UNFINISHED
    return _RULED_OUT if cell.verdict is Verdict.UNSUPPORTED else _UNTESTED
