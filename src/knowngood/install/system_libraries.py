"""What `install` says of a library that only the machine can supply, such as FFmpeg."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from knowngood.causes import Cause
from knowngood.diagnose.check import PackageDiagnosis, first_few, lacked_by_optional_parts
from knowngood.environment.environment import Environment
from knowngood.finding import Finding
from knowngood.resolve.advice import fix_for_all
from knowngood.results.atlas import Atlas


@dataclass(frozen=True)
class SystemLibraries:
    original: Environment
    trial: Environment
    atlas: Atlas

    def notes_on_optional_parts(self, asked: Collection[str]) -> list[str]:
        """A package may import without the library, and fail on first use."""
        notes = []
        for name in asked:
            diagnosis = self._diagnosis_of(name)
            if diagnosis and (lacking := lacked_by_optional_parts(diagnosis.examined)):
                libraries = first_few([str(finding.library) for finding in lacking])
                fix = self._fix_for(lacking, diagnosis)
                notes.append(f"parts of {name} will not load, since this machine lacks {libraries}. To use them, {fix}")
        return notes

    def with_their_fix(self, name: str, findings: Sequence[Finding]) -> list[Finding]:
        """For a package that does not import. The libraries that it lacks get one fix, which brings them all."""
        diagnosis = self._diagnosis_of(name)
        if not diagnosis or diagnosis.mismatch:  # with a mismatch, they are the libraries of another torch
            return list(findings)
        lacking = [finding for finding in findings if finding.cause == Cause.MISSING_LIBRARY and finding.library]
        fix = self._fix_for(lacking, diagnosis)
        return [finding.but(fix=fix) if finding in lacking else finding for finding in findings]

    def _diagnosis_of(self, name: str) -> PackageDiagnosis | None:
        return next((status.checked for status in self.trial.packages if status.name == name), None)

    def _fix_for(self, findings: Sequence[Finding], diagnosis: PackageDiagnosis) -> str:
        # A command must name the user's Python, since the trial's is deleted.
        target = replace(self.original.target, torch=self.trial.host.torch)
        return fix_for_all(findings, diagnosis, target, self.atlas)
