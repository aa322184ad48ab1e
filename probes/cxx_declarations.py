"""What the head of a C++ declaration declares. Whatever is not recognized for certain is `Kind.UNKNOWN`."""

from __future__ import annotations

import enum
import functools
import re
from typing import NamedTuple

from cxx_outline import Outline, attributes_in, is_a_type, plain_types, split_name
from cxx_text import PARENTHESES, WORD

_ACTS_UNNAMED = re.compile(
    rb"[(,\[:]\s*_*(constructor|destructor|used|retain|global|constant|managed|section|alias)_*\b"
)
# Most of torch's declarations have one of these two forms, which spare the longer way.
_SIMPLE_FUNCTION = rb" (?:void|at::Tensor(?: &)?|::std::tuple<[\w:, &]*>) (?!operator)(\w+)\((?:const |at::)[^()]*\)"
_SIMPLE_DECLARATION = re.compile(rb"__attribute__\(\(__visibility__\( *\)\)\)" + _SIMPLE_FUNCTION)
_SIMPLE_DEFINITION = re.compile(rb"inline" + _SIMPLE_FUNCTION)
_OPERATOR = re.compile(rb"\boperator\b")
_CLASS = re.compile(
    rb"(?:friend\s+)?(class|struct|union|enum\s+class|enum\s+struct)\s+(?:alignas\s+)?"
    rb"([\w:]+(?:\s*@[\w:]*)*)\s*(?:final\s*)?(?::[^:].*)?$",
    re.DOTALL,
)
_ALIAS = re.compile(rb"(?:using|namespace)\s+(\w+)\s*=|typedef\s[\w\s:*&@]*[\s*&@](\w+)\s*$")
_USING = re.compile(rb"using\s+[\w:\s]*::\s*(\w+)\s*$")
_PLAIN_ENUM = re.compile(rb"enum\b[\w\s:]*$")
_VARIABLE = re.compile(rb"([\w\s:*&@]*[\s*&@])(\w+)\s*(?:\[[^\]]*\]\s*)*(?:=|$)")
_HAS_NO_CONSTRUCTOR = re.compile(rb"Py\w+|array|bool|char|int|long|float|double|u?int\d+_t|size_t")
# `(const T`, `(T name` or `(T& name`, none of which can begin the arguments of a constructor.
_BEGINS_WITH_A_PARAMETER = re.compile(rb"\s*($|const\s|(?!new\b)[\w:]+@?(\s+[*&]*|[*&]+\s+)\w+\s*([,=]|$))")
_SPECIFIERS = frozenset(
    b"const volatile static inline extern constexpr consteval explicit friend mutable typename thread_local "
    b"struct class union enum typedef using alignas __inline __inline__".split()
)
_VIRTUAL = frozenset(b"virtual override final".split())
_NOT_EXPORTED = frozenset(b"static inline constexpr consteval __inline __inline__".split())


class Kind(enum.Enum):
    UNKNOWN = enum.auto()  # or it acts without being named, as a variable with a constructor does
    PART = enum.auto()  # of its class: a data member or a virtual function
    CONSTRUCTOR = enum.auto()  # or a destructor or an operator, inside its class
    DIRECTIVE = enum.auto()  # `using namespace`
    USING = enum.auto()  # `using a::b`
    ENUM = enum.auto()  # a plain one counts as nameless, since its values are found without its name
    ASSERTION = enum.auto()
    CLASS = enum.auto()
    FORWARD_DECLARATION = enum.auto()
    ALIAS = enum.auto()
    CONSTANT = enum.auto()  # or an extern variable
    FUNCTION = enum.auto()
    OPERATOR = enum.auto()  # or a constructor or a destructor, outside its class


class Body(enum.Enum):
    NONE = enum.auto()
    LAST = enum.auto()  # it ends with `}`
    CLOSED = enum.auto()  # with `};`
    FOLLOWED = enum.auto()  # with something else


class Declared(NamedTuple):
    kind: Kind
    name: bytes = b""
    is_template: bool = False
    is_attached: bool = False  # to an earlier declaration: it is a specialization, or defines A::f
    classes: tuple[bytes, ...] = ()  # without any of which it is of no use, if they are classes


_UNKNOWN = Declared(Kind.UNKNOWN, is_template=True)


@functools.lru_cache(maxsize=None)  # nvcc's passes hold nearly the same declarations
def declared_by(head: bytes, body: Body, is_member: bool, is_anonymous: bool) -> Declared:
    """`is_anonymous`: it stands in an anonymous namespace."""
    simple = _SIMPLE_DECLARATION if body is Body.NONE else _SIMPLE_DEFINITION
    if not is_member and not is_anonymous and body is not Body.FOLLOWED and (found := simple.fullmatch(head)):
        return Declared(Kind.FUNCTION, found[1])
    if any(map(_ACTS_UNNAMED.search, attributes_in(head))):
        return _UNKNOWN
    if not head:  # a stray semicolon says as little as an assertion
        return Declared(Kind.ASSERTION) if body is Body.NONE else _UNKNOWN
    if head.startswith(b"static_assert"):
        return Declared(Kind.ASSERTION, classes=tuple(WORD.findall(head)))
    if b"operator" in head and _OPERATOR.search(head):
        return _operator(head, is_member)
    outline = Outline(head)
    is_template, text = outline.is_template, outline.text
    if found := _CLASS.match(text):
        return _class(outline, found, body)
    if found := _ALIAS.match(text):
        return Declared(Kind.ALIAS, found[1] or found[2], is_template=is_template) if body is Body.NONE else _UNKNOWN
    if body is Body.CLOSED and _PLAIN_ENUM.match(text):
        return Declared(Kind.ENUM)
    if text.startswith(b"using namespace "):
        return Declared(Kind.DIRECTIVE)
    if text.startswith(b"using "):
        found = _USING.match(text)
        if is_member:  # it may inherit constructors
            return _UNKNOWN
        return Declared(Kind.USING, found[1]) if found else _UNKNOWN
    if body is Body.FOLLOWED:
        return _UNKNOWN
    if b"%" in text.partition(b"=")[0]:
        return _function(outline, body is not Body.NONE, is_member, is_anonymous)
    return _variable(outline, is_member)


def _class(outline: Outline, found: re.Match[bytes], body: Body) -> Declared:
    _, words = split_name(found[2])
    if not words or body not in (Body.NONE, Body.CLOSED):
        return _UNKNOWN
    kind = Kind.CLASS
    if found[1].startswith(b"enum"):
        kind = Kind.ENUM
    elif body is Body.NONE:
        kind = Kind.FORWARD_DECLARATION
    return _named(kind, words, outline, found.end(2))


def _owners_in(words: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """(A, A::B), for A::B::f."""
    return tuple(b"::".join(words[max(number - 1, 0) : number + 1]) for number in range(len(words) - 1))


def _named(kind: Kind, words: tuple[bytes, ...], outline: Outline, name_end: int) -> Declared:
    arguments = outline.specialized_for(name_end)
    is_attached = len(words) > 1 or arguments is not None
    return Declared(kind, words[-1], outline.is_template, is_attached, (*_owners_in(words), *(arguments or ())))


def _operator(head: bytes, is_member: bool) -> Declared:
    before, rest = _OPERATOR.split(head, maxsplit=1)
    outline = Outline(before + b"operator")
    result, words = split_name(outline.text)
    if not is_a_type(result):
        return _UNKNOWN
    if is_member:
        return Declared(Kind.CONSTRUCTOR, is_template=outline.is_template)
    parameters = re.search(PARENTHESES, rest)
    if not parameters or re.match(rb"\s*(new|delete)\b", rest):
        return _UNKNOWN
    operands: tuple[bytes, ...] = ()
    if len(words) == 1:  # the definition of a member goes wherever its class does
        operands = outline.without_its_parameters(plain_types(Outline(parameters[0][1:-1]).text))
    return Declared(Kind.OPERATOR, is_template=outline.is_template, classes=(*_owners_in(words), *operands))


def _function(outline: Outline, has_body: bool, is_member: bool, is_anonymous: bool) -> Declared:
    before, _, after = outline.text.partition(b"%")
    result, words = split_name(before)
    is_a_pointer = after.lstrip().startswith((b"%", b"["))
    declares_several = not has_body and b"," in after
    if not words or not is_a_type(result) or is_a_pointer or declares_several:
        return _UNKNOWN
    name, is_template = words[-1], outline.is_template
    has_a_result = not _SPECIFIERS.issuperset(result)
    if is_member and _VIRTUAL.intersection(WORD.findall(outline.text)):
        return Declared(Kind.PART, name)
    if is_member and not has_a_result:
        return Declared(Kind.CONSTRUCTOR, is_template=is_template)
    if not is_member:
        is_constructor = words[-2:] == (name, name)
        is_deduction_guide = b"!" in after
        if not (has_a_result or is_constructor or is_deduction_guide):
            return _UNKNOWN
        if is_constructor:
            return Declared(Kind.OPERATOR, is_template=is_template, classes=_owners_in(words))
        is_exported = not (is_template or is_anonymous or _NOT_EXPORTED.intersection(result))
        if has_body and is_exported:
            return _UNKNOWN
        # As in `static Registrar registrar(name);`. An exported object in a header would be defined many times.
        may_be_an_object = (
            not has_body and not is_template and (not is_exported or (b"const" in result and result[-1] not in b"&*"))
        )
        if may_be_an_object and not _BEGINS_WITH_A_PARAMETER.match(outline.parameters()):
            return Declared(Kind.CONSTANT, name) if b"constexpr" in result else _UNKNOWN
    return _named(Kind.FUNCTION, words, outline, len(before.rstrip()))


def _variable(outline: Outline, is_member: bool) -> Declared:
    found = _VARIABLE.match(outline.text)
    if not found or b"," in outline.text:
        return _UNKNOWN
    specifiers, name = WORD.findall(found[1]), found[2]
    if not specifiers or found[1].rstrip().endswith(b"::"):
        return _UNKNOWN
    if b"constexpr" in specifiers:
        return Declared(Kind.CONSTANT, name, is_template=outline.is_template)
    if is_member:
        return Declared(Kind.PART, name)
    is_only_declared = b"extern" in specifiers and b"=" not in outline.text
    is_private = b"extern" not in specifiers and (b"static" in specifiers or specifiers[0] == b"const")
    runs_no_code = b"%" not in outline.text and _HAS_NO_CONSTRUCTOR.fullmatch(specifiers[-1])
    return Declared(Kind.CONSTANT, name) if is_only_declared or (is_private and runs_no_code) else _UNKNOWN
