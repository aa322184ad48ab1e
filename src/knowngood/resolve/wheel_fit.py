"""Whether one published wheel fits a torch. Its label is read first, then its metadata, then its libraries."""

import functools
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from knowngood.binary.archs import package_runs_on
from knowngood.binary.elf import read_elf
from knowngood.binary.outline import uses_torch_or_cuda
from knowngood.data import facts, packages
from knowngood.diagnose.hosts import AssumedHost, Host, LoadCheck
from knowngood.diagnose.package import BinaryPackage, Metadata
from knowngood.diagnose.system_symbols import RUNTIME_SONAME
from knowngood.diagnose.torch_symbols import indexed_release, uses_cxx11_abi
from knowngood.errors import BinaryError
from knowngood.fetch import settings, wheel_parts
from knowngood.fetch.index import IndexFile
from knowngood.files import walk_files
from knowngood.progress import Progress
from knowngood.requirements import allows_python
from knowngood.resolve.target import EnvironmentState
from knowngood.versions import CudaVersion, TorchVersion, numbers

LINKS_NO_TORCH = "none of its libraries links against torch or CUDA"
# As flash-attention, PyG and Astral label their builds: cu12torch2.6cxx11abiFALSE, pt27cu126, cu.12.8.torch.2.11.
# Ours can name a range: cu.12.8.torch.2.9.to.2.11.
_LABELS_TORCH = re.compile(r"(?:torch|pt)\.?([12])(?:\.(\d{1,2})|(\d+))(?:\.to\.([12])\.(\d{1,2}))?")
_LABELS_CUDA = re.compile(r"cu(?:da)?\.?(1\d)")
_LABELS_ABI = re.compile(r"cxx11\.?abi(true|false)")


class Fit(Enum):
    FITS = auto()
    TOO_NEW = auto()  # its symbols or libraries are those of a later torch or CUDA
    OTHER = auto()


@dataclass(frozen=True)
class JudgedWheel:
    file: IndexFile
    fit: Fit
    objection: str = ""  # where something other than its libraries rules it out
    metadata: Metadata | None = None
    examined: LoadCheck | None = None
    archs: Sequence[str] = ()
    added: Sequence[str] = ()  # the requirements that the atlas found it to need, and that it does not declare


@dataclass(frozen=True)
class WheelLimits:
    """What a wheel must suit, beside the torch."""

    python: str | None = None
    glibc: tuple[int, ...] | None = None  # with it, the wheel is for this machine
    gpu: str | None = None
    other_gpus: tuple[str, ...] = ()

    @classmethod
    def of(cls, environment: EnvironmentState) -> Self:
        target = environment.target
        return cls(environment.python.release, numbers(platform.libc_ver()[1]), target.gpu, target.other_gpus)


class WheelJudge:
    def __init__(self, name: str, limits: WheelLimits, progress: Progress) -> None:
        self._name, self._limits, self._progress = name, limits, progress
        self.is_chosen_by_torch = False  # then it need not link against torch to fit it
        self._package = functools.cache(self._read_package)

    def judge(self, file: IndexFile, host: Host) -> JudgedWheel:
        if objection := self.objection_to(file, host):
            return JudgedWheel(file, Fit.OTHER, objection)
        try:
            return self._by_its_libraries(file, host)
        except BinaryError as error:
            return JudgedWheel(file, Fit.OTHER, error.message)

    def objection_to(self, file: IndexFile, host: Host) -> str:
        """What rules it out without a look at its libraries, if anything does."""
        torch, python = host.torch, self._limits.python
        if torch and not label_allows(file.version.local or "", torch, host.cuda):
            return f"it is labelled {file.version.local}"
        try:
            metadata = Metadata.parse(wheel_parts.metadata_of(file), python)
        except BinaryError as error:
            return error.message
        if torch and not metadata.admits(torch):
            return f"it requires torch{metadata.wants('torch')}"
        if python and not allows_python(metadata.python, python):
            return f"it requires Python {metadata.python}"
        return ""

    def _by_its_libraries(self, file: IndexFile, host: Host) -> JudgedWheel:
        package = self._package(file)
        archs = wheel_parts.archs_in(package.root)
        links_torch = any(uses_torch_or_cuda(elf.path) for elf in package.binaries)
        if not (archs or links_torch or self.is_chosen_by_torch):
            return JudgedWheel(file, Fit.OTHER, LINKS_NO_TORCH)
        if not archs and self._is_for_the_torch_without_cuda(file, host):
            return JudgedWheel(
                file, Fit.OTHER, "it has no CUDA, like PyPI's torch; PyTorch's index has a build with it"
            )
        examined = host.examine(package)
        judged = JudgedWheel(file, Fit.FITS, "", package.metadata, examined, archs)
        if not examined.suits_torch:
            return replace(judged, fit=Fit.TOO_NEW if _is_too_new(examined) else Fit.OTHER)
        if self._limits.glibc and any(attempt.resolution.missing_versions for attempt in examined.failures):
            return replace(judged, fit=Fit.OTHER)
        return self._for_the_gpus(judged)

    def _is_for_the_torch_without_cuda(self, file: IndexFile, host: Host) -> bool:
        """Such a torchvision links with a CUDA build of that torch too, and then lacks its operators on the GPU."""
        if not (host.torch and host.cuda and facts.default_torch_lacks_cuda(host.torch.release)):
            return False
        return file.index == settings.default_index() and packages.named(self._name).wheels == "pinned"

    def as_imported(self, file: IndexFile, archs: Sequence[str], added: Sequence[str]) -> JudgedWheel:
        """For a release that the atlas has imported with this torch. Only its metadata is read."""
        metadata = Metadata.parse(wheel_parts.metadata_of(file), self._limits.python)
        return self._for_the_gpus(JudgedWheel(file, Fit.FITS, "", metadata, None, archs, added))

    def _for_the_gpus(self, judged: JudgedWheel) -> JudgedWheel:
        for gpu in [self._limits.gpu, *self._limits.other_gpus]:
            if gpu and not package_runs_on(self._name, judged.archs, gpu):
                return replace(judged, fit=Fit.OTHER, objection=f"it holds no code for compute capability {gpu}")
        return judged

    def _read_package(self, file: IndexFile) -> BinaryPackage:
        def announce(size: int) -> None:
            self._progress.note(f"reading the libraries of {self._name} {file.version} ({size / 1e6:.0f} MB)")

        folder = wheel_parts.outline_folder(file, announce)
        binaries = [read_elf(path) for path in walk_files(folder) if ".so" in path.suffixes]
        package = BinaryPackage.of_wheel(folder, binaries, self._limits.python)
        metadata = replace(package.metadata, is_published=True)
        return replace(package, metadata=metadata, known_plug_ins=wheel_parts.plug_ins_in(folder))


def label_allows(label: str, torch: TorchVersion, cuda: CudaVersion | None) -> bool:
    labelled_torch = _LABELS_TORCH.search(label)
    if labelled_torch and not _names_release(labelled_torch, torch.numbers[:2]):
        return False
    labelled_cuda = _LABELS_CUDA.search(label)
    if labelled_cuda and (torch.is_cpu or (cuda and int(labelled_cuda[1]) != cuda.major)):
        return False
    if cuda and "cpu" in label:
        return False
    labelled_abi = _LABELS_ABI.search(label)
    return not (labelled_abi and uses_cxx11_abi(torch) == (labelled_abi[1] == "false"))


def _names_release(label: re.Match[str], release: tuple[int, ...]) -> bool:
    major, minor, undotted, last_major, last_minor = label.groups()
    if undotted:  # pt27 is 2.7 and pt210 is 2.10, but torch280 is 2.8.0 and torch2120 is 2.12.0
        return release in [(int(major), int(digits)) for digits in (undotted, undotted[:-1]) if digits]
    first = (int(major), int(minor))
    last = (int(last_major), int(last_minor)) if last_major else first
    return first <= release <= last


def _is_too_new(examined: LoadCheck) -> bool:
    torch, cuda = examined.host.torch, examined.host.cuda
    suited = AssumedHost(None).releases_that_suit(examined.package)
    if torch and suited:
        own = numbers(indexed_release(torch) or torch.release)
        if all(numbers(release) > own for release in suited):
            return True
    for attempt in examined.failures:
        for soname in attempt.torchs_libraries:
            if runtime := RUNTIME_SONAME.match(soname):
                return bool(cuda and int(runtime[1]) > cuda.major)
    return False
