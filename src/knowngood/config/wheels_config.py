"""The keys of wheels.yaml, the config of an atlas's package that is installed from wheels. See docs/atlas.md."""

from pathlib import Path
from typing import Annotated

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import AfterValidator

from knowngood.config import values
from knowngood.config.load import validated
from knowngood.config.schema import Requirements, Section, Texts
from knowngood.config.yaml_tree import read_tree
from knowngood.redaction import Secrets
from knowngood.requirements import allows

_EVERY_RELEASE = "*"


def _releases(text: str) -> str:
    try:
        return text if text == _EVERY_RELEASE else str(SpecifierSet(text))
    except InvalidSpecifier:
        raise ValueError(f'`{text}` is not a range of releases such as "<0.11", or "*" for all') from None


ByReleases = dict[Annotated[str, AfterValidator(_releases)], Requirements]


def _that_hold_for(version: str, by_releases: ByReleases) -> list[str]:
    requirements = []
    for releases, added in by_releases.items():
        if releases == _EVERY_RELEASE or allows(SpecifierSet(releases), version):
            requirements += added
    return requirements


class WheelsConfig(Section):
    torch: Annotated[str, AfterValidator(lambda text: values.normalize_pattern("torch", text))]
    python: Annotated[str, AfterValidator(lambda text: values.normalize("python", text))] = "3.12"
    requires: ByReleases = {}
    requires_with_torch: ByReleases = {}
    conda: Texts = []
    note: str = ""

    def requirements_for(self, version: str, torch: str) -> list[str]:
        """What this release needs beside this torch, and does not declare."""
        return [*_that_hold_for(version, self.requires), *_that_hold_for(torch, self.requires_with_torch)]


def load_wheels_config(path: Path) -> WheelsConfig:
    return validated(WheelsConfig, path, read_tree(path), Secrets())
