"""Resolving and installing wheels with uv."""

import sys
import tempfile
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from knowngood.errors import UnavailableError
from knowngood.fetch import index, settings
from knowngood.files import cache_root
from knowngood.model import Package
from knowngood.platforms import PLATFORM
from knowngood.process import run_tool
from knowngood.redaction import redact

# Settings that would swap the torch that a cell names, or the place it is installed to.
_IGNORED_VARIABLES = ("UV_TORCH_BACKEND", "UV_OVERRIDE", "UV_CONSTRAINT", "UV_PYTHON", "UV_LINK_MODE", "UV_NO_CACHE")


class ConflictError(UnavailableError):
    """The index answered, and no set of wheels meets the requirements."""


def cache_folder() -> Path:
    return cache_root() / "downloads/uv"


def _run(what: str, arguments: list[str], inputs: Mapping[str, Sequence[str]], on_line: Callable[[str], None]) -> str:
    import uv

    env = {name: value for name, value in settings.client_environment().items() if name not in _IGNORED_VARIABLES}
    options = [
        "--cache-dir",
        str(cache_folder()),
        "--no-python-downloads",
        "--color",
        "never",
        "--only-binary",
        ":all:",
    ]
    # An empty folder, so that no project's pyproject.toml is read.
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in inputs.items():
            Path(folder, name).write_text("\n".join(lines))
        done = run_tool([uv.find_uv_bin(), "pip", *arguments, *options], env, Path(folder), on_line)
    if done.returncode == 0:
        return done.stdout
    lines = [
        line for line in done.stderr.splitlines() if not line.lstrip().startswith(("Download", "Using", "warning"))
    ]
    message = redact(f"{what}: {' '.join(' '.join(lines).split())[:700]}")
    if "No solution found" in done.stderr:
        raise ConflictError(message, "check the requirement's name and version; only wheels are used")
    raise UnavailableError(message, "check the network, the disk, and your index, proxy and CA settings")


def resolve(
    requirements: Sequence[str], python: str, pins: Sequence[str] = (), without: Sequence[str] = ()
) -> list[Package]:
    """The wheels that meet these requirements under a Python version, keeping to `pins`."""
    arguments = [
        "compile",
        "in.txt",
        "--constraints",
        "pins.txt",
        "--excludes",
        "without.txt",
        "--format",
        "pylock.toml",
    ]
    arguments += ["--python", sys.executable, "--python-version", python, "--python-platform", PLATFORM.uv_platform]
    inputs = {"in.txt": requirements, "pins.txt": pins, "without.txt": without}
    output = _run(f"{', '.join(requirements[:4])} could not be resolved", arguments, inputs, lambda _: None)
    return [wheel for package in tomllib.loads(output).get("packages", []) for wheel in _wheels_of(package)]


def _wheels_of(package: dict[str, Any]) -> list[Package]:
    """Every wheel that fits, since uv chooses among them when it installs."""
    wheels = []
    for wheel in package.get("wheels") or [package["archive"]]:
        filename = unquote(urlsplit(wheel.get("url") or wheel["path"]).path.rpartition("/")[2])
        sha256 = wheel.get("hashes", {}).get("sha256") or index.find_file(package["name"], filename).hash()
        name, version = package["name"], package["version"]
        wheels.append(Package(name=name, version=version, file=filename, sha256=sha256, size=wheel.get("size")))
    return wheels


def install(
    packages: Sequence[Package], target: Path, python: Path, urls: Mapping[str, str], on_status: Callable[[str], None]
) -> None:
    """Install exactly these wheels. `urls` says where those lie that the default index lacks."""
    lines: dict[str, str] = {}
    for package in packages:
        wanted = (
            f"{package.name} @ {urls[package.name]}" if package.name in urls else f"{package.name}=={package.version}"
        )
        lines[package.name] = f"{lines.get(package.name, wanted)} --hash=sha256:{package.sha256}"
    arguments = ["install", "--requirements", "in.txt", "--no-deps", "--require-hashes", "--target", str(target)]
    arguments += ["--python", str(python), "--python-platform", PLATFORM.uv_platform, "--link-mode", "hardlink"]

    def on_line(line: str) -> None:
        if line.startswith("Download"):
            on_status(line.lower())

    _run("the wheels could not be installed", arguments, {"in.txt": list(lines.values())}, on_line)
