"""Writing keys into a config that a person keeps."""

import io
import re
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import LiteralScalarString
from ruamel.yaml.util import load_yaml_guess_indent

from knowngood.config.yaml_tree import read_text
from knowngood.errors import UsageError
from knowngood.files import text_encoding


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


def _in_the_layout_of(text: str) -> YAML:
    indents = [len(found) for found in re.findall(r"(?m)^( +)[^\s#-]", text)]
    _, indent, offset = load_yaml_guess_indent(text)
    yaml = YAML()
    yaml.preserve_quotes, yaml.width, yaml.explicit_start = True, 10_000, "\n---\n" in f"\n{text}"
    if offset is None:  # it has no list in block form
        indent, offset = 4, 2
    yaml.indent(mapping=min(indents, default=2), sequence=max(indent, offset + 2), offset=offset)
    return yaml


def config_with(path: Path, keys: Mapping[str, Any]) -> bytes:
    """The config's new content, with its comments, its layout and its encoding. None removes a key."""
    text, raw, stream = read_text(path), path.read_bytes(), io.StringIO()
    try:
        yaml = _in_the_layout_of(text)
        tree = yaml.load(text)
    except YAMLError as error:
        message = f"{path} can't be edited: {' '.join(str(error).split())}"
        raise UsageError(message, "add the settings by hand") from None
    _merge(tree, keys)
    yaml.dump(tree, stream)
    encoding = text_encoding(raw)
    ending = "\r\n" if "\r\n" in raw.decode(encoding, errors="replace") else "\n"
    has_mark = raw.startswith(b"\xef\xbb\xbf") or encoding != "utf-8-sig"
    return stream.getvalue().replace("\n", ending).encode(encoding if has_mark else "utf-8")
