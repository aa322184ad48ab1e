"""One explained problem."""

from typing import Self

from knowngood.causes import Blame, Cause
from knowngood.frozen import Frozen


class Finding(Frozen):
    cause: str  # a `Cause`, or one of a newer release
    message: str
    evidence: str
    fix: str
    blame: Blame
    symbol: str | None = None
    demangled: str | None = None
    candidates: list[str] = []
    exported_by: list[str] = []
    # What the message and the evidence say in words, for `fix` and the advice. Each is set only where it applies, and
    # never in a finding that a release before these fields stored.
    name: str | None = None  # of the identifier or attribute that is unknown, or is defined twice
    module: str | None = None  # the Python module that was not found
    header: str | None = None  # that was not found, or is not included
    library: str | None = None  # that was not found, as the linker or the loader names it: -laio or libaio.so.1
    conda_package: str | None = None  # conda-forge's package that has that header or library
    program: str | None = None  # that a build runs, and did not find
    unbuilt_file: str | None = None  # that defines the symbol, and was not compiled
    used_in: list[str] = []  # the first few places that use the symbol
    standard: str | None = None  # the C++ standard that the headers need, such as 20
    switch: str | None = None  # NAME=VALUE or --option, with which setup.py was seen to compile CUDA code
    archs: list[str] = []  # that a tool refused; for `no-device-code`, those that the binaries hold instead
    # From the audit.
    kernel: str | None = None  # its family's name
    op: str | None = None
    source_line: str | None = None  # as in kernels.cu:42
    reproduction: str | None = None  # Python

    @classmethod
    def of(cls, cause: Cause, message: str, evidence: str = "", fix: str = "", blame: Blame | None = None) -> Self:
        """What is left out comes from the table of causes."""
        evidence, fix, blame = evidence or message, fix or cause.advice, blame or cause.blame
        return cls(cause=cause.value, message=message, evidence=evidence, fix=fix, blame=blame)


class Hazard(Finding):
    """About kernels that passed their tests."""

    shown: bool = False  # a wrong result was really produced
    check: str = ""  # of the audit, that found it
