"""Results as one self-contained page. Its script draws everything from the data that is embedded here."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knowngood.binary.archs import CAPABILITIES
from knowngood.data import facts
from knowngood.model import CellResult, Results
from knowngood.report import summary
from knowngood.report.lookup import evidence_of
from knowngood.report.wheels import for_a_page
from knowngood.resolve.routes import how_to_change, update_driver
from knowngood.resolve.target import Target
from knowngood.results import lookup
from knowngood.results.blame import blame_axes
from knowngood.results.gpus import cautions, least_driver
from knowngood.results.history import HistoryLine
from knowngood.results.wheel_list import ServedCell, WheelList, digest_of_inputs
from knowngood.verdicts import BUILT, GOOD
from knowngood.versions import natural_key

if TYPE_CHECKING:
    import jinja2

PAGE = Path(__file__).with_name("page")
_SHOWN_FIELDS = {
    "versions", "stages", "findings", "workarounds", "notes", "known_failure", "checks", "log_excerpt", "stale",
    "artifacts", "timing", "patches", "patch_sources", "hazards", "audit", "coverage",
}  # fmt: skip


def render_page(
    results: Results, history: Sequence[HistoryLine], wheels: Sequence[tuple[ServedCell, dict[str, Any]]] = ()
) -> str:
    data = _script_data(results, history, wheels)
    headers, rows = summary.cross_table(results.cells)
    return template("index.html").render(
        project=results.project or "the extension",
        counts=summary.counts(results.all_cells),
        date=max((cell.tested_at or "" for cell in results.cells), default="")[:10],
        changes=None if results.changes is None else summary.change_groups(results.changes),
        built=sum(cell.verdict in BUILT and not cell.stale for cell in results.cells),
        patterns=blame_axes(results.cells),
        findings={cell.id: cell.findings[0] for cell in results.cells if cell.findings},
        cross={"headers": headers, "rows": rows},
        drift=summary.drift_lines(results),
        data=embeddable(data),
        style=_read_assets("page.css"),
        script=_read_assets("lookup.js", "wheels.js", "page.js"),
    )


def embeddable(data: object) -> str:
    """As JSON in which no `<` survives, so that no text in it can end the script or open a comment."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _script_data(
    results: Results, history: Sequence[HistoryLine], wheels: Sequence[tuple[ServedCell, dict[str, Any]]]
) -> dict[str, Any]:
    history_by_cell: dict[str | None, list[HistoryLine]] = {}
    for line in history:
        history_by_cell.setdefault(line.id, []).append(line)
    # A wheel is shown with a cell only if it was made from that very result.
    wheel_by_inputs = {(served.cell, served.inputs): wheel for served, wheel in wheels}
    options = f" --profile {shlex.quote(results.profile)}" if results.profile else ""

    cells = results.all_cells
    described = []
    for cell in cells:
        data = _cell_data(cell, history_by_cell.get(cell.id, []), options)
        if cell.verdict in GOOD and (wheel := wheel_by_inputs.get((cell.id, digest_of_inputs(cell.inputs)))):
            data["wheel"] = wheel
        described.append(data)
    return {
        "axes": summary.axes_of(cells),
        "cells": described,
        "gpus": facts.gpus(),
        "updates": {driver: update_driver(driver) for driver in _drivers_in(described)},
        "costs": lookup.CHANGE_COSTS,
        "nearest": lookup.NEAREST,
    }


def _cell_data(cell: CellResult, history: Sequence[HistoryLine], options: str) -> dict[str, Any]:
    """One cell's data for the script. Every rule is applied here, so that the page can't disagree with `lookup`."""
    data: dict[str, Any] = {
        "id": cell.id,
        "axes": cell.axes,
        "verdict": cell.verdict,
        "why": cell.rule_detail,
    }
    if cell.between:
        data["between"] = f"{summary.between_words(cell)}: {' and '.join(cell.between.cells)}"
    data["driver"] = least_driver(cell, None)
    if cell.verdict in GOOD or "arch" in cell.axes:
        data["gpus"] = [gpu for gpu in CAPABILITIES if not lookup.differences(cell, {"gpu": gpu})]
    if cell.verdict in GOOD:
        data |= _by_gpu(cell, data["gpus"])
    data["history"] = [line.model_dump(mode="json", include={"run", "verdict", "cause", "commit"}) for line in history]
    if cell.last_known:
        data["known"] = _cell_data(cell.last_known, [], options)
    if cell.verdict and not cell.rule:
        data |= cell.model_dump(mode="json", include=_SHOWN_FIELDS, exclude_defaults=True)
        data |= {
            "values": {axis: lookup.value_of(cell, axis) for axis in cell.axes},
            "evidence": evidence_of(cell),
            "steps": how_to_change(cell, Target()) if cell.verdict in GOOD else {},
            "command": f"knowngood run{options} --only {shlex.quote(cell.id)}",
        }
    # Empty fields are dropped to keep the page small. But an empty `gpus` means none, and a missing one means any.
    return {name: value for name, value in data.items() if value or name == "gpus"}


def _by_gpu(cell: CellResult, gpus: Sequence[str]) -> dict[str, Any]:
    """The least driver and the warnings for each GPU, where there is something to say. The key "" is for any GPU."""
    drivers = {gpu: least_driver(cell, gpu) for gpu in gpus}
    notes = {gpu: cautions(cell, gpu) for gpu in ("", *gpus)}
    usual = least_driver(cell, None)
    return {
        "drivers": {gpu: driver for gpu, driver in drivers.items() if driver != usual},
        "cautions": {gpu: lines for gpu, lines in notes.items() if lines},
    }


def _drivers_in(cells: Sequence[dict[str, Any]]) -> set[int]:
    drivers = set()
    for cell in cells:
        known = cell.get("known", cell)
        drivers.add(known.get("driver", 0))
        drivers.update(known.get("drivers", {}).values())
    return drivers


def render_wheels_page(listed: WheelList, folder: Path) -> str:
    indexes: dict[str, list[tuple[ServedCell, dict[str, Any]]]] = {}
    offers = for_a_page(listed, folder, folder)
    for served, wheel in sorted(offers, key=lambda offer: natural_key(offer[0].index), reverse=True):
        indexes.setdefault(served.index, []).append((served, wheel))
    project = ", ".join(sorted({wheel.package for wheel in listed.wheels})) or "the extension"
    page = template("wheels.html")
    return page.render(
        project=project, indexes=indexes, style=_read_assets("page.css"), script=_read_assets("wheels.js")
    )


def template(name: str) -> "jinja2.Template":
    import jinja2

    loader = jinja2.FileSystemLoader(PAGE)
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True).get_template(name)


def _read_assets(*names: str) -> str:
    return "\n".join((PAGE / name).read_text(encoding="utf-8") for name in names)
