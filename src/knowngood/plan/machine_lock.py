"""The lock in the cache, for the layers that belong to no project. With it they are resolved once, and offline."""

from collections.abc import Callable
from pathlib import Path

from knowngood.files import cache_root
from knowngood.layers.spec import LayerSpec
from knowngood.plan.lock import IndexAccess, Lock
from knowngood.platforms import HOST
from knowngood.progress import Progress


def machine_config() -> Path:
    """There is no such file; the lock is named for it. A cluster's nodes may differ in their processors."""
    return cache_root() / f"installs/toolchains-{HOST.name}.yaml"


def machine_layer(question: str, pin: Callable[[], LayerSpec], progress: Progress) -> LayerSpec:
    lock = Lock(machine_config().with_suffix(".lock"), None, IndexAccess.IF_UNLOCKED, progress)
    spec = lock.layer(question, pin)
    lock.save(whole_matrix=False)
    return spec
