"""An output folder: results.json, and under cells/ a folder for each cell that was built.

cells/ also holds what git need not keep: locks, every result from a GPU (.gpu) and samples of outputs (.samples).
"""

import base64
import contextlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from knowngood.errors import FormatError, UsageError
from knowngood.files import digest_of, locked, parse_json_document, write_atomically
from knowngood.messages import KernelReport
from knowngood.model import BuildRecord, CellResult, Results, axis_order
from knowngood.own_files import require_replaceable, write_own
from knowngood.results.gaps import with_gaps_described
from knowngood.results.history import HISTORY, read_history
from knowngood.results.one_platform import platforms_of, require_one_platform
from knowngood.results.precedence import ResultOrigin, have_same_inputs, ran_on_a_gpu, standing
from knowngood.results.upgrade import upgraded
from knowngood.results.wheel_list import WHEELS, read_wheel_list
from knowngood.verdicts import Verdict
from knowngood.versions import natural_key

RESULTS = "results.json"
_REPORTS = {"compatibility.md": "markdown", "index.html": "page", "junit.xml": "junit", "badge.svg": "badge"}
_LONGEST_NAME = 240  # file systems allow 255 bytes, and a lock's name adds to it
_OTHER_OUT = "choose another folder with --out, or move that away"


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

    def require_usable(self) -> None:
        """Call it before any work. It refuses damaged or newer files, and files of the user's that are in the way."""
        if "installation" in (self.read().model_extra or {}):
            raise UsageError(f"{self.path} holds an atlas's results, which only `knowngood atlas` renews", _OTHER_OUT)
        for path in (self.path, self.folder / HISTORY):
            if path.is_symlink() and not path.exists():
                raise UsageError(f"{path} is a link of yours that leads nowhere", _OTHER_OUT)
        # These two raise an error if their files are damaged.
        read_history(self.folder)
        read_wheel_list(self.wheels_folder)
        require_no_foreign_reports(self.folder)
        has_files = any(self._cells.glob("[!.]*"))
        is_ours = self.path.exists() or (self._cells / ".locks").is_dir() or any(self._cells.glob("*/build.*"))
        if has_files and not is_ours:
            raise UsageError(f"{self._cells} was not written by knowngood, which keeps its logs there", _OTHER_OUT)

    def change(self, edit: Callable[[Results], Results]) -> Results:
        """Reads, edits and writes results.json under a lock, so that two runs can share the folder."""
        with self._lock(RESULTS):
            before = self.read()
            after = with_gaps_described(edit(before))
            self._keep_gpu_results(before, after)
            write_own(self.path, as_json(after))
        return after

    def combine(self, results: Results, cells: Iterable[CellResult], origin: ResultOrigin) -> Results:
        """Adds new results. Each competes with the stored one, and with any earlier GPU result for its inputs."""
        cells = list(cells)
        require_one_platform(results.cells, platforms_of(cells), self.path)
        merged = {cell.id: cell for cell in results.cells}
        for cell in cells:
            winner = standing(merged.get(cell.id), cell, origin)
            if winner.verdict is Verdict.LOADS:
                winner = standing(self._gpu_result(winner), winner, origin)
            merged[cell.id] = winner
        untested = [cell for cell in results.never_tested if cell.id not in merged]
        return results.but(cells=sorted(merged.values(), key=table_order), never_tested=untested)

    def _gpu_result_path(self, cell: CellResult) -> Path:
        inputs = cell.inputs.model_dump() if cell.inputs else None
        return self._cells / ".gpu" / f"{digest_of(cell.id, inputs)[:32]}.json"

    def _keep_gpu_results(self, before: Results, after: Results) -> None:
        """Files each GPU result by its inputs, so that undoing an edit brings it back, whether it passed or failed."""
        old, new = _gpu_results_in(before), _gpu_results_in(after)
        for key, cell in (old | new).items():
            is_arriving_or_leaving = (key in old) != (key in new)
            if is_arriving_or_leaving:
                write_atomically(self._gpu_result_path(cell), BuildRecord(result=cell).model_dump_json())

    def _gpu_result(self, cell: CellResult) -> CellResult | None:
        record = _read_record(self._gpu_result_path(cell))
        if record and have_same_inputs(record.result, cell):
            return record.result
        return None

    def cell_folder(self, cell: str) -> Path:
        return self._cells / folder_name(cell)

    def cell_lock(self, cell: str) -> contextlib.AbstractContextManager[bool]:
        return self._lock(folder_name(cell))

    def log_path(self, cell: str, name: str) -> str:
        """The path of a cell's log, relative to results.json."""
        return str((self.cell_folder(cell) / name).relative_to(self.folder))

    def keep_samples(self, report: KernelReport) -> None:
        for check in report.checks:
            if check.outputs_sha256 and check.sample:
                write_atomically(self.samples_path(check.outputs_sha256), base64.b64decode(check.sample))

    def samples_path(self, sha256: str) -> Path:
        return self._cells / ".samples" / "".join(filter(str.isalnum, sha256))

    @property
    def wheels_folder(self) -> Path:
        """Where this folder's wheels were last published."""
        pointer = self._cells / ".wheels"
        if pointer.is_file():
            return self.folder / os.fsdecode(pointer.read_bytes())
        return self.folder / WHEELS

    def note_wheels_folder(self, folder: Path) -> None:
        write_atomically(self._cells / ".wheels", os.fsencode(os.path.relpath(folder, self.folder)))

    def record(self, cell: str) -> BuildRecord | None:
        return _read_record(self.cell_folder(cell) / "build.json")

    def save_record(self, record: BuildRecord) -> None:
        write_atomically(self.cell_folder(record.result.id) / "build.json", record.model_dump_json())


def read_results(path: Path) -> Results:
    try:
        return parse_results(path.read_bytes(), path)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}", "`knowngood run` writes results") from None


def parse_results(content: bytes, origin: object) -> Results:
    results = parse_json_document(Results, content, origin)
    return results.but(cells=list(map(upgraded, results.cells)))


def as_json(results: Results) -> str:
    return json_by_rows(results.model_dump(mode="json"))


def json_by_rows(document: Mapping[str, object]) -> str:
    """One line for each item of a list, so that a diff shows which results changed."""
    fields = []
    for name, value in document.items():
        if isinstance(value, list) and value:
            text = "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
        else:
            text = json.dumps(value)
        fields.append(f"{json.dumps(name)}: {text}")
    return "{\n" + ",\n".join(fields) + "\n}\n"


def require_no_foreign_reports(folder: Path) -> None:
    """Refuses a folder in which a report would overwrite a file that knowngood did not write."""
    for name, kind in _REPORTS.items():
        require_replaceable(folder / name, kind, _OTHER_OUT)


def folder_name(cell: str) -> str:
    """A cell's id as a file name. The id may come from another machine's results, so it is checked."""
    if "/" in cell or cell.startswith("."):
        raise FormatError(f"{cell!r} is not a cell's id")
    if len(cell) <= _LONGEST_NAME:
        return cell
    return f"{cell[: _LONGEST_NAME - 17]}.{digest_of(cell)[:16]}"


def table_order(cell: CellResult) -> list[object]:
    return [(axis_order(axis), natural_key(cell.axes[axis])) for axis in sorted(cell.axes, key=axis_order)]


def _gpu_results_in(results: Results) -> dict[tuple[object, ...], CellResult]:
    gpu_results: dict[tuple[object, ...], CellResult] = {}
    for cell in results.cells:
        known = cell.last_known or cell
        if known.inputs and ran_on_a_gpu(known):
            gpu_results[known.id, known.fingerprint, known.verdict, known.tested_at, known.code] = known
    return gpu_results


def _read_record(path: Path) -> BuildRecord | None:
    """None if the record is missing or can't be read. That costs only a new build."""
    with contextlib.suppress(OSError, FormatError):
        record = parse_json_document(BuildRecord, path.read_bytes(), path)
        return record.but(result=upgraded(record.result))
    return None
