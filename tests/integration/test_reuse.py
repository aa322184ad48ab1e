"""Shared objects and reused results must never differ from a fresh build."""

import ctypes
import re

import pytest
from support.project import KERNEL, ONE_LIBRARY, PLAIN, WITH_TORCH

SHARED = """
#include <system.h>
#include "shadowed.h"
#if __has_include("optional.h")
#define OPTIONAL 1
#else
#define OPTIONAL 0
#endif
#ifndef APPENDED
#define APPENDED 0
#endif
"""
CUDA = f"""{SHARED}
#ifndef __CUDA_ARCH__
#include "host_only.h"
extern "C" int host_value() {{ return 1000 + HOST_ONLY + SYSTEM + SHADOWED + OPTIONAL + APPENDED; }}
#endif
extern "C" __global__ void fill(int* out) {{
#if __CUDA_ARCH__ >= 900
  *out = 4242401;
#endif
}}
"""
FILES = {
    "k.cu": CUDA,
    "plain.cpp": (
        f'{SHARED}extern "C" int plain_value() {{ return 2000 + SYSTEM + SHADOWED + OPTIONAL + sizeof(wchar_t); }}'
    ),
    "blob.cpp": 'asm(".data\\n.globl blob\\nblob: .incbin \\"blob.bin\\"\\n.text");',
    "blob.bin": "A",
    "host_only.h": "#define HOST_ONLY 0\n",
    "system/system.h": "#define SYSTEM 0\n",
    "first/.keep": "",
    "second/shadowed.h": "#define SHADOWED 0\n",
    "build.sh": """
export NVCC_APPEND_FLAGS=""
search="-isystem system -Ifirst -Isecond"
nvcc -c k.cu $search -Xcompiler -fPIC -gencode arch=compute_80,code=sm_80 \\
  -gencode arch=compute_90,code=compute_90 --no-compress &
$CXX -MMD -fPIC $search -c plain.cpp && test -s plain.d && $CXX -fPIC -c blob.cpp
wait $! && nvcc -shared k.o plain.o blob.o -o libk.so
""",
}
AT_FIRST = {"host": 1000, "plain": 2004, "blob": b"A", "device": {b"4242401"}}
# Each is an edit, or a new file, and what the library does differently after it.
CHANGES = {
    "host-only code": ("k.cu", "1000", "1100", {"host": 1100}),
    "a host-only header": ("host_only.h", "0", "1", {"host": 1101}),
    "an -isystem header": ("system/system.h", "0", "2", {"host": 1103, "plain": 2006}),
    "a header that shadows another": ("first/shadowed.h", None, "#define SHADOWED 4\n", {"host": 1107, "plain": 2010}),
    "__has_include's answer": ("optional.h", None, "", {"host": 1108, "plain": 2011}),
    "NVCC_APPEND_FLAGS": ("build.sh", 'FLAGS=""', 'FLAGS="-DAPPENDED=8"', {"host": 1116}),
    "device-only code, in the second pass": ("k.cu", "4242401", "4242402", {"device": {b"4242402"}}),
    "a flag": ("build.sh", "-MMD", "-MMD -fshort-wchar", {"plain": 2009}),
    "an .incbin file": ("blob.bin", "A", "B", {"blob": b"B"}),
}


def behaviour(project, cell):
    """nvcc's objects differ from run to run, so builds are compared by what they do."""
    copy = project.folder.parent / f"{cell['artifacts'][0]['sha256']}.so"
    if not copy.exists():  # an equal one may be loaded already
        copy.write_bytes(project.artifact(cell).read_bytes())
    library = ctypes.CDLL(str(copy))
    return {
        "host": library.host_value(),
        "plain": library.plain_value(),
        "blob": ctypes.c_char.in_dll(library, "blob").value,
        "device": set(re.findall(rb"424240\d", copy.read_bytes())),
    }


def shared(cell):
    return int(re.search(r"(\d+) shared", cell["stages"]["build"]["reason"])[1])


@pytest.mark.parametrize("engine", ["sandbox", "host"], indirect=True)
def test_a_cached_build_shows_each_change(engine, project):
    """In the sandbox each change also meets the first key that the run before it left."""
    project.write(FILES).configure(matrix=PLAIN, build={**ONE_LIBRARY, "run": "bash -e build.sh"})
    expected = dict(AT_FIRST)
    assert behaviour(project, project.run_one("--engine", engine)) == expected
    unrelated = project.write({"README": "new"}).run_one("--engine", engine)
    assert (shared(unrelated), behaviour(project, unrelated)) == (2, expected)

    for name, (file, old, new, difference) in CHANGES.items():
        project.edit(file, old, new) if old else project.write({file: new})
        expected |= difference
        assert behaviour(project, project.run_one("--engine", engine)) == expected, name
    fresh = project.run_one("--engine", engine, "--no-cache")
    assert (shared(fresh), behaviour(project, fresh)) == (0, expected)


@pytest.mark.usefixtures("docker_client", "new_pythons")
def test_an_unchanged_file_is_not_even_preprocessed_again(project):
    """gcc runs each of its programs through the wrapper, which counts them."""
    script = f"$CC -wrapper ./count.sh -c a.c; echo $(wc -l < /work/tmp/runs) runs; {ONE_LIBRARY['run']}"
    project.one_kernel(build={**ONE_LIBRARY, "run": f"touch /work/tmp/runs; {script}"})
    project.write({"a.c": "int a;", "count.sh": '#!/bin/sh\necho >> /work/tmp/runs\nexec "$@"\n'})
    (project.folder / "count.sh").chmod(0o755)

    def runs(files):
        cell = project.write(files).run_one("--engine", "docker")
        return int(re.search(r"(\d+) runs", project.stored(cell, "build.log").read_text())[1])

    assert runs({}) == 3  # the preprocessor, the compiler and the assembler
    assert runs({"k.cu": KERNEL + "\n"}) == 0
    assert runs({"new.h": ""}) == 1


@pytest.mark.parametrize(
    ("source", "flags", "step"),
    [
        ("", "-optf options", "echo -DVALUE=$(cat value) > options"),
        ('#include "made.h"', "-I$TMPDIR", "echo \\#define VALUE $(cat value) > $TMPDIR/made.h"),
        ('#include "made.d"', "", "echo \\#define VALUE $(cat value) > made.d"),
        ('#if __has_include("2.o")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif', "", "touch $(cat value).o"),
        ('#include "link.h"', "", "for n in 1 2; do echo \\#define VALUE $n >$n.h; done; ln -s $(cat value).h link.h"),
        (
            "#include <v.h>",
            "",
            "export CPATH=$(cat value); for n in 1 2; do mkdir $n; echo \\#define VALUE $n >$n/v.h; done",
        ),
    ],
    ids=["options in a file", "a scratch folder", "a product's name", "asking for a product", "a link", "a variable"],
)
def test_the_first_key_misses_no_input_that_lies_beside_the_command(project, source, flags, step):
    script = f"{step}; nvcc -arch=sm_80 -Xcompiler -fPIC {flags} -c k.cu; nvcc -shared k.o -o libk.so"
    project.one_kernel(build={**ONE_LIBRARY, "run": script})
    project.write({"k.cu": f'{source}\n{KERNEL}static_assert(VALUE == 1, "");\n', "value": "1"})
    project.run_one("--engine", "sandbox")
    assert project.write({"value": "2"}).run_one("--engine", "sandbox", status=1)["verdict"] == "build-failed"


def test_an_object_is_shared_although_nvcc_runs_threads(project):
    command = "nvcc -arch=sm_80 --threads 4 -Xcompiler -fPIC -c k.cu && nvcc -shared k.o -o libk.so"
    project.one_kernel(build={**ONE_LIBRARY, "run": command}).run_one()
    assert ", 1 shared" in project.write({"notes.txt": ""}).run_one()["stages"]["build"]["reason"]


def test_a_shared_object_hides_no_error_that_only_a_comment_kept_away(project):
    host = "int f(int n) { switch (n) { case 2: n++;\n// fall through\ncase 1: n++; } return n; }\n"
    script = f"$CXX -fPIC -Wextra -Werror -c host.cpp; {ONE_LIBRARY['run']}"
    project.one_kernel(build={**ONE_LIBRARY, "run": script}).write({"host.cpp": host}).run_one()
    assert project.edit("host.cpp", "fall through", "and then").run_one(status=1)["verdict"] == "build-failed"


@pytest.mark.parametrize("engine", ["docker", "host"], indirect=True)
def test_no_object_crosses_to_another_layer_that_it_depends_on(engine, project):
    code = """
#include <cutlass/version.h>
#include <torch/version.h>
extern "C" int versions[] = {__CUDACC_VER_MAJOR__, __GNUC__, CUTLASS_MAJOR, TORCH_VERSION_MINOR};
"""
    torch = "$(python -c \"import importlib.util as u; print(u.find_spec('torch').origin[:-11])\")"
    script = f"""
        nvcc -arch=sm_80 -Xcompiler -fPIC -c -I{torch}include -I{torch}include/torch/csrc/api/include versions.cu
        nvcc -arch=sm_80 -Xcompiler -fPIC -c -I{torch}include -DTORCH={torch} k.cu
        nvcc -shared versions.o k.o -o libk.so
    """
    others = [{"cutlass": "4.2.0"}, {"torch": "2.11.0+cu130"}, {"cuda": "13.0"}, {"compiler": "gcc-14", "cuda": "13.0"}]
    matrix = {**WITH_TORCH, "torch": "2.7.1+cu126", "cutlass": "3.5.1", "include": others}
    project.one_kernel(matrix=matrix, build={**ONE_LIBRARY, "run": script}).write({"versions.cu": code})
    cells = project.run("--engine", engine)

    for cell in cells:
        found = list((ctypes.c_int * 4).in_dll(ctypes.CDLL(str(project.artifact(cell))), "versions"))
        axes = cell["axes"]
        assert found == [
            int(axes["cuda"][:2]),
            int(axes["compiler"][4:]),
            int(axes["cutlass"][0]),
            int(axes["torch"].split(".")[1]),
        ]
    # k.cu once for the three cells of one toolkit and compiler.
    assert sum(map(shared, cells)) == 2


@pytest.mark.usefixtures("new_pythons")
def test_a_result_is_reused_with_its_date_and_without_an_engine(docker_client, project):
    first = project.one_kernel().run_one("--engine", "docker")
    again = project.run_one(env={"DOCKER_HOST": f"unix://{project.folder}/none.sock"})
    assert again == first | {"reused": True}
    assert f"from {first['tested_at'][:10]}" in project.command("report").stdout

    assert not project.run_one("--engine", "host")["reused"]
    project.artifact(first).write_bytes(b"tampered")
    assert not project.run_one("--engine", "host")["reused"]
    assert not project.edit("matrix.yaml", "sm_80", "sm_75").run_one("--engine", "host")["reused"]


def test_an_error_is_never_reused(project, tmp_path):
    script = f"test -e {tmp_path}/ready || sleep 600; {ONE_LIBRARY['run']}"
    project.one_kernel(build={**ONE_LIBRARY, "run": script, "timeout": 1})
    assert project.run_one("--engine", "host", status=3)["verdict"] == "error"
    (tmp_path / "ready").touch()
    assert project.edit("matrix.yaml", "timeout: 1", "timeout: 100").run_one("--engine", "host")["verdict"] == "loads"


def test_a_killed_compiler_is_tried_again_alone(project, tmp_path):
    project.one_kernel(build={**ONE_LIBRARY, "run": f"$CC -wrapper ./once.sh -c a.c; {ONE_LIBRARY['run']}"})
    project.write(
        {
            "a.c": "",
            "once.sh": (
                '#!/bin/sh\ncase "$*" in *" -E "*) ;; *) test -e done || { touch done; kill -9 $$; };; '
                'esac\nexec "$@"\n'
            ),
        }
    )
    (project.folder / "once.sh").chmod(0o755)
    cell = project.run_one()
    assert cell["verdict"] == "loads"
    assert "again, with no other compiler running" in project.stored(cell, "build.log").read_text()
