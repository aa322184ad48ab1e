"""A Makefile's variables and rules as make would see them on Linux, without running its commands."""

import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from knowngood.platforms import HOST

_SHELL = {"uname": "Linux", "uname -s": "Linux", "uname -m": HOST.machine, "which nvcc": "nvcc"}
_REFERENCE = re.compile(r"\$[({]([^(){}]*)[)}]")  # an innermost one
_ASSIGNMENT = re.compile(r"(?:override |export )?([\w.-]+)\s*([:?+]?)=\s*(.*)")
_CONDITION = re.compile(r"if(n?)(eq|def)\s*(.*)")
_MOST_EXPANSIONS = 500


@dataclass
class MakeRule:
    needs: list[str] = field(default_factory=list)
    recipe: str = ""


class Makefile:
    """`given` are variables on make's command line."""

    def __init__(self, text: str, files: Sequence[str], given: Mapping[str, str]) -> None:
        self._files, self._given = files, given
        self._variables = {"CC": "cc", "CXX": "g++", "MAKE": "make"}
        self.rules: dict[str, MakeRule] = {}
        self._open_rules: list[MakeRule] = []  # a line that starts with a tab belongs to these
        taken: list[list[bool]] = []  # for each open conditional, whether each of its branches so far was taken
        for line in re.sub(r"\\\r?\n", " ", text.removeprefix("\ufeff")).splitlines():
            words = line.partition("#")[0].strip()
            if _CONDITION.match(words):
                taken.append([self._holds(words)])
            elif re.match(r"else\b", words) and taken:
                taken[-1].append(not any(taken[-1]) and self._holds(words.removeprefix("else").strip()))
            elif words == "endif":
                taken = taken[:-1]
            elif all(branches[-1] for branches in taken):
                self._read(line, words)
        for rule in self.rules.values():
            rule.recipe = self._expand(rule.recipe)

    def has_file(self, name: str) -> bool:
        return os.path.normpath(name) in self._files

    def _holds(self, words: str) -> bool:
        condition = _CONDITION.match(words)
        if not condition:
            return True
        negation, test, operands = condition.groups()
        if test == "def":
            holds = bool(self._expand(f"$({operands})"))
        else:
            # make takes both `ifeq (a,b)` and `ifeq "a" "b"`.
            pair = re.sub(r"""["'] +["']""", ",", self._expand(operands)).strip("()\"' ")
            left, _, right = pair.partition(",")
            holds = left.strip("\"' ") == right.strip("\"' ")
        return holds != bool(negation)

    def _read(self, line: str, words: str) -> None:
        if line.startswith("\t") and self._open_rules:
            for rule in self._open_rules:
                rule.recipe += f"{line.strip()}\n"
        elif assignment := _ASSIGNMENT.match(words):
            self._open_rules = []
            self._assign(*assignment.groups())
        elif ":" in (expanded := self._expand(words)):
            targets, _, needs = expanded.partition(":")
            self._open_rules = [self.rules.setdefault(target, MakeRule()) for target in targets.split()]
            for rule in self._open_rules:
                rule.needs += needs.partition(";")[0].split()
                rule.recipe += words.partition(";")[2]

    def _assign(self, name: str, kind: str, value: str) -> None:
        if kind == "+":
            value = f"{self._variables.get(name, '')} {value}"
        if kind == "?" and name in self._variables:
            return
        if kind == ":":
            value = self._expand(value)
        self._variables[name] = value

    def _expand(self, text: str) -> str:
        for _ in range(_MOST_EXPANSIONS):  # a variable can refer to itself
            text, count = _REFERENCE.subn(lambda reference: self._value(reference[1]), text, count=1)
            if not count:
                break
        return text

    def _value(self, reference: str) -> str:
        function, _, rest = reference.partition(" ")
        if rest:
            return self._call(function, [part.strip() for part in rest.split(",")])
        name, _, substitution = reference.partition(":")
        value = self._given.get(name, self._variables.get(name, ""))
        if "=" not in substitution:
            return value
        if f"({name}" in value:  # it refers to itself, and expanding it would never end
            return ""
        old, _, new = substitution.partition("=")
        if "%" not in old:  # $(NAME:.cu=.o) is short for $(NAME:%.cu=%.o)
            old, new = f"%{old}", f"%{new}"
        return self._call("patsubst", [old, new, self._expand(value)])

    def _call(self, function: str, arguments: list[str]) -> str:
        """The functions that lists of files are usually made with. Any other gives nothing."""
        words = arguments[-1].split()
        match function, arguments:
            case "strip", [text]:
                return text
            case "shell", [command]:
                return _SHELL.get(command, "")
            case "wildcard", _:
                files: list[str] = []
                for pattern in words:
                    files += fnmatch.filter(self._files, os.path.normpath(pattern))
                return " ".join(files)
            case "notdir", _:
                return " ".join(map(os.path.basename, words))
            case "addprefix", [prefix, _]:
                return " ".join(prefix + word for word in words)
            case "patsubst", [old, new, _]:
                return " ".join(_substituted(word, old, new) for word in words)
        return ""


def _substituted(word: str, old: str, new: str) -> str:
    stem = stem_of(word, old)
    return new.replace("%", stem) if stem else word


def stem_of(name: str, pattern: str) -> str | None:
    """The part of the name that the pattern's % stands for. None if it does not match."""
    if "%" not in pattern:
        return None
    match = re.fullmatch(re.escape(pattern).replace("%", "(.+)", 1), name)
    return match[1] if match else None
