"""From a package's load check to its findings, which name it and agree on one fix."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.causes import Cause
from knowngood.data import facts
from knowngood.diagnose.build_evidence import BuildEvidence
from knowngood.diagnose.context import REFIT
from knowngood.diagnose.hosts import AssumedHost, LoadCheck
from knowngood.diagnose.load_attempts import LoadAttempt, parts_without_their_libraries
from knowngood.diagnose.mismatch import Mismatch, mismatch_of
from knowngood.diagnose.other_machine import unread_libraries
from knowngood.diagnose.symbols import distinct, explain_resolution
from knowngood.diagnose.system_symbols import explain_library
from knowngood.diagnose.torch_symbols import indexed_neighbours
from knowngood.finding import Finding
from knowngood.platforms import judged, judges_another_machine
from knowngood.versions import TorchVersion

# Another build of the package, or another torch, mends all of these at once.
OF_THE_PAIR = (Cause.TORCH_VERSION_SKEW, Cause.CXX11_ABI, Cause.TORCH_CPU_BUILD, Cause.CUDA_RUNTIME_TOO_OLD)
_SHOWN_OPTIONAL = 3
_SHOWN_UNREAD = 12

_FOR_ANOTHER_MAKERS_GPUS = re.compile(r"[_-](rocm|hip|xpu|sycl)[\d_]*\.")


class PackageFinding(Finding):
    package: str | None = None  # None for a loose file
    file: str | None = None

    def plain(self) -> Finding:
        """For a command whose findings name no package or file."""
        return Finding(**self.model_dump(include=set(Finding.model_fields)))


@dataclass(frozen=True)
class PackageDiagnosis:
    examined: LoadCheck
    findings: list[PackageFinding]
    notes: list[str]
    why: str = ""  # all the findings in a few words
    mismatch: Mismatch | None = None

    @property
    def title(self) -> str:
        return str(self.examined.package.metadata)


def check(examined: LoadCheck, most_symbols: int | None = None) -> PackageDiagnosis:
    """`most_symbols` bounds the symbols that are explained for each file, since each takes a while."""
    of_all_files = []
    for attempt in examined.failures:
        of_all_files += _findings(attempt, examined, most_symbols)
    findings = [PackageFinding(**finding.model_dump()) for finding in distinct(of_all_files) or _refusal(examined)]
    notes = _notes(examined)
    if not findings:
        return PackageDiagnosis(examined, [], notes)

    is_named = bool(examined.package.metadata.name)
    lacks_torchs_libraries = any(attempt.torchs_libraries for attempt in examined.failures)
    if lacks_torchs_libraries or any(finding.cause in OF_THE_PAIR for finding in findings):
        mismatch = mismatch_of(examined)
        for number, finding in enumerate(findings):
            # A maintainer's loose file may have faults of its own too, which no other torch mends.
            if is_named or finding.blame != "source":
                findings[number] = finding.but(fix=REFIT)
        return PackageDiagnosis(examined, findings, notes, mismatch.why, mismatch)
    for number, finding in enumerate(findings):
        if is_named and finding.cause != Cause.MISSING_LIBRARY:  # no other finding's fix brings that library
            findings[number] = finding.but(fix=findings[0].fix)
    return PackageDiagnosis(examined, findings, notes, findings[0].message)


def lacked_by_optional_parts(examined: LoadCheck) -> list[Finding]:
    """One finding for each library that the machine lacks, and that the package's import does without."""
    if examined.failures:
        return []
    findings: dict[str, Finding] = {}
    for part in parts_without_their_libraries(examined.attempts):
        if _FOR_ANOTHER_MAKERS_GPUS.search(Path(part.file).name):
            continue
        for library in part.outside_libraries:
            findings.setdefault(library, explain_library(library, part.file, examined.host.context))
    return list(findings.values())


def _findings(attempt: LoadAttempt, examined: LoadCheck, most_symbols: int | None) -> list[Finding]:
    package, host = examined.package, examined.host
    context = host.context
    if attempt.resolution.root.elf.is_executable:  # a program is started without torch
        context = replace(context, torch=None)
    libraries = [elf.path for elf in package.binaries]
    if host.python and host.python.torch_folder:
        libraries += sorted(Path(host.python.torch_folder, "lib").glob("*.so"))
    evidence = BuildEvidence({elf.path: elf.path.name for elf in package.binaries}, libraries=libraries)
    resolution = replace(attempt.resolution, missing_symbols=attempt.resolution.missing_symbols[:most_symbols])
    findings = explain_resolution(resolution, evidence.added_to(context), host.view_of(package))
    if attempt.other_python and host.python:
        versions = f"Python {attempt.other_python}, and Python {host.python.version}"
        message = f"{attempt.file} was built for {versions} will not import it"
        fix = f"use Python {attempt.other_python}, or install a build of it for this Python"
        findings.insert(0, Finding.of(Cause.PYTHON_ABI, message, attempt.file, fix))
    return [finding.but(package=package.metadata.name or None, file=attempt.file) for finding in findings]


def _refusal(examined: LoadCheck) -> list[Finding]:
    """A finding for a package that links, and whose own check on import refuses torch's CUDA."""
    if not (built := examined.refused_cuda):
        return []
    name = examined.package.metadata.name
    message = f"{name} was built with CUDA {built}, and on import refuses a torch for CUDA {examined.host.cuda}"
    return [Finding.of(Cause.TORCH_VERSION_SKEW, message).but(package=name, file=f"{name}/version.py")]


def _notes(examined: LoadCheck) -> list[str]:
    metadata, torch = examined.package.metadata, examined.host.torch
    notes = []
    if not examined.failures:
        if torch and not metadata.admits(torch):
            notes.append(f"{metadata} links, but it requires torch{metadata.wants('torch')}, and may misbehave")
        if lacking := [str(finding.library) for finding in lacked_by_optional_parts(examined)]:
            notes.append(f"optional parts of {metadata.name or 'it'} lack {first_few(lacking)}")
    notes += examined.doubts
    if judges_another_machine():
        assumed = [soname for attempt in examined.attempts for soname in attempt.resolution.assumed]
        unread = first_few(["glibc", "libstdc++", *unread_libraries(assumed)], _SHOWN_UNREAD)
        notes.append(f"not checked, since this machine is not {judged().name}: its Python, {unread}")
    elif examined.lacks_the_driver:
        notes.append("this machine has no NVIDIA driver, so the driver's symbols were not checked")
    return notes


def first_few(names: Sequence[str], most: int = _SHOWN_OPTIONAL) -> str:
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most} more"
    return shown


def what_was_not_checked(host: AssumedHost) -> list[str]:
    torch = host.torch
    if not torch:
        why = "no torch was named" if judges_another_machine() else "this Python has no torch"
        return [f"{why}, so torch's symbols were not checked; name a release with --torch"]
    if not host.assumed.release:
        neighbours = " and ".join(indexed_neighbours(torch))
        return [
            f"torch {torch} is not in the symbol index, so its own changes were not checked, only what is lacking in "
            f"{neighbours}; to be sure, install it and name its Python with --python"
        ]
    if facts.default_torch_lacks_cuda(torch.release) and torch.is_cpu:
        labels = " or ".join(f"{torch.release}+{cuda.label}" for cuda in facts.torch_cudas(torch.release))
        other = f"; for PyTorch's own CUDA build, pass --torch {labels}" if labels else ""
        return [f"PyPI's torch {torch.release} for {judged().machine} has no CUDA{other}"]
    if facts.default_torch_lacks_cuda(torch.release):
        return [f"the symbol index has not read torch {torch}; its CUDA side is taken to be as on x86-64"]
    if TorchVersion(torch.release) == torch and torch.numbers[:2] == (2, 6):
        return ["this is for the default wheel of torch 2.6; its +cu126 build has the other std::string ABI"]
    return []
