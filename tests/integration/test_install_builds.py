"""`install` and `exec` where something must be compiled, against the real torch, in a container."""

import re
import subprocess
import uuid

import pytest
from support import installing
from support.extensions import Env, write_files
from support.installing import contents, module, printed_by, sdist, setup_py
from support.project import knowngood
from support.repositories import commit

from knowngood.binary.elf import read_elf
from knowngood.install.toolchain import CxxRuntime, _link_against

HIDES_ITS_SWITCH = """
def wanted(*names):
    return any(os.environ.get(name) == "1" for name in names[1:])
if not wanted("cuda", "WITH_KERNELS"):
    modules = []
"""


@pytest.fixture
def install(venv, docker_client):
    return lambda *arguments, **options: installing.install(venv.folder, *arguments, **options)


def unseen():
    """A line that keeps an earlier run's wheel from answering for a source."""
    return f"// {uuid.uuid4()}\n"


@pytest.mark.usefixtures("new_pythons")
def test_a_papers_checkout_goes_in_unedited_and_a_second_environment_gets_the_wheels(
    venv, install, git, torch_layers, tmp_path
):
    commit(git, tmp_path / "headers", {"factor.h": "#define FACTOR 2"})
    paper = tmp_path / "paper"
    commit(git, paper, {"main.py": "import deform, knn"})
    git(paper, "submodule", "add", "../headers", "knn/include")
    hard_coded = 'os.environ["TORCH_CUDA_ARCH_LIST"] = "3.7+PTX;5.0"'
    files = {
        "models/ops/setup.py": setup_py("deform", "deform", hard_coded, "packages=find_packages()"),
        "models/ops/k.cu": module("deform") + unseen(),
        "models/ops/functions/__init__.py": "import collections, deform\ncollections.Iterable",
        "models/ops/layers/__init__.py": "from ..functions import deform",
        "knn/setup.py": setup_py("knn", "knn", HIDES_ITS_SWITCH),
        "knn/k.cu": '#include "factor.h"' + module("knn"),
    }
    commit(git, paper, files)
    git(paper, "submodule", "deinit", "--force", "--all")
    before = contents(paper)

    packages = install(paper)["packages"]
    facts = {name: (each["origin"], each["verdict"], each["ported"], each["reused"]) for name, each in packages.items()}
    assert facts == {"deform": ("built", "loads", True, False), "knn": ("built", "loads", False, False)}
    assert venv.importable("deform", "functions", "knn", "layers") == ["deform", "functions", "knn"]
    assert contents(paper).keys() - before.keys() == {str(paper / "knowngood.patch")}
    assert before.items() <= contents(paper).items()
    library = read_elf(next(venv.site.glob("knn.*.so")))
    assert not [folder for folder in [*library.rpath, *library.runpath] if "knowngood" in folder]

    second = Env(torch_layers, tmp_path / "second")
    assert all(each["reused"] for each in installing.install(second.folder, paper)["packages"].values())
    knowngood("fix", "--apply", cwd=paper)
    assert "TORCH_CUDA_ARCH_LIST" not in (paper / "models/ops/setup.py").read_text()
    assert "collections.abc.Iterable" in (paper / "models/ops/functions/__init__.py").read_text()


def test_an_editable_install_runs_the_checkouts_python_and_keeps_an_older_build(venv, install, tmp_path):
    library = "src/toy/_C.cpython-312-x86_64-linux-gnu.so"  # Python would take it before the new _C.so
    arguments = 'packages=["toy"], package_dir={"": "src"}'
    plain_name = "BuildExtension = BuildExtension.with_options(no_python_abi_suffix=True)"
    files = {"setup.py": setup_py("toy", "toy._C", plain_name, arguments), "k.cu": module("_C"), library: "mine"}
    files |= {"src/toy/__init__.py": "import torch\nfrom . import _C, left_out", "src/toy/left_out/__init__.py": ""}
    checkout = write_files(tmp_path / "toy", files)
    assert install("-e", checkout)["packages"]["toy"]["verdict"] == "loads"
    write_files(checkout, {"src/toy/later.py": "print('edited')"})
    assert printed_by(venv.folder, "import toy.later") == "edited"
    assert (checkout / f"{library}.before-knowngood").read_text() == "mine"


def test_a_source_whose_cutlass_code_is_switched_off_is_built_without_it(install, tmp_path):
    code = f"#ifdef WITH_CUTLASS\n#include <cutlass/cutlass.h>\n#endif\n{module('toy')}"
    folder = write_files(tmp_path / "toy", {"k.cu": code + unseen(), "setup.py": setup_py("toy", "toy")})
    toy = install(folder)["packages"]["toy"]
    assert (toy["verdict"], toy["ported"]) == ("loads", False)


def test_an_edit_that_may_change_results_is_not_installed(venv, install, tmp_path):
    code = (
        module("toy")
        .replace("twice<<<1, 1>>>(nullptr);", "scale_v1();")
        .replace("static PyO", "void scale_v1();\nstatic PyO", 1)
    )
    files = {"k.cu": code, "s.cu": "void scale_v2() {}"}
    folder = write_files(tmp_path / "toy", files | {"setup.py": setup_py("toy", "toy", sources='["k.cu", "s.cu"]')})
    before = contents(venv.folder)
    (finding,) = install(folder, status=1)["findings"]
    assert "may change its results" in finding["message"] and (folder / "knowngood.patch").is_file()
    assert contents(venv.folder) == before


def test_an_sdist_without_its_kernels_is_built_from_its_tag(venv, server, git, tmp_path):
    setup = setup_py("hadamard", "hadamard")
    commit(git, tmp_path / "repository", {"setup.py": setup, "k.cu": module("hadamard") + unseen()})
    git(tmp_path / "repository", "tag", "v1.0")
    commit(git, tmp_path / "repository", {"k.cu": "not this commit"})
    home = "Home-page: https://github.com/someone/hadamard\n"
    server.serve_project(
        "/simple", "hadamard", dict([sdist("hadamard", "1.0", {"setup.py": setup, "x": unseen()}, home)])
    )
    variables = {"UV_DEFAULT_INDEX": f"{server.url}/simple", "GIT_CONFIG_COUNT": "1"}
    variables |= {"GIT_CONFIG_KEY_0": f"url.{tmp_path}/repository.insteadOf", "GIT_CONFIG_VALUE_0": home.split()[1]}
    answer = installing.install(venv.folder, "hadamard", "--engine", "host", variables=variables)
    assert answer["packages"]["hadamard"]["origin"] == "built" and venv.importable("hadamard")
    assert "import torch before it" in answer["said"]
    for gpu, is_rebuilt in (("H100", False), ("T4", True)):  # it has PTX for 8.0
        again = installing.install(venv.folder, "hadamard", "--gpu", gpu, "--dry-run", variables=variables)
        assert again["packages"]["hadamard"]["is_changed"] is is_rebuilt


def test_a_build_sees_neither_the_users_files_nor_their_secrets(venv, install, tmp_path):
    (tmp_path / "private").write_text("")
    setup = f"""import os, setuptools
assert not os.path.exists({str(tmp_path / "private")!r}) and "API_TOKEN" not in os.environ and os.environ["WITH_X"]
assert not os.access({str(venv.site)!r}, os.W_OK)
setuptools.setup(name="nosy", version="1", py_modules=["nosy"])  # {uuid.uuid4()}"""
    folder = write_files(tmp_path / "nosy", {"setup.py": setup, "nosy.py": ""})
    answer = install(folder, variables={"API_TOKEN": "Zq7xW2pLm9Kd", "WITH_X": "1"})
    assert answer["packages"]["nosy"]["verdict"] == "loads"


def test_exec_lets_torch_compile_at_run_time_and_ends_as_its_command_does(torch_layers, tmp_path):
    venv = Env(torch_layers, tmp_path / "env")  # torch's own load() can't take a space in the path
    (tmp_path / "k.cu").write_text(module("toy"))
    code = "from torch.utils.cpp_extension import load; print(load('toy', ['k.cu']).go); raise SystemExit(7)"
    variables = {"TORCH_EXTENSIONS_DIR": str(tmp_path / "built"), "PYTHONDONTWRITEBYTECODE": "1"}
    done = knowngood(
        "exec", "--env", venv.folder, "--gpu", "H100", "--", "python", "-c", code, cwd=tmp_path, env=variables, status=7
    )
    assert "built-in function go" in done.stdout
    assert "sm_90" in (tmp_path / "built/toy/build.ninja").read_text()
    knowngood("exec", "--env", venv.folder, "--", "no-such-program", status=127)


def test_what_an_older_libstdcxx_lacks_is_linked_in(layers, old_libstdcxx, tmp_path):
    """The one of RHEL 8 has no GLIBCXX_3.4.26, which any use of a string stream would need."""
    (tmp_path / "a.cpp").write_text(
        '#include <sstream>\nextern "C" int size() { std::ostringstream s; s << 123; return s.str().size(); }'
    )
    (tmp_path / "main.c").write_text("int size(void); int main(void) { return size(); }")
    _link_against(CxxRuntime(old_libstdcxx, 25), layers["compiler"], tmp_path)
    tools = layers["compiler"] / "tools"
    subprocess.run(
        [tools / "g++", "-shared", "-fPIC", "a.cpp", f"-L{tmp_path}", "-o", "liba.so"], cwd=tmp_path, check=True
    )
    needed = read_elf(tmp_path / "liba.so").versions_needed["libstdc++.so.6"]
    assert max(int(number) for number in re.findall(r"GLIBCXX_3\.4\.(\d+)", " ".join(needed))) <= 25
    subprocess.run(
        [tools / "gcc", "main.c", "-L.", "-la", "-Wl,--allow-shlib-undefined", "-o", "main"], cwd=tmp_path, check=True
    )
    assert subprocess.run(["./main"], cwd=tmp_path, env={"LD_LIBRARY_PATH": str(tmp_path)}).returncode == 3


@pytest.fixture
def old_libstdcxx(tmp_path_factory):
    from knowngood.fetch import conda

    prefix = tmp_path_factory.mktemp("gcc-7") / "prefix"
    conda.install([each for each in conda.solve(["libstdcxx-ng=7"]) if each.name == "libstdcxx-ng"], prefix)
    return (prefix / "lib/libstdc++.so.6").resolve()
