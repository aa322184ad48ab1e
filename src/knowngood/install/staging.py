"""Wheels laid out as they will lie in the environment, in the work folder beside it."""

import base64
import csv
import functools
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from knowngood.errors import UnavailableError
from knowngood.fetch import http
from knowngood.fetch.uv import Uv
from knowngood.install.outcome import wrong_hash
from knowngood.messages import Interpreter
from knowngood.progress import Progress
from knowngood.redaction import shows_a_secret
from knowngood.resolve.plan import Origin, OriginKind, PlannedPackage

_OF_THE_INSTALLER = ("direct_url.json", "uv_cache.json")


@dataclass(frozen=True)
class Editable:
    """What an editable package puts into its checkout, and how the environment finds that."""

    checkout: Path
    copy: Path  # ours, which stands in for the checkout during the proof
    files: Mapping[str, Path]  # built files, by their paths from either of those
    pointers: Sequence[str]  # the staged files that name the checkout
    older: Mapping[str, Path]  # the libraries that lie there already, and that Python may take


@dataclass(frozen=True, eq=False)
class StagedPackage:
    name: str
    info: Path  # its .dist-info folder
    editable: Editable | None = None

    @property
    def files(self) -> dict[str, Path]:
        """By their paths from the folder of packages, which for a script lead out of it."""
        site = self.info.parent
        return {row[0]: Path(os.path.normpath(site / row[0])) for row in self._rows()}

    def _rows(self) -> list[list[str]]:
        return [row for row in csv.reader((self.info / "RECORD").read_text().splitlines()) if row]

    def write_info(self, name: str, content: str | None) -> None:
        """Adds a file to its metadata, or with None removes one."""
        recorded = f"{self.info.name}/{name}"
        rows = [row for row in self._rows() if row[0] != recorded]
        (self.info / name).unlink(missing_ok=True)
        if content is not None:
            data = content.encode(errors="surrogateescape")
            (self.info / name).write_bytes(data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            rows.append([recorded, f"sha256={digest}", str(len(data))])
        with (self.info / "RECORD").open("w", newline="") as record:
            csv.writer(record, lineterminator="\n").writerows(rows)

    def record_origin(self, origin: Origin) -> None:
        """As pip would, had it installed the package from there. Our own cache is no origin."""
        for name in _OF_THE_INSTALLER:
            self.write_info(name, None)
        if direct_url := _direct_url(origin):
            self.write_info("direct_url.json", json.dumps(direct_url))


def _direct_url(origin: Origin) -> dict[str, object] | None:
    if origin.kind is OriginKind.FOLDER:
        return {"url": Path(origin.address).as_uri(), "dir_info": {"editable": True} if origin.is_editable else {}}
    if origin.kind is OriginKind.FILE:
        address = origin.address
        if shows_a_secret(address):  # only that it came from no index is recorded
            address = f"https://hidden.invalid/{address.partition('?')[0].rpartition('/')[2]}"
        return {"url": address, "archive_info": {}}
    if origin.kind is OriginKind.REPOSITORY:
        address, _, subdirectory = origin.address.removeprefix("git+").partition("#subdirectory=")
        url, _, commit = address.rpartition("@")
        recorded: dict[str, object] = {"url": url, "vcs_info": {"vcs": "git", "commit_id": commit}}
        if subdirectory:
            recorded["subdirectory"] = subdirectory
        return recorded
    return None


class Staging:
    def __init__(self, folder: Path, python: Interpreter, uv: Uv, progress: Progress) -> None:
        self._folder, self._python, self._uv, self._progress = folder, python, uv, progress
        self._staged: dict[tuple[object, ...], StagedPackage] = {}
        self._batches = 0

    def wheels(self, packages: Sequence[PlannedPackage], hashes: Mapping[str, Sequence[str]]) -> list[StagedPackage]:
        """Downloads those that an earlier plan has not."""
        missing = [package for package in packages if _key(package) not in self._staged]
        if missing:
            task = missing[0].name if len(missing) == 1 else f"{len(missing)} wheels"
            size = sum(package.wheel.size or 0 for package in missing if package.wheel)
            self._progress.update(task, f"downloading ({size >> 20} MB or more)" if size >> 20 else "downloading")
            staged = self._unpack([_line_for(package, hashes.get(package.name, ())) for package in missing], task)
            for package in missing:
                self._staged[_key(package)] = staged[package.name]
            self._progress.finish(task, "downloaded")
        return [self._staged[_key(package)] for package in packages]

    def built(self, name: str, wheel: Path) -> StagedPackage:
        return self._unpack([f"{name} @ {wheel.as_uri()}"], name, is_cached=False)[name]

    def _unpack(self, requirements: Sequence[str], task: str, is_cached: bool = True) -> dict[str, StagedPackage]:
        self._batches += 1
        prefix = self._folder / str(self._batches)
        python = self._python.executable
        try:
            self._uv.unpack(requirements, prefix, python, functools.partial(self._progress.advance, task), is_cached)
        except UnavailableError as error:
            if mismatch := re.search(r"Hash mismatch for `([\w.-]+)", error.message):
                raise wrong_hash(mismatch[1]) from None
            raise
        staged = {}
        for info in prefix.glob("lib/*/*-packages/*.dist-info"):
            name = canonicalize_name(info.stem.partition("-")[0])
            staged[str(name)] = StagedPackage(name, info)
        return staged


def _key(package: PlannedPackage) -> tuple[object, ...]:
    return package.name, package.version, package.wheel


def _line_for(package: PlannedPackage, hashes: Sequence[str]) -> str:
    line = f"{package.name}==={package.version}"  # with ==, 2.7.1 would match 2.7.1+cu118 too
    if package.wheel:
        line = f"{package.name} @ {http.with_login(package.wheel.url).partition('#')[0]}"
        if package.wheel.sha256 and not hashes:
            hashes = [package.wheel.sha256]
    elif package.origin.kind is OriginKind.FILE:
        line = package.requirement
    return " ".join([line, *(f"--hash=sha256:{digest}" for digest in hashes)])
