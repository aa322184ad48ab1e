"""Completing a cell's packages just before it runs.

Planning runs none of a package's code. So only now can the cell's sdists be built, and dynamic requirements be learned:
those that a build back end computes, and those in the metadata of a wheel that was just built.
"""

from dataclasses import replace

from knowngood.build_messages import BackendAnswer
from knowngood.cell.build_stage import ask_backend
from knowngood.cell.dependency_build import DependencyError
from knowngood.cell.kernel_stage import machine_has_gpu
from knowngood.layers.cache import layer_path
from knowngood.layers.requirements import installed_by
from knowngood.plan import rules
from knowngood.plan.planner import PlannedCell, build_and_test_requirements
from knowngood.requirements import name_of, parse_requirement
from knowngood.run.build_requirements import has_own_torch, with_packages
from knowngood.run.guessed_packages import without_wrong_guesses
from knowngood.run.sdists import with_sdists_built
from knowngood.run.session import Session
from knowngood.sources.declared_requirements import requirements_in, requirements_in_metadata
from knowngood.versions import TorchVersion

_LONGEST_CHAIN = 10  # of sdists, each of which names the next only once it is built


def with_all_requirements(session: Session, planned: PlannedCell) -> PlannedCell:
    """Returns the cell with all its packages, or ruled out. Raises DependencyError if an sdist does not build."""
    planned = with_dependencies(session, planned)
    if planned.traits.requirements.is_complete or session.config.build.kind != "wheel" or has_own_torch(planned):
        return planned
    for _ in range(2):  # the back end may give the metadata only once it has what it asked for
        if planned.ruled_out:
            break
        with session.workspace(planned) as workspace:
            answer = ask_backend(planned, session.config.build, workspace, session.sharing)
        extended = _with_backend_requirements(session, planned, answer)
        if extended is planned:
            break
        planned = with_dependencies(session, extended)
        if answer.metadata:
            break
    return planned


def _with_backend_requirements(session: Session, planned: PlannedCell, answer: BackendAnswer) -> PlannedCell:
    requires = requirements_in_metadata(answer.metadata)
    if rule := rules.own_requirements(requires, planned.layers["python"].version, _torch_of(planned)):
        return replace(planned, ruled_out=rule)
    for_build = requirements_in(answer.requires)
    if answer.metadata:
        for_the_cell = build_and_test_requirements(session.config, planned.traits)
        planned = without_wrong_guesses(planned, [*for_the_cell, *for_build, *requires.packages])
    guessed = set(map(parse_requirement, planned.traits.requirements.packages))
    new = [text for text in requires.packages if parse_requirement(text) not in guessed]
    return with_packages(session, planned, for_build, new)


def with_dependencies(session: Session, planned: PlannedCell) -> PlannedCell:
    """Builds the cell's sdists, and adds what the resulting wheels require."""
    for _ in range(_LONGEST_CHAIN):
        if planned.ruled_out or not planned.sdists:
            break
        planned = _with_needed_sdists_built(session, planned)
        if not planned.sdists:
            break
        if has_own_torch(planned):
            break
        declared: list[str] = []
        for metadata in sorted(layer_path(planned.layers["built"].name).glob("*.dist-info/METADATA")):
            requires = requirements_in_metadata(metadata.read_text(errors="replace"))
            if rule := rules.dependency_requirements(requires, planned.layers["python"].version, _torch_of(planned)):
                return replace(planned, ruled_out=rule)
            declared += requires.packages
        extended = with_packages(session, planned, [], declared)
        if extended is planned:
            break
        planned = extended
    return planned


def _with_needed_sdists_built(session: Session, planned: PlannedCell) -> PlannedCell:
    """Where no test would run, a package that only the tests need may fail to build."""
    try:
        return with_sdists_built(session, planned)
    except DependencyError as error:
        config, name = session.config, name_of(error.package.name)
        for_the_build = [*config.build.requires, *planned.traits.requires, *planned.traits.requirements.packages]
        is_for_tests = name in map(name_of, config.test.requires) and name not in map(name_of, for_the_build)
        if not is_for_tests or machine_has_gpu():
            raise
        session.progress.note(f"{name} does not build, and is left out: only the tests need it, and none runs here")
        others = [sdist for sdist in planned.sdists if sdist.package != error.package]
        layers = dict(planned.layers)
        layers["pip"] = layers["pip"].but(sdists=others)
        return _with_needed_sdists_built(session, replace(planned, layers=layers))


def _torch_of(planned: PlannedCell) -> TorchVersion | None:
    return TorchVersion.parse(planned.layers["torch"].version) if "torch" in planned.layers else None


def notes_on_packages(planned: PlannedCell, completed: PlannedCell) -> list[str]:
    """Notes for the result, on the packages that were built from source or added after planning."""
    notes = []
    if completed.sdists:
        names = ", ".join(f"{sdist.package.name} {sdist.package.version}" for sdist in completed.sdists)
        notes.append(f"built from source, for lack of a wheel: {names}")
    added = installed_by(completed.layers.get("pip")).items() - installed_by(planned.layers.get("pip")).items()
    if added:
        names = ", ".join(f"{name} {version}" for name, version in sorted(added))
        notes.append(f"only its build told that it needs {names}; `build.requires` would put that into the lock")
    if left_out := installed_by(planned.layers.get("pip")).keys() - installed_by(completed.layers.get("pip")).keys():
        notes.append(f"its build told that it does not need {', '.join(sorted(left_out))}, so the cell lacks that")
    return notes
