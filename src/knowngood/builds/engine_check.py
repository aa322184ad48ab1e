"""Starting an empty cell, to learn before any build whether cells can run here."""

import json
import re
from pathlib import Path

from knowngood.builds.workspace import LAYERS, WORK
from knowngood.engines.gpu_access import gpu_variables
from knowngood.engines.protocol import Command, Engine, Mount
from knowngood.errors import UnavailableError
from knowngood.layers import base
from knowngood.message_json import decode
from knowngood.messages import Device
from knowngood.resources import PROBES

_SECONDS = 120
_ELSEWHERE = "the container engine does not see this machine's files"
_ELSEWHERE_FIX = (
    "pass --engine sandbox, or --engine host. An engine on another machine can't mount a cell's layers, and nor can "
    "the host's engine for a job that is itself in a container, unless the cache and knowngood lie at the same paths "
    "in both"
)
# How Docker and Podman refuse to mount a path that they lack.
_NO_SUCH_SOURCE = re.compile(r"bind source path does not exist|mounts denied|statfs .*no such file", re.IGNORECASE)


class EngineCheck:
    """`folder` is scratch space in the cache."""

    def __init__(self, engine: Engine, base_layer: Path, folder: Path) -> None:
        self._engine, self._base_layer, self._folder = engine, base_layer, folder
        self._mounts = [
            Mount(folder, WORK, writable=True),
            Mount(PROBES, f"{LAYERS}/probes"),
            Mount(base_layer / base.PREFIX, f"{LAYERS}/base"),
        ]
        self._work, self._probes, self._tools = map(engine.path_of, self._mounts)
        folder.mkdir(parents=True, exist_ok=True)

    def _run(self, *argv: str, gpu: bool = False) -> tuple[int, str]:
        """The status, and the last line of output."""
        log = self._folder / "trial.log"
        log.write_bytes(b"")
        command = Command(argv, gpu_variables() if gpu else {}, self._work, self._mounts, self._base_layer, gpu=gpu)
        status = self._engine.run(command, log, _SECONDS).status
        return status, log.read_text(errors="replace").strip().rpartition("\n")[2]

    def require_cells_run(self) -> None:
        try:
            status, last_line = self._run(f"{self._tools}/bin/cp", f"{self._probes}/gpu.py", "copy")
        except UnavailableError as error:
            if _NO_SUCH_SOURCE.search(error.message):
                raise UnavailableError(f"{_ELSEWHERE} ({error.message})", _ELSEWHERE_FIX) from None
            raise UnavailableError(f"no cell can start: {error.message}", "mend it, or pass --engine host") from None
        if status:
            fix = "the cache must be writable and allow programs to run; KNOWNGOOD_CACHE moves it"
            why = last_line or f"an empty one ended with status {status}"
            raise UnavailableError(f"no cell can run: {why}", fix)
        if not (self._folder / "copy").is_file():
            raise UnavailableError(_ELSEWHERE, _ELSEWHERE_FIX)

    def gpu(self) -> Device:
        """The GPU, as a cell's tests would see it."""
        try:
            status, last_line = self._run(f"{self._tools}/bin/python3", "-B", f"{self._probes}/gpu.py", gpu=True)
        except UnavailableError as error:
            raise UnavailableError(f"a cell can't be given the GPU: {error.message}", self._engine.gpu_advice) from None
        if status or last_line == "null":
            raise UnavailableError("the GPU does not show inside a cell", self._engine.gpu_advice)
        return decode(Device, json.loads(last_line))
