"""The patches that `install` leaves in a folder, which `fix --apply` takes as they are: a build has proved them."""

from pathlib import Path

from knowngood.errors import UsageError
from knowngood.files import digest_of
from knowngood.model import Source
from knowngood.own_files import PATCH
from knowngood.port.transaction import FileChange, change_files, content_of
from knowngood.sources.diffs import changed_files
from knowngood.sources.folder import list_source
from knowngood.sources.patches import Patch
from knowngood.sources.snapshot import Snapshot

_SEAL = digest_of("install")[:12]  # in place of a config's


def sealed_by_install(patch: Patch) -> Patch:
    return patch.sealed(_SEAL)


def is_left_by_install(patch: Patch) -> bool:
    return patch.project == _SEAL


def left_in(folder: Path) -> list[Path]:
    """There is one for each package that was ported."""
    paths = sorted(folder.glob(PATCH.replace(".", "*.")))
    return [path for path in paths if path.is_file() and is_left_by_install(Patch.read(path, path.name))]


def apply_left(folder: Path) -> list[Path]:
    """Edits the sources and removes the patches, whole or not at all. Returns the edited files."""
    before = after = Snapshot(folder, tuple(list_source(folder)[0]), ".", Source(name=folder.name))
    patches = left_in(folder)
    for path in patches:
        try:
            after = Patch.read(path, path.name).over(after)
        except UsageError as error:
            raise UsageError(
                f"{path.name} no longer applies: {error.message}", "remove it, and install again"
            ) from None
    edits = [FileChange(folder / name, before.data(name), after.data(name)) for name in changed_files(before, after)]
    change_files([*edits, *(FileChange(path, content_of(path), None) for path in patches)], folder)
    return [edit.path for edit in edits]
