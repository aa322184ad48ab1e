"""The one way to write, lock and hash files, and to read the JSON in them."""

import contextlib
import errno
import hashlib
import json
import os
import random
import shutil
import stat
import struct
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from knowngood import nodes, process, text
from knowngood.errors import FormatError, UnavailableError
from knowngood.message_json import Message, decode, encode
from knowngood.model import FORMAT

_SAMPLE_BYTES = 512 << 10
_LONGEST_PAUSE_ON_A_SERVER = 0.5  # seconds; each try is several requests to a server that the whole cluster uses
# Linux's constants for statx
_AT_FDCWD = -100
_STATX_BTIME = 0x800
Document = TypeVar("Document", bound=BaseModel)


def cache_root() -> Path:
    import platformdirs

    chosen = os.environ.get("KNOWNGOOD_CACHE")
    if chosen:
        return Path(chosen).expanduser().resolve()
    return platformdirs.user_cache_path("knowngood").resolve()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives the file to write. Readers see the old file or the new, and a hard link to the old stays as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    if isinstance(content, str):
        content = content.encode()
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextlib.contextmanager
def locked(path: Path, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Lock a path, and yield whether that worked. The kernel frees it when a process dies."""
    import fcntl  # Windows lacks it, and the commands that only read work there

    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    longest_pause = _LONGEST_PAUSE_ON_A_SERVER if nodes.is_shared(path) else 0
    # Polled, since a thread that sleeps in flock can't be told that the run has ended.
    while True:
        with contextlib.ExitStack() as stack:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                handle = stack.enter_context(path.open("a+"))  # NFS gives a shared lock only to a reader
                fcntl.flock(handle, mode | fcntl.LOCK_NB)
                # Its last holder may have removed the file, and a lock on a removed file keeps nobody out.
                if not os.path.samestat(os.fstat(handle.fileno()), path.stat()):
                    continue
                is_ours = stack.enter_context(nodes.claimed(path, shared))
            except FileNotFoundError:
                if path.parent.is_symlink() or path.is_symlink():
                    raise
                continue
            except BlockingIOError:
                is_ours = False
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                fix = "use another file system, or have this one mounted with locks; KNOWNGOOD_CACHE moves the cache"
                raise UnavailableError(f"the file system of {path.parent} has no locks", fix) from None
            if is_ours:
                yield True
                return
        if not wait:
            yield False
            return
        process.pause()
        time.sleep(random.uniform(0, longest_pause))  # by chance, or two nodes would give way to each other for ever


def cache_lock(name: str, shared: bool = False, wait: bool = True) -> contextlib.AbstractContextManager[bool]:
    """A lock that every run of this cache knows by its name."""
    return locked(cache_root() / "locks" / name, shared, wait)


def write_script(path: Path, script: str) -> None:
    write_atomically(path, script)
    path.chmod(0o755)


def remove_tree(path: Path) -> None:
    """Remove a file, link or folder, also where a build took away its own permissions."""
    if path.is_symlink() or path.is_file():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if not path.exists():
        return
    path.chmod(stat.S_IRWXU)
    for parent, folders, _ in os.walk(path):
        for name in folders:
            folder = Path(parent, name)
            if not folder.is_symlink():
                folder.chmod(stat.S_IRWXU)
    shutil.rmtree(path)


def walk_files(root: Path) -> Iterator[Path]:
    """Regular files under a folder, in a fixed order. Links are neither followed nor listed."""
    for parent, folders, names in os.walk(root):
        folders.sort()
        for name in sorted(names):
            path = Path(parent, name)
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG(path.lstat().st_mode):
                    yield path


def folder_identity(folder: Path) -> object:
    """A value that survives renaming the folder. It differs for a copy, and for a new folder that reuses the inode."""
    import ctypes

    # Python does not give the time of birth. It is at byte 80 of Linux's struct statx, if the mask at byte 0 says so.
    status = ctypes.create_string_buffer(256)
    statx = getattr(ctypes.CDLL(None), "statx", None)
    if statx and statx(_AT_FDCWD, os.fsencode(folder), 0, _STATX_BTIME, status) == 0:
        mask, seconds, nanoseconds = struct.unpack_from("=I76xqI", status)
        if mask & _STATX_BTIME:
            return folder.stat().st_ino, seconds, nanoseconds
    return folder.stat().st_ino, str(folder)


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def sampled_digest(root: Path, parts: Iterable[str]) -> str:
    """A digest of the files at and under these paths. To be fast, it reads only the two ends of a large file."""
    digest = hashlib.sha256()
    for part in parts:
        start = Path(os.path.realpath(root / part))
        paths = [start] if start.is_file() else walk_files(start)
        for path in paths:
            with contextlib.suppress(OSError), path.open("rb") as stream:
                size = path.stat().st_size
                digest.update(os.fsencode(f"{part} {path.relative_to(start)} {size}") + stream.read(_SAMPLE_BYTES))
                stream.seek(max(size - _SAMPLE_BYTES, stream.tell()))
                digest.update(stream.read())
    return digest.hexdigest()


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def require_known_format(data: Any, origin: object) -> None:
    number = data.get("format") if isinstance(data, dict) else None
    if not isinstance(number, int):
        raise FormatError(f"{origin} is not a file that knowngood wrote: it has no format number")
    if number > FORMAT:
        raise FormatError(
            f"{origin} has format {number}, and this knowngood reads up to {FORMAT}; the file was left untouched",
            "upgrade knowngood",
        )


def parse_document(model: type[Document], data: Any, origin: object) -> Document:
    require_known_format(data, origin)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise FormatError(f"{origin} is damaged, or holds something else: {where}: {first['msg']}") from None


def parse_json(content: bytes, origin: object) -> Any:
    try:
        return json.loads(text.decode(content))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{origin} is not valid JSON: {error}") from None


def parse_json_document(model: type[Document], content: bytes, origin: object) -> Document:
    return parse_document(model, parse_json(content, origin), origin)


def passes_a_link(path: Path) -> bool:
    return Path(os.path.realpath(path)) != path


def read_message(kind: type[Message], path: Path) -> Message | None:
    """Read a probe's message. A build can write there too, so a link or any other content gives None."""
    if passes_a_link(path) or not path.is_file():
        return None
    try:
        return decode(kind, json.loads(path.read_bytes()))
    except (ValueError, RecursionError):
        return None


def write_message(path: Path, message: object) -> None:
    write_atomically(path, json.dumps(encode(message)))
