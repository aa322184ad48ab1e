import xformers.ops  # noqa: F401
from xformers import _cpp_lib

if _cpp_lib._cpp_library_load_exception:  # the package only warns of it
    raise _cpp_lib._cpp_library_load_exception.exception
