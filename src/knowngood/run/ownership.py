"""An output folder holds the results of one matrix. A run of another would erase them, so it is refused."""

import shlex
from pathlib import Path

from knowngood.errors import UsageError
from knowngood.model import Results
from knowngood.plan.planner import Plan
from knowngood.results.precedence import is_same_project
from knowngood.verdicts import BUILT

_USUAL_CONFIG = "matrix.yaml"


def require_own_results(stored: Results, plan: Plan, folder: Path) -> None:
    if owner := _other_owner(stored, plan, folder):
        suggested = folder / (plan.project.profile or plan.project.path.stem)
        fix = f"give this run a folder of its own, as with --out {shlex.quote(str(suggested))}, or delete those results"
        raise UsageError(f"{folder} holds the results of {owner}, which this run would erase", fix)


def _other_owner(stored: Results, plan: Plan, folder: Path) -> str | None:
    project = plan.project
    if not stored.config and not stored.cells:
        return None
    # Inside the project they are its own, also after its folder was renamed or its `source` changed.
    if not folder.is_relative_to(project.folder):
        sources = [planned.snapshot.info for planned in plan.cells]
        if sources and not is_same_project(stored, sources):
            return stored.project
    if stored.profile != project.profile:
        return f"profile `{stored.profile}`" if stored.profile else "the config without a profile"
    config = stored.config or _likely_config(stored, plan)
    if config != project.path.name and (project.folder / config).is_file():  # else it was renamed
        return config
    return None


def _likely_config(stored: Results, plan: Plan) -> str:
    """The first release did not record it."""
    built = {cell.id for cell in stored.cells if cell.verdict in BUILT}
    return plan.project.path.name if built <= plan.cell_ids else _USUAL_CONFIG
