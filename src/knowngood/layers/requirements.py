"""Choosing the wheels that go beside a cell's torch, without moving it."""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.fetch import uv
from knowngood.files import digest_of
from knowngood.layers.spec import LayerSpec

Installed = Mapping[str, str]  # versions by name
Obstacle = Literal["no-wheel", "moves-torch"]
_Answer = TypeVar("_Answer")
_COMES_WITH_TORCH = re.compile(r"torch$|triton$|nvidia-|cuda-")
# The default index has these only for its own build of torch, and they refuse another CUDA.
_BUILT_WITH_TORCH = ("torchvision", "torchaudio")


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def installed_by(*layers: LayerSpec | None) -> dict[str, str]:
    return {package.name: package.version for layer in layers if layer for package in layer.packages}


def applying(requirements: Iterable[str], python: str) -> list[Requirement]:
    versions = {"python_version": python, "python_full_version": f"{python}.0"}
    return [each for each in map(Requirement, requirements) if not each.marker or each.marker.evaluate(versions)]


def unmet(requirements: Iterable[str], python: str, installed: Installed) -> list[str]:
    """The requirements that call for an install. One on torch never does: the cell decides that."""
    wanted = []
    for requirement in applying(requirements, python):
        name = canonicalize_name(requirement.name)
        met = name in installed and not requirement.extras and requirement.specifier.contains(installed[name], True)
        if not met and name != "torch":
            wanted.append(str(requirement))
    return sorted(set(wanted))


def _beside(
    installed: Installed,
    requirements: Sequence[str],
    python: str,
    resolve: Callable[[Sequence[str], str, Sequence[str], Sequence[str]], _Answer],
) -> _Answer:
    """Installed packages stay as they are where they can, and torch's own in any case."""
    pins = {name: f"{name}=={version}" for name, version in installed.items()}
    of_torch = [pin for name, pin in pins.items() if _COMES_WITH_TORCH.match(name)]
    # No ordinary index has a version with a label, such as a nightly's triton.
    labelled = [name for name, version in installed.items() if "+" in version and name != "torch"]
    with tempfile.TemporaryDirectory() as folder:
        if "torch" in installed:
            everything, without = [*requirements, uv.placeholder("torch", installed["torch"], Path(folder))], labelled
        else:
            everything, without = list(requirements), ["torch", *labelled]
        with contextlib.suppress(uv.ConflictError):
            return resolve(everything, python, list(pins.values()), without)
        return resolve(everything, python, of_torch, without)


def pin(requirements: Sequence[str], python: str, installed: Installed) -> LayerSpec:
    """A layer of what `installed` lacks."""
    packages = _beside(installed, requirements, python, uv.Uv().resolve)
    new = [package for package in packages if installed.get(package.name) != package.version]
    label = Requirement(requirements[0]).name
    if others := len(requirements) - 1:
        label += f"+{others}"
    return LayerSpec(role="pip", version=label, origin="wheels", packages=new, state=digest_of(python)[:8])


def find_obstacles(
    dependencies: Sequence[str], required: Sequence[str], python: str, installed: Installed
) -> dict[str, Obstacle]:
    """Those of a package's own dependencies that can't be had together with what is `required`, and why."""

    def can_be_had(requirements: Sequence[str], beside: Installed) -> bool:
        # Where a release needs an sdist, uv would go on to a pre-release, which no user gets.
        try:
            _beside(beside, [*required, *requirements], python, uv.Uv(releases_only=True).choose_versions)
        except uv.ConflictError:
            return False
        return True

    obstacles: dict[str, Obstacle] = {}
    if "+" in installed.get("torch", ""):
        obstacles = {text: "no-wheel" for text in dependencies if name_of(text) in _BUILT_WITH_TORCH}
    others = [text for text in dependencies if text not in obstacles]
    if can_be_had(others, installed):
        return obstacles
    if required:  # a conflict among these is an error, and no fault of a dependency
        _beside(installed, required, python, uv.Uv().choose_versions)
    kept: list[str] = []
    for text in others:
        if can_be_had([*kept, text], installed):
            kept.append(text)
        else:
            obstacles[text] = "moves-torch" if can_be_had([*kept, text], {}) else "no-wheel"
    return obstacles
