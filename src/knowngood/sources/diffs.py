"""Unified diffs: reading one as people save it, applying it to a snapshot, and writing one."""

import codecs
import difflib
import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from knowngood.errors import UsageError
from knowngood.pasted import as_typed
from knowngood.sources.hunks import apply_hunks, decoded, encoded, is_applied, split_lines
from knowngood.sources.snapshot import Content, Snapshot

_NO_FILE = "/dev/null"
_MAKE_IT_AGAIN = "make it again with `git diff`, and do not edit its lines by hand"


def parse_diff(text: str) -> PatchSet:
    # Whoever copies a patch leaves out the empty lines that it ends in.
    lines, read = split_lines(as_typed(re.sub(r"\r+\n", "\n", text)) + "\n" * 4), 0

    def counted() -> Iterator[str]:
        nonlocal read
        for line in lines:
            read += 1
            yield line

    try:
        diff = PatchSet(counted())
    except UnidiffParseError as error:
        raise _damaged(lines, read, str(error).strip()) from None
    _require_whole_hunks(diff, lines)
    if not diff:
        raise UsageError("it holds no unified diff", "save the output of `git diff`, or a pull request's raw .patch")
    for file in diff:
        if file.is_binary_file or file.is_symlink or file.is_submodule:
            raise UsageError(f"{file.path} is a binary file, a link or a submodule, and only text can be patched")
    return diff


def _damaged(lines: list[str], number: int, problem: str) -> UsageError:
    header = next((line for line in reversed(lines[:number]) if line.startswith("@@")), "")
    hunk = f", in the hunk {header.partition(' @@')[0]} @@" if header else ""
    return UsageError(f"it is damaged at line {number}{hunk}: {problem[:160]}", _MAKE_IT_AGAIN)


def _require_whole_hunks(diff: PatchSet, lines: list[str]) -> None:
    """The parser passes over changes that stand after the end which a hunk's header gives."""
    for hunk in (hunk for file in diff for hunk in file):
        for number in range(max((line.diff_line_no or 0 for line in hunk), default=0), len(lines)):
            if re.match(r"\+|-(?!-( |$)|-- )", lines[number]):  # a mail's signature or the next file may follow
                raise _damaged(lines, number + 1, "the hunk is longer than its header says")
            if not lines[number].startswith((" ", "\n")):
                break


def _unquoted(name: str) -> str:
    """git writes a name that is not ASCII as a C string."""
    if not name.startswith('"'):
        return name.rstrip()
    return decoded(codecs.decode(encoded(name[1:-1]), "unicode_escape").encode("latin-1"))


def _names(file: PatchedFile) -> list[str]:
    return [_unquoted(name) for name in (file.source_file, file.target_file) if name != _NO_FILE]


def _places(name: str, snapshot: Snapshot) -> list[str]:
    """Where a diff's name may lie in the source, the likeliest first."""
    parts = PurePosixPath(name).parts
    has_prefix = len(parts) > 1 and parts[0] in ("a", "b")
    inside = [parts[1:], parts] if has_prefix else [parts, parts[1:]]
    # `git diff` starts its paths at the repository's top, which can be above the source.
    inside += [parts[cut:] for cut in range(2, len(parts)) if snapshot.root.parts[1 - cut :] == parts[1:cut]]
    return [os.path.normpath(os.path.join(folder, *each)) for folder in ("", snapshot.subdir) for each in inside]


def _existing(file: PatchedFile, snapshot: Snapshot) -> str | None:
    """The new name first, since `diff -u` is often given a copy such as k.cu.orig for the old one."""
    places = (place for name in reversed(_names(file)) for place in _places(name, snapshot))
    return next((place for place in places if snapshot.content(place)), None)


def _new_place(file: PatchedFile, snapshot: Snapshot) -> str:
    places = _places(_names(file)[-1], snapshot)
    folders = {os.path.dirname(name) for name in snapshot.files}
    place = next((place for place in places if os.path.dirname(place) in folders - {""}), places[0])
    if _names(file)[-1].startswith(("a/", "b/")) and places[0].partition("/")[0] != snapshot.root.name:
        place = places[0]
    path = PurePosixPath(place)
    if path.is_absolute() or {"..", ".git"} & set(path.parts):
        raise UsageError(f"{place} lies outside the source")
    if taken := set(map(str, [path, *path.parents])).intersection(snapshot.files) or folders & {place}:
        raise UsageError(f"it adds {place}, and the source has {min(taken)} already", "remove or renew the patch")
    return place


def _changes(file: PatchedFile, snapshot: Snapshot) -> dict[str, Content | None]:
    old = None if file.source_file == _NO_FILE else _existing(file, snapshot)
    if not old and not file.is_added_file:
        fix = "paths must start at the source's root, and name a file that git does not ignore"
        raise UsageError(f"hunk 1 of {file.path} does not apply: the source has no such file", fix)
    said = str(file.patch_info or "")
    new = old if old and not re.search(r"(?m)^(rename|copy) to ", said) else _new_place(file, snapshot)
    before = snapshot.content(old or "") or Content(b"")
    text = apply_hunks(file, decoded(before.data), new)
    if file.target_file == _NO_FILE:
        return {new: None}
    changes_mode = file.target_mode != file.source_mode
    after = Content(encoded(text), file.target_mode == "100755" if changes_mode else before.is_executable)
    return {new: after} | ({old: None} if old and "\nrename to " in said else {})


def apply_diff(diff: PatchSet, snapshot: Snapshot) -> Snapshot:
    for file in diff:  # a series of commits names a file more than once
        snapshot = snapshot.with_files(_changes(file, snapshot))
    return snapshot


def has_a_part_of(diff: PatchSet, snapshot: Snapshot) -> bool:
    contents = ((file, snapshot.content(_existing(file, snapshot) or "")) for file in diff)
    return any(is_applied(hunk, decoded(content.data)) for file, content in contents if content for hunk in file)


def exact_text(snapshot: Snapshot, path: str) -> str:
    """With its own line endings and bytes, so that it can be edited. Empty where there is no such file."""
    content = snapshot.content(path)
    return decoded(content.data) if content else ""


def changed_files(before: Snapshot, after: Snapshot) -> list[str]:
    """Both lie over the same files."""

    def data(snapshot: Snapshot, path: str) -> bytes | None:
        content = snapshot.content(path)
        return content.data if content else None

    touched = {*before.edited, *after.edited} | ({*before.files} ^ {*after.files})
    return sorted(path for path in touched if data(before, path) != data(after, path))


def write_diff(before: Snapshot, after: Snapshot) -> str:
    """Without `diff --git` lines: with them, `git apply` silently skips a source that is not its repository's top."""

    def side(snapshot: Snapshot, prefix: str, path: str) -> tuple[list[str], str]:
        content = snapshot.content(path)
        name = f"{prefix}/{path}" + "\t" * (" " in path)
        return (split_lines(decoded(content.data)), name) if content else ([], _NO_FILE)

    lines = []
    for path in changed_files(before, after):
        (old, old_name), (new, new_name) = side(before, "a", path), side(after, "b", path)
        for line in difflib.unified_diff(old, new, old_name, new_name):
            lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return "".join(lines)
