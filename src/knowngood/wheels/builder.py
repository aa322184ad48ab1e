"""Making a wheel of one green build, and proving that it installs and imports."""

import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from knowngood.files import digest_of, file_sha256, remove_tree
from knowngood.finding import Finding
from knowngood.plan.patching import texts_of
from knowngood.platforms import HOST
from knowngood.results.wheel_list import ServedCell, Wheel, combination_of, digest_of_inputs
from knowngood.run.session import Session
from knowngood.verdicts import Verdict
from knowngood.wheels import libraries
from knowngood.wheels.green_builds import GreenBuild, Refusal
from knowngood.wheels.index import WheelFolder
from knowngood.wheels.labels import WheelName, index_of, name_of
from knowngood.wheels.proof import users_machine
from knowngood.wheels.repack import metadata_of, pack


class WheelBuilder:
    def __init__(self, session: Session, target: WheelFolder) -> None:
        self._session, self._target = session, target
        self._matrix = [*(planned.cell for planned in session.plan.cells), *session.plan.unselected]
        self._published: set[str] = set()

    def name(self, build: GreenBuild, others: Sequence[GreenBuild]) -> WheelName:
        return name_of(build, others, self._matrix, self._session.config.project)

    def make(self, build: GreenBuild, others: Sequence[GreenBuild]) -> Wheel | Refusal:
        """`others` are the cells whose torches the wheel may serve too. It serves those that it imports with."""
        made_from = self._digest_of_inputs(build, others)
        earlier = next((wheel for wheel in self._target.own_wheels() if wheel.made_from == made_from), None)
        if earlier and self._target.holds(earlier):
            self._published.add(earlier.file)
            return earlier
        scratch = self._session.scratch / uuid.uuid4().hex[:8]
        try:
            outcome = self._pack_and_prove(build, others, scratch)
            if isinstance(outcome, Refusal):
                return outcome
            if outcome.file in self._published:
                reason = f"another cell's wheel is named {outcome.file} too; make their values differ more"
                return Refusal(build.id, reason)
            wheel = outcome.but(made_from=made_from)
            self._target.add(wheel, scratch / "indexes" / wheel.paths[0])
            self._published.add(wheel.file)
            return wheel
        finally:
            remove_tree(scratch)

    def _digest_of_inputs(self, build: GreenBuild, others: Sequence[GreenBuild]) -> str:
        """While this stays the same, the published wheel needs no new proof."""
        fields = {"fingerprint", "verdict", "tested_at"}
        results = [served.result.model_dump(include=fields) for served in [build, *others]]
        return digest_of(build.record.contents, results, self.name(build, others), self._session.options.engine)[:32]

    def _pack_and_prove(self, build: GreenBuild, others: Sequence[GreenBuild], scratch: Path) -> Wheel | Refusal:
        name, progress = self.name(build, others), self._session.progress
        progress.update(build.id, "packing")
        with users_machine(self._session, build, build) as machine:
            findings = list(libraries.bundled_libraries(build))
            findings += libraries.lacking_libraries(build, machine.libraries)
            if findings:
                return _refusal(build, findings)
            wheel = self._pack(build, others, name, machine.libraries, scratch)
            progress.update(build.id, "installing with pip and uv")
            trial = machine.try_wheel(wheel, scratch / "indexes")
        if trial.undeclared:  # try again as a wheel that requires them
            remove_tree(scratch)
            requiring_more = replace(build, undeclared=[*build.undeclared, *trial.undeclared])
            return self._pack_and_prove(requiring_more, others, scratch)
        if trial.findings:
            return _refusal(build, trial.findings)
        fitting = [other for other in others if self._fits(wheel, build, other, scratch)]
        if len(fitting) < len(others):  # its name and its requirement change, so it is another wheel
            remove_tree(scratch)
            return self._pack_and_prove(build, fitting, scratch)
        return wheel.but(notes=[*wheel.notes, *trial.notes])

    def _fits(self, wheel: Wheel, build: GreenBuild, other: GreenBuild, scratch: Path) -> bool:
        self._session.progress.update(build.id, f"installing beside torch {other.torch}")
        with users_machine(self._session, build, other) as machine:
            if any(libraries.lacking_libraries(build, machine.libraries)):
                return False
            return not machine.try_wheel(wheel, scratch / "indexes").findings

    def _pack(
        self, build: GreenBuild, others: Sequence[GreenBuild], name: WheelName, brought: set[str], scratch: Path
    ) -> Wheel:
        """Pack the wheel into package indexes under `scratch` that hold nothing else."""
        patches = texts_of(self._session.plan.project)
        # auditwheel reads the platform from a wheel, so a quick one comes first.
        draft = pack(build, name, f"linux_{HOST.machine}", patches, scratch / "draft", fast=True)
        platform = libraries.platform_tag(draft, brought)
        file = pack(build, name, platform, patches, scratch, fast=False)
        metadata = metadata_of(build, name)
        Path(f"{file}.metadata").write_bytes(metadata)
        wheel = Wheel(
            file=file.name,
            package=name.package,
            version=name.version,
            sha256=file_sha256(file),
            metadata_sha256=hashlib.sha256(metadata).hexdigest(),
            size=file.stat().st_size,
            requires_python=build.metadata["Requires-Python"],
            requires_torch=name.requires_torch,
            verdict=build.result.verdict or Verdict.LOADS,
            hazards=build.result.hazards,
            clean=build.result.meets("clean"),
            archs=list(dict.fromkeys(arch for artifact in build.result.artifacts for arch in artifact.archs)),
            patches=build.result.patches,
            notes=list(libraries.remarks(build, platform)),
            serves=list(map(_served, [build, *others])),
        )
        WheelFolder(scratch / "indexes").add(wheel, file)
        return wheel


def _served(build: GreenBuild) -> ServedCell:
    inputs = build.result.inputs
    return ServedCell(
        cell=build.id,
        inputs=digest_of_inputs(inputs),
        index=index_of(build),
        cuda=str(build.cuda),
        torch=str(build.torch) if build.torch else None,
        combination=combination_of(build.result.axes, inputs) if inputs else {},
    )


def _refusal(build: GreenBuild, findings: Sequence[Finding]) -> Refusal:
    return Refusal(build.id, findings[0].message, findings)
