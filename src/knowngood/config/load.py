"""Loading matrix.yaml, with a profile applied."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from knowngood.config.schema import Config, Section
from knowngood.config.secrets import alias_secret_axes, find_secrets, hide_in_reasons, secrets_in_addresses
from knowngood.config.values import suggestion
from knowngood.config.yaml_tree import Map, Steps, error_at, merged, read_tree
from knowngood.errors import ConfigError, UsageError
from knowngood.messages import Interpreter
from knowngood.model import AXES
from knowngood.redaction import Secrets, hide_everywhere

Keys = TypeVar("Keys", bound=Section)

_PLAIN_MESSAGES = {
    "string_type": "expected one value, not a list, a map or nothing",
    "model_type": "expected keys with values",
    "dict_type": "expected keys with values",
    "string_pattern_mismatch": "holds characters that are not allowed here",
}


@dataclass(frozen=True)
class Project:
    """A config, and the places that follow from where it lies."""

    config: Config
    path: Path
    profile: str | None
    tree: Map
    secrets: Secrets
    # Only `install` sets these. It builds a private copy of a source, against one environment.
    python: Interpreter | None = None  # what `system` means for the Python and the torch
    copy_of: str | None = None  # where the source came from. No ignore file applies to the copy

    @property
    def folder(self) -> Path:
        return self.path.resolve().parent

    @property
    def lock_path(self) -> Path:
        return self.folder / f"{self.path.stem}.lock"

    @property
    def patch_paths(self) -> list[Path]:
        return [Path(os.path.normpath(self.folder / entry.file)) for entry in self.config.patches]

    def error(self, steps: Steps, message: str, fix: str = "") -> ConfigError:
        return error_at(self.path, self.tree, steps, self.secrets.hide(message), fix)


def load_project(path: Path, profile: str | None = None) -> Project:
    """Load a config. Every profile is checked, so that a mistake in the nightly one shows today."""
    tree = read_tree(path)
    alias_secret_axes(tree)
    secrets = find_secrets(tree, path.resolve().parent)
    hide_everywhere(secrets_in_addresses(tree))
    hide_in_reasons(tree, secrets)
    base = _validate(path, tree, None, secrets)
    by_profile: dict[str, Project] = {}
    for name in base.config.profiles:
        override = tree["profiles"][name] or Map()
        combined = merged(tree, override)
        if "source" in override:  # two origins can't merge
            combined["source"] = override["source"]
        by_profile[name] = _validate(path, combined, name, secrets)
    if profile is None:
        return base
    if profile not in by_profile:
        raise UsageError(f"{path} has no profile `{profile}`", suggestion(profile, by_profile))
    return by_profile[profile]


def validated(model: type[Keys], path: Path, tree: Map, secrets: Secrets) -> Keys:
    """Raises a ConfigError that names the line."""
    try:
        return model.model_validate(tree)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        steps, context = error["loc"], error.get("ctx", {})
        if error["type"] == "key":
            raise error_at(path, tree, [*steps, context["key"]], error["msg"], context["fix"]) from None
        if error["type"] == "missing":
            raise error_at(path, tree, steps[:-1], f"`{steps[-1]}` is required") from None
        message = _PLAIN_MESSAGES.get(error["type"], error["msg"].removeprefix("Value error, "))
        raise error_at(path, tree, steps, secrets.hide(message)) from None


def _validate(path: Path, tree: Map, profile: str | None, secrets: Secrets) -> Project:
    project = Project(validated(Config, path, tree, secrets), path, profile, tree, secrets)
    _check_across_sections(project)
    return project


def _check_across_sections(project: Project) -> None:
    config, matrix = project.config, project.config.matrix
    known = [*AXES, *matrix.variables, *_variables_of_profiles(project.tree)]
    for steps, selector in _selectors(config):
        for axis in selector:
            if axis not in known:
                raise project.error([*steps, axis], "there is no such axis", suggestion(axis, known))
    blocks = [block for block in matrix.blocks if block.written()]
    if config.build.jit and not all(block.torch or matrix.torch for block in blocks):
        raise project.error(["build", "jit"], "a JIT build needs torch", "add a `torch` axis to the matrix")
    if config.source.pypi and any(block.ref for block in blocks):
        raise project.error(["matrix", "ref"], "a `pypi` source has no refs", "use a `git` source, or a folder")


def _selectors(config: Config) -> Iterator[tuple[Steps, dict[str, list[str]]]]:
    """Each selector of the config, with its place there."""
    for number, where in enumerate(config.matrix.exclude):
        yield ["matrix", "exclude", number], where
    for number, failure in enumerate(config.known_failures):
        yield ["known_failures", number, "where"], failure.where
    for number, patch in enumerate(config.patches):
        yield ["patches", number, "where"], patch.where or {}


def _variables_of_profiles(tree: Map) -> list[str]:
    """A selector outside the profiles may name an axis that only a profile has."""
    names: list[str] = []
    for profile in (tree.get("profiles") or {}).values():
        # The profile may not have been validated yet.
        matrix = (profile or {}).get("matrix")
        if isinstance(matrix, dict) and isinstance(matrix.get("vars"), dict):
            names.extend(matrix["vars"])
    return names
