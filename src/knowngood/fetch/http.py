"""HTTP with the user's settings and bounded retries."""

import hashlib
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from knowngood import __version__
from knowngood.errors import UnavailableError
from knowngood.fetch import settings
from knowngood.process import raise_if_stopping
from knowngood.redaction import redact

TIMEOUT = 120
ATTEMPTS = 3
NETWORK_FIX = "check the network and your index, proxy and CA settings, then run again"


def session() -> requests.Session:
    client = requests.Session()
    retry = Retry(total=ATTEMPTS, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504), retry_after_max=60)
    for scheme in ("http://", "https://"):
        client.mount(scheme, HTTPAdapter(max_retries=retry))
    client.headers["User-Agent"] = f"knowngood/{__version__}"
    client.verify = settings.ca_bundle() or True
    client.proxies.update(settings.proxies())
    return client


def unreachable(what: str, error: Exception) -> UnavailableError:
    cause = getattr(error.args[0], "reason", error) if error.args else error
    return UnavailableError(redact(f"{what} could not be fetched: {cause}"), NETWORK_FIX)


def json_at(url: str) -> Any:
    """None where the server has no such file."""
    try:
        with session() as client, client.get(url, timeout=TIMEOUT) as reply:
            if reply.status_code == HTTPStatus.NOT_FOUND:
                return None
            reply.raise_for_status()
            return reply.json()
    except requests.RequestException as error:
        raise unreachable(url, error) from None


def page_at(url: str) -> tuple[bytes, str]:
    """With its address after redirects, from which its links start."""
    try:
        with session() as client, client.get(url, timeout=TIMEOUT) as reply:
            reply.raise_for_status()
            return reply.content, reply.url
    except requests.RequestException as error:
        raise unreachable(url, error) from None


def download(url: str, target: Path, sha256: str | None, on_bytes: Callable[[int], None] = lambda _: None) -> str:
    """Save a file and return its hash. One that arrives cut or corrupt is tried again."""
    problem = ""
    for _ in range(ATTEMPTS):
        digest, size = hashlib.sha256(), 0
        try:
            with session() as client, client.get(url, stream=True, timeout=TIMEOUT) as reply, target.open("wb") as out:
                reply.raise_for_status()
                for chunk in reply.iter_content(1 << 20):
                    raise_if_stopping()
                    digest.update(chunk)
                    size += out.write(chunk)
                    on_bytes(size)
        except requests.exceptions.ChunkedEncodingError:
            problem = "the download was cut short"
            continue
        except requests.RequestException as error:
            target.unlink(missing_ok=True)
            raise unreachable(target.name, error) from None
        if sha256 in (None, digest.hexdigest()):
            return digest.hexdigest()
        problem = f"its sha256 is {digest.hexdigest()[:16]}..., not the expected {sha256[:16]}..."
    target.unlink(missing_ok=True)
    raise UnavailableError(f"{target.name} could not be fetched in {ATTEMPTS} attempts: {problem}", NETWORK_FIX)
