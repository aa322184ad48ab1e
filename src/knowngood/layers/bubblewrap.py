"""bubblewrap, from conda-forge, for a machine that has none."""

from knowngood.fetch import conda
from knowngood.layers.spec import LayerSpec

PROGRAM = "bin/bwrap"
_PACKAGE = "bubblewrap"


def pin() -> LayerSpec:
    packages = conda.solve([_PACKAGE])
    (own,) = [package for package in packages if package.name == _PACKAGE]
    return LayerSpec(role="bubblewrap", version=own.version, origin="conda", packages=packages)
