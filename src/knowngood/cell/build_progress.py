"""How far a running build has come and where its time went, from the records that its compilers leave."""

import contextlib
import functools
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from knowngood.build_messages import CompilationRecord, SourceFiles
from knowngood.builds.shim import RECORDS
from knowngood.cell.job import CellJob, Observations
from knowngood.files import passes_a_link, read_message
from knowngood.progress import duration
from knowngood.sources.compile_cost import CompileCost

FILE_LIST = "out/files.json"
_SECONDS_BETWEEN_LOOKS = 1.0
_MOST_IN_HAND = 2

_SLOWEST = 5
_MOST_NAMED = 3


class BuildProgress:
    def __init__(self, job: CellJob, folder: Path) -> None:
        self._job, self._folder = job, folder
        self._cost = CompileCost(job.planned.snapshot, job.config.build.lean)
        self._guess_seconds = functools.cache(self._cost.seconds)
        self._sources_by_record: dict[Path, list[str]] = {}  # of the compilations that have ended
        self._started = self._last_ending = time.monotonic()

    def status(self) -> str:
        compiling = self._read_records()
        done: Counter[str] = Counter()
        for sources in self._sources_by_record.values():
            done.update(sources)
        files, is_certain = self._expected_files()
        left = Counter(files) - done
        total = done.total() + max(left.total(), len(compiling))

        about = "" if is_certain else "about "
        parts = [f"{done.total()} of {about}{total} files"]
        if compiling:
            parts.append(" ".join(map(os.path.basename, compiling[:_MOST_IN_HAND])))
        if left:
            seconds = self._seconds_left(done, left)
            parts.append(f"about {duration(seconds)} left" if seconds > 0 else "slower than expected")
        return ", ".join(parts)

    def _read_records(self) -> list[str]:
        """Take in the compilations that have ended, and return the files that are being compiled now."""
        records = self._folder / RECORDS
        if passes_a_link(records):  # the build could lead us to any of the user's files
            return []
        compiling: list[str] = []
        for path in sorted(records.glob("*")):
            if path.suffix == ".in-hand":
                if mark := read_message(SourceFiles, path):
                    compiling += mark.names
            elif path.suffix == ".json" and path not in self._sources_by_record:
                if record := read_message(CompilationRecord, path):
                    self._sources_by_record[path] = list(record.sources)
                    self._last_ending = time.monotonic()
        return compiling

    def _expected_files(self) -> tuple[list[str], bool]:
        """The files to compile, and whether the build listed them. Else they are an earlier build's, or a guess."""
        listed, subdir = read_message(SourceFiles, self._folder / FILE_LIST), self._job.planned.snapshot.subdir
        if listed and listed.names:
            return [os.path.normpath(os.path.join(subdir, name)) for name in listed.names], True
        return list(self._job.compiled_before) or self._cost.likely_sources(), False

    def _seconds_left(self, done: Counter[str], left: Counter[str]) -> float:
        work_done = sum(map(self._guess_seconds, done.elements()))
        work_left = sum(map(self._guess_seconds, left.elements()))
        if work_done < work_left / 4:  # too little to show this build's own pace
            side_by_side = min(self._job.sharing.jobs, left.total())
            slowest_file = max(map(self._guess_seconds, left))
            ending = self._last_ending + max(work_left / side_by_side, slowest_file)
        else:
            pace = (self._last_ending - self._started) / work_done
            ending = self._last_ending + work_left * pace
        return ending - time.monotonic()


@contextlib.contextmanager
def showing_progress(job: CellJob, folder: Path) -> Iterator[None]:
    is_over = threading.Event()

    def watch() -> None:
        progress = BuildProgress(job, folder)
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            with contextlib.suppress(OSError):  # the build can change its folder at any moment
                job.advance(progress.status())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()


def account_for_compiling(observed: Observations) -> None:
    records = [compilation.record for compilation in observed.compilations]
    seconds: Counter[str] = Counter()
    compiled: list[str] = []
    for record in records:
        compiled += record.sources
        seconds[" ".join(record.sources) or "(linking)"] += round(record.cpu_seconds)
    slowest = {name: spent for name, spent in seconds.most_common(_SLOWEST) if spent > 0}
    observed.spent(compiling=round(sum(record.cpu_seconds for record in records), 1), slowest=slowest)
    observed.record = observed.record.but(compiled=compiled)
    if not observed.cell.lean:
        _note_heavy_includes(records, observed)
    if not_lean := sorted({name for record in records if record.fell_back for name in record.sources}):
        observed.note(f"compiled with all of torch's headers, which takes longer: {', '.join(not_lean)}")


def _note_heavy_includes(records: Sequence[CompilationRecord], observed: Observations) -> None:
    heavy: set[str] = set()
    for record in records:
        if record.tool == "nvcc" and record.read_all_of_torch:
            heavy.update(name for name in record.sources if name.endswith(".cu"))
    if not heavy:
        return
    names = ", ".join(sorted(heavy)[:_MOST_NAMED])
    if len(heavy) > _MOST_NAMED:
        names += " and others"
    observed.note(
        f"nvcc parses all of torch/extension.h for {names}, which about triples a small file's time; include "
        "torch/types.h there, and keep the bindings in a .cpp file"
    )
