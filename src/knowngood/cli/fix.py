import argparse
import os
from dataclasses import replace
from pathlib import Path

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.cli.planning import make_plan
from knowngood.errors import EXIT_ERROR, EXIT_FAILED, UsageError
from knowngood.own_files import PATCH
from knowngood.port.applying import apply_fix
from knowngood.port.fixing import Fix, fix_cells, is_red, require_writable_patch
from knowngood.port.helper import Helper
from knowngood.report.fix import render_fix
from knowngood.report.pages import write_reports
from knowngood.report.terminal import failure_blocks
from knowngood.results.store import Store
from knowngood.run.matrix import run_matrix
from knowngood.run.session import Options
from knowngood.verdicts import Verdict

EXAMPLES = [
    "knowngood fix",
    "knowngood fix --only cuda=13.* --apply",
    "knowngood fix --with 'cat >&2; $EDITOR . < /dev/tty > /dev/tty'",
]


def configure(parser: argparse.ArgumentParser) -> None:
    for add in (
        shared.add_project,
        shared.add_only,
        shared.add_out,
        shared.add_engine,
        shared.add_jobs,
        shared.add_json,
    ):
        add(parser)
    parser.add_argument("--to", type=Path, metavar="FILE", help=f"the patch; default: {PATCH} beside the config")
    parser.add_argument("--apply", action="store_true", help="also change your files and your config")
    text = "where no recipe fits, run this in a copy of the source, with the findings as JSON on standard input"
    parser.add_argument("--with", dest="command", metavar="COMMAND", help=text)
    parser.set_defaults(sample=None, shard=None)


def execute(options: argparse.Namespace) -> int:
    chosen, store = Options(options.engine, options.jobs), Store(shared.results_folder(options))
    # A live display would draw over an editor.
    with console.PlainProgress() if options.command else console.progress_display() as progress:
        plan = make_plan(options, progress)
        if plan.project.config.build.prebuilt:
            raise plan.project.error(["build", "prebuilt"], "a published wheel has no source to port", "name its sdist")
        target = Path(os.path.realpath(options.to)) if options.to else plan.project.folder / PATCH
        require_writable_patch(plan.project, target)
        answered = run_matrix(plan, replace(chosen, keeps_results=True), store, progress)
        results = store.read()
        write_reports(results, store.folder)
        cells = [cell for cell in results.cells if cell.id in answered and not cell.rule]
        if not cells:
            raise UsageError("there was no cell to run", "`knowngood plan` says why each is unsupported")
        helper = Helper(options.command, progress) if options.command else None
        fix = fix_cells(plan.project, store, answered, target, helper, chosen, progress)
    applied = apply_fix(fix, plan.project) if options.apply else None
    errors = [cell for cell in cells if cell.verdict is Verdict.ERROR and not is_red(cell)]
    console.show("\n\n".join([*failure_blocks(errors, store.folder), render_fix(fix, applied)]), to_stderr=options.json)
    if options.json:
        _show_json(fix)
    if fix.outcome.unfixed:
        return EXIT_FAILED
    return EXIT_ERROR if errors else 0


def _show_json(fix: Fix) -> None:
    outcome = fix.outcome
    console.show_json(
        patch=fix.patch and str(fix.patch),
        fixed=outcome.fixed,
        unfixed=list(outcome.unfixed),
        steps=[
            {"cause": step.cause, "files": step.files, "may_change_results": step.may_change_results, "why": step.why}
            for step in outcome.port.steps
        ],
        config=fix.config,
        proved=list(outcome.proved),
        why_unfixed={cell: stuck.reason for cell, stuck in outcome.unfixed.items()},
    )
