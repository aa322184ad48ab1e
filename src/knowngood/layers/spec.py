"""What a layer is made from. Specs are what the lock stores."""

import functools
import re
from typing import Any, Literal, Self

from knowngood.files import digest_of
from knowngood.frozen import Frozen
from knowngood.model import Package

Role = Literal[
    "base", "image", "cuda", "compiler", "python", "torch", "pip", "conda", "cutlass", "prebuilt", "built", "sanitizer",
    "bubblewrap",
]  # fmt: skip
# Raise this when a provider lays its files out differently, so that old layers are not trusted.
LAYOUT = 1


class Sdist(Frozen):
    """A package that has no wheel, so that a cell builds it."""

    package: Package
    for_build: "LayerSpec | None" = None  # what its build requires beside torch


class LayerSpec(Frozen):
    role: Role
    version: str
    origin: Literal["conda", "wheels", "git", "image", "archive", "debs", "folder", "system", "built"]
    packages: list[Package] = []
    sdists: list[Sdist] = []  # of a `pip` layer; they are installed in a `built` one
    commit: str | None = None
    image: str | None = None  # a digest, or the id of an image that only this machine has
    folder: str | None = None
    from_torch_index: bool = False
    # For what lies on this machine, which can change under the same name.
    state: str | None = None
    content: str | None = None
    is_portable: bool = True

    @functools.cached_property
    def name(self) -> str:
        """Names the folder in the cache."""
        digest = digest_of(LAYOUT, self.model_dump(exclude_defaults=True))
        return f"{self.role}-{re.sub(r'[^A-Za-z0-9.+-]', '_', self.version)[:32]}-{digest[:12]}"

    def but(self, **changes: Any) -> Self:
        """A spec with these changes. It is validated anew, since a copy would keep the cached `name`."""
        return self.model_validate(self.model_dump() | changes)

    @property
    def identity(self) -> str:
        """A name for the layer's content, which is the same wherever the layer lies."""
        return f"{self.role}-{self.version}-{self.content}" if self.content else self.name

    @property
    def title(self) -> str:
        return f"{self.role} {self.version}"

    @property
    def is_cached(self) -> bool:
        return self.origin not in ("folder", "system")
