"""A private copy of the user's folder. Builds read only this, so they never change the folder or see it change."""

import contextlib
import re
from pathlib import Path

from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import git
from knowngood.install.build_inputs import build_inputs
from knowngood.model import Source
from knowngood.progress import Progress
from knowngood.scaffold.layout import empty_submodules
from knowngood.sources.checkout import checkout_of
from knowngood.sources.published import snapshot_of_tree
from knowngood.sources.snapshot import Snapshot

_REACHES_UP = re.compile(r"""["'/]\.\.["'/]|parent\.parent|parents\[|dirname\([^\n]*dirname\(|pardir""")


def root_for(folder: Path) -> Path:
    """The folder, or its whole repository if its build reads files above it."""
    setup = folder / "setup.py"
    if not (setup.is_file() and _REACHES_UP.search(setup.read_text(errors="replace"))):
        return folder
    checkout = checkout_of(folder)
    return checkout.top.resolve() if checkout and checkout.tracked() else folder


def copy_checkout(root: Path, target: Path, progress: Progress) -> Snapshot:
    try:
        Snapshot(root, tuple(build_inputs(root, progress)), ".", Source()).copy_to(target)
    except PermissionError as error:
        fix = "make it readable, or move it away"
        raise UsageError(f"{error.filename} is part of the source, and can't be read", fix) from None
    for path, url in empty_submodules(snapshot_of_tree(target, Source())).items():
        _fetch_submodule(root, path, url, target, progress)
    return snapshot_of_tree(target, Source(name=root.name))


def _fetch_submodule(root: Path, path: str, url: str, target: Path, progress: Progress) -> None:
    """One that can't be had is only named, since the build may not need it."""
    task = f"submodule {path}"
    progress.update(task, "empty; fetching it into knowngood's own copy")
    try:
        repository = git.Repository(_address_of(url, root))
        commit = _pinned_commit(root, path)
        if not commit:
            progress.note(f"nothing here says which commit of {path} is meant, so its newest is taken")
        if not (target / path).resolve().is_relative_to(target.resolve()):
            raise UsageError("it leads outside the source")
        repository.export(commit or repository.resolve("HEAD"), target / path)
    except (UnavailableError, UsageError) as error:
        progress.finish(task, "could not be fetched")
        progress.note(f"the submodule {path} stays empty: {error.message}")
    else:
        progress.finish(task, "fetched")


def _address_of(url: str, root: Path) -> str:
    """As git does it: a relative address starts from the checkout's remote, or else from the checkout."""
    origin = str(root)
    with contextlib.suppress(UnavailableError):
        origin = git.git("config", "--get", "remote.origin.url", cwd=root).strip()
    if url.startswith(("./", "../")):
        return git.relative_to(origin, url)
    if git.is_local(url) and not git.is_local(origin):
        raise UsageError("it names a folder of this machine, and its repository is from elsewhere")
    return url


def _pinned_commit(root: Path, path: str) -> str | None:
    with contextlib.suppress(UnavailableError):
        listed = re.match(r"160000 ([0-9a-f]+)", git.git("ls-files", "--stage", "--", path, cwd=root))
        return listed[1] if listed else None
    return None
