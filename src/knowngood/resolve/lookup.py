"""`lookup PACKAGE` for a package that nobody has run: what its published wheels link with."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from knowngood.config.values import select_versions
from knowngood.data import facts, packages
from knowngood.data.symbol_index import load_index
from knowngood.diagnose.check import PackageFinding, check
from knowngood.diagnose.hosts import AssumedHost, LoadCheck
from knowngood.diagnose.other_machine import unread_libraries
from knowngood.errors import UnavailableError
from knowngood.fetch import settings
from knowngood.fetch.places import Places
from knowngood.frozen import Frozen
from knowngood.platforms import judged, judges_another_machine
from knowngood.progress import Progress
from knowngood.requirements import name_of
from knowngood.resolve.commands import render
from knowngood.resolve.installers import PIP, with_indexes
from knowngood.resolve.plan import InstallPlan, planned_from
from knowngood.resolve.queries import target_of
from knowngood.resolve.releases import Releases, ReleaseSearch
from knowngood.resolve.target import Target
from knowngood.resolve.torch_builds import builds_that_suit, cuda_of, is_default_build, planned_torch, torch_index_for
from knowngood.resolve.wheel_fit import LINKS_NO_TORCH, Fit, JudgedWheel, WheelLimits
from knowngood.results.atlas_wheels import WheelResults, WheelVerdict
from knowngood.results.lookup import Query
from knowngood.versions import CudaVersion, TorchVersion, minor_of, numbers

_SYMBOLS_EXPLAINED = 3
_MOST_MISFITS = 6
_ORIN = "8.7"


class WheelAnswer(Frozen):
    id: str
    package: str
    version: str
    verdict: WheelVerdict
    axes: dict[str, str]
    file: str
    pythons: list[str]  # that the release has such a wheel for
    archs: list[str] = []
    rule_detail: str | None = None  # why it does not fit
    findings: list[PackageFinding] = []
    notes: list[str] = []
    install: list[str] = []
    # Only from the atlas.
    tested_at: str | None = None
    requires_python: str = ""
    libraries: list[str] = []  # that it links against, and does not bring
    error: str | None = None


@dataclass(frozen=True)
class WheelAnswers:
    matches: list[WheelAnswer] = field(default_factory=list)
    failing: list[WheelAnswer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_the_default_indexs: bool = True  # else `init --pypi` would take another package of that name, or none
    is_from_the_atlas: bool = False


def look_up_wheels(
    wanted: Requirement,
    query: Query,
    places: Places,
    progress: Progress,
    here: Target | None = None,
    imported: WheelResults | None = None,
) -> WheelAnswers:
    """`here` is the environment that it is for, where that is known. `imported` spares the wheels that it tells of."""
    try:
        return _WheelLookup(wanted, query, places, progress, here, imported).answers()
    except UnavailableError as error:
        return WheelAnswers(notes=[f"its wheels could not be read: {error.message}"])


class _WheelLookup:
    def __init__(
        self,
        wanted: Requirement,
        query: Query,
        places: Places,
        progress: Progress,
        here: Target | None,
        imported: WheelResults | None,
    ) -> None:
        self._wanted, self._places, self._progress = wanted, places, progress
        self._python = minor_of(query.get("python", "")) or None
        self._torches = torches_meant_by(query)
        self._target = here or Target(installer=with_indexes(PIP, places.indexes))
        self._installed = (self._target.installed or {}).get(name_of(wanted))
        self._torch_index = torch_index_for(self._torches[0]) if self._torches else None
        self._gpu = query.get("gpu")
        limits = WheelLimits(self._python, gpu=self._gpu)
        self._releases = Releases(
            name_of(wanted), places, limits, progress, self._installed, self._torch_index, imported
        )

    def answers(self) -> WheelAnswers:
        candidates = self._releases.candidates
        if not self._releases.installable(self._wanted.specifier):
            answers = WheelAnswers(notes=self._why_no_wheel())
        elif not self._torches:
            answers = WheelAnswers(notes=[self._why_no_torch()])
        elif packages.named(self._releases.name).pinned_by_torch:
            answers = self._as_torch_requires()
        else:
            answers = self._by_symbols()
        on_default = {file.filename for file in candidates.files if file.index == settings.default_index()}
        comes_from_elsewhere = self._installed and self._installed.origin.address
        is_doubtful = candidates.namesakes or candidates.refusals or packages.named(candidates.name).repository
        is_there = all(match.file in on_default for match in answers.matches)
        return replace(
            answers,
            notes=[*candidates.refusals, *answers.notes, *self._about_a_later_release(), *candidates.notes],
            is_the_default_indexs=is_there and not (is_doubtful or comes_from_elsewhere),
        )

    def _about_a_later_release(self) -> list[str]:
        """An installer takes that one, so an answer about the compiled wheels alone would mislead."""
        files = self._releases.later_and_not_compiled(self._wanted.specifier)
        if not files:
            return []
        newest = f"an installer takes the later {files[0].version}"
        if any(file.pythons for file in files):
            return [f"{newest}, which is pure Python and has no symbols to judge"]
        return [f"{newest}, which has no Linux wheel and is built from source"]

    def _why_no_torch(self) -> str:
        if self._gpu == _ORIN:
            return "an Orin needs NVIDIA's torch for its JetPack; `knowngood install` works with that one"
        return "no build of torch that we know suits this question; `check --env` reads an installed one"

    def _why_no_wheel(self) -> list[str]:
        """That an index refused, that it yanked the release, and that it has no wheel are three answers."""
        releases, name = self._releases, self._wanted.name
        if yanked := releases.yanked(self._wanted.specifier):
            return [f"{name} {', '.join(yanked)} was yanked: its publisher has withdrawn it"]
        if releases.candidates.refusals:
            return []
        if self._installed and self._installed.origin.address and not releases.wheels:
            origin = self._installed.origin.address
            return [f"the {name} here came from {origin}, so it was not looked for on the default index"]
        if not releases.wheels:
            return [f"no index has a Linux wheel of {name} for {judged().machine} with compiled code"]
        newest = releases.wheels[-1].version
        which = f"{self._wanted} for Python {self._python}" if self._python else self._wanted
        pythons = ", ".join(releases.pythons_of(newest))
        return [f"there is no wheel of {which}; the newest, {newest}, is for Python {pythons}"]

    def _by_symbols(self) -> WheelAnswers:
        host = AssumedHost(self._torches[0])
        if len(self._torches) > 1 and (matches := self._newest_release_under_each_torch(host)):
            return WheelAnswers(matches)
        search = self._releases.newest_fitting(self._wanted.specifier, host)
        if not search.match and all(wheel.objection == LINKS_NO_TORCH for wheel in search.misfits):
            return self._as_torch_requires()
        return self._answers_of(search, self._torches[0])

    def _newest_release_under_each_torch(self, host: AssumedHost) -> list[WheelAnswer]:
        builds = self._releases.installable(self._wanted.specifier)[-1]
        matches = []
        for torch in self._torches:
            for file in builds:
                wheel = self._releases.judge.judge(file, host.with_torch(torch))
                if wheel.fit is Fit.FITS:
                    matches.append(self._answer(wheel, torch))
                    break
        return matches

    def _as_torch_requires(self) -> WheelAnswers:
        """For a package that links against no torch, such as triton. Only torch's own requirement can choose one."""
        name = self._releases.name
        self._releases.judge.is_chosen_by_torch = True
        limits = WheelLimits(self._python)
        torch_releases = Releases("torch", self._places, limits, self._progress, torch_index=self._torch_index)
        reasons = []
        for torch in self._torches:
            metadata = torch_releases.newest_metadata(SpecifierSet(f"=={torch.release}"))
            pin = metadata.wants(name) if metadata else None
            if not pin:
                continue
            reasons.append(f"torch {torch} requires {name}{pin}, and installs it by itself")
            search = self._releases.newest_fitting(pin & self._wanted.specifier, AssumedHost(torch))
            if search.match or search.misfits:
                return replace(self._answers_of(search, torch), notes=reasons[-1:])
        return WheelAnswers(notes=reasons[:1] or [f"which {name} suits a torch can't be told: {LINKS_NO_TORCH}"])

    def _answers_of(self, search: ReleaseSearch, torch: TorchVersion) -> WheelAnswers:
        misfits, notes = search.misfits, []
        if len(misfits) > _MOST_MISFITS:  # the newest, and those nearest to the answer
            notes.append(f"{len(misfits) - _MOST_MISFITS} more wheels were read, and do not fit")
            misfits = [*misfits[: _MOST_MISFITS // 2], *misfits[-_MOST_MISFITS // 2 :]]
        if search.unread:
            notes.append(f"{search.unread} large releases were not read, since their neighbours do not fit")
        if not search.match and (yanked := self._releases.yanked(self._wanted.specifier)):
            notes.append(f"{', '.join(yanked)} was yanked, and was not read")
        matches = [self._answer(search.match, torch)] if search.match else []
        return WheelAnswers(matches, [self._answer(wheel, torch) for wheel in misfits], notes)

    def _answer(self, wheel: JudgedWheel, torch: TorchVersion) -> WheelAnswer:
        file, name = wheel.file, self._releases.name
        answer = functools.partial(
            WheelAnswer,
            id=f"{name}-{file.version}-torch{torch}",
            package=name,
            version=str(file.version),
            axes={"torch": str(torch)},
            file=file.filename,
            pythons=self._releases.pythons_of(file.version),
            archs=list(wheel.archs),
        )
        if wheel.objection:
            return answer(verdict="unsupported", rule_detail=wheel.objection)
        if wheel.examined and wheel.fit is not Fit.FITS:
            diagnosis = check(wheel.examined, _SYMBOLS_EXPLAINED)
            findings = [finding.but(fix="take another release") for finding in diagnosis.findings]
            return answer(verdict="unresolved", findings=findings, rule_detail=diagnosis.why)
        install = render(self._plan(wheel, torch), self._target.installer)
        return answer(verdict="links", notes=_cautions(wheel.examined) if wheel.examined else [], install=install)

    def _plan(self, wheel: JudgedWheel, torch: TorchVersion) -> InstallPlan:
        package = self._releases.planned(wheel.file, self._installed.version if self._installed else None)
        wheels = [package, *map(planned_from, wheel.added)]
        own = self._target.torch
        is_installed = own and own.release == torch.release and own.cuda == cuda_of(torch)
        planned = planned_torch(torch, own)
        if is_installed or (not own and is_default_build(torch)):
            return InstallPlan(wheels, keep=[f"torch=={torch.release}"])
        return InstallPlan([planned, *wheels])


def torches_meant_by(query: Query) -> list[TorchVersion]:
    """The indexed builds that the query means, one for each release, newest first."""
    asked = TorchVersion.parse(query.get("torch", "*"))
    if not asked.is_official_release:
        return []
    releases: Sequence[str] = load_index("torch").releases
    if "torch" in query:
        releases = select_versions(asked.release, releases)
    if asked.build:
        return [TorchVersion(release, asked.build) for release in reversed(releases)]
    cuda = CudaVersion.parse(query["cuda"]) if numbers(query.get("cuda", "")) else None
    machine = replace(target_of(query), torch=None)
    builds = [_build_for(release, cuda, machine) for release in reversed(releases)]
    return [build for build in builds if build]


def _build_for(release: str, toolkit: CudaVersion | None, machine: Target) -> TorchVersion | None:
    """As in a cell: the default build where its major is the toolkit's, and else the nearest to the toolkit."""
    builds = builds_that_suit(release, machine)
    if facts.default_torch_lacks_cuda(release) and not (builds or toolkit or machine.gpu):
        return TorchVersion(release)
    if toolkit:
        builds = [build for build in builds if (cuda_of(build) or CudaVersion(0, 0)).major == toolkit.major]
        builds.sort(key=lambda build: (bool(build.build), build.cuda != toolkit))
    return builds[0] if builds else None


def _cautions(examined: LoadCheck) -> list[str]:
    """What this machine lacks says nothing about the wheel, but another may lack it too."""
    lacking = []
    for attempt in examined.failures:
        lacking += attempt.outside_libraries
        lacking += [version for version, *_ in attempt.resolution.missing_versions]
    notes = []
    if judges_another_machine():
        lacking += unread_libraries(soname for attempt in examined.attempts for soname in attempt.resolution.assumed)
    if lacking:
        notes.append(
            f"it also needs {', '.join(dict.fromkeys(lacking))}, which its dependencies or the machine must have"
        )
    notes += [f"whether it loads can't be told: {doubt}" for doubt in examined.doubts]
    if examined.lacks_the_driver:
        notes.append("its libraries need the NVIDIA driver to load")
    return notes
