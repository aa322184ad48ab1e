"""What is known of one project today, for `lookup` and `explain`."""

from dataclasses import replace
from pathlib import Path

from knowngood.errors import UsageError
from knowngood.model import CellResult
from knowngood.progress import Progress
from knowngood.results.shelf import Shelved, by_project, read_shelf, standing_cells, with_older_ones_marked
from knowngood.run.today import as_of_today


def known_cells(origin: str, config: Path, is_default_place: bool, progress: Progress) -> list[CellResult]:
    shelf = [_compared(file, config, progress) for file in read_shelf(origin)]
    files = _one_project(by_project(shelf), config.name if is_default_place else None, progress)
    marked = with_older_ones_marked(files)
    older = [file.place for file, after in zip(files, marked, strict=True) if file.results != after.results]
    if older:
        newer = ", ".join(file.place for file in files if file.place not in older) or "its later cells"
        progress.note(f"{', '.join(older)} was tested on an older source or other settings than {newer}")
    return standing_cells(marked)


def _compared(file: Shelved, config: Path, progress: Progress) -> Shelved:
    marked = file.folder and as_of_today(file.results, file.folder, config, progress)
    return replace(file, results=marked, is_compared=True) if marked else file


def _one_project(projects: list[list[Shelved]], config: str | None, progress: Progress) -> list[Shelved]:
    """One project's green must not pass for another's."""
    if len(projects) == 1:
        return projects[0]
    listed = "; ".join(f"{files[0].results.project or 'unnamed'} in {files[0].place}" for files in projects[:10])
    for files in projects:
        if config and any(file.results.config in (config, None) for file in files):
            progress.note(f"this answers for {files[0].results.project} alone, of: {listed}")
            return files
    raise UsageError(f"these are the results of {len(projects)} projects: {listed}", "name one of them with --from")
