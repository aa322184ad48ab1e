"""One project's stored results with their stale cells marked, for `lookup` and `explain`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from knowngood.errors import UsageError
from knowngood.model import CellResult
from knowngood.platforms import judged
from knowngood.progress import Progress
from knowngood.results.one_platform import platforms_of
from knowngood.results.result_files import (
    ResultFile,
    by_project,
    read_result_files,
    standing_cells,
    with_older_ones_marked,
)
from knowngood.run.staleness import with_stale_cells_marked


def known_cells(origin: str, config: Path, is_default_place: bool, progress: Progress) -> list[CellResult]:
    """`origin` is a file, folder or address. In the default place, `config` picks among several projects' results."""
    files = _for_the_judged_platform(read_result_files(origin), progress)
    if not files:
        return []
    files = [_compared_with_project(file, config, progress) for file in files]
    files = _one_project(by_project(files), config.name if is_default_place else None, progress)
    marked = with_older_ones_marked(files)
    older = [before.place for before, after in zip(files, marked, strict=True) if before.results != after.results]
    if older:
        newer = ", ".join(file.place for file in files if file.place not in older) or "its later cells"
        progress.note(f"{', '.join(older)} was tested on an older source or other settings than {newer}")
    return standing_cells(marked)


def _for_the_judged_platform(files: Sequence[ResultFile], progress: Progress) -> list[ResultFile]:
    fitting = []
    for file in files:
        if others := platforms_of(file.results.cells) - {judged().name}:
            other = min(others)
            progress.note(f"{file.place} is for {other}, and does not count; --platform {other} asks about it")
        else:
            fitting.append(file)
    return fitting


def _compared_with_project(file: ResultFile, config: Path, progress: Progress) -> ResultFile:
    if not file.folder:
        return file
    marked = with_stale_cells_marked(file.results, file.folder, config, progress)
    if not marked:
        return file
    return replace(file, results=marked, is_compared=True)


def _one_project(projects: list[list[ResultFile]], config: str | None, progress: Progress) -> list[ResultFile]:
    """Picks one project's files, so that one project's good cells are never offered for another."""
    if len(projects) == 1:
        return projects[0]
    listed = "; ".join(f"{files[0].results.project or 'unnamed'} in {files[0].place}" for files in projects[:10])
    for files in projects:
        if config and any(file.results.config in (config, None) for file in files):
            progress.note(f"this answers for {files[0].results.project} alone, of: {listed}")
            return files
    raise UsageError(f"these are the results of {len(projects)} projects: {listed}", "name one of them with --from")
