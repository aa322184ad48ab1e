"""Which files of a folder belong to the source."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import pathspec

from knowngood.sources.checkout import checkout_of

_NEVER_SOURCE = frozenset({".git", ".nox", "__pycache__"})
Rules = list[tuple[Path, pathspec.GitIgnoreSpec]]


def _listed_by_git(folder: Path) -> list[str]:
    checkout = checkout_of(folder)
    if not checkout:
        return []
    names = []
    for name in set(checkout.listed()):
        path = folder / name
        if path.is_dir() and not path.is_symlink():  # a submodule, or a repository inside this one
            names += [f"{name}/{inner}" for inner in _listed_by_git(path) or _walk(path, [])]
        elif os.path.lexists(path):
            names.append(name)
    environments = tuple(f"{os.path.dirname(name)}/" for name in names if name.endswith("/pyvenv.cfg"))
    return [name for name in names if not name.startswith(environments)]


def _is_ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    """The nearest .gitignore with a matching rule decides."""
    for top, spec in reversed(rules):
        name = str(path.relative_to(top))
        if is_folder:
            name += "/"
        is_ignored = spec.check_file(name).include
        if is_ignored is not None:
            return is_ignored
    return False


def _walk(folder: Path, rules: Rules | None) -> Iterator[str]:
    """The files under a folder. Unless `rules` is None, the .gitignore files on the way are obeyed."""
    ignore = folder / ".gitignore"
    if rules is not None and ignore.is_file():
        spec = pathspec.GitIgnoreSpec.from_lines(ignore.read_text(errors="replace").splitlines())
        rules = [*rules, (folder, spec)]
    for path in folder.iterdir():
        is_folder = path.is_dir() and not path.is_symlink()
        if path.name in _NEVER_SOURCE or _is_ignored(path, is_folder, rules or []):
            continue
        if not is_folder:
            yield path.name
        elif not (path / "pyvenv.cfg").is_file():  # a virtual environment is no source
            yield from (f"{path.name}/{name}" for name in _walk(path, rules))


def list_source(
    folder: Path, leave_out: Collection[Path] = (), obey_ignores: bool = True
) -> tuple[list[str], list[str]]:
    """The files, and apart from them the links that lead outside the folder."""
    if obey_ignores:
        names = _listed_by_git(folder)
        if not names:  # in no repository, or ignored by the one around it
            names = list(_walk(folder, []))
    else:
        names = list(_walk(folder, None))
    prefixes = tuple(f"{path.relative_to(folder)}/" for path in leave_out if path.is_relative_to(folder))
    files: list[str] = []
    outside: list[str] = []
    for name in sorted(names):
        path = folder / name
        if f"{name}/".startswith(prefixes) or _NEVER_SOURCE.intersection(name.split("/")):
            continue
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder):
            outside.append(name)
        elif path.is_symlink() or path.is_file():
            files.append(name)
    return files, outside
