"""A file system as another process sees it."""

import os
from collections.abc import Mapping
from pathlib import Path

_MAX_LINKS = 40


class View:
    """Folders of this machine, each seen at some path. With none given, it is this machine as it is."""

    def __init__(self, mounts: Mapping[str, Path] | None = None) -> None:
        self._mounts = {seen.rstrip("/"): str(real) for seen, real in (mounts or {"/": Path("/")}).items()}

    def _outside(self, path: str) -> str:
        mount = path
        while mount and mount not in self._mounts:
            mount = mount.rpartition("/")[0]
        return self._mounts[mount].rstrip("/") + path[len(mount) :] if mount in self._mounts else ""

    def real_path(self, path: str) -> str:
        """With links followed as that process would follow them."""
        resolved, pending, links = "", path.split("/")[::-1], 0
        while pending and links <= _MAX_LINKS:
            part = pending.pop()
            if part in ("", "."):
                continue
            step = resolved.rpartition("/")[0] if part == ".." else f"{resolved}/{part}"
            if step not in self._mounts and os.path.islink(outside := self._outside(step)):
                target, links = os.readlink(outside), links + 1
                pending += target.split("/")[::-1]
                step = "" if target.startswith("/") else resolved
            resolved = step
        return resolved

    def file(self, path: str) -> Path | None:
        """Where this machine has the file that the process sees at a path."""
        outside = self._outside(self.real_path(path))
        return Path(outside) if os.path.isfile(outside) and not os.path.islink(outside) else None

    def glob(self, folder: str, pattern: str) -> list[str]:
        outside = Path(self._outside(self.real_path(folder)) or os.devnull)
        return sorted(f"{folder}/{path.relative_to(outside)}" for path in outside.glob(pattern))
