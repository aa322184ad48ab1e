"""Solving and installing conda-forge packages.

rattler runs in a process of its own: it reads proxy and CA settings from the environment alone,
and that way an interrupt can end it.
"""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from knowngood.errors import UnavailableError
from knowngood.fetch import settings
from knowngood.fetch.offline import OFFLINE_FIX, is_offline
from knowngood.files import cache_root
from knowngood.model import Package
from knowngood.platforms import HOST
from knowngood.process import run_tool
from knowngood.redaction import redact

# Packages record their install prefix in compiler flags and search paths. Layers are seen at other
# paths in each engine, so they are told one that exists in none.
RECORDED_PREFIX = "/nonexistent/knowngood"


class UnsolvableError(UnavailableError):
    """The channel answered, and has no such set of packages."""

    def __init__(self, what: str, reason: str) -> None:
        super().__init__(f"conda-forge has no {what}: {reason}")
        self.reason = reason


def package_cache_folder() -> Path:
    return cache_root() / "downloads/conda"


def _ask(what: str, request: dict[str, Any], on_line: Callable[[str], None] = lambda _: None) -> Any:
    if is_offline():
        raise UnavailableError(f"with --offline, {what} can't be had from conda-forge", OFFLINE_FIX)
    request |= {
        "channel": settings.conda_channel(),
        "subdir": HOST.conda_subdir,
        "glibc": HOST.glibc,
        "repodata_cache": str(cache_root() / "downloads/repodata"),
    }
    env = settings.client_environment() | {"KNOWNGOOD_CONDA_REQUEST": json.dumps(request)}
    done = run_tool([sys.executable, "-P", str(Path(__file__).with_name("conda_worker.py"))], env, on_line=on_line)
    if done.returncode:
        reply = {"error": done.stderr[-600:] or "rattler was killed"}
    else:
        reply = json.loads(done.stdout.rpartition("\n")[2])  # the last line; a start-up file may have printed too
    if "unsolvable" in reply:
        raise UnsolvableError(what, reply["unsolvable"].splitlines()[0].rstrip(": "))
    if "error" in reply:
        outermost, *causes = " ".join(reply["error"].split()).split(" Caused by: ")
        raise UnavailableError(
            redact(f"{what} could not be had from conda-forge: {': '.join([outermost, *causes[-1:]])}"),
            "check the network, the disk, and your conda mirror, proxy and CA settings",
        )
    return reply["answer"]


def versions(name: str) -> list[str]:
    """The final releases of a package, oldest first."""
    listed = _ask(f"the list of {name} releases", {"action": "versions", "name": name})
    return [version for version in listed if version.replace(".", "").isdigit()]


def solve(specs: Sequence[str]) -> list[Package]:
    records = _ask(" ".join(specs[:2]), {"action": "solve", "specs": list(specs)})
    return sorted((Package(**record) for record in records), key=lambda package: package.name)


def solvable(candidates: dict[str, list[str]]) -> list[str]:
    """The keys of the candidates whose specs can be installed together."""
    return list(_ask("the list of toolkits", {"action": "solvable", "candidates": candidates}))


def install(
    packages: Sequence[Package],
    prefix: Path,
    package_cache: Path | None = None,
    on_status: Callable[[str], None] = lambda _: None,
) -> None:
    """Link exactly these packages into a folder. Their own scripts are never run."""
    request = {
        "action": "install",
        "packages": [package.model_dump() for package in packages],
        "prefix": str(prefix),
        "recorded_prefix": RECORDED_PREFIX,
        "package_cache": str(package_cache or package_cache_folder()),
    }
    _ask(f"{len(packages)} packages", request, on_status)
