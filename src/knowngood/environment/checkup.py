"""An environment, how to mend it, and whether that was seen to work."""

from dataclasses import dataclass, field, replace

from knowngood.environment.environment import Environment
from knowngood.progress import Progress
from knowngood.resolve.advice import advise_on_package
from knowngood.resolve.commands import one_line
from knowngood.resolve.plan import InstallPlan
from knowngood.resolve.resolver import Request, Resolved, resolve
from knowngood.resolve.target import PackageStatus
from knowngood.results.atlas import Atlas


@dataclass(frozen=True)
class Proof:
    engine: str
    imported: list[str]
    failed: dict[str, str]  # by package: the error
    not_tried: dict[str, str]
    notes: dict[str, str] = field(default_factory=dict)  # by package: a part of it that fails

    @property
    def passed(self) -> bool:
        return bool(self.imported) and not (self.failed or self.not_tried)


@dataclass(frozen=True)
class Checkup:
    environment: Environment
    packages: list[PackageStatus]  # each finding has the plan's command as its fix, where that mends it
    resolved: Resolved

    @property
    def wheel_plan(self) -> InstallPlan | None:
        """Where there are conflicts, this mends the other packages."""
        return self.resolved.plan.without_builds() or None

    @property
    def has_failures(self) -> bool:
        return any(status.is_faulty for status in self.packages)

    @property
    def can_be_mended(self) -> bool:
        """Whether `install --mend` could carry the whole plan out."""
        resolved = self.resolved
        is_stuck = resolved.failure or not all(conflict.build for conflict in resolved.conflicts)
        needs_more = any(status.is_faulty and status.name in resolved.beyond_installers for status in self.packages)
        return bool(resolved.plan) and resolved.plan.search_path is None and not (is_stuck or needs_more)

    def command(self, plan: InstallPlan) -> str:
        return one_line(plan, self.environment.target.installer)

    def status_of(self, name: str | None) -> PackageStatus | None:
        return next((status for status in self.packages if status.name == name), None)

    def command_for(self, name: str) -> str | None:
        """That mends this package."""
        for conflict in self.resolved.conflicts:
            if conflict.packages[0] == name:
                return self.command(InstallPlan([conflict.build])) if conflict.build else None
        if self.wheel_plan and name not in self.resolved.beyond_installers:
            return self.command(self.wheel_plan)
        return None

    def fix_for(self, name: str | None) -> str | None:
        """As `explain` and `check PATH` give it. For no package in particular, it is the plan for all of them."""
        status = self.status_of(name)
        command = self.command(self.wheel_plan) if self.wheel_plan else None
        fix = status.findings[0].fix if status and status.findings else None
        if not fix and not self.resolved.conflicts:
            fix = command
        return f"in this environment:\n  {fix}" if fix and fix == command else fix


def check_environment(environment: Environment, atlas: Atlas, progress: Progress) -> Checkup:
    is_unfit = any(status.is_faulty or status.misses_the_gpu for status in environment.packages)
    if not (is_unfit or environment.damage.spoiled):
        return Checkup(environment, environment.packages, Resolved())
    resolved = resolve(Request(), environment.state(), environment.places, atlas, progress)
    checkup = Checkup(environment, environment.packages, resolved)
    return replace(checkup, packages=[_with_its_fix(status, checkup, atlas) for status in environment.packages])


def _with_its_fix(status: PackageStatus, checkup: Checkup, atlas: Atlas) -> PackageStatus:
    fixes = [conflict.fix for conflict in checkup.resolved.conflicts if conflict.packages[0] == status.name]
    fix = fixes[0] if fixes else checkup.command_for(status.name)
    if status.has_own_fix:
        return status
    if fix:
        return replace(status, findings=[finding.but(fix=fix) for finding in status.findings])
    if status.checked and status.findings == status.checked.findings:  # it lacks what no wheel brings, such as FFmpeg
        return replace(status, findings=advise_on_package(status.checked, checkup.environment.target, atlas).findings)
    return status
