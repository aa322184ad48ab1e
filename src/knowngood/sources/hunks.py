"""Applying one file's hunks. A hunk may have moved, and none of its lines may differ."""

import html
from collections.abc import Callable, Sequence

from unidiff.patch import Hunk

from knowngood.errors import UsageError

Comparable = Callable[[str], str]


def decoded(data: bytes) -> str:
    """Bytes that are no UTF-8 survive the way back."""
    return data.decode(errors="surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def split_lines(text: str) -> list[str]:
    """Each with its ending. `str.splitlines` would also split at a form feed, as no diff does."""
    *ended, last = text.split("\n")
    return [*(f"{line}\n" for line in ended), *filter(None, [last])]


def line_ending(text: str) -> str:
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


def _plain(line: str) -> str:
    """Editors and mail programs change what ends a line."""
    return line.replace("\xa0", " ").removeprefix("\ufeff").rstrip()


def _without_spacing(line: str) -> str:
    return "".join(_plain(line).split())


def _find(wanted: Sequence[str], lines: Sequence[str], start: int, near: int, form: Comparable = _plain) -> int | None:
    sought, present = list(map(form, wanted)), list(map(form, lines))
    places = range(start, len(lines) - len(wanted) + 1)
    fitting = (place for place in places if present[place : place + len(sought)] == sought)
    return min(fitting, key=lambda place: abs(place - near), default=None)


def _before(hunk: Hunk) -> list[str]:
    return [line.value for line in hunk.source_lines()]


def is_applied(hunk: Hunk, text: str) -> bool:
    after = [line.value for line in hunk.target_lines()]
    return bool(after) and _find(after, split_lines(text), 0, 0) is not None


def _why_not(hunk: Hunk, lines: Sequence[str]) -> tuple[str, str]:
    """The cause, and what to do."""
    wanted, raw = _before(hunk), "save the raw patch, and do not copy it from a page"
    if is_applied(hunk, "".join(lines)):
        return "the source has this change already", "remove the patch, or limit it with `where`"
    if _find(wanted, lines, 0, 0, _without_spacing) is not None:
        return "its spacing differs from the file's, as when tabs have become spaces", raw
    if _find(wanted, lines, 0, 0, lambda line: _plain(html.unescape(line))) is not None:
        return "it holds HTML escapes such as &lt;", raw
    present = set(map(_plain, lines))
    absent = next((line for line in wanted if _plain(line) not in present), None)
    cause = f"the file has no line `{absent.strip()[:120]}`" if absent else "the file has its lines in another order"
    return cause, "make the patch again from this version of the source"


def _replacement(hunk: Hunk, old: Sequence[str], ending: str) -> list[str]:
    """The lines around a change stay as the file has them."""
    kept, new = iter(old), list[str]()
    for before, line in zip([None, *hunk], hunk, strict=False):
        if line.is_added:
            new.append(line.value.removesuffix("\n") + ending)
        elif line.is_context:
            new.append(next(kept))
        elif line.is_removed:
            next(kept)
        elif line.line_type == "\\" and before and before.is_added:  # no newline at the end of the file
            new[-1] = new[-1].removesuffix(ending)
    return [line if line.endswith("\n") else line + ending for line in new[:-1]] + new[-1:]


def apply_hunks(hunks: Sequence[Hunk], text: str, path: str) -> str:
    lines, result, done, shift = split_lines(text), list[str](), 0, 0
    for number, hunk in enumerate(hunks, 1):
        stated = hunk.source_start - bool(hunk.source_length)  # one that only adds names the line before it
        place = _find(_before(hunk), lines, done, stated + shift)
        if place is None:
            cause, fix = _why_not(hunk, lines)
            header = str(hunk).partition(" @@")[0]
            raise UsageError(f"hunk {number} of {path} ({header} @@) does not apply: {cause}", fix)
        end = place + hunk.source_length
        result += [*lines[done:place], *_replacement(hunk, lines[place:end], line_ending(text))]
        done, shift = end, place - stated
    return "".join([*result, *lines[done:]])
