"""Versions as types. Configs, locks and results hold their text; everything in between uses these."""

import re
import sys
from dataclasses import dataclass
from typing import Self

NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,3}"
USUAL_PYTHON = "3.12"  # where a question names none
NIGHTLY = "nightly"
_AFTER_EVERY_RELEASE = sys.maxsize


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a version; none for a commit or a name."""
    match = re.match(rf"{NUMBER}(?=$|[.+-]|(?:a|b|rc|f)[0-9]*(?:$|\+))", version)
    if not match:
        return ()
    return tuple(map(int, match[0].split(".")))


def minor_of(version: str) -> str:
    return ".".join(map(str, numbers(version)[:2]))


def is_release(value: str) -> bool:
    """A number with dots, or a bare major version. Longer runs of digits are commits."""
    return bool(re.fullmatch(NUMBER, value)) and ("." in value or len(value) <= 2)


def natural_key(text: str) -> tuple[tuple[int, str], ...]:
    """Sorts 2.9 before 2.10, and gcc-9 before gcc-12, and `nightly` last."""
    parts = re.findall(r"[0-9]+|[^0-9]+", text.replace(NIGHTLY, str(_AFTER_EVERY_RELEASE)))
    key = []
    for part in parts:
        if part.isdigit():
            key.append((int(part), ""))
        else:
            key.append((-1, part))  # text sorts before any number
    return tuple(key)


@dataclass(frozen=True, order=True)
class CudaVersion:
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """From 12.6 or 12.6.85."""
        major, minor, *_ = (*numbers(text), 0, 0)
        return cls(major, minor)

    @classmethod
    def from_label(cls, label: str) -> Self | None:
        """From cu126. None for any other label, such as `cpu` or a vendor's."""
        match = re.fullmatch(r"cu([0-9]+)([0-9])", label)
        return cls(int(match[1]), int(match[2])) if match else None

    @property
    def label(self) -> str:
        return f"cu{self.major}{self.minor}"


@dataclass(frozen=True)
class TorchVersion:
    release: str  # 2.7.1, 2.6.0a0, 2.12.0.dev20260301 or nightly
    build: str = ""  # cu126, cpu or a vendor's label; empty if the version has no label

    def __str__(self) -> str:
        if not self.build:
            return self.release
        return f"{self.release}+{self.build}"

    @classmethod
    def parse(cls, text: str) -> Self:
        release, _, build = text.partition("+")
        return cls(release, build)

    @classmethod
    def installed(cls, version: str, cuda: str | None) -> Self:
        """From `torch.__version__` and `torch.version.cuda`. Some wheels have no label in the former."""
        parsed = cls.parse(version)
        if parsed.build:
            return parsed
        return parsed.built_for(CudaVersion.parse(cuda) if cuda else None)

    def built_for(self, cuda: CudaVersion | None) -> Self:
        return type(self)(self.release, cuda.label if cuda else "cpu")

    @property
    def numbers(self) -> tuple[int, ...]:
        if self.release == NIGHTLY:
            return (_AFTER_EVERY_RELEASE,)
        return numbers(self.release)

    @property
    def is_nightly(self) -> bool:
        return self.release == NIGHTLY or ".dev" in self.release

    @property
    def is_prerelease(self) -> bool:
        return self.is_nightly or bool(re.search(r"[0-9](a|b|rc)[0-9]*", self.release))

    @property
    def is_vendors(self) -> bool:
        """Built by someone other than PyTorch, with other options and perhaps from other code."""
        return bool(self.build) and not re.match(r"cu[0-9]|cpu|rocm|xpu", self.build)

    @property
    def is_official_release(self) -> bool:
        return not (self.is_prerelease or self.is_vendors)

    def has_build(self, label: str) -> bool:
        """Whether the build has this label in any spelling. A wheel's name spells nv25.01 as nv25.1."""
        return natural_key(re.sub("[_-]", ".", label)) == natural_key(re.sub("[_-]", ".", self.build))

    @property
    def cuda(self) -> CudaVersion | None:
        return CudaVersion.from_label(self.build)

    @property
    def is_cpu(self) -> bool:
        return self.build == "cpu"


@dataclass(frozen=True)
class CompilerVersion:
    family: str  # gcc or clang
    release: str  # 12, or 12.4.0

    def __str__(self) -> str:
        return f"{self.family}-{self.release}"

    @classmethod
    def parse(cls, text: str) -> Self:
        family, _, release = text.partition("-")
        return cls(family, release)

    @property
    def major(self) -> int:
        return numbers(self.release)[0]

    @property
    def is_clang(self) -> bool:
        return self.family == "clang"


@dataclass(frozen=True)
class Arch:
    """An entry of TORCH_CUDA_ARCH_LIST, such as 9.0a or 8.0+PTX."""

    number: int  # 90 for compute capability 9.0
    suffix: str = ""  # `a`: that one architecture; `f`: its family
    with_ptx: bool = False

    def __str__(self) -> str:
        return self.capability + self.suffix + ("+PTX" if self.with_ptx else "")

    @classmethod
    def parse(cls, text: str) -> Self:
        name = text.removesuffix("+PTX").replace(".", "")
        digits = name.rstrip("af")
        return cls(int(digits), name.removeprefix(digits), text.endswith("+PTX"))

    @property
    def capability(self) -> str:
        return f"{self.number // 10}.{self.number % 10}"

    @property
    def code(self) -> str:
        """As nvcc spells it after `sm_`."""
        return f"{self.number}{self.suffix}"


@dataclass(frozen=True)
class ArchList:
    """A value of the `arch` axis: one architecture, or several as in TORCH_CUDA_ARCH_LIST. The oldest comes first."""

    members: tuple[Arch, ...]

    def __str__(self) -> str:
        return ";".join(map(str, self.members))

    @classmethod
    def parse(cls, text: str) -> Self:
        """An architecture that is listed both with and without +PTX keeps the +PTX."""
        ordered = sorted(map(Arch.parse, text.split(";")), key=lambda arch: (arch.number, arch.suffix, arch.with_ptx))
        by_code = {arch.code: arch for arch in ordered}  # the one with PTX sorts last, so it wins
        return cls(tuple(by_code.values()))
