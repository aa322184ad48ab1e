"""Taking out of a cell the packages that planning guessed, and that the project's real metadata does not ask for.

An sdist's metadata is that of the machine that released it. A package that no user would get can hide a missing
dependency, or overwrite the files of the right one, as the wheels for CUDA 12 and 13 do.
"""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import distributions

from packaging.utils import canonicalize_name

from knowngood.layers.cache import layer_path
from knowngood.layers.spec import Role
from knowngood.plan.planner import PlannedCell
from knowngood.requirements import applicable, name_of


def without_wrong_guesses(planned: PlannedCell, required: Sequence[str]) -> PlannedCell:
    """`required` is all that the build, the tests and the project ask for. With no change it returns `planned`."""
    pip = planned.layers.get("pip")
    python = planned.layers["python"].version
    guessed = set(map(name_of, applicable(planned.traits.requirements.packages, python)))
    if not pip or guessed <= set(map(name_of, applicable(required, python))):
        return planned

    needed = _with_their_dependencies(required, planned)
    packages = [package for package in pip.packages if canonicalize_name(package.name) in needed]
    sdists = [sdist for sdist in pip.sdists if canonicalize_name(sdist.package.name) in needed]
    if (packages, sdists) == (pip.packages, pip.sdists):
        return planned
    layers = dict(planned.layers)
    layers.pop("built", None)  # it is put together again from the sdists that stay
    del layers["pip"]
    if packages or sdists:
        layers["pip"] = pip.but(packages=packages, sdists=sdists)
    return replace(planned, layers=layers)


def _with_their_dependencies(required: Sequence[str], planned: PlannedCell) -> set[str]:
    """By the metadata in the cell's layers, which are installed, so that no index is asked."""
    python = planned.layers["python"].version
    roles: list[Role] = ["torch", "pip", "built"]  # a later layer's release hides an earlier one's
    folders = [str(layer_path(planned.layers[role].name)) for role in roles if role in planned.layers]
    requires = {canonicalize_name(each.name): each.requires or [] for each in distributions(path=folders)}
    visited: set[tuple[str, str]] = set()
    waiting = applicable(required, python)
    while waiting:
        requirement = waiting.pop()
        name = name_of(requirement)
        for extra in ["", *requirement.extras]:
            if (name, extra) not in visited:
                visited.add((name, extra))
                waiting += applicable(requires.get(name, []), python, extra)
    return {name for name, _ in visited}
