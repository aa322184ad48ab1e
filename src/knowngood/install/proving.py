"""Importing what is new, and all that it could have broken, in the trial environment."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from knowngood.binary.archs import package_runs_on
from knowngood.causes import Cause
from knowngood.data.cuda_wheels import is_cuda_wheel, wheel_that_mends
from knowngood.environment import hardware
from knowngood.environment.checkup import Proof
from knowngood.environment.environment import Environment
from knowngood.environment.proof import (
    MISSING_MODULE,
    NEEDS_A_GPU,
    explain_failure,
    import_packages,
    retried_with_the_stub,
)
from knowngood.errors import UnavailableError
from knowngood.finding import Finding
from knowngood.install.dependencies import must_suit_torch, spared_by_the_atlas
from knowngood.install.workshop import Workshop
from knowngood.requirements import name_of
from knowngood.resolve.target import PackageStatus
from knowngood.results.atlas import Atlas


@dataclass(frozen=True)
class InstallProof:
    imports: Proof
    failures: dict[str, list[Finding]] = field(default_factory=dict)  # by package: why the change can't be made
    missing_modules: dict[str, str] = field(default_factory=dict)  # by package
    need_torch_first: Sequence[str] = ()
    missing_cuda_wheels: dict[str, str] = field(default_factory=dict)  # by package


def prove(
    original: Environment,
    trial: Environment,
    asked: Collection[str],
    changed: Collection[str],
    overwritten: Collection[str],
    workshop: Workshop,
    atlas: Atlas,
) -> InstallProof:
    """`changed` are the packages that are new, replaced or removed."""
    new = [name for name in dict.fromkeys([*asked, *changed]) if name in trial.distributions]
    new = [name for name in new if name in asked or not is_cuda_wheel(name)]  # importing torch loads those
    bystanders = [name for name in _could_break(trial, changed, overwritten) if name not in new]
    imports = _import(trial, [*new, *bystanders], workshop, "trial", searched=set(asked) - {"torch"})

    # One that did not import before is not this change's doing. Nor is a dependency of which only a part is used.
    spared = spared_by_the_atlas(trial, changed, atlas) if imports.failed else set()
    extensions = {status.name for status in trial.packages if must_suit_torch(status)} - spared
    unasked = [name for name in imports.failed if name not in asked and name in original.distributions]
    broken_before = _import(original, unasked, workshop, "original").failed if unasked else {}
    after_torch = [status.name for status in trial.packages if status.name in new and _needs_torch_first(status, trial)]
    proof = InstallProof(imports, need_torch_first=after_torch)
    for name, error in imports.failed.items():
        is_needed = name in asked or (name in extensions and name in changed)
        if is_needed or (name in unasked and name not in broken_before):
            proof.failures[name] = _explain(name, error, trial, is_new=name in new)
            if missing := MISSING_MODULE.match(error):
                proof.missing_modules[name] = missing[1]
            wheel = wheel_that_mends(error, trial.python.torch_cuda)
            if wheel and wheel not in trial.distributions:
                proof.missing_cuda_wheels[name] = wheel
    for name, module in _lost_modules(original, trial, bystanders):
        message = f"{name} imports now, and would not after this: {module} would no longer be on Python's path"
        proof.failures[name] = [Finding.of(Cause.IMPORT_ERROR, message, fix=f"upgrade {name} in the same command")]
    for name, finding in _lacking_gpu_code(trial, changed, workshop.gpus.capabilities):
        proof.failures.setdefault(name, []).append(finding)
    return proof


def _could_break(trial: Environment, changed: Collection[str], overwritten: Collection[str]) -> list[str]:
    """Those that lose a file or need a changed package. A change of torch or its libraries affects every extension."""
    affected = set(overwritten)
    if any(name in ("torch", "numpy") or is_cuda_wheel(name) for name in changed):
        affected.update(status.name for status in trial.packages)
    for name in changed:
        for status in trial.packages:  # many an extension imports more than it declares
            if name in trial.copies and _imports(trial, status.name, name):
                affected.add(status.name)
    requirers: dict[str, list[str]] = {}
    for name, distribution in trial.distributions.items():
        for requirement in distribution.metadata.requires:
            requirers.setdefault(name_of(requirement), []).append(name)
    queue = [*changed, *overwritten]
    for name in queue:  # it grows
        queue += [requirer for requirer in requirers.get(name, []) if requirer not in queue]
    affected.update(queue)
    return sorted(name for name in affected if name in trial.distributions and not is_cuda_wheel(name))


def _lost_modules(original: Environment, trial: Environment, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """As when another package's .pth file changes. The proof would then import them under some other name."""
    for name in names:
        if name in original.distributions:
            for module in original.distributions[name].modules.keys() - trial.distributions[name].modules.keys():
                if original.imports.find(module) and not trial.imports.find(module):
                    yield name, module


def _imports(trial: Environment, importer: str, name: str) -> bool:
    if importer not in trial.copies or importer == "torch":
        return False
    imported = {module.partition(".")[0] for module in trial.copies[importer].code.required_modules}
    return not imported.isdisjoint(trial.copies[name].modules)


def _import(
    environment: Environment, names: Sequence[str], workshop: Workshop, label: str, searched: Collection[str] = ()
) -> Proof:
    if environment.torch:  # the others are not tried if it fails
        names = list(dict.fromkeys(["torch", *names]))
    work = workshop.scratch / f"proof-{label}" / "work"
    proof = import_packages(environment, names, workshop.engine, work, searched=searched)
    proof = retried_with_the_stub(proof, environment, workshop.engine, work, workshop.progress)
    waiting = [name for name, reason in proof.not_tried.items() if reason == NEEDS_A_GPU]
    if not (waiting and workshop.gpus.here):
        return proof
    with contextlib.suppress(UnavailableError):  # the engine can't hand the GPU on
        again = import_packages(environment, waiting, workshop.engine, work, gpu=True, searched=searched)
        not_tried = {name: reason for name, reason in proof.not_tried.items() if name not in waiting}
        imported, failed = proof.imported + again.imported, proof.failed | again.failed
        proof = Proof(proof.engine, imported, failed, not_tried | again.not_tried, proof.notes | again.notes)
    return proof


def _explain(name: str, error: str, trial: Environment, is_new: bool) -> list[Finding]:
    findings = explain_failure(name, error, trial)
    version = trial.distributions[name].version if name in trial.distributions else ""
    what = "would not import" if is_new else "imports now, and would not after this"
    first = findings[0].but(message=f"{name} {version} {what}: {findings[0].message}")
    return [first, *findings[1:]]


def _lacking_gpu_code(
    trial: Environment, changed: Collection[str], capabilities: Sequence[str]
) -> Iterator[tuple[str, Finding]]:
    for status in trial.packages:
        for capability in gpus_without_code(status, capabilities) if status.name in changed else []:
            message = f"{status.name} {status.version} holds no code for compute capability {capability}"
            fix = "take a build of it for that GPU, or name your GPU with --gpu"
            yield status.name, Finding.of(Cause.NO_KERNEL_IMAGE, message, f"it has {', '.join(_archs_of(status))}", fix)


def gpus_without_code(status: PackageStatus, capabilities: Sequence[str]) -> list[str]:
    archs = _archs_of(status)
    return [capability for capability in capabilities if not package_runs_on(status.name, archs, capability)]


def _archs_of(status: PackageStatus) -> list[str]:
    return hardware.archs_of(status.checked.examined.package.binaries) if status.checked else []


def _needs_torch_first(status: PackageStatus, trial: Environment) -> bool:
    """The proof imports torch first, as most programs do. Without that, the loader does not find torch's libraries."""
    if status.name == "torch" or not status.checked or trial.copies[status.name].code.mentions("torch"):
        return False
    binaries = status.checked.examined.package.binaries
    return any(name.startswith(("libc10", "libtorch")) for binary in binaries for name in binary.needed)
