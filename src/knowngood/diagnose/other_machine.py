"""What is taken for granted of a machine with another processor, whose libraries can't be read here."""

import contextlib
import ctypes
import functools
import re
from collections.abc import Iterable

from knowngood.binary.elf import Need
from knowngood.binary.loader import DRIVER_LIBRARIES, Resolution
from knowngood.diagnose.assumed_torch import comes_with_some_torch
from knowngood.diagnose.context import MissingSymbol
from knowngood.diagnose.torch_symbols import is_torch_symbol
from knowngood.platforms import judges_another_machine

_ON_EVERY_LINUX = re.compile(r"ld-linux|lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+)\.so")
_LOADED_BEFORE_ANY_EXTENSION = (
    "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libgcc_s.so.1", "libstdc++.so.6",
)  # fmt: skip
# auditwheel gives this name to a library that it copies into a wheel, so no machine has it.
_GRAFTED = re.compile(r"-[0-9a-f]{8}[.\d]*\.so")


def is_of_the_other_machine(soname: str) -> bool:
    return judges_another_machine() and not _GRAFTED.search(soname)


def unread_libraries(assumed: Iterable[str]) -> list[str]:
    """Those that the other machine may well lack."""
    unread = []
    for soname in dict.fromkeys(assumed):
        if not (comes_with_some_torch(soname) or _ON_EVERY_LINUX.match(soname) or soname in DRIVER_LIBRARIES):
            unread.append(soname)
    return unread


@functools.cache
def _system_libraries() -> list[ctypes.CDLL]:
    libraries = []
    for soname in _LOADED_BEFORE_ANY_EXTENSION:
        with contextlib.suppress(OSError):
            libraries.append(ctypes.CDLL(soname))
    return libraries


def is_on_every_machine(need: Need) -> bool:
    """Such as dlopen, in a library that is not linked to libdl. The names are the same for every processor."""
    for library in _system_libraries() if judges_another_machine() else []:
        with contextlib.suppress(AttributeError):
            library[need.name]
            return True
    return False


def may_be_on_the_other_machine(need: Need, resolution: Resolution) -> bool:
    if not judges_another_machine() or need.version or is_torch_symbol(MissingSymbol(need.name)):
        return False
    return is_on_every_machine(need) or bool(unread_libraries(resolution.assumed))
