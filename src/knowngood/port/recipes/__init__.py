"""Each recipe looks at one failed build, and proposes the steps that would get past its errors.

Of the guesses that it makes for one cause, only the first untried one is taken at a time.
"""

from collections.abc import Callable, Iterator

from knowngood.port.attempt import Attempt
from knowngood.port.recipes import (
    architectures,
    device_properties,
    dispatch,
    includes,
    instantiation,
    left_out,
    misnamed,
    pkg_resources,
    renames,
    settings,
    standard,
    template_stubs,
)
from knowngood.port.steps import Step

RECIPES: list[Callable[[Attempt], Iterator[Step]]] = [
    standard.propose,
    pkg_resources.propose,
    settings.propose,
    architectures.propose,
    renames.propose,
    dispatch.propose,
    device_properties.propose,
    includes.propose,
    template_stubs.propose,
    misnamed.propose,
    instantiation.propose,
    left_out.propose,
]
