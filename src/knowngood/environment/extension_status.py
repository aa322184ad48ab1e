"""Judging one extension of an environment: first its files, then how they link, then its requirements."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from packaging.utils import canonicalize_name

from knowngood.binary.elf import Elf, read_elf
from knowngood.causes import Cause
from knowngood.diagnose.check import PackageFinding, check
from knowngood.diagnose.hosts import Host, LoadCheck
from knowngood.diagnose.import_code import Opened
from knowngood.environment import hardware
from knowngood.environment.imported_copy import Flaw, ImportedCopy
from knowngood.environment.init_functions import missing_init_finding, modules_without_init
from knowngood.environment.missing_modules import doubt_about_modules
from knowngood.environment.unmet_requirements import finding_for, unmet_below, unmet_by
from knowngood.errors import BinaryError
from knowngood.messages import Device
from knowngood.resolve.builds import plan_rebuild
from knowngood.resolve.commands import one_line
from knowngood.resolve.plan import InstallPlan, Origin, OriginKind
from knowngood.resolve.target import PackageStatus, Target

_SYMBOLS_EXPLAINED = 3  # for each file; `check PATH` explains them all
_TORCH_FAILS = "torch does not load"


def remarks_on(copy: ImportedCopy) -> list[str]:
    notes = []
    for module, place in copy.elsewhere.items():
        notes.append(f"Python imports {module} from {place}, not the installed copy")
    for path in copy.hidden:
        notes.append(f"{path} is never loaded: Python imports the package of that name beside it")
    for info in copy.distribution.stale:
        notes.append(f"{info.name} is left over from another installation")
    return notes


def _imports(copy: ImportedCopy, other: ImportedCopy) -> bool:
    for name in copy.code.required_modules:
        if any(name == module or name.startswith(f"{module}.") for module in other.modules):
            return True
    return False


def _shortfall(examined: LoadCheck) -> tuple[int, int]:
    return len(examined.failures), sum(len(attempt.outside_libraries) for attempt in examined.failures)


class ExtensionJudge:
    def __init__(
        self,
        copies: Mapping[str, ImportedCopy],
        host: Host,
        torch: PackageStatus | None,
        gpu: Device | None,
        target: Callable[[], Target],  # it takes a while, and only a fix needs it
    ) -> None:
        self._copies = copies
        self._host = host
        self._torch = torch
        self._gpu = gpu
        self._target = target
        self._installed = {name: copy.distribution for name, copy in copies.items()}
        self._extensions = {name: copy for name, copy in copies.items() if copy.is_an_extension}

    def statuses(self) -> list[PackageStatus]:
        statuses = {name: self._status_of(copy) for name, copy in self._extensions.items()}
        doubtful = [name for name, status in statuses.items() if not status.loads]
        for name in doubtful:  # the list grows, since a doubt passes on to whoever imports that package
            state = "will not load" if statuses[name].loads is False else "may not load"
            for importer, copy in self._extensions.items():
                if statuses[importer].loads and _imports(copy, self._extensions[name]):
                    why = f"it imports {name}, which {state}"
                    statuses[importer] = replace(statuses[importer], loads=None, why=why)
                    doubtful.append(importer)
        return list(statuses.values())

    def _status_of(self, copy: ImportedCopy) -> PackageStatus:
        name, version = copy.distribution.name, copy.distribution.metadata.version
        try:
            status = self._by_its_links(copy)
            if copy.flaws:
                status = self._with_its_flaws(status, copy)
            if status.is_faulty:
                status = self._with_its_own_fix(status, copy)
            else:
                status = self._with_its_init_functions(status, copy)
        except BinaryError as error:
            finding = PackageFinding.of(Cause.IMPORT_ERROR, error.message, fix="install it again", blame="machine")
            status = PackageStatus(name, version, False, error.message, [finding.but(package=name)], is_damaged=True)
        status = self._with_its_requirements(status, copy)
        if status.loads and (doubt := doubt_about_modules(copy, self._host.python)):
            status = replace(status, loads=None, why=doubt)
        left_over = [f"{path} is no file of this release, and was judged with it" for path in copy.left_over]
        return replace(status, notes=[*remarks_on(copy), *left_over, *status.notes])

    def _by_its_links(self, copy: ImportedCopy) -> PackageStatus:
        examined, doubt = self._examine(copy)
        checked = check(examined, _SYMBOLS_EXPLAINED)
        distribution = copy.distribution
        status = PackageStatus(
            distribution.name, distribution.metadata.version, False, notes=checked.notes, checked=checked
        )
        if checked.findings:
            return replace(status, why=checked.why, findings=checked.findings)
        if self._torch and self._torch.loads is False and any(attempt.links_torch for attempt in examined.attempts):
            return replace(status, why=_TORCH_FAILS, findings=self._torch.findings[:1])
        if examined.lacks_the_driver:
            doubt = "it needs the NVIDIA driver, and this machine has none"
        elif not doubt and examined.doubts:
            doubt = examined.doubts[0]
        findings = hardware.package_findings(examined.package, self._gpu)
        notes = [note for note in checked.notes if note != doubt]
        return replace(status, loads=None if doubt else True, why=doubt, findings=findings, notes=notes)

    def _with_its_flaws(self, status: PackageStatus, copy: ImportedCopy) -> PackageStatus:
        """A missing or damaged library fails the package only if its import needs that library."""

        def stops_the_import(flaw: Flaw) -> bool:
            return flaw.stops_the_loader and copy.is_needed(flaw.path)

        flaws = sorted(copy.flaws, key=stops_the_import, reverse=True)
        worst = flaws[0]
        is_damaged = any(not flaw.is_not_built for flaw in flaws)
        is_needed = copy.is_needed(worst.path) or (is_damaged and not copy.libraries)
        fails = status.loads is False or (is_needed and worst.stops_the_loader)
        if not (fails or is_damaged):  # a package may build the library on first use
            return replace(status, loads=None, why=str(worst))
        findings = [flaw.finding(status.name, "install it again") for flaw in flaws]
        loads = False if fails else None
        return PackageStatus(status.name, status.version, loads, str(worst), findings, is_damaged=is_damaged)

    def _with_its_init_functions(self, status: PackageStatus, copy: ImportedCopy) -> PackageStatus:
        """A library can link perfectly, and still be no module of the name that it is imported under."""
        lacking = modules_without_init(copy)
        if not lacking:
            return status
        library = max(lacking, key=lambda path: lacking[path])
        finding = missing_init_finding(library, status.name)
        if lacking[library] is not Opened.ALWAYS:
            return replace(status, loads=None, why=finding.message)
        status = replace(status, loads=False, why=finding.message, findings=[finding], checked=None, has_own_fix=True)
        if copy.elsewhere or library in copy.left_over:
            return self._with_its_own_fix(status, copy)
        return status

    def _with_its_own_fix(self, status: PackageStatus, copy: ImportedCopy) -> PackageStatus:
        """Gives another fix where installing the package again would leave the faulty files in place."""
        checked = None
        if status.why == _TORCH_FAILS:
            return status
        if self._fails_for_what_is_left_over(status, copy):
            fix = f"remove what an earlier build left there:\n  {shlex.join(['rm', *map(str, copy.left_over)])}"
            checked = check(self._host.examine(copy.package_as_installed()), _SYMBOLS_EXPLAINED)
        elif copy.elsewhere:
            fix = f"take {copy.root} off PYTHONPATH, or out of the .pth file that names it"
            if copy.source_folder:
                fix += f". Or build it there:\n  {self._build_in_place(copy)}"
        elif copy.flaws and copy.distribution.is_editable and copy.source_folder:
            fix = f"build it again:\n  {self._build_in_place(copy)}"
        else:
            return status
        findings = [finding.but(fix=fix) for finding in status.findings]
        return replace(status, findings=findings, checked=checked, has_own_fix=True)

    def _build_in_place(self, copy: ImportedCopy) -> str:
        target = self._target()
        folder = Origin(OriginKind.FOLDER, str(copy.source_folder or copy.root), is_editable=True)
        build = plan_rebuild(copy.distribution.name, None, folder, target, None).package
        return one_line(InstallPlan([build] if build else []), target.installer)

    def _fails_for_what_is_left_over(self, status: PackageStatus, copy: ImportedCopy) -> bool:
        at_fault = [flaw.path for flaw in copy.flaws]
        if status.checked:
            at_fault += [attempt.resolution.root.elf.path for attempt in status.checked.examined.failures]
        at_fault += modules_without_init(copy)
        left_over = {path.resolve() for path in copy.left_over}
        return any(path.resolve() in left_over for path in at_fault)

    def _with_its_requirements(self, status: PackageStatus, copy: ImportedCopy) -> PackageStatus:
        """A package with an unmet requirement may still link, and then fail in its Python code."""
        unmet = unmet_by(copy.distribution, self._installed, self._host.torch)
        unmet += unmet_below(copy.distribution, self._installed, judged={"torch", *self._extensions})
        if not unmet:
            return status
        if status.loads is False:
            # Its findings already say what it lacks of torch.
            more_notes = [f"it also {requirement}" for requirement in unmet if requirement.name != "torch"]
            return replace(status, unmet=unmet, notes=[*status.notes, *more_notes])
        findings = [finding_for(requirement, copy.distribution) for requirement in unmet]
        notes = [note for note in [status.why, *status.notes] if note and "links, but it requires" not in note]
        why = f"it {unmet[0]}"
        return replace(status, loads=None, why=why, findings=[*findings, *status.findings], notes=notes, unmet=unmet)

    def _examine(self, copy: ImportedCopy) -> tuple[LoadCheck, str]:
        """Also returns a doubt, if the package loads only when its Python code opens another package's libraries."""
        alone = self._host.examine(copy.package)
        if not alone.failures:
            return alone, ""
        libraries = list(self._libraries_at_hand(copy, alone))
        if not libraries:
            return alone, ""
        helped = self._host.examine(copy.package, libraries)
        if not helped.failures:
            return helped, "it needs another package's libraries, which only its own code can find"
        if helped.suits_torch != alone.suits_torch or _shortfall(helped) < _shortfall(alone):
            return helped, ""
        return alone, ""

    def _libraries_at_hand(self, copy: ImportedCopy, alone: LoadCheck) -> Iterator[Elf]:
        """The libraries of the packages that this one shares a folder with, and of all that those require."""
        folders = set(copy.distribution.top_level)
        related = [other for other in self._copies.values() if folders.intersection(other.distribution.top_level)]
        for other in related:  # the list grows
            for requirement in other.distribution.metadata.requires:
                name = canonicalize_name(requirement.name)
                # torch has already loaded what it requires.
                if name != "torch" and name in self._copies and self._copies[name] not in related:
                    related.append(self._copies[name])
        lacking = {name for attempt in alone.failures for name, _ in attempt.resolution.missing_libraries}
        for name in re.findall(r"(?m)^Requires-Dist: *([\w.-]+).*\bextra *==", copy.distribution.metadata_text):
            of_an_extra = self._copies.get(canonicalize_name(name))
            if of_an_extra and any(path.name in lacking for path in of_an_extra.distribution.libraries):
                related.append(of_an_extra)
        for other in related:
            has_what_it_lacks = any(path.name in lacking for path in other.distribution.libraries)
            if other is not copy and (other.is_an_extension or other.distribution.is_cuda_wheel or has_what_it_lacks):
                yield from map(read_elf, other.libraries)
