"""Reading several results files, local or published, and combining them into one answer for each cell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.errors import UnavailableError, UsageError
from knowngood.model import CellResult, Owner, Results
from knowngood.own_files import is_same_owner
from knowngood.redaction import redact
from knowngood.results.atlas import PORTED
from knowngood.results.gaps import with_gaps_described
from knowngood.results.precedence import ResultOrigin, standing
from knowngood.results.store import RESULTS, parse_results, read_results
from knowngood.verdicts import BUILT, FAILED

HAS_PORTED_PAGE = "has_ported_page"  # a key of the results on an atlas's site, where no folder can be listed
_MAX_DOWNLOAD = 256 << 20


@dataclass(frozen=True)
class ResultFile:
    place: str  # its path or address, for messages
    results: Results
    folder: Path | None = None  # None for one that was downloaded
    is_compared: bool = False  # its `stale` marks come from comparing it with the project's current inputs


def read_result_files(origin: str) -> list[ResultFile]:
    """Reads a results file, all results under a folder (the least nested first), or those at a published address."""
    if re.match(r"https?://", origin):
        return _published_at(origin)
    path = Path(origin)
    files = [path]
    if path.is_dir():
        # The first release's `bisect` left results of its own there.
        files = [file for file in path.rglob(RESULTS) if ".bisect" not in file.relative_to(path).parts]
    if not files:
        raise UsageError(f"{path} holds no {RESULTS}", "`knowngood run` writes one; --from names another place")
    files.sort(key=lambda file: (len(file.parts), file))
    return [ResultFile(str(file), _all_located(read_results(file), str(file.parent)), file.parent) for file in files]


def _published_at(origin: str) -> list[ResultFile]:
    url = _results_url(origin)
    folder_url = url.partition("?")[0].rpartition("/")[0]
    files = [ResultFile(redact(origin), _all_located(_download(url), redact(folder_url)))]
    if HAS_PORTED_PAGE in (files[0].results.model_extra or {}):
        ported = f"{folder_url}/{PORTED}/{RESULTS}"
        files.append(ResultFile(redact(ported), _download(ported)))
    return files


def is_of_an_atlas(results: Results) -> bool:
    return "installation" in (results.model_extra or {})


def located(cell: CellResult, folder: str) -> CellResult:
    """Puts `folder`, the path or address of the results' folder, before the relative paths of the cell's patches."""
    if cell.last_known:
        cell = cell.but(last_known=located(cell.last_known, folder))
    if not cell.patches:
        return cell
    sources = []
    for source in cell.patch_sources:
        if source.startswith("patches/"):  # any other source is a command
            source = f"{folder}/{source}"
        sources.append(source)
    return cell.but(patch_sources=sources)


def _all_located(results: Results, folder: str) -> Results:
    return results.but(cells=[located(cell, folder) for cell in results.cells])


def _results_url(url: str) -> str:
    """The address may be that of results.json, of the page, or of their folder."""
    if url.partition("?")[0].endswith(".json"):
        return url
    return re.sub(r"/?(index\.html)?([#?].*)?$", "", url, count=1) + f"/{RESULTS}"


def _download(url: str) -> Results:
    from knowngood.fetch import http  # slow to import, and most look-ups are local

    try:
        with http.get(url, url, server="the server") as reply:
            content = http.read_body(reply, url, _MAX_DOWNLOAD)
    except UnavailableError as error:
        raise UsageError(error.message, "check --from") from None
    return parse_results(content, redact(url))


def by_project(files: Sequence[ResultFile]) -> list[list[ResultFile]]:
    """Groups the files by project. Two releases of one package count as two projects."""
    projects: list[list[ResultFile]] = []
    for file in files:
        for project in projects:
            if any(_are_one_project(file, other) for other in project):
                project.append(file)
                break
        else:
            projects.append([file])
    return projects


def _are_one_project(first: ResultFile, second: ResultFile) -> bool:
    if _source_fingerprints(first) & _source_fingerprints(second):
        return True
    first_owner, second_owner = _comparable_owner(first), _comparable_owner(second)
    if not first_owner or not second_owner:
        return first.results.project == second.results.project
    releases = {file.results.project.partition(" ")[2] for file in (first, second) if _is_of_a_release(file)}
    return is_same_owner(first_owner, second_owner) and len(releases) < 2


def _source_fingerprints(file: ResultFile) -> set[str]:
    return {cell.source.fingerprint for cell in file.results.cells if cell.source} - {""}


def _is_of_a_release(file: ResultFile) -> bool:
    return bool(re.fullmatch(r"\S+ \d\S*", file.results.project))


def _comparable_owner(file: ResultFile) -> Owner | None:
    """The owner with an absolute path to its config, so that results in two folders can be compared."""
    owner = file.results.owner
    if not owner:
        return None
    if owner.config and file.folder:
        config = (file.folder / owner.config).resolve()
        # Results that were gathered from several projects all point to one folder, which has none of their configs.
        if config.is_file():
            return owner.but(config=str(config))
    return owner.but(config=None)


def current_cells(results: Results) -> list[CellResult]:
    """The cells that were built and are not marked stale."""
    known = (cell.last_known or cell for cell in results.cells)
    return [cell for cell in known if cell.verdict in BUILT and not cell.stale]


def source_of(cell: CellResult) -> str:
    if cell.inputs:
        return cell.inputs.source
    return cell.source.fingerprint if cell.source else ""


def have_same_basis(first: CellResult, second: CellResult, with_settings: bool) -> bool:
    """Whether two cells, of any axes, were tested on one state of the project."""
    if with_settings and first.inputs and second.inputs and first.inputs.settings != second.inputs.settings:
        return False
    if first.axes.get("ref") != second.axes.get("ref"):  # two refs are meant to have different sources
        return True
    return source_of(first) == source_of(second)


def latest_by_ref(cells: Sequence[CellResult]) -> list[CellResult]:
    """For each ref, the cell that was tested last."""
    by_date = sorted(cells, key=lambda cell: (cell.tested_at or "", cell.verdict in FAILED))
    return list({cell.axes.get("ref"): cell for cell in by_date}.values())


def outdated_by(results: Results, latest: Sequence[CellResult], with_settings: bool) -> Results:
    """Marks as stale each cell that was tested on another state of the project than the `latest` cells."""

    def mark(cell: CellResult) -> CellResult:
        if cell.last_known:
            return cell.but(last_known=mark(cell.last_known))
        if cell.verdict not in BUILT or all(have_same_basis(cell, other, with_settings) for other in latest):
            return cell
        return cell.but(stale=True)

    return results.but(cells=list(map(mark, results.cells)))


def with_older_ones_marked(files: Sequence[ResultFile]) -> list[ResultFile]:
    """Marks stale cells in the files that could not be compared with a project.

    The source that was tested last counts as the current one. So do the last settings, but each matrix has its own.
    """
    latest = _latest_in(files)
    marked = []
    for file in files:
        # An atlas marks its own, and keeps plain results beside lean ones on purpose.
        if file.is_compared or is_of_an_atlas(file.results):
            marked.append(file)
            continue
        same_matrix = [other for other in files if _matrix_of(other) == _matrix_of(file)]
        results = outdated_by(file.results, latest, with_settings=False)
        results = outdated_by(results, _latest_in(same_matrix), with_settings=True)
        marked.append(replace(file, results=results))
    return marked


def _latest_in(files: Sequence[ResultFile]) -> list[CellResult]:
    cells = []
    for file in files:
        cells += current_cells(file.results)
    return latest_by_ref(cells)


def _matrix_of(file: ResultFile) -> tuple[str | None, str | None]:
    return file.results.config, file.results.profile


def standing_cells(files: Sequence[ResultFile]) -> list[CellResult]:
    """One result for each cell of each matrix. A cell with equal inputs in two matrices counts once."""
    by_matrix: dict[object, CellResult] = {}
    for file in files:
        for cell in with_gaps_described(file.results).all_cells:
            key = (_matrix_of(file), cell.id)
            if cell.verdict or key not in by_matrix:
                by_matrix[key] = standing(by_matrix.get(key), cell, ResultOrigin.ELSEWHERE)
    by_inputs: dict[object, CellResult] = {}
    for matrix_key, cell in by_matrix.items():
        inputs = (cell.last_known or cell).inputs
        inputs_key = (cell.id, inputs.model_dump_json()) if inputs else matrix_key
        by_inputs[inputs_key] = standing(by_inputs.get(inputs_key), cell, ResultOrigin.ELSEWHERE)
    return list(by_inputs.values())
