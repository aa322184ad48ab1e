"""Changing a compiler flag where a build spells it. No error says where that is, so each change is a guess."""

import ast
import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from knowngood.port.attempt import Attempt
from knowngood.port.native import blanked
from knowngood.port.python_code import PythonCode
from knowngood.port.steps import Edit
from knowngood.sources.edit_list import with_spans
from knowngood.sources.survey.found import ASIDE

Change = Callable[[re.Match[str]], str]  # gives a flag's new text, which is empty to drop it
_SCRIPT = re.compile(r"(?i)(^|/)((gnu)?makefile[^/]*|cmakelists\.txt)$|\.(mk|cmake|sh)$")
_COMMENT_OR_MESSAGE = re.compile(r"(?m)(?:^|(?<=\s))(#|@?echo\b|message\(|\$\((info|warning|error)\b).*")
_OTHER_PLATFORM = re.compile(r"(?i)(?<![a-z])(hip|rocm|win32|windows|nt|darwin|mps|npu|mlu|musa)(?![a-z])")
_TAKES_THE_NEXT = ("-gencode", "--generate-code", "-arch", "--gpu-architecture")


def script_code(text: str) -> str:
    """A Makefile, a CMake file or a shell script, with its comments and messages blanked."""
    return _COMMENT_OR_MESSAGE.sub(lambda found: blanked(found[0]), text)


def build_files(attempt: Attempt) -> tuple[list[str], list[str]]:
    """Those that the build starts from, and those that it may also read."""
    build, source = attempt.config.build, attempt.source
    vendored = (*(f"{path}/" for path in attempt.planned.traits.cutlass_paths), "third_party/")
    names = [name for name in source.names if not name.startswith((".", *vendored)) and not ASIDE.search(name)]
    scripts, modules = list(filter(_SCRIPT.search, names)), [name for name in names if name.endswith(".py")]
    if build.kind == "jit":
        main, scripts = [name for name in modules if re.search(r"\bload(_inline)?\(", source.text(name))], []
    elif build.kind == "wheel":
        main = ["setup.py", *["CMakeLists.txt"] * ("cmake" in attempt.planned.traits.requires)]
    else:
        usual = r"(?i)cmakelists\.txt" if "cmake" in str(build.run) else r"(?i)(gnu)?makefile"
        main = [name for name in [*scripts, *modules] if re.fullmatch(usual, name) or name in str(build.run)]
    words = set(re.findall(r"[\w-]+", " ".join([build.run or "", *map(source.text, main)])))
    others = [name for name in [*scripts, *modules] if name not in main and _is_named_in(words, name)]
    return [attempt.in_project(name) for name in main], [attempt.in_project(name) for name in others]


def _is_named_in(words: set[str], file: str) -> bool:
    """By its own name, or by its folder's."""
    folder, name = os.path.split(file)
    return bool({os.path.splitext(name)[0], os.path.basename(folder)} & words)


def rewritings(attempt: Attempt, pattern: str, change: Change) -> Iterator[tuple[list[Edit], dict[str, Any]]]:
    """Edits with their changes to the config's `build`: in the likeliest places, then in the others, then in all."""
    main, others = (_in_files(attempt, files, pattern, change) for files in build_files(attempt))
    build = _in_config(attempt, pattern, change)
    if main or build:
        yield main, build
    if others:
        yield others, {}
    if others and (main or build):
        yield [*main, *others], build


def _spans(code: str, pattern: str, change: Change) -> Iterator[tuple[int, int, str]]:
    for found in re.finditer(pattern, code):
        if (new := change(found)) != found[0]:
            # A flag that goes takes the space before it along, or the continued line that it stands on.
            gap = None if new else re.search(r" *(\\\r?\n[ \t]*)?\Z", code[max(found.start() - 200, 0) : found.start()])
            yield found.start() - len(gap[0] if gap else ""), found.end(), new


def _in_files(attempt: Attempt, files: Sequence[str], pattern: str, change: Change) -> list[Edit]:
    edits = []
    for file in files:
        text = attempt.text(file)
        if not file.endswith(".py"):
            edits += [Edit(file, *span) for span in _spans(script_code(text), pattern, change)]
        elif re.search(pattern, text):
            edits += _in_python(PythonCode(file, text), pattern, change)
    return edits


def _in_python(code: PythonCode, pattern: str, change: Change) -> list[Edit]:
    edits, dropped, texts = (
        list[Edit](),
        list[ast.AST](),
        [node for node in code.texts() if not _is_for_another_platform(node, code)],
    )
    for before, node in zip([None, *texts], texts, strict=False):
        whole = re.fullmatch(pattern, str(node.value).strip())
        if whole and not change(whole):
            dropped += [node, *([before] if before and before.value in _TAKES_THE_NEXT else [])]
        elif re.match(r"\s*(-|arch=|sm_|\S*(nvcc|\+\+) )", str(node.value)):  # flags or a command, and no prose
            start = code.span(node)[0]
            spans = _spans(code.spelling(node), pattern, change)
            edits += [Edit(code.path, start + first, start + last, new) for first, last, new in spans]
    return [*edits, *(code.remove(dropped) or [])]


def _is_for_another_platform(node: ast.AST, code: PythonCode) -> bool:
    """No cell could prove an edit there."""
    path = [node, *code.enclosing(node)]
    tests = (
        ast.unparse(outer.test)
        for inner, outer in itertools.pairwise(path)
        if isinstance(outer, ast.If) and inner in outer.body
    )
    return any(_OTHER_PLATFORM.search(test) and not re.search(r"\bnot\b|!=|\bor\b|is None", test) for test in tests)


def _in_config(attempt: Attempt, pattern: str, change: Change) -> dict[str, Any]:
    build = attempt.config.build

    def changed(text: str) -> str:
        return with_spans(text, list(_spans(text, pattern, change)))

    def changed_list(flags: list[str]) -> list[str]:
        joined = shlex.join(flags)
        return flags if changed(joined) == joined else shlex.split(changed(joined))

    loads = [
        load.model_copy(update={key: changed_list(getattr(load, key)) for key in ("cflags", "cuda_cflags")})
        for load in build.jit
    ]
    keys: dict[str, Any] = {}
    if loads != build.jit:
        keys["jit"] = [load.model_dump(exclude_defaults=True) for load in loads]
    if build.run and changed(build.run) != build.run:
        keys["run"] = changed(build.run)
    if env := {name: changed(text).strip() for name, text in build.env.items() if changed(text) != text}:
        keys["env"] = env
    return keys


def is_make(file: str) -> bool:
    return "makefile" in os.path.basename(file).lower()
