"""Where a repository keeps its extensions, and which of a wheel's packages work only inside the checkout."""

import ast
import os
import re
from collections.abc import Iterator

from knowngood.fetch.git import submodule_urls
from knowngood.scaffold.survey import ASIDE
from knowngood.sources.python_script import Script
from knowngood.sources.snapshot import Snapshot

_COMPILES_CUDA = re.compile(r"""CUDAExtension|\.cu["']""")


def nested_projects(snapshot: Snapshot) -> list[str]:
    """The subfolders that have a setup.py of their own, without those inside another of them."""
    folders = sorted(os.path.dirname(name) for name in snapshot.names if name.endswith("/setup.py"))
    outermost: list[str] = []
    for folder in folders:
        is_a_build = re.search(r"\bsetup\s*\(", snapshot.text(f"{folder}/setup.py"))
        if is_a_build and not any(folder.startswith(f"{outer}/") for outer in outermost):
            outermost.append(folder)
    return outermost


def nested_extensions(snapshot: Snapshot) -> list[str]:
    """Those of the nested projects that compile CUDA code, and are no test or example."""
    folders = []
    for folder in nested_projects(snapshot):
        is_aside = ASIDE.search(f"{folder}/") or "cutlass" in folder.lower()
        if not is_aside and _COMPILES_CUDA.search(snapshot.text(f"{folder}/setup.py")):
            folders.append(folder)
    return folders


def empty_submodules(snapshot: Snapshot) -> dict[str, str]:
    """The address of each submodule that has no file, by its path from the root."""
    empty = {}
    for path, url in submodule_urls(snapshot.root).items():
        is_inside = not os.path.isabs(path) and ".." not in path.split("/")
        if is_inside and not any(name.startswith(f"{path}/") for name in snapshot.files):
            empty[path] = url
    return empty


def top_packages(snapshot: Snapshot) -> list[str]:
    """What `find_packages()` starts from."""
    inits = (re.fullmatch(r"(\w+)/__init__\.py", name) for name in snapshot.names)
    return [init[1] for init in inits if init]


def stray_packages(snapshot: Snapshot) -> list[str]:
    """Packages that `find_packages()` sweeps into a wheel, and that import what lies above them in the checkout."""
    if "find_packages" not in snapshot.text("setup.py"):
        return []
    packages = top_packages(snapshot)
    of_the_checkout = set()
    if os.path.normpath(snapshot.subdir) != ".":
        of_the_checkout = {
            name.partition("/")[0].removesuffix(".py") for name in snapshot.files if name.endswith(".py")
        }
        of_the_checkout -= {*packages, *re.findall(r"""["'](\w+)["']""", snapshot.text("setup.py"))}
    return [package for package in packages if _imports_from_above(package, snapshot, of_the_checkout)]


def _imports_from_above(package: str, snapshot: Snapshot, of_the_checkout: set[str]) -> bool:
    """Follows what `import package` runs."""
    files = [f"{package}/__init__.py"]
    for file in files:  # the list grows
        folders = file.split("/")[:-1]
        for level, module in _imports_in(Script(snapshot.text(file), file)):
            if level > len(folders) or (not level and module.partition(".")[0] in of_the_checkout):
                return True
            start = folders[: len(folders) - level + 1] if level else []
            stem = "/".join([*start, *module.split(".")])
            for imported in (f"{stem}.py", f"{stem}/__init__.py"):
                if imported.startswith(f"{package}/") and imported not in files and snapshot.text(imported):
                    files.append(imported)
    return False


def _imports_in(script: Script) -> Iterator[tuple[int, str]]:
    """The number of leading dots and the module, for each import that always runs."""
    for node in script.nodes:
        if not isinstance(next(script.enclosing(node), None), ast.Module):
            continue
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.level, node.module
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, alias.name) for alias in node.names)
