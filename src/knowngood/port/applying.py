"""`--apply`: the one place that changes a user's files."""

import os
import shutil
from pathlib import Path

from knowngood.config.editing import config_with
from knowngood.config.load import Project
from knowngood.errors import UnavailableError
from knowngood.files import replacing
from knowngood.port.fixing import Fix
from knowngood.sources.diffs import changed_files
from knowngood.sources.snapshot import fingerprint


def apply_fix(fix: Fix, project: Project) -> list[Path]:
    """Gives the files that it changed. All is prepared before the first is written."""
    contents: dict[Path, bytes | None] = {}
    if fix.own_files:
        before, after = fix.own_files
        if fingerprint(before.root, before.files, before.unhashed, before.subdir) != before.info.fingerprint:
            raise UnavailableError("the source changed while the patch was being proved", "run again")
        for name in changed_files(before, after):
            content = after.content(name)
            contents[before.root / name] = content.data if content else None
    if fix.config:
        keys = {"profiles": {project.profile: fix.config}} if project.profile else fix.config
        contents[project.path] = config_with(project.path, keys)
    for path, data in contents.items():
        rewrite(path, data)
    return list(contents)


def rewrite(path: Path, data: bytes | None) -> None:
    """Through a link, and with the file's own permissions."""
    if data is None:
        path.unlink()
        return
    real = Path(os.path.realpath(path))
    with replacing(real) as partial:
        partial.write_bytes(data)
        if real.exists():
            shutil.copymode(real, partial)
