"""Which files of a user's folder its build gets: what pip's would see, without data, old products and hidden files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from knowngood.files import cache_root
from knowngood.progress import Progress
from knowngood.sources.authorship import sort_by_author
from knowngood.sources.folder import list_source
from knowngood.sources.snapshot import NATIVE_SOURCE

_LEFT_BY_A_BUILD = re.compile(
    r"(^|/)(build/(lib|temp|bdist)\.[^/]+/|[^/]+\.egg-info/|dist/[^/]+\.(whl|egg)$)"
    r"|\.(cpython-[^/]+|abi3)\.so(\.[^/]+)?$|\.log$|(^|/)nohup\.out$"
)
# Of what git ignores. A hidden file, such as .env, may hold a login.
_NEVER_NEEDED = re.compile(r"(^|/)(\.|_?(sk)?build/|dist/)|\.(o|pyc|before-knowngood)$")
_CODE = re.compile(rf"\.(py|pyx|pyi|cmake|toml|cfg|in)$|CMakeLists\.txt$|{NATIVE_SOURCE.pattern}")
_BUILD_FILES = ("setup.py", "pyproject.toml", "setup.cfg", "MANIFEST.in", "CMakeLists.txt")
_LARGEST_UNNEEDED = 20 << 20


def build_inputs(root: Path, progress: Progress) -> list[str]:
    listed, outside = list_source(root, [cache_root()])
    if outside:
        progress.note(f"left out {len(outside)} link(s) that lead outside the source, such as {outside[0]}")
    scripts = [root / name for name in listed if os.path.basename(name) in _BUILD_FILES]
    build_text = "".join(script.read_text(errors="replace") for script in scripts if script.is_file())
    ignored = sorted(set(_within_the_builds_reach(root, listed, build_text)) - set(listed))
    names = [*_without_data(root, listed, build_text), *_needed_among(root, ignored, build_text, progress)]
    return [name for name in sort_by_author(root, sorted(names), []).files if not _LEFT_BY_A_BUILD.search(name)]


def _size_of(root: Path, names: Sequence[str]) -> int:
    return sum((root / name).lstat().st_size for name in names)


def _without_data(root: Path, names: Sequence[str], build_text: str) -> Iterator[str]:
    """People keep datasets and weights in a checkout. A large entry with no code goes, unless the build names it."""
    by_entry = defaultdict(list)
    for name in names:
        by_entry[name.partition("/")[0]].append(name)
    for entry, files in by_entry.items():
        if entry in build_text or any(map(_CODE.search, files)) or _size_of(root, files) <= _LARGEST_UNNEEDED:
            yield from files


def _within_the_builds_reach(root: Path, listed: Sequence[str], build_text: str) -> Iterator[str]:
    """All files in its Python packages and in the entries that it names, whatever git's rules say of them."""
    places = {os.path.dirname(name) for name in listed if name.endswith("/__init__.py")}
    quoted = set(re.findall(r"""["']([\w.-]+)(?=["'/])""", build_text))
    places |= {entry.name for entry in root.iterdir() if entry.name in quoted and not entry.is_symlink()}
    for place in places:
        is_inside_another = any(str(parent) in places for parent in Path(place).parents)
        if is_inside_another or _NEVER_NEEDED.search(f"{place}/") or (root / place / "pyvenv.cfg").exists():
            continue
        if (root / place).is_dir():
            yield from (f"{place}/{name}" for name in list_source(root / place, [cache_root()], obey_ignores=False)[0])
        elif (root / place).is_file():
            yield place


def _needed_among(root: Path, ignored: Sequence[str], build_text: str, progress: Progress) -> Iterator[str]:
    """A rule such as `data/` or `*.bin` hides parts of many a package."""
    unnamed = []
    for name in ignored:
        if _NEVER_NEEDED.search(name):
            continue
        path = Path(name)
        if _CODE.search(name) or path.name in build_text or (path.suffix and f"*{path.suffix}" in build_text):
            yield name
        elif path.suffix != ".so":  # an earlier build made that
            unnamed.append(name)
    if _size_of(root, unnamed) <= _LARGEST_UNNEEDED:
        yield from unnamed
    else:
        progress.note(f"left out {len(unnamed)} file(s) that git ignores and no build script names, as {unnamed[0]}")
