from xformers import _cpp_lib

# The package only warns if its kernels do not load.
if failure := getattr(_cpp_lib, "_cpp_library_load_exception", None):
    raise failure.exception

# From 0.0.36 on they are mslk's, and without those it leaves this function out.
from xformers.ops import memory_efficient_attention  # noqa: F401
