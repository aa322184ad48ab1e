"""The GPUs, as the driver describes them. Tests use the first."""

from __future__ import annotations

import ctypes
import json
import os
import re
import sys

from message_json import encode
from messages import Device

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_MOST_GPUS = 64


def _driver_version() -> str:
    try:
        nvml, text = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.create_string_buffer(96)
        if nvml.nvmlInit_v2() == 0 and nvml.nvmlSystemGetDriverVersion(text, 96) == 0:
            return text.value.decode()
    except OSError:
        pass
    with open("/proc/self/maps") as stream:
        library = re.search(r"libcuda\.so\.(\d+\.[\d.]+)", stream.read())
    return library[1] if library else "unknown"


def describe(number: int = 0) -> Device | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, cuda, major, minor = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), number):
        return None
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, 256, device)
    driver.cuDriverGetVersion(ctypes.byref(cuda))
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return Device(
        name=name.value.decode(),
        capability=f"{major.value}.{minor.value}",
        driver=_driver_version(),
        cuda=f"{cuda.value // 1000}.{cuda.value % 1000 // 10}",
    )


def capabilities() -> list[str]:
    found: list[str] = []
    for number in range(_MOST_GPUS):
        device = describe(number)
        if not device:
            break
        found.append(device.capability)
    return found


def driver_library() -> str | None:
    """The path at which the loader finds the driver."""
    describe()
    try:
        function = ctypes.CDLL("libcuda.so.1").cuInit
    except OSError:
        return None
    found = (ctypes.c_char_p * 4)()  # a Dl_info, which begins with the path
    ctypes.CDLL(None).dladdr(function, found)
    return os.fsdecode(found[0] or b"")


def opening_error() -> str | None:
    """The driver's own word on why it gives this process no context. A machine without a GPU gives none."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        device, context, name = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_char_p()
        status = driver.cuInit(0)
        if status in (_STUB_LIBRARY, _NO_DEVICE):
            return None
        if not status:
            status = driver.cuDeviceGet(ctypes.byref(device), 0)
        if not status:
            status = driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        if not status:
            return None
        driver.cuGetErrorString(status, ctypes.byref(name))
    except (OSError, AttributeError):
        return None
    return f"CUDA error {status}: {(name.value or b'unknown').decode()}"


def synchronize() -> None:
    """Wait for the current context, if there is one, and raise the error that a kernel left in it."""
    try:
        driver, context, text = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_char_p()
    except OSError:
        return
    if driver.cuCtxGetCurrent(ctypes.byref(context)) or not context:
        return
    if status := driver.cuCtxSynchronize():
        driver.cuGetErrorString(status, ctypes.byref(text))
        raise RuntimeError(f"CUDA error: {(text.value or b'unknown').decode()}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--open"]:
        print(json.dumps(opening_error()))
    elif sys.argv[1:] == ["--library"]:
        print(json.dumps(driver_library()))
    elif sys.argv[1:] == ["--all"]:
        print(json.dumps(capabilities()))
    else:
        print(json.dumps(encode(describe())))
