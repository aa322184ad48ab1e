"""`knowngood atlas` refreshes the atlas's results, and renders its site."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

from knowngood.atlas.changes import changes_between, standings_of
from knowngood.atlas.refresh import RefreshReport, package_folders, refresh
from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.config.values import normalize_pattern
from knowngood.errors import EXIT_ERROR, EXIT_USAGE, ConfigError, FormatError
from knowngood.files import Document
from knowngood.plan.lock import IndexAccess
from knowngood.platforms import HOST, judge_for, require_supported_platform
from knowngood.report.atlas_site import AtlasSite
from knowngood.report.summary import counts
from knowngood.report.text import plural, printable, shortest_path
from knowngood.results.atlas import Atlas, AtlasEntry, ported_cells, read_entry
from knowngood.results.atlas_changes import add_changes, read_changes
from knowngood.results.atlas_wheels import IMPORTS, WheelResults, read_wheel_results
from knowngood.results.one_platform import platforms_of
from knowngood.results.store import RESULTS
from knowngood.run.session import RunOptions

EXAMPLES = [
    "knowngood atlas --update --budget 5h",
    "knowngood atlas --package torchsort",
    "knowngood atlas --site-only",
]


def _torch_pattern(text: str) -> str:
    try:
        return normalize_pattern("torch", text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path("atlas"), metavar="DIR", help="default: atlas/")
    parser.add_argument("--package", action="append", default=[], metavar="NAME", help="only this one; repeat for more")
    text = "only this torch or range, with no gap left in it; repeat it for more, in the order to take them"
    parser.add_argument("--torch", type=_torch_pattern, action="append", default=[], metavar="V", help=text)
    parser.add_argument("--budget", type=shared.seconds, metavar="DURATION", help="start no cell after this time")
    shared.add_cache_limit(parser)
    parser.add_argument("--site", type=Path, metavar="DIR", help="where the site goes; default: site/ in the atlas")
    parser.add_argument("--site-only", action="store_true", help="render the site from the results as they are")
    shared.add_update(parser)
    shared.add_engine(parser)


def execute(options: argparse.Namespace) -> int:
    folders = package_folders(options.folder, options.package)
    site = AtlasSite(options.site or options.folder / "site", options.folder)
    site.require_ours()  # before hours of builds
    read_changes(options.folder)  # for a damaged file to be refused before them too
    report, changes = RefreshReport(), []
    if not options.site_only:
        before = standings_of(Atlas(options.folder))
        report = _refresh(folders, options)
        changes = changes_between(before, standings_of(Atlas(options.folder)))
        add_changes(options.folder, changes)
    entries = _readable(options.folder.glob(f"*/{RESULTS}"), read_entry, report)
    wheels = _readable(options.folder.glob(f"*/{IMPORTS}"), read_wheel_results, report)
    platforms = {results.platform for results in wheels}.union(*(platforms_of(entry.cells) for entry in entries))
    judge_for(platforms.pop() if len(platforms) == 1 else HOST.name)  # the site may be rendered on any machine
    site.write(entries, wheels, read_changes(options.folder))

    lines = list(map(_summary_of_builds, entries))
    lines += map(_summary_of, wheels)
    lines += [printable(str(change)) for change in changes]
    lines += [f"error: {cell} did not finish" for cell in sorted(report.unfinished)]
    for folder, failure in report.not_updated.items():
        lines.append(printable(f"error: {folder.name} may have missed a new release: {failure.message}"))
    lines.append(f"site: {shortest_path(site.folder / 'index.html')}")
    console.show("\n".join(lines))
    for folder, failure in report.stopped.items():
        message = f"error: {folder.name} was left as it is: {failure.message}"
        if failure.fix:
            message += f"\n  fix: {failure.fix}"
        console.show(message, to_stderr=True)

    if any(isinstance(failure, ConfigError | FormatError) for failure in report.stopped.values()):
        return EXIT_USAGE
    return EXIT_ERROR if report.unfinished or report.stopped or report.not_updated else 0


def _readable(paths: Iterable[Path], read: Callable[[Path], Document], report: RefreshReport) -> list[Document]:
    documents = []
    for path in sorted(paths):
        try:
            documents.append(read(path))
        except FormatError as error:
            report.stopped.setdefault(path.parent, error)
    return documents


def _summary_of_builds(entry: AtlasEntry) -> str:
    mended = len(ported_cells(entry))
    return f"{entry.project}: {counts(entry.all_cells)}" + (f"; the port mends {mended}" if mended else "")


def _summary_of(results: WheelResults) -> str:
    working = [search for search in results.searches if not search.why_none]
    return f"{results.package}: a wheel works with {len(working)} of {plural(len(results.searches), 'torch release')}"


def _refresh(folders: list[Path], options: argparse.Namespace) -> RefreshReport:
    require_supported_platform()
    run_options = RunOptions(engine=options.engine, cache_limit=options.cache_limit, deadline=shared.deadline(options))
    access = IndexAccess.ALWAYS if options.update else IndexAccess.IF_UNLOCKED
    with console.progress_display() as progress:
        return refresh(folders, options.torch, access, run_options, progress)
