"""`check --env --prove` imports each package as Python would, and passes only for what it imported."""

import json
import shutil
import subprocess

import pytest
from support import servers
from support.extensions import FROM_2_3_TO_2_7, LOADS_ITS_LIBRARY, write_files
from support.project import knowngood

FITS = FROM_2_3_TO_2_7
FAILS = "from torch import no_such_name"


@pytest.fixture
def prove(own_index):
    with_the_layers = {name: value for name, value in own_index.items() if name != "KNOWNGOOD_CACHE"}

    def run(folder, engine, status, **variables):
        arguments = ["check", "--env", folder, "--prove", "--engine", engine, "--json"]
        return json.loads(knowngood(*arguments, env=with_the_layers | variables, status=status).stdout)["proof"]

    return run


def test_the_python_code_of_every_layout_is_imported(venv, extensions, prove, engine, tmp_path):
    library = extensions.library(FITS)
    venv.add(
        servers.wheel("doctr", "1", {"doctr/__init__.py": FAILS, "doctr/_C.so": library}),
        servers.wheel("single", "1", {"single.py": FAILS, "single_C.so": library}),
        servers.wheel("inner", "1", {"space/inner/__init__.py": FAILS, "space/inner/_C.so": library}),
        servers.wheel("leaving", "1", {"leaving/__init__.py": "import os; os._exit(0)", "leaving/_C.so": library}),
        servers.wheel("editable", "1", {"editable.pth": f"{tmp_path}/source"}),
        extensions.wheel("hidden", "1", FITS),
        extensions.wheel("fine", "1", FITS),
    )
    write_files(tmp_path / "source", {"editable/__init__.py": FAILS, "editable/_C.so": library})
    write_files(tmp_path / "checkout", {"hidden/__init__.py": FAILS, "hidden/_C.so": library})
    proof = prove(venv.folder, engine, status=1, PYTHONPATH=str(tmp_path / "checkout"))

    assert proof["imported"] == ["torch", "fine"]
    assert sorted(proof["failed"]) == ["doctr", "editable", "hidden", "inner", "leaving", "single"]
    assert "no_such_name" in proof["failed"]["editable"]


def test_an_archive_on_the_path_is_imported_from_as_it_is_in_the_environment(venv, extensions, prove, engine, tmp_path):
    code = f"{LOADS_ITS_LIBRARY}import helper"
    venv.add(
        extensions.wheel("hidden", "1", FITS), extensions.wheel("fine", "1", FITS, more={"fine/__init__.py": code})
    )
    first = shutil.make_archive(tmp_path / "first", "zip", write_files(tmp_path / "a", {"hidden/__init__.py": FAILS}))
    last = shutil.make_archive(tmp_path / "last", "zip", write_files(tmp_path / "b", {"lib/helper.py": ""}))
    write_files(venv.site, {"helper.pth": f"import sys; sys.path.append('{last}/lib')\n"})
    proof = prove(venv.folder, engine, status=1, PYTHONPATH=first)

    assert proof["imported"] == ["torch", "fine"]
    assert "no_such_name" in proof["failed"]["hidden"]


def test_pth_files_run_as_they_do_in_the_environment(venv, extensions, prove, engine, tmp_path):
    write_files(tmp_path / "outside", {"far.py": ""})
    pth = f"inside\n{tmp_path}/outside\nimport os; os.environ['READY'] = '1'; print('Welcome')\n"
    write_files(venv.site, {"helpers.pth": pth, "inside/near.py": ""})
    code = f"{LOADS_ITS_LIBRARY}import far, near, os\nos.environ['READY']"
    venv.add(extensions.wheel("fast", "1", FITS, more={"fast/__init__.py": code}))
    proof = prove(venv.folder, engine, status=0)
    assert (proof["passed"], proof["imported"]) == (True, ["torch", "fast"])


@pytest.mark.parametrize("variable", ["PYTHONPATH", "LD_LIBRARY_PATH"])
def test_a_search_path_shows_its_modules_or_libraries_and_no_other_file(venv, extensions, prove, tmp_path, variable):
    files = {"helper.py": "", "tools/__init__.py": "", "libhelper.so.1": extensions.compile("")}
    home = write_files(tmp_path / "home", files | {".env": "", "notes.txt": "", "papers/draft.txt": ""})
    needed = {"PYTHONPATH": ["helper.py", "tools"], "LD_LIBRARY_PATH": ["libhelper.so.1"]}[variable]
    code = f"{LOADS_ITS_LIBRARY}import os\nseen = sorted(os.listdir('{home}'))\nassert seen == {needed}, seen"
    venv.add(extensions.wheel("fast", "1", FITS, more={"fast/__init__.py": code}))
    assert prove(venv.folder, "sandbox", status=0, **{variable: str(home)})["imported"] == ["torch", "fast"]


def test_a_package_that_needs_a_gpu_is_not_proved(venv, extensions, prove):
    code = "raise RuntimeError('Found no NVIDIA driver on your system')"
    venv.add(extensions.wheel("fast", "1", FITS, more={"fast/__init__.py": code}))
    proof = prove(venv.folder, "host", status=1)
    assert (proof["passed"], list(proof["not_tried"]), proof["failed"]) == (False, ["fast"], {})


def test_an_environment_with_nothing_to_import_is_not_proved(torch_layers, prove, tmp_path):
    subprocess.run([torch_layers["python"] / "bin/python3", "-m", "venv", "--without-pip", tmp_path], check=True)
    proof = prove(tmp_path, "host", status=1)
    assert (proof["passed"], proof["imported"]) == (False, [])


def test_nothing_is_imported_when_the_named_engine_is_down(venv, extensions, own_index, tmp_path):
    code = f"{LOADS_ITS_LIBRARY}open('{tmp_path}/imported', 'w')"
    venv.add(extensions.wheel("fast", "1", FITS, more={"fast/__init__.py": code}))
    down = own_index | {"DOCKER_HOST": f"unix://{tmp_path}/no.sock"}
    done = knowngood("check", "--env", venv.folder, "--prove", env=down, status=3)
    assert "no.sock does not answer" in done.stderr
    assert not (tmp_path / "imported").exists()
