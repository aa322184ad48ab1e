"""Reaching Docker or Podman, and reading files out of their images."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knowngood.errors import UnavailableError
from knowngood.fetch import archives
from knowngood.process import raise_if_stopping
from knowngood.redaction import redact

if TYPE_CHECKING:
    from docker import DockerClient

_TIMEOUT = 600


def _sockets() -> list[str]:
    runtime = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    paths = (
        "/var/run/docker.sock",
        f"{runtime}/docker.sock",
        f"{runtime}/podman/podman.sock",
        "/run/podman/podman.sock",
    )
    return [f"unix://{path}" for path in paths if os.path.exists(path)]


def connect() -> "DockerClient":
    """The engine that DOCKER_HOST names, else the first of the usual sockets that answers."""
    import docker

    chosen = os.environ.get("DOCKER_HOST") or os.environ.get("CONTAINER_HOST")
    reason = "no Docker or Podman socket was found"
    addresses = [chosen] if chosen else _sockets()
    for address in addresses:
        try:
            client = docker.from_env(environment={**os.environ, "DOCKER_HOST": address}, timeout=_TIMEOUT)
            client.ping()
        except (docker.errors.DockerException, OSError) as error:
            # The SDK passes the errno on only as text.
            reason = f"{address} refuses this user" if "Permission" in str(error) else f"{address} does not answer"
        else:
            return client
    raise UnavailableError(
        f"no container engine: {reason}",
        "start Docker, or Podman's socket (systemctl --user start podman.socket), or set DOCKER_HOST",
    )


@contextlib.contextmanager
def engine_errors(what: str, fix: str = "check the container engine, then run again") -> Iterator[None]:
    import docker
    import requests
    import urllib3

    try:
        yield
    except (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise_if_stopping()
        raise UnavailableError(redact(f"{what}: {getattr(error, 'explanation', None) or error}"), fix) from None


def local_image(client: "DockerClient", name: str) -> Any:
    import docker

    try:
        return client.images.get(name)
    except docker.errors.ImageNotFound:
        return None


def repository_of(name: str) -> str:
    from docker.utils import parse_repository_tag

    return str(parse_repository_tag(name)[0])


def pull(client: "DockerClient", name: str, on_status: Callable[[str], None]) -> Any:
    if image := local_image(client, name):
        return image
    for event in client.api.pull(name, stream=True, decode=True):
        raise_if_stopping()
        if "error" in event:
            raise UnavailableError(f"image {name} could not be pulled: {event['error']}")
        on_status(f"{event.get('status', '').lower()} {event.get('progress', '').rpartition(']')[2].strip()}")
    return client.images.get(name)


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        raise_if_stopping()
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def copy_from_image(client: "DockerClient", image: Any, folder: str, target: Path, keep: Callable[[str], bool]) -> None:
    """Copy a folder's content out of an image, without running anything in it."""
    container = client.containers.create(image.id, ["none"], entrypoint=[], network_mode="none")
    try:
        # The trailing dot follows a link, as /usr/local/cuda is one.
        chunks, _ = container.get_archive(folder.rstrip("/") + "/.")
        with archives.open_tar_stream(io.BufferedReader(_ChunkStream(iter(chunks)), 1 << 20)) as stream:
            for member in stream:
                member.name = os.path.normpath(member.name).lstrip("/")
                if member.issym() and member.linkname.startswith("/"):
                    parent = os.path.dirname(os.path.join(folder, member.name))
                    member.linkname = os.path.relpath(member.linkname, parent)
                if keep(member.name):
                    archives.extract_member(stream, member, target)
    finally:
        container.remove(force=True)
