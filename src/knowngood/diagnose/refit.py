"""How to get a build of a package that fits the installed torch: words, and under them a command."""

import shlex
from pathlib import Path

from knowngood.config.values import select_versions
from knowngood.data.packages import KnownPackage
from knowngood.fetch.torch_index import index_option
from knowngood.versions import TorchVersion

# pip's cache may hold a wheel that was built for another torch.
_BUILD_AGAIN = "pip install --force-reinstall --no-deps --no-cache-dir --no-build-isolation"


def _source_of(package: KnownPackage | None) -> str:
    if not package:
        return "."
    return shlex.quote(f"git+{package.repository}" if package.repository else package.name)


def install_command(package: KnownPackage | None) -> str:
    return f"pip install --no-build-isolation {_source_of(package)}"


def build_command(package: KnownPackage | None) -> str:
    if not package:
        return f"{_BUILD_AGAIN} ."
    no_wheel = "" if package.repository else f"--no-binary {shlex.quote(package.name)}"
    return " ".join(filter(None, [package.switches, _BUILD_AGAIN, no_wheel, _source_of(package)]))


def build_from_folder(folder: Path, is_editable: bool) -> str:
    """setuptools would link the objects that it made for the other torch again."""
    install = f"{_BUILD_AGAIN}{' -e' * is_editable} {shlex.quote(str(folder))}"
    return f"rm -rf {shlex.quote(str(folder / 'build'))}/{{temp,lib}}.* && {install}"


def where_to_build(package: KnownPackage | None) -> str:
    """With a space before it."""
    if not package:
        return " in its source folder"
    return "" if package.is_listed else " (if it came from a folder or a repository, give that in place of its name)"


def refit(package: KnownPackage | None, torch: TorchVersion | None) -> str:
    if not package:
        return (
            f"rebuild it against the installed torch, in its source folder:\n  {build_command(None)}\n"
            "If it came from a wheel, `knowngood check --env` names the package and the release that fits"
        )
    if not package.wheels:
        words = f"rebuild {package.name} against the installed torch{where_to_build(package)}"
        return f"{words}:\n  {build_command(package)}"
    if torch and not torch.is_official_release:
        words = f"no wheel is for torch {torch}, so build {package.name} in a clone of its repository"
        return f"{words}:\n  {build_command(None)}"
    return other_release(package, torch)


def other_release(package: KnownPackage, torch: TorchVersion | None) -> str:
    name = shlex.quote(package.name)
    if package.wheels == "unpinned":
        ask = f"knowngood lookup {name} --torch {torch}" if torch else "knowngood check --env"
        return f"install the release of {name} that fits your torch. This finds it, and prints the command:\n  {ask}"
    if not torch:
        return f"install a torch and a {name} that go together:\n  pip install --upgrade torch {name}"
    if known := select_versions(torch.release, list(package.releases)):
        # Forced, since its builds for other CUDAs have the same number.
        wanted = f"--force-reinstall --no-deps {name}=={package.releases[known[0]]}"
    else:
        wanted = f'--upgrade {name} "torch=={torch.release}{"" if len(torch.numbers) > 2 else ".*"}"'
    return f"install the {name} for torch {torch}:\n  pip install {wanted}{index_option(torch)}"
