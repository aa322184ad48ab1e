"""The head of a C++ declaration with its brackets folded, so that simple patterns can read it."""

from __future__ import annotations

import re

from cxx_text import PARENTHESES, WORD

_TOKEN = re.compile(rb"\w+|::|\S")
_ATTRIBUTE = re.compile(rb"__attribute__\s*" + PARENTHESES + rb"|\[\[[^\]]*\]\]")
_WORD_WITH_AN_OPERAND = re.compile(rb"(decltype|alignas|__typeof__)\s*" + PARENTHESES)
_PARENTHESES = re.compile(PARENTHESES)
_INNERMOST_ARGUMENTS = re.compile(rb"<[^<>]*>")
_TEMPLATE_HEAD = re.compile(rb"\s*template\s*@")
_TEMPLATE_WITH_PARAMETERS = re.compile(rb"template\s*<\s*[^>\s]")
_PLAIN_TYPE = re.compile(rb"\s*(?:const\s+)?(?:\w*::)*?((?:\w*::)?\w+)\b\s*@?[\s*&]*(?:const\b[\s*&]*)?(?:\w+\s*)?$")


def attributes_in(head: bytes) -> list[bytes]:
    return _ATTRIBUTE.findall(head)


def _folded(text: bytes) -> bytes:
    count = 1
    while count:
        text, count = _INNERMOST_ARGUMENTS.subn(b"@", text)
    return text


class Outline:
    """`text` has `%` for parentheses, `@` for template arguments and `!` for an arrow. It leaves out `template <>`.

    A comparison among template arguments leaves a stray `<` or `>`, which no pattern for a declaration accepts.
    """

    def __init__(self, head: bytes) -> None:
        self._head = _WORD_WITH_AN_OPERAND.sub(rb"\1 ", _ATTRIBUTE.sub(b" ", head)).replace(b"->", b"!")
        self._flat = _PARENTHESES.sub(b"%", self._head)
        text, self._template_heads = _folded(self._flat), 0
        while found := _TEMPLATE_HEAD.match(text):
            text = text[found.end() :]
            self._template_heads += 1
        self.text = text.strip()
        # `template <>` alone leaves nothing to fill in later.
        self.is_template = self._template_heads > 0 and bool(_TEMPLATE_WITH_PARAMETERS.search(self._flat))

    def _argument_lists(self) -> list[bytes]:
        """The outermost ones, each with `@` for those inside it."""
        lists, depth = [], 0
        for piece in re.split(rb"([<>])", self._flat):
            if piece == b"<":
                depth += 1
                if depth == 1:
                    lists.append(b"")
                elif depth == 2:
                    lists[-1] += b"@"
            elif piece == b">":
                depth -= 1
            elif depth == 1:
                lists[-1] += piece
        return lists

    def parameters(self) -> bytes:
        """What the first `%` of `text` stands for, folded in the same way."""
        for found in _PARENTHESES.finditer(self._head):
            before = _PARENTHESES.sub(b"%", self._head[: found.start()])
            if before.count(b"<") <= before.count(b">"):
                return _folded(_PARENTHESES.sub(b"%", found[0][1:-1]))
        return b"?"

    def without_its_parameters(self, types: list[bytes]) -> tuple[bytes, ...]:
        """A template's parameter may be spelled like a class."""
        if not self._template_heads:
            return tuple(types)
        parameters = WORD.findall(b" ".join(self._argument_lists()[: self._template_heads]))
        return tuple(name for name in types if name not in parameters)

    def specialized_for(self, name_end: int) -> tuple[bytes, ...] | None:
        """The types that follow the name which ends at that place of `text`. None if it is no specialization."""
        if not self.text[:name_end].endswith(b"@"):
            is_explicit = self._template_heads and not self._argument_lists()[self._template_heads - 1].strip()
            return () if is_explicit else None
        arguments = self._argument_lists()[self._template_heads + self.text.count(b"@", 0, name_end) - 1]
        return self.without_its_parameters(plain_types(arguments))


def plain_types(listed: bytes) -> list[bytes]:
    """The X of each entry that is `X`, `const X& name`, `X@*` or the like, in a folded list. It keeps one qualifier."""
    if b"<" in listed or b">" in listed:
        return []
    matches = map(_PLAIN_TYPE.match, listed.split(b","))
    return [found[1] for found in matches if found]


def split_name(text: bytes) -> tuple[list[bytes], tuple[bytes, ...]]:
    """The tokens before the qualified name that ends a folded text, and the words of that name."""
    tokens: list[bytes] = _TOKEN.findall(text)
    words: list[bytes] = []
    while tokens:
        if tokens[-1] == b"@":
            tokens.pop()
        if not tokens or not WORD.fullmatch(tokens[-1]):
            break
        words.insert(0, tokens.pop())
        if tokens[-1:] == [b"~"]:
            tokens.pop()
        if tokens[-1:] != [b"::"]:
            break
        tokens.pop()
    return tokens, tuple(words)


def is_a_type(tokens: list[bytes]) -> bool:
    return all(token in (b"::", b"*", b"&", b"@") or WORD.fullmatch(token) for token in tokens)
