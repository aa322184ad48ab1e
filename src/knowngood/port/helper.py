"""`--with`: another program proposes the next edit, in a scratch copy of the source."""

import json
import tempfile
from pathlib import Path

from knowngood import process
from knowngood.model import FORMAT
from knowngood.port.attempt import Attempt
from knowngood.port.steps import Step
from knowngood.progress import Progress
from knowngood.sources.folder import list_source
from knowngood.sources.snapshot import Content

_LEFT_BY_EDITORS = ("~", ".orig", ".bak", ".rej", ".swp")


class Helper:
    def __init__(self, command: str, progress: Progress) -> None:
        self._command, self._progress = command, progress

    def propose(self, attempt: Attempt) -> Step | str:
        """Its edit, or why there is none."""
        cell = attempt.result
        told = {"format": FORMAT, "cell": cell.id, "log": str(attempt.log)}
        told |= cell.model_dump(mode="json", include={"findings", "verdict", "axes", "versions"})
        self._progress.update(cell.id, "no recipe fits, so the --with command runs")
        with tempfile.TemporaryDirectory(prefix="knowngood-") as scratch:
            copy = Path(scratch).resolve() / "source"
            attempt.source.copy_to(copy)
            if status := process.run_for_user(self._command, copy, json.dumps(told).encode()):
                return f"the --with command ended with status {status}"
            changes = _changes(attempt, copy)
        if not changes:
            return "the --with command changed no source file"
        why = f"an edit by the --with command, because {cell.findings[0].message}"
        return Step(str(cell.cause), why, whole_files=changes, may_change_results=True)


def _changes(attempt: Attempt, copy: Path) -> dict[str, Content | None]:
    """To text files. What the program built, or keeps for itself in hidden files, is no edit."""
    source, changes = attempt.source, dict[str, Content | None]()
    added = set(list_source(copy)[0] if copy.is_dir() else ()) - set(source.files)
    added = {name for name in added if "/." not in f"/{name}" and not name.endswith(_LEFT_BY_EDITORS)}
    for name in sorted({*source.files, *added} - source.unhashed):
        old, path = source.content(name), copy / name
        data = path.read_bytes() if path.is_file() and not path.is_symlink() else None
        is_text = b"\0" not in (data or b"") + (old.data if old else b"")
        if is_text and data != (old.data if old else None) and (old or (data and name in added)):
            changes[name] = None if data is None else Content(data, bool(old and old.is_executable))
    return changes
