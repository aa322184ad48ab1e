"""Building an extension as a cell, against the environment's own torch and Python, and porting it if it is red."""

import os
import re
from pathlib import Path

from knowngood.causes import Cause
from knowngood.cell.build_stage import ask_backend
from knowngood.config.load import Project
from knowngood.errors import UnavailableError
from knowngood.files import remove_tree, write_atomically
from knowngood.finding import Finding
from knowngood.install import stored_builds
from knowngood.install.atlas_port import atlas_port_of, needs_the_atlas_port
from knowngood.install.build_settings import PackageSettings
from knowngood.install.outcome import CannotInstallError
from knowngood.install.packing import pack
from knowngood.install.stored_builds import BuiltWheel
from knowngood.install.toolchain import project_of
from knowngood.install.workshop import ProgressOf, Workshop
from knowngood.layers import system
from knowngood.messages import Interpreter
from knowngood.model import SYSTEM
from knowngood.own_files import PATCH
from knowngood.plan.lock import IndexAccess
from knowngood.plan.planner import Plan, Planner
from knowngood.port import guard
from knowngood.port.failed_build import FailedBuild
from knowngood.port.fix import is_red, search_port
from knowngood.port.loop import Stuck
from knowngood.port.patch_body import write_body
from knowngood.port.steps import merged
from knowngood.port.trials import load_build
from knowngood.resolve.plan import SourcePackage
from knowngood.results.atlas import Atlas
from knowngood.results.store import Store
from knowngood.run.downloads import download_for
from knowngood.run.matrix import run_apart
from knowngood.run.session import RunOptions, Session
from knowngood.scaffold.layout import empty_submodules
from knowngood.sources.declared_requirements import requirements_in
from knowngood.sources.hunks import encoded
from knowngood.sources.patches import Patch
from knowngood.verdicts import GOOD, Verdict
from knowngood.versions import CudaVersion

_CUTLASS = {11: "3.5.1", 12: "3.8.0"}  # by CUDA's major version
_NEWEST_CUTLASS = "4.2.0"


class CudaBuild:
    """`folder` is where its wheel is stored. Its logs stay there if it fails."""

    def __init__(
        self,
        source: SourcePackage,
        settings: PackageSettings,
        python: Interpreter,
        workshop: Workshop,
        atlas: Atlas,
        folder: Path,
    ) -> None:
        self._source, self._settings, self._python, self._atlas = source, settings, python, atlas
        self._workshop, self._folder = workshop, folder
        self._progress = ProgressOf(workshop.progress, source.name)
        self._store = Store(folder / "work")
        if not python.torch_cuda:
            message = f"{source.name} compiles CUDA code, and torch {python.torch} is for no CUDA"
            fix = "name a CUDA build of torch in this command too, such as torch==2.11.0+cu130"
            raise CannotInstallError.of(Cause.TORCH_CPU_BUILD, message, fix)
        self._tools = workshop.toolchains.for_cuda(python)
        workshop.show_to_builds(self._tools)
        jobs = os.environ.get("MAX_JOBS", "")
        self._options = RunOptions(jobs=int(jobs) if jobs.isdecimal() else None, given_engine=workshop.engine)
        self._keys = merged(settings.build.model_dump(exclude_unset=True), {"env": self._tools.variables})
        self._patches = settings.patches
        self._reasons: list[str] = []  # of our edits

    def _project(self) -> Project:
        source, snapshot = self._source, self._source.snapshot
        matrix = self._tools.axes | {"torch": SYSTEM, "arch": str(self._workshop.gpus.archs)}
        if self._settings.cutlass:
            matrix["cutlass"] = _CUTLASS.get(CudaVersion.parse(str(self._python.torch_cuda)).major, _NEWEST_CUTLASS)
        place = {"folder": str(snapshot.root), "subdir": None if snapshot.subdir == "." else snapshot.subdir}
        keys = {"source": place, "matrix": matrix, "build": self._keys, "patches": self._patches}
        return project_of(keys, self._python, source.origin.address or source.name, self._settings.secrets)

    def _plan(self, project: Project) -> Plan:
        planner = Planner(project, IndexAccess.IF_UNLOCKED, [], self._progress)
        plan = planner.plan(planner.select([])[0], [])
        planner.lock.save(whole_matrix=False)
        (planned,) = plan.cells
        if planned.unavailable:
            raise planned.unavailable
        if planned.ruled_out:
            message = f"{self._source.name} can't be built here: {planned.ruled_out.detail}"
            raise CannotInstallError.of(Cause.PACKAGE_VERSION_SKEW, message, "ask for another release of it")
        return plan

    def ask_for_metadata(self) -> str:
        """Empty where the back end fails, which the build will then show."""
        self._progress.update(self._source.name, "asking its build what it requires")
        project = self._project()
        plan = self._plan(project)
        with Session(plan, self._options, self._progress) as session, session.workspace(plan.cells[0]) as workspace:
            answer = ask_backend(plan.cells[0], project.config.build, workspace, session.sharing)
        self._keys["requires"] = [*self._keys.get("requires", []), *requirements_in(answer.requires)]
        return answer.metadata

    def download(self) -> None:
        download_for(self._plan(self._project()), self._options, self._progress)
        if self._take_the_atlas_port(is_said=False):  # it may require more
            download_for(self._plan(self._project()), self._options, self._progress)

    def build(self) -> BuiltWheel:
        remove_tree(self._store.folder)
        is_known_to_fail = needs_the_atlas_port(self._source, system.torch_of(self._python), self._atlas)
        is_ported = is_known_to_fail and self._take_the_atlas_port()
        build = self._run()
        if is_red(build.result) and not is_ported and self._take_the_atlas_port():
            build = self._run()
        if is_red(build.result):
            build = self._port(build)
        elif build.result.verdict not in GOOD:
            finding = build.result.findings[0]
            raise UnavailableError(f"{self._source.name} could not be built: {finding.message}", finding.fix)

        patch = self._patch_of(build)
        text = patch.text if patch else None
        wheel = pack(build.log.with_name("artifacts"), self._folder, text, self._settings.strays)
        notes = [note for note in build.result.notes if "went on without it" in note]
        if self._settings.strays:
            notes.append(
                f"left out of its wheel, since only the checkout can import it: {', '.join(self._settings.strays)}"
            )
        built = stored_builds.store(wheel, text, patch.risks if patch else (), notes)
        remove_tree(self._store.folder)
        return built

    def _run(self) -> FailedBuild:
        project = self._project()
        plan = self._plan(project)
        (result,) = run_apart(plan, self._options, self._store, self._progress)
        return load_build(result, plan.cells[0], project, self._store)

    def _take_the_atlas_port(self, is_said: bool = True) -> bool:
        entry, port = self._settings.atlas_entry, atlas_port_of(self._source, self._atlas)
        if not (entry and entry.ported and port):
            return False
        patch, _ = port
        write_atomically(self._store.folder / PATCH, encoded(patch.text))
        self._patches, self._reasons = [{"file": str(self._store.folder / PATCH)}], patch.reasons
        self._keys = merged(self._keys, entry.ported.installation.build_keys)
        if is_said:
            self._progress.note(f"{self._source.name} is built with the atlas's port")
        return True

    def _port(self, red: FailedBuild) -> FailedBuild:
        outcome, _ = search_port(
            self._project(), self._store, [red.result], [], False, None, self._options, self._progress
        )
        if outcome.fixed:
            self._reasons += outcome.port.reasons
            return outcome.proved[red.result.id]
        (stuck,) = outcome.unfixed.values()
        if not self._leaves_it_to_the_proof(stuck.attempt) or guard.loss([red], stuck.attempt):
            raise CannotInstallError(*self._why_it_stays_red(stuck))
        for step in stuck.passed:
            self._reasons += step.reasons if step.files else []
        return stuck.attempt

    def _patch_of(self, build: FailedBuild) -> Patch | None:
        """Our edits alone, without the patches of the user's own config."""
        if not self._reasons:
            return None
        before = build.source.unpatched or build.source
        if self._settings.patches:
            before = self._plan(self._project()).cells[0].snapshot
        return Patch.of(PATCH, list(dict.fromkeys(self._reasons)), write_body(before, build.source, build.secrets))

    def _why_it_stays_red(self, stuck: Stuck) -> list[Finding]:
        result, source = stuck.attempt.result, self._source
        if result.verdict is Verdict.ERROR and not is_red(result):
            raise UnavailableError(f"{source.name} could not be built: {result.findings[0].message}")
        first, *others = result.findings
        what = "does not build" if result.verdict is Verdict.BUILD_FAILED else "builds, and does not import"
        lines = [first.fix, f"It was not ported: {stuck.reason.partition('; --with')[0]}"]
        if empty := empty_submodules(source.snapshot):
            lines.insert(0, f"fill the empty submodule {', '.join(empty)}: git submodule update --init --recursive")
        lines.append(f"The log is {stuck.attempt.log.with_name(os.path.basename(result.log or 'build.log'))}")
        message = f"{source.name} {source.version} {what}: {first.message}"
        return [first.but(message=_outside_a_matrix(message), fix=_outside_a_matrix("\n".join(lines))), *others]

    def _leaves_it_to_the_proof(self, build: FailedBuild) -> bool:
        """A cell has only the wheel. A module that it lacks may come with another package, or lie in the checkout."""
        result = build.result
        if result.verdict is not Verdict.IMPORT_FAILED:
            return False
        return self._source.origin.is_editable or all(finding.module for finding in result.findings)


def _outside_a_matrix(text: str) -> str:
    """This user has no cell to open, and does not know a container's folders."""
    return re.sub(r"; `knowngood shell CELL`[^;\n]*|/work/(site|src)/", "", text)
