"""The wheels from which torch takes CUDA's libraries."""

import re

_NAMES = re.compile(r"nvidia-(cuda-|cu(blas|dnn|fft|file|rand|solver|sparse)|nccl|nv(jitlink|shmem|tx))|cuda-toolkit$")
_LACKS_CURAND = re.compile(r"libcurand\.so\.10: cannot open|\bcurand shared object not found")


def is_cuda_wheel(name: str) -> bool:
    return bool(_NAMES.match(name))


def wheel_that_mends(error: str, cuda: str | None) -> str | None:
    """Packages count on torch to bring cuRAND, and from 2.15 on it does not."""
    if not (cuda and _LACKS_CURAND.search(error)):
        return None
    major = int(cuda.partition(".")[0])
    return f"nvidia-curand-cu{major}" if major < 13 else "nvidia-curand"
