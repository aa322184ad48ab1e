"""`--apply`: the one place that changes a user's files."""

import io
import os
import shutil
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import LiteralScalarString
from ruamel.yaml.util import load_yaml_guess_indent

from knowngood.config.load import Project
from knowngood.config.yaml_tree import read_text
from knowngood.errors import UnavailableError, UsageError
from knowngood.files import replacing, text_encoding
from knowngood.port.fixing import Fix
from knowngood.sources.diffs import changed_files
from knowngood.sources.snapshot import fingerprint


def apply_fix(fix: Fix, project: Project) -> list[Path]:
    """Gives the files that it changed. All is prepared before the first is written."""
    contents: dict[Path, bytes | None] = {}
    if fix.own_files:
        before, after = fix.own_files
        if fingerprint(before.root, before.files, before.unhashed, before.subdir) != before.info.fingerprint:
            raise UnavailableError("the source changed while the patch was being proved", "run again")
        for name in changed_files(before, after):
            content = after.content(name)
            contents[before.root / name] = content.data if content else None
    if fix.config:
        keys = {"profiles": {project.profile: fix.config}} if project.profile else fix.config
        contents[project.path] = config_with(project.path, keys)
    for path, data in contents.items():
        rewrite(path, data)
    return list(contents)


def rewrite(path: Path, data: bytes | None) -> None:
    """Through a link, and with the file's own permissions."""
    if data is None:
        path.unlink()
        return
    real = Path(os.path.realpath(path))
    with replacing(real) as partial:
        partial.write_bytes(data)
        if real.exists():
            shutil.copymode(real, partial)


def _merge(node: MutableMapping[str, Any], keys: Mapping[str, Any]) -> None:
    """A list that only grows is appended to, since its items carry their comments."""
    for key, value in keys.items():
        old = node.get(key)
        if value is None:
            node.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(old, MutableMapping):
            node[key] = old = _unshared(old)
            _merge(old, value)
        elif isinstance(value, list) and isinstance(old, list) and old == value[: len(old)] and not _is_shared(old):
            old.extend(value[len(old) :])
        else:
            node[key] = LiteralScalarString(value) if isinstance(value, str) and "\n" in value else value


def _is_shared(node: Any) -> bool:
    return bool(node.anchor.value)


def _unshared(node: Any) -> Any:
    """What an alias shares with another part of the config must not change there."""
    return dict(node) if _is_shared(node) else node


def config_with(path: Path, keys: Mapping[str, Any]) -> bytes:
    """The config's new content, with its comments, its layout and its encoding. None removes a key."""
    text, raw, stream = read_text(path), path.read_bytes(), io.StringIO()
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 10_000
    try:
        _, indent, offset = load_yaml_guess_indent(text)
        tree = yaml.load(text)
    except YAMLError as error:
        raise UsageError(
            f"{path} can't be edited: {' '.join(str(error).split())}", "add the settings by hand"
        ) from None
    step = min(
        (
            len(line) - len(line.lstrip())
            for line in text.splitlines()
            if line[:1] == " " and line.strip()[:1] not in "#-"
        ),
        default=2,
    )
    yaml.indent(mapping=step, sequence=max(indent or 4, (offset or 0) + 2), offset=2 if offset is None else offset)
    yaml.explicit_start = "\n---\n" in f"\n{text}"
    _merge(tree, keys)
    yaml.dump(tree, stream)
    encoding = text_encoding(raw)
    ending = "\r\n" if "\r\n" in raw.decode(encoding, errors="replace") else "\n"
    has_mark = raw.startswith(b"\xef\xbb\xbf") or encoding != "utf-8-sig"
    return stream.getvalue().replace("\n", ending).encode(encoding if has_mark else "utf-8")
