"""Resolving and installing wheels with uv."""

import functools
import itertools
import re
import shlex
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import index, settings
from knowngood.fetch.offline import OFFLINE_FIX, Network, is_offline, network
from knowngood.fetch.settings import Indexes
from knowngood.fetch.uv_errors import ConflictError, error_from, with_missing_files
from knowngood.files import cache_root
from knowngood.model import Package
from knowngood.platforms import judged
from knowngood.process import Finished, run_tool
from knowngood.redaction import redact, shows_a_secret

# Settings that would swap the torch that a cell names, or the place it is installed to.
_IGNORED_VARIABLES = ("UV_TORCH_BACKEND", "UV_OVERRIDE", "UV_CONSTRAINT", "UV_PYTHON", "UV_LINK_MODE", "UV_NO_CACHE")
_INDEX_VARIABLES = ("UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_BY_VERSION = re.compile(r"^(\S+)==(\S+)(?:\n\s+# from (\S+))?", re.MULTILINE)
_BY_ADDRESS = re.compile(r"^\S+ @ (?!file:)\S+", re.MULTILINE)  # a placeholder is no part of the answer
_ADDED = re.compile(r"^ [+~] ([\w.-]+)(?:==| @ )(\S+)", re.MULTILINE)
_STEP = re.compile(r"^DEBUG (Searching for a compatible version of|Selecting:) ([\w.-]+)", re.MULTILINE)


def cache_folder() -> Path:
    return cache_root() / "downloads/uv"


@dataclass(frozen=True)
class Uv:
    """uv under the user's settings, in which an extra index outranks the default one.

    `first_indexes` come before all those, and each package is taken from the first that has a fitting version.
    """

    first_indexes: Sequence[str] = ()
    releases_only: bool = False  # a pre-release is then taken only if a requirement names it
    links: Path | None = None  # a folder of wheels that are offered beside the indexes' own
    indexes: Indexes | None = None  # in place of those in the user's settings

    def resolve(
        self, requirements: Sequence[str], python: str, pins: Sequence[str] = (), without: Sequence[str] = ()
    ) -> list[Package]:
        """The wheels that meet these requirements under a Python version, keeping to `pins`."""
        resolved = self.choose_versions(requirements, python, pins, without)
        chosen = _BY_VERSION.findall(resolved)

        # For a lock file, uv would download each wheel that is listed without a hash. So it is not asked about those.
        with ThreadPoolExecutor(8) as pool:
            unhashed = list(pool.map(lambda choice: self._unhashed_wheels(python, *choice), chosen))
        wheels: list[Package] = []
        for_uv = []
        for (name, version, _), unhashed_wheels in zip(chosen, unhashed, strict=True):
            if unhashed_wheels:
                wheels += unhashed_wheels
            else:
                for_uv.append(f"{name}==={version}")
        for_uv += _BY_ADDRESS.findall(resolved)

        arguments = [*_compile_for(python), "--no-deps", "--format", "pylock.toml"]
        lock = self._run_for_a_cell(_unresolved(requirements), arguments, {"in.txt": for_uv})
        for package in tomllib.loads(lock).get("packages", []):
            wheels += _wheels_of(package)
        return sorted(wheels, key=lambda wheel: wheel.name)

    def choose_versions(
        self, requirements: Sequence[str], python: str, pins: Sequence[str], without: Sequence[str]
    ) -> str:
        """Returns a requirements file, which pins each package and names its index."""
        arguments = [*_compile_for(python), "--constraints", "pins.txt", "--excludes", "without.txt"]
        if self.releases_only:
            arguments += ["--prerelease", "explicit"]
        inputs = {"in.txt": requirements, "pins.txt": pins, "without.txt": without}
        return self._run_for_a_cell(
            _unresolved(requirements), [*arguments, "--emit-index-annotation", "--no-annotate"], inputs
        )

    def _unhashed_wheels(self, python: str, name: str, version: str, origin: str) -> list[Package]:
        """A package's wheels for this Python, if any of them is listed without a hash."""
        # uv prints an address without its credentials.
        known = {_place_of(address): address for address in (settings.default_index(), *self.first_indexes)}
        try:
            files = index.list_files(name, known.get(_place_of(origin), origin))
        except UnavailableError:  # a folder of files, or an index that only uv can log in to
            return []
        fitting = [file for file in files if file.version == Version(version) and file.suits(python)]
        if all(file.sha256 for file in fitting):
            return []
        return [file.locked(name) for file in fitting]

    def install(
        self,
        packages: Sequence[Package],
        target: Path,
        python: Path,
        urls: Mapping[str, str],
        on_status: Callable[[str], None],
    ) -> None:
        """Install exactly these wheels. `urls` says where those lie that no index is to be asked for."""
        unhashed = {package.name for package in packages if not package.sha256}
        lines: dict[str, str] = {}
        for package in packages:
            # With == in place of ===, 2.7.1 would match 2.7.1+cu118 too.
            where = f" @ {urls[package.name]}" if package.name in urls else f"==={package.version}"
            lines.setdefault(package.name, package.name + where)
            if package.name not in unhashed:
                lines[package.name] += f" --hash=sha256:{package.sha256}"
        arguments = ["install", "--requirements", "in.txt", "--no-deps", "--link-mode", "hardlink"]
        arguments += ["--target", str(target), "--python", str(python)]
        arguments.append("--verify-hashes" if unhashed else "--require-hashes")
        inputs = {"in.txt": list(lines.values())}
        arguments += ["--python-platform", judged().uv_platform]
        self._install_whole("the wheels could not be installed", arguments, inputs, on_status, lambda: [target])

    def would_install(
        self, requirements: Sequence[str], constraints: Sequence[str], target: Path, python: str
    ) -> tuple[dict[str, str], list[str]]:
        """The versions that uv would add to a folder of installed packages, and the dependencies that have no wheel.

        Those are left out of the resolution, since only running their code would tell what they require.
        """
        from_source: list[str] = []
        while True:
            try:
                dry_run = self._change(["--dry-run"], requirements, constraints, from_source, target, python)
                return dict(_ADDED.findall(dry_run.stderr)), from_source
            except ConflictError as error:
                if not error.lacking_wheels or error.lacking_wheels[0] in from_source:
                    raise
                from_source.append(error.lacking_wheels[0])

    def would_add(
        self, requirements: Sequence[str], constraints: Sequence[str], target: Path, python: str
    ) -> tuple[dict[str, str], list[str]]:
        """The versions that uv would add to a folder of installed packages, and the packages that it got stuck at.

        To avoid a dependency that has no wheel, uv goes back to older releases of whatever requires it, however old.
        Only its log tells that.
        """
        log = self._change(["--dry-run", "--verbose"], requirements, constraints, [], target, python).stderr
        steps = _STEP.findall(log)
        stuck_at = []
        for (step, name), following in itertools.pairwise([*steps, ("", "")]):
            if step != "Selecting:" and following != ("Selecting:", name):
                stuck_at.append(name)
        return dict(_ADDED.findall(log)), list(dict.fromkeys(stuck_at))

    def unpack(
        self, requirements: Sequence[str], prefix: Path, python: str, on_status: Callable[[str], None], is_cached: bool
    ) -> None:
        """Lay exactly these wheels out under `prefix`, as they are to lie in that Python's environment."""
        arguments = ["install", "--requirements", "in.txt", "--no-deps", "--prefix", str(prefix), "--python", python]
        arguments += ["--link-mode", "copy"]  # through a link, an edit in the environment would reach our cache
        if not is_cached:
            arguments.append("--no-cache")
        sites = functools.partial(prefix.glob, "lib/*/*-packages")
        self._install_whole("the wheels could not be had", arguments, {"in.txt": requirements}, on_status, sites)

    def _install_whole(
        self,
        what: str,
        arguments: list[str],
        inputs: Mapping[str, Sequence[str]],
        on_status: Callable[[str], None],
        site_folders: Callable[[], Iterable[Path]],
    ) -> None:
        """A cluster may have purged some files from uv's cache. uv then installs the rest, and says nothing."""
        import uv

        self._start(what, arguments, inputs, _downloads_to(on_status))
        incomplete = with_missing_files(site_folders())
        if incomplete and is_offline():
            raise UnavailableError(f"{what}: the cache has lost files of {', '.join(incomplete)}", OFFLINE_FIX)
        if incomplete:
            clean = [uv.find_uv_bin(), "cache", "clean", "--cache-dir", str(cache_folder()), *incomplete]
            run_tool(clean, self._environment(), Path("/"))
            again = [f"--reinstall-package={name}" for name in incomplete]
            self._start(what, [*arguments, *again], inputs, _downloads_to(on_status))

    def add(self, requirements: Sequence[str], target: Path, python: str) -> None:
        self._change([], requirements, [], [], target, python)

    def add_beside(
        self, torch: str, requirements: Sequence[str], prefix: Path, python: str, overrules: bool
    ) -> dict[str, str]:
        """Installs into an environment that has this torch, which stays. Returns the versions that were added.

        With `overrules`, a package that requires another torch is installed all the same.
        """
        keeping = "--overrides" if overrules else "--constraints"
        arguments = ["install", "--requirements", "in.txt", keeping, "torch.txt", "--link-mode", "hardlink"]
        arguments += ["--prefix", str(prefix), "--python", python]
        # torch is asked for too, or a package that does not require it could replace what torch requires.
        inputs = {"in.txt": [*requirements, "torch"], "torch.txt": [f"torch=={torch}"]}
        return dict(_ADDED.findall(self._start(_unresolved(requirements), arguments, inputs).stderr))

    def _change(
        self,
        options: list[str],
        requirements: Sequence[str],
        constraints: Sequence[str],
        without: Sequence[str],
        target: Path,
        python: str,
    ) -> Finished:
        arguments = ["install", *options, "--requirements", "in.txt", "--constraints", "pins.txt"]
        arguments += ["--excludes", "without.txt", "--target", str(target), "--python", python]
        inputs = {"in.txt": requirements, "pins.txt": constraints, "without.txt": without}
        return self._start(_unresolved(requirements), arguments, inputs)

    def _environment(self) -> dict[str, str]:
        env = {name: value for name, value in settings.client_environment().items() if name not in _IGNORED_VARIABLES}
        if self.indexes:
            env = {name: value for name, value in env.items() if name not in _INDEX_VARIABLES}
            env["UV_DEFAULT_INDEX"] = self.indexes.default or settings.default_index()
            if self.indexes.extra:
                env["UV_INDEX"] = " ".join(self.indexes.extra)
            if self.indexes.links:
                env["UV_FIND_LINKS"] = ",".join(self.indexes.links)
        if self.first_indexes:  # in variables, since anyone can read a process's arguments
            env["UV_INDEX"] = " ".join([*self.first_indexes, *env.get("UV_INDEX", "").split()])
            env["UV_INDEX_STRATEGY"] = "unsafe-first-match"
        if self.links:
            links = [self.links.as_uri()]
            if env.get("UV_FIND_LINKS"):
                links.append(env["UV_FIND_LINKS"])
            env["UV_FIND_LINKS"] = ",".join(links)
        return env

    def _may_use_the_cache(self, requirements: Sequence[str]) -> bool:
        """uv's cache keeps addresses, with any token or signature in them."""
        addresses = re.findall(r" @ (\S+)", "\n".join(requirements))
        other_places = [*self.indexes.extra, *self.indexes.links] if self.indexes else []
        if self.indexes and self.indexes.default:
            addresses.append(self.indexes.default)
        if network() is Network.ON:
            return not (other_places or any(map(shows_a_secret, addresses)))
        # Those places' pages are kept too, and that has shown whether their links hold a secret.
        if private := next(filter(shows_a_secret, [*addresses, *other_places]), None):
            message = redact(f"{private} holds a secret, so what comes from there can't be kept in the cache")
            raise UsageError(message, "put the login into ~/.netrc")
        return True

    def _run_for_a_cell(
        self,
        what: str,
        arguments: list[str],
        inputs: Mapping[str, Sequence[str]],
        on_line: Callable[[str], None] = lambda _: None,
    ) -> str:
        """Runs uv for a cell's platform, which has the glibc of the base layer and not of this machine."""
        return self._start(what, [*arguments, "--python-platform", judged().uv_platform], inputs, on_line).stdout

    def _start(
        self,
        what: str,
        arguments: list[str],
        inputs: Mapping[str, Sequence[str]],
        on_line: Callable[[str], None] = lambda _: None,
    ) -> Finished:
        import uv

        options = ["--cache-dir", str(cache_folder()), "--no-python-downloads", "--color", "never"]
        options += ["--only-binary", ":all:"]
        if (self.indexes or settings.indexes()).only_links:
            options.append("--no-index")
        if is_offline():
            options.append("--offline")
        if "--no-cache" not in arguments and not self._may_use_the_cache(inputs.get("in.txt", [])):
            options.append("--no-cache")
        # An empty folder, so that no project's pyproject.toml is read.
        with tempfile.TemporaryDirectory() as folder:
            for name, lines in inputs.items():
                Path(folder, name).write_text("\n".join(lines))
            argv = [uv.find_uv_bin(), "pip", *arguments, *options]
            done = run_tool(argv, self._environment(), Path(folder), on_line)
            if done.returncode and "returned an invalid response" in done.stderr:
                place = argv.index("--python") + 1
                argv[place] = _without_start_up_files(argv[place], Path(folder))
                done = run_tool(argv, self._environment(), Path(folder), on_line)
        if done.returncode:
            raise error_from(done.stderr, what)
        return done


def _downloads_to(on_status: Callable[[str], None]) -> Callable[[str], None]:
    def on_line(line: str) -> None:
        if line.startswith("Download"):
            on_status(line.lower())

    return on_line


def versions_in(resolved: str) -> dict[str, str]:
    """Each package's version, in a requirements file from `Uv.choose_versions`."""
    return {name: version for name, version, _ in _BY_VERSION.findall(resolved)}


def _without_start_up_files(python: str, folder: Path) -> str:
    """uv refuses a Python that prints anything of its own, as a .pth file or a sitecustomize may make it do."""
    script = folder / "python"
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(python)} -S "$@"\n')
    script.chmod(0o755)
    return str(script)


def _compile_for(python: str) -> list[str]:
    return ["compile", "in.txt", "--python", sys.executable, "--python-version", python]


def _unresolved(requirements: Sequence[str]) -> str:
    names = [requirement.partition(" @ ")[0] for requirement in requirements[:4]]
    return f"{', '.join(names)} could not be resolved"


def _place_of(address: str) -> tuple[str, str]:
    parts = urlsplit(address)
    return parts.netloc.rpartition("@")[2], parts.path.rstrip("/")


def _wheels_of(package: dict[str, Any]) -> list[Package]:
    """Every wheel that fits, since uv chooses among them when it installs."""
    wheels = []
    for wheel in package.get("wheels") or [package["archive"]]:
        filename = unquote(urlsplit(wheel.get("url") or wheel["path"]).path.rpartition("/")[2])
        name, version, sha256 = package["name"], package["version"], wheel.get("hashes", {}).get("sha256", "")
        wheels.append(Package(name=name, version=version, file=filename, sha256=sha256, size=wheel.get("size")))
    return wheels


def placeholder(name: str, version: str, folder: Path, requires: Sequence[str] = ()) -> str:
    """A requirement on an empty wheel. It shows a resolution this version of a package, whatever the indexes hold."""
    stem = f"{name.replace('-', '_')}-{Version(version)}"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
    return f"{name} @ {wheel.as_uri()}"
