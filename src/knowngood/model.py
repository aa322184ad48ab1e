"""Cells and results: frozen, and defined once."""

import hashlib
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import Field

from knowngood.finding import Finding, Hazard
from knowngood.frozen import Frozen
from knowngood.redaction import Secrets
from knowngood.verdicts import Required, Verdict, meets
from knowngood.versions import TorchVersion

FORMAT = 1

StageName = Literal["build", "symbols", "import", "kernels"]
STAGES: tuple[StageName, ...] = ("build", "symbols", "import", "kernels")
Status = Literal["passed", "failed", "not-run"]
DeviceCode = Literal["linked", "files", "none"]

# The built-in axes in id order, each with its prefix in an id. The user's own follow, by name.
AXES = {
    "cuda": "cuda",
    "torch": "torch",
    "cutlass": "cutlass",
    "compiler": "",
    "python": "py",
    "arch": "sm",
    "ref": "ref",
}
SYSTEM = "system"
PINNED = "pinned"
ONLY_FOR = "holds kernels only for"  # in the note on a binary that lacks the cell's architecture
ON_ANOTHER_TORCH = "a GPU found with torch"  # starts the note on a fault that another cell of the release showed
FROM_THE_CELL = "came from the cell's toolkit or conda packages"  # in the note on a library that a user must have
NOT_TRIED = "so it was not tried"  # in the note on an import that a cell left out


class Coverage(Frozen):
    """Counted by family: the instances of a template are one kernel."""

    launched: int
    total: int
    never_launched: list[str] = []


class Stage(Frozen):
    status: Status
    reason: str = ""


_NOT_RUN = Stage(status="not-run")


class Artifact(Frozen):
    """A binary, or a file of PTX or machine code for a GPU. `path` is relative to the cell's `artifacts` folder."""

    path: str
    sha256: str
    kind: Literal["module", "library", "executable", "device-code"]
    archs: list[str] = []
    runs_on: list[str] = []
    least_driver: str | None = None
    calls: list[str] = []  # under `device_code: none`, CUDA's libraries, whose GPUs `runs_on` then gives


class Package(Frozen):
    """One locked conda package or wheel. It has no address, so that it can come from any mirror."""

    name: str
    version: str
    file: str
    sha256: str
    size: int | None = None


class Source(Frozen):
    name: str = ""
    commit: str | None = None
    modified: bool = False
    fingerprint: str = ""


class Inputs(Frozen):
    """All that a cell's result depends on, beside its axes. Two results are of the same thing if these are equal."""

    source: str  # its fingerprint
    settings: str  # a digest of `build` and `test`
    components: dict[str, str]  # each layer's content, the architecture, and the patches


class Gpu(Frozen):
    name: str
    capability: str
    driver: str
    cuda: str  # the newest CUDA that the driver supports


class Check(Frozen):
    """One test that ran in the kernels stage."""

    name: str
    status: Status
    kernels_launched: int = 0
    counts: dict[str, int] = {}
    largest_error: float | None = None
    first_failure: str | None = None
    inputs_sha256: str | None = None
    outputs_sha256: str | None = None


class LoadedWith(Frozen):
    """What a cell's binaries do under another torch of the matrix, with no rebuild."""

    torch: str
    links: bool
    missing: int = 0
    cause: str | None = None
    first_missing: str | None = None
    imports: bool | None = None  # None unless a real import was asked for
    by_index: bool = False  # that torch was not installed, so only its own symbols were checked


class Timing(Frozen):
    """Where a cell's time went, in seconds. Those of a step include its waits for a core."""

    layers: float = 0
    build: float = 0
    load: float = 0  # symbols and import
    kernels: float = 0
    compiling: float = 0  # CPU time of the compilations that were not shared
    slowest: dict[str, float] = {}  # that time, for the files that took longest


class Cell(Frozen):
    id: str
    axes: dict[str, str]


class Between(Frozen):
    """Two tested cells that agree, on either side of one that was never tested. It proves nothing."""

    cells: list[str]
    cause: str | None = None  # of their failure; None where they load


class Untested(Cell):
    between: Between | None = None


_FROM_TOOLS = (
    "stages",
    "findings",
    "workarounds",
    "notes",
    "build_settings",
    "checks",
    "log_excerpt",
    "hazards",
    "audit",
)
_OUR_WORDS = ("status", "cause", "blame")  # programs read these, whatever a secret's value happens to be


class CellResult(Untested):
    verdict: Verdict | None = None  # None: in a plan, or never tested
    rule: str | None = None
    rule_detail: str | None = None
    versions: dict[str, str] = {}
    stages: dict[StageName, Stage] = Field(default_factory=lambda: dict.fromkeys(STAGES, _NOT_RUN))
    findings: list[Finding] = []
    workarounds: list[str] = []
    lean: bool = False  # built as `install` builds, which says nothing of the project's own build
    patches: list[str] = []  # as the config names them
    patch_sources: list[str] = []  # where to get each; a path starts at the results file's folder
    patch_risks: list[str] = []  # the edits that could change its kernels' results
    notes: list[str] = []
    known_failure: str | None = None
    build_settings: dict[str, str] = {}
    artifacts: list[Artifact] = []
    code: str | None = None  # a digest of every file that was built, without what differs between equal builds
    gpu: Gpu | None = None
    checks: list[Check] = []
    hazards: list[Hazard] = []
    audit: dict[str, Stage] = {}  # by check; empty where no GPU ran the tests, or an earlier release did
    coverage: Coverage | None = None
    loaded_with: list[LoadedWith] = []
    engine: str | None = None
    platform: str | None = None
    source: Source | None = None
    tested_at: str | None = None
    seconds: float | None = None
    timing: Timing | None = None
    log: str | None = None  # relative to the results file
    log_excerpt: str | None = None
    inputs: Inputs | None = None  # the first release wrote none
    fingerprint: str | None = None  # of the inputs, and of the knowngood that judged them
    reused: bool = False
    stale: bool = False  # tested on other inputs than the project has now
    last_known: "CellResult | None" = None  # on an `error`: the result that it would have erased

    @property
    def cause(self) -> str | None:
        return self.findings[0].cause if self.findings else None

    @property
    def torch(self) -> TorchVersion | None:
        """The one that was observed."""
        return TorchVersion.parse(self.versions["torch"]) if "torch" in self.versions else None

    @property
    def import_needs_a_gpu(self) -> bool:
        """Its binaries load, but the package's import could not be tried on that machine."""
        return self.verdict is Verdict.LOADS and NOT_TRIED in self.stages["import"].reason

    @property
    def why_not_clean(self) -> str | None:
        """None for a cell that is verified, and has passed every check of the audit."""
        if self.verdict is not Verdict.VERIFIED:
            return "no GPU has verified it"
        if self.hazards:
            return f"it has a hazard: {self.hazards[0].message}"
        for name, check in self.audit.items():
            if check.status != "passed":
                return f"the audit's check `{name}` did not run: {check.reason}"
        return None if self.audit else "an earlier release verified it, with no audit"

    @property
    def fails_whatever_the_versions(self) -> bool:
        """The audit found a fault in its source. It builds and imports, and another torch would mend nothing."""
        is_the_sources = all(finding.kernel and finding.blame == "source" for finding in self.findings)
        return self.verdict is Verdict.KERNEL_FAILED and bool(self.findings) and is_the_sources

    @property
    def cause_among_versions(self) -> str | None:
        """For comparing it with its neighbours, most of which never ran on a GPU."""
        return None if self.fails_whatever_the_versions else self.cause

    @property
    def has_unfinished_audit(self) -> bool:
        return self.verdict is Verdict.VERIFIED and any(check.status == "not-run" for check in self.audit.values())

    def meets(self, required: Required) -> bool:
        return meets(required, self.verdict, is_clean=not self.why_not_clean)

    @property
    def patch_warnings(self) -> list[str]:
        """They stand until a GPU has shown the results to be right."""
        if self.verdict is not Verdict.LOADS:
            return []
        return [f"an edit may change results, and no GPU has verified them: {risk}" for risk in self.patch_risks]

    def rewritten(self, change: Callable[[str], str]) -> Self:
        """With a change applied to all the text that came from the cell's tools."""

        def visit(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: item if key in _OUR_WORDS else visit(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(visit, value))
            return change(value) if isinstance(value, str) else value

        fields = self.model_dump()
        return self.model_validate(fields | {name: visit(fields[name]) for name in _FROM_TOOLS})

    def without(self, secrets: Secrets) -> Self:
        return self.rewritten(secrets.hide).but(build_settings=secrets.hide_variables(self.build_settings))


class BuildRecord(Frozen):
    """A cell's result, with what its later stages need to know of the build."""

    format: int = FORMAT
    result: CellResult
    kernels: list[str] = []
    packages: list[str] = []
    contents: str | None = None  # of a wheel: a digest of all its files
    compiled: list[str] = []
    supplied: dict[str, str] = {}  # soname to the path at which a container saw it


class DriftGroup(Frozen):
    """Cells whose outputs are bit-identical, and how far those lie from the first group's."""

    cells: list[str]
    largest_difference: float | None


class Drift(Frozen):
    check: str
    groups: list[DriftGroup]


class Change(Frozen):
    """How a cell differs from the last thing that the history knew of it."""

    id: str
    kind: Literal["broken", "fixed", "added", "changed"]
    was: Verdict | None
    verdict: Verdict | None
    cause: str | None
    moved: list[str]
    hazards: list[str] = []  # their causes


class Owner(Frozen):
    """The project that something was written for. All but `name` and `config` are digests."""

    name: str | None = None  # the config's `project`
    config: str | None = None  # the way to it, where this lies inside the project's folder
    checkout: str = ""  # that folder itself: it stays when the folder is renamed, and a copy has another
    repository: str | None = None  # where this very state of the project can be had
    contents: list[str] = []  # its source, settings and patches


class OutputFile(Frozen):
    """A file in the source that a run's own output went to, and how it began when the run ended."""

    path: str
    start_size: int
    start_sha256: str


class Results(Frozen):
    format: int = FORMAT
    project: str = ""
    profile: str | None = None
    config: str | None = None  # its file's name
    owner: Owner | None = None  # the first two releases wrote none
    output_files: list[OutputFile] = []
    cells: list[CellResult]
    never_tested: list[Untested] = []
    drift: list[Drift] = []
    changes: list[Change] | None = None  # None unless the run kept a history

    @property
    def all_cells(self) -> list[CellResult]:
        untested = (CellResult(id=cell.id, axes=cell.axes, between=cell.between) for cell in self.never_tested)
        return [*self.cells, *untested]


def axis_order(name: str) -> tuple[int, str]:
    return (list(AXES).index(name) if name in AXES else len(AXES), name)


def now() -> str:
    """In the form of `tested_at`, which sorts as text."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def cell_id(axes: Mapping[str, str]) -> str:
    """A name that is safe as a folder and as a shell word, and that no other combination shares."""
    return "-".join(_id_part(name, axes[name]) for name in sorted(axes, key=axis_order))


def _id_part(axis: str, value: str) -> str:
    if axis == "compiler":
        return "cc_system" if value == SYSTEM else value.replace("-", "")
    if axis == "arch":
        return "sm" + value.replace(".", "").replace(";", "_")
    prefix = AXES.get(axis, axis)
    safe = re.sub(r"[^A-Za-z0-9._+]", "_", value)[:24]
    if safe != value:
        safe += "." + hashlib.sha256(value.encode()).hexdigest()[:6]
    needs_separator = axis not in AXES or not value[:1].isdigit()
    return f"{prefix}_{safe}" if needs_separator else prefix + safe
