"""The kind of machine that a pasted log comes from. It decides which commands and which wheels are of any use."""

import platform
import re
from enum import StrEnum

from knowngood.platforms import AARCH64, judged


class System(StrEnum):
    LINUX = "linux"  # on x86-64, or with no sign of another processor
    ARM = "arm"  # Linux on aarch64
    WINDOWS = "windows"
    MACOS = "macos"


_SIGNS = {
    System.WINDOWS: re.compile(
        r"\b[A-Za-z]:\\|\b[A-Z]:/\w|\\site-packages|\.(dll|pyd|exe|obj|vcxproj)\b|DLL load failed|WinError|win[_-]amd64"
        r"|error (C|D|LNK)\d{4}|Visual (C\+\+|Studio)|vcvarsall|DISTUTILS_USE_SDK|\['where', |'cl'|Compiler: cl "
    ),
    System.MACOS: re.compile(r"\.dylib\b|-darwin\b|macosx[_-]\d|Symbol not found: _"),
    System.LINUX: re.compile(r"(?<!darwin)\.so\b|(?<![\w:])/(usr|opt|home|tmp|root)/|linux[_-]|-linux\b"),
}
_X86 = re.compile(r"x86[_-]64")
# A build's flags name every GPU, so sm_87 and its like count only as the one that is in the machine.
_ARM = re.compile(
    r"aarch64|\bsbsa\b|(?i:jetson|jetpack|\btegra\b|dgx.spark)|\b(Orin|GH200|GB10|GB200)\b"
    r"|capability sm_(87|110|121)\b|'sm_(87|110|121)a?' is not (a recognized|defined for option 'gpu-name')"
)
_JETSON = re.compile(r"(?i:jetson|jetpack|\btegra\b)|\bOrin\b|capability sm_87\b|'sm_87'")
# An installer names the wheel that it refused, which is the one thing that is not for this machine.
_REFUSED_WHEEL = re.compile(r"\S+\.whl(?= is not a supported wheel)")
# uv names the machine's own tag, and then all the others that a package has wheels for.
_OWN_TAG = re.compile(r"(?:You're on \w+ \(|platform tag\s+\(e\.g\.,\s+)'(\w+)'")


def this_system() -> System:
    if platform.system() == "Windows":
        return System.WINDOWS
    if platform.system() == "Darwin":
        return System.MACOS
    return System.ARM if platform.machine() == "aarch64" else System.LINUX


def judged_system() -> System:
    return System.ARM if judged() == AARCH64 else System.LINUX


def is_from_a_jetson(text: str) -> bool:
    """Before Thor they run only the builds of torch that NVIDIA makes for JetPack."""
    return bool(_JETSON.search(text)) and not re.search(r"\bThor\b|capability sm_110\b", text)


def system_of(text: str) -> System:
    """The system with the most signs in the text, since a container's log may be pasted from another system's shell."""
    own_tag = _OWN_TAG.search(text)
    text = own_tag[1] if own_tag else _REFUSED_WHEEL.sub("", text)
    counts = {system: len(signs.findall(text)) for system, signs in _SIGNS.items()}
    arm_signs, x86_signs = len(_ARM.findall(text)), len(_X86.findall(text))
    counts[System.LINUX] += arm_signs
    system = max(counts, key=lambda candidate: counts[candidate])
    if not counts[system]:
        # A Mac has no CUDA, so an error that is pasted there most likely comes from a server.
        return System.LINUX if this_system() is System.MACOS else this_system()
    if system is not System.LINUX:
        return system
    if arm_signs or x86_signs:
        return System.ARM if arm_signs >= x86_signs else System.LINUX
    return System.ARM if this_system() is System.ARM else System.LINUX
