"""The inputs that a result depends on. Reuse, staleness, merging and `lookup` all compare these."""

import functools
import itertools

from knowngood import __version__
from knowngood.config.schema import Config
from knowngood.files import digest_of, file_sha256, walk_files
from knowngood.model import Inputs
from knowngood.plan.planner import PlannedCell
from knowngood.resources import PACKAGE, PROBES
from knowngood.sources.snapshot import identity_of


def inputs_of(planned: PlannedCell, config: Config) -> Inputs:
    return Inputs(
        source=planned.snapshot.info.fingerprint, settings=settings_of(config), components=components_of(planned)
    )


def settings_of(config: Config) -> str:
    """A digest of `build` and `test`.

    Defaults are left out, so that a key which a later release adds changes no digest. So is the build's time limit:
    exceeding it gives an `error`, which is never reused.
    """
    build = config.build.model_dump(mode="json", exclude={"timeout"}, exclude_defaults=True)
    if len(config.build.jit) == 1:  # as it was before `jit` could be a list
        (build["jit"],) = build["jit"]
    return digest_of(build, config.test.model_dump(mode="json", exclude_defaults=True))[:32]


def settings_that_hold(config: Config) -> set[str]:
    """The digests under which an atlas's result still answers for this config.

    A plain build says all that a lean one would, and what only the tests require changes nothing that was built.
    """
    builds = [config.build, config.build.model_copy(update={"lean": False})]
    tests = [config.test, config.test.model_copy(update={"requires": []})]
    pairs = itertools.product(builds, tests)
    return {settings_of(config.model_copy(update={"build": build, "test": test})) for build, test in pairs}


def components_of(planned: PlannedCell) -> dict[str, str]:
    components = {"arch": str(planned.arch)} | {role: spec.identity for role, spec in planned.layers.items()}
    if patches := identity_of(planned.snapshot.patches):
        components["patches"] = patches
    return components


def fingerprint(planned: PlannedCell, config: Config) -> str:
    """A digest of the inputs and of knowngood's own code, so that another release's result is not reused."""
    return digest_of(_own_code(), planned.cell.axes, inputs_of(planned, config).model_dump())[:32]


@functools.cache
def _own_code() -> str:
    files = {*walk_files(PACKAGE), *walk_files(PROBES)}
    return digest_of(
        __version__, sorted(file_sha256(path) for path in files if path.suffix in (".py", ".c", ".h", ".toml"))
    )
