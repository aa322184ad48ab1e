import importlib.util

import xformers.ops  # noqa: F401
from xformers import _cpp_lib

# The package only warns if its kernels do not load. From 0.0.36 on they are those of mslk.
if failure := getattr(_cpp_lib, "_cpp_library_load_exception", None):
    raise failure.exception
if importlib.util.find_spec("mslk"):
    import mslk  # noqa: F401
