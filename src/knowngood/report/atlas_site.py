"""The atlas as a static site: a front page with a form and a table, and a page for each package that is built."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from knowngood.errors import UsageError
from knowngood.files import digest_of, file_sha256, folder_identity, parse_json_document
from knowngood.frozen import Frozen
from knowngood.model import FORMAT, Owner
from knowngood.own_files import is_same_owner, kind_of_own_file, next_owner, require_replaceable, write_own
from knowngood.report.atlas_form import form_data
from knowngood.report.atlas_squares import LEGEND, Mark, Row, row_of_builds, row_of_wheels
from knowngood.report.html import PAGE, embeddable, render_page, template
from knowngood.results.atlas import PORTED, AtlasEntry
from knowngood.results.atlas_changes import AtlasChange
from knowngood.results.atlas_wheels import WheelResults
from knowngood.results.result_files import HAS_PORTED_PAGE, is_of_an_atlas
from knowngood.results.store import RESULTS, as_json, read_results
from knowngood.versions import natural_key

_OWNER = "owner.json"
_CHANGES_SHOWN = 30
_ANOTHER_FOLDER = "choose another folder with --site"


class AtlasSite:
    def __init__(self, folder: Path, atlas: Path) -> None:
        self.folder = folder
        self._atlas = atlas.resolve()

    def write(
        self, entries: Sequence[AtlasEntry], wheels: Sequence[WheelResults] = (), changes: Sequence[AtlasChange] = ()
    ) -> None:
        """Checks the packages' files before it writes any. Call `require_ours` first."""
        pages, results = {}, {}
        for entry in entries:
            folder = self.folder / entry.package
            pages[folder / "index.html"] = render_page(entry, [])
            results[folder / RESULTS] = as_json(entry)  # for `lookup --from`
            if entry.ported and entry.ported.cells:
                results[folder / RESULTS] = as_json(entry.model_copy(update={HAS_PORTED_PAGE: True}))
                pages[folder / PORTED / "index.html"] = render_page(entry.ported, [])
                results[folder / PORTED / RESULTS] = as_json(entry.ported)
        for path in pages:
            require_replaceable(path, "page", _ANOTHER_FOLDER)
        for path in results:
            require_replaceable(path, "results", _ANOTHER_FOLDER)
            if path.exists() and not _holds_an_entry(path):
                raise UsageError(f"{path} holds the results of a run, which the site would overwrite", _ANOTHER_FOLDER)

        owner = _OwnerFile(owner=next_owner(self._stored_owner(), self._owner()))
        write_own(self.folder / _OWNER, owner.model_dump_json() + "\n")
        write_own(self.folder / "index.html", render_front_page(entries, wheels, changes))
        for path, text in (pages | results).items():
            write_own(path, text)
        for entry in entries:
            folder = self.folder / entry.package / PORTED
            page = folder / "index.html"
            if page not in pages and kind_of_own_file(page) == "page":  # its port is gone
                page.unlink()
                if _holds_an_entry(folder / RESULTS):
                    (folder / RESULTS).unlink()

    def require_ours(self) -> None:
        """Refuses a folder that holds a page of the user's, or the site of another atlas."""
        require_replaceable(self.folder / "index.html", "atlas page", _ANOTHER_FOLDER)
        require_replaceable(self.folder / _OWNER, "owner", _ANOTHER_FOLDER)
        stored = self._stored_owner()
        if stored and not is_same_owner(stored, self._owner()):
            fix = f"{_ANOTHER_FOLDER}, or delete that site"
            raise UsageError(f"{self.folder} holds the site of another atlas", fix)

    def _owner(self) -> Owner:
        """In a new checkout an atlas is recognised by its configs, since they seldom all change at once."""
        return Owner(
            config="." if self.folder.resolve() == self._atlas / "site" else None,
            checkout=digest_of(folder_identity(self._atlas))[:16],
            contents=sorted(file_sha256(path)[:16] for path in self._atlas.glob("*/*.yaml")),
        )

    def _stored_owner(self) -> Owner | None:
        path = self.folder / _OWNER
        if not path.exists():
            return None
        return parse_json_document(_OwnerFile, path.read_bytes(), path).owner


def _holds_an_entry(path: Path) -> bool:
    """A run's results are in a file of the same name and kind."""
    return kind_of_own_file(path) == "results" and is_of_an_atlas(read_results(path))


class _OwnerFile(Frozen):
    format: int = FORMAT
    owner: Owner


def render_front_page(
    entries: Sequence[AtlasEntry], wheels: Sequence[WheelResults], changes: Sequence[AtlasChange]
) -> str:
    rows = sorted([*map(row_of_builds, entries), *map(row_of_wheels, wheels)], key=lambda row: row.package)
    torches: set[str] = set()
    used_marks: set[Mark] = set()
    for row in rows:
        torches.update(row.squares)
        for square in row.squares.values():
            used_marks.update(square.marks)
    dates = [cell.tested_at or "" for entry in entries for cell in entry.cells]
    dates += [tried.tested_at for results in wheels for tried in results.imports]
    data = form_data(entries, wheels) | {"squares": {row.package: _opened_squares(row) for row in rows}}
    return template("atlas.html").render(
        torches=sorted(torches, key=natural_key, reverse=True),
        rows=rows,
        legend=[mark for mark in LEGEND if mark in used_marks],
        changes=changes[:_CHANGES_SHOWN],
        date=max(dates, default="")[:10],
        data=embeddable(data),
        style=(PAGE / "page.css").read_text(encoding="utf-8"),
        script=(PAGE / "atlas.js").read_text(encoding="utf-8"),
    )


def _opened_squares(row: Row) -> dict[str, object]:
    return {torch: list(map(asdict, square.results)) for torch, square in row.squares.items()}
