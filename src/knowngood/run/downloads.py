"""`run --download-only`: all that the plan's cells will need, on a machine that may have no network."""

import contextlib
import functools

from knowngood.cell.dependency_build import DependencyError
from knowngood.errors import UnavailableError
from knowngood.layers import sanitizer
from knowngood.layers.provision import Provisioner
from knowngood.plan.machine_lock import machine_layer
from knowngood.plan.planner import Plan
from knowngood.progress import Progress
from knowngood.run.cell_packages import with_all_requirements
from knowngood.run.isolation import our_bubblewrap
from knowngood.run.session import RunOptions, Session

_DRIVERS_CUDAS = (12, 13)  # the sanitizer must suit the other machine's driver, which is not known here


def download_for(plan: Plan, options: RunOptions, progress: Progress) -> int:
    """Returns the number of cells that can now run."""
    for planned in plan.cells:
        if planned.unavailable:
            raise planned.unavailable
    cells = [planned for planned in plan.cells if planned.can_run]
    with Session(plan, options, progress) as session, contextlib.ExitStack() as stack:
        our_bubblewrap(stack, progress)
        if plan.project.config.test.is_set:
            _download_sanitizers(session.provisioner, progress)
        for planned in cells:
            session.provisioner.hold(planned.layers, stack)
            with contextlib.suppress(DependencyError):  # that is the cell's result, which the run will show
                # Some requirements are known only once the build is asked, or a dependency is built.
                session.provisioner.hold(with_all_requirements(session, session.frozen(planned)).layers, stack)
    return len(cells)


def _download_sanitizers(provisioner: Provisioner, progress: Progress) -> None:
    for major in _DRIVERS_CUDAS:
        try:
            question = sanitizer.question(major)
            provisioner.ensure(machine_layer(question, functools.partial(sanitizer.pin, major), progress))
        except UnavailableError as error:
            progress.note(f"compute-sanitizer was not installed: {error.message}")
