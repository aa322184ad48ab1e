import ctypes
from pathlib import Path

import onnxruntime

if hasattr(onnxruntime, "preload_dlls"):
    onnxruntime.preload_dlls()

# What a session with the CUDA provider opens. It takes cuBLAS and cuDNN from torch, which is imported already.
folder = Path(onnxruntime.__file__).with_name("capi")
ctypes.CDLL(str(folder / "libonnxruntime_providers_shared.so"), ctypes.RTLD_GLOBAL)
ctypes.CDLL(str(folder / "libonnxruntime_providers_cuda.so"))
