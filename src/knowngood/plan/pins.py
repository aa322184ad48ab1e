"""Pinning: from a version such as `gcc-12` to the layer that provides it, with exact packages. The lock keeps each."""

import functools

from knowngood.config.load import Project
from knowngood.config.schema import unless_off
from knowngood.errors import UnavailableError
from knowngood.fetch import conda, git
from knowngood.layers import base, compiler, cutlass, image, python, torch
from knowngood.layers.provision import Addresses
from knowngood.layers.requirements import Obstacle
from knowngood.layers.spec import LayerSpec
from knowngood.plan import dependencies
from knowngood.plan.catalog import Catalog
from knowngood.plan.lock import USUAL_ORIGIN, Lock
from knowngood.plan.toolkits import Toolkits, toolkit_image
from knowngood.plan.torch_builds import TorchBuild
from knowngood.versions import CompilerVersion, is_release


class Pins:
    def __init__(self, project: Project, lock: Lock, catalog: Catalog) -> None:
        self._project = project
        self._config = project.config
        self._lock = lock
        self._catalog = catalog
        self._torch_index = unless_off(self._config.torch_index)
        self.toolkit = Toolkits(project, lock).layer

    def addresses(self) -> Addresses:
        """Where the layers are downloaded from. The lock holds no addresses, so the plan carries them."""
        repository = self._catalog.cutlass_repository
        return Addresses(
            torch_index=self._torch_index,
            cutlass_repository=repository.url if repository else None,
            base_image=self._config.base,
            cuda_archive=unless_off(self._config.cuda_archive),
            toolkit_image=functools.partial(toolkit_image, self._project),
        )

    def base(self) -> LayerSpec:
        return self._lock.layer("base", base.pin)

    def base_image(self, name: str) -> LayerSpec:
        tag = name.rpartition("/")[2]
        return self._lock.layer(f"image {tag}", lambda: image.pin("image", tag, name, "check `base`"), origin=name)

    def compiler(self, version: CompilerVersion) -> LayerSpec:
        return self._lock.layer(str(version), lambda: compiler.pin(version))

    def python(self, version: str) -> LayerSpec:
        return self._lock.layer(f"python {version}", lambda: python.pin_python(version))

    def torch(self, build: TorchBuild, python_version: str) -> LayerSpec:
        torch_index = self._torch_index if build.from_torch_index else None
        question = f"torch {build.version} for python {python_version}"
        spec = self._lock.layer(question, lambda: torch.pin(build.version, python_version, torch_index))
        torch.require_own_build(spec)
        return spec

    def obstacles(
        self,
        declared: list[str],
        required: list[str],
        python_version: str,
        installed: dict[str, str],
        build: TorchBuild | None,
    ) -> dict[str, Obstacle]:
        """The project's `declared` dependencies that can't be installed beside torch and `required`, and why."""
        if not declared:
            return {}

        @functools.cache
        def find() -> dict[str, Obstacle]:
            return dependencies.find_obstacles(declared, required, python_version, installed, self._torch_index)

        torch_name = f"torch {build.version}" if build else "no torch"
        beside = ", ".join([torch_name, *required])
        question = f"obstacles to {', '.join(declared)} for python {python_version} beside {beside}"
        obstacles = self._lock.answer(question, find)
        if "no-wheel" in obstacles.values():  # an earlier release locked that answer without looking for an sdist
            return self._lock.answer(f"{question}, with sdists", find)
        return obstacles

    def wheels(
        self, wanted: list[str], python_version: str, installed: dict[str, str], build: TorchBuild | None
    ) -> LayerSpec:
        """`build` is None if the cell has no torch, or uses the machine's own."""
        depends_on_this_machine = bool(installed) and not build
        if build:
            beside = f"torch {build.version}"
        elif depends_on_this_machine:
            beside = "this machine's packages"
        else:
            beside = "nothing"

        def pin() -> LayerSpec:
            torch_index = self._torch_index if build else None
            spec = dependencies.pin(wanted, python_version, installed, torch_index)
            if depends_on_this_machine:
                return spec.but(is_portable=False)
            return spec

        return self._lock.layer(f"{', '.join(wanted)} for python {python_version} beside {beside}", pin)

    def conda_packages(self, specs: list[str], cuda: LayerSpec) -> LayerSpec:
        def pin() -> LayerSpec:
            try:
                solved = conda.solve([*specs, f"cuda-version={cuda.version}"])
            except conda.UnsolvableError as error:
                message = f"`build.conda` can't be had with CUDA {cuda.version}: {error.reason}"
                raise UnavailableError(message, "check the package's name and versions, or use another CUDA") from None
            in_toolkit = [package for package in cuda.packages if "cu" in package.name]
            packages = [package for package in solved if package not in in_toolkit]
            return LayerSpec(role="conda", version=specs[0], origin="conda", packages=packages)

        return self._lock.layer(f"{', '.join(specs)} for cuda {cuda.version}", pin)

    def cutlass(self, value: str) -> LayerSpec:
        # A repository in the config may be a fork, so the lock notes it. One from the environment is a mirror.
        is_named = "cutlass_repository" in self._config.model_fields_set and self._catalog.prefers_cutlass_tags
        origin = git.canonical(self._config.cutlass_repository) if is_named else USUAL_ORIGIN
        return self._lock.layer(f"cutlass {value}", lambda: self._pin_cutlass(value), origin)

    def _pin_cutlass(self, value: str) -> LayerSpec:
        """A release comes from its package, unless a configured repository has its tag. All else comes from git."""
        repository = self._catalog.cutlass_repository
        if is_release(value) and not self._has_preferred_tag(value):
            if packaged := cutlass.pin_package(value):
                return packaged
        if not repository:
            raise UnavailableError(f"CUTLASS {value} is in no package, and `cutlass_repository` is none", "set it")
        ref = value
        if is_release(value):
            ref = cutlass.tagged_releases(repository).get(value, value)
        commit = repository.find(ref)
        if not commit:
            raise self._project.error(["matrix", "cutlass"], f"CUTLASS has no release, commit, tag or branch `{value}`")
        return cutlass.pin_commit(value, commit)

    def _has_preferred_tag(self, release: str) -> bool:
        repository = self._catalog.cutlass_repository
        if not repository or not self._catalog.prefers_cutlass_tags:
            return False
        return release in cutlass.tagged_releases(repository)
