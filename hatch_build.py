"""A wheel carries the atlas's results, ports and checks, and not its locks, or what a run left beside them."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AtlasResults(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for path in Path(self.root).glob("atlas/*/*"):
            if path.suffix not in (".json", ".yaml", ".py"):
                continue
            build_data["force_include"][str(path)] = f"knowngood/atlas_results/{path.parent.name}/{path.name}"
