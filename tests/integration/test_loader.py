"""The static resolver against glibc's loader, on generated libraries."""

import subprocess
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from knowngood.binary.loader import Process
from knowngood.binary.view import View

OPENER = """
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char** words) {
  for (int at = 1; at < count; at += 2)
    if (!dlopen(words[at + 1], RTLD_NOW | (words[at][0] == 'g' ? RTLD_GLOBAL : RTLD_LOCAL)))
      return !printf("%d %s", at / 2, dlerror());
  return 0;
}
"""
SYMBOLS, FOLDERS, SONAMES = ["f", "g"], ["a", "b"], ["libx.so", "liby.so"]


@dataclass
class Library:
    defines: list
    version: str | None
    uses: list
    weak: bool
    needs: list
    search: str | None
    folders: list


def libraries(may_need):
    some = st.lists(st.sampled_from(SYMBOLS), unique=True)
    return st.builds(
        Library,
        defines=some | st.just(SYMBOLS),
        version=st.sampled_from([None, "V1", "V1", "V2"]),
        uses=some,
        weak=st.sampled_from([False, False, False, True]),
        needs=st.lists(st.sampled_from(may_need), unique=True) if may_need else st.just([]),
        search=st.sampled_from(["--disable-new-dtags", "--enable-new-dtags", None]),
        folders=st.permutations(FOLDERS) | st.lists(st.sampled_from(FOLDERS), min_size=1, max_size=1),
    )


def link(gcc, library, path, stubs):
    path.parent.mkdir(exist_ok=True)
    used = [name for name in library.uses if name not in library.defines]
    code = [f"void {name}(void) {{}}" for name in library.defines] + [
        f"void {name}(void) {'__attribute__((weak))' * library.weak};" for name in used
    ]
    code.append(
        "int puts(const char*); static __attribute__((used)) void "
        f"use(void) {{ puts(0); {''.join(f'{name}();' for name in used)} }}"
    )
    flags = [
        f"-Wl,-soname,{path.name},--no-as-needed,--allow-shlib-undefined",
        *(str(stubs / name) for name in library.needs),
    ]
    if library.version:
        path.with_suffix(".map").write_text(f"{library.version} {{ global: *; }};")
        flags.append(f"-Wl,--version-script,{path.with_suffix('.map')}")
    if library.search:
        flags.append(f"-Wl,{library.search},-rpath,{':'.join(f'$ORIGIN/../{folder}' for folder in library.folders)}")
    subprocess.run(
        [gcc, "-shared", "-fPIC", "-o", path, "-xc", "-", "-xnone", *flags],
        input="\n".join(code),
        text=True,
        check=True,
    )


@pytest.fixture(scope="module")
def tools(layers, tmp_path_factory):
    """The compiler, a program that opens libraries, and what libraries are linked against: plain or versioned."""
    folder, gcc = tmp_path_factory.mktemp("tools"), layers["compiler"] / "tools/gcc"
    subprocess.run([gcc, "-xc", "-", "-ldl", "-o", folder / "opener"], input=OPENER, text=True, check=True)
    for version in (None, "V1"):
        for soname, symbol in zip(SONAMES, SYMBOLS, strict=True):
            link(gcc, Library([symbol], version, [], False, [], None, []), folder / str(version) / soname, None)
    return gcc, folder


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(
    installed=st.fixed_dictionaries(
        {"a/libx.so": libraries(["liby.so"]), "b/liby.so": libraries([])},
        optional={"b/libx.so": libraries(["liby.so"]), "a/liby.so": libraries(["libx.so"])},
    ),
    extension=libraries(SONAMES),
    linked_with=st.sampled_from(["None", "V1"]),
    library_path=st.lists(st.sampled_from(FOLDERS), unique=True),
    first=st.none() | st.tuples(st.sampled_from("gl"), st.sampled_from(["a/libx.so", "b/liby.so"])),
)
def test_no_false_alarm_and_no_miss(tools, tmp_path_factory, installed, extension, linked_with, library_path, first):
    (gcc, folder), root = tools, tmp_path_factory.mktemp("case")
    for name, library in {**installed, "ext/libext.so": extension}.items():
        link(gcc, library, root / name, folder / linked_with)
    steps = [(mode, str(root / name)) for mode, name in [*filter(None, [first]), ("l", "ext/libext.so")]]
    search = [str(root / name) for name in library_path]
    real = subprocess.run(
        [folder / "opener", *(word for step in steps for word in step)],
        env={"LD_LIBRARY_PATH": ":".join(search)},
        capture_output=True,
        text=True,
    )
    assert real.returncode == 0, real.stderr

    process = Process(View(), search)
    process.start(str(folder / "opener"))
    resolutions = (process.open(path, is_global=mode == "g") for mode, path in steps)
    step, failed = next(
        ((number, found) for number, found in enumerate(resolutions) if not found.resolves), (None, None)
    )
    assert (step is None) == (real.stdout == ""), real.stdout
    if failed:
        predicted = [
            *(f"{soname}: cannot open" for soname, _ in failed.missing_libraries),
            *(f"{library.path}: version `{version}' not found" for version, library, _ in failed.missing_versions),
            *(f"{needer.path}: undefined symbol: {need.name}" for need, needer in failed.missing_symbols),
        ]
        assert real.stdout.startswith(f"{step} ")
        assert any(text in real.stdout for text in predicted), (real.stdout, predicted)
