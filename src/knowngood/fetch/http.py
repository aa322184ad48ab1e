"""HTTP with the user's settings and logins. Retries are bounded, and so is the size of what is read."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry
from requests.auth import HTTPBasicAuth

from knowngood import __version__
from knowngood.errors import UnavailableError
from knowngood.fetch import kept_replies, settings
from knowngood.fetch.offline import Network, network
from knowngood.fetch.refusals import REFUSALS, ForbiddenError
from knowngood.process import raise_if_stopping
from knowngood.redaction import redact

TIMEOUT = 120
ATTEMPTS = 3
NETWORK_FIX = "check the network and your index, proxy and CA settings, then run again"
MAX_PAGE_BYTES = 64 << 20
MAX_FILE_BYTES = 16 << 30
_CHUNK_BYTES = 1 << 20
_DEFAULT_PORTS = {"http": 80, "https": 443}

# The login (USER:PASSWORD) for each address that an index has listed. It is kept here, and not in the address, so that
# addresses can be printed and stored.
_logins: dict[str, str] = {}


class NotFoundError(UnavailableError):
    """The server answered 404."""


def _split_login(url: str) -> tuple[str, str]:
    """The address's login, and the address without it."""
    parts = urlsplit(url)
    login, at_sign, host = parts.netloc.rpartition("@")
    if not at_sign:
        return "", url
    return login, parts._replace(netloc=host).geturl()


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)


def set_login_aside(link: str, index: str) -> str:
    """The link without a login. `with_login` gives back its own, or the index's if scheme, host and port are equal."""
    login, address = _split_login(link)
    if not login and _origin(address) == _origin(index):
        login, _ = _split_login(index)
    if login:
        _logins[address] = login
    return address


def with_login(url: str) -> str:
    """An address to make a request with. Never print or store it."""
    login = _logins.get(url)
    if not login:
        return url
    parts = urlsplit(url)
    return parts._replace(netloc=f"{login}@{parts.netloc}").geturl()


class _Adapter(HTTPAdapter):
    def add_headers(self, request: requests.PreparedRequest, **_: Any) -> None:
        """Sends an address's login as pip does. requests skips a token with no password, and prefers ~/.netrc.

        On a redirect to another host or port, requests drops this header by itself.
        """
        login, _address = _split_login(request.url or "")
        if login:
            user, _colon, password = login.partition(":")
            HTTPBasicAuth(unquote_to_bytes(user), unquote_to_bytes(password))(request)


class _Session(requests.Session):
    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        follows_a_redirect = not options.get("allow_redirects", True)
        if network() is Network.ON or follows_a_redirect:
            return super().send(request, **options)
        if network() is Network.DOWNLOAD_ONLY:
            reply = super().send(request, **options)
            # A large file is a source or a wheel, which has a place of its own in the cache.
            if int(reply.headers.get("Content-Length", 0)) > MAX_PAGE_BYTES:
                return reply
            with reply:
                kept_replies.keep(request, reply, read_body(reply, str(request.url)))
        return kept_replies.kept(request)


def _drop_redirect_body(reply: requests.Response, **_: Any) -> None:
    """requests would read all of it into memory."""
    if reply.is_redirect:
        reply.close()


def session() -> requests.Session:
    client = _Session()
    retry = Retry(total=ATTEMPTS, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504), retry_after_max=60)
    for scheme in ("http://", "https://"):
        client.mount(scheme, _Adapter(max_retries=retry))
    client.hooks["response"].append(_drop_redirect_body)
    client.headers["User-Agent"] = f"knowngood/{__version__}"
    client.verify = settings.ca_bundle() or True
    client.proxies.update(settings.proxies())
    return client


def unreachable(what: str, error: Exception) -> UnavailableError:
    cause = error
    if error.args:  # requests wraps urllib3's error, whose `reason` is the readable part
        cause = getattr(error.args[0], "reason", error)
    return UnavailableError(redact(f"{what} could not be fetched: {cause}"), NETWORK_FIX)


def require_success(reply: requests.Response, what: str, server: str = "the index") -> None:
    if reply.status_code in REFUSALS:
        raise ForbiddenError(what, reply.status_code, server)
    if reply.status_code == HTTPStatus.NOT_FOUND:
        raise NotFoundError(redact(f"{what} could not be fetched: {server} answered 404 Not Found"), NETWORK_FIX)
    reply.raise_for_status()


@contextlib.contextmanager
def get(
    url: str, what: str, headers: Mapping[str, str] | None = None, server: str = "the index"
) -> Iterator[requests.Response]:
    """A successful reply whose body is still unread. `what` and `server` are for messages."""
    try:
        with session() as client, client.get(with_login(url), headers=headers, stream=True, timeout=TIMEOUT) as reply:
            require_success(reply, what, server)
            yield reply
    except requests.RequestException as error:
        raise unreachable(what, error) from None


def _chunks(reply: requests.Response, what: str, limit: int) -> Iterator[bytes]:
    """The limit counts bytes after decompression."""
    size = 0
    for chunk in reply.iter_content(_CHUNK_BYTES):
        raise_if_stopping()
        size += len(chunk)
        if size > limit:
            message = redact(f"{what} could not be fetched: it has more than {limit:,} bytes")
            raise UnavailableError(message, "check the address, and what the server has there")
        yield chunk


def read_body(reply: requests.Response, what: str, limit: int = MAX_PAGE_BYTES) -> bytes:
    return b"".join(_chunks(reply, what, limit))


def json_at(url: str) -> Any:
    """None where the server has no such file."""
    try:
        with get(url, url, server="the server") as reply:
            return json.loads(read_body(reply, url))
    except NotFoundError:
        return None
    except ValueError as error:
        raise unreachable(url, error) from None


def page_at(url: str) -> tuple[bytes, str]:
    """A page's content, and its address after redirects, which its relative links start from."""
    with get(url, url) as reply:
        return read_body(reply, url), reply.url


def download(
    url: str,
    target: Path,
    sha256: str | None,
    on_bytes: Callable[[int], None] = lambda _: None,
    *,
    limit: int = MAX_FILE_BYTES,
    server: str = "the index",
) -> str:
    """Save a file and return its hash. A download that arrives cut or corrupt is tried again."""
    problem = ""
    try:
        for _ in range(ATTEMPTS):
            with get(url, target.name, server=server) as reply:
                try:
                    digest = _save(_chunks(reply, target.name, limit), target, on_bytes)
                except requests.exceptions.ChunkedEncodingError:
                    problem = "the download was cut short"
                    continue
            if sha256 is None or digest == sha256:
                return digest
            problem = f"its sha256 is {digest[:16]}..., not the expected {sha256[:16]}..."
        raise UnavailableError(f"{target.name} could not be fetched in {ATTEMPTS} attempts: {problem}", NETWORK_FIX)
    except UnavailableError:
        target.unlink(missing_ok=True)
        raise


def _save(chunks: Iterator[bytes], target: Path, on_bytes: Callable[[int], None]) -> str:
    digest = hashlib.sha256()
    with target.open("wb") as stream:
        for chunk in chunks:
            digest.update(chunk)
            stream.write(chunk)
            on_bytes(stream.tell())
    return digest.hexdigest()
