"""The libraries that a wheel may hold and may need, and the platform tag that follows from them."""

import functools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from auditwheel.architecture import Architecture
from auditwheel.libc import Libc
from auditwheel.policy import WheelPolicies
from auditwheel.wheel_abi import analyze_wheel_abi

from knowngood.binary.loader import DRIVER_LIBRARIES
from knowngood.builds.workspace import LAYERS, WORK
from knowngood.causes import Cause
from knowngood.diagnose.assumed_torch import TORCH_SONAME
from knowngood.files import cache_root, walk_files
from knowngood.finding import Finding
from knowngood.platforms import HOST
from knowngood.versions import numbers
from knowngood.wheels.green_builds import GreenBuild

_NEVER_BUNDLED = re.compile(r"lib(cuda|cudart|nvidia-ml)\.so$")
_ON_ALMOST_EVERY_MACHINE = ("libgomp.so.1",)  # but in no manylinux policy
_GLIBC_OF_GCC_12 = (2, 35)


@functools.cache
def _of_every_distribution() -> set[str]:
    policies = WheelPolicies(libc=Libc.GLIBC, arch=Architecture(HOST.machine))
    return {Path(HOST.loader).name, *(soname for policy in policies for soname in policy.whitelist)}


def bundled_libraries(build: GreenBuild) -> Iterator[Finding]:
    for elf in build.binaries:
        # auditwheel puts a hash into the name of what it bundles.
        plain = re.sub(r"([-.][0-9a-f]{8})?\.so.*", ".so", elf.soname or elf.path.name)
        if TORCH_SONAME.match(plain) or _NEVER_BUNDLED.match(plain):
            path = str(elf.path.relative_to(build.installed.folder))
            yield Finding.of(Cause.BUNDLED_LIBRARY, f"the wheel holds a copy of {plain}", path)


def lacking_libraries(build: GreenBuild, brought: Collection[str]) -> Iterator[Finding]:
    """`brought` are the files of torch and of what else it requires. A cell may have found more in its toolkit."""
    own = {path.name for path in walk_files(build.installed.folder)} | {elf.soname for elf in build.binaries}
    at_hand = {*own, *brought, *DRIVER_LIBRARIES, *_of_every_distribution(), *_ON_ALMOST_EVERY_MACHINE}
    bringers = "neither torch nor its other requirements bring" if build.torch else "none of its requirements brings"
    fix = "link that library statically, or require a wheel that has it and put that wheel's folder on the run path"
    for elf in build.binaries:
        for soname in elf.needed:
            if soname in at_hand:
                continue
            message = f"{elf.path.name} needs {soname}, which {bringers}"
            yield Finding.of(Cause.MISSING_LIBRARY, message, f"{soname}: not found", fix, blame="source")


def platform_tag(wheel: Path, brought: Collection[str]) -> str:
    """The oldest manylinux whose policy the wheel keeps to, and else plain Linux."""
    excluded = frozenset({*brought, *DRIVER_LIBRARIES} - _of_every_distribution())
    machine = Architecture(HOST.machine)
    audit = analyze_wheel_abi(Libc.GLIBC, machine, wheel, excluded, disable_isa_ext_check=False, allow_graft=False)
    return str(audit.overall_policy.name)


def least_glibc(platform: str) -> tuple[int, ...]:
    return numbers(".".join(platform.split("_")[1:3]))


def remarks(build: GreenBuild, platform: str) -> Iterator[str]:
    if not least_glibc(platform):
        yield "it keeps to no manylinux policy, so installers can't tell whether it suits a machine"
    elif least_glibc(platform) > _GLIBC_OF_GCC_12:
        yield f"it is {platform}, which Ubuntu 22.04 and Debian 12 refuse; with gcc-12 it could install there"
    for elf in build.binaries:
        if any(folder.startswith((WORK, LAYERS, str(cache_root()))) for folder in [*elf.rpath, *elf.runpath]):
            yield f"the run path of {elf.path.name} names a folder of its build"
