"""The messages of a build's probes, spelled as in `messages.py`. `knowngood.build_messages` is a link to this file."""

from typing import Mapping, NamedTuple, Optional, Sequence


class WheelSettings(NamedTuple):
    backend: str
    backend_path: Sequence[str]
    args: Sequence[str] = ()


class JitSettings(NamedTuple):
    name: str
    sources: Optional[Sequence[str]]
    include_paths: Sequence[str]
    cflags: Sequence[str]
    cuda_cflags: Sequence[str]
    ldflags: Sequence[str]
    run: Optional[str]


class Recipe(NamedTuple):
    """At most one of the three is set."""

    wheel: Optional[WheelSettings] = None
    jit: Sequence[JitSettings] = ()
    command: Optional[str] = None


class BackendAnswer(NamedTuple):
    """What a wheel's back end says before it builds."""

    requires: Sequence[str] = ()
    metadata: str = ""


class PlainBuildJob(NamedTuple):
    wheel: WheelSettings
    products: str


class SetupQuestion(NamedTuple):
    has_torch: bool


class SetupAnswer(NamedTuple):
    switch: Optional[str] = None  # NAME=VALUE or --option, without which setup.py names no .cu file


class BuildJob(NamedTuple):
    recipe: Recipe
    products: str
    recorder: str
    nvcc: str
    cc: str
    cxx: str
    shims: str  # a folder that is first on PATH
    has_torch: bool
    file_list: str  # where to write the build's `SourceFiles`, if they can be known
    jobs: int = 1


class BuildReport(NamedTuple):
    broken_tools: Optional[str] = None
    nvcc: str = ""  # its banner
    compiler: str = ""  # its predefined macros
    python: Optional[str] = None
    glibc: Optional[str] = None
    torch: Optional[str] = None
    torch_cuda: Optional[str] = None
    succeeded: bool = False
    status: int = 0
    signal: Optional[int] = None


class LeanSettings(NamedTuple):
    identity: str  # of the code that makes a text lean
    torch: str  # its layer's identity
    archs: str  # as in TORCH_CUDA_ARCH_LIST
    newest_arch_in_code: int  # 90, if the project compares __CUDA_ARCH__ with 900 and nothing higher


class ShimSettings(NamedTuple):
    programs: Mapping[str, str]  # by tool: nvcc, cc or cxx
    identities: Mapping[str, str]  # by tool: the layers that decide what it makes
    source: str
    records: str
    slots: str
    objects: Optional[str]
    aliases: Mapping[str, str]  # on the host: each folder, with its name in a container
    replace_flags: Mapping[str, str]
    narrow_to: Optional[str]
    work: str = ""
    layers: Optional[str] = None  # stands for all that a compiler can read outside `work`, where anything does
    lean: Optional[LeanSettings] = None


class SeenCompilation(NamedTuple):
    """What a first key leads to."""

    key: str
    headers: Sequence[str]
    own_files: str  # a digest of those headers that lie in the cell's folder


class SourceFiles(NamedTuple):
    """Those that a build is going to compile, or that a compiler has in hand."""

    names: Sequence[str]


class CompilationRecord(NamedTuple):
    tool: str
    sources: Sequence[str]
    project_files: Sequence[str]
    status: int
    shared: bool
    errors: str  # what it printed, if it failed
    was_repeated: bool  # after it had been killed
    cpu_seconds: float
    workarounds: Sequence[str]
    cutlass_roots: Sequence[str]
    torch_roots: Sequence[str]
    read_all_of_torch: bool = False  # torch/extension.h, or torch/torch.h
    fell_back: bool = False  # its lean text failed, and the published one compiled
