"""The system calls that would lead out of a sandbox, as a filter for the kernel.

No namespace hides the user's keyring, where a cluster keeps Kerberos tickets. Nor does one stop a program from typing
into the terminal that it was started on.
"""

import errno
import struct

from knowngood.platforms import HOST

# Classic BPF, which reads the kernel's struct seccomp_data
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _SECOND_ARGUMENT = 0, 4, 24
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
_X32_CALLS = 0x40000000
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C

# For each processor: its AUDIT_ARCH, the number of ioctl, and those of add_key, request_key and keyctl.
_CALLS = {"x86_64": (0xC000003E, 16, (248, 249, 250)), "aarch64": (0xC00000B7, 29, (217, 218, 219))}


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)


def _refuse_if(comparison: int, value: int) -> list[bytes]:
    return [_step(comparison, value, skip_if_false=1), _step(_RETURN, _REFUSE)]


def program() -> bytes:
    architecture, ioctl, keyring_calls = _CALLS[HOST.machine]
    # A 32-bit program has other numbers for the same calls.
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, architecture, skip_if_true=1), _step(_RETURN, _REFUSE)]
    steps += [_step(_LOAD, _NUMBER), *_refuse_if(_IF_AT_LEAST, _X32_CALLS)]
    for number in keyring_calls:
        steps += _refuse_if(_IF_EQUAL, number)
    steps += [_step(_IF_EQUAL, ioctl, skip_if_true=1), _step(_RETURN, _ALLOW), _step(_LOAD, _SECOND_ARGUMENT)]
    for request in (_TIOCSTI, _TIOCLINUX):
        steps += _refuse_if(_IF_EQUAL, request)
    return b"".join([*steps, _step(_RETURN, _ALLOW)])
