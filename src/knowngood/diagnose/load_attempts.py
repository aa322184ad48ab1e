"""What became of each of a package's binaries, and which of the failures its import would meet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from knowngood.binary.loader import Resolution
from knowngood.diagnose.assumed_torch import TORCH_SONAME, comes_with_some_torch
from knowngood.diagnose.context import MissingSymbol
from knowngood.diagnose.import_code import ImportCode, Opened
from knowngood.diagnose.symbols import symbols_behind_libraries
from knowngood.diagnose.torch_symbols import is_torch_symbol
from knowngood.versions import CudaVersion, TorchVersion, natural_key

# A number after one of these says what a variant was built for.
_VARIED = re.compile(r"(?i)(?<![a-z])(cuda|cu|sm|rocm|torch|pt|ffmpeg|avx|cpython|py|abi)[_-]?\d[\d._]*")
_FOR_SOME_HARDWARE = re.compile(r"(?i)(?<![a-z])(sm|avx)[_-]?\d")


@dataclass(frozen=True)
class LoadAttempt:
    file: str  # from the package's root
    resolution: Resolution
    other_python: str | None = None  # the version of Python that it was built for, where that is not the host's
    unchecked: Sequence[str] = ()  # the symbols of which the symbol index can't say whether torch has them

    @property
    def loads(self) -> bool:
        return self.resolution.resolves and not self.other_python

    @property
    def outside_libraries(self) -> list[str]:
        """The libraries that it lacks, and that no torch would bring: FFmpeg, MPI."""
        names = dict.fromkeys(name for name, _ in self.resolution.missing_libraries)
        return [name for name in names if not comes_with_some_torch(name)]

    @property
    def torchs_libraries(self) -> list[str]:
        """The libraries that it lacks, and that another torch would bring."""
        names = dict.fromkeys(name for name, _ in self.resolution.missing_libraries)
        return [name for name in names if comes_with_some_torch(name)]

    @property
    def suits_torch(self) -> bool:
        """It lacks nothing, or only what the machine must have."""
        return not (self.torchs_libraries or self.resolution.missing_symbols or self.other_python)

    @property
    def lacks_only_outside_libraries(self) -> bool:
        return bool(self.outside_libraries) and self.suits_torch

    @property
    def links_torch(self) -> bool:
        return any(any(map(TORCH_SONAME.match, loaded.elf.needed)) for loaded in self.resolution.root.closure())

    @property
    def is_a_bridge(self) -> bool:
        """It uses torch and is not linked to it: its package opens torch globally first, once it meets a tensor."""
        lacks_only_symbols = self.resolution.missing_symbols and not self.resolution.missing_libraries
        of_torch = all(is_torch_symbol(MissingSymbol(need.name)) for need, _ in self.resolution.missing_symbols)
        return bool(lacks_only_symbols) and of_torch and not self.links_torch


def without_echoes(resolution: Resolution) -> Resolution:
    """Leaves out the symbols that are missing only because a library, or a version of one, is."""
    symbols = resolution.missing_symbols
    if resolution.missing_libraries:
        symbols = symbols_behind_libraries(resolution)
    versions = {version for version, _, _ in resolution.missing_versions}
    return replace(resolution, missing_symbols=[pair for pair in symbols if pair[0].version not in versions])


# First, by the files' names and what they lack: which failures count.


def failures_that_count(attempts: Sequence[LoadAttempt], torch_is_cpu: bool, is_published: bool) -> list[LoadAttempt]:
    """Leaves out optional libraries. Of a set of variants it keeps the nearest to loading, and then the newest."""
    loading = [attempt for attempt in attempts if attempt.loads]
    failed = [attempt for attempt in attempts if not attempt.loads]
    if is_published and any(".abi3." in attempt.file for attempt in attempts):
        # A wheel on Python's stable ABI may hold a further module for its builder's Python, which others do without.
        failed = [attempt for attempt in failed if not attempt.other_python]
    failed.sort(key=lambda attempt: (attempt.suits_torch, natural_key(attempt.file)), reverse=True)
    kept: list[LoadAttempt] = []
    for attempt in failed:
        if _is_optional(attempt, loading, torch_is_cpu, is_published):
            continue
        if not any(_are_variants(attempt, other) for other in kept):
            kept.append(attempt)
    return sorted(kept, key=lambda attempt: attempt.file)


def parts_without_their_libraries(attempts: Sequence[LoadAttempt]) -> list[LoadAttempt]:
    """Those that lack only outside libraries, and have no variant that loads. Of a set of variants, the newest."""
    loading = [attempt for attempt in attempts if attempt.loads]
    lacking = [attempt for attempt in attempts if attempt.lacks_only_outside_libraries]
    parts: list[LoadAttempt] = []
    for attempt in sorted(lacking, key=lambda attempt: natural_key(attempt.file), reverse=True):
        if not any(_are_variants(attempt, other) for other in [*loading, *parts]):
            parts.append(attempt)
    return parts


def _is_optional(failed: LoadAttempt, loading: Sequence[LoadAttempt], torch_is_cpu: bool, is_published: bool) -> bool:
    if not loading:
        return False
    if any(_are_variants(failed, other) for other in loading):
        return True
    if torch_is_cpu and not failed.links_torch and any("cpu" in other.file.rpartition("/")[2] for other in loading):
        return True
    # In a maintainer's own build, what looks like a bridge is more likely a library that was not linked.
    return failed.lacks_only_outside_libraries or (is_published and failed.is_a_bridge)


def _are_variants(failed: LoadAttempt, other: LoadAttempt) -> bool:
    """conv1d.so is no variant of conv2d.so, unless a library is all that it lacks."""
    if _VARIED.sub(r"\1", failed.file) == _VARIED.sub(r"\1", other.file):
        return True
    return bool(failed.resolution.missing_libraries) and _differ_only_in_digits(failed, other)


def _differ_only_in_digits(first: LoadAttempt, second: LoadAttempt) -> bool:
    return re.sub(r"\d", "", first.file) == re.sub(r"\d", "", second.file)


# Then, by the package's Python code: whether it opens a library that looked optional after all.


def is_needed(attempt: LoadAttempt, code: ImportCode, torch: TorchVersion | None, cuda: CudaVersion | None) -> bool:
    if attempt.other_python or attempt.is_a_bridge:  # the import takes another file, or opens torch for it first
        return False
    if not attempt.suits_torch and _is_labelled_for(attempt, torch, cuda):
        return not _FOR_SOME_HARDWARE.search(attempt.file)
    return _how_opened(attempt, code) is Opened.ALWAYS


def doubt_about(attempt: LoadAttempt, loading: Sequence[LoadAttempt], code: ImportCode) -> str:
    """Why the package may fail for this library. Empty where nothing suggests that it will."""
    if attempt.other_python or attempt.is_a_bridge:
        return ""
    libraries = [name for name, _ in attempt.resolution.missing_libraries]
    lacks = f"{attempt.file} lacks {libraries[0] if libraries else 'symbols'}"
    if _FOR_SOME_HARDWARE.search(attempt.file):
        return f"{lacks}, and the package may pick it for some GPUs or processors"
    # Variants for other releases of CUDA or FFmpeg are there to be passed over.
    is_a_variant = any(_differ_only_in_digits(attempt, other) for other in loading)
    if not is_a_variant and _how_opened(attempt, code) is Opened.SOMETIMES:
        return f"{lacks}, and its import opens it under a condition"
    return ""


def _is_labelled_for(attempt: LoadAttempt, torch: TorchVersion | None, cuda: CudaVersion | None) -> bool:
    """For example, libbitsandbytes_cuda126.so is the variant that its package picks under CUDA 12.6."""
    labels = []
    if cuda:
        labels.append(rf"(cuda|cu)[_-]?{cuda.major}[._]?{cuda.minor}")
    if torch and len(torch.numbers) > 1:
        labels.append(rf"(torch|pt)[_-]?{torch.numbers[0]}[._]?{torch.numbers[1]}")
    return any(re.search(rf"(?i)(?<![a-z]){label}(?!\d)", attempt.file) for label in labels)


def _how_opened(attempt: LoadAttempt, code: ImportCode) -> Opened:
    """The import may open the library itself, or the one behind it that lacks something."""
    resolution = attempt.resolution
    lacking = [needer for _, needer in [*resolution.missing_libraries, *resolution.missing_symbols]]
    return max(code.opens(loaded.elf.path) for loaded in {resolution.root, *lacking})
