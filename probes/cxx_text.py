"""Cutting preprocessed C++ into declarations. It knows brackets and namespaces, and nothing of types."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

_DEEPEST = 60
_LITERAL_OR_DIRECTIVE = re.compile(
    rb'"(?<=R")([^\s()"\\]*)\((?s:.*?)\)\1"'
    rb'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
    rb"|'(?:[^'\\\n]|\\.[^'\n]*)'"
    rb"|#(?<![^\n]#)[^\n]*"
)


def _nested(depth: int) -> bytes:
    """A pattern for text whose brackets match. It can be read in one way only, so it fails quickly."""
    plain = rb"[^(){}]*"
    if not depth:
        return plain
    return plain + rb"(?:[({]" + _nested(depth - 1) + rb"[)}]" + plain + rb")*"


PARENTHESES = rb"\(" + _nested(_DEEPEST) + rb"\)"
_BODY = re.compile(rb"\{" + _nested(_DEEPEST) + rb"\}")
_HEAD = re.compile(rb"[^;(){}]*(?:" + PARENTHESES + rb"[^;(){}]*)*")
_ACCESS = re.compile(rb"(?:\s*(?:public|protected|private)\s*:)*")
_NAMESPACE = re.compile(rb"\s*(inline\s+)?namespace\b\s*([\w:\s]*?)\s*(?:__attribute__.*)?$|\s*extern\s*$", re.DOTALL)
_NEXT_DECLARATION = re.compile(rb"\s*(?:(?!catch\b)[\w~}]|\[\[|::|$)")
_REQUIREMENTS = re.compile(rb"\brequires\s*(?:" + PARENTHESES + rb")?\s*$")
WORD = re.compile(rb"[A-Za-z_]\w*")
_SIGNS = bytes(sign for sign in range(128) if not re.match(rb"\w", bytes([sign])))
_SIGNS_TO_SPACES = bytes.maketrans(_SIGNS, b" " * len(_SIGNS))
ANONYMOUS = b""


class UnreadableError(Exception):
    """The brackets don't match, or lie too deep."""


class Span(NamedTuple):
    """One declaration. Its head ends at the first brace or semicolon outside parentheses."""

    start: int
    head_end: int
    end: int
    namespaces: tuple[bytes, ...]


def words_in(code: bytes) -> set[bytes]:
    return set(code.translate(_SIGNS_TO_SPACES).split())


def only_code(text: bytes) -> bytes:
    """The text with spaces in place of its literals and directives, so that every position stays."""
    return _LITERAL_OR_DIRECTIVE.sub(lambda found: b" " * len(found[0]), text)


def _head_end(code: bytes, start: int) -> int:
    head = _HEAD.match(code, start)
    assert head
    return head.end()


def _end_of_declaration(code: bytes, start: int, head_end: int) -> int:
    """Cutting too early does no harm: nobody takes such a piece for a declaration that can go."""
    while code[head_end : head_end + 1] != b";":
        body = _BODY.match(code, head_end)
        if not body:
            raise UnreadableError
        head = code[start:head_end]
        is_a_condition = b"requires" in head and _REQUIREMENTS.search(head)
        if _NEXT_DECLARATION.match(code, body.end()) and not is_a_condition:
            return body.end()
        start = body.end()
        head_end = _head_end(code, start)
    return head_end + 1


def _names_opened_by(namespace: re.Match[bytes]) -> tuple[bytes, ...]:
    """Those that code must spell to reach inside. Inline namespaces and `extern "C"` have none."""
    is_inline, names = namespace.groups()
    if names is None or is_inline:
        return ()
    return tuple(name.strip() for name in names.split(b"::") if not name.strip().startswith(b"inline "))


def declarations_in(code: bytes) -> Iterator[Span]:
    """All that stand at the level of a namespace."""
    scopes: list[tuple[bytes, ...]] = [()]
    start = 0
    while (head_end := _head_end(code, start)) < len(code):
        ending = code[head_end : head_end + 1]
        if ending == b"}" and len(scopes) > 1 and not code[start:head_end].strip():
            scopes.pop()
            start = head_end + 1
        elif ending == b"{" and (namespace := _NAMESPACE.match(code, start, head_end)):
            scopes.append(scopes[-1] + _names_opened_by(namespace))
            start = head_end + 1
        else:
            end = _end_of_declaration(code, start, head_end)
            yield Span(start, head_end, end, scopes[-1])
            start = end
    if len(scopes) > 1 or code[start:].strip():
        raise UnreadableError


def members_of(code: bytes, opening_brace: int) -> Iterator[Span]:
    start = opening_brace + 1
    while True:
        labels = _ACCESS.match(code, start)
        assert labels
        start = labels.end()
        head_end = _head_end(code, start)
        if code[head_end : head_end + 1] == b"}":
            return
        end = _end_of_declaration(code, start, head_end)
        yield Span(start, head_end, end, ())
        start = end
