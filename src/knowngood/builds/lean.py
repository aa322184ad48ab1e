"""What the compilers' shim must know for `build.lean`."""

import functools
import re

from knowngood.build_messages import LeanSettings
from knowngood.builds.workspace import Workspace
from knowngood.files import digest_of, file_sha256
from knowngood.resources import PROBES
from knowngood.sources.snapshot import NATIVE_SOURCE, Snapshot
from knowngood.versions import ArchList

LEAN_BUILD = "lean build, as `knowngood install` makes it"

_ANY_ARCH = 10_000
_ARCH_MACRO = re.compile(rb"(defined\s*\(?\s*|ifn?def\s+)?__CUDA_ARCH__\)?(?:\s*([<>=!]=?)\s*(\d+))?")
_OTHER_WAYS_TO_ASK = re.compile(rb"__CUDA_ARCH_(?!_)|\bNV_(PROVIDES|IS_EXACTLY|HAS_FEATURE)_SM")


def lean_settings(workspace: Workspace, archs: ArchList, source: Snapshot) -> LeanSettings:
    torch = workspace.specs["torch"].identity if "torch" in workspace.specs else ""
    newest = _ANY_ARCH if "cutlass" in workspace.specs else newest_arch_in_code(source)
    return LeanSettings(_identity(), torch, str(archs), newest)


@functools.cache
def _identity() -> str:
    files = sorted([*PROBES.glob("cxx_*.py"), *PROBES.glob("lean_*.py")])
    return digest_of(list(map(file_sha256, files)))


def newest_arch_in_code(source: Snapshot) -> int:
    """The newest architecture for which the project has code of its own, as 90 for sm_90."""
    newest = 0
    for path in filter(NATIVE_SOURCE.search, source.files):
        code = source.data(path) or b""
        if _OTHER_WAYS_TO_ASK.search(code):
            return _ANY_ARCH
        for only_asks_if_defined, comparison, number in _ARCH_MACRO.findall(code):
            if number:
                newest = max(newest, int(number) // 10 + (comparison in (b">", b"<=")))
            elif not only_asks_if_defined:  # it may be compared with anything
                return _ANY_ARCH
    return newest
