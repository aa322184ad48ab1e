"""`check`, device code and the symbol index, on binaries from the real nvcc."""

import json
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import servers
from support.project import KERNEL, knowngood

from knowngood.binary import fatbin
from knowngood.binary.elf import Elf
from knowngood.data import facts
from knowngood.data.symbol_index import SymbolIndex
from knowngood.errors import BinaryError
from knowngood.versions import CudaVersion

pytestmark = pytest.mark.reaches_dependencies


@pytest.fixture(scope="module")
def library(layers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("binary")
    (folder / "k.cu").write_text(f'{KERNEL}#include <string>\nstd::string name(std::string a) {{ return a + "x"; }}')
    targets = [
        "-gencode=arch=compute_75,code=[sm_75,compute_75]",
        "-gencode=arch=compute_90a,code=sm_90a",
        "-Xfatbin=-compress-all",
    ]
    nvcc = [layers["cuda"] / "bin/nvcc", "-ccbin", layers["compiler"] / "tools/g++", "-shared", "-Xcompiler", "-fPIC"]
    subprocess.run(
        [*nvcc, *targets, "k.cu", "-o", "libk.so"], cwd=folder, check=True, env={"PATH": f"{layers['base']}/bin"}
    )
    return folder / "libk.so"


def check(*arguments, **options):
    return json.loads(knowngood("check", *arguments, "--json", **options).stdout)


def test_a_library_a_folder_and_a_wheel_give_one_answer(library, tmp_path):
    name, content = servers.wheel("demo", "1", {"demo/libk.so": library.read_bytes()})
    (tmp_path / name).write_bytes(content)
    for path in (library, library.parent, tmp_path / name):
        answer = check(path, "--torch", "2.7")
        assert (answer["format"], answer["findings"], answer["archs"]) == (1, [], ["sm_75", "sm_90a", "compute_75"])
        file = answer["files"][0]
        assert (file["string_abi"], file["cuda_runtime"], file["least_libstdcxx"][0]) == (
            "cxx11",
            "static",
            "GLIBCXX_3.4.21",
        )
    assert '"links" is not "works"' in knowngood("check", library).stdout


def test_a_module_for_another_python(library, tmp_path):
    (tmp_path / "k.cpython-38-x86_64-linux-gnu.so").write_bytes(library.read_bytes())
    assert [f["cause"] for f in check(tmp_path, "--python", sys.executable, status=1)["findings"]] == ["python-abi"]


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a.so", lambda elf: elf[: len(elf) // 2], "truncated"),
        ("a.so", lambda elf: elf[:20], "truncated"),
        ("a.so", lambda elf: b"", "not an ELF"),
        ("a.pyd", lambda elf: b"MZ" + elf, "not an ELF"),
        ("a.so", lambda elf: elf[:18] + b"\xf3\0" + elf[20:], "RISC-V"),
        ("a.whl", lambda elf: servers.wheel("a", "1", {"a.so": elf})[1][:5000], "truncated"),
        ("a.whl", lambda elf: servers.wheel("a", "1")[1], "holds no Linux library"),
        ("a.whl", lambda elf: servers.wheel("a", "1", {"../a.so": elf})[1], "outside"),
    ],
)
def test_a_truncated_or_foreign_file_gets_one_line(library, tmp_path, name, spoil, message):
    (tmp_path / name).write_bytes(spoil(library.read_bytes()))
    done = knowngood("check", tmp_path / name, status=2)
    assert done.stdout == ""
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


@given(data=st.data())
def test_damaged_device_code_is_read_or_refused(library, data):
    section = next(section for section in Elf(library).sections if section.name == ".nv_fatbin")
    content = bytearray(library.read_bytes())
    places = st.integers(0, 200) | st.integers(0, section.size - 1)
    for offset, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), min_size=1, max_size=30)):
        content[section.offset + offset] = value
    damaged = library.parent.parent / "damaged.so"
    damaged.write_bytes(content)
    try:
        assert len(fatbin.kernel_targets(Elf(damaged))) <= 8
    except BinaryError as error:
        assert "damaged device code" in error.message


def test_our_facts_are_those_of_the_installed_toolkit(layers):
    header, known = (
        (layers["cuda"] / "include/crt/host_config.h").read_text(),
        facts.cuda_releases()[CudaVersion(12, 6)],
    )
    newest = {
        "gcc": int(re.search(r"__GNUC__ > (\d+)", header)[1]),
        "clang": int(re.search(r"__clang_major__ >= (\d+)", header)[1]) - 1,
    }
    listed = subprocess.run([layers["cuda"] / "bin/nvcc", "--list-gpu-code"], capture_output=True, text=True).stdout
    assert (known.newest_compiler, [f"sm_{arch.replace('.', '')}" for arch in known.archs]) == (newest, listed.split())


def test_the_index_is_extended_from_a_wheel_that_is_then_deleted(layers, server, tmp_path):
    code = "namespace c10 { void from_tomorrow() {} } void bundled_helper() {}"
    subprocess.run(
        [layers["compiler"] / "tools/g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "a.so"],
        input=code,
        text=True,
        check=True,
    )
    files = {"torch/lib/libc10.so": (tmp_path / "a.so").read_bytes(), "torch/version.py": "cuda = '14.0'"}
    server.serve_project(
        "/simple", "torch", dict([servers.wheel("torch", "3.0.0", files, "cp312-cp312-manylinux_2_28_x86_64")])
    )
    env = {"UV_DEFAULT_INDEX": f"{server.url}/simple", "KNOWNGOOD_CACHE": str(tmp_path / "cache")}
    knowngood("index", "torch", env=env)

    assert [path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()] == ["torch-symbols.zip"]
    extended = SymbolIndex(tmp_path / "cache/index/torch-symbols.zip")
    assert (extended.traits["3.0.0"]["cuda"], extended.exported_by("_Z14bundled_helperv")) == ("14.0", [])
    assert (
        "built for torch 3.0"
        in knowngood("explain", stdin="undefined symbol: _ZN3c1013from_tomorrowEv", env=env).stdout
    )
