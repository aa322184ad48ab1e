"""What is known about a combination. The page's form (report/page/lookup.js) gives the same answers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from knowngood.binary.archs import Target
from knowngood.config.values import normalize, suggestion, value_matches
from knowngood.data import facts
from knowngood.errors import UsageError
from knowngood.files import parse_json_document
from knowngood.model import SYSTEM, CellResult, Results
from knowngood.redaction import redact
from knowngood.results.store import RESULTS, read_results
from knowngood.verdicts import FAILED, GOOD, Verdict
from knowngood.versions import Arch, CudaVersion, numbers

# What each change costs a user. Any two outweigh any one, but for a new driver or GPU.
CHANGE_COSTS = {"torch": 10, "cutlass": 11, "compiler": 12, "python": 13, "cuda": 14, "driver": 40, "gpu": 100}
NEAREST = 3
_MAX_DOWNLOAD = 256 << 20
Query = Mapping[str, str]


@dataclass(frozen=True)
class Answer:
    matches: list[CellResult]
    failing: list[CellResult]  # failed, or ruled out
    unproved: list[CellResult]  # only loads, where verified is required
    never_tested: int
    nearest: list[CellResult]


def _words(name: str) -> str:
    """With a space on each side of every word, so that A10 is not found in A100."""
    return f" {' '.join(re.findall(r'[a-z]+|[0-9]+', name.lower()))} "


def gpu_capability(name: str) -> str:
    """From a compute capability, an architecture or a product name as nvidia-smi prints it."""
    try:
        return Arch.parse(normalize("arch", name)).capability
    except ValueError:
        words = _words(name)
    known = {gpu: capability for capability, gpus in facts.gpus().items() for gpu in gpus}
    for gpu in sorted(known, key=len, reverse=True):
        if _words(gpu.removeprefix("RTX ").removeprefix("GTX ")) in words:
            return known[gpu]
    raise UsageError(
        f"--gpu {name}: this GPU is not in our list",
        f"give its compute capability, such as 9.0; or {suggestion(name, known)}",
    )


def value_of(cell: CellResult, axis: str) -> str | None:
    """What a query is compared with: the configured value, made exact by what was observed."""
    value = cell.axes.get(axis)
    if value and (value == SYSTEM or axis == "torch"):
        return cell.versions.get(axis, value)
    return value


def _runs_on(cell: CellResult, capability: str) -> bool:
    if cell.verdict in GOOD:
        return any(Target.parse(name).runs_on(capability) for artifact in cell.artifacts for name in artifact.archs)
    if "arch" not in cell.axes:
        return True
    arch = Arch.parse(cell.axes["arch"])
    return Target(arch.number, arch.suffix, arch.with_ptx).runs_on(capability)


def least_driver(cell: CellResult) -> str | None:
    return facts.least_driver(CudaVersion.parse(cell.versions.get("cuda") or cell.axes.get("cuda", "")).major)


def differences(cell: CellResult, query: Query) -> list[str]:
    """The queried things in which the cell is another."""

    def fits(name: str, wanted: str) -> bool:
        if name == "gpu":
            return _runs_on(cell, wanted)
        if name == "driver":
            return numbers(wanted)[:1] >= numbers(least_driver(cell) or "0")
        value = value_of(cell, name)
        return value is not None and value_matches(name, wanted, value)

    return [name for name, wanted in query.items() if not fits(name, wanted)]


def _distance(cell: CellResult, query: Query, changed: Sequence[str]) -> int:
    def place(text: str) -> int:
        major, minor = (*map(int, re.findall(r"[0-9]+", text)[:2]), 0, 0)[:2]
        return 100 * major + minor

    return sum(abs(place(value_of(cell, name) or "") - place(query[name])) for name in changed if name in cell.axes)


def _nearest(good: Sequence[tuple[CellResult, list[str]]], query: Query) -> list[CellResult]:
    def rank(pair: tuple[CellResult, list[str]]) -> tuple[int, int, bool]:
        cell, changed = pair
        cost = sum(CHANGE_COSTS[name] for name in changed)
        return cost, _distance(cell, query, changed), cell.verdict is not Verdict.VERIFIED

    # A cell that lacks a queried axis is no neighbour: no change leads to it.
    reachable = [(cell, changed) for cell, changed in good if {*changed} <= {*cell.axes, "gpu", "driver"}]
    return [cell for cell, _ in sorted(reachable, key=rank)[:NEAREST]]


def look_up(cells: Sequence[CellResult], query: Query, require_verified: bool = False) -> Answer:
    good = {Verdict.VERIFIED} if require_verified else GOOD
    cells = [cell.last_known or cell for cell in cells]
    compared = [(cell, differences(cell, query)) for cell in cells]
    fitting = [cell for cell, changed in compared if not changed]
    matches = sorted(
        (cell for cell in fitting if cell.verdict in good), key=lambda cell: cell.verdict is not Verdict.VERIFIED
    )
    return Answer(
        matches=matches,
        failing=[cell for cell in fitting if cell.verdict in FAILED or cell.verdict is Verdict.UNSUPPORTED],
        unproved=[cell for cell in fitting if cell.verdict in GOOD - good],
        never_tested=sum(cell.verdict in (None, Verdict.ERROR) for cell in fitting),
        nearest=[] if matches else _nearest([pair for pair in compared if pair[0].verdict in good], query),
    )


def load_cells(origin: str) -> list[CellResult]:
    """From a results file, a folder (read recursively), or a published file, page or folder."""
    if re.match(r"https?://", origin):
        return _download(origin).all_cells
    path = Path(origin)
    files = sorted(path.rglob(RESULTS)) if path.is_dir() else [path]
    files = [file for file in files if ".bisect" not in file.relative_to(path).parts]
    if not files:
        raise UsageError(f"{path} holds no {RESULTS}", "`knowngood run` writes one; --from names another place")
    return [cell for file in files for cell in read_results(file).all_cells]


def _download(url: str) -> Results:
    import requests

    from knowngood.fetch import http

    if not url.partition("?")[0].endswith(".json"):
        url = re.sub(r"/?(index\.html)?([#?].*)?$", "", url, count=1) + f"/{RESULTS}"
    try:
        with http.session().get(url, timeout=http.TIMEOUT, stream=True) as reply:
            reply.raise_for_status()
            content = reply.raw.read(_MAX_DOWNLOAD, decode_content=True)
    except requests.RequestException as error:
        raise UsageError(http.unreachable(url, error).message, "check --from") from None
    return parse_json_document(Results, content, redact(url))
