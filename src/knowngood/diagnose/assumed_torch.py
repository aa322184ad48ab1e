"""A torch that is not installed, by what the symbol index says of its release."""

import re
from collections.abc import Sequence

from knowngood.binary.elf import Need
from knowngood.binary.loader import Resolution
from knowngood.data import facts
from knowngood.data.symbol_index import load_index
from knowngood.diagnose.context import Context, Missing
from knowngood.diagnose.system_symbols import (
    NVIDIA_SONAME,
    PYTHON_SYMBOL,
    RUNTIME_SONAME,
    cuda_library_of,
    explain_library,
)
from knowngood.diagnose.torch_symbols import (
    indexed_neighbours,
    indexed_release,
    is_torch_symbol,
    string_abi,
    uses_cxx11_abi,
)
from knowngood.model import Finding
from knowngood.versions import TorchVersion

TORCH_SONAME = re.compile(r"lib(c10|torch|shm|caffe2)\w*\.so")
_COMES_WITH_TORCH = re.compile(r"lib(cudart|gomp|python3)")


class AssumedTorch:
    def __init__(self, torch: TorchVersion | None) -> None:
        """With None, any torch is assumed."""
        self.torch, self.release = torch or TorchVersion(""), indexed_release(torch)
        self.cuda = self.torch.cuda if self.torch.build else facts.default_torch_cuda(self.release or "")

    def has_library(self, soname: str) -> bool:
        return bool(TORCH_SONAME.match(soname) or NVIDIA_SONAME.match(soname) or _COMES_WITH_TORCH.match(soname))

    def has_symbol(self, need: Need, assumed: Sequence[str]) -> bool:
        """`assumed` are the libraries that the binary needs, and that were taken to be there."""
        with_torch = any(map(TORCH_SONAME.match, assumed))
        if is_torch_symbol(Missing(need.name)) and not need.version:
            return self._torch_exports(need.name)
        if with_torch and self.cuda and (runtime := RUNTIME_SONAME.match(need.library or "")):
            return int(runtime[1]) != self.cuda.major or self._runtime_exports(need.name)
        if need.library in assumed or PYTHON_SYMBOL.match(need.name):
            return True
        library = cuda_library_of(need.name)
        if library and any(f"lib{library}" in soname for soname in assumed):
            return True
        comes_with_torch = library or load_index("cudart").exported_by(need.name) or re.match(r"GOMP_|omp_", need.name)
        return bool(comes_with_torch and (with_torch or need.version))

    def _torch_exports(self, symbol: str) -> bool:
        wanted, present = string_abi(Missing(symbol).demangled), uses_cxx11_abi(self.torch)
        if self.release and (wanted is None or present is not None):
            return self.release in load_index("torch").exported_by(symbol)
        if wanted is not None and wanted != present:
            return present is None  # which ABI it has is not known
        having = load_index("torch").exported_by(symbol)
        if not having or not self.torch.numbers:  # it may be newer than the index
            return True
        return any(release in having for release in indexed_neighbours(self.torch))

    def _runtime_exports(self, symbol: str) -> bool:
        """True also where the index can't say."""
        index = load_index("cudart")
        having = index.exported_by(symbol)
        return not having or str(self.cuda) not in index.releases or str(self.cuda) in having

    def library_findings(self, resolution: Resolution, context: Context) -> list[Finding]:
        absent = filter(self._certainly_lacks, dict.fromkeys(resolution.assumed))
        return [explain_library(soname, resolution.root.path, context, torch_is_loaded=True) for soname in absent]

    def _certainly_lacks(self, soname: str) -> bool:
        if runtime := RUNTIME_SONAME.match(soname):
            return self.torch.cuda is not None and int(runtime[1]) != self.torch.cuda.major
        if re.match(r"libtorch_cuda_(cu|cpp)", soname) and self.torch.numbers >= (2,):  # only torch 1 split it in two
            return True
        return self.torch.is_cpu and bool(re.match(r"lib(c10|torch)_cuda", soname))
