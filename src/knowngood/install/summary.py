"""Each package's line, and the notes under them."""

import json
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from knowngood.binary.archs import notes_on_extra_kernels
from knowngood.environment.checkup import Proof
from knowngood.environment.environment import Environment
from knowngood.environment.proof import NEEDS_A_GPU
from knowngood.install.atlas_port import needs_the_atlas_port
from knowngood.install.changes import FileChanges
from knowngood.install.outcome import InstallOutcome, PackageOutcome
from knowngood.install.proving import InstallProof
from knowngood.install.stored_builds import BuiltWheel
from knowngood.install.verdicts import known_defects
from knowngood.model import CellResult
from knowngood.redaction import shows_a_secret
from knowngood.resolve.plan import InstallPlan, OriginKind, PlannedPackage
from knowngood.resolve.uv_project import project_folder_of
from knowngood.results.atlas import Atlas
from knowngood.verdicts import Verdict


def of_plan(plan: InstallPlan, asked: Collection[str], environment: Environment, atlas: Atlas) -> InstallOutcome:
    planned = {package.name for package in plan.packages}
    torch = plan.new_torch or environment.host.torch
    outcomes = []
    for package in plan.packages:
        is_ported = bool(package.source and needs_the_atlas_port(package.source, torch, atlas))
        outcomes.append(_planned(package, asked, atlas).but(ported=is_ported))
    for name in asked:
        installed = environment.distributions.get(name)
        if name not in planned and installed:
            version = installed.version
            there = _planned(PlannedPackage(name, version, installed.origin, before=version), asked, atlas)
            origin = "index" if installed.origin.kind is OriginKind.INDEX else "local"
            outcomes.append(there.but(is_changed=False, origin=origin))
    outcomes.sort(key=lambda outcome: (outcome.is_asked_for, outcome.name))
    return InstallOutcome(packages=outcomes, removed=plan.remove)


def _planned(package: PlannedPackage, asked: Collection[str], atlas: Atlas) -> PackageOutcome:
    fields: dict[str, Any] = {"origin": "index"}
    if package.source:
        fields["origin"] = "built"
    elif package.supplier:
        fields |= {"origin": package.supplier.party, "supplier": package.supplier.name}
    elif package.wheel and package.wheel.index.partition("#")[0].endswith(".whl"):  # named by its own address
        fields["origin"] = "local"
    faults, hazards = known_defects(package, atlas)
    notes = [f"a GPU's audit found a fault in this release: {fault.message} ({fault.cause})" for fault in faults]
    notes += notes_on_extra_kernels(package.name)
    entry = atlas.entry(package.name)
    if entry and entry.installation.builds_on_first_use:
        notes.append("it compiles its kernels on first use, so start your program with `knowngood exec --`")
    return PackageOutcome(
        name=package.name,
        version=str(package.version),
        before=package.before,
        is_asked_for=package.name in asked,
        hazards=hazards,
        notes=notes,
        **fields,
    )


def of_installation(
    plan: InstallPlan,
    asked: Collection[str],
    built: Mapping[str, BuiltWheel],
    proof: InstallProof,
    checked: Mapping[str, CellResult],
    environment: Environment,
    atlas: Atlas,
) -> InstallOutcome:
    faulty = {package.name for package in plan.packages if known_defects(package, atlas)[0]}
    outcomes = []
    for outcome in of_plan(plan, asked, environment, atlas).packages:
        outcome = _with_its_import(outcome, proof.imports)
        if outcome.name in proof.need_torch_first:
            outcome = outcome.but(notes=[*outcome.notes, "import torch before it, since it does not do that itself"])
        if wheel := built.get(outcome.name):
            notes = [*outcome.notes, *wheel.record.notes]
            outcome = outcome.but(
                reused=wheel.is_reused, ported=bool(wheel.record.patch), patch=wheel.record.patch, notes=notes
            )
        if check := checked.get(outcome.name):
            outcome = _with_its_check(outcome, check, outcome.name in faulty)
        outcomes.append(outcome)
    return InstallOutcome(packages=outcomes, removed=plan.remove)


def _with_its_import(outcome: PackageOutcome, imports: Proof) -> PackageOutcome:
    name = outcome.name
    if name in imports.imported:
        notes = list(outcome.notes)
        if outcome.is_asked_for and name in imports.notes:
            notes.append(imports.notes[name])
        return outcome.but(verdict="loads", proof="imported", notes=notes)
    if imports.not_tried.get(name) == NEEDS_A_GPU:
        return outcome.but(verdict="links", proof="its import needs a GPU, and was not tried")
    if name in imports.failed:
        return outcome.but(proof=f"by itself it fails, and what needs it imports: {imports.failed[name]}")
    return outcome.but(proof=imports.not_tried.get(name, "a library, with nothing to import"))


def _with_its_check(outcome: PackageOutcome, check: CellResult, has_a_known_fault: bool) -> PackageOutcome:
    if check.verdict is not Verdict.VERIFIED or not check.gpu:
        return outcome.but(proof=f"{outcome.proof}; its check proved nothing: {check.stages['kernels'].reason}")
    known = {(hazard.cause, hazard.kernel) for hazard in outcome.hazards}
    hazards = [*outcome.hazards, *(each for each in check.hazards if (each.cause, each.kernel) not in known)]
    outcome = outcome.but(hazards=hazards, proof=f"passed its check on {check.gpu.name}")
    # The check here is not sanitized, so it can pass beside a fault that the audit has seen.
    return outcome if has_a_known_fault else outcome.but(verdict="verified")


def notes_on(changes: FileChanges) -> list[str]:
    notes = [f"{package} overwrites files of {owner}, as under pip" for owner, package in changes.overwritten.items()]
    notes += [f"{path} was in the way, and is kept as {name.name}" for path, name in changes.kept_as.items()]
    return notes


def notes_on_uv_project(
    plan: InstallPlan, asked: Collection[str], built: Mapping[str, BuiltWheel], environment: Environment
) -> list[str]:
    folder = project_folder_of(Path(environment.imports.prefix))
    lasting = [
        package
        for package in plan.packages
        if package.name in asked or package.before or package.source or package.wheel
    ]
    lasting = [package for package in lasting if package.origin.address != str(folder)]
    if not (folder and lasting):
        return []
    requirements, sources, wheels = [], [], []
    for package in lasting:
        requirements.append(f"{package.name}=={package.version}")
        if package.name in built and not package.origin.is_editable:
            wheels.append(str(built[package.name].path))
            sources.append(f'{package.name} = {{ path = "wheels/{built[package.name].path.name}" }}')
        elif package.origin.is_editable:
            sources.append(f"{package.name} = {{ path = {json.dumps(package.origin.address)}, editable = true }}")
        elif package.wheel and (package.supplier or package.origin.address) and not shows_a_secret(package.wheel.url):
            key, place = (
                ("path", package.wheel.url) if package.wheel.url.startswith("file:") else ("url", package.wheel.url)
            )
            sources.append(f"{package.name} = {{ {key} = {json.dumps(place)} }}")
    torch = environment.distributions.get("torch")
    if torch and "torch" not in (package.name for package in lasting):
        requirements.append(f"torch=={torch.version}")

    lines = [
        "uv.lock rules this environment, so the next `uv run` or `uv sync` would undo this. "
        f"To make it last, add to {folder}/pyproject.toml:"
    ]
    lines += ["  [project]", f"  dependencies = {json.dumps(requirements)}"]
    if sources:
        lines += ["  [tool.uv.sources]", *(f"  {source}" for source in sources)]
    if wheels:
        place = shlex.quote(str(folder / "wheels"))
        lines += ["and keep what was built beside it:", f"  mkdir -p {place} && cp {shlex.join(wheels)} {place}"]
    return ["\n".join(lines)]
