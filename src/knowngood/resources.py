"""Folders that lie at the root of a checkout, and inside the package in a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def _folder(name: str) -> Path:
    inside = PACKAGE / name
    return inside if inside.is_dir() else PACKAGE.parents[1] / name


IMAGES = _folder("images")
PROBES = _folder("probes")
ATLAS = _folder("atlas")
