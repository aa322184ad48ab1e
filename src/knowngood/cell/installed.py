"""A stored build, as the stages after it see it."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Self

from knowngood.binary.elf import read_elf
from knowngood.builds.artifacts import module_name
from knowngood.builds.site_packages import link_packages, packages_in, required_packages
from knowngood.builds.workspace import Workspace
from knowngood.cell.imports import import_job
from knowngood.config.schema import Config
from knowngood.messages import Loadable, LoadJob
from knowngood.model import Artifact, BuildRecord
from knowngood.plan.planner import PlannedCell
from knowngood.sources.snapshot import NATIVE_SOURCE, Snapshot

RECORDER = "launches.so"  # the probes' own library, which lies beside the artifacts' folder
DEPENDENCIES = "dependencies"  # also beside it: the packages that the cell built from sdists


@dataclass(frozen=True)
class InstalledBuild:
    folder: Path
    artifacts: Sequence[Artifact]  # those that can be loaded
    packages: Sequence[str]
    kind: str  # of the build
    snapshot: Snapshot
    is_prebuilt: bool = False
    build_requires: Sequence[str] = ()  # the config's, which may stand in for a dependency that nothing declares
    backend_requires: Sequence[str] = ()
    test_requires: Sequence[str] = ()

    @classmethod
    def of(cls, record: BuildRecord, cell_folder: Path, planned: PlannedCell, config: Config) -> Self:
        artifacts = [artifact for artifact in record.result.artifacts if artifact.kind != "device-code"]
        test_requires = list(config.test.requires)
        if config.test.pytest is not None:
            test_requires.append("pytest")
        return cls(
            cell_folder / "artifacts",
            artifacts,
            record.packages,
            config.build.kind,
            planned.snapshot,
            is_prebuilt=config.build.prebuilt,
            build_requires=config.build.requires,
            backend_requires=planned.traits.requires,
            test_requires=test_requires,
        )

    @property
    def site(self) -> str:
        """The artifacts' folder in a workspace.

        A command's artifacts go back to where they were built, since their run paths may say so.
        """
        if self.kind == "command":
            return os.path.normpath(os.path.join("src", self.snapshot.subdir))
        return "site"

    def copy_into(self, workspace: Workspace) -> None:
        workspace.reset()
        shutil.copytree(self.folder, workspace.folder / self.site)
        shutil.copy(self.folder.with_name(RECORDER), workspace.folder)
        if self.is_prebuilt:  # its run paths lead to torch's and NVIDIA's folders beside its own
            packages = required_packages(workspace, ["torch", *self.requirements])
            link_packages(packages, workspace.folder / self.site, os.listdir(self.folder))
        elif self.kind == "wheel":
            self._join_the_package_that_it_extends(workspace)

    def _join_the_package_that_it_extends(self, workspace: Workspace) -> None:
        """A wheel may add its library to another package's folder, and then works only in one folder with that."""
        lacks_its_own_code = [path.name for path in self.folder.glob("*/") if not (path / "__init__.py").exists()]
        folders = {name for name in lacks_its_own_code if name.isidentifier()}
        if not folders:
            return
        packages = required_packages(workspace, ["torch", *self.requirements, *self.build_requires])
        if any(folders & package.modules for package in packages):
            link_packages(packages, workspace.folder / self.site, os.listdir(self.folder))
            # Such a package may look for NVIDIA's libraries where Python installs packages.
            (own_site,) = workspace.folder.glob("env/lib/python*/site-packages")
            (own_site / "nvidia").symlink_to(workspace.work(self.site, "nvidia"))

    @property
    def requirements(self) -> list[str]:
        """A wheel's requirements, with those of its extras."""
        requirements: list[str] = []
        for path in self.folder.glob("*.dist-info/METADATA"):
            requirements += HeaderParser().parsestr(path.read_text(errors="replace")).get_all("Requires-Dist", [])
        return requirements

    def modules_only_for_tests(self, workspace: Workspace) -> list[str]:
        """The cell has these and a user does not, so they must not help an import along."""
        if self.kind != "wheel" or not self.test_requires:
            return []
        added = {workspace.seen(role) for role in ("pip", "built") if role in workspace.specs}
        with_torch = packages_in({site: folder for site, folder in workspace.sites().items() if site not in added})
        of_a_user = [*self.requirements, *self.build_requires, *self.backend_requires, *with_torch]
        needed = required_packages(workspace, of_a_user)
        modules: set[str] = set()
        for package in required_packages(workspace, self.test_requires):
            if package not in needed:
                modules |= package.modules
        if modules:  # several packages can fill one folder, such as `nvidia`
            modules.difference_update(*(package.modules for package in needed))
        own = {path.name.partition(".")[0] for path in self.folder.iterdir()}
        return sorted(modules - own - sys.stdlib_module_names)

    def is_static(self, artifact: Artifact) -> bool:
        """Nothing can be preloaded into a static program, so we can't stop it before its `main`, and never start it."""
        return artifact.kind == "executable" and not read_elf(self.folder / artifact.path).has_interpreter

    def load_job(self, site: str, has_torch: bool, last_folders: Sequence[str]) -> LoadJob:
        """`site` is where the probe will find the artifacts."""
        targets = []
        for artifact in self.artifacts:
            if not self.is_static(artifact):
                module = module_name(artifact, is_installed=self.kind == "wheel")
                targets.append(Loadable(artifact.path, artifact.kind, module))
        targets += [Loadable(name, "package") for name in self.packages]
        if self.kind == "command" or self.is_prebuilt:
            # A command has no install step that could set run paths, and a published package opens its libraries in
            # their order. So its own folders are searched too.
            own = {os.path.dirname(os.path.join(site, artifact.path)) for artifact in self.artifacts}
            last_folders = [*sorted(own), *last_folders]
        return import_job(site, targets, has_torch, last_folders)

    def files_for_tests(self) -> list[str]:
        """The source without its native code, and without the packages that would shadow the installed ones."""
        shadowing = self._shadowing_paths()

        def is_needed(name: str) -> bool:
            if name.endswith((".so", ".o", ".a")) or NATIVE_SOURCE.search(name) or "/cutlass/" in f"/{name}":
                return False
            is_test = "test" in name.removeprefix(self.snapshot.subdir).lower() and not name.endswith("__init__.py")
            return is_test or not any(name == f"{path}.py" or name.startswith(f"{path}/") for path in shadowing)

        return list(filter(is_needed, self.snapshot.files))

    def _shadowing_paths(self) -> list[str]:
        if self.kind != "wheel":
            return []
        names = {path.name.partition(".")[0] for path in self.folder.iterdir()}
        paths = []
        for parent in ("", "src"):
            paths += [os.path.normpath(os.path.join(self.snapshot.subdir, parent, name)) for name in names]
        return paths
