"""A copy of an environment, as a virtual environment of its own, in which a change can be tried."""

import csv
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from knowngood.environment.distributions import INFO, Distribution
from knowngood.environment.environment import Environment
from knowngood.environment.import_path import is_a_path_line
from knowngood.environment.journal import WORK_FOLDER
from knowngood.fetch.uv import Uv
from knowngood.files import remove_tree
from knowngood.layers import system
from knowngood.resolve.plan import InstallPlan


def changed_copy(environment: Environment, plan: InstallPlan | None, prefix: Path) -> Environment:
    site = copy_environment(environment, prefix)
    search_path = environment.search_path
    if plan:
        _carry_out(plan, environment, site)
        if plan.search_path is not None:
            search_path = list(plan.search_path)
    return Environment(system.describe_python(str(prefix / "bin/python")), None, search_path)


def copy_environment(environment: Environment, prefix: Path) -> Path:
    """Returns the copy's folder of packages.

    Its Python starts as the original's does, so PYTHONPATH, .pth files and import hooks count there too.
    """
    site = _make_virtual_environment(environment, prefix)
    current = {package.info for package in environment.distributions.values() if package.info}
    for folder in environment.imports.sites:
        _add_packages(Path(folder).resolve(), site, current)
    return site


def _carry_out(plan: InstallPlan, environment: Environment, site: Path) -> None:
    for name in [*plan.remove, *plan.reinstalled]:
        _uninstall(environment.distributions[name], site)
    if plan.wheels:
        named = [wheel.requirement for wheel in plan.wheels]
        resolved = [f"{name}=={version}" for name, version in plan.versions.items() if "/" not in version]
        Uv(indexes=environment.places.indexes).add([*named, *resolved], site, environment.python.executable)


def _make_virtual_environment(environment: Environment, prefix: Path) -> Path:
    """Returns its folder of packages."""
    python, original = environment.python, Path(environment.imports.prefix)
    program = Path(python.executable).resolve()
    is_free_threaded = bool(re.match(r"\.cpython-\d+t", environment.imports.suffixes[0]))
    version = f"{python.version}t" if is_free_threaded else python.version
    site = prefix / f"lib/python{version}/site-packages"
    site.mkdir(parents=True)
    (prefix / "bin").mkdir()
    (prefix / "bin/python").symlink_to(program)
    for script in original.glob("bin/*"):  # a build may run the environment's cmake or ninja
        if not script.name.startswith("python"):
            (prefix / "bin" / script.name).symlink_to(script)
    (prefix / "lib64").symlink_to("lib")
    (prefix / "pyvenv.cfg").write_text(f"{_home_line(original, program)}\ninclude-system-site-packages = false\n")
    # In a conda environment, a package's run path leads out of site-packages to the libraries around it.
    for entry in [*original.glob("*"), *original.glob("lib/*")]:
        link = prefix / entry.relative_to(original)
        if not (os.path.lexists(link) or entry.name.startswith("python") or entry.name == "local"):
            link.symlink_to(entry)
    return site


def _home_line(original: Path, program: Path) -> str:
    """The line of pyvenv.cfg that leads Python to its standard library."""
    settings = original / "pyvenv.cfg"
    if settings.is_file():
        if line := re.search(r"(?m)^home *=.*", settings.read_text(errors="replace")):
            return line[0]
    return f"home = {program.parent}"


def _add_packages(folder: Path, site: Path, current: Collection[Path]) -> None:
    """Link one folder's packages into the copy, without any metadata that is not `current`.

    What an earlier folder of the path brought stays, since it would win an import too.
    """
    for entry in sorted(folder.iterdir()):
        if entry.name == WORK_FOLDER:  # the copy itself may lie there
            continue
        if entry.suffix == ".pth" and entry.is_file():
            _copy_pth(entry, site)
        elif entry.suffix == ".egg" or not INFO.fullmatch(entry.name) or entry in current:
            _merge(entry, site / entry.name)


def _merge(source: Path, target: Path) -> None:
    if source.is_dir() and not target.exists():
        link_folder(str(source), str(target))
    elif source.is_dir() and target.is_dir() and not (target / "__init__.py").exists():  # a namespace package
        for entry in source.iterdir():
            _merge(entry, target / entry.name)
    elif source.is_file() and not target.exists():
        link_or_copy(str(source), str(target))


def link_folder(source: str, target: str) -> None:
    """With one system call for a file, since torch alone has twenty thousand."""
    os.mkdir(target)
    for entry in list(os.scandir(source)):
        link = f"{target}/{entry.name}"
        if entry.is_dir():
            link_folder(entry.path, link)
        elif entry.is_file(follow_symlinks=False):
            _link_or_copy_file(entry.path, link)
        else:
            link_or_copy(entry.path, link)


def link_or_copy(source: str, target: str) -> None:
    """Installers replace files and never write into them, so the environment's own stay as they are."""
    if os.path.isfile(source):  # and no link that leads nowhere
        _link_or_copy_file(os.path.realpath(source), target)


def _link_or_copy_file(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _copy_pth(file: Path, site: Path) -> None:
    """A line that names a folder among the packages then names the copy's. Other folders stay the same."""
    lines = []
    for line in file.read_text(errors="surrogateescape").splitlines():
        if is_a_path_line(line):
            folder = Path(os.path.normpath(file.parent / line.rstrip()))
            if folder.is_relative_to(file.parent):
                folder = site / folder.relative_to(file.parent)
            line = str(folder)
        lines.append(f"{line}\n")
    with (site / file.name).open("a", errors="surrogateescape") as copy:
        copy.writelines(lines)


def _uninstall(distribution: Distribution, site: Path) -> None:
    rows = [row for row in csv.reader(distribution.record.splitlines()) if row]
    for row in rows:
        path = Path(os.path.normpath(site / row[0]))
        if path.is_relative_to(site) and not path.is_dir():
            path.unlink(missing_ok=True)
    if distribution.info:
        remove_tree(site / distribution.info.name)
