"""From a cell's values to the exact layers that provide them."""

import functools
from pathlib import Path

from knowngood.config.load import Project
from knowngood.config.schema import OFF
from knowngood.data import facts
from knowngood.data.facts import OLDEST_ON_CONDA
from knowngood.errors import UnavailableError
from knowngood.fetch import conda, git
from knowngood.layers import base, compiler, cutlass, image, python, system, toolkit
from knowngood.layers.provision import Addresses
from knowngood.layers.spec import LayerSpec
from knowngood.plan.catalog import Catalog, TorchBuild
from knowngood.plan.lock import USUAL_ORIGIN, Lock
from knowngood.versions import CompilerVersion, CudaVersion, is_release


def toolkit_image(project: Project, cuda: CudaVersion) -> str:
    config = project.config
    if (chosen := config.toolkits.get(str(cuda))) and chosen.image:
        return chosen.image
    known = facts.cuda_releases().get(cuda)
    if config.cuda_images == OFF or not known or not known.image_version:
        reason = "`cuda_images` is none" if config.cuda_images == OFF else "no image of it is known"
        raise UnavailableError(f"conda-forge has no CUDA {cuda}, and {reason}", toolkit.how_to_supply(cuda))
    return f"{config.cuda_images}:{known.image_version}-devel-ubuntu20.04"


class Pins:
    def __init__(self, project: Project, lock: Lock, catalog: Catalog) -> None:
        self._project, self._config, self._lock, self._catalog = project, project.config, lock, catalog
        self._toolkit_in = functools.cache(system.toolkit_in)

    def addresses(self) -> Addresses:
        repository = self._catalog.cutlass_repository
        return Addresses(
            self._config.torch_index,
            repository.url if repository else None,
            self._config.base,
            functools.partial(toolkit_image, self._project),
        )

    def base(self) -> LayerSpec:
        return self._lock.layer("base", base.pin)

    def base_image(self, name: str) -> LayerSpec:
        tag = name.rpartition("/")[2]
        return self._lock.layer(f"image {tag}", lambda: image.pin("image", tag, name, "check `base`"), origin=name)

    def toolkit(self, cuda: CudaVersion) -> LayerSpec:
        chosen = self._config.toolkits.get(str(cuda))
        if chosen and chosen.folder:
            found = self._toolkit_in(self._project.folder / Path(chosen.folder).expanduser())
            if found.version != str(cuda):
                raise UnavailableError(f"the folder given for CUDA {cuda} holds {found.version}", "check `toolkits`")
            return found
        if chosen or cuda < OLDEST_ON_CONDA:
            name = toolkit_image(self._project, cuda)
            question = f"cuda {cuda} from {name.rpartition('/')[2]}"
            origin = name if chosen else None  # `cuda_images` is a mirror, for which the lock still holds
            return self._lock.layer(
                question, lambda: image.pin("cuda", str(cuda), name, toolkit.how_to_supply(cuda)), origin
            )
        return self._lock.layer(f"cuda {cuda}", lambda: toolkit.pin_conda(cuda))

    def compiler(self, version: CompilerVersion) -> LayerSpec:
        return self._lock.layer(str(version), lambda: compiler.pin(version))

    def python(self, version: str) -> LayerSpec:
        return self._lock.layer(f"python {version}", lambda: python.pin_python(version))

    def _index_of(self, build: TorchBuild) -> str | None:
        return self._config.torch_index if build.from_torch_index else None

    def torch(self, build: TorchBuild, python_version: str) -> LayerSpec:
        question = f"torch {build.version} for python {python_version}"
        return self._lock.layer(
            question, lambda: python.pin_torch(build.version, python_version, self._index_of(build))
        )

    def requirements(
        self, wanted: list[str], python_version: str, installed: dict[str, str], torch: TorchBuild | None
    ) -> LayerSpec:
        """`torch` is None where the cell has none, or has the machine's own."""

        def pin() -> LayerSpec:
            fixed = python.torch_requirement(torch.version, python_version, self._index_of(torch)) if torch else None
            spec = python.pin_requirements(wanted, python_version, installed, fixed)
            return spec.but(is_portable=False) if is_beside_own else spec

        is_beside_own = bool(installed) and not torch
        beside = f"torch {torch.version}" if torch else "nothing"
        if is_beside_own:
            beside = "this machine's packages"
        return self._lock.layer(f"{', '.join(wanted)} for python {python_version} beside {beside}", pin)

    def conda_packages(self, specs: list[str], cuda: LayerSpec) -> LayerSpec:
        def pin() -> LayerSpec:
            solved = conda.solve([*specs, f"cuda-version={cuda.version}"])
            packages = [package for package in solved if not (package in cuda.packages and "cu" in package.name)]
            return LayerSpec(role="conda", version=specs[0], origin="conda", packages=packages)

        return self._lock.layer(f"{', '.join(specs)} for cuda {cuda.version}", pin)

    def cutlass(self, value: str) -> LayerSpec:
        # The config's own key may name a fork. The variable names a machine's mirror, for which the lock still holds.
        is_named = "cutlass_repository" in self._config.model_fields_set and self._catalog.prefers_cutlass_tags
        origin = git.canonical(self._config.cutlass_repository) if is_named else USUAL_ORIGIN
        return self._lock.layer(f"cutlass {value}", lambda: self._pin_cutlass(value), origin)

    def _pin_cutlass(self, value: str) -> LayerSpec:
        repository = self._catalog.cutlass_repository
        if is_release(value):
            prefers_tags = repository and self._catalog.prefers_cutlass_tags
            is_tagged = repository and prefers_tags and value in cutlass.tagged_releases(repository)
            if not is_tagged and (packaged := cutlass.pin_package(value)):
                return packaged
        if not repository:
            raise UnavailableError(f"CUTLASS {value} is in no package, and `cutlass_repository` is none", "set it")
        ref = cutlass.tagged_releases(repository).get(value, value) if is_release(value) else value
        commit = repository.find(ref)
        if not commit:
            raise self._project.error(["matrix", "cutlass"], f"CUTLASS has no release, commit, tag or branch `{value}`")
        return cutlass.pin_commit(value, commit)
