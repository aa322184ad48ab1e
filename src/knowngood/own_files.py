"""Recognising the files that knowngood writes, by their content, so that it holds wherever they are copied.

They are no part of a project's source, and they are the only files that we overwrite.
"""

import re
import zipfile
from pathlib import Path

from knowngood.errors import UsageError

README_START, README_END = b"<!-- knowngood:start -->", b"<!-- knowngood:end -->"
PATCH = "knowngood.patch"
PATCH_START = "# Written by knowngood fix."
NOXFILE = "import knowngood.nox\n\nknowngood.nox.register()\n"

_START_BYTES = 2048
# How each kind of file begins. Every one also fits what the first release wrote.
_BEGINNINGS = {
    "results": rb'\{\s*"format":\s*\d+,\s*"project":\s*".*",\s*"profile":',
    "kernel results": rb'\{\s*"format":\s*\d+,\s*"kernel_results":',
    "history": rb'\{"format": \d+, "run": "',
    "lock": rb"# Written by knowngood\.",
    "patch": re.escape(PATCH_START).encode(),
    "edits": rb'\{\s*"format":\s*\d+,\s*"edits":',
    "page": rb"(?s)<!doctype html>.*default-src 'none'.*<title>(Compatibility|Wheels) of ",
    "wheels": rb'\{\s*"format":\s*\d+,\s*"published_at":',
    "markdown": rb"# Compatibility of .*\s+\d+ cells?: ",
    "junit": rb'<\?xml.*\s+<testsuite name=".*" tests="\d+" .*skipped="\d+"( />|>\s+<testcase classname="matrix")',
    "badge": rb'<svg [^>]*aria-label="compatibility: ',
    "export": rb"# Cell .*, as `knowngood run` builds it\.",
    "workflow": rb"# Builds the nightly matrix in shards",
    "bundle": rb"(?s)PK\x03\x04.{26}manifest\.json",
}


def kind_of_own_file(path: Path) -> str | None:
    """One of the keys above, or `noxfile`. None for a file of the user's."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        start = stream.read(_START_BYTES).removeprefix(b"\xef\xbb\xbf")
    if start.split() == NOXFILE.encode().split():
        return "noxfile"
    kind = next((kind for kind, pattern in _BEGINNINGS.items() if re.match(pattern, start)), None)
    return None if kind == "bundle" and not _has_our_probes(path) else kind


def _has_our_probes(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {"__main__.py", "run_kernels.py"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False


def require_replaceable(path: Path, fix: str) -> None:
    if path.exists() and not kind_of_own_file(path):
        raise UsageError(f"{path} was not written by knowngood, and would be overwritten", fix)


def without_our_table(readme: bytes) -> bytes:
    """What `report --readme` leaves as it is."""
    before, start, rest = readme.partition(README_START)
    _, end, after = rest.partition(README_END)
    return before + start + end + after if end else readme
