"""Checking requirements against what a cell has, and resolving them without moving its torch."""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from knowngood.fetch import uv
from knowngood.fetch.uv_errors import ConflictError
from knowngood.layers.spec import LayerSpec
from knowngood.requirements import allows, applicable, name_of
from knowngood.versions import numbers

Installed = Mapping[str, str]  # versions by name
Obstacle = Literal["no-wheel", "moves-torch"]  # the first: no wheel, and no sdist either
FIRST_SETUPTOOLS_WITHOUT_WHEEL = (70, 1)
_WHEEL_IN_SETUPTOOLS = "0.45.1"  # it carries a copy
_Answer = TypeVar("_Answer")
_COMES_WITH_TORCH = re.compile(r"torch$|triton$|nvidia-|cuda-")


def installed_by(*layers: LayerSpec | None) -> dict[str, str]:
    versions = {}
    for layer in filter(None, layers):
        for package in [*layer.packages, *(sdist.package for sdist in layer.sdists)]:
            versions[package.name] = package.version
    return versions


def with_wheel_command(installed: Installed) -> dict[str, str]:
    """An environment's packages, where a recent setuptools stands in for `wheel`, whose command it has taken over."""
    if numbers(installed.get("setuptools", "")) >= FIRST_SETUPTOOLS_WITHOUT_WHEEL:
        return {"wheel": _WHEEL_IN_SETUPTOOLS, **installed}
    return dict(installed)


def unmet(requirements: Iterable[str], python: str, installed: Installed) -> list[str]:
    """The requirements that call for an install. A requirement on torch never does, since the cell chooses torch."""
    wanted = []
    for requirement in applicable(requirements, python):
        name = name_of(requirement)
        met = name in installed and not requirement.extras and allows(requirement.specifier, installed[name])
        if not met and name != "torch":
            wanted.append(str(requirement))
    return sorted(set(wanted))


def resolve_beside(
    installed: Installed,
    requirements: Sequence[str],
    python: str,
    resolve: Callable[[Sequence[str], str, Sequence[str], Sequence[str]], _Answer],
) -> _Answer:
    """Resolve with every installed package kept. If that conflicts, keep only torch and what came with it."""
    pins = {name: f"{name}=={version}" for name, version in installed.items()}
    torch_pins = [pin for name, pin in pins.items() if _COMES_WITH_TORCH.match(name)]
    # No ordinary index has a version with a label, such as a nightly's triton.
    excluded = [name for name, version in installed.items() if "+" in version and name != "torch"]
    with tempfile.TemporaryDirectory() as folder:
        wanted = list(requirements)
        if "torch" in installed:
            wanted.append(uv.placeholder("torch", installed["torch"], Path(folder)))
        else:
            excluded.insert(0, "torch")
        with contextlib.suppress(ConflictError):
            return resolve(wanted, python, list(pins.values()), excluded)
        return resolve(wanted, python, torch_pins, excluded)
