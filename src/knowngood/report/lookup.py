"""A look-up's answer, for a terminal."""

from collections.abc import Sequence

from knowngood.machine.here import Here
from knowngood.model import CellResult
from knowngood.report.findings import wrapped
from knowngood.report.text import plural, printable
from knowngood.results.lookup import Answer, Query, differences
from knowngood.results.routes import how_to_change
from knowngood.verdicts import Verdict

_MOST = 10


def evidence_of(cell: CellResult) -> str:
    source = cell.source
    commit = f", commit {source.commit[:7]}{' with changes' * source.modified}" if source and source.commit else ""
    gpu = f" on {cell.gpu.name}" if cell.gpu and cell.verdict is Verdict.VERIFIED else ""
    workaround = f", with workaround: {'; '.join(cell.workarounds)}" if cell.workarounds else ""
    return f"tested{gpu} {(cell.tested_at or '')[:10]}{commit}{workaround}"


def _listing(title: str, cells: Sequence[CellResult]) -> str:
    lines = [f"  {printable(cell.id)}\n{wrapped(evidence_of(cell), '    ')}" for cell in cells[:_MOST]]
    return (
        "\n".join([title, *lines, *[f"  and {len(cells) - _MOST} more, which --json lists"] * (len(cells) > _MOST)])
        if cells
        else ""
    )


def _failing(cells: Sequence[CellResult]) -> list[str]:
    reasons: dict[str, list[CellResult]] = {}
    for cell in sorted(cells, key=lambda cell: not cell.findings):
        reason = (
            f"fails, because {cell.findings[0].message} ({cell.cause})"
            if cell.findings
            else f"unsupported, because {cell.rule_detail}"
        )
        reasons.setdefault(reason, []).append(cell)
    return [
        _listing(wrapped(f"{reason}:"), group)
        if group[0].findings
        else wrapped(f"{reason}: {plural(len(group), 'cell')}")
        for reason, group in list(reasons.items())[:_MOST]
    ]


def route_to(cell: CellResult, query: Query) -> str:
    steps = how_to_change(cell)
    lines = [f"  {printable(cell.id)}: {cell.verdict}", wrapped(evidence_of(cell), "    ")]
    return "\n".join(
        [*lines, *(f"      {printable(steps[name])}" for name in differences(cell, query) if name in steps)]
    )


def render_answer(answer: Answer, query: Query) -> str:
    loads = [cell for cell in [*answer.matches, *answer.unproved] if cell.verdict is Verdict.LOADS]
    blocks = [
        _listing(
            "verified (its kernels gave right results):",
            [cell for cell in answer.matches if cell.verdict is Verdict.VERIFIED],
        ),
        _listing("loads (it builds and imports; its kernels were not run):", loads),
        *_failing(answer.failing),
        f"never tested: {plural(answer.never_tested, 'cell')}" if answer.never_tested else "",
    ]
    if not any(blocks):
        blocks = ["never tested: no cell has this combination"]
    if not answer.matches:
        routes = [route_to(cell, query) for cell in answer.nearest]
        blocks.append(
            "\n".join(["nearest known good, and how to get there:", *routes])
            if routes
            else "no known-good cell is near"
        )
    return "\n\n".join(filter(None, blocks))


def render_machine(here: Here) -> str:
    """Its three CUDA versions, which people take for one."""
    lines = {"driver": "no GPU", "nvcc": "not installed", "torch": "not installed"}
    if gpu := here.gpu:
        lines["driver"] = f"CUDA {gpu.cuda}: the newest that it can run ({gpu.driver}, {gpu.name})"
    if "cuda" in here.query:
        lines["nvcc"] = f"CUDA {here.query['cuda']}: what builds an extension"
    if here.python.torch:
        lines["torch"] = f"CUDA {here.python.torch_cuda or 'none'}: the runtime that it loads ({here.python.torch})"
    return "\n".join(f"{name:<8}{text}" for name, text in lines.items())
