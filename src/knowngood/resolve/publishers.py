"""Wheels at a publisher's own place, or at a third party's. A label only says which of them are worth reading."""

import queue
import threading
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from knowngood.data.wheel_sources import WheelSource
from knowngood.diagnose.hosts import Host
from knowngood.diagnose.torch_symbols import uses_cxx11_abi
from knowngood.errors import KnowngoodError
from knowngood.fetch import http, index, remote_zip
from knowngood.fetch.index import IndexFile
from knowngood.fetch.places import files_at
from knowngood.progress import Progress
from knowngood.resolve.publisher_names import filled
from knowngood.resolve.releases import Releases
from knowngood.resolve.wheel_fit import Fit, JudgedWheel, label_allows

_SECONDS_TO_ANSWER = 20  # a firewall may swallow a request, and a build is waiting
_MOST_RELEASES_GUESSED = 4
_MOST_WHEELS_READ = 4


class OtherPlaces:
    """For one torch and one Python."""

    def __init__(self, host: Host, python: str, progress: Progress) -> None:
        self._host, self._python, self._progress = host, python, progress
        self._down: set[str] = set()

    def labelled(self, source: WheelSource, releases: Releases, allowed: SpecifierSet) -> list[IndexFile]:
        """The wheels whose names say that they fit, newest first."""
        torch, cuda = self._host.torch, self._host.cuda
        if not (torch and cuda) or source.name in self._down:
            return []
        files = [file for file in self._listed_in_time(source, releases, allowed) if file.pythons and not file.yanked]
        versions = set(allowed.filter({file.version for file in files}))
        fitting = []
        for file in files:
            is_for_this_torch = label_allows(file.version.local or "", torch, cuda)
            if file.version in versions and is_for_this_torch and releases.suits_the_machine(file):
                fitting.append(file)
        return sorted(fitting, key=lambda file: file.version, reverse=True)

    def newest_fitting(self, source: WheelSource, releases: Releases, files: Sequence[IndexFile]) -> JudgedWheel | None:
        for file in files[:_MOST_WHEELS_READ]:
            try:
                wheel = releases.judge.judge(file, self._host)
            except KnowngoodError as error:
                self._pass_over(source, error.message)
                return None
            if wheel.fit is Fit.FITS and wheel.archs:
                return wheel
            why = wheel.objection or "its symbols are not those of this torch"
            if wheel.fit is Fit.FITS:
                why = "it holds no GPU code"
            self._progress.note(f"{file.filename} of {source.name} is passed over: {why}")
        return None

    def _pass_over(self, source: WheelSource, reason: str) -> None:
        self._down.add(source.name)
        self._progress.note(f"{source.name} is down, and is passed over: {reason}")

    def _listed_in_time(self, source: WheelSource, releases: Releases, allowed: SpecifierSet) -> list[IndexFile]:
        answers: queue.SimpleQueue[list[IndexFile] | Exception] = queue.SimpleQueue()

        def ask() -> None:
            try:
                answers.put(self._listed(source, releases, allowed))
            except Exception as error:
                answers.put(error)

        threading.Thread(target=ask, daemon=True).start()
        try:
            answer = answers.get(timeout=_SECONDS_TO_ANSWER)
        except queue.Empty:
            answer = TimeoutError(f"it did not answer within {_SECONDS_TO_ANSWER} s")
        if isinstance(answer, KnowngoodError | OSError):
            self._pass_over(source, str(answer))
            return []
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _listed(self, source: WheelSource, releases: Releases, allowed: SpecifierSet) -> list[IndexFile]:
        files: list[IndexFile] = []
        for template in source.addresses:
            if source.kind == "file":
                files += self._guessed(template, releases, allowed)
            elif source.kind == "index":
                files += index.list_files_if_present(releases.name, self._filled(template))
            else:
                files += _files_if_present(self._filled(template), releases.name)
        return files

    def _guessed(self, template: str, releases: Releases, allowed: SpecifierSet) -> list[IndexFile]:
        """Such a place has no list, so the index tells which releases there are."""
        on_the_index = {file.version for file in releases.candidates.files if not file.yanked}
        files = []
        for version in sorted(allowed.filter(on_the_index), reverse=True)[:_MOST_RELEASES_GUESSED]:
            address = self._filled(template, version.public)
            if _exists(address) and (file := wheel_at(address)):
                files.append(file)
        return files

    def _filled(self, template: str, version: str = "") -> str:
        torch, cuda = self._host.torch, self._host.cuda
        assert torch and cuda
        return filled(template, version, torch, cuda, self._has_cxx11_abi(), self._python)

    def _has_cxx11_abi(self) -> bool:
        observed = self._host.context.torch_has_cxx11_abi
        if observed is None and self._host.torch:  # that torch is not installed yet
            return bool(uses_cxx11_abi(self._host.torch))
        return bool(observed)


def wheel_at(address: str, sha256: str | None = None) -> IndexFile | None:
    """None if the address does not end in a wheel's name."""
    filename = unquote(urlsplit(address).path).rpartition("/")[2]
    try:
        version = parse_wheel_filename(filename)[1]
    except InvalidWheelFilename:
        return None
    return IndexFile(filename, version, http.set_login_aside(address, address), sha256, None, False, address)


def _exists(address: str) -> bool:
    try:
        with http.session() as client:
            remote_zip.describe(client, address, address)
    except http.NotFoundError:
        return False
    return True


def _files_if_present(address: str, project: str) -> list[IndexFile]:
    """A bucket answers 403 for a page that it lacks."""
    try:
        return files_at(address, project)
    except http.NotFoundError:
        return []
    except index.ForbiddenError as refusal:
        if refusal.may_be_absent:
            return []
        raise
