"""From the files that a build made to the wheel that is stored."""

import re
from collections.abc import Collection
from pathlib import Path

from knowngood.binary.elf import Elf, is_for_this_processor
from knowngood.binary.run_paths import drop_run_paths
from knowngood.causes import Cause
from knowngood.environment.journal import WORK_FOLDER
from knowngood.files import cache_root, walk_files
from knowngood.install.outcome import CannotInstallError
from knowngood.own_files import PATCH
from knowngood.sources.hunks import encoded
from knowngood.wheels.repack import write_wheel


def pack(unpacked: Path, folder: Path, patch: str | None = None, left_out: Collection[str] = ()) -> Path:
    """`left_out` are packages that don't belong in the wheel."""
    infos = [path.parent for path in unpacked.glob("*.dist-info/WHEEL")]
    if len(infos) != 1:
        message = f"the build made {len(infos)} packages, and a wheel holds one"
        raise CannotInstallError.of(Cause.ARTIFACT_MISSING, message, "mend its setup.py")
    (info,) = infos
    members: dict[str, Path | bytes] = {}
    for path in walk_files(unpacked):
        name = path.relative_to(unpacked)
        if is_for_this_processor(path):  # the toolkit and the trial's torch won't be there for it
            drop_run_paths(Elf(path), lambda folder: folder.startswith(str(cache_root())) or WORK_FOLDER in folder)
        if name.parts[0] not in left_out and path != info / "RECORD":
            members[name.as_posix()] = path
    if left_out and (info / "top_level.txt").is_file():
        names = [name for name in (info / "top_level.txt").read_text().split() if name not in left_out]
        members[f"{info.name}/top_level.txt"] = "".join(f"{name}\n" for name in names).encode()
    if patch:
        members[f"{info.name}/{PATCH}"] = encoded(patch)
    tags = re.findall(r"(?m)^Tag: *([\w.]+-[\w.]+-[\w.]+)", (info / "WHEEL").read_text(errors="replace"))
    tag = tags[-1] if tags else "py3-none-any"
    return write_wheel(members, info.name, folder / f"{info.stem}-{tag}.whl", fast=True)
