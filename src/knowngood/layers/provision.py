"""From a spec to a folder, through the provider for its origin."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import conda
from knowngood.layers import base, cache, compiler, cuda_archive, cuda_debs, cutlass, image, python, toolkit, torch
from knowngood.layers.spec import LayerSpec, Role
from knowngood.progress import Progress
from knowngood.versions import CudaVersion

# Unpacked size over download size, as measured on toolkits (2.6) and torch (1.9). The others are estimates.
UNPACK_RATIO = {"conda": 2.6, "wheels": 1.9, "archive": 4.0, "debs": 4.0}
_LARGEST = {"torch": 7 * 10**9, "cuda": 5 * 10**9}
_NO_SPACE = re.compile(r"(?i)no space left|quota exceeded")
_LOST_FILE = re.compile(r"No such file or directory")


@dataclass(frozen=True)
class Addresses:
    """Where to get the components. The lock names them without their addresses."""

    torch_index: str | None = None
    cutlass_repository: str | None = None
    base_image: str | None = None
    cuda_archive: str | None = None
    toolkit_image: Callable[[CudaVersion], str] = str


def download_size(spec: LayerSpec) -> int:
    return sum({package.name: package.size or 0 for package in spec.packages}.values())


def installed_size(spec: LayerSpec) -> int:
    """An estimate, on the high side where an index or an image gives no sizes."""
    if spec.packages and all(package.size for package in spec.packages):
        return int(download_size(spec) * UNPACK_RATIO.get(spec.origin, 0))
    return _LARGEST.get(spec.role, 10**9)


def python_executable(spec: LayerSpec, path: Path) -> Path:
    return path if spec.origin == "system" else path / "bin/python3"


class Provisioner:
    """Installs each layer once, and remembers a failure so that the other cells that need it end at once."""

    def __init__(self, addresses: Addresses, progress: Progress) -> None:
        self._addresses, self._progress = addresses, progress
        self._failures: dict[str, UnavailableError] = {}
        self._guards: dict[str, threading.Lock] = {}

    def hold(self, specs: Mapping[Role, LayerSpec], stack: contextlib.ExitStack) -> dict[Role, Path]:
        """Install a cell's layers, and keep them from being pruned until the stack closes."""
        paths: dict[Role, Path] = {}
        for role, spec in specs.items():
            if spec.is_cached:
                stack.enter_context(cache.in_use(spec.name))
            paths[role] = self.ensure(spec, specs.get("python"))
        return paths

    def ensure(self, spec: LayerSpec, interpreter: LayerSpec | None = None) -> Path:
        if not spec.is_cached:
            return Path(str(spec.folder))
        executable = None
        if interpreter and spec.role in ("torch", "pip", "prebuilt"):
            executable = python_executable(interpreter, self.ensure(interpreter))
        with self._guards.setdefault(spec.name, threading.Lock()):
            if spec.name in self._failures:
                raise self._failures[spec.name]
            try:
                return cache.ensure_layer(spec.name, functools.partial(self._install, spec, executable))
            except (UnavailableError, UsageError, OSError) as error:
                failure = UnavailableError(f"{spec.title}: {error}", getattr(error, "fix", ""))
                if _NO_SPACE.search(str(error)):
                    cache.remove_unlinked_downloads()  # a quota that we left full would stop the user's other work
                    failure.fix = cache.SPACE_FIX
                elif _LOST_FILE.search(str(error)):
                    cache.remove_unlinked_downloads()  # so that the next run fetches them whole
                self._failures[spec.name] = failure
                self._progress.finish(spec.title, "unavailable")
                raise failure from None

    def _install(self, spec: LayerSpec, interpreter: Path | None, target: Path) -> None:
        if spec.origin == "built":  # only a cell makes one
            raise UnavailableError("it was removed from the cache during this run", "run again")
        size = download_size(spec)
        cache.require_space(int(size * UNPACK_RATIO.get(spec.origin, 0)), "it")
        self._progress.update(spec.title, f"installing ({size >> 20} MB)" if size else "installing")
        on_status = functools.partial(self._progress.detail, spec.title)
        addresses = self._addresses
        if spec.role == "cutlass":
            cutlass.install(spec, target, addresses.cutlass_repository, on_status)
        elif spec.role == "image":
            image.install_libraries(spec, str(addresses.base_image), target, on_status)
        elif spec.origin == "archive":
            cuda_archive.install(spec, addresses.cuda_archive, target, on_status)
        elif spec.origin == "debs":
            cuda_debs.install(spec, addresses.cuda_archive, target, on_status)
        elif spec.origin == "image":
            toolkit_image = addresses.toolkit_image(CudaVersion.parse(spec.version))
            toolkit.install_from_image(spec, toolkit_image, target, on_status)
        elif interpreter and spec.role == "torch":
            torch.install(spec, target, interpreter, addresses.torch_index, on_status)
        elif interpreter:
            python.install_requirements(spec, target, interpreter, addresses.torch_index, on_status)
        else:
            prefix = target / base.PREFIX if spec.role == "base" else target
            conda.install(spec.packages, prefix, on_status=on_status)
            _lay_out(spec, target)
        self._progress.finish(spec.title, "installed")


def _lay_out(spec: LayerSpec, target: Path) -> None:
    if spec.role == "base":
        base.lay_out(target)
        python.compile_what_probes_import(target / base.PREFIX)
    elif spec.role == "cuda":
        toolkit.link_the_target(target)
    elif spec.role == "compiler":
        compiler.lay_out(spec, target)
    elif spec.role == "python":
        python.lay_out_python(spec, target)
