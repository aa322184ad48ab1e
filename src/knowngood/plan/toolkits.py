"""Where a cell's CUDA toolkit comes from: a folder, conda-forge, NVIDIA's download site or a container image."""

import functools
from pathlib import Path

from knowngood.config.load import Project
from knowngood.config.schema import NVIDIA_IMAGES, OFF
from knowngood.data import facts
from knowngood.data.facts import OLDEST_ON_CONDA
from knowngood.errors import UnavailableError
from knowngood.layers import cuda_archive, cuda_debs, image, system, toolkit
from knowngood.layers.spec import LayerSpec
from knowngood.plan.lock import Lock
from knowngood.versions import CudaVersion


class Toolkits:
    def __init__(self, project: Project, lock: Lock) -> None:
        self._project = project
        self._config = project.config
        self._lock = lock
        self.layer = functools.cache(self._find_layer)

    def _find_layer(self, cuda: CudaVersion) -> LayerSpec:
        configured = self._config.toolkits.get(str(cuda))
        if configured and configured.folder:
            return self._from_folder(cuda, configured.folder)
        if configured:
            return self._from_image(cuda, origin=configured.image)
        if cuda >= OLDEST_ON_CONDA:
            return self._lock.layer(f"cuda {cuda}", lambda: toolkit.pin_conda(cuda))
        # `cuda_images` names a mirror. The lock holds for any mirror, so it records no origin.
        return self._from_archive(cuda) or self._from_image(cuda, origin=None)

    def _from_folder(self, cuda: CudaVersion, folder: str) -> LayerSpec:
        path = self._project.folder / Path(folder).expanduser()
        if not (path / "bin/nvcc").is_file():
            raise UnavailableError(f"the folder given for CUDA {cuda} holds no bin/nvcc: {path}", "check `toolkits`")
        spec = system.toolkit_in(path)
        if spec.version != str(cuda):
            raise UnavailableError(f"the folder given for CUDA {cuda} holds {spec.version}", "check `toolkits`")
        return spec

    def _from_image(self, cuda: CudaVersion, origin: str | None) -> LayerSpec:
        name = toolkit_image(self._project, cuda)
        pin = functools.partial(image.pin, "cuda", str(cuda), name, toolkit.how_to_supply(cuda))
        return self._lock.layer(_image_question(cuda, name), pin, origin)

    def _from_archive(self, cuda: CudaVersion) -> LayerSpec | None:
        question = f"cuda {cuda} from the archive"
        known = facts.cuda_releases().get(cuda)
        release = known.archive_version if known else None
        if not release or not self._prefers_archive(cuda, self._lock.holds_layer(question)):
            return None

        def pin() -> LayerSpec:
            address = self._config.cuda_archive
            if spec := cuda_archive.pin(cuda, release, address) or cuda_debs.pin(cuda, address):
                return spec
            raise _NotInArchiveError(f"the archive has no CUDA {release}")

        try:
            return self._lock.layer(question, pin)
        except _NotInArchiveError:
            return None

    def _prefers_archive(self, cuda: CudaVersion, is_locked: bool) -> bool:
        """Chooses between the archive and an image. The config decides first, then the lock, then the environment."""
        config = self._config
        has_images = config.cuda_images != OFF
        if has_images and "cuda_images" in config.model_fields_set:
            return False
        if is_locked:
            return True
        if has_images and self._lock.holds_layer(_image_question(cuda, toolkit_image(self._project, cuda))):
            return False
        return config.cuda_archive != OFF and config.cuda_images in (OFF, NVIDIA_IMAGES)


class _NotInArchiveError(Exception):
    """The archive lacks this release. It is no UnavailableError, which the lock would remember as a failure."""


def toolkit_image(project: Project, cuda: CudaVersion) -> str:
    config = project.config
    configured = config.toolkits.get(str(cuda))
    if configured and configured.image:
        return configured.image
    known = facts.cuda_releases().get(cuda)
    if not known or not known.image_version:
        raise UnavailableError(f"no source of CUDA {cuda} is known", toolkit.how_to_supply(cuda))
    if config.cuda_images == OFF:
        archive = "is none" if config.cuda_archive == OFF else "lacks it"
        message = f"conda-forge has no CUDA {cuda}, `cuda_archive` {archive}, and `cuda_images` is none"
        raise UnavailableError(message, toolkit.how_to_supply(cuda))
    return f"{config.cuda_images}:{known.image_version}-devel-ubuntu20.04"


def _image_question(cuda: CudaVersion, name: str) -> str:
    return f"cuda {cuda} from {name.rpartition('/')[2]}"
