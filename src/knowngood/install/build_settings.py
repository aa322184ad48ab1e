"""How a package is built: what `init` would write, what the atlas knows, and what the user has set."""

import copy
import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from knowngood.builds.settings import version_variables
from knowngood.config.load import Project, load_project
from knowngood.config.schema import Build
from knowngood.install.projects import UNKNOWN_VERSION, compiles_cuda
from knowngood.port.steps import merged
from knowngood.redaction import Secrets, is_credential
from knowngood.resolve.plan import OriginKind, SourcePackage
from knowngood.results.atlas import Atlas, AtlasEntry, release_of
from knowngood.scaffold.layout import stray_packages
from knowngood.scaffold.project import survey_project
from knowngood.sources.authorship import has_config_keys
from knowngood.sources.build_traits import read_traits
from knowngood.text import decode

# These describe this machine, or the toolchain that we replace.
_NOT_PASSED_ON = re.compile(
    r"CUDA_(HOME|PATH|ROOT|VISIBLE_DEVICES|TOOLKIT\w*)|CUDACXX|CUDAHOSTCXX|NVCC|PYTORCH_NVCC|CC|CXX|\w*PATH|LD\w+|HOME|USER"
    r"|CONDA\w*|VIRTUAL_ENV|TMPDIR|PWD|LANG|SHELL|TERM|TORCH_CUDA_ARCH_LIST|MAX_JOBS|FORCE_CUDA"
)
_FLAGS = ("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "CMAKE_ARGS")
_A_WEEK = 604800  # as under pip, a build may take as long as it takes


@dataclass(frozen=True)
class PackageSettings:
    build: Build
    needs_a_toolkit: bool
    strays: list[str]  # packages that its wheel gets by accident
    cutlass: bool  # it needs CUTLASS, and has none
    own_config: Project | None  # the matrix.yaml in its folder
    atlas_entry: AtlasEntry | None  # where the atlas has this very release

    @functools.cached_property
    def secrets(self) -> Secrets:
        """Those of its own config, and of the variables that the user has set."""
        secrets = copy.deepcopy(self.own_config.secrets) if self.own_config else Secrets()
        for name, value in self.build.env.items():
            secrets.add_variable(name, value)
        return secrets

    @property
    def patches(self) -> list[dict[str, Any]]:
        if not self.own_config:
            return []
        entries = zip(self.own_config.config.patches, self.own_config.patch_paths, strict=True)
        return [entry.model_dump() | {"file": str(path)} for entry, path in entries]


def atlas_entry_for(name: str, version: str, atlas: Atlas) -> AtlasEntry | None:
    entry = atlas.entry(name)
    public = version.partition("+")[0]
    return entry if entry and any(release_of(cell, entry) == public for cell in entry.cells) else None


def settings_for(source: SourcePackage, atlas: Atlas) -> PackageSettings:
    snapshot = source.snapshot
    traits = read_traits(snapshot)
    is_published = source.origin.kind is OriginKind.INDEX
    any_release = atlas.entry(source.name) if is_published else None
    builds_later = bool(any_release and any_release.installation.builds_on_first_use)
    needs_a_toolkit = compiles_cuda(snapshot) and not builds_later

    keys: dict[str, Any] = {"timeout": _A_WEEK}
    if needs_a_toolkit:
        keys["lean"] = True
    survey = survey_project(snapshot, traits) if needs_a_toolkit else None
    cutlass = False
    if survey and survey.kind == "wheel":
        keys |= {"env": survey.env, "args": survey.args, "requires": survey.requires, "conda": survey.conda}
        keys |= {"imports": survey.imports, "device_code": survey.device_code}
        keys["cutlass"] = {"variable": survey.cutlass_variable}
        cutlass = survey.uses_cutlass and not survey.has_own_cutlass
    entry = atlas_entry_for(source.name, source.version, atlas) if is_published else None
    if entry and not builds_later:
        keys = merged(keys, entry.installation.build_keys)
    if source.version != UNKNOWN_VERSION:
        keys = merged(keys, {"env": dict.fromkeys(version_variables(snapshot), source.version)})
    own = _own_config(source)
    if own:
        keys = merged(keys, own.config.build.model_dump(exclude_unset=True))
    keys = merged(keys, {"env": _users_variables(snapshot.text("setup.py"))})
    strays = stray_packages(snapshot) if needs_a_toolkit else []
    return PackageSettings(Build.model_validate(keys), needs_a_toolkit, strays, cutlass, own, entry)


def _own_config(source: SourcePackage) -> Project | None:
    """Only one that builds this very folder as a wheel."""
    path = Path(source.origin.address, "matrix.yaml")
    if (
        source.origin.kind is not OriginKind.FOLDER
        or not path.is_file()
        or not has_config_keys(decode(path.read_bytes()))
    ):
        return None
    project = load_project(path)
    config = project.config
    is_this_folder = config.source.folder == "." and not config.source.subdir and source.snapshot.subdir == "."
    return project if is_this_folder and config.build.kind == "wheel" else None


def _users_variables(setup: str) -> dict[str, str]:
    """As in `MMCV_WITH_OPS=1 pip install`. A build gets only those that its setup.py names, and no credential."""
    variables = {}
    for name in sorted({*re.findall(r"""["']([A-Z][A-Z0-9_]+)["']""", setup), *_FLAGS} & os.environ.keys()):
        if not (_NOT_PASSED_ON.fullmatch(name) or is_credential(name, os.environ[name])):
            variables[name] = os.environ[name]
    return variables
