"""One `install`: plan, fetch and build, prove, and apply. What a build or the proof teaches leads to a new plan."""

import contextlib
import functools
import graphlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement

from knowngood.causes import Cause
from knowngood.diagnose.hosts import library_path
from knowngood.engines.protocol import EngineName
from knowngood.environment import journal
from knowngood.environment.checkup import check_environment
from knowngood.environment.environment import Environment, describe_anew
from knowngood.environment.import_path import import_path_of
from knowngood.fetch import settings
from knowngood.fetch.places import Places
from knowngood.fetch.uv import Uv
from knowngood.finding import Finding
from knowngood.install import proving, stored_builds, summary
from knowngood.install.arguments import Wishes
from knowngood.install.building import Builder
from knowngood.install.changes import changes_for
from knowngood.install.destination import Gpus
from knowngood.install.dropped_calls import notes_on_dropped_calls
from knowngood.install.editable import make_editable
from knowngood.install.outcome import CannotInstallError, InstallOutcome
from knowngood.install.patches import leave_patch, refuse_unverified_edits
from knowngood.install.planning import InstallPlanner, require_changeable
from knowngood.install.projects import Projects
from knowngood.install.proving import InstallProof
from knowngood.install.staging import Editable, StagedPackage, Staging
from knowngood.install.stored_builds import BuiltWheel, StoredBuilds
from knowngood.install.system_libraries import SystemLibraries
from knowngood.install.trial import TrialEnvironment
from knowngood.install.verdicts import check_on_the_gpu, download_checks
from knowngood.install.workshop import Workshop
from knowngood.messages import Interpreter
from knowngood.progress import Progress
from knowngood.requirements import applicable, name_of
from knowngood.resolve.plan import InstallPlan, Origin, PlannedPackage
from knowngood.results.atlas import Atlas
from knowngood.run.cache_cleanup import live_scratch

_MOST_PLANS = 30


@dataclass(frozen=True)
class InstallOptions:
    typed: Sequence[str]  # the command's arguments
    names_torch: bool  # on the command line
    mends: bool
    is_dry_run: bool
    only_downloads: bool
    trusted: Sequence[str]
    engine: EngineName | None
    breaks_system_packages: bool
    # Called just before the environment changes. From then on, an interrupt must not end the command.
    on_commit: Callable[[], None]


@dataclass
class Delivery:
    """A plan's packages, ready to go in."""

    staged: dict[str, StagedPackage] = field(default_factory=dict)
    built: dict[str, BuiltWheel] = field(default_factory=dict)


def install(
    wishes: Wishes, python: Interpreter, gpus: Gpus, options: InstallOptions, progress: Progress
) -> InstallOutcome:
    site = Path(import_path_of(python).install_folder).resolve()
    try:
        require_changeable(python, site, options.breaks_system_packages, options.is_dry_run)
        with contextlib.ExitStack() as stack:
            work = None
            if not options.is_dry_run:
                was_in_use = (site / journal.WORK_FOLDER).exists()
                waiting = functools.partial(progress.note, "another `install` is changing this environment; waiting")
                work = stack.enter_context(journal.working_on(site, waiting))
                python = describe_anew(python) if was_in_use else python
            scratch = stack.enter_context(live_scratch())
            return _Installation(wishes, python, gpus, options, scratch, stack, progress).run(work)
    except CannotInstallError as error:
        return InstallOutcome(findings=error.findings)


class _Installation:
    def __init__(
        self,
        wishes: Wishes,
        python: Interpreter,
        gpus: Gpus,
        options: InstallOptions,
        scratch: Path,
        stack: contextlib.ExitStack,
        progress: Progress,
    ) -> None:
        self._options, self._progress, self._atlas = options, progress, Atlas()
        places = Places(tuple(wishes.extra_indexes), tuple(wishes.find_links))
        settings.use_indexes(replace(places.given, default=wishes.index, only_links=wishes.no_index))
        self._environment = Environment.of(python, places)
        self._workshop = Workshop(self._environment, gpus, options.engine, scratch, stack, progress)
        stored = StoredBuilds(self._environment.python, gpus.archs)
        projects = Projects(scratch, stored, progress)
        self._builder = Builder(self._workshop, projects, stored, self._atlas)
        self._planner = InstallPlanner(wishes, self._environment, gpus, projects, self._atlas, progress)
        self._planner.ask(options.typed, options.names_torch, options.trusted)
        self._staged_builds: dict[Path, StagedPackage] = {}

    def run(self, work: Path | None) -> InstallOutcome:
        environment, planner = self._environment, self._planner
        if self._options.mends:
            planner.mend(check_environment(environment, self._atlas, self._progress))
        plan = planner.plan()
        if not work:
            return summary.of_plan(plan, planner.asked, environment, self._atlas)
        staging = Staging(work / "staged", environment.python, Uv(indexes=environment.places.indexes), self._progress)
        trial = TrialEnvironment(environment, work / "trial")
        for _ in range(_MOST_PLANS):
            if self._options.only_downloads:
                if self._download(plan, staging, trial):
                    return summary.of_plan(plan, planner.asked, environment, self._atlas)
            elif delivery := self._deliver(plan, staging, trial, work):
                if outcome := self._prove_and_apply(plan, delivery, trial, work):
                    return outcome
            plan = planner.plan()
        message = f"the plan was still changing after {_MOST_PLANS} tries"
        raise CannotInstallError.of(Cause.PACKAGE_VERSION_SKEW, message, "install the packages one at a time")

    def _download(self, plan: InstallPlan, staging: Staging, trial: TrialEnvironment) -> bool:
        """All that `_deliver` and the proof will need. False where a source's requirements call for another plan."""
        staged = staging.wheels(plan.wheels, self._planner.hashes)
        for package in _in_build_order(plan.builds, self._environment.python):
            assert package.source
            if not self._builder.download_for(package.source, trial.hold(staged, [*plan.remove, package.name])):
                return False
        self._workshop.download_for_the_proof()
        download_checks(plan, trial.hold(staged, plan.remove), self._workshop, self._atlas)
        return True

    def _deliver(self, plan: InstallPlan, staging: Staging, trial: TrialEnvironment, work: Path) -> Delivery | None:
        """None where a source's real requirements call for another plan."""
        delivery = Delivery()
        for package, staged in zip(plan.wheels, staging.wheels(plan.wheels, self._planner.hashes), strict=True):
            if package.wheel:
                staged.record_origin(package.origin if package.name in self._planner.given else Origin())
            delivery.staged[package.name] = staged
        for package in _in_build_order(plan.builds, self._environment.python):
            assert package.source
            python = trial.hold(list(delivery.staged.values()), [*plan.remove, package.name])
            built = self._builder.wheel_for(package.source, python)
            if not built:
                return None
            delivery.built[package.name] = built
            if built.path not in self._staged_builds:
                self._staged_builds[built.path] = self._stage_build(package, built, staging, work)
            delivery.staged[package.name] = self._staged_builds[built.path]
        return delivery

    def _stage_build(self, package: PlannedPackage, built: BuiltWheel, staging: Staging, work: Path) -> StagedPackage:
        assert package.source
        wheel, editable = built.path, None
        if package.origin.is_editable:
            folder = work / f"editable-{len(self._staged_builds)}"
            wheel, editable = make_editable(built.path, package.source, folder)
        staged = replace(staging.built(package.name, wheel), editable=editable)
        staged.record_origin(package.origin)
        return staged

    def _prove_and_apply(
        self, plan: InstallPlan, delivery: Delivery, trial: TrialEnvironment, work: Path
    ) -> InstallOutcome | None:
        """None where the proof failed, and taught the planner another way."""
        environment, workshop, asked = self._environment, self._workshop, self._planner.asked
        staged = list(delivery.staged.values())
        changes = changes_for(environment, staged, plan.remove, work / "edited")
        after = environment
        if plan:
            after = Environment(trial.hold(staged, plan.remove), None, library_path())
        self._progress.update("the proof", "importing")
        changed = [*delivery.staged, *plan.remove]
        proof = proving.prove(environment, after, asked, changed, changes.overwritten, workshop, self._atlas)
        self._progress.finish("the proof", "failed" if proof.failures else "passed")
        if proof.failures and self._planner.learn_from(proof, plan, after):
            return None

        notes = []
        for package in plan.builds:
            if note := leave_patch(package, delivery.built[package.name]):
                notes.append(note)
        libraries = SystemLibraries(environment, after, self._atlas)
        if proof.failures:
            self._refuse(delivery, proof, libraries)
        checked = check_on_the_gpu(plan, delivery.staged, after.python, workshop, self._atlas)
        refuse_unverified_edits(plan, delivery.built, checked)

        outcome = summary.of_installation(plan, asked, delivery.built, proof, checked, environment, self._atlas)
        notes += libraries.notes_on_optional_parts(asked)
        notes += notes_on_dropped_calls(after, asked)
        notes += summary.notes_on(changes)
        notes += summary.notes_on_uv_project(plan, asked, delivery.built, environment)
        if plan:
            self._options.on_commit()
            journal.change_files(work, changes.removed, changes.added, changes.kept_as)
        return replace(outcome, changed=bool(plan), notes=notes)

    def _refuse(self, delivery: Delivery, proof: InstallProof, libraries: SystemLibraries) -> None:
        findings = []
        for name, its_findings in proof.failures.items():
            its_findings = libraries.with_their_fix(name, its_findings)
            built, staged = delivery.built.get(name), delivery.staged.get(name)
            if built and built.is_reused:  # the next try builds it again
                stored_builds.forget(built)
            if built and built.record.patch and staged and staged.editable:
                fix = "an editable install runs your own Python files, and they need knowngood.patch. Apply it in that "
                fix += "folder, and install again:\n  knowngood fix --apply"
                its_findings = [its_findings[0].but(fix=fix), *its_findings[1:]]
            if staged and staged.editable:
                its_findings = [_in_the_checkout(finding, staged.editable) for finding in its_findings]
            findings += its_findings
        raise CannotInstallError(*findings)


def _in_the_checkout(finding: Finding, editable: Editable) -> Finding:
    """The proof ran in our copy, and the user must look at their own file."""
    return finding.but(evidence=finding.evidence.replace(str(editable.copy), str(editable.checkout)))


def _in_build_order(builds: Sequence[PlannedPackage], python: Interpreter) -> list[PlannedPackage]:
    """Each after those that it requires. In a cycle, the order is the plan's."""
    by_name = {package.name: package for package in builds}
    needs = {}
    for package in builds:
        assert package.source
        required: list[Requirement] = applicable(package.source.requires, python.release)
        needs[package.name] = [name for name in map(name_of, required) if name in by_name and name != package.name]
    try:
        return [by_name[name] for name in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        return list(builds)
