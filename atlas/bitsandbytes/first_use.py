import ctypes
from pathlib import Path

import bitsandbytes
import torch

# On a GPU it opens the library for torch's own CUDA.
cuda = torch.version.cuda.replace(".", "")
ctypes.CDLL(str(Path(bitsandbytes.__file__).with_name(f"libbitsandbytes_cuda{cuda}.so")))
