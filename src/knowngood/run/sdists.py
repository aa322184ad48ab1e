"""Building the sdists that a cell depends on, each once for each set of inputs.

An sdist is built in a cell that holds nothing of the project. The result is a layer whose name is a digest of all the
build's inputs. So any project with the same inputs can reuse it, and none can change what another project gets.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from knowngood import __version__
from knowngood.builds.shim import Sharing
from knowngood.causes import Cause
from knowngood.cell.dependency_build import DependencyError, build_dependency
from knowngood.cell.job import CellJob
from knowngood.config.schema import Build
from knowngood.errors import UsageError
from knowngood.files import digest_of, walk_files
from knowngood.finding import Finding
from knowngood.layers import cache
from knowngood.layers.requirements import installed_by
from knowngood.layers.spec import LayerSpec, Role, Sdist
from knowngood.model import Package
from knowngood.plan.planner import PlannedCell
from knowngood.run.build_requirements import with_build_requirements
from knowngood.run.session import Session
from knowngood.sources.build_traits import read_traits
from knowngood.sources.published import sdist_snapshot

_TOOLCHAIN_ROLES: tuple[Role, ...] = ("cuda", "compiler", "base", "image", "python", "torch", "conda")


def with_sdists_built(session: Session, planned: PlannedCell) -> PlannedCell:
    """Adds the layer `built`, which holds all of the cell's sdists. Raises DependencyError if one does not build."""
    layers = dict(planned.layers)
    layers.pop("built", None)
    parts = [_layer_of(session, planned, sdist) for sdist in planned.sdists]
    if len(parts) == 1:
        layers["built"] = parts[0]
    elif parts:
        layers["built"] = _joined(session, parts)
    return replace(planned, layers=layers)


def _layer_of(session: Session, planned: PlannedCell, sdist: Sdist) -> LayerSpec:
    """Builds an sdist with only the build requirements that it declares, so that more projects can share the layer.

    If that build seems to lack a package, it is tried again with the cell's other packages.
    """
    alone = _SdistBuild(session, planned, sdist.package, sdist.for_build)
    with_cell_packages = _SdistBuild(session, planned, sdist.package, _with_cell_packages(sdist, planned.layers["pip"]))
    if with_cell_packages.is_done and not alone.is_done:
        return with_cell_packages.layer()
    try:
        return alone.layer()
    except DependencyError as error:
        if not error.may_lack_a_package:
            raise
    return with_cell_packages.layer()


def _with_cell_packages(sdist: Sdist, cell_layer: LayerSpec) -> LayerSpec | None:
    """The sdist's build requirements, plus the cell's other packages. All of them are locked already."""
    own = sdist.for_build
    taken = {sdist.package.name, *installed_by(own)}
    wheels = [wheel for wheel in cell_layer.packages if wheel.name not in taken]
    sdists = [other for other in cell_layer.sdists if other.package.name not in taken]
    if not (wheels or sdists):
        return own
    if own:
        wheels = [*own.packages, *wheels]
        sdists = [*own.sdists, *sdists]
    return cell_layer.but(packages=wheels, sdists=sdists)


class _SdistBuild:
    def __init__(self, session: Session, planned: PlannedCell, package: Package, requires: LayerSpec | None) -> None:
        self._session = session
        self._planned = planned
        self._package = package
        self._engine = session.engine_for(planned)
        self._layers = {role: spec for role, spec in planned.layers.items() if role in _TOOLCHAIN_ROLES}
        if requires:
            self._layers["pip"] = requires
        # As with pip, the variables reach every build. Most other settings are only for the project's own build.
        configured = session.config.build
        inherited = {key: getattr(configured, key) for key in ("env", "workarounds", "timeout", "lean")}
        self._build = Build().model_copy(update=inherited)
        inputs = digest_of(
            __version__,
            package.sha256,
            self._engine.name,
            str(planned.arch),
            {role: spec.identity for role, spec in self._layers.items()},
            self._build.model_dump(mode="json", include={"env", "workarounds", "lean"}),
        )
        self._spec = LayerSpec(role="built", version=f"{package.name}-{package.version}", origin="built", state=inputs)

    @property
    def is_done(self) -> bool:
        return cache.layer_path(self._spec.name).is_dir()

    def layer(self) -> LayerSpec:
        return _ensure(self._session, self._spec, self._make_once)

    def _make_once(self, target: Path) -> None:
        """The session remembers a failure, so that the other cells don't repeat the build."""
        failures = self._session.failed_dependencies
        if self._spec.name in failures:
            raise failures[self._spec.name]
        try:
            self._make(target)
        except DependencyError as error:
            failures[self._spec.name] = error
            raise

    def _make(self, target: Path) -> None:
        session = self._session
        sharing = self._sharing()
        # Its build requirements can be sdists too, and its back end may ask for more of them.
        planned = with_sdists_built(session, self._as_a_cell())
        if not planned.traits.requirements.is_complete:
            planned = with_sdists_built(session, with_build_requirements(session, planned, self._build, sharing))
        config = session.config.model_copy(update={"build": self._build})
        folder = session.scratch / f"dependency-{uuid.uuid4().hex[:8]}"
        job = CellJob(planned, config, folder, sharing, session.progress, keep_samples=lambda _: None)
        with session.workspace(planned, self._engine) as workspace:
            build_dependency(self._package, job, workspace, target)

    def _as_a_cell(self) -> PlannedCell:
        """The sdist as a cell of its own. It has no axes, since the project's would become variables of its build."""
        try:
            snapshot = sdist_snapshot(self._package)
            # Only the project's own CUDA code is on trial. A dependency's optional parts stay optional, as with pip.
            traits = replace(read_traits(snapshot), known_switches={})
        except UsageError as error:
            finding = Finding.of(Cause.SOURCE_MISSING, "its sdist can't be read", error.message, "ask for a new one")
            raise DependencyError(self._package, [finding]) from None
        return PlannedCell(self._planned.cell.but(axes={}), snapshot, traits, self._planned.arch, self._layers)

    def _sharing(self) -> Sharing:
        """Gives the sdist its own cache of objects, so that its build can't write to the project's."""
        sharing = self._session.sharing
        if not sharing.objects:
            return sharing
        name = digest_of(sharing.objects.name, self._package.sha256, self._engine.name, self._build.env)[:16]
        objects = sharing.objects.with_name(name)
        objects.mkdir(exist_ok=True)
        return replace(sharing, objects=objects)


def _joined(session: Session, parts: Sequence[LayerSpec]) -> LayerSpec:
    """One layer with the files of all the parts, since a cell has only one layer for each role."""

    def link_all(target: Path) -> None:
        for part in parts:
            folder = cache.layer_path(part.name)
            for path in walk_files(folder):
                link = target / path.relative_to(folder)
                link.parent.mkdir(parents=True, exist_ok=True)
                if not link.exists():
                    _link_or_copy(path, link)

    label = f"{parts[0].version}+{len(parts) - 1}"
    spec = LayerSpec(role="built", version=label, origin="built", state=digest_of([part.name for part in parts]))
    return _ensure(session, spec, link_all)


def _link_or_copy(path: Path, link: Path) -> None:
    try:
        os.link(path, link)
    except OSError:
        shutil.copy2(path, link)


def _ensure(session: Session, spec: LayerSpec, make: Callable[[Path], None]) -> LayerSpec:
    session.keep(spec.name)
    cache.ensure_layer(spec.name, make)
    return spec
