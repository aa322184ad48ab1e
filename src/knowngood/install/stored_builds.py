"""The wheels that `install` has built, kept in the cache for any environment with the same torch and Python."""

import contextlib
import os
import sys
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from knowngood.environment.import_path import import_path_of
from knowngood.errors import FormatError
from knowngood.files import (
    cache_lock,
    cache_root,
    digest_of,
    file_sha256,
    parse_json_document,
    sampled_digest,
    write_atomically,
)
from knowngood.frozen import Frozen
from knowngood.install.toolchain import machines_cxx_runtime
from knowngood.messages import Interpreter
from knowngood.model import FORMAT
from knowngood.versions import ArchList

_RECORD = "wheel.json"
_OF_TORCH = ("version.py", "lib/libc10.so", "lib/libtorch_cpu.so", "lib/libtorch_cuda.so")


class WheelRecord(Frozen):
    format: int = FORMAT
    file: str
    sha256: str
    patch: str | None = None
    risks: Sequence[str] = ()  # the edits in it that may change results
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class BuiltWheel:
    path: Path
    record: WheelRecord
    is_reused: bool = False

    @property
    def metadata(self) -> str:
        with zipfile.ZipFile(self.path) as wheel:
            name = next(name for name in wheel.namelist() if name.count("/") == 1 and name.endswith("-info/METADATA"))
            return wheel.read(name).decode(errors="replace")


def abi_of(python: Interpreter) -> str:
    """A digest of all in an environment that a compiled wheel is tied to."""
    torch = sampled_digest(Path(python.torch_folder), _OF_TORCH) if python.torch_folder else None
    runtime = machines_cxx_runtime(python)
    return digest_of(import_path_of(python).suffixes[0], torch, runtime.level if runtime else sys.maxsize)


class StoredBuilds:
    def __init__(self, python: Interpreter, archs: ArchList) -> None:
        self._python, self._archs = python, archs

    def has_any(self, identity: str) -> bool:
        """For the environment as it is, with whichever settings."""
        return any(self._folder(identity, self._python).glob(f"*/{_RECORD}"))

    def _folder(self, identity: str, python: Interpreter) -> Path:
        return cache_root() / "installs/builds" / digest_of(identity, abi_of(python), str(self._archs))[:16]

    @contextlib.contextmanager
    def place_for(self, identity: str, python: Interpreter, settings: object) -> Iterator[Path]:
        """The folder of one build. Another `install` that wants the same waits, and then finds the wheel."""
        folder = self._folder(identity, python) / digest_of(settings)[:16]
        with cache_lock(f"build-{folder.parent.name}-{folder.name}"):
            folder.mkdir(parents=True, exist_ok=True)
            os.utime(folder.parent)  # for `cache prune --unused`
            yield folder


def stored_in(folder: Path) -> BuiltWheel | None:
    with contextlib.suppress(OSError, FormatError):
        record = parse_json_document(WheelRecord, (folder / _RECORD).read_bytes(), folder)
        if file_sha256(folder / record.file) == record.sha256:
            return BuiltWheel(folder / record.file, record, is_reused=True)
    return None


def store(wheel: Path, patch: str | None = None, risks: Sequence[str] = (), notes: Sequence[str] = ()) -> BuiltWheel:
    """The wheel lies in its build's folder already."""
    record = WheelRecord(file=wheel.name, sha256=file_sha256(wheel), patch=patch, risks=risks, notes=notes)
    write_atomically(wheel.with_name(_RECORD), record.model_dump_json())
    return BuiltWheel(wheel, record)


def forget(built: BuiltWheel) -> None:
    built.path.with_name(_RECORD).unlink(missing_ok=True)
