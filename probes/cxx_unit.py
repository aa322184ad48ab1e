"""A preprocessed file as torch's declarations, and the other code around them."""

from __future__ import annotations

import bisect
import enum
import re
from typing import Callable, NamedTuple, Optional, Tuple

from cxx_declarations import Body, Declared, Kind, declared_by
from cxx_mentions import classes_instantiated
from cxx_text import ANONYMOUS, Span, declarations_in, members_of, only_code

_LINE_MARKER = re.compile(rb'\n# \d+ "([^"\n]*)"')
_TARGET_OF_AN_ALIAS = re.compile(rb"\b(?P<qualifier>\w*)::(?P<name>\w+)\s*(?:<[^<>]*>\s*)?$")
_INLINE_VARIABLE = re.compile(rb"inline\s(?<!constexpr inline )(?:(?!constexpr|operator)[^;(){}])*[={;]")
ClassName = Tuple[Optional[Tuple[bytes, ...]], bytes]  # with its namespaces, where those are certain


class Author(enum.Enum):
    TORCH = enum.auto()
    PYBIND = enum.auto()  # torch's copy of pybind11
    STANDARD = enum.auto()  # the standard library
    OTHER = enum.auto()  # the project, the toolkit, Python


class CxxDeclaration(NamedTuple):
    start: int
    head_end: int
    end: int
    namespaces: tuple[bytes, ...]
    declared: Declared
    author: Author
    owner: CxxDeclaration | None  # the class inside which it stands

    @property
    def namespace(self) -> bytes:
        """The innermost that has a name."""
        return next(filter(None, reversed(self.namespaces)), b"")

    @property
    def outermost(self) -> CxxDeclaration:
        return self.owner.outermost if self.owner else self

    @property
    def is_in_a_template(self) -> bool:
        return self.declared.is_template or bool(self.owner and self.owner.is_in_a_template)


class Passage(NamedTuple):
    code: bytes
    end: int
    author: Author


class _Authors:
    def __init__(self, text: bytes, author_of_file: Callable[[bytes], Author]) -> None:
        self._starts, self._authors = [-1], [Author.OTHER]
        for marker in _LINE_MARKER.finditer(text):
            author = author_of_file(marker[1])
            if author is not self._authors[-1]:
                self._starts.append(marker.start())
                self._authors.append(author)

    def of(self, start: int, end: int) -> Author:
        """What begins in one and ends in another is nobody's."""
        number = bisect.bisect(self._starts, start)
        return self._authors[number - 1] if number == bisect.bisect(self._starts, end - 1) else Author.OTHER


class Unit:
    def __init__(self, text: bytes, author_of_file: Callable[[bytes], Author]) -> None:
        self._code = code = only_code(text)
        authors = _Authors(text, author_of_file)
        self.declarations: list[CxxDeclaration] = []
        runs: list[tuple[Author, list[Span]]] = []
        previous = None
        for span in declarations_in(code):
            head = code[span.start : span.head_end].lstrip()
            author = authors.of(span.head_end - len(head), span.end)
            if author in (Author.TORCH, Author.PYBIND):
                self.declarations.append(self._declaration(span, author, None))
            elif author is previous:
                runs[-1][1].append(span)
            else:
                runs.append((author, [span]))
            previous = author
        self.other_code = [self._passage(author, spans) for author, spans in runs]

        self.instantiated_whole = classes_instantiated(code)

        self._namespaces = {declaration.namespace for declaration in self.declarations} - {b"std", b"thrust"}
        self._class_names: set[bytes] = set()
        self._defined_classes: set[ClassName] = set()
        self._other_names: set[bytes] = set()  # these may stand for something else than a class of that name
        for declaration in self.declarations:
            self._note_its_name(declaration)

    def _note_its_name(self, declaration: CxxDeclaration) -> None:
        kind, name = declaration.declared.kind, declaration.declared.name
        if kind is Kind.CLASS:
            self._class_names.add(name)
            self._defined_classes.add((declaration.namespaces, name))
        elif kind is Kind.ENUM:
            self._other_names.add(name)
        elif kind in (Kind.ALIAS, Kind.USING):
            target = _TARGET_OF_AN_ALIAS.search(self.head_of(declaration))
            if not target or target["name"] != name or target["qualifier"] == b"std":
                self._other_names.add(name)
            elif kind is Kind.ALIAS:  # as `using Tensor = at::Tensor`
                self._class_names.add(name)

    def _passage(self, author: Author, spans: list[Span]) -> Passage:
        namespaces = {name for span in spans for name in span.namespaces}
        return Passage(b" ".join([self._code[spans[0].start : spans[-1].end], *namespaces]), spans[-1].end, author)

    def _declaration(self, span: Span, author: Author, owner: CxxDeclaration | None) -> CxxDeclaration:
        head = self._code[span.start : span.head_end].strip()
        declared = declared_by(head, self._body_of(span), bool(owner), ANONYMOUS in span.namespaces)
        return CxxDeclaration(*span, declared, author, owner)

    def _body_of(self, span: Span) -> Body:
        if span.end == span.head_end + 1:
            return Body.NONE
        tail = self._code[max(span.head_end, span.end - 40) : span.end]
        if tail.endswith(b"}"):
            return Body.LAST
        return Body.CLOSED if tail[:-1].rstrip().endswith(b"}") else Body.FOLLOWED

    def head_of(self, declaration: CxxDeclaration) -> bytes:
        return self._code[declaration.start : declaration.head_end]

    def code_of(self, declaration: CxxDeclaration) -> bytes:
        return self._code[declaration.start : declaration.end]

    def own_code_of(self, declaration: CxxDeclaration) -> bytes:
        """A class's members speak for themselves."""
        return self.head_of(declaration) if declaration.declared.kind is Kind.CLASS else self.code_of(declaration)

    def may_run_unasked(self, declaration: CxxDeclaration) -> bool:
        """A class with an inline static variable, which is initialized at the start of the program."""
        if declaration.declared.kind is not Kind.CLASS or declaration.is_in_a_template:
            return False
        return bool(_INLINE_VARIABLE.search(self._code, declaration.head_end, declaration.end))

    def members_of(self, owner: CxxDeclaration) -> list[CxxDeclaration]:
        return [self._declaration(span, owner.author, owner) for span in members_of(self._code, owner.head_end)]

    def classes_of(self, declaration: CxxDeclaration) -> list[ClassName]:
        """Those of `Declared.classes` that certainly mean one of torch's classes."""
        here = declaration.outermost.namespaces
        found: list[ClassName] = []
        for spelling in declaration.declared.classes:
            qualifier, _, name = spelling.rpartition(b"::")
            if (qualifier or declaration.outermost.namespace) not in self._namespaces:  # a class, or `std`
                continue
            if (here, spelling) in self._defined_classes:
                found.append((here, name))
            elif name in self._class_names and name not in self._other_names:
                found.append((None, name))
        return found
