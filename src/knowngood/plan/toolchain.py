"""Choosing a cell's toolkit, compiler, Python and torch, with defaults for the axes that the matrix leaves out."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

from knowngood.config.load import Project
from knowngood.layers import system
from knowngood.layers.spec import LayerSpec, Role
from knowngood.model import SYSTEM
from knowngood.plan import rules
from knowngood.plan.catalog import OLDEST_PYTHON, Catalog
from knowngood.plan.lock import Lock
from knowngood.plan.prebuilt import PrebuiltWheels
from knowngood.plan.torch_builds import TorchBuild
from knowngood.sources.build_traits import BuildTraits
from knowngood.versions import ArchList, CompilerVersion, CudaVersion, TorchVersion, numbers

_SYSTEM_ROLES: tuple[Role, ...] = ("cuda", "compiler", "python", "torch")  # the axes that can be `system`


@dataclass(frozen=True)
class Toolchain:
    """A cell's versions, with defaults filled in and `system` replaced by what this machine has."""

    cuda: CudaVersion
    compiler: CompilerVersion
    python: str | None
    torch: TorchBuild | None
    system_layers: dict[Role, LayerSpec]


class ToolchainChooser:
    """Each default goes into the lock, so that it stays the same when a new version comes out."""

    def __init__(self, project: Project, lock: Lock, catalog: Catalog, prebuilt: PrebuiltWheels | None) -> None:
        self._project = project
        self._config = project.config
        self._lock = lock
        self._catalog = catalog
        self._prebuilt = prebuilt
        self._config_allows_any_compiler = "allow-unsupported-compiler" in self._config.build.model_dump_json()
        self._system_layer = functools.cache(self._find_system_layer)

    def choose(self, axes: dict[str, str], arch: ArchList, traits: BuildTraits) -> Toolchain | rules.Rule:
        """Returns the cell's toolchain, or the rule that makes the cell unsupported."""
        system_layers = self._system_layers(axes)
        if "torch" in system_layers:
            if axes.get("python", SYSTEM) != SYSTEM:
                return rules.Rule("no-torch-wheel", "this machine's torch runs only in this machine's Python")
            system_layers["python"] = self._system_layer("python")
        versions = axes | {role: spec.version for role, spec in system_layers.items()}

        wanted_torch = TorchVersion.parse(versions["torch"]) if "torch" in versions else None
        cuda = CudaVersion.parse(versions.get("cuda") or self._default_cuda(wanted_torch))
        compiler = CompilerVersion.parse(versions.get("compiler") or self._default_compiler(cuda))
        if rule := self._rule_against_toolkit(cuda, compiler, arch, wanted_torch, traits):
            return rule

        torch: TorchBuild | None = None
        if wanted_torch and "torch" in system_layers:
            torch = TorchBuild(wanted_torch, (versions["python"],))
        elif wanted_torch:
            torch = self._catalog.torch.fitting(wanted_torch, cuda)
            if not torch:
                return rules.no_torch_build(cuda, wanted_torch)

        python = versions.get("python") or self._default_python(torch)
        if python and (rule := self._rule_against_python(python, torch)):
            return rule
        return Toolchain(cuda, compiler, python, torch, system_layers)

    def arch(self, axes: dict[str, str]) -> ArchList:
        return ArchList.parse(axes.get("arch") or self._lock.answer("default arch", lambda: rules.DEFAULT_ARCH))

    def effective_axes(self, axes: dict[str, str], needed: Collection[str]) -> dict[str, str]:
        """The axes with defaults filled in and `system` replaced, without checking any rule.

        The default Python may take a query to an index, so it is added only if `needed` names that axis.
        """
        versions = axes | {role: spec.version for role, spec in self._system_layers(axes).items()}
        torch = TorchVersion.parse(versions["torch"]) if "torch" in versions else None
        cuda = CudaVersion.parse(versions.get("cuda") or self._default_cuda(torch))
        defaults = {"cuda": str(cuda), "arch": str(self.arch(axes))}
        if "compiler" not in versions:
            defaults["compiler"] = self._default_compiler(cuda)
        if "python" in needed and "python" not in versions:
            build = self._catalog.torch.fitting(torch, cuda) if torch else None
            defaults["python"] = self._default_python(build) or ""
        return defaults | versions

    def _system_layers(self, axes: dict[str, str]) -> dict[Role, LayerSpec]:
        return {role: self._system_layer(role) for role in _SYSTEM_ROLES if axes.get(role) == SYSTEM}

    def _rule_against_toolkit(
        self,
        cuda: CudaVersion,
        compiler: CompilerVersion,
        arch: ArchList,
        torch: TorchVersion | None,
        traits: BuildTraits,
    ) -> rules.Rule | None:
        """These rules need no index, so they come first."""
        # A project can pass -allow-unsupported-compiler, and then nvcc's range is no longer certain.
        allows_any_compiler = traits.allows_any_compiler or self._config_allows_any_compiler
        if not allows_any_compiler and (rule := rules.compiler_range(cuda, compiler)):
            return rule
        if rule := rules.toolkit_arch(cuda, arch):
            return rule
        if torch and self._config.build.kind == "wheel" and traits.enforces_cuda_major:
            return rules.cuda_major(cuda, torch)
        return None

    def _rule_against_python(self, python: str, torch: TorchBuild | None) -> rules.Rule | None:
        if numbers(python) < OLDEST_PYTHON:
            raise self._project.error(["matrix", "python"], f"cells need Python 3.8 or later, not {python}")
        if torch and (rule := rules.torch_wheel(python, torch)):
            return rule
        if self._prebuilt:
            return self._prebuilt.rule_against(python)
        return None

    def _default_cuda(self, torch: TorchVersion | None) -> str:
        if not torch:
            return self._lock.answer("default cuda", lambda: self._catalog.resolve("cuda", "latest")[0])

        def find() -> str:
            return self._catalog.toolkit_near(self._catalog.torch.usual_cuda(torch))

        return self._lock.answer(f"default cuda for torch {torch}", find)

    def _default_compiler(self, cuda: CudaVersion) -> str:
        return self._lock.answer(f"default compiler for cuda {cuda}", lambda: str(rules.default_compiler(cuda)))

    def _default_python(self, torch: TorchBuild | None) -> str | None:
        """None for a cell that needs no Python, such as a plain nvcc build."""
        build, test = self._config.build, self._config.test
        needs_python = torch or build.kind == "wheel" or build.requires or test.requires or test.pytest is not None
        if not needs_python:
            return None
        question = "default python"
        with_wheels: list[str] = []
        if torch:
            question += f" for torch {torch.version}"
            with_wheels = list(torch.pythons)
        if self._prebuilt:
            question += f" and {self._prebuilt.release}"
            candidates = self._prebuilt.pythons
            if torch:
                candidates = [python for python in candidates if python in torch.pythons]
            with_wheels = candidates or with_wheels
        return self._lock.answer(question, lambda: rules.default_python(with_wheels))

    def _find_system_layer(self, role: Role) -> LayerSpec:
        if role == "cuda":
            return system.toolkit()
        if role == "compiler":
            return system.compiler()
        interpreter = self._project.python or system.current_python()
        return system.python(interpreter) if role == "python" else system.torch(interpreter)
