"""Asking a project's setup.py for its CUDA switch, where `init` could only guess. It runs only in isolation."""

import contextlib
from pathlib import Path

from knowngood.cell.build_stage import ask_for_the_switch
from knowngood.config.load import load_project
from knowngood.errors import KnowngoodError
from knowngood.plan.lock import IndexAccess
from knowngood.plan.planner import Planner
from knowngood.progress import Progress
from knowngood.run.isolation import isolating_engine
from knowngood.run.session import RunOptions, Session


def cuda_switch_of(config: Path, progress: Progress) -> str | None:
    """As NAME=VALUE or --option. It uses the config's first cell, whose layers a run needs anyway."""
    try:
        with contextlib.ExitStack() as stack:
            options = RunOptions(isolating_engine(None, "asking", stack, progress).name)
        progress.note("only running setup.py tells whether it builds its CUDA code, so a cell will do that")
        project = load_project(config)
        planner = Planner(project, IndexAccess.IF_UNLOCKED, [], progress)
        plan = planner.plan(planner.select([])[0][:1], [])
        planner.lock.save(whole_matrix=False)
        (planned,) = plan.cells
        if not planned.can_run:
            return None
        with Session(plan, options, progress) as session, session.workspace(planned) as workspace:
            return ask_for_the_switch(planned, project.config.build, workspace, session.sharing)
    except KnowngoodError as error:
        progress.note(f"setup.py may need a switch for CUDA, and could not be asked: {error.message}")
        return None
