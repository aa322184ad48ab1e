"""An output folder: results.json, and a folder for each cell that was built."""

import base64
import contextlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path

from knowngood.errors import FormatError, UsageError
from knowngood.files import locked, parse_json_document, write_atomically
from knowngood.messages import KernelReport
from knowngood.model import BuildRecord, CellResult, Results, axis_order
from knowngood.results.history import read_history
from knowngood.verdicts import Verdict
from knowngood.versions import natural_key

RESULTS = "results.json"


def read_results(path: Path) -> Results:
    try:
        return parse_json_document(Results, path.read_bytes(), path)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}", "`knowngood run` writes results") from None


def supersedes(new: CellResult, old: CellResult) -> bool:
    """What a GPU showed is not undone by a run that had none."""
    same_source = bool(new.source and old.source and new.source.fingerprint == old.source.fingerprint)
    if new.verdict is Verdict.LOADS and same_source and new.versions == old.versions:
        if old.verdict is Verdict.VERIFIED:
            return False
        if old.verdict is Verdict.KERNEL_FAILED:
            return new.fingerprint != old.fingerprint  # other flags or tests may have cured it
    return True


def with_cells(results: Results, cells: Iterable[CellResult]) -> Results:
    merged = {cell.id: cell for cell in results.cells}
    for cell in cells:
        old = merged.get(cell.id)
        known = old.last_known if old and old.verdict is Verdict.ERROR else old
        if known and cell.verdict is Verdict.ERROR:
            merged[cell.id] = cell.but(last_known=known)
        else:
            merged[cell.id] = known if known and not supersedes(cell, known) else cell
    untested = [cell for cell in results.never_tested if cell.id not in merged]
    return results.but(cells=sorted(merged.values(), key=_table_order), never_tested=untested)


def _table_order(cell: CellResult) -> list[object]:
    return [(axis_order(axis), natural_key(cell.axes[axis])) for axis in sorted(cell.axes, key=axis_order)]


def as_json(results: Results) -> str:
    """One line for each cell, so that a diff shows which cells changed."""

    def value(content: object) -> str:
        if isinstance(content, list) and content:
            return "[\n" + ",\n".join(map(json.dumps, content)) + "\n]"
        return json.dumps(content)

    fields = (f"{json.dumps(name)}: {value(content)}" for name, content in results.model_dump(mode="json").items())
    return "{\n" + ",\n".join(fields) + "\n}\n"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / RESULTS
        self._cells = folder / "cells"

    def _lock(self, name: str) -> contextlib.AbstractContextManager[bool]:
        try:
            (self._cells / ".locks").mkdir(parents=True, exist_ok=True)
            if not (self._cells / ".gitignore").exists():
                write_atomically(self._cells / ".gitignore", "*\n")
        except OSError as error:
            raise UsageError(f"{self.folder} can't be written to: {error.strerror}", "choose another --out") from None
        return locked(self._cells / ".locks" / f"{name}.lock")

    def read(self) -> Results:
        return read_results(self.path) if self.path.exists() else Results(cells=[])

    def require_readable(self) -> None:
        """A damaged or newer file is refused before any work."""
        self.read()
        read_history(self.folder)

    def change(self, edit: Callable[[Results], Results]) -> Results:
        """Read, edit and write under a lock, so that two runs can share the folder."""
        with self._lock(RESULTS):
            results = edit(self.read())
            write_atomically(self.path, as_json(results))
        return results

    def cell_folder(self, cell: str) -> Path:
        if "/" in cell or cell.startswith("."):
            raise FormatError(f"{cell!r} is not a cell's id")
        return self._cells / cell

    def cell_lock(self, cell: str) -> contextlib.AbstractContextManager[bool]:
        return self._lock(cell)

    def log_path(self, cell: str, name: str) -> str:
        """As results.json gives it."""
        return str((self.cell_folder(cell) / name).relative_to(self.folder))

    def keep_samples(self, report: KernelReport) -> None:
        for check in report.checks:
            if check.outputs_sha256 and check.sample:
                write_atomically(self.samples_path(check.outputs_sha256), base64.b64decode(check.sample))

    def samples_path(self, sha256: str) -> Path:
        return self._cells / ".samples" / "".join(filter(str.isalnum, sha256))

    def record(self, cell: str) -> BuildRecord | None:
        """None also for one that can't be read: it is only a cache of work."""
        path = self.cell_folder(cell) / "build.json"
        with contextlib.suppress(OSError, FormatError):
            return parse_json_document(BuildRecord, path.read_bytes(), path)
        return None

    def save_record(self, record: BuildRecord) -> None:
        write_atomically(self.cell_folder(record.result.id) / "build.json", record.model_dump_json())
