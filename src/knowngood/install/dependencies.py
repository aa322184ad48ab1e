"""Which new dependencies must work by themselves. Of the others, it is enough that what needs them imports."""

from collections.abc import Collection

from knowngood.data import packages
from knowngood.diagnose.system_symbols import RUNTIME_SONAME
from knowngood.environment.environment import Environment
from knowngood.resolve.target import PackageStatus
from knowngood.resolve.together import offering_of
from knowngood.results.atlas import Atlas


def must_suit_torch(status: PackageStatus) -> bool:
    """A dependency such as CuPy uses CUDA and no torch, and has parts that its requirer never opens."""
    if status.name == "torch" or not status.checked:
        return True
    examined = status.checked.examined
    lacking = [name for attempt in examined.failures for name in attempt.torchs_libraries]
    is_for_another_cuda = any(map(RUNTIME_SONAME.match, lacking))
    return is_for_another_cuda or any(attempt.links_torch for attempt in examined.attempts)


def spared_by_the_atlas(trial: Environment, changed: Collection[str], atlas: Atlas) -> set[str]:
    """Those that came with a release which the atlas has seen work with this torch.

    For example, lmcache brings one nixl for each CUDA, and each has parts for other torches.
    """
    if not trial.host.torch:
        return set()
    came_along: set[str] = set()
    for name in changed:
        results = atlas.wheels(name) or atlas.entry(name)
        if not (results and name in trial.distributions):
            continue
        offers = offering_of(results)[0](trial.host.torch.release)
        for offer in [] if isinstance(offers, str) else offers:
            if offer.version == trial.distributions[name].version:
                came_along.update(offer.tried_with)
    # An extension that we know, such as torchvision, is there to be used.
    return {name for name in came_along - {"torch", *atlas.names} if not packages.listed(name)}
