torch: ">=2.4"
requires: {">=1.27": nvidia-curand}  # torch brings it only up to 2.14
note: import torch, and from 1.21 on call onnxruntime.preload_dlls(), before you make a session
