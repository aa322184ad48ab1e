"""The variables and options without which a setup.py leaves its CUDA code out.

They are found by where they stand, not by their names: in the conditions on the way to that code.
"""

import ast
import re
from collections.abc import Callable, Iterable, Iterator

from knowngood.sources.python_script import Script, called_name

# Variables with their values, and options with none. Empty where a condition holds anyway, or can't be told.
Settings = dict[str, str]
_OFF = {"", "0", "false", "off", "no"}
_OPPOSITES = {"0": "1", "1": "0", "false": "true", "true": "false", "off": "on", "on": "off", "no": "yes", "yes": "no"}
_PASSING_THROUGH = {"int", "bool", "str", "strtobool"}
_TEXT_METHODS = {"lower", "upper", "strip"}
_CMAKE_SWITCH = re.compile(r"-D\w*(CUDA|GPU)\w*=(ON|1|TRUE)", re.IGNORECASE)
_DEEPEST = 8


def cuda_switches(script: Script) -> tuple[Settings, Settings]:
    """The settings without which no CUDA code is built, and those that would build more of it."""
    needed: Settings = {}
    optional: Settings = {}
    for places in (_extensions(script), _kernel_files(script)):
        ways = [_Guards(script).to_reach(place) for place in places]
        if ways and all(ways):  # none of these places is reached by default
            needed |= ways[0]
        optional |= _together(ways)
    return needed, {name: value for name, value in optional.items() if name not in needed}


def may_hide_a_switch(script: Script) -> bool:
    """Whether all of its CUDA code stands behind calls of helpers, and reading finds no setting that leads there."""
    places = _extensions(script)
    for place in places:
        tests = [outer.test for outer in script.enclosing(place) if isinstance(outer, ast.If | ast.IfExp)]
        calls = [node for test in tests for node in ast.walk(test) if isinstance(node, ast.Call)]
        if _Guards(script).to_reach(place) or not any(isinstance(call.func, ast.Name) for call in calls):
            return False
    return bool(places)


def _extensions(script: Script) -> list[ast.AST]:
    """Each use of CUDAExtension."""
    uses: list[ast.AST] = []
    for node in script.nodes:
        is_read = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
        if is_read and ast.unparse(node).endswith("CUDAExtension"):
            uses.append(node)
    return uses


def _kernel_files(script: Script) -> list[ast.AST]:
    """Each string that names a .cu file, or switches CUDA on in CMake."""
    strings: list[ast.AST] = []
    for node in script.nodes:
        if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
            continue
        is_for_cuda = node.value.endswith(".cu") or _CMAKE_SWITCH.fullmatch(node.value)
        if is_for_cuda and not _is_package_data(script, node):
            strings.append(node)
    return strings


def _is_package_data(script: Script, node: ast.AST) -> bool:
    return any(isinstance(outer, ast.keyword) and "data" in str(outer.arg) for outer in script.enclosing(node))


def _together(groups: Iterable[Settings]) -> Settings:
    together: Settings = {}
    for settings in groups:
        together |= settings
    return together


def _first_if_all_need_settings(alternatives: list[Settings]) -> Settings:
    """Nothing needs to be set if any of the alternatives holds by default."""
    if alternatives and all(alternatives):
        return alternatives[0]
    return {}


def _opposite(text: str) -> str:
    opposite = _OPPOSITES.get(text.lower(), "1")
    return opposite.upper() if text.isupper() else opposite


class _Guards:
    """Works backwards from a place in a script to the settings that lead there."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._depth = 0

    def to_reach(self, place: ast.AST) -> Settings:
        return self._deeper(lambda: _together(self._conditions(place)))

    def _deeper(self, step: Callable[[], Settings]) -> Settings:
        """Take a step, up to a bound: functions and variables can be defined by themselves."""
        if self._depth + 1 >= _DEEPEST:
            return {}
        self._depth += 1
        settings = step()
        self._depth -= 1
        return settings

    def _conditions(self, place: ast.AST) -> Iterator[Settings]:
        """The settings for each condition around a place, from the innermost out."""
        inner = place
        for outer in self._script.enclosing(place):
            if isinstance(outer, ast.If) and inner is not outer.test:
                yield self._to_make(outer.test, inner in outer.body)
            elif isinstance(outer, ast.IfExp) and inner is not outer.test:
                yield self._to_make(outer.test, inner is outer.body)
            elif isinstance(outer, ast.FunctionDef):
                yield from self._to_pass_early_returns(outer.body, inner)
                calls = [call for call in self._script.calls() if called_name(call) == outer.name]
                if calls:
                    yield self.to_reach(calls[0])
            inner = outer

    def _to_pass_early_returns(self, statements: list[ast.stmt], until: ast.AST) -> Iterator[Settings]:
        for statement in statements:
            if statement is until:
                return
            if isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Return):
                yield self._to_make(statement.test, False)

    def _to_make(self, test: ast.expr, wanted: bool) -> Settings:
        """The settings that give a test the wanted outcome."""
        match test:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._to_make(operand, not wanted)
            case ast.BoolOp(op=operator, values=parts):
                ways = [self._to_make(part, wanted) for part in parts]
                needs_every_part = isinstance(operator, ast.And) == wanted  # a true `and`, or a false `or`
                if needs_every_part:
                    return _together(ways)
                return _first_if_all_need_settings(ways)
            case ast.IfExp(test=inner, body=ast.Constant(value=bool() as outcome)):
                return self._to_make(inner, outcome == wanted)
            case ast.Compare(left=left, ops=[operator], comparators=[right]):
                is_negated = isinstance(operator, ast.NotEq | ast.NotIn | ast.IsNot)
                return self._to_compare(left, operator, right, wanted != is_negated)
            case ast.Name(id=name) if not self._read_by(test):
                return self._deeper(lambda: self._to_set(name, wanted))
            case ast.Call(func=ast.Name(id=name), args=[]):
                return self._deeper(lambda: self._to_return(name, wanted))
            case ast.Call(func=ast.Name(id="bool"), args=[inner]):
                return self._to_make(inner, wanted)
        return self._to_switch(test, wanted)

    def _to_switch(self, test: ast.expr, wanted: bool) -> Settings:
        """For a test that is just a setting's value, as in `if os.getenv("WITH_CUDA"):`."""
        setting = self._read_by(test)
        if not setting:
            return {}
        name, default = setting
        is_on = default.lower() not in _OFF
        if is_on == wanted:
            return {}
        if name.startswith("-"):
            return {name: ""}
        return {name: _opposite(default)}

    def _to_compare(self, left: ast.expr, operator: ast.cmpop, right: ast.expr, are_equal: bool) -> Settings:
        """The settings that make both sides equal, or unequal. `are_equal` also stands for `in` and `is`."""
        # As in `"--cuda" in sys.argv` and `"WITH_CUDA" in os.environ`.
        if isinstance(left, ast.Constant) and are_equal and re.search(r"\b(environ|argv)$", ast.unparse(right)):
            is_option = "argv" in ast.unparse(right)
            return {str(left.value): "" if is_option else "1"}

        setting = self._read_by(left)
        if not setting or not isinstance(operator, ast.Eq | ast.NotEq | ast.In | ast.NotIn | ast.Is | ast.IsNot):
            return {}
        name, default = setting
        values = self._script.value(right)
        if not isinstance(values, list):
            values = [values]
        values = values or [""]  # None is what an unset variable gives
        is_equal_by_default = default.lower() in map(str.lower, values)
        if is_equal_by_default == are_equal or not values[0].isprintable():
            return {}
        if are_equal:
            return {name: values[0]}
        return {name: _opposite(default)}

    def _to_set(self, name: str, wanted: bool) -> Settings:
        """The settings that give one of the script's variables the wanted truth value."""
        ways = []
        for assignment in self._assignments(name):
            if not isinstance(assignment.value, ast.Constant):
                ways.append(self._to_make(assignment.value, wanted))
            elif bool(assignment.value.value) == wanted:
                ways.append(self.to_reach(assignment))
        return _first_if_all_need_settings(ways)

    def _to_return(self, name: str, wanted: bool) -> Settings:
        match self._function(name):
            case ast.FunctionDef(body=[*_, ast.Return(value=ast.expr() as value)]):
                return self._to_make(value, wanted)
        return {}

    def _function(self, name: str) -> ast.FunctionDef | None:
        for node in self._script.nodes:
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return node
        return None

    def _assignments(self, name: str) -> list[ast.Assign]:
        assignments = []
        for node in self._script.nodes:
            match node:
                case ast.Assign(targets=[ast.Name(id=target)] | [ast.Tuple(elts=[ast.Name(id=target), *_])]):
                    if target == name:
                        assignments.append(node)
        return assignments

    def _read_by(self, node: ast.expr) -> tuple[str, str] | None:
        """The name of the variable or option that an expression reads, and its value when it is not set."""
        match node:
            case ast.Call(func=ast.Name(id=name), args=[inner]) if name in _PASSING_THROUGH:
                return self._read_by(inner)
            case ast.Call(func=ast.Attribute(value=inner, attr=method)) if method in _TEXT_METHODS:
                return self._read_by(inner)
            case ast.Subscript(value=holder, slice=ast.Constant(value=str() as name)):
                if ast.unparse(holder).endswith("environ"):
                    return name, ""
            case ast.Call(args=[ast.Constant(value=str() as name), *_]) if self._reads_settings(node):
                default = _default_in(node)
                if name.startswith("-") and re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)+", default):
                    return default, ""  # a helper that takes an option and the variable that does the same
                return name, default
            case ast.Name(id=name):
                assignments = self._assignments(name)
                if len(assignments) == 1 and assignments[0].lineno < node.lineno:
                    return self._read_by(assignments[0].value)
        return None

    def _reads_settings(self, call: ast.Call) -> bool:
        """Whether it calls os.getenv or os.environ.get, or a helper of the script's that reads settings."""
        if re.search(r"(environ\.get|getenv)$", ast.unparse(call.func)):
            return True
        helper = self._function(called_name(call))
        return bool(helper and re.search(r"\b(environ|getenv|argv)\b", ast.unparse(helper)))


def _default_in(call: ast.Call) -> str:
    """The default of a call such as `os.getenv(name, default)`. Empty unless it is a constant."""
    defaults = call.args[1:] + [keyword.value for keyword in call.keywords]
    if defaults and isinstance(defaults[0], ast.Constant) and defaults[0].value is not None:
        return str(defaults[0].value)
    return ""
