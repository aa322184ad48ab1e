"""The servers' replies that --download-only keeps, and that --offline gives again."""

import io
import json
import re
from pathlib import Path

import requests
import urllib3
from requests.adapters import HTTPAdapter

from knowngood.addresses import without_login
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch.offline import OFFLINE_FIX
from knowngood.files import cache_root, digest_of, write_atomically
from knowngood.redaction import redact, shows_a_secret

_HEADERS = ("Content-Type", "Content-Range", "ETag", "Last-Modified", "Date")
_LINK = re.compile(r"""(?:href=|"url": ?)["']([^"'#]*[?@][^"'#]*)""")  # with a query or a login


def _path_of(request: requests.PreparedRequest) -> Path:
    key = digest_of(without_login(request.url or ""), request.headers.get("Range"))
    return cache_root() / "downloads/replies" / key[:32]


def keep(request: requests.PreparedRequest, reply: requests.Response, body: bytes) -> None:
    """`reply` is the last one, after any redirects."""
    headers = {name: reply.headers[name] for name in _HEADERS if name in reply.headers}
    is_a_page = re.search("html|json", headers.get("Content-Type", ""))
    if reply.ok and is_a_page and any(map(shows_a_secret, _LINK.findall(body.decode(errors="replace")))):
        message = redact(f"the links at {request.url} hold a secret, and the cache keeps none")
        raise UsageError(message, "fetch those packages with `pip download`, and name their folder with --find-links")
    # A page's links start from where it was found. A file's redirect often ends at a signed address.
    moved_to = None
    if reply.history and is_a_page and not shows_a_secret(reply.url):
        moved_to = reply.url
    content = body if reply.ok else b""
    write_atomically(_path_of(request), json.dumps([reply.status_code, headers, moved_to]).encode() + b"\n" + content)


def kept(request: requests.PreparedRequest) -> requests.Response:
    path = _path_of(request)
    if not path.is_file():
        raise UnavailableError(redact(f"with --offline, {request.url} can't be had"), OFFLINE_FIX)
    first_line, _, body = path.read_bytes().partition(b"\n")
    status, headers, moved_to = json.loads(first_line)
    headers["Content-Length"] = str(len(body))
    raw = urllib3.HTTPResponse(io.BytesIO(body), headers, status, preload_content=False)
    reply = HTTPAdapter().build_response(request, raw)
    reply.url = moved_to or reply.url
    return reply
