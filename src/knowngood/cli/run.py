"""`knowngood run` builds and tests every cell, and writes the reports."""

import argparse
import sys

from knowngood.cli import console, run_results
from knowngood.cli import options as shared
from knowngood.cli.planning import make_plan
from knowngood.report.text import plural
from knowngood.results.store import Store
from knowngood.run.downloads import download_for
from knowngood.run.matrix import run_matrix
from knowngood.run.recorder import output_files_of
from knowngood.run.session import RunOptions

EXAMPLES = [
    "knowngood run",
    "knowngood run --only torch=2.7.1,cuda=12.* --engine host",
    "knowngood run --require verified",
    "knowngood run --sample boundaries --budget 2h",
]


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_project(parser)
    shared.add_only(parser)
    shared.add_subset(parser)
    shared.add_update(parser)
    shared.add_out(parser)
    shared.add_engine(parser)
    shared.add_jobs(parser)
    parser.add_argument(
        "--budget",
        type=shared.seconds,
        metavar="DURATION",
        help="start no cell after this time, such as 90m; `boundaries` spends what is left on its gaps",
    )
    parser.add_argument("--no-cache", action="store_true", help="reuse no result and no object")
    shared.add_cache_limit(parser)
    shared.add_network(parser)
    parser.add_argument(
        "--confirm-imports", action="store_true", help="really import each binary under the matrix's other torches"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the cells on this Dask scheduler's workers")
    run_results.add_options(parser)


def execute(options: argparse.Namespace) -> int:
    shared.choose_network(options)
    run_options = RunOptions(
        engine=options.engine,
        jobs=options.jobs,
        use_cache=not options.no_cache,
        confirm_imports=options.confirm_imports,
        cache_limit=options.cache_limit,
        scheduler=options.scheduler,
        needs_gpu=options.require in ("verified", "clean"),
        deadline=shared.deadline(options),
    )
    with console.progress_display() as progress:
        plan = make_plan(options, progress)
        if options.download_only:
            cells = plural(download_for(plan, run_options, progress), "cell")
            console.show(
                f"the cache has all for {cells}; where there is no network, run this with --offline", options.json
            )
            if options.json:
                console.show_json(cells=[])
            return 0
        store = Store(shared.results_folder(options))
        answered = run_matrix(plan, run_options, store, progress)
    status = run_results.finish(options, store, answered, were_run_here=True)
    if any(planned.snapshot.logs for planned in plan.cells):  # only now do these files hold all of this run's output
        sys.stdout.flush()
        store.change(lambda results: results.but(output_files=output_files_of(plan)))
    return status
