"""`check --env` judges the files that Python would import. Each answer is held against a real import."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile

import pytest
from support import servers
from support.extensions import FROM_2_3_TO_2_7, FROM_2_8, LOADS_ITS_LIBRARY, Env, loading, reasons, write_files
from support.project import knowngood

FITS, MISFITS = FROM_2_3_TO_2_7, FROM_2_8
SUFFIX = ".cpython-312-x86_64-linux-gnu.so"


def fix_of(answer, package):
    return next(finding["fix"] for finding in answer["findings"] if finding["package"] == package)


def compiled_module(extensions, symbol, name="_C", result="PyModule_Create(&module)"):
    code = f"""#include <Python.h>
        void {symbol}(); void use() {{ {symbol}(); }}
        static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}"}};
        PyMODINIT_FUNC PyInit_{name}() {{ return {result}; }}"""
    layers = extensions.layers
    flags = [f"-I{layers['python']}/include/python3.12", f"-L{layers['torch']}/torch/lib", "-lc10_cuda"]
    return extensions.compile(code, *flags)


def test_a_checkout_on_the_path_hides_the_installed_copy(venv, extensions, check_env, tmp_path):
    venv.add(extensions.wheel("spoiled", "1", FITS), extensions.wheel("mended", "1", MISFITS))
    venv.add(extensions.wheel("unbuilt", "1", FITS))
    files = extensions.files("spoiled", MISFITS) | extensions.files("mended", FITS)
    checkout = write_files(tmp_path / "checkout", files | {"unbuilt/__init__.py": LOADS_ITS_LIBRARY})
    answer = check_env(venv, PYTHONPATH=str(checkout))

    assert venv.importable("spoiled", "mended", "unbuilt", PYTHONPATH=str(checkout)) == ["mended"]
    assert loading(answer) == {"torch": True, "spoiled": False, "mended": True, "unbuilt": False}
    assert f"take {checkout} off PYTHONPATH" in fix_of(answer, "spoiled")
    assert answer["plan"] is None  # no installer would change what is imported


def test_an_archive_on_the_path_hides_the_installed_copy_unless_it_comes_later(venv, extensions, check_env, tmp_path):
    names = ["zipped", "nested", "pure", "later", "user"]
    venv.add(*(extensions.wheel(name, "1", FITS) for name in names[:-1]))
    uses_a_zipped_module = {"user/__init__.py": f"{LOADS_ITS_LIBRARY}import helper"}
    venv.add(extensions.wheel("user", "1", FITS, more=uses_a_zipped_module))
    archives = {
        "first.zip": extensions.files("zipped", FITS) | {"pure.py": "", "helper.py": ""},
        "second.egg": {"lib/nested/__init__.py": LOADS_ITS_LIBRARY},
        "last.zip": {"later/__init__.py": "1 / 0"},
    }
    for name, files in archives.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)
    write_files(venv.site, {"last.pth": f"{tmp_path}/last.zip\n"})
    path = f"{write_files(tmp_path, {'no.zip': 'text'})}/no.zip:{tmp_path}/first.zip:{tmp_path}/second.egg/lib"
    answer = check_env(venv, PYTHONPATH=path)

    assert venv.importable(*names, PYTHONPATH=path) == ["pure", "later", "user"]
    assert [loading(answer)[name] for name in names] == [False, False, None, True, True]
    assert fix_of(answer, "zipped").startswith(f"take {tmp_path}/first.zip off PYTHONPATH")
    assert answer["plan"] is None


def test_a_library_that_is_imported_as_a_module_needs_its_init_function(venv, extensions, check_env):
    misnamed, plain = compiled_module(extensions, FITS, "other"), extensions.library(FITS)
    cases = {
        "named": ("from . import _C", compiled_module(extensions, FITS)),
        "misnamed": ("from . import _C", misnamed),
        "plain": ("import plain._C", plain),
        "guarded": ("try:\n    from . import _C\nexcept ImportError:\n    pass", misnamed),
        "operators": (LOADS_ITS_LIBRARY, misnamed),
    }
    for name, (code, library) in cases.items():
        venv.add(servers.wheel(name, "1", {f"{name}/__init__.py": f"import torch\n{code}", f"{name}/_C.so": library}))
    venv.add(servers.wheel("alone", "1", {f"alone{SUFFIX}": misnamed}))
    answer = check_env(venv)

    assert venv.importable(*cases, "alone") == ["named", "guarded", "operators"]
    assert [loading(answer)[name] for name in [*cases, "alone"]] == [True, False, False, None, True, False]
    assert reasons(answer)["misnamed"].endswith("has no function PyInit__C; it has PyInit_other")
    assert {finding["cause"] for finding in answer["findings"]} == {"module-init-mismatch"}
    assert answer["plan"] is None  # the same wheel would bring the same file


def test_a_proof_initialises_the_modules_that_a_package_hides_or_leaves_for_later(venv, extensions, own_index):
    good = compiled_module(extensions, FITS, "good")
    broken = compiled_module(extensions, FITS, result='PyErr_Format(PyExc_RuntimeError, "no start")')
    hides = "try: from . import _C\nexcept RuntimeError: pass"
    cases = {
        "hiding": (hides, {"_C": broken, "good": good}),
        "stubbing": (hides.replace("pass", "import sys; sys.modules['stubbing._C'] = sys"), {"_C": broken}),
        "lazy": ("", {"_C": broken}),
        "partly": ("", {"_C": broken, "good": good}),
        "operators": (LOADS_ITS_LIBRARY, {"_C": compiled_module(extensions, FITS, result="NULL")}),
    }
    for name, (code, modules) in cases.items():
        files = {f"{name}/{module}.so": library for module, library in modules.items()}
        venv.add(servers.wheel(name, "1", {f"{name}/__init__.py": f"import torch\n{code}", **files}))
    arguments = ["check", "--env", venv.folder, "--prove", "--engine", "host", "--json"]
    proof = json.loads(knowngood(*arguments, env=own_index, status=1).stdout)["proof"]

    assert proof["failed"] == dict.fromkeys(["hiding", "lazy", "stubbing"], "RuntimeError: no start")
    assert {"partly", "operators"} <= set(proof["imported"])
    assert proof["notes"] == {"partly": "it imports without partly._C, which would fail: RuntimeError: no start"}


def test_a_package_hides_a_compiled_module_of_its_name_and_a_plain_folder_does_not(venv, extensions, check_env):
    cases = {
        "hidden": ("from . import _C", "__init__.py"),
        "stubs": ("from . import _C", "__init__.pyi"),
        "opened": (LOADS_ITS_LIBRARY, "__init__.py"),
    }
    misfit = compiled_module(extensions, MISFITS)
    for name, (code, beside) in cases.items():
        files = {f"{name}/__init__.py": f"import torch\n{code}", f"{name}/_C.so": misfit, f"{name}/_C/{beside}": ""}
        venv.add(servers.wheel(name, "1", files))
    answer = check_env(venv)

    assert venv.importable(*cases) == ["hidden"]
    assert [loading(answer)[name] for name in cases] == [True, False, False]
    (hidden,) = (package for package in answer["packages"] if package["name"] == "hidden")
    assert "hidden/_C.so is never loaded" in hidden["notes"][0]


def test_what_a_pth_file_or_an_import_hook_brings_is_judged(venv, extensions, check_env, tmp_path):
    for name in ("linked", "bare", "hooked"):
        write_files(tmp_path / name, extensions.files(name, MISFITS))
    write_files(tmp_path / "linked", {"linked.egg-info/PKG-INFO": "Name: linked\nVersion: 1.0\n"})
    finder = f"""
import importlib.util, sys
MAPPING = {{"hooked": "{tmp_path}/hooked/hooked"}}
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py") if name in MAPPING else None
sys.meta_path.append(Finder)
"""
    files = {"linked.egg-link": f"{tmp_path}/linked\n.", "easy-install.pth": f"{tmp_path}/linked\n"}
    files |= {"mine.pth": f"{tmp_path}/bare\nimport finder\n", "finder.py": finder}
    write_files(venv.site, files | extensions.files("copied", MISFITS))

    names = ["linked", "bare", "hooked", "copied"]
    assert venv.importable(*names) == []
    assert loading(check_env(venv)) == {"torch": True} | dict.fromkeys(names, False)


def test_a_left_over_module_wins_and_removing_it_mends_the_package(venv, extensions, check_env):
    files = {"fast/__init__.py": "import torch\nfrom . import _C", "fast/_C.so": compiled_module(extensions, FITS)}
    venv.add(extensions.wheel("fast", "1", FITS, more=files))
    write_files(venv.site, {f"fast/_C{SUFFIX}": compiled_module(extensions, MISFITS)})
    answer = check_env(venv)

    assert (loading(answer)["fast"], venv.importable("fast")) == (False, [])
    venv.run(fix_of(answer, "fast").splitlines()[-1], {})
    assert (loading(check_env(venv, status=0))["fast"], venv.importable("fast")) == (True, ["fast"])


def test_left_over_metadata_does_not_stand_for_the_package(venv, extensions, check_env):
    old = extensions.wheel("fast", "1", FITS, ["torch==2.2.2"], more={"fast/old.py": ""})
    venv.add(old, extensions.wheel("fast", "2", FITS))
    (venv.site / "fast/old.py").unlink()
    write_files(venv.site, {"~ast-3.dist-info/METADATA": "Name: fast\nVersion: 3\nRequires-Dist: absent\n"})
    (package,) = check_env(venv, status=0)["packages"][1:]
    assert (package["version"], package["loads"]) == ("2", True)
    assert package["notes"] == ["fast-1.dist-info is left over from another installation"]


def test_a_damaged_library_is_named_and_the_plan_brings_it_back(venv, extensions, check_env, server, own_index):
    names = ["deleted", "emptied", "cut"]
    for name in names:
        wheel = extensions.wheel(name, "1", FITS)
        server.serve_project("/simple", name, dict([wheel, extensions.wheel(name, "2", FITS)]))
        venv.add(wheel)
    (venv.site / "deleted/_C.so").unlink()
    os.truncate(venv.site / "emptied/_C.so", 0)
    os.truncate(venv.site / "cut/_C.so", 5000)
    answer = check_env(venv)

    assert venv.importable(*names) == []
    assert [reasons(answer)[name] for name in names] == ["_C.so is missing", "_C.so is empty", "_C.so is cut short"]
    assert answer["plan"]["versions"] == dict.fromkeys(names, "1")
    venv.run(answer["plan"]["command"], own_index)
    assert venv.importable(*names) == names


def test_damage_that_the_loader_may_overlook_is_no_certain_failure(venv, extensions, check_env):
    names = ["trimmed", "hollow", "zeroed", "garbled"]
    venv.add(*(extensions.wheel(name, "1", FITS) for name in names))
    os.truncate(venv.site / "trimmed/_C.so", (venv.site / "trimmed/_C.so").stat().st_size - 100)
    (venv.site / "hollow/__init__.py").unlink()
    with (venv.site / "zeroed/_C.so").open("r+b") as library:
        library.seek(64)
        library.write(bytes(3000))
    (venv.site / "garbled/__init__.py").write_text(LOADS_ITS_LIBRARY[:-10])
    answer = check_env(venv.add(extensions.wheel("fine", "1", FITS, more={"fine/__init__.py": "type Of312 = int"})))

    assert venv.importable(*names) == ["trimmed", "hollow"]
    assert [loading(answer)[name] for name in [*names, "fine"]] == [None, None, False, None, True]
    assert reasons(answer)["hollow"] == "__init__.py is missing"


@pytest.mark.parametrize("file", [f"_C{SUFFIX}", "lib/libc10.so"])
def test_a_damaged_file_of_torchs_fails_it_and_what_needs_it(venv, extensions, check_env, file):
    torch, real = venv.site / "torch", (venv.site / "torch").resolve()
    torch.unlink()  # the layer must stay whole, so the environment gets links to its single files
    subprocess.run(["cp", "-rs", real, torch], check=True)
    (torch / file).unlink()
    with (real / file).open("rb") as whole:
        (torch / file).write_bytes(whole.read(3000))
    answer = check_env(venv.add(extensions.wheel("fast", "1", FITS)))

    assert not venv.imports("torch")
    assert loading(answer) == {"torch": False, "fast": False}
    assert reasons(answer)["torch"] == f"{file.removeprefix('lib/')} is cut short"


def test_a_library_is_optional_only_where_the_import_does_without_it(venv, extensions, check_env):
    opening = "torch.ops.load_library(__path__[0] + '/_mpi.so')"
    codes = {
        "always": opening,
        "called": f"def start():\n    {opening}\nstart()",
        "maybe": f"if torch.__version__:\n    {opening}",
        "guarded": f"try:\n    {opening}\nexcept OSError:\n    pass",
        "later": f"def start():\n    {opening}",
    }
    for name, code in codes.items():
        library = extensions.library(FITS, "libnowhere.so.3")
        more = {f"{name}/__init__.py": LOADS_ITS_LIBRARY + code, f"{name}/_mpi.so": library}
        venv.add(extensions.wheel(name, "1", FITS, more=more))

    assert venv.importable(*codes) == ["guarded", "later"]
    expected = {"torch": True, "always": False, "called": False, "maybe": None, "guarded": True, "later": True}
    assert loading(check_env(venv)) == expected


def test_a_package_does_not_load_on_what_its_import_lacks(venv, extensions, check_env):
    codes = {
        "undeclared": "import absent",
        "outdated": "from torch._six import string_classes",
        "incomplete": "from .ops import add",
        "dependent": "import misfit",
        "careful": "try:\n    import absent\nexcept ImportError:\n    pass",
        "ordinary": "import os.path, json, torch.nn.functional\nfrom torch.ops import aten\nfrom torch._C import _nn",
    }
    for name, code in codes.items():
        venv.add(extensions.wheel(name, "1", FITS, more={f"{name}/__init__.py": LOADS_ITS_LIBRARY + code}))
    answer = check_env(venv.add(extensions.wheel("misfit", "1", MISFITS)))

    assert venv.importable(*codes) == ["careful", "ordinary"]
    assert [loading(answer)[name] for name in codes] == [None, None, None, None, True, True]
    assert "torch._six" in reasons(answer)["outdated"]
    assert reasons(answer)["dependent"] == "it imports misfit, which will not load"


def test_a_plug_in_that_takes_symbols_from_another_is_no_failure(venv, extensions, check_env, server, own_index):
    """As onnxruntime opens its shared provider globally, and then the one for CUDA."""
    opener = """#include <dlfcn.h>
        int start() { return dlopen("libshared.so", RTLD_NOW | RTLD_GLOBAL) && dlopen("libprovider.so", RTLD_NOW); }"""
    extensions.compile("", "-Wl,-soname,libcudart.so.12", name="libcudart.so.12")
    files = {
        "host/__init__.py": "import ctypes\nassert ctypes.CDLL(__path__[0] + '/_C.so').start()",
        "host/_C.so": extensions.compile(opener, "-Wl,-rpath,$ORIGIN"),
        "host/libshared.so": extensions.compile("void get_host() {}"),
        "host/libprovider.so": extensions.compile("void get_host(); void use() { get_host(); }", "-l:libcudart.so.12"),
    }
    wheel = extensions.wheel("host", "1", FITS, more=files)
    server.serve_project("/simple", "host", dict([wheel]))

    assert venv.add(wheel).importable("host") == ["host"]
    assert loading(check_env(venv, status=0))["host"] is None
    found = json.loads(knowngood("lookup", "host", "--torch", "2.7.1", "--json", env=own_index).stdout)
    assert "can't be told" in found["matches"][0]["notes"][0]


def test_a_preloaded_library_and_the_tokens_of_a_run_path_count(venv, extensions, check_env, tmp_path):
    preloaded = write_files(tmp_path, {"libhelp.so": extensions.compile("void helper() {}")}) / "libhelp.so"
    flags = [f"-L{extensions.layers['torch']}/torch/lib", "-lc10_cuda"]
    helped = {"helped/_C.so": extensions.compile("void helper(); void use() { helper(); }", *flags)}
    inner = extensions.compile("", "-Wl,-soname,libinner.so", name="libinner.so")
    run_path = extensions.compile("", *flags, "-linner", f"-Wl,-rpath,{tmp_path}/$LIB")
    write_files(tmp_path, {f"{folder}/libinner.so": inner for folder in ("lib64", "lib/x86_64-linux-gnu")})
    venv.add(extensions.wheel("helped", "1", FITS, more=helped))
    venv.add(extensions.wheel("tokens", "1", FITS, more={"tokens/_C.so": run_path}))

    assert venv.importable("helped", "tokens", LD_PRELOAD=str(preloaded)) == ["helped", "tokens"]
    assert all(loading(check_env(venv, status=0, LD_PRELOAD=str(preloaded))).values())
    assert loading(check_env(venv)) == {"torch": True, "helped": False, "tokens": True}


@pytest.mark.parametrize("with_pip", [False, True])
def test_a_python_that_prints_is_checked_and_mended(
    torch_layers, tmp_path, extensions, check_env, server, own_index, with_pip
):
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "1", FITS)]))
    venv = Env(torch_layers, tmp_path / "env", with_pip).add(extensions.wheel("fast", "2", MISFITS))
    noise = "import atexit, os; os.write(1, b'{caf\\xe9'); atexit.register(print, 'Goodbye')"
    write_files(venv.site, {"banner.pth": noise})
    plan = check_env(venv)["plan"]

    assert plan["install"] == ["fast==1"]
    venv.run(f"({plan['command']}) > /dev/null", own_index)
    assert venv.imports("fast")


def test_a_symbol_of_what_torch_bundles_is_named_as_not_checked(extensions, tmp_path):
    library = write_files(tmp_path, {"fast.so": extensions.library("mkl_no_such_function")}) / "fast.so"
    answer = json.loads(knowngood("check", library, "--torch", "2.7.1", "--json").stdout)
    assert answer["notes"] == ["fast.so needs mkl_no_such_function, and the symbol index leaves out what torch bundles"]


def test_our_own_python_may_print_too(index, tmp_path):
    """Then so do our children, and the one that uv asks."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "ours"], check=True)
    site = next(tmp_path.glob("ours/lib/*/site-packages"))
    write_files(site, {"ours.pth": f"import site; site.addsitedir({sysconfig.get_path('purelib')!r}); print('Hello')"})
    code = """
from knowngood.binary.demangle import demangle
from knowngood.fetch.uv import Uv
print(Uv().resolve(["numpy"], "3.12")[0].version, demangle("_Z3000" + "a" * 3000 + "v")[:3])
"""
    done = subprocess.run([tmp_path / "ours/bin/python", "-c", code], env=os.environ | index, capture_output=True)
    assert done.stdout.splitlines()[-1] == b"1.0 aaa", done.stderr
