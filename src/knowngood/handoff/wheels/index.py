"""A folder of wheels, with a static package index for each CUDA and torch."""

import contextlib
import html
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from knowngood.errors import FormatError, UsageError
from knowngood.files import cache_lock, digest_of, file_sha256, replacing, write_atomically
from knowngood.own_files import require_replaceable
from knowngood.results.wheel_list import WHEEL_LIST, Wheel, read_wheel_list

_PAGE = """<!DOCTYPE html>
<html><head><meta charset="utf-8"><meta name="pypi:repository-version" content="1.0"><title>{title}</title></head>
<body>
{links}</body></html>
"""


def _page(title: str, links: Iterable[tuple[str, dict[str, str | None]]]) -> str:
    def anchor(text: str, attributes: dict[str, str | None]) -> str:
        named = " ".join(f'{name}="{html.escape(value)}"' for name, value in attributes.items() if value)
        return f"<a {named}>{html.escape(text)}</a><br>\n"

    return _PAGE.format(title=html.escape(title), links="".join(anchor(*link) for link in links))


def _link_to(wheel: Wheel) -> tuple[str, dict[str, str | None]]:
    return wheel.file, {
        "href": f"{quote(wheel.file)}#sha256={wheel.sha256}",
        "data-requires-python": wheel.requires_python,
        "data-core-metadata": f"sha256={wheel.metadata_sha256}",
        "data-dist-info-metadata": f"sha256={wheel.metadata_sha256}",  # its name until pip 23.2
    }


def _pages_for(wheels: Iterable[Wheel]) -> dict[str, str]:
    indexes: dict[str, dict[str, list[Wheel]]] = {}
    for wheel in wheels:
        for index in {served.index for served in wheel.serves}:
            indexes.setdefault(index, {}).setdefault(wheel.package, []).append(wheel)
    pages = {}
    for index, packages in indexes.items():
        pages[f"{index}/index.html"] = _page(index, ((name, {"href": f"{name}/"}) for name in sorted(packages)))
        pages |= {f"{index}/{name}/index.html": _page(name, map(_link_to, own)) for name, own in packages.items()}
    return pages


def _files_of(wheels: Iterable[Wheel]) -> set[str]:
    return {path + suffix for wheel in wheels for path in wheel.paths for suffix in ("", ".metadata")}


def _beside(new: Wheel, old: Wheel) -> Wheel:
    """Without the cells that the new one takes over."""
    taken = (
        {served.cell for served in new.serves} if (old.package, old.release) == (new.package, new.release) else set()
    )
    left = [served for served in old.serves if served.cell not in taken]
    return old if left == old.serves else old.but(serves=left, made_from="")


class WheelFolder:
    """Only the files that wheels.json accounts for are ever replaced or removed."""

    def __init__(self, path: Path) -> None:
        self.path, self.listed = path, read_wheel_list(path)

    @classmethod
    @contextlib.contextmanager
    def opened(cls, path: Path) -> Iterator["WheelFolder"]:
        if path.exists() and not path.is_dir():
            raise UsageError(f"{path} is not a folder", "choose another with --to")
        for name in (WHEEL_LIST, "index.html"):
            require_replaceable(path / name, "choose another folder with --to")
        if (path / "results.json").exists():
            raise UsageError(f"{path} holds a run's results, and their page", "choose another folder with --to")
        with cache_lock(f"wheels-{digest_of(path)[:16]}"):
            yield cls(path)

    def holds(self, wheel: Wheel) -> bool:
        """Whole, and in each of its indexes."""
        hashes = {"": wheel.sha256, ".metadata": wheel.metadata_sha256}
        files = {self.path / (path + suffix): hashes[suffix] for path in wheel.paths for suffix in hashes}
        return all(file.is_file() and file_sha256(file) == sha256 for file, sha256 in files.items())

    def add(self, wheel: Wheel, file: Path) -> None:
        """`file` has its .metadata beside it. It replaces what that release had for the same cells."""
        for name in _files_of([wheel]) - _files_of(self.listed.wheels):
            if (self.path / name).exists() and file_sha256(self.path / name) not in (
                wheel.sha256,
                wheel.metadata_sha256,
            ):
                raise UsageError(f"{self.path / name} was not written by knowngood", "choose another folder with --to")
        for path in wheel.paths:
            for suffix in ("", ".metadata"):
                with replacing(self.path / (path + suffix)) as partial:
                    shutil.copyfile(Path(f"{file}{suffix}"), partial)
        others = (_beside(wheel, old) for old in self.listed.wheels if old.file != wheel.file)
        self._list([*(old for old in others if old.serves), wheel])

    def withdraw(self, is_unfit: Callable[[Wheel], bool]) -> list[Wheel]:
        unfit = list(filter(is_unfit, self.listed.wheels))
        if unfit:
            self._list([wheel for wheel in self.listed.wheels if wheel not in unfit])
        return unfit

    def publish_at(self, address: str) -> None:
        self.listed = self.listed.but(published_at=address)
        if self.listed.wheels:
            self._list(self.listed.wheels)

    def take_from(self, other: "WheelFolder") -> None:
        for wheel in other.listed.wheels:
            self.add(wheel, other.path / wheel.paths[0])

    def require_whole(self) -> None:
        if damaged := next((wheel for wheel in self.listed.wheels if not self.holds(wheel)), None):
            raise FormatError(f"{self.path / damaged.paths[0]} is missing, or is not the file that was proved")

    def _list(self, wheels: list[Wheel]) -> None:
        before, pages = self.listed.wheels, _pages_for(sorted(wheels, key=lambda wheel: wheel.file))
        self.listed = self.listed.but(wheels=sorted(wheels, key=lambda wheel: wheel.paths[0]))
        write_atomically(self.path / WHEEL_LIST, self.listed.model_dump_json(indent=1) + "\n")
        for name, page in pages.items():
            write_atomically(self.path / name, page)
        for name in sorted({*_files_of(before), *_pages_for(before)} - {*_files_of(wheels), *pages}, key=len)[::-1]:
            (self.path / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # it holds more
                (self.path / name).parent.rmdir()
