"""The one rule for writing among the user's files: replace only what knowngood wrote, and only for the same project.

Our files are recognised by their content, so that this holds wherever they are copied. They are no part of a source.
"""

import contextlib
import os
import re
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path

from knowngood.errors import UsageError
from knowngood.files import replacing
from knowngood.model import Owner

README_START, README_END = b"<!-- knowngood:start -->", b"<!-- knowngood:end -->"
PATCH = "knowngood.patch"
PATCH_START = "# Written by knowngood fix."
RISKS_START = f"{PATCH_START} Edits that may change results;"
NOXFILE = "import knowngood.nox\n\nknowngood.nox.register()\n"
HOW_TO_NAME = "Checkouts that have one `project: NAME` in their configs count as one project, and other names as others"

_START_BYTES = 2048
# How each kind of file begins. Each pattern also fits what the first release wrote.
_BEGINNINGS = {
    "results": rb'\{\s*"format":\s*\d+,\s*"project":\s*".*",\s*"profile":',
    "kernel results": rb'\{\s*"format":\s*\d+,\s*"kernel_results":',
    "history": rb'\{"format": \d+, "run": "',
    "lock": rb"# Written by knowngood\.",
    "risks": re.escape(RISKS_START).encode(),
    "patch": re.escape(PATCH_START).encode(),
    "imports": rb'\{\s*"format":\s*\d+,\s*"wheels_of":',
    "changes": rb'\{\s*"format":\s*\d+,\s*"changes":',
    "edits": rb'\{\s*"format":\s*\d+,\s*"edits":',
    "atlas page": rb"(?s)<!doctype html>.*default-src 'none'.*<title>Compatibility of PyTorch CUDA extensions<",
    "page": rb"(?s)<!doctype html>.*default-src 'none'.*<title>Compatibility of ",
    "wheels page": rb"(?s)<!doctype html>.*default-src 'none'.*<title>Wheels of ",
    "owner": rb'\{\s*"format":\s*\d+,\s*"owner":',
    "wheels": rb'\{\s*"format":\s*\d+,\s*"published_at":',
    "markdown": rb"# Compatibility of .*\s+\d+ cells?: ",
    "junit": rb'<\?xml.*\s+<testsuite name=".*" tests="\d+" .*skipped="\d+"( />|>\s+<testcase classname="matrix")',
    "badge": rb'<svg [^>]*aria-label="compatibility: ',
    "export": rb"# Cell .*, as `knowngood run` builds it\.",
    "workflow": rb"# Builds the nightly matrix in shards",
    "bundle": rb"(?s)PK\x03\x04.{26}manifest\.json",
}


def kind_of_own_file(path: Path) -> str | None:
    """A key of `_BEGINNINGS`, or `noxfile`. None for a file of the user's."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        start = stream.read(_START_BYTES).removeprefix(b"\xef\xbb\xbf")
    if start.split() == NOXFILE.encode().split():
        return "noxfile"
    for kind, pattern in _BEGINNINGS.items():
        if re.match(pattern, start):
            if kind == "bundle" and not _has_our_probes(path):  # many zip files start with a manifest.json
                return None
            return kind
    return None


def _has_our_probes(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {"__main__.py", "run_kernels.py"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False


def require_replaceable(path: Path, kind: str, fix: str) -> None:
    """Raise unless the path is free or holds our own file of this kind. A dangling link counts as the user's."""
    if not os.path.lexists(path):
        return
    existing = kind_of_own_file(path)
    if not existing:
        raise UsageError(f"{path} was not written by knowngood, and would be overwritten", fix)
    if existing != kind:
        raise UsageError(f"{path} holds knowngood's {existing}, which its {kind} would overwrite", fix)


@contextlib.contextmanager
def replacing_own(path: Path) -> Iterator[Path]:
    """Gives the file to write. Where the user made it a link, or gave it a mode or an owner, that stays."""
    real = Path(os.path.realpath(path))
    with replacing(real) as partial:
        yield partial
        if real.exists():
            shutil.copymode(real, partial)
            with contextlib.suppress(PermissionError):  # only root can give a file away
                shutil.chown(partial, real.stat().st_uid, real.stat().st_gid)


def write_own(path: Path, content: str | bytes) -> None:
    if isinstance(content, str):
        content = content.encode()
    with replacing_own(path) as partial:
        partial.write_bytes(content)


def way_to_config(folder: Path, config: Path) -> str | None:
    """The config's path from a folder, for `Owner.config`. None if the folder lies outside the project."""
    config, folder = config.resolve(), folder.resolve()
    if not folder.is_relative_to(config.parent):
        return None
    return os.path.relpath(config, folder)


def is_same_owner(stored: Owner, ours: Owner) -> bool:
    """False also where it can't be told. A folder's name and a package's name say nothing: forks keep both."""
    if stored.name and ours.name and stored.name != ours.name:
        return False
    if _is_same_checkout(stored, ours):
        return True
    if stored.name != ours.name:
        return False
    if set(stored.contents) & set(ours.contents):
        return True
    if stored.repository and ours.repository:  # a fork on another remote may have inherited the name
        return stored.repository == ours.repository
    return bool(ours.name)


def _is_same_checkout(stored: Owner, ours: Owner) -> bool:
    return stored.checkout == ours.checkout or (ours.config is not None and stored.config == ours.config)


def marks_of(owner: Owner) -> list[str]:
    """Strings that identify an owner: two owners are the same if they share one.

    A bundle carries these, since only the probes run on the GPU machine, and they can't call `is_same_owner`.
    """
    marks = [owner.checkout]
    if owner.name:
        marks.append(f"{owner.name} {owner.repository or ''}".strip())
        return marks
    if owner.repository:
        marks.append(owner.repository)
    marks += owner.contents
    return marks


def next_owner(stored: Owner | None, ours: Owner) -> Owner:
    """The owner to record after writing to a folder."""
    if not stored or ours.name or _is_same_checkout(stored, ours):
        return ours
    return stored  # a mere copy of the project takes nothing over: its next edit may make it a fork


def without_our_table(readme: bytes) -> bytes:
    """A README without the table that `report --readme` writes into it."""
    before, start, rest = readme.partition(README_START)
    _, end, after = rest.partition(README_END)
    if not end:
        return readme
    return before + start + end + after
