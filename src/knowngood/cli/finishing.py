"""How `run` and `merge` end: history, reports, the table and the exit status."""

import argparse
import sys
from collections.abc import Collection

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.errors import EXIT_USAGE
from knowngood.model import Results, now
from knowngood.report.pages import write_reports
from knowngood.report.terminal import render_results, shortest_path
from knowngood.results.history import record_run
from knowngood.results.store import Store, as_json
from knowngood.run.expectations import exit_status, regression_status


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--history", action="store_true", help="add this run to history.jsonl, and report what changed")
    text = "`regression` fails only for a cell that was good before, and implies --history"
    parser.add_argument("--fail-on", choices=("failure", "regression"), default="failure", help=text)
    shared.add_require(parser)
    shared.add_json(parser)


def finish(
    options: argparse.Namespace, store: Store, touched: Collection[str], shown: Collection[str] | None = None
) -> int:
    """Only the cells in `touched` decide the exit status."""
    only_regressions = options.fail_on == "regression"

    def conclude(stored: Results) -> Results:
        results = record_run(stored, touched, store.folder, now()) if options.history or only_regressions else stored
        write_reports(results, store.folder)
        return results

    results = store.change(conclude)
    visible = results if shown is None else results.but(cells=[cell for cell in results.cells if cell.id in shown])
    console.show(render_results(visible, store.folder), to_stderr=options.json)
    console.show(f"page: {shortest_path(store.folder / 'index.html')}", to_stderr=options.json)
    if options.json:
        sys.stdout.write(as_json(results))
    cells = [cell for cell in results.cells if cell.id in touched]
    if only_regressions:
        status = regression_status(cells, results.changes or [])
    else:
        status = exit_status(cells, options.require == "verified")
    if status == EXIT_USAGE:
        console.show("error: there was no cell to run", to_stderr=True)
    return status
