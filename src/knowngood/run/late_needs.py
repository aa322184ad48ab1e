"""What a project needs beyond the plan, where only running its build back end can tell."""

from dataclasses import replace

from knowngood.cell.asking import ask_backend
from knowngood.layers import requirements
from knowngood.layers.requirements import installed_by, name_of, unmet
from knowngood.messages import BackendAnswer
from knowngood.plan import rules
from knowngood.plan.planner import PlannedCell
from knowngood.run.session import Session
from knowngood.sources.needs import needs_in_metadata, requirements_in
from knowngood.versions import TorchVersion


def with_late_needs(session: Session, planned: PlannedCell) -> PlannedCell:
    """The cell with more wheels, or ruled out, or as it was."""
    if planned.traits.needs.is_complete or session.config.build.kind != "wheel" or planned.needs_host:
        return planned
    for _ in range(2):  # the back end may give the metadata only once it has what it asked for
        with session.workspace(planned) as workspace:
            answer = ask_backend(planned, session.config.build, workspace, session.sharing)
        before, planned = planned, _supplied(planned, answer)
        if answer.metadata or planned is before:
            break
    return planned


def _supplied(planned: PlannedCell, answer: BackendAnswer) -> PlannedCell:
    python, torch, locked = planned.layers["python"].version, planned.layers.get("torch"), planned.layers.get("pip")
    needs = needs_in_metadata(answer.metadata)
    if rule := rules.own_requirements(needs, python, TorchVersion.parse(torch.version) if torch else None):
        return replace(planned, ruled_out=rule)

    installed, foreseen = installed_by(torch, locked), set(map(name_of, planned.traits.needs.packages))
    asked = unmet(requirements_in(answer.requires), python, installed)
    dependencies = [text for text in unmet(needs.packages, python, installed) if name_of(text) not in foreseen]
    if not (asked or dependencies):
        return planned
    moved = set(map(name_of, [*asked, *dependencies]))
    required = [*asked, *(f"{name}=={version}" for name, version in installed_by(locked).items() if name not in moved)]
    obstacles = requirements.find_obstacles(dependencies, required, python, installed_by(torch))
    if rule := rules.dependency_moves_torch(obstacles):
        return replace(planned, ruled_out=rule)
    available = [text for text in dependencies if text not in obstacles]
    if not (asked or available):
        return planned
    wheels = requirements.pin([*required, *available], python, installed_by(torch))
    return replace(planned, layers=planned.layers | {"pip": wheels})


def late_notes(planned: PlannedCell, completed: PlannedCell) -> list[str]:
    added = installed_by(completed.layers.get("pip")).items() - installed_by(planned.layers.get("pip")).items()
    if not added:
        return []
    named = ", ".join(f"{name} {version}" for name, version in sorted(added))
    return [f"only its build told that it needs {named}; `build.requires` would put that into the lock"]
