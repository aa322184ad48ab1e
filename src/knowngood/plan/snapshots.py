"""Taking a snapshot of the config's `source`: a local folder, a git commit or a published release."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from knowngood.config.load import Project
from knowngood.errors import UsageError
from knowngood.fetch import git
from knowngood.files import cache_root
from knowngood.model import Package, Source
from knowngood.plan.lock import Lock
from knowngood.progress import Progress
from knowngood.sources import folder, published
from knowngood.sources.authorship import sort_by_author
from knowngood.sources.checkout import Checkout, checkout_of
from knowngood.sources.run_logs import Logs, find_logs
from knowngood.sources.snapshot import Snapshot, fingerprint


@dataclass(frozen=True)
class _SourceTree:
    """A source's files on this machine."""

    root: Path
    subdir: str
    name: str
    commit: str | None = None
    is_local: bool = False


def take_snapshot(
    project: Project, ref: str | None, lock: Lock, outputs: Collection[Path], progress: Progress
) -> Snapshot:
    """Lists and fingerprints the source's files, without what knowngood itself writes there."""
    tree = _find_tree(project, ref, lock)
    if not (tree.root / tree.subdir).is_dir():
        raise project.error(["source", "subdir"], f"the source has no folder {tree.subdir}")
    root = _with_compare_file(project, tree)
    leave_out = [project.lock_path, cache_root(), *_output_folders(project, outputs)]
    leave_out = [path for path in leave_out if path != root]
    checkout = checkout_of(root) if tree.is_local else None
    try:
        names, outside_links = folder.list_source(root, leave_out, tree.is_local)
        logs = _find_logs(project, root, names, outputs, checkout) if tree.is_local else Logs([], {})
        names = [name for name in names if name not in logs.left_out]
        patches = [os.path.relpath(path, root) for path in project.patch_paths]
        by_author = sort_by_author(root, names, [config_name(project, root), *patches])
        unhashed = frozenset(by_author.unhashed)
        digest = fingerprint(root, by_author.files, unhashed, tree.subdir)
    except PermissionError as error:
        fix = "make it readable, or have git ignore it"
        raise UsageError(f"{error.filename} is part of the source, and can't be read", fix) from None
    if outside_links:
        progress.note(f"left out {len(outside_links)} link(s) that lead outside the source, such as {outside_links[0]}")

    commit, modified = tree.commit, False
    if checkout:
        commit, modified = checkout.state(set(by_author.files) - unhashed)
    info = Source(name=tree.name, commit=commit, modified=modified, fingerprint=digest)
    growing = {name: size for name, size in logs.growing.items() if name in by_author.files}
    for name in growing:
        progress.note(f"this output changes the source: git tracks {name}, or the build reads it")
    files, products = tuple(by_author.files), tuple(by_author.products)
    return Snapshot(root, files, tree.subdir, info, unhashed, products, tuple(logs.left_out), growing)


def _find_tree(project: Project, ref: str | None, lock: Lock) -> _SourceTree:
    source = project.config.source
    if source.pypi:
        return _published_tree(project, source.pypi, lock)
    if source.git or ref:
        return _commit_tree(project, ref, lock)
    root = source_folder(project)
    subdir = source.subdir or "."
    name = os.path.basename(os.path.realpath(root / subdir))
    return _SourceTree(root, subdir, name, is_local=not project.copy_of)


def _published_tree(project: Project, wanted: str, lock: Lock) -> _SourceTree:
    source = project.config.source
    pinned = lock.answer(f"{source.kind} of {wanted}", lambda: published.pin_release(wanted, source.kind).model_dump())
    package = Package(**pinned)
    root = published.fetch_release(package, lock.may_ask)
    return _SourceTree(root, source.subdir or ".", f"{package.name} {package.version}")


def _commit_tree(project: Project, ref: str | None, lock: Lock) -> _SourceTree:
    source = project.config.source
    repository, subdir = source_repository(project)
    name = repository.url.rstrip("/").rpartition("/")[2].removesuffix(".git")
    wanted = ref or source.ref or "HEAD"
    origin = git.canonical(source.git) if source.git else None
    try:
        commit = lock.answer(f"commit of {name} {wanted}", lambda: repository.resolve(wanted), origin)
    except UsageError as error:
        key = ["matrix", "ref"] if ref else ["source", "ref"]
        raise project.error(key, error.message) from None
    return _SourceTree(published.fetch_commit(repository, commit, lock.may_ask), subdir, name, commit)


def _with_compare_file(project: Project, tree: _SourceTree) -> Path:
    """The source's root, or a copy of it with the `test.compare` file added.

    A user can't add that file to someone else's source, so it may lie beside the config.
    """
    compare = project.config.test.compare
    if not (compare and project.config.source.is_foreign and (project.folder / compare).is_file()):
        return tree.root
    name = os.path.normpath(os.path.join(tree.subdir, compare))
    if (tree.root / name).exists():
        return tree.root
    return published.with_file(tree.root, name, (project.folder / compare).read_bytes())


def _output_folders(project: Project, outputs: Collection[Path]) -> list[Path]:
    """The folders to leave out of the source. reports/ is one if any run has used it, even if this run does not."""
    reports = project.folder / "reports"
    for name in ("results.json", "history.jsonl", "cells"):
        if any(reports.rglob(name)):
            return [reports, *outputs]
    return list(outputs)


def _find_logs(
    project: Project, root: Path, names: list[str], outputs: Collection[Path], checkout: Checkout | None
) -> Logs:
    """Finds the files that runs' output was redirected to, as by `knowngood run > run.log`."""
    settings = project.config.model_dump(include={"build", "test"}, exclude_defaults=True)
    return find_logs(root, names, outputs, str(settings).replace("\\n", " "), checkout)


def source_folder(project: Project) -> Path:
    path = Path(os.path.realpath(project.folder / Path(project.config.source.folder or ".").expanduser()))
    if not path.is_dir():
        raise project.error(["source"], f"there is no folder {path}", "a path is taken from the config's folder")
    return path


def source_repository(project: Project) -> tuple[git.Repository, str]:
    """The git repository that holds the source, and the project's folder in it."""
    source = project.config.source
    if source.git:
        return git.Repository(git.address(source.git, project.folder)), source.subdir or "."
    path = source_folder(project)
    checkout = checkout_of(path)
    if not checkout:
        raise project.error(["matrix", "ref"], f"{path} is in no git repository")
    return git.Repository(str(checkout.top)), os.path.relpath(path / (source.subdir or "."), checkout.top)


def config_name(project: Project, root: Path) -> str:
    """The config file's name as a snapshot of `root` would list it."""
    return os.path.relpath(project.path.resolve(), root)
