"""What a result depends on."""

import functools

from knowngood import __version__
from knowngood.config.schema import Config
from knowngood.files import digest_of, file_sha256
from knowngood.plan.planner import PlannedCell
from knowngood.resources import PROBES


@functools.cache
def _tool_digest() -> str:
    probes = [path for path in sorted(PROBES.iterdir()) if path.suffix in (".py", ".c")]
    return digest_of(__version__, list(map(file_sha256, probes)))


def fingerprint(planned: PlannedCell, config: Config) -> str:
    """Everything that a result depends on, but for the engine and the GPU."""
    return digest_of(
        _tool_digest(),
        planned.snapshot.info.fingerprint,
        planned.cell.axes,
        str(planned.arch),
        [spec.name for spec in planned.layers.values()],
        config.build.model_dump_json(exclude={"timeout"}),
        config.test.model_dump_json(),
    )[:32]
