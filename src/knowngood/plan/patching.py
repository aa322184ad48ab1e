"""The config's `patches`: which of them a cell gets, and the copies that go beside its results."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from knowngood.config.load import Project
from knowngood.config.selectors import selects
from knowngood.errors import UsageError
from knowngood.own_files import write_own
from knowngood.plan.catalog import Catalog
from knowngood.plan.risks import risks_in
from knowngood.sources.hunks import encoded
from knowngood.sources.patches import Patch
from knowngood.sources.snapshot import AppliedPatch, Snapshot

PatchNumbers = tuple[int, ...]  # indexes into the config's `patches`


class Patches:
    def __init__(self, project: Project, catalog: Catalog) -> None:
        self._project = project
        self._catalog = catalog
        self.read = functools.cache(functools.partial(_read, project))
        self.axes: set[str] = set()  # the axes that any patch's `where` names
        for entry in project.config.patches:
            self.axes.update(entry.where or ())

    def choose(self, axes: Mapping[str, str]) -> PatchNumbers:
        numbers = []
        for number, entry in enumerate(self._project.config.patches):
            if selects(self._catalog.resolve_latest(entry.where or {}), axes):
                numbers.append(number)
        return tuple(numbers)

    def apply(self, numbers: PatchNumbers, snapshot: Snapshot) -> Snapshot:
        """The patched snapshot, with a warning for each edit in it that may change results."""
        for number in numbers:
            patch = self.read(number)
            try:
                snapshot = patch.over(snapshot)
            except UsageError as error:
                raise self._project.error(["patches", number], f"{patch.name}: {error.message}", error.fix) from None
        # An edit that `fix` made in the project's own files is no safer than one in a patch.
        risks = [self._project.secrets.hide(risk) for risk in [*snapshot.risks, *risks_in(snapshot, self._project)]]
        if not risks:
            return snapshot
        return replace(snapshot, risks=tuple(dict.fromkeys(risks)))


def _read(project: Project, number: int) -> Patch:
    name = project.config.patches[number].file
    # Results publish the name, so it must not show this machine's folders.
    public_name = Path(name).name if Path(name).is_absolute() else name
    try:
        return Patch.read(project.patch_paths[number], public_name)
    except OSError as error:
        fix = "a path is taken from the config's folder"
        raise project.error(["patches", number], f"{name}: {error.strerror}", fix) from None
    except UnicodeError:
        raise project.error(["patches", number], f"{name} is not text", "save it as UTF-8") from None


def copy_path(patch: AppliedPatch) -> str:
    """Where a patch's copy goes in the results' folder. The digest lets an older result still find its own version."""
    return f"patches/{patch.digest[:12]}-{Path(patch.name).name}"


def _readable(project: Project) -> Iterator[Patch]:
    for number in range(len(project.config.patches)):
        with contextlib.suppress(UsageError):  # planning reports the error if a cell needs this patch
            yield _read(project, number)


def texts_of(project: Project) -> dict[str, bytes]:
    """Each patch's text with secrets hidden, by the name that results give it."""
    return {patch.name: encoded(project.secrets.hide_in_code(patch.text)) for patch in _readable(project)}


def keep_copies(project: Project, folder: Path) -> None:
    """Copies the patches into the results' folder, the only place where readers of published results can get them."""
    for patch in _readable(project):
        path = folder / copy_path(patch.applied)
        public_text = project.secrets.hide_in_code(patch.text)
        if os.path.lexists(path):
            # A person may have edited the copy. Replace only one that an earlier release wrote with a secret in it.
            shows_a_secret = public_text != patch.text and path.read_bytes() == encoded(patch.text)
            if not shows_a_secret:
                continue
        write_own(path, encoded(public_text))
