"""A private copy of the user's folder. Builds read only this, so they never change the folder or see it change."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import git
from knowngood.files import cache_root
from knowngood.model import Source
from knowngood.progress import Progress
from knowngood.scaffold.layout import empty_submodules
from knowngood.sources.authorship import sort_by_author
from knowngood.sources.checkout import checkout_of
from knowngood.sources.folder import list_source
from knowngood.sources.published import snapshot_of_tree
from knowngood.sources.snapshot import NATIVE_SOURCE, Snapshot

_LEFT_BY_A_BUILD = re.compile(
    r"(^|/)(build/(lib|temp|bdist)\.[^/]+/|[^/]+\.egg-info/|dist/[^/]+\.(whl|egg)$)"
    r"|\.(cpython-[^/]+|abi3)\.so(\.[^/]+)?$|\.log$|(^|/)nohup\.out$"
)
_CODE = re.compile(rf"\.(py|pyx|pyi|cmake|toml|cfg|in)$|CMakeLists\.txt$|{NATIVE_SOURCE.pattern}")
_BUILD_FILES = ("setup.py", "pyproject.toml", "setup.cfg", "MANIFEST.in", "CMakeLists.txt")
_REACHES_UP = re.compile(r"""["'/]\.\.["'/]|parent\.parent|parents\[|dirname\([^\n]*dirname\(|pardir""")
_LARGEST_UNNEEDED = 20 << 20


def root_for(folder: Path) -> Path:
    """The folder, or its whole repository if its build reads files above it."""
    setup = folder / "setup.py"
    if not (setup.is_file() and _REACHES_UP.search(setup.read_text(errors="replace"))):
        return folder
    checkout = checkout_of(folder)
    return checkout.top.resolve() if checkout and checkout.tracked() else folder


def copy_checkout(root: Path, target: Path, progress: Progress) -> Snapshot:
    try:
        names, outside = list_source(root, [cache_root()])
        names = [name for name in sort_by_author(root, names, []).files if not _LEFT_BY_A_BUILD.search(name)]
        Snapshot(root, tuple(_without_data(root, names)), ".", Source()).copy_to(target)
    except PermissionError as error:
        fix = "make it readable, or have git ignore it"
        raise UsageError(f"{error.filename} is part of the source, and can't be read", fix) from None
    if outside:
        progress.note(f"left out {len(outside)} link(s) that lead outside the source, such as {outside[0]}")
    for path, url in empty_submodules(snapshot_of_tree(target, Source())).items():
        _fetch_submodule(root, path, url, target, progress)
    return snapshot_of_tree(target, Source(name=root.name))


def _without_data(root: Path, names: Sequence[str]) -> list[str]:
    """People keep datasets and weights in a checkout. A large entry with no code goes, unless the build names it."""
    by_entry = defaultdict(list)
    for name in names:
        by_entry[name.partition("/")[0]].append(name)
    scripts = [name for name in names if os.path.basename(name) in _BUILD_FILES]
    build_text = "".join((root / name).read_text(errors="replace") for name in scripts if (root / name).is_file())
    kept = []
    for entry, files in by_entry.items():
        may_be_needed = entry in build_text or any(map(_CODE.search, files))
        if may_be_needed or sum((root / name).lstat().st_size for name in files) <= _LARGEST_UNNEEDED:
            kept += files
    return kept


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
