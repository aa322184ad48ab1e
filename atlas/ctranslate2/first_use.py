import ctypes
import re
from pathlib import Path

import ctranslate2

# It opens cuBLAS by name at its first product on a GPU, and takes the one that torch has loaded.
(library,) = Path(ctranslate2.__file__).parents[1].glob("ctranslate2.libs/libctranslate2*")
(name,) = set(re.findall(rb"libcublas\.so\.\d+", library.read_bytes()))
ctypes.CDLL(name.decode())
