"""Reading a published wheel's metadata and libraries, by range requests where its server takes them.

A part is cached only after it was checked, and under a key that changes when the wheel does.
"""

import contextlib
import hashlib
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from email.parser import BytesHeaderParser
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from knowngood.binary import fatbin
from knowngood.binary.archs import archs_of_package
from knowngood.binary.elf import LIBRARY_NAME, Elf, is_for_this_processor
from knowngood.binary.outline import outline_of
from knowngood.binary.plug_ins import plug_ins_of
from knowngood.errors import BinaryError, UnavailableError
from knowngood.fetch import archives
from knowngood.fetch.index import IndexFile
from knowngood.fetch.places import local_path
from knowngood.files import cache_root, digest_of, file_sha256, write_atomically

MAX_TEXT_BYTES = 16 << 20  # for METADATA, WHEEL and version.py
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA$")
_TEXT_FILES = re.compile(r"[^/]+(\.dist-info/(METADATA|WHEEL)|/version\.py)$")
_OUTLINE = "outline-2"  # raise the number when the folder's contents change
_ARCHS = "archs.json"
_PLUG_INS = "plug-ins.json"


def metadata_of(file: IndexFile) -> str:
    """The wheel's METADATA. Raises BinaryError where it has none for its name and version."""
    return _metadata(file).decode(errors="replace")


def _metadata(file: IndexFile) -> bytes:
    has_metadata_file = file.has_metadata and not local_path(file.url)
    if has_metadata_file and not file.sha256:
        # To read this file again costs no more than to ask whether the wheel has changed.
        if metadata := _read_metadata_file(file):
            return metadata
        has_metadata_file = False

    key = _cache_key(file)
    if key and _cached(key, "metadata").is_file():
        return _cached(key, "metadata").read_bytes()
    metadata = _read_metadata_file(file) if has_metadata_file else None
    if not metadata:
        with _opened(file, key) as wheel:
            metadata = _read_own_metadata(wheel, file)
    if key:
        write_atomically(_cached(key, "metadata"), metadata)
    return metadata


def _read_metadata_file(file: IndexFile) -> bytes | None:
    """The .metadata file beside a wheel. None if it can't be had, or is something else, such as a login page."""
    from knowngood.fetch import http

    address = urlsplit(http.with_login(file.url))
    url = address._replace(path=f"{address.path}.metadata").geturl()
    try:
        with http.get(url, file.filename) as reply:
            metadata = http.read_body(reply, file.filename, MAX_TEXT_BYTES)
    except UnavailableError:
        return None
    if file.metadata_sha256 and hashlib.sha256(metadata).hexdigest() != file.metadata_sha256:
        return None
    version = _declared_version(metadata, file)
    # Projects such as flash-attn add their label (+cu12torch2.8) only to the file's name.
    if version not in (file.version, Version(file.version.public)):
        return None
    return metadata


def _read_own_metadata(wheel: zipfile.ZipFile, file: IndexFile) -> bytes:
    for member in wheel.infolist():
        if _METADATA.match(member.filename):
            _require_small(member, file)
            with archives.open_member(wheel, member) as stream:
                metadata = stream.read(MAX_TEXT_BYTES)  # with no size, zipfile would unpack past the declared one
            version = _declared_version(metadata, file)
            if version and version.public == file.version.public:
                return metadata
    raise BinaryError(f"{file.filename} has no METADATA for this name and version")


def _declared_version(metadata: bytes, file: IndexFile) -> Version | None:
    """None unless this is metadata of the wheel's own project."""
    headers = BytesHeaderParser().parsebytes(metadata)
    project = parse_wheel_filename(file.filename)[0]
    if canonicalize_name(str(headers.get("Name", "")).strip()) != project:
        return None
    try:
        return Version(str(headers.get("Version", "")))
    except InvalidVersion:
        return None


def _require_small(member: zipfile.ZipInfo, file: IndexFile) -> None:
    if member.file_size > MAX_TEXT_BYTES:
        raise BinaryError(f"{file.filename} holds a {member.filename} of more than {MAX_TEXT_BYTES >> 20} MiB")


def outline_folder(file: IndexFile, announce: Callable[[int], None]) -> Path:
    """The wheel as if it were unpacked, with each library reduced to how it links.

    `announce` gets the number of bytes that must be read for it, and is not called for a cached folder.
    """
    key = _cache_key(file)
    if key and _cached(key, _OUTLINE).is_dir():
        return _cached(key, _OUTLINE)
    with _opened(file, key) as wheel:
        folder = _cached(key or _key_from_members(wheel, file), _OUTLINE)
        if not folder.is_dir():
            _read_own_metadata(wheel, file)
            with _scratch_folder() as scratch:
                _write_outline(scratch / "outline", wheel, file, announce)
                with contextlib.suppress(OSError):  # another run was first
                    (scratch / "outline").rename(folder)
    if key:
        _cached(key, "whl").unlink(missing_ok=True)
    return folder


def _write_outline(folder: Path, wheel: zipfile.ZipFile, file: IndexFile, announce: Callable[[int], None]) -> None:
    members = []
    library_names = []
    for member in wheel.infolist():
        if LIBRARY_NAME.search(member.filename):
            members.append(member)
            library_names.append(Path(member.filename).name)
        elif _TEXT_FILES.match(member.filename):
            _require_small(member, file)
            members.append(member)
    announce(sum(member.compress_size for member in members))

    device_code = []
    plug_ins = {}
    # Each library is reduced before the next is unpacked, so the disk holds only one of them whole.
    for path in archives.unpack_members(wheel, members, Path(file.filename), folder):
        if not LIBRARY_NAME.search(path.name):
            continue
        if not is_for_this_processor(path):
            path.unlink()
            continue
        elf = Elf(path)
        device_code.append((path.name, fatbin.kernel_targets(elf)))
        plug_ins[path.name] = plug_ins_of(elf, library_names)
        path.write_bytes(outline_of(path))
    write_atomically(folder / _ARCHS, json.dumps(archs_of_package(device_code)))
    write_atomically(folder / _PLUG_INS, json.dumps(plug_ins))


def plug_ins_in(outline: Path) -> dict[str, list[str]]:
    """For each binary, the wheel's libraries that it opens by name."""
    return dict(json.loads((outline / _PLUG_INS).read_text()))


def archs_in(outline: Path) -> list[str]:
    return list(json.loads((outline / _ARCHS).read_text()))


def _cache_folder() -> Path:
    return cache_root() / "downloads/wheels"


def _cached(key: str, part: str) -> Path:
    return _cache_folder() / f"{key[:32]}.{part}"


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    """On the cache's own disk, so that a finished part moves in by one rename."""
    _cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_cache_folder(), prefix=".partial-") as folder:
        yield Path(folder)


def _cache_key(file: IndexFile) -> str | None:
    """A digest that changes whenever the wheel does. None where neither the index nor the server tells."""
    path = local_path(file.url)
    if path:
        with _reading(file):
            status = path.stat()
        return digest_of(file.url, file.sha256, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if file.sha256:
        # A part can't be checked against the whole wheel's hash, so one server's parts never stand for another's.
        # The query is left out, since a signed address gets a new one each time.
        return digest_of(file.url.partition("?")[0], file.filename, file.sha256)

    from knowngood.fetch import http, remote_zip

    with _reading(file), http.session() as client:
        revision = remote_zip.describe(client, file.url, file.filename).revision
    return digest_of(file.url, file.filename, revision) if revision else None


def _key_from_members(wheel: zipfile.ZipFile, file: IndexFile) -> str:
    members = [(member.filename, member.file_size, member.CRC) for member in wheel.infolist()]
    return digest_of(file.url, file.filename, members)


@contextlib.contextmanager
def _reading(file: IndexFile) -> Iterator[None]:
    """Turns the errors of the network and of zipfile into ours."""
    import remotezip
    import requests
    import urllib3

    from knowngood.fetch import http

    try:
        yield
    except (requests.RequestException, remotezip.RemoteZipError, urllib3.exceptions.HTTPError) as error:
        raise http.unreachable(file.filename, error) from None
    except FileNotFoundError as error:
        raise UnavailableError(f"{file.filename} could not be read: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise BinaryError(f"{file.filename} is truncated or is no wheel: {error}") from None
    except archives.UnsafeArchiveError as error:
        raise BinaryError(error.message) from None


@contextlib.contextmanager
def _opened(file: IndexFile, key: str | None) -> Iterator[zipfile.ZipFile]:
    with _reading(file), contextlib.ExitStack() as stack:
        yield stack.enter_context(_open(file, key, stack))


def _open(file: IndexFile, key: str | None, stack: contextlib.ExitStack) -> zipfile.ZipFile:
    from knowngood.fetch import http, remote_zip

    path = local_path(file.url)
    if path:
        if file.sha256 and file_sha256(path) != file.sha256:
            raise BinaryError(f"{file.filename} does not have the sha256 that is listed for it")
        return zipfile.ZipFile(path)
    if key and _cached(key, "whl").is_file():
        return zipfile.ZipFile(_cached(key, "whl"))

    client = stack.enter_context(http.session())
    size = remote_zip.describe(client, file.url, file.filename).size
    if size is None:
        return zipfile.ZipFile(_download(file, key, stack.enter_context(_scratch_folder())))
    if file.size not in (None, size):
        message = f"{file.filename} has {size:,} bytes on its server, and the index lists {file.size:,}"
        raise UnavailableError(message, http.NETWORK_FIX)
    return remote_zip.open_zip(client, file.url, file.filename, size)


def _download(file: IndexFile, key: str | None, scratch: Path) -> Path:
    """For a server that takes no ranges. The wheel is cached until its outline has been made."""
    from knowngood.fetch import http

    path = scratch / file.filename
    http.download(file.url, path, file.sha256, limit=file.size or http.MAX_FILE_BYTES)
    with zipfile.ZipFile(path) as wheel:
        _read_own_metadata(wheel, file)
    return path.replace(_cached(key, "whl")) if key else path
