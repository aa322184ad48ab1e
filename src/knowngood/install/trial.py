"""The environment as it would be after the change. Builds run against this copy, and the proof imports in it."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from knowngood.environment.environment import Environment
from knowngood.environment.scratch_env import copy_environment, link_or_copy
from knowngood.files import remove_tree, write_atomically
from knowngood.install.changes import files_of
from knowngood.install.staging import StagedPackage
from knowngood.layers import system
from knowngood.messages import Interpreter


class TrialEnvironment:
    def __init__(self, original: Environment, prefix: Path) -> None:
        self._original, self._prefix = original, prefix
        self._site: Path | None = None
        self._added: list[StagedPackage] = []
        self._removed: set[str] = set()

    def hold(self, staged: Sequence[StagedPackage], removed: Collection[str]) -> Interpreter:
        """Brings the copy to this state, and returns its Python."""
        leaving = {*removed, *(package.name for package in staged)}
        if not (self._site and set(self._added) <= set(staged) and self._removed <= leaving):
            remove_tree(self._prefix)
            self._site, self._added, self._removed = copy_environment(self._original, self._prefix), [], set()
        for name in leaving - self._removed:
            self._remove(name, self._site)
        for package in staged:
            if package not in self._added:
                self._add(package, self._site)
        self._added, self._removed = list(staged), leaving
        system.forget_pythons()
        return system.describe_python(str(self._prefix / "bin/python"))

    def _remove(self, name: str, site: Path) -> None:
        distribution = self._original.distributions.get(name)
        if not distribution:
            return
        original_site = distribution.site.parent if distribution.site.suffix == ".egg" else distribution.site
        if distribution.is_editable and not distribution.record:
            original_site = Path(self._original.imports.install_folder).resolve()
            self._take_off_the_path(distribution.site, site)
        if distribution.site.suffix == ".egg":
            self._take_off_the_path(site / distribution.site.name, site)
        folders: set[Path] = set()
        for path in files_of(distribution, self._original):
            copy = Path(os.path.normpath(site / os.path.relpath(path, original_site)))
            if copy.is_relative_to(self._prefix) and not path.is_dir():
                self._detach_folders_of(copy, site)
                copy.unlink(missing_ok=True)
                folders.update(parent for parent in copy.parents if site in parent.parents)
        for folder in sorted(folders, reverse=True):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()

    def _detach_folders_of(self, file: Path, site: Path) -> None:
        """Around `site`, the copy's folders are links to the original's. Each becomes a folder of links."""
        if file.is_relative_to(site):
            return
        own = self._prefix.resolve()
        for folder in reversed(file.parents):
            if self._prefix in folder.parents and folder.is_symlink() and not folder.resolve().is_relative_to(own):
                entries = list(folder.resolve().glob("*"))
                folder.unlink()
                folder.mkdir()
                for entry in entries:
                    (folder / entry.name).symlink_to(entry)

    def _take_off_the_path(self, folder: Path, site: Path) -> None:
        listing = site / "easy-install.pth"
        if listing.is_file():
            lines = listing.read_bytes().splitlines(keepends=True)
            write_atomically(listing, b"".join(line for line in lines if line.strip() != os.fsencode(folder)))

    def _add(self, package: StagedPackage, site: Path) -> None:
        for name, file in package.files.items():
            target = Path(os.path.normpath(site / name))
            if target.is_relative_to(self._prefix):  # a wheel such as tbb's puts its libraries into lib/
                self._detach_folders_of(target, site)
                _put(file, target)
        editable = package.editable
        if not editable:
            return
        for name, file in {**editable.older, **editable.files}.items():
            if file.exists():  # no broken link
                _put(file.resolve(), editable.copy / name)
        checkout, copy = editable.checkout, editable.copy
        for name in editable.pointers:
            write_atomically(site / name, (site / name).read_bytes().replace(bytes(checkout), bytes(copy)))
        origin = site / package.info.name / "direct_url.json"
        write_atomically(origin, origin.read_text().replace(checkout.as_uri(), copy.as_uri()))


def _put(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # it may be a link to the original's file
    link_or_copy(str(file), str(target))
