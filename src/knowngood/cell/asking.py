"""Asking a wheel's back end, inside a cell, for what the project's files do not say."""

from dataclasses import replace

from knowngood.builds.kinds import WheelBuild
from knowngood.builds.shim import Sharing
from knowngood.builds.workspace import Workspace
from knowngood.cell import faults
from knowngood.cell.build_stage import prepare_build
from knowngood.cell.probing import run_probe
from knowngood.config.schema import Build
from knowngood.errors import UnavailableError
from knowngood.messages import BackendAnswer
from knowngood.plan.planner import PlannedCell


def ask_backend(planned: PlannedCell, build: Build, workspace: Workspace, sharing: Sharing) -> BackendAnswer:
    """With the variables and the source copy that its build would get."""
    command, _ = prepare_build(planned, build, workspace, sharing)
    argv = workspace.probe("ask_backend.py", WheelBuild(build, planned.traits).settings)
    log = workspace.folder.with_name("backend.log")
    probed = run_probe(workspace, replace(command, argv=argv), BackendAnswer(), log, build.timeout, "the back end")
    # Going on without the answer would blame the project for what it then lacks. A crash is for the build to show.
    ending = probed.ending
    was_ended = faults.ended_from_outside("the back end", ending.status - faults.SHELLS_SIGNAL_BASE)
    if probed.fault and (ending.timed_out or ending.out_of_memory or was_ended):
        raise UnavailableError(probed.fault.message, probed.fault.fix)
    return probed.report
