"""The atlas's changes.json: what its refreshes found broken or mended, the newest first."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from knowngood.files import parse_json_document
from knowngood.frozen import Frozen
from knowngood.model import FORMAT
from knowngood.own_files import require_replaceable, write_own

_CHANGES = "changes.json"
_MOST_KEPT = 200


class AtlasChange(Frozen):
    kind: Literal["broken", "fixed"]
    package: str
    version: str
    torch: str
    detail: str
    at: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.package} {self.version}{with_torch(self.torch)}: {self.detail}"


def with_torch(torch: str) -> str:
    return f" with torch {torch}" if torch else ""


class _ChangeList(Frozen):
    format: int = FORMAT
    changes: list[AtlasChange]


def read_changes(atlas: Path) -> list[AtlasChange]:
    path = atlas / _CHANGES
    require_replaceable(path, "changes", "move it away")
    return parse_json_document(_ChangeList, path.read_bytes(), path).changes if path.exists() else []


def add_changes(atlas: Path, changes: Sequence[AtlasChange]) -> None:
    if changes:
        kept = [*changes, *read_changes(atlas)][:_MOST_KEPT]
        write_own(atlas / _CHANGES, _ChangeList(changes=kept).model_dump_json(indent=1) + "\n")
