"""Each recipe looks at one failed build, and proposes the steps that would get past its errors.

Of the guesses that it makes for one cause, only the first untried one is taken at a time.
"""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from knowngood.port.failed_build import FailedBuild
from knowngood.port.recipes import (
    architectures,
    custom_ops,
    device_properties,
    dispatch,
    includes,
    instantiation,
    left_out,
    misnamed,
    name_clash,
    python_modules,
    python_names,
    renames,
    settings,
    standard,
    streams,
    template_stubs,
    torchscript,
)
from knowngood.port.steps import Step

RECIPES: list[Callable[[FailedBuild], Iterator[Step]]] = [
    standard.propose,
    python_modules.propose,
    python_names.propose,
    torchscript.propose,
    custom_ops.propose,
    settings.propose,
    architectures.propose,
    renames.propose,
    dispatch.propose,
    device_properties.propose,
    includes.propose,
    name_clash.propose,
    template_stubs.propose,
    misnamed.propose,
    instantiation.propose,
    left_out.propose,
    streams.propose,
]


def steps_by_recipes(attempt: FailedBuild, tried: Collection[str]) -> list[Step]:
    """All the steps that can be taken together, so that one build gets past many errors."""
    steps: list[Step] = []
    for recipe in RECIPES:
        for proposed in recipe(attempt):
            step = replace(proposed, why=attempt.secrets.hide(proposed.why))
            if step.key not in tried and not any(_clash(step, other, attempt) for other in steps):
                steps.append(step)
    return steps


def _clash(step: Step, other: Step, attempt: FailedBuild) -> bool:
    if step.ends and other.ends:
        for finding in attempt.result.findings:
            if step.ends(finding) and other.ends(finding):  # two guesses at one error
                return True
    adds_nothing = step.edits and set(step.edits) <= set(other.edits)
    if adds_nothing or step.build.keys() & other.build.keys():
        return True
    return any(edit.overlaps(theirs) for edit, theirs in itertools.product(step.edits, other.edits))
