"""`knowngood fix` ports the source to the cells that fail, and proves the patch."""

import argparse
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.cli.planning import make_plan
from knowngood.errors import EXIT_ERROR, EXIT_FAILED, UsageError
from knowngood.model import CellResult
from knowngood.own_files import PATCH
from knowngood.port.apply import Written, hand_over, undo_interrupted
from knowngood.port.fix import Fix, fix_cells, is_red
from knowngood.port.helper import Helper
from knowngood.port.left_patch import apply_left, left_in
from knowngood.port.patch_file import PatchFile
from knowngood.port.trials import edited_trial_patches
from knowngood.port.unproved import UnprovedEdits
from knowngood.report.fix import render_port
from knowngood.report.pages import write_reports
from knowngood.report.terminal import failure_blocks
from knowngood.report.text import shortest_path
from knowngood.results.store import Store
from knowngood.run.matrix import run_matrix
from knowngood.run.session import RunOptions
from knowngood.verdicts import Verdict

EXAMPLES = [
    "knowngood fix",
    "knowngood fix --only cuda=13.* --apply",
    "knowngood fix --with 'cat >&2; $EDITOR . < /dev/tty > /dev/tty'",
]


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_project(parser)
    shared.add_only(parser)
    shared.add_out(parser)
    shared.add_engine(parser)
    shared.add_jobs(parser)
    shared.add_json(parser)
    parser.add_argument("--to", type=Path, metavar="FILE", help=f"the patch; default: {PATCH} beside the config")
    parser.add_argument("--apply", action="store_true", help="also change your files and your config")
    text = "where no recipe fits, run this in a copy of the source, with the findings as JSON on standard input"
    parser.add_argument("--with", dest="command", metavar="COMMAND", help=text)
    parser.set_defaults(sample=None, shard=None)  # so that the config's `sample` applies, as in `run`


def execute(options: argparse.Namespace) -> int:
    folder = options.config.resolve().parent
    if options.apply and left_in(folder):
        return _apply_what_install_left(folder, options.json)
    run_options = RunOptions(options.engine, options.jobs)
    store = Store(shared.results_folder(options))
    # The command of --with may open an editor, which a live display would draw over.
    display = console.PlainProgress() if options.command else console.progress_display()
    with display as progress:
        for path in undo_interrupted(options.config):
            progress.note(f"an earlier --apply was cut short, and {shortest_path(path)} is now as it was before")
        plan = make_plan(options, progress)
        if plan.project.config.build.prebuilt:
            raise plan.project.error(["build", "prebuilt"], "a published wheel has no source to port", "name its sdist")
        patch_file = PatchFile.at(options.to or plan.project.folder / PATCH, plan.project)
        answered = run_matrix(plan, replace(run_options, keeps_results=True), store, progress)
        cells = _report_on_run(store, answered)

        if plan.project.config.build.workarounds.replace_flags:
            progress.note("`replace_flags` hides flags that a user's own build still has; without it, `fix` mends them")
        unproved = UnprovedEdits(plan.project.folder)
        for patch in edited_trial_patches(store):  # the search would overwrite the user's edits to these
            unproved.keep_patch(patch)
        helper = Helper(options.command, unproved, progress) if options.command else None
        try:
            fix = fix_cells(plan.project, store, answered, patch_file, helper, run_options, progress)
            written = hand_over(fix, plan.project, unproved, options.apply)
        except BaseException:
            for path in unproved.paths:
                progress.note(f"the unproved edits are kept in {shortest_path(path)}")
            raise

    errors = [cell for cell in cells if cell.verdict is Verdict.ERROR and not is_red(cell)]
    blocks = [*failure_blocks(errors, store.folder), render_port(fix, written)]
    console.show("\n\n".join(blocks), to_stderr=options.json)
    if options.json:
        _show_json(fix, written)
    if not all(stuck.is_a_hazard for stuck in fix.outcome.unfixed.values()):
        return EXIT_FAILED
    return EXIT_ERROR if errors else 0


def _apply_what_install_left(folder: Path, as_json: bool) -> int:
    undo_interrupted(folder / PATCH)
    lines = [f"changed {shortest_path(path)}" for path in apply_left(folder)]
    console.show("\n".join([*lines, "these were the edits that `knowngood install` had left here"]), to_stderr=as_json)
    if as_json:
        console.show_json(patch=None, fixed=[], unfixed=[], steps=[], config={}, proved=[], why_unfixed={}, kept=[])
    return 0


def _report_on_run(store: Store, answered: Collection[str]) -> list[CellResult]:
    """Writes the reports of the run before the search, and returns its cells that are not unsupported."""
    results = store.read()
    write_reports(results, store.folder)
    cells = [cell for cell in results.cells if cell.id in answered and not cell.rule]
    if not cells:
        raise UsageError("there was no cell to run", "`knowngood plan` says why each is unsupported")
    return cells


def _show_json(fix: Fix, written: Written) -> None:
    outcome = fix.outcome
    console.show_json(
        patch=str(fix.patch_file.path) if fix.patch else None,
        fixed=outcome.fixed,
        unfixed=list(outcome.unfixed),
        steps=[
            {"cause": step.cause, "files": step.files, "may_change_results": step.may_change_results, "why": step.why}
            for step in outcome.port.steps
        ],
        config=fix.shown_config,
        proved=list(outcome.proved),
        why_unfixed={cell: stuck.reason for cell, stuck in outcome.unfixed.items()},
        kept=[str(path) for path in [written.earlier_patch, *written.unproved] if path],
    )
