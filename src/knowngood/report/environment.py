"""What `check --env` found, for a terminal and as JSON."""

from typing import Any

from knowngood.engines.protocol import WHERE_CELLS_RUN
from knowngood.environment.checkup import Checkup, Proof
from knowngood.report.findings import render_fix, wrapped
from knowngood.report.text import paragraphs, plural, printable, titled
from knowngood.resolve.advice_install import our_command
from knowngood.resolve.conflicts import Conflict
from knowngood.resolve.plan import InstallPlan, OriginKind
from knowngood.resolve.target import PackageStatus

_WORDS = {True: "loads", False: "will not load", None: "can't be told"}
_MOST_REMARKS = 4
_PACKAGE_FIELDS = ("name", "version", "loads", "why", "findings", "notes")


def _remarks_on(status: PackageStatus) -> list[str]:
    """What there is to say about a package beyond its `why`."""
    messages = []
    # A failing package's `why` sums up its findings. torch's findings are also about CUDA wheels and the GPU.
    if status.loads is not False or status.name == "torch":
        messages = [finding.message for finding in status.findings]
    # `why` may say "it requires" where the finding names the package.
    repetitions = (status.why, status.name + status.why.removeprefix("it"))
    remarks = [message for message in dict.fromkeys(messages) if message not in repetitions]
    remarks += status.notes
    if len(remarks) <= _MOST_REMARKS:
        return remarks
    return [*remarks[:_MOST_REMARKS], f"and {len(remarks) - _MOST_REMARKS} more, which --json lists"]


def _lines_of(status: PackageStatus, width: int) -> list[str]:
    title = f"{status.name} {status.version}".strip()
    verdict = _WORDS[status.loads]
    if status.why:
        verdict += f": {status.why}"
    lines = [printable(f"  {title:<{width}}  {verdict}")]
    lines += [wrapped(remark, " " * (width + 6)) for remark in _remarks_on(status)]
    return lines


def _named_or_counted(names: list[str], noun: str) -> str:
    return ", ".join(names) if len(names) < _MOST_REMARKS else plural(len(names), noun)


def _what_changes(plan: InstallPlan, checkup: Checkup) -> str:
    named = {status.name for status in checkup.packages} | {"torch"}
    steps = []
    if plan.search_path is not None:
        steps.append("take a folder off LD_LIBRARY_PATH")
    steps += [_what_becomes_of(name, version, checkup) for name, version in plan.versions.items() if name in named]
    if others := [name for name in plan.versions if name not in named]:
        steps.append(f"install {_named_or_counted(others, 'other package')}")
    if plan.from_source:
        steps.append(f"build {', '.join(plan.from_source)} from source, whose own needs were not checked")
    if plan.remove:
        steps.append(f"remove {_named_or_counted(list(plan.remove), 'CUDA wheel')}")
    return "; ".join(steps)


def _what_becomes_of(name: str, version: str, checkup: Checkup) -> str:
    # For a package that is installed from an address, uv gives that address in place of a version.
    for package in checkup.resolved.plan.packages:
        if package.name == name and package.version:
            version = package.version
    installed = checkup.environment.distributions.get(name)
    if not installed:
        return f"add {name} {version}"
    if installed.version != version:
        return f"{name} {installed.version} to {version}"
    status = checkup.status_of(name)
    if status and status.is_damaged:
        return f"install {name} {version} again"
    return f"{name} {version} to another build"


def _conflicts(checkup: Checkup) -> list[Conflict]:
    """Where no index could be asked, nothing is known to conflict."""
    return [] if checkup.resolved.failure else list(checkup.resolved.conflicts)


def _plan(checkup: Checkup) -> list[str]:
    resolved, plan = checkup.resolved, checkup.wheel_plan
    blocks = []
    for conflict in _conflicts(checkup):
        blocks.append(wrapped(f"no plan: {' and '.join(conflict.packages)} conflict. {conflict.reason}"))
    if resolved.failure:
        blocks.append(wrapped(f"no plan could be looked for: {resolved.failure}"))
    command = checkup.command(plan) if plan else ""
    for status in checkup.packages:
        for fix in dict.fromkeys(finding.fix for finding in status.findings):
            if fix != command:
                blocks.append(f"for {status.name}:\n{render_fix(fix, '  ')}")
    if plan:
        title = "for the others" if resolved.conflicts or resolved.beyond_installers else "plan"
        summary = wrapped(f"{title}: {_what_changes(plan, checkup)}")
        blocks.append(f"{summary}\n  {printable(command)}")
    if checkup.can_be_mended:
        mend = our_command("install", checkup.environment.target, "--mend")
        blocks.append(f"knowngood can do this, and prove it before anything changes:\n  {printable(mend)}")
    return blocks


def render_checkup(checkup: Checkup) -> str:
    python, gpu = checkup.environment.python, checkup.environment.gpu
    title = f"Python {python.release} at {python.executable}"
    if gpu:
        title += f", {gpu.name}, driver {gpu.driver}"
    width = max((len(f"{status.name} {status.version}") for status in checkup.packages), default=0)
    lines = []
    for status in checkup.packages:
        lines += _lines_of(status, width)
    if not lines:
        lines.append("  nothing here links against torch or CUDA")
    return paragraphs(titled(printable(title), lines), *_plan(checkup))


def render_proof(proof: Proof) -> str:
    where = WHERE_CELLS_RUN[proof.engine]
    lines = [f"{name} fails: {error}" for name, error in proof.failed.items()]
    lines += [f"{name} was not tried: {why}" for name, why in proof.not_tried.items()]
    lines += [f"{name}: {note}" for name, note in proof.notes.items()]
    if proof.imported:
        lines.append(f"imported: {', '.join(proof.imported)}")
    if not lines:
        lines.append("nothing was tried, since nothing here links against torch or CUDA")
    outcome = "proved" if proof.passed else "NOT proved"
    title = f"{outcome}, in a copy of the environment {where}:"
    return "\n".join([title, *(wrapped(line, "  ") for line in lines)])


def _plan_fields(checkup: Checkup) -> dict[str, Any] | None:
    plan = checkup.wheel_plan
    if not plan:
        return None
    return {
        "install": [wheel.requirement for wheel in plan.wheels],
        "remove": [*plan.reinstalled, *plan.remove],  # for a program that uninstalls these, and then installs those
        "command": checkup.command(plan),
        "versions": plan.versions,
        "from_source": plan.from_source,
    }


def _change_fields(plan: InstallPlan) -> list[dict[str, Any]]:
    return [
        {
            "name": package.name,
            "version": package.version,
            "before": package.before,
            "origin": package.origin.kind,
            "address": None if package.origin.kind is OriginKind.PRIVATE else package.origin.address or None,
            "method": package.method,
        }
        for package in plan.packages
    ]


def checkup_fields(checkup: Checkup, proof: Proof | None) -> dict[str, Any]:
    packages, findings = [], []
    for status in checkup.packages:
        packages.append({name: getattr(status, name) for name in _PACKAGE_FIELDS})
        findings += status.findings
    conflicts, failure = _conflicts(checkup), checkup.resolved.failure
    fields: dict[str, Any] = {
        "python": checkup.environment.python.executable,
        "packages": packages,
        "findings": findings,
        "plan": None,
        "conflicts": [{"packages": conflict.packages, "reason": conflict.reason} for conflict in conflicts],
        "partial_plan": None,
        "changes": _change_fields(checkup.resolved.plan),
        "notes": [failure] if failure else [],
        "proof": None,
    }
    fields["partial_plan" if conflicts else "plan"] = _plan_fields(checkup)
    if proof:
        fields["proof"] = vars(proof) | {"passed": proof.passed}
    return fields
