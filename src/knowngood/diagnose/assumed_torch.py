"""A torch that is not installed, by what the symbol index and our facts say of its release."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from knowngood.binary.elf import Need
from knowngood.data import facts
from knowngood.data.symbol_index import load_index, qualified_name
from knowngood.diagnose.context import MissingSymbol
from knowngood.diagnose.system_symbols import PYTHON_SYMBOL, RUNTIME_SONAME, cuda_library_of
from knowngood.diagnose.torch_symbols import (
    indexed_neighbours,
    indexed_release,
    is_torch_symbol,
    string_abi,
    uses_cxx11_abi,
)
from knowngood.versions import TorchVersion

TORCH_SONAME = re.compile(
    r"lib(c10(_(cuda|hip|xpu))?|shm|caffe2_nvrtc"
    r"|torch(_(cpu|python|global_deps|nvshmem|hip|xpu|cuda(_cu|_cpp|_linalg)?))?)\.so$"
)
# The kinds of NVIDIA's libraries that some torch installs. nvJPEG, NPP and TensorRT are none of them.
CUDA_SONAME = re.compile(
    r"lib(cu(dart|blas|dnn|sparse|solver|fft|rand|pti|file)|nv(rtc|JitLink|shmem|ToolsExt)|nccl)\w*\."
)
_COMES_WITH_PYTHON = re.compile(r"lib(gomp\.so|python3)")
# Other people's code that torch's libraries export too, and that the index leaves out.
_BUNDLED = re.compile(
    r"(std|fmt|fbgemm|asmjit|dnnl|gloo|onnx_torch|google::protobuf)::|(mkl|MKL|cblas|dnnl|cpuinfo|pthreadpool|xnn|Sleef)_"
)


def comes_with_some_torch(soname: str) -> bool:
    return any(kind.match(soname) for kind in (TORCH_SONAME, CUDA_SONAME, _COMES_WITH_PYTHON))


def is_bundled(need: Need) -> bool:
    if need.version or is_torch_symbol(MissingSymbol(need.name)):
        return False
    return bool(_BUNDLED.match(qualified_name(need.name)))


class AssumedTorch:
    def __init__(self, torch: TorchVersion | None) -> None:
        """With None, any torch is assumed."""
        self.torch, self.release = facts.as_published(torch or TorchVersion("")), indexed_release(torch)
        self.cuda = self.torch.cuda if self.torch.build else facts.default_torch_cuda(self.release or "")
        self._has_cxx11_abi = uses_cxx11_abi(self.torch)
        major_and_minor = ".".join(map(str, self.torch.numbers[:2]))
        self._libraries = facts.torch_libraries(major_and_minor, self.cuda) if self.cuda else None

    def lacks_library(self, soname: str) -> bool:
        """For a library that comes with some torch: whether this one is certain to lack it."""
        if re.match(r"libtorch_cuda_(cu|cpp)", soname) and self.torch.numbers >= (2,):  # only torch 1 split it in two
            return True
        if self.torch.is_cpu:
            return bool(re.match(r"lib(c10|torch)_cuda", soname) or CUDA_SONAME.match(soname))
        if CUDA_SONAME.match(soname) and self._libraries:
            return not any(fnmatchcase(soname, pattern) for pattern in self._libraries)
        runtime = RUNTIME_SONAME.match(soname)
        return bool(runtime and self.cuda and int(runtime[1]) != self.cuda.major)

    def has_symbol(self, need: Need, assumed: Sequence[str]) -> bool:
        """`assumed` are the libraries that the binary needs, and that were taken to be there."""
        with_torch = any(map(TORCH_SONAME.match, assumed))
        if not need.version and is_torch_symbol(MissingSymbol(need.name)):
            return self._torch_exports(need.name)
        if with_torch and self.cuda and (runtime := RUNTIME_SONAME.match(need.library or "")):
            return int(runtime[1]) != self.cuda.major or self._runtime_exports(need.name)
        if need.library in assumed or PYTHON_SYMBOL.match(need.name):
            return True
        if with_torch and is_bundled(need):
            return True
        library = cuda_library_of(need.name)
        if library and any(f"lib{library}" in soname for soname in assumed):
            return True
        comes_with_torch = library or load_index("cudart").exported_by(need.name) or re.match(r"GOMP_|omp_", need.name)
        return bool(comes_with_torch and (with_torch or need.version))

    def _torch_exports(self, symbol: str) -> bool:
        releases, torchs_abi = load_index("torch").exported_by(symbol), self._has_cxx11_abi
        if self.release and torchs_abi is not None:
            return self.release in releases
        symbols_abi = string_abi(MissingSymbol(symbol).demangled)
        if self.release and symbols_abi is None:
            return self.release in releases
        if symbols_abi is not None and symbols_abi != torchs_abi:
            return torchs_abi is None  # a torch whose ABI is not known may have it
        if not releases or not self.torch.numbers:  # it may be newer than the index
            return True
        return any(release in releases for release in indexed_neighbours(self.torch))

    def _runtime_exports(self, symbol: str) -> bool:
        """True also where the index can't say."""
        index = load_index("cudart")
        releases = index.exported_by(symbol)
        return not releases or str(self.cuda) not in index.releases or str(self.cuda) in releases
