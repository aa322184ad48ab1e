"""Cells in containers, through Docker's or Podman's socket."""

import contextlib
import functools
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from knowngood import process
from knowngood.engines import terminal
from knowngood.engines.base_image import image_names, write_root
from knowngood.engines.protocol import MAX_LOG_BYTES, Command, EngineName, Exit, Mount
from knowngood.errors import UnavailableError
from knowngood.fetch import containers
from knowngood.files import cache_root, digest_of

if TYPE_CHECKING:
    from docker import DockerClient

_RUN_LABEL = "knowngood.run"
_CACHE_LABEL = "knowngood.cache"
_STOPPED_FROM_OUTSIDE = (137, 143, 255)  # SIGKILL, SIGTERM, and the engine going down
_CDI_GPUS = "nvidia.com/gpu=all"


def gpu_request(is_podman: bool, info: dict[str, Any]) -> Any:
    """Podman ignores the ordinary request without an error, and Docker refuses it where it has only CDI."""
    from docker.types import DeviceRequest

    if is_podman or any(device.get("ID") == _CDI_GPUS for device in info.get("DiscoveredDevices") or []):
        return DeviceRequest(driver="cdi", device_ids=[_CDI_GPUS])
    return DeviceRequest(count=-1, capabilities=[["gpu"]])


class _Watchdog:
    """Kills a container that is past its time, or whose run was interrupted.

    It goes on trying: the engine refuses to kill or remove a container that is just starting.
    """

    def __init__(self, container: Any, timeout: float) -> None:
        self._container, self._deadline = container, time.monotonic() + timeout
        self._is_over = threading.Event()
        self.timed_out = False

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()

    def _watch(self) -> None:
        while not self._is_over.wait(process.POLL_SECONDS):
            self.timed_out = time.monotonic() >= self._deadline
            if self.timed_out or process.stopping.is_set():
                _kill(self._container)


class DockerEngine:
    name: EngineName = "docker"
    keeps_paths = False
    gpu_obstacle: str | None = None

    def __init__(self, run_id: str) -> None:
        self._labels = {_RUN_LABEL: run_id, _CACHE_LABEL: digest_of(cache_root())[:16]}
        self._image_guard = threading.Lock()

    @functools.cached_property
    def _client(self) -> "DockerClient":
        """Connected on first use: laying a cell out needs no engine."""
        return containers.connect()

    @functools.cached_property
    def _info(self) -> dict[str, Any]:
        return dict(self._client.info())

    @property
    def _user(self) -> str:
        # A rootless engine maps the container's root to the caller. Podman 4 says so only in a field of its own.
        rootless = self._info.get("Rootless") or "rootless" in str(self._info.get("SecurityOptions"))
        return "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"

    @property
    def gpu_advice(self) -> str:
        if containers.is_podman(self._client):
            return "use Podman 5.4 or later after `nvidia-ctk cdi generate`, or pass --engine host"
        return "install NVIDIA's container toolkit and restart Docker, or pass --engine host"

    def path_of(self, mount: Mount) -> str:
        return mount.target

    def base_image(self, root: Path) -> str:
        name = image_names(root.name)[0]
        with self._image_guard, containers.engine_errors("the base image could not be imported"):
            if not containers.local_image(self._client, name):
                with tempfile.TemporaryFile(dir=cache_root()) as archive:
                    write_root(root, archive)
                    archive.seek(0)
                    self._client.api.import_image_from_data(archive, name)  # Podman 4 drops a tag that is given apart
        return name

    def remove_base_image(self, layer: str) -> None:
        with containers.engine_errors("the base image could not be removed"):
            for name in image_names(layer):
                if containers.local_image(self._client, name):
                    self._client.images.remove(name)

    @contextlib.contextmanager
    def _container(self, command: Command, **options: Any) -> Iterator[Any]:
        from docker.types import LogConfig
        from docker.types import Mount as Bind

        assert command.root
        environment: Any = {"LD_LIBRARY_PATH": None, "LD_PRELOAD": None, **command.env}  # None unsets the image's
        mounts = [
            Bind(mount.target, str(mount.source), type="bind", read_only=not mount.writable) for mount in command.mounts
        ]
        with containers.engine_errors("the container engine failed"):
            gpus = None
            if command.gpu:
                gpus = [gpu_request(containers.is_podman(self._client), self._info)]
            container = self._client.containers.create(
                command.image or self.base_image(command.root),
                list(command.argv[1:]),
                entrypoint=[command.argv[0]],
                environment=environment,
                working_dir=command.cwd,
                mounts=mounts,
                user=self._user,
                network_mode="none",
                cap_drop=["ALL"],
                security_opt=["no-new-privileges", "label=disable"],
                read_only=not command.gpu,  # some runtimes make it so before NVIDIA's hooks have written to it
                shm_size=self._info["MemTotal"] // 2,  # as on a host; data loaders and NCCL outgrow the usual 64 MB
                tmpfs={"/tmp": "exec,mode=1777"},
                log_config=LogConfig(type="none"),
                labels=self._labels,
                device_requests=gpus,
                **options,
            )
            try:
                process.raise_if_stopping()
                yield container
            finally:
                _remove(container)
        process.raise_if_stopping()

    def run(self, command: Command, log: Path, timeout: float) -> Exit:
        with self._container(command) as container, log.open("ab", buffering=0) as output:
            with contextlib.closing(container.attach(stream=True)) as stream, _Watchdog(container, timeout) as watchdog:
                container.start()
                for chunk in stream:
                    output.write(chunk)
                    if output.tell() > MAX_LOG_BYTES:
                        _kill(container)
                        break
            timed_out = watchdog.timed_out
            log_too_long = output.tell() > MAX_LOG_BYTES
            status = container.wait()["StatusCode"]
            container.reload()
            out_of_memory = bool(container.attrs["State"].get("OOMKilled"))
            if status in _STOPPED_FROM_OUTSIDE and not (timed_out or log_too_long or out_of_memory):
                process.raise_if_stopping()
                # Probes catch their children's deaths, so a signal here came from outside.
                raise UnavailableError(f"the container was stopped from outside (status {status})", "run again")
            return Exit(status, timed_out, out_of_memory, log_too_long)

    def interact(self, command: Command) -> int:
        # Not detached, so that the end of our input is the end of the container's.
        with self._container(command, stdin_open=True, tty=terminal.is_interactive(), detach=False) as container:
            terminal.attach(container)
            return int(container.wait()["StatusCode"])

    def _labelled(self, label: str) -> list[Any]:
        with containers.engine_errors("the container engine does not answer"):
            filters: Any = {"label": f"{label}={self._labels[label]}"}
            return list(self._client.containers.list(all=True, filters=filters, ignore_removed=True))

    def stop(self) -> None:
        """End this run's containers."""
        with contextlib.suppress(UnavailableError):
            for container in self._labelled(_RUN_LABEL):
                _remove(container)

    def remove_leftovers(self, run_id_is_live: Callable[[str], bool]) -> None:
        """Remove the containers that killed runs of this cache left behind."""
        for container in self._labelled(_CACHE_LABEL):
            if not run_id_is_live(container.labels[_RUN_LABEL]):
                _remove(container)


def _kill(container: Any) -> None:
    with contextlib.suppress(OSError):  # the SDK's errors are OSErrors; this one means that it has ended
        container.kill()


def _remove(container: Any) -> None:
    with contextlib.suppress(OSError):  # already gone, or the next run clears it
        container.remove(force=True)
