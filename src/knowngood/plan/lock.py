"""matrix.lock: the answers that planning got from the indexes, by profile.

An answer is stored under a question in plain text, such as `default compiler for cuda 12.6`. The wording of a question
is part of the file's format: a reworded one no longer finds its answer in existing locks.
"""

import functools
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml

from knowngood.errors import FormatError, NotLockedError, UnavailableError
from knowngood.files import digest_of, parse_document
from knowngood.frozen import Frozen
from knowngood.layers.spec import LayerSpec
from knowngood.model import FORMAT
from knowngood.own_files import write_own
from knowngood.platforms import HOST
from knowngood.progress import Progress
from knowngood.text import decode

Value = TypeVar("Value")
_HEADER = "# Written by knowngood. Commit it; `knowngood plan --update` refreshes it.\n"
USUAL_ORIGIN = ""  # the default repository, which needs no line in the lock
_NO_PROFILE = "(default)"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class IndexAccess(Enum):
    """When planning queries an index."""

    IF_UNLOCKED = auto()  # only for what the lock does not answer
    ALWAYS = auto()  # --update
    NEVER = auto()  # a missing answer raises NotLockedError


class LockFile(Frozen):
    format: int = FORMAT
    platform: str = "linux-x86_64"  # the first release wrote none, and knew no other
    profiles: dict[str, dict[str, Any]] = {}
    layers: dict[str, LayerSpec] = {}


class Lock:
    def __init__(self, path: Path, profile: str | None, access: IndexAccess, progress: Progress) -> None:
        self._path = path
        self._profile = profile or _NO_PROFILE
        self._access = access
        self._progress = progress
        self.may_ask = access is not IndexAccess.NEVER
        stored = _read(path)
        self._layers = dict(stored.layers)
        # A new profile starts from the other profiles' answers, so that it shares their layers. Later ones win:
        # the default profile over the others, and this profile over all.
        self._stored: dict[str, Any] = {}
        for name in sorted(stored.profiles, key=lambda name: (name == self._profile, name == _NO_PROFILE)):
            self._stored |= stored.profiles[name]
        self._answers: dict[str, Any] = {}  # to the questions that this process has put
        self._forgotten: set[str] = set()
        self._failures: dict[str, UnavailableError] = {}
        self.not_updated: list[UnavailableError] = []  # for each answer that `--update` had to keep, why

    def answer(self, question: str, find: Callable[[], Value], origin: str | None = None) -> Value:
        """Returns the locked answer, or else calls `find`, which must return plain data.

        Give `origin`, the address of a repository, if another repository could answer the same question differently.
        """
        if origin is not None:
            self._forget_if_from_elsewhere(question, origin)
        if question in self._failures:
            raise self._failures[question]
        if question not in self._answers:
            if self._is_locked(question):
                self._answers[question] = self._stored[question]
            else:
                self._answers[question] = self._find(question, find)
        return cast(Value, self._answers[question])

    def _is_locked(self, question: str) -> bool:
        return question in self._stored and self._access is not IndexAccess.ALWAYS

    def _forget_if_from_elsewhere(self, question: str, origin: str) -> None:
        """Drops a stored answer that came from another repository.

        The lock holds no addresses, so it keeps a digest of the origin. The first release kept none; its answers stay.
        """
        key = f"origin of {question}"
        digest = digest_of(origin)[:12]
        if self._stored.get(key, digest) != digest:
            self._stored.pop(question, None)
            self._forgotten.add(question)
        if origin != USUAL_ORIGIN or key in self._stored:
            self._answers[key] = digest

    def _find(self, question: str, find: Callable[[], Any]) -> Any:
        if not self.may_ask:
            raise NotLockedError(f"the lock has no {question}")
        self._progress.detail("plan", f"resolving {question}")
        try:
            return find()
        except UnavailableError as error:
            if question not in self._stored:
                self._failures[question] = error
                raise
            self._progress.note(f"kept the locked {question}: {error}")
            self.not_updated.append(error)
            return self._stored[question]

    def holds_layer(self, question: str) -> bool:
        """Whether `layer` would answer from the lock."""
        return self._is_locked(f"layer {question}")

    def layer(self, question: str, pin: Callable[[], LayerSpec], origin: str | None = None) -> LayerSpec:
        """Like `answer`, for a layer. The answer is the layer's name, and the lock describes each layer once."""

        def find() -> str:
            spec = pin()
            self._layers[spec.name] = spec
            if unhashed := [package.file for package in spec.packages if not package.sha256]:
                self._progress.note(f"the index lists no hash for {unhashed[0]}, so only its version is locked")
            return spec.name

        name = self.answer(f"layer {question}", find, origin)
        if name not in self._layers:
            raise FormatError(f"{self._path} names layer {name} and does not describe it", "run with --update")
        return self._layers[name]

    def save(self, whole_matrix: bool) -> None:
        """Writes this profile's answers. It drops unused ones only if the whole matrix was planned with no failure."""
        stored = _read(self._path)  # again, since another run may have written it meanwhile
        layers = {name: spec for name, spec in (stored.layers | self._layers).items() if spec.is_portable}
        earlier: dict[str, Any] = {}
        if self._failures or not whole_matrix:
            earlier = stored.profiles.get(self._profile, {})
        profiles = stored.profiles | {self._profile: self._answers_to_save(earlier, layers)}
        profiles = {name: answers for name, answers in sorted(profiles.items()) if answers}
        if profiles == stored.profiles:
            return
        document = {
            "format": FORMAT,
            "platform": HOST.name,
            "profiles": profiles,
            "layers": _describe_used_layers(profiles, layers),
        }
        document |= stored.model_extra or {}  # the keys that only a newer release knows
        text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=10_000)
        try:
            write_own(self._path, _HEADER + text)
        except OSError as error:
            self._progress.note(f"{self._path.name} could not be written ({error.strerror}), so versions may move")

    def _answers_to_save(self, earlier: dict[str, Any], portable_layers: dict[str, LayerSpec]) -> dict[str, Any]:
        kept = {question: answer for question, answer in earlier.items() if question not in self._forgotten}
        answers = {}
        for question, answer in sorted((kept | self._answers).items()):
            # A layer that fits only this machine must not get into a file that is committed.
            if not _is_layer(question) or answer in portable_layers:
                answers[question] = answer
        return answers


def _describe_used_layers(profiles: dict[str, dict[str, Any]], layers: dict[str, LayerSpec]) -> dict[str, Any]:
    used: set[str] = set()
    for answers in profiles.values():
        used |= {answer for question, answer in answers.items() if _is_layer(question)}
    return {name: layers[name].model_dump(exclude_defaults=True) for name in sorted(used) if name in layers}


def _is_layer(question: str) -> bool:
    return question.startswith("layer ")


def _read(path: Path) -> LockFile:
    if not path.exists():
        return LockFile(platform=HOST.name)
    return _parse(path.read_bytes(), path)


@functools.lru_cache(maxsize=4)  # a run reads its lock again for each save, and YAML is slow
def _parse(content: bytes, path: Path) -> LockFile:
    try:
        data = yaml.load(decode(content), _LOADER)
    except yaml.YAMLError as error:
        message = f"{path} is damaged: {' '.join(str(error).split())}"
        raise FormatError(message, "restore it, or delete it to resolve every version again") from None
    lock = parse_document(LockFile, data, path)
    if lock.platform != HOST.name:
        message = f"{path} holds packages for {lock.platform}, and cells here run on {HOST.name}"
        raise FormatError(
            message, "copy the config to another name, which gets a lock of its own, and pass that as --config"
        )
    return lock


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True
