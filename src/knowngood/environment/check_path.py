"""`check PATH`: a library, executable, wheel or folder against one of this machine's Pythons, or a torch release."""

import functools
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.binary.elf import Elf
from knowngood.diagnose import binary_files
from knowngood.diagnose.assumed_torch import TORCH_SONAME
from knowngood.diagnose.binary_needs import BinaryNeeds, requirements_of
from knowngood.diagnose.check import PackageDiagnosis, PackageFinding, check, what_was_not_checked
from knowngood.diagnose.hosts import AssumedHost, Host, library_path
from knowngood.diagnose.import_code import ImportCode
from knowngood.diagnose.indexed_symbols import links_with, needs_torch
from knowngood.diagnose.package import BinaryPackage, Metadata
from knowngood.environment.checkup import check_environment
from knowngood.environment.environment import Environment
from knowngood.environment.import_path import ImportPath
from knowngood.environment.imported_copy import ImportedCopy, imported_copies
from knowngood.environment.inventory import distributions_on
from knowngood.errors import BinaryError, UnavailableError, UsageError
from knowngood.fetch.places import Places
from knowngood.layers import system
from knowngood.messages import Interpreter
from knowngood.platforms import judges_another_machine
from knowngood.progress import Progress
from knowngood.resolve.advice import advise_on_package
from knowngood.resolve.target import Target
from knowngood.results.atlas import Atlas
from knowngood.versions import TorchVersion


@dataclass(frozen=True)
class CheckedPath:
    packages: list[PackageDiagnosis]
    against: str
    notes: list[str]
    files: list[BinaryNeeds]
    links_with: list[str]
    needs_torch: bool

    @property
    def findings(self) -> list[PackageFinding]:
        return [finding for checked in self.packages for finding in checked.findings]

    @property
    def archs(self) -> list[str]:
        return list(dict.fromkeys(arch for file in self.files for arch in file.archs))


def check_path(path: Path, torch: TorchVersion | None, executable: str | None, progress: Progress) -> CheckedPath:
    with tempfile.TemporaryDirectory() as scratch:
        packages = _packages_at(path, Path(scratch).resolve())
        binaries, files = [], []
        for package in packages:
            for elf in package.chosen or package.binaries:
                binaries.append(elf)
                files.append(requirements_of(elf, package.name_of(elf)))
        python = None if torch or judges_another_machine() else _interpreter(executable or _python_around(path))
        host = _host_for(binaries, torch, python)
        diagnoses = _with_fixes([check(host.examine(package)) for package in packages], host, progress)
        notes = what_was_not_checked(host) if isinstance(host, AssumedHost) else []
        for diagnosis in diagnoses:
            notes += [note for note in diagnosis.notes if note not in notes]
        return CheckedPath(diagnoses, str(host), notes, files, links_with(binaries), needs_torch(binaries))


def _with_fixes(diagnoses: list[PackageDiagnosis], host: Host, progress: Progress) -> list[PackageDiagnosis]:
    """A package that is installed for that Python gets the plan of its environment, as `check --env` gives it."""
    if not any(diagnosis.findings for diagnosis in diagnoses):
        return diagnoses
    atlas = Atlas()
    if not host.python or isinstance(host, AssumedHost):
        return [advise_on_package(diagnosis, Target(host.torch), atlas) for diagnosis in diagnoses]
    environment = Environment.of(host.python, Places())
    checkup = functools.cache(lambda: check_environment(environment, atlas, progress))
    fixed = []
    for diagnosis in diagnoses:
        package = diagnosis.examined.package
        copy = environment.copies.get(package.metadata.name)
        is_installed = copy and copy.root.resolve() == package.root.resolve()
        fix = checkup().fix_for(package.metadata.name) if diagnosis.findings and is_installed else None
        if fix:
            fixed.append(replace(diagnosis, findings=[finding.but(fix=fix) for finding in diagnosis.findings]))
        else:
            fixed.append(advise_on_package(diagnosis, environment.target, atlas))
    return fixed


def _packages_at(path: Path, scratch: Path) -> list[BinaryPackage]:
    if binary_files.is_wheel(path):
        binary_files.unpack_wheel(path, scratch)
        return [BinaryPackage.of_wheel(scratch, binary_files.binaries_in(scratch, path), None)]
    place = path.resolve()
    loose = [] if place.is_dir() else [binary_files.one_binary(path)]
    installed = distributions_on(ImportPath(list(map(str, _sites_around(place)))), None)
    if owners := [each for each in imported_copies(installed.values()).values() if _has_a_library_in(each, place)]:
        # Among several, the others are what torch itself loads, or have nothing to do with it.
        return [_part_of(owner, place) for owner in owners if owner.is_an_extension or len(owners) == 1]
    root = place if place.is_dir() else place.parent
    code = ImportCode({root.name: root} if (root / "__init__.py").is_file() else {})
    return [BinaryPackage(Metadata(), root, loose or binary_files.binaries_in(place, path), code=code)]


def _sites_around(place: Path) -> list[Path]:
    """The folder of installed packages that it lies in, or those of the environment that it is."""
    if inside := [folder for folder in [place, *place.parents][:8] if next(folder.glob("*.dist-info"), None)]:
        return inside[:1]
    return sorted(place.glob("lib/python*/site-packages"))


def _python_around(path: Path) -> str | None:
    """That of the environment which it is, or is installed in."""
    prefixes = (site.parents[2] for site in _sites_around(path.resolve()) if site.match("lib/python*/site-packages"))
    return next(filter(None, (shutil.which(prefix / "bin/python3") for prefix in prefixes)), None)


def _has_a_library_in(copy: ImportedCopy, place: Path) -> bool:
    paths = [*copy.libraries, *(flaw.path for flaw in copy.flaws)]
    return any(path.is_relative_to(place) for path in paths)


def _part_of(copy: ImportedCopy, place: Path) -> BinaryPackage:
    for flaw in copy.flaws:
        if flaw.path.is_relative_to(place) and (flaw.path.exists() or copy.is_needed(flaw.path)):
            raise BinaryError(f"{flaw.path} {flaw.what}", "install its package again")
    package = copy.package
    chosen = [elf for elf in package.binaries if elf.path.is_relative_to(place)]
    return package if chosen == package.binaries else replace(package, chosen=chosen)


def _host_for(binaries: Sequence[Elf], torch: TorchVersion | None, python: Interpreter | None) -> Host:
    uses_torch = needs_torch(binaries) or any(TORCH_SONAME.match(name) for elf in binaries for name in elf.needed)
    if torch or judges_another_machine() or (uses_torch and not (python and python.torch_folder)):
        return AssumedHost(torch, python)
    return Host(python, library_path())


def _interpreter(executable: str | None) -> Interpreter:
    if not executable:
        return system.current_python()
    try:
        return system.describe_python(shutil.which(executable) or executable)
    except UnavailableError as error:
        raise UsageError(f"--python: {error}") from None
