"""A look-up's answer, for a terminal."""

from collections import Counter
from collections.abc import Collection, Sequence

from knowngood.environment.machine import Machine
from knowngood.model import CellResult
from knowngood.report.findings import wrapped
from knowngood.report.summary import between_words, patch_lines
from knowngood.report.text import paragraphs, plural, printable, titled
from knowngood.resolve.queries import target_of
from knowngood.resolve.routes import how_to_change
from knowngood.results.gpus import cautions
from knowngood.results.lookup import Answer, Query, differences
from knowngood.verdicts import GOOD, Verdict

_MOST, _MOST_GAPS = 10, 3


def evidence_of(cell: CellResult) -> str:
    words = "tested"
    if cell.gpu and cell.verdict is Verdict.VERIFIED:
        words += f" on {cell.gpu.name}"
    words += f" {(cell.tested_at or '')[:10]}"
    if cell.source and cell.source.commit:
        words += f", commit {cell.source.commit[:7]}"
        if cell.source.modified:
            words += " with changes"
    if cell.has_unfinished_audit:
        words += ", audit unfinished"
    if cell.patches:
        words += f", {'; '.join(patch_lines(cell))}"
    if cell.workarounds:
        words += f", with workaround: {'; '.join(cell.workarounds)}"
    return words


def _details(cell: CellResult, query: Query) -> list[str]:
    lines = [evidence_of(cell)]
    if cell.verdict in GOOD:
        lines += [f"but {caution}" for caution in cautions(cell, query.get("gpu"))]
    return [wrapped(line, "    ") for line in lines]


def _listing(title: str, cells: Sequence[CellResult], query: Query) -> str:
    lines = []
    for cell in cells[:_MOST]:
        lines.append(f"  {printable(cell.id)}")
        lines += _details(cell, query)
    if len(cells) > _MOST:
        lines.append(f"  and {len(cells) - _MOST} more, which --json lists")
    return titled(wrapped(title), lines)


def _failing(cells: Sequence[CellResult], query: Query, patched: Collection[str]) -> list[str]:
    """A block for each reason. `patched` are the ids of cells that are good with a patch."""
    failed: dict[str, list[CellResult]] = {}
    ruled_out: Counter[str | None] = Counter()
    for cell in cells:
        if not cell.findings:
            ruled_out[cell.rule_detail] += 1
            continue
        fails = "without the patch it fails" if cell.id in patched and not cell.patches else "fails"
        title = f"{fails}, because {cell.findings[0].message} ({cell.cause}):"
        failed.setdefault(title, []).append(cell)
    blocks = [_listing(title, group, query) for title, group in failed.items()]
    blocks += [wrapped(f"unsupported, because {why}: {plural(count, 'cell')}") for why, count in ruled_out.items()]
    return blocks[:_MOST]


def _never_tested(answer: Answer) -> str:
    lines = [f"never tested: {plural(answer.never_tested, 'cell')}"]
    for cell in answer.between[:_MOST_GAPS]:
        lines.append(f"  {printable(cell.id)} lies {between_words(cell)}:")
        if cell.between:
            lines += [f"    {printable(neighbour)}" for neighbour in cell.between.cells]
    return "\n".join(lines)


def route_to(cell: CellResult, query: Query) -> str:
    steps = how_to_change(cell, target_of(query))
    commands = [f"      {printable(steps[name])}" for name in differences(cell, query) if name in steps]
    return "\n".join([f"  {printable(cell.id)}: {cell.verdict}", *_details(cell, query), *commands])


def render_answer(answer: Answer, query: Query) -> str:
    verified = [cell for cell in [*answer.matches, *answer.unproved] if cell.verdict is Verdict.VERIFIED]
    plain, with_hazards = [cell for cell in verified if not cell.hazards], [cell for cell in verified if cell.hazards]
    loads = [cell for cell in [*answer.matches, *answer.unproved] if cell.verdict is Verdict.LOADS]
    waiting = [cell for cell in loads if cell.import_needs_a_gpu]
    imported = [cell for cell in loads if cell not in waiting]
    blocks = [
        _listing("verified (its kernels gave right results):", plain, query),
        _listing("verified, with hazards (its tests passed; other inputs or streams go wrong):", with_hazards, query),
        _listing("loads (it builds and imports; its kernels were not run):", imported, query),
        _listing("loads (its binaries load; its import needs a GPU, and was not tried):", waiting, query),
        *_failing(answer.failing, query, {cell.id for cell in answer.matches if cell.patches}),
    ]
    for cell in [cell for cell in plain if cell in answer.unproved][:_MOST]:  # a hazard speaks for itself
        blocks.append(wrapped(f"{cell.id} is not clean: {cell.why_not_clean}"))
    if answer.stale:
        cells = plural(len(answer.stale), "cell")
        blocks.append(wrapped(f"not known: {cells} tested on an older source, settings or components; run them again"))
    if answer.never_tested:
        blocks.append(_never_tested(answer))
    if not any(blocks):
        blocks = ["never tested: no cell has this combination"]
    if answer.fails_whatever_the_versions and not (answer.matches or answer.nearest):
        blocks.append("it builds and imports. The fault is in its source, so other versions would not mend it")
    elif not answer.matches:
        routes = [route_to(cell, query) for cell in answer.nearest]
        blocks.append(titled("nearest known good, and how to get there:", routes) or "no known-good cell is near")
    return paragraphs(*blocks)


def render_machine(here: Machine) -> str:
    """The CUDA versions of the driver, of nvcc and of torch, which people often confuse."""
    lines = {"driver": "no GPU", "nvcc": "not installed", "torch": "not installed"}
    if gpu := here.gpu:
        lines["driver"] = f"CUDA {gpu.cuda}: the newest that it can run ({gpu.driver}, {gpu.name})"
    if "cuda" in here.query:
        lines["nvcc"] = f"CUDA {here.query['cuda']}: what builds an extension"
    if here.python.torch:
        lines["torch"] = f"CUDA {here.python.torch_cuda or 'none'}: the runtime that it loads ({here.python.torch})"
    return "\n".join(f"{name:<8}{text}" for name, text in lines.items())
