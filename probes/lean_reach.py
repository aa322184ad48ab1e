"""Which of torch's declarations the rest of a preprocessed file can reach.

C++ finds a declaration by its name, from further down in the file. So each name has a horizon: the furthest place at
which code that stays looks it up. A declaration stays if it begins before its name's horizon. It then moves more
horizons, until nothing changes. No types are worked out, so a call keeps every overload that it could see.
"""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from typing import Collection, Iterable

import cxx_mentions
from cxx_declarations import Kind
from cxx_text import words_in
from cxx_unit import Author, CxxDeclaration, Passage, Unit
from lean_horizons import Agenda, Condition, Horizons, Use, follow, once

_EVERYWHERE = sys.maxsize
_PYBIND = b"pybind11"
# The compiler looks these up for `for`, structured bindings and coroutines.
_IMPLIED = frozenset(b"begin end get type value promise_type await_ready await_suspend await_resume".split())
# All that the standard library and pybind11 look for in the namespaces of their arguments.
_CUSTOMIZATION_POINTS = b"begin end rbegin rend size get swap iter_swap iter_move make_error_code make_error_condition"
_UNCONDITIONAL = (Kind.UNKNOWN, Kind.PART, Kind.CONSTRUCTOR)


class Reach:
    def __init__(self, unit: Unit) -> None:
        self._unit, self._agenda = unit, Agenda()
        horizons = functools.partial(Horizons, self._agenda)
        self._spelled = horizons()  # anyhow. That is enough for a member, and a template finds those of later classes
        self._scoped = horizons()  # (namespace, name): from inside that namespace, or as `namespace::name`
        self._unscoped = horizons()  # in the global namespace, and in those that are open
        self._open = horizons()  # a namespace, through `using namespace` or an alias
        self._called = horizons()  # in the namespaces of the arguments. A template finds later functions too
        self._has_types = horizons()  # a namespace, so that an argument can lead there
        self._in_hand = horizons()  # the type of a value that code holds, whether or not it spells the type
        self._converted_to = horizons()  # the type of a parameter
        self._virtual = horizons()  # a function that overrides it need not say so
        self._declared = horizons()  # (namespaces, name) of what may be defined further down
        self._classes = horizons()  # (namespaces or None, name) of a class that stays, or is in hand while incomplete

        self._names_in: dict[bytes, set[bytes]] = defaultdict(set)  # by the innermost namespace
        for declaration in unit.declarations:
            self._names_in[declaration.namespace].add(declaration.declared.name)
        self._left_out: dict[int, CxxDeclaration] = {}

    def unreached(self) -> list[CxxDeclaration]:
        """In the file's order. None lies inside another."""
        self._spelled.extend(_IMPLIED, _EVERYWHERE)
        self._call(_CUSTOMIZATION_POINTS.split(), _EVERYWHERE)
        for passage in reversed(self._unit.other_code):
            self._read_passage(passage)
        self._offer(self._unit.declarations)
        self._agenda.run()
        return [self._left_out[start] for start in sorted(self._left_out)]

    def _read_passage(self, passage: Passage) -> None:
        """It is not taken apart, so all of it counts as a template, inside each namespace that it names."""
        code, words = passage.code, words_in(passage.code)
        self._spelled.extend(words, passage.end)
        self._spelled.extend(cxx_mentions.members_accessed(code), _EVERYWHERE)
        self._virtual.extend(cxx_mentions.virtual_functions(code), _EVERYWHERE)
        if passage.author is Author.STANDARD:
            return
        namespaces = words & self._names_in.keys()
        self._look_up(code, words, namespaces, passage.end)
        self._use(code, words, _EVERYWHERE)
        for name in cxx_mentions.classes_declared(code):  # torch may define them further down
            self._scoped.extend([(namespace, name) for namespace in namespaces], _EVERYWHERE)

    def _look_up(self, code: bytes, words: set[bytes], namespaces: Iterable[bytes], place: int) -> None:
        self._unscoped.extend(words, place)
        self._scoped.extend(cxx_mentions.qualified_names(code), place)
        for namespace in namespaces:
            self._scoped.extend([(namespace, name) for name in words & self._names_in[namespace]], place)
        if b"namespace" in words:
            self._open.extend(cxx_mentions.namespaces_opened(code), _EVERYWHERE)

    def _use(self, code: bytes, words: set[bytes], place: int) -> None:
        self._call(cxx_mentions.unqualified_calls(code), place)
        self._in_hand.extend(words, place)

    def _call(self, names: Collection[bytes], place: int) -> None:
        self._called.extend(names, place)
        self._spelled.extend(names, place)  # a friend is defined among a class's members

    def _offer(self, declarations: Iterable[CxxDeclaration]) -> None:
        for declaration in declarations:
            self._left_out[declaration.start] = declaration
            declared = declaration.declared
            if declared.kind in _UNCONDITIONAL or self._unit.may_run_unasked(declaration):
                self._keep_soon(declaration)
            elif declared.name:  # most are never spelled at all
                once([(self._spelled, declared.name, 0)], functools.partial(self._await, declaration))
            else:
                self._await(declaration)

    def _await(self, declaration: CxxDeclaration) -> None:
        for conditions in self._ways_to(declaration):
            once(conditions, functools.partial(self._keep_soon, declaration))

    def _keep_soon(self, declaration: CxxDeclaration) -> None:
        if self._left_out.pop(declaration.start, None):
            self._agenda.add(functools.partial(self._keep, declaration), declaration.start)

    def _ways_to(self, declaration: CxxDeclaration) -> list[list[Condition]]:
        """Once its name is spelled at all, it stays if all conditions of one way hold."""
        declared, start, namespace = declaration.declared, declaration.start, declaration.namespace
        name = declared.name
        entered: list[Condition] = [(self._spelled, part, 0) for part in declaration.namespaces if part]
        if declaration.owner and name:
            if b"friend" in self._unit.head_of(declaration):  # also of what stands above its class
                return [[]]
            return [[(self._spelled, name, declaration.outermost.start)], [(self._virtual, name, 0)]]
        if declared.is_attached or not name or namespace == b"std":
            # Wherever it stands, it belongs to something else: a class, a template, or the types of its operands.
            return [entered + [(self._classes, each, start) for each in self._unit.classes_of(declaration)]]
        if declaration.namespaces[:1] == (_PYBIND,):
            return [[(self._scoped, (_PYBIND, name), 0)], [(self._unscoped, name, 0), *entered]]
        is_open: list[Condition] = [(self._open, namespace, 0), *entered] if namespace else []
        ways: list[list[Condition]] = [
            [(self._scoped, (namespace, name), start), *entered],
            [(self._unscoped, name, start), *is_open],
            [(self._declared, (declaration.namespaces, name), start)],
        ]
        if declared.kind in (Kind.FUNCTION, Kind.USING):
            ways.append([(self._called, name, start), (self._has_types, declaration.namespaces, 0)])
        return ways

    def _keep(self, declaration: CxxDeclaration) -> None:
        code, outermost = self._unit.own_code_of(declaration), declaration.outermost
        words, place, is_template = words_in(code), outermost.end, declaration.is_in_a_template
        self._spelled.extend(words.union(outermost.namespaces), place)
        if b"virtual" in words:
            self._virtual.extend(cxx_mentions.virtual_functions(code), _EVERYWHERE)
        if is_template:  # it is compiled where it is used
            self._spelled.extend(cxx_mentions.members_accessed(code), _EVERYWHERE)
        if declaration.author is Author.PYBIND:  # it knows nothing of torch, and is small enough to take coarsely
            self._scoped.extend([(_PYBIND, word) for word in words], _EVERYWHERE)
            if is_template:
                self._spelled.extend(cxx_mentions.unqualified_calls(code), _EVERYWHERE)
        else:
            if is_template:
                words -= cxx_mentions.template_parameters(code)
            # The body of A::f sees into A, which may be a namespace.
            qualifiers = [name.rpartition(b"::")[2] for name in outermost.declared.classes]
            self._look_up(code, words, {*outermost.namespaces, *qualifiers}, place)
            self._use(code, words, _EVERYWHERE if is_template else place)
            self._hand_out_types(declaration, words)
        self._note_what_it_declares(declaration, is_friend=b"friend" in words)

    def _note_what_it_declares(self, declaration: CxxDeclaration, is_friend: bool) -> None:
        kind, name = declaration.declared.kind, declaration.declared.name
        namespaces = declaration.outermost.namespaces
        if kind in (Kind.CLASS, Kind.FORWARD_DECLARATION, Kind.ENUM):
            self._has_types.extend([namespaces], _EVERYWHERE)
        if kind in (Kind.CLASS, Kind.ALIAS) and not declaration.owner:
            self._classes.extend([(None, name), (namespaces, name)], _EVERYWHERE)
        if kind is Kind.CLASS:
            self._offer(self._unit.members_of(declaration))
            if name in self._unit.instantiated_whole:
                self._spelled.extend(words_in(self._unit.code_of(declaration)), _EVERYWHERE)
        elif kind is Kind.FORWARD_DECLARATION:
            follow([(self._in_hand, name)], self._classes, [(None, name), (namespaces, name)])
            for need in (self._in_hand, self._converted_to):
                follow([(need, name)], self._declared, [(namespaces, name)])
        elif is_friend or not (declaration.owner or declaration.declared.is_attached):
            self._declared.extend([(namespaces, name)], _EVERYWHERE)

    def _hand_out_types(self, declaration: CxxDeclaration, words: set[bytes]) -> None:
        """Whoever names a declaration deals with the types in its signature, without spelling them."""
        declared, owner, head = declaration.declared, declaration.owner, self._unit.head_of(declaration)
        uses: list[Use]
        if owner:
            uses = [(self._in_hand, name) for _, name in self._unit.classes_of(owner)]
            uses.append((self._in_hand, owner.declared.name))
            if declared.name:
                uses.append((self._spelled, declared.name))
        elif declared.is_attached:  # its first declaration has done this
            return
        elif declared.kind is Kind.OPERATOR:
            uses = [(self._in_hand, name) for _, name in self._unit.classes_of(declaration)]
        else:
            uses = [(self._unscoped if declared.kind is Kind.FUNCTION else self._in_hand, declared.name)]
        if not uses:
            return
        results = cxx_mentions.result_words(head)
        follow(uses, self._in_hand, words if b"auto" in results or b"decltype" in results else words & results)
        parameters = words & cxx_mentions.parameter_words(head)
        follow(uses, self._converted_to, parameters)
        if declared.kind is Kind.ALIAS:
            follow([(self._converted_to, declared.name)], self._converted_to, parameters)
