"""Reading a project for `init`: how it builds, and the traps in it. Nothing of it is run."""

import ast
import os
import re
import tomllib
from dataclasses import dataclass, field

from knowngood.sources.snapshot import NATIVE_SOURCE, Snapshot
from knowngood.sources.traits import Traits

_MAX_FILES = 2000


@dataclass
class Survey:
    kind: str = "unknown"  # wheel, jit, make or cmake
    uses_torch: bool = False
    uses_cutlass: bool = False
    has_own_cutlass: bool = False
    arch: str | None = None
    old_standard: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    requires: list[str] = field(default_factory=list)
    jit_sources: list[str] = field(default_factory=list)
    jit_file: str | None = None
    command: str = ""
    artifacts: list[str] = field(default_factory=list)
    cutlass_variable: str | None = None
    tests: str | None = None
    traps: list[str] = field(default_factory=list)


def _own_files(snapshot: Snapshot, traits: Traits) -> list[str]:
    vendored = tuple(f"{path}/" for path in traits.cutlass_paths)
    return [name for name in snapshot.files if not name.startswith(vendored) and "third_party/" not in name][
        :_MAX_FILES
    ]


def _literal_sources(code: str, file: str, snapshot: Snapshot) -> list[str]:
    """The files of a module's one `load()` call, where they are written out."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):
        return []
    texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str))
    found = []
    for text in (text.lstrip("/") for text in texts if re.search(r"\.(cu|cpp|cc)$", text)):
        beside = os.path.normpath(os.path.join(os.path.dirname(file), text))
        namesakes = [name for name in snapshot.files if f"/{name}".endswith(f"/{os.path.normpath(text)}")]
        found += [beside] if beside in snapshot.files else namesakes[:1]
    return list(dict.fromkeys(found))


def _find_jit(survey: Survey, snapshot: Snapshot, files: list[str]) -> None:
    for name in (name for name in files if name.endswith(".py")):
        code = snapshot.text(name)
        if "cpp_extension" in code and re.search(r"\bload(_inline)?\(", code):
            survey.kind, survey.uses_torch, survey.jit_file = "jit", True, name
            survey.jit_sources = _literal_sources(code, name, snapshot)
            survey.traps.append(f"{name} builds with torch's load(); check the flags and any other load() calls")
            return


def _is_linked_by(target: str, recipe: str) -> bool:
    return not target.endswith(".o") and bool(re.search(rf"-o *(\$@|{re.escape(target)})", recipe))


def _read_makefile(survey: Survey, makefile: str) -> None:
    for name, value in re.findall(r"(?m)^(\w+) *[:?]?= *(.*)", makefile)[::-1]:
        makefile = makefile.replace(f"$({name})", value)
    rules = re.findall(r"(?m)^([\w./+-][\w./+ -]*):(?!=)(.*)((?:\n\t.*)*)", makefile)
    links = [target for targets, _, recipe in rules for target in targets.split() if _is_linked_by(target, recipe)]
    outputs = re.findall(r"-o +([\w./+-]+)(?<!\.o)(?:\s|$)", makefile)
    survey.kind, survey.artifacts = "make", links or list(dict.fromkeys(outputs))
    survey.command = f"make {' '.join(links)}".strip()
    if rules and rules[0][0] == "help":
        survey.traps.append("a bare `make` only prints help, so the config names the targets")


def _read_build_text(survey: Survey, text: str, setup: str) -> None:
    if re.search(r"cuda\.(is_available|get_device_capability|get_device_properties|device_count)", setup):
        survey.traps.append("setup.py asks for a GPU; a cell answers with its own architecture while it builds")
    for switch in sorted(set(re.findall(r"\w*FORCE_(?:BUILD|CUDA)\b", setup))):
        survey.traps.append(f"without {switch}, setup.py may skip the CUDA build; a cell sets it")
    if standard := re.search(r"-std=c\+\+1[14]\b", text):
        survey.old_standard = standard[0]
        survey.traps.append(
            f"{standard[0]} is hard-coded, and torch 2.1 and later need C++17; the config works around it"
        )
    elif "-std=c++17" in text and survey.uses_torch:
        survey.traps.append("-std=c++17 is hard-coded, which torch 2.14 and later refuse")
    numbers = sorted({int(number) for number in re.findall(r"(?:code=|arch[= ])sm_(\d+)", text)})
    if numbers:
        best = max((number for number in numbers if number <= 90), default=numbers[0])
        survey.arch = f"{best // 10}.{best % 10}"
        survey.traps.append(
            f"GPU architectures are hard-coded ({', '.join(map(str, numbers))}), so `arch` names one of them"
        )
    for name, is_switch in re.findall(
        r"""(?:environ(?:\.get)?|getenv)[(\[]["'](\w*CUTLASS\w*)["'](, *["']?0)?""", setup
    ):
        if is_switch:
            survey.env[name] = "1"
            survey.traps.append(f"CUTLASS is used only with {name}=1, which the config sets")
        elif name not in ("CUTLASS_DIR", "CUTLASS_PATH"):
            survey.cutlass_variable = name


def survey_project(snapshot: Snapshot, traits: Traits) -> Survey:
    files, setup, cmake = _own_files(snapshot, traits), snapshot.text("setup.py"), snapshot.text("CMakeLists.txt")
    makefile = snapshot.text("Makefile") or snapshot.text("makefile")
    native = "\n".join(snapshot.text(name) for name in files if NATIVE_SOURCE.search(name))
    survey = Survey(
        uses_torch=bool(re.search(r'#\s*include\s*[<"](torch|ATen|c10)/', native)) or "torch" in setup,
        uses_cutlass=bool(re.search(r'#\s*include\s*[<"](cutlass|cute)/', native)),
        has_own_cutlass=any(name.endswith("include/cutlass/cutlass.h") for name in snapshot.files),
        tests=next(
            (folder for folder in ("tests", "test") if any(name.startswith(f"{folder}/") for name in files)), None
        ),
    )
    if re.search(r"Extension\b|ext_modules", setup) or (
        traits.has_python_build and "setuptools" not in traits.backend and cmake
    ):
        survey.kind = "wheel"
        survey.requires = _setup_requires(setup, snapshot.text("pyproject.toml"))
    else:
        _find_jit(survey, snapshot, files)
    if survey.kind == "unknown" and makefile:
        _read_makefile(survey, makefile)
    elif survey.kind == "unknown" and cmake:
        survey.kind, survey.command = "cmake", "cmake -B build -G Ninja && cmake --build build"
        survey.artifacts = [
            f"build/**/lib{name}.so" for name in re.findall(r"(?i)add_library\( *([\w-]+) +(?:SHARED|MODULE)", cmake)
        ]
        survey.artifacts += [f"build/**/{name}" for name in re.findall(r"(?i)add_executable\( *([\w-]+)", cmake)]
    _read_build_text(survey, setup + cmake + makefile, setup)
    if survey.uses_cutlass and traits.cutlass_paths and not survey.has_own_cutlass:
        survey.traps.append(f"CUTLASS belongs in {traits.cutlass_paths[0]}, which is empty; a cell puts its own there")
    if not any(name.endswith(".cu") for name in files):
        survey.traps.append("there is no .cu file; a cell is green only if nvcc compiles a kernel")
    return survey


def _setup_requires(setup: str, pyproject: str) -> list[str]:
    """What setup.py would fetch by itself, which it can't in a cell."""
    listed = re.search(r"setup_requires\s*=\s*\[([^\]]*)\]", setup)
    declared = str(tomllib.loads(pyproject.removeprefix("\ufeff")).get("build-system", {}).get("requires"))
    names = re.findall(r"""["']([\w.-]+[^"']*)["']""", listed[1]) if listed else []
    names += [
        module for module in ("psutil", "pybind11", "cython") if re.search(rf"(?im)^\s*(import|from) {module}\b", setup)
    ]
    return [name for name in dict.fromkeys(names) if name not in declared and not name.startswith("torch")]
