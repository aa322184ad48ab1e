"""A port is left for the user, and one that may change results goes in only once a GPU has verified it."""

import contextlib
import shlex
from collections.abc import Mapping

from knowngood.causes import Cause
from knowngood.install.editable import checkout_of_copy
from knowngood.install.outcome import CannotInstallError
from knowngood.install.stored_builds import BuiltWheel
from knowngood.model import CellResult
from knowngood.own_files import PATCH, write_own
from knowngood.port.left_patch import sealed_by_install
from knowngood.port.patch_file import free_name
from knowngood.resolve.plan import InstallPlan, OriginKind, PlannedPackage
from knowngood.sources.hunks import encoded
from knowngood.sources.patches import Patch
from knowngood.verdicts import Verdict

APPLY = "knowngood fix --apply"


def leave_patch(package: PlannedPackage, built: BuiltWheel) -> str | None:
    """Writes a folder's patch into it, under a name that is free. Returns a note on that."""
    if not (built.record.patch and package.source and package.origin.kind is OriginKind.FOLDER):
        return None
    data = encoded(sealed_by_install(Patch(PATCH, built.record.patch)).text)
    folder = checkout_of_copy(package.source)
    with contextlib.suppress(OSError):  # the wheel has the patch too
        path = free_name(folder / PATCH, data)
        write_own(path, data)
        command = f"cd {shlex.quote(str(folder))} && {APPLY}"
        return f"none of your sources was changed. To make the edits, which are in {path.name}, run:\n  {command}"
    return None


def refuse_unverified_edits(
    plan: InstallPlan, built: Mapping[str, BuiltWheel], checked: Mapping[str, CellResult]
) -> None:
    for package in plan.builds:
        record, check = built[package.name].record, checked.get(package.name)
        if not record.risks or (check and check.verdict is Verdict.VERIFIED):
            continue
        message = f"{package.name} builds only with an edit that may change its results, and no GPU has verified that"
        if package.origin.kind is OriginKind.FOLDER:
            fix = f"read {PATCH} in its folder. If the edit is right, make it there, and install again:\n  {APPLY}"
        else:
            fix = "read the patch above. If it is right, apply it to a copy of the source, and install that folder"
        raise CannotInstallError.of(Cause.REMOVED_API, message, fix, "\n".join([*record.risks, record.patch or ""]))
