"""The ways in which a piece of C++ mentions names. Each function may list too much, and never too little."""

from __future__ import annotations

import re

from cxx_text import PARENTHESES, words_in

_MEMBER_ACCESS = re.compile(rb"[.>:](?:(?<=\.)|(?<=->)|(?<=::)(?<!std::))\s*(?:template\s+)?(\w+)")
# It reads the code backwards, because a pattern that begins with a sign is found many times faster.
_CALL_BACKWARDS = re.compile(rb"[(<]\s*(\w+)(?:(\.|::|>-)|\s+(\w+))?")
_QUALIFIED = re.compile(rb"\b(\w+)\s*::\s*(?=(?:template\s+)?(\w+))")
_BEFORE_AN_EXPRESSION = frozenset(
    b"return else do case throw sizeof delete and or not __extension__ co_return co_await co_yield".split()
)
_TEMPLATE_PARAMETER = re.compile(rb"(?:typename|class)[\s.]+(\w+)\s*[,>=]")
_OPENED_NAMESPACE = re.compile(rb"namespace\s+(?:\w+\s*=)?[\w:\s]*?(\w+)\s*;")
_FORWARD_DECLARATION = re.compile(rb"(?:class|struct)\s+(\w+)\s*;")
_VIRTUAL_HEAD = re.compile(rb"virtual\s[^;{]*")
_BEFORE_PARENTHESES = re.compile(rb"(\w+)\s*\(")
_EXPLICIT_INSTANTIATION = re.compile(rb"template(?<!extern template)\s+(?:class|struct)\s[^;]*")
_PARENTHESES = re.compile(PARENTHESES)
_POINTER_OR_CALLBACK = re.compile(rb"_ptr<[\w:\s]*>|\b\w+\s*\*|<\s*void\s*\([^()]*\)")


def members_accessed(code: bytes) -> set[bytes]:
    return set(_MEMBER_ACCESS.findall(code))


def qualified_names(code: bytes) -> set[tuple[bytes, bytes]]:
    """(a, b) and (b, c), for `a::b::c`."""
    return set(_QUALIFIED.findall(code)) if b"::" in code else set()


def unqualified_calls(code: bytes) -> set[bytes]:
    """Only these look into the namespaces of their arguments. After a type, a name is being declared."""
    calls = set()
    for name, sign, word in set(_CALL_BACKWARDS.findall(code[::-1])):
        if not sign and (not word or word[::-1] in _BEFORE_AN_EXPRESSION):
            calls.add(name[::-1])
    return calls


def template_parameters(code: bytes) -> set[bytes]:
    return set(_TEMPLATE_PARAMETER.findall(code))


def namespaces_opened(code: bytes) -> set[bytes]:
    return set(_OPENED_NAMESPACE.findall(code))


def classes_declared(code: bytes) -> set[bytes]:
    return set(_FORWARD_DECLARATION.findall(code))


def virtual_functions(code: bytes) -> set[bytes]:
    return set(_BEFORE_PARENTHESES.findall(b";".join(_VIRTUAL_HEAD.findall(code))))


def classes_instantiated(code: bytes) -> set[bytes]:
    """`template class A<int>;` compiles every member, whether or not anything names it."""
    return words_in(b" ".join(_EXPLICIT_INSTANTIATION.findall(code)))


def result_words(head: bytes) -> set[bytes]:
    """Those of a function's result, or of a variable's or an alias's type."""
    return words_in(head if b"decltype" in head else _PARENTHESES.sub(b" ", head))


def parameter_words(head: bytes) -> set[bytes]:
    """Those of the types to which an argument may be converted. What a pointer points to is none."""
    return words_in(_POINTER_OR_CALLBACK.sub(b" ", head))
