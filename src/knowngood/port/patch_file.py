"""The file that `fix` writes its patch to, and the earlier patch that may lie there."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path

from knowngood.config.load import Project, load_project
from knowngood.errors import UsageError
from knowngood.files import digest_of
from knowngood.own_files import require_replaceable
from knowngood.plan.risks import RISKS
from knowngood.port.failed_build import FailedBuild
from knowngood.port.left_patch import is_left_by_install
from knowngood.port.steps import Step
from knowngood.port.transaction import FileChange, content_of
from knowngood.sources.diffs import changed_files
from knowngood.sources.hunks import encoded
from knowngood.sources.patches import RISKY, Patch

BY_HELPER = "an edit by the --with command"
_BY_HAND = "the patch was edited by hand"
_ANOTHER_NAME = "choose another name with --to"


def free_name(path: Path, data: bytes) -> Path:
    """This path, with a number added if it is taken. A file that has this very content does not count as taken."""
    numbered = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(2))
    for candidate in itertools.chain([path], numbered):
        if not os.path.lexists(candidate) or (candidate.is_file() and candidate.read_bytes() == data):
            break
    return candidate


def _real_patch_paths(project: Project) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in project.patch_paths]


def _has_typed_edits(patch: Patch) -> bool:
    """Whether the patch has edits that no recipe would make again."""
    return patch.is_edited_by_hand or any(BY_HELPER in line or _BY_HAND in line for line in patch.reasons)


@dataclass(frozen=True)
class PatchFile:
    path: Path  # with no link in it
    project: str  # a digest of the path from the patch to its config, which holds when the project's folder moves
    is_listed: bool  # whether it is the last of the config's patches, which the new patch then extends
    data: bytes | None
    earlier: Patch | None

    @classmethod
    def at(cls, target: Path, project: Project) -> "PatchFile":
        """Refuses, before any work, a file that is not ours to replace."""
        require_replaceable(target, "patch", _ANOTHER_NAME)
        require_replaceable(project.folder / RISKS, "risks", "move it away")
        path = Path(os.path.realpath(target))
        if path == project.folder / RISKS:
            raise UsageError(f"{path} is where the edits that may change results are recorded", _ANOTHER_NAME)
        owner = digest_of(os.path.relpath(project.path.resolve(), path.parent))[:12]
        is_listed = _is_listed_last(path, project)
        earlier = Patch.read(path, path.name) if path.exists() else None
        if earlier and earlier.project != owner and not is_left_by_install(earlier):
            # A patch has no seal if an older release wrote it, and another's if it was moved into the project.
            is_inside = path.is_relative_to(project.folder)
            is_ours = is_inside and is_listed
            if earlier.project is None:
                is_ours = is_inside or is_listed
            if not is_ours:
                raise UsageError(f"{path} was written for another config, and would be overwritten", _ANOTHER_NAME)
        return cls(path, owner, is_listed, content_of(path), earlier)

    @property
    def to_resume(self) -> Patch | None:
        """The earlier patch, if a search should go on from it. A listed patch is in every cell already."""
        if self.earlier and not self.is_listed and _has_typed_edits(self.earlier):
            return self.earlier
        return None

    def changes_for(self, patch: Patch) -> tuple[list[FileChange], Path | None]:
        """The changes that write this patch, and the path of a backup of the earlier one, if that must be kept."""
        new, old = encoded(patch.sealed(self.project).text), content_of(self.path)
        # An edit made to a listed patch while `fix` ran would drop out of the builds.
        changes = [FileChange(self.path, self.data if self.is_listed else old, new)]
        if old is None or old == new or (old == self.data and self._is_superseded_by(patch)):
            return changes, None
        copy = free_name(self.path.with_name(f"{self.path.stem}.earlier{self.path.suffix}"), old)
        return [FileChange(copy, content_of(copy), old), *changes], copy

    def _is_superseded_by(self, patch: Patch) -> bool:
        earlier = self.earlier
        if not earlier or earlier.project != self.project or earlier.is_edited_by_hand:
            return False
        return self.is_listed or not _has_typed_edits(earlier)


def _is_listed_last(path: Path, project: Project) -> bool:
    paths = _real_patch_paths(project)
    if path in paths:
        if paths.index(path) < len(paths) - 1 or project.config.patches[-1].where:
            raise UsageError(f"{path} is one of the config's patches, and would be lost", _ANOTHER_NAME)
        return True
    for profile in [None, *project.config.profiles]:
        if path in _real_patch_paths(load_project(project.path, profile)):
            raise UsageError(f"{path} is a patch of another profile, and would be lost", _ANOTHER_NAME)
    return False


def resumed_step(earlier: Patch, failed: FailedBuild) -> Step | None:
    """The earlier patch as one step, if it still applies."""
    try:
        patched = earlier.over(failed.source)
    except UsageError:
        return None
    files = {name: patched.content(name) for name in changed_files(failed.source, patched)}
    if not files:
        return None
    reasons = [failed.secrets.hide(line) for line in earlier.reasons]
    if earlier.is_edited_by_hand:
        reasons.append(f"{', '.join(files)}: {_BY_HAND} {RISKY}")
    why = f"the edits in {earlier.name}"
    return Step(str(failed.result.cause), why, whole_files=files, may_change_results=True, resumed_reasons=reasons)
