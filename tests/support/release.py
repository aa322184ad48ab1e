"""What the first release wrote and offered."""

import json

from support.project import FIXTURES

RELEASE_1 = FIXTURES / "release-1"


def _field_names(value, path=""):
    if isinstance(value, list):
        return {name for item in value for name in _field_names(item, path)}
    if isinstance(value, dict):
        return {name for key, item in value.items() for name in {path + key, *_field_names(item, f"{path}{key}.")}}
    return set()


def missing_fields(command, document):
    """Those that the first release printed for this command on the same project, and this document lacks."""
    return set(json.loads((RELEASE_1 / "interface.json").read_text())["json"][command]) - _field_names(document)
