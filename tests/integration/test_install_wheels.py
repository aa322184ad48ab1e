"""`install` beside the real torch: which wheel it takes, and from where."""

import re
import shlex
import shutil
import subprocess

import pytest
from support import installing, servers
from support.extensions import FROM_2_3_TO_2_7, FROM_2_8, LOADS_ITS_LIBRARY, TAG, write_files
from support.installing import contents, sdist, versions
from support.project import knowngood

from knowngood.data.packages import listed
from knowngood.results.atlas import Atlas

FITS, MISFITS = FROM_2_3_TO_2_7, FROM_2_8


@pytest.fixture
def install(venv, own_index):
    def run(*arguments, status=0, **variables):
        return installing.install(
            venv.folder, "--engine", "host", *arguments, variables=own_index | variables, status=status
        )

    return run


@pytest.fixture(scope="module")
def kernels(torch_layers, tmp_path_factory):
    """A library with a kernel for 8.0, and one for 9.0."""
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "k.cu").write_text("__global__ void k(int* x) { *x = 1; }")
    nvcc = [
        torch_layers["cuda"] / "bin/nvcc",
        "-ccbin",
        torch_layers["compiler"] / "tools/g++",
        "-shared",
        "-Xcompiler=-fPIC",
    ]
    for arch in ("80", "90"):
        subprocess.run(
            [*nvcc, f"-gencode=arch=compute_{arch},code=sm_{arch}", "k.cu", "-o", arch], cwd=folder, check=True
        )
    return {arch: (folder / arch).read_bytes() for arch in ("80", "90")}


def test_it_keeps_the_torch_and_takes_the_newest_wheels_that_fit_it(venv, extensions, server, install):
    declaring = [
        extensions.wheel("fast", version, symbol, ["torch"]) for version, symbol in (("1", FITS), ("2", MISFITS))
    ]
    silent = [extensions.wheel("silent", version, symbol) for version, symbol in (("1", FITS), ("2", MISFITS))]
    server.serve_project("/simple", "fast", dict(declaring))
    server.serve_project("/simple", "silent", dict(silent))
    server.serve_project("/simple", "model", dict([servers.wheel("model", "1", requires=["silent", "torch>=2"])]))
    assert versions(install("fast", "model")) == {"fast": "1", "silent": "1", "model": "1"}
    assert venv.importable("fast", "silent") == ["fast", "silent"]


def test_a_requirements_file_does_not_replace_the_torch(venv, install, tmp_path):
    (tmp_path / "r.txt").write_text("torch==1.13.1")
    (finding,) = install("-r", tmp_path / "r.txt", status=1)["findings"]
    assert "your torch 2.7.1+cu126 stays" in finding["message"] and finding["fix"].endswith(" torch==1.13.1")
    (tmp_path / "r.txt").write_text("torch==2.7.1+cu126")
    assert install("-r", tmp_path / "r.txt", "--dry-run")["packages"]["torch"]["before"] == "2.7.1"


def test_a_strangers_package_is_refused_also_as_a_dependency(server, install):
    server.serve_project("/simple", "apex", dict([servers.wheel("apex", "0.9")]))
    server.serve_project("/simple", "paper", dict([servers.wheel("paper", "1", requires=["apex"])]))
    (finding,) = install("paper", status=1)["findings"]
    assert finding["fix"].endswith("knowngood install git+https://github.com/NVIDIA/apex")


def test_other_places_are_believed_only_for_what_their_wheels_hold(
    venv, extensions, kernels, server, private, install, tmp_path
):
    def wheel(version, symbol, arch):
        files = {
            "quick/__init__.py": LOADS_ITS_LIBRARY,
            "quick/_C.so": extensions.library(symbol),
            "quick/k.so": kernels[arch],
        }
        return servers.wheel("quick", f"{version}+cu12torch2.7", files, TAG)

    server.serve_project("/simple", "quick", dict(sdist("quick", version, {"setup.py": ""}) for version in "1234"))
    for name, content in [wheel("4", MISFITS, "80"), wheel("3", FITS, "90"), wheel("2", FITS, "80")]:
        private.serve(f"/v{name.split('-')[1][0]}/{name}", content)
    private.serve_project("/others/cu126", "quick", dict([wheel("1", FITS, "80")]))
    private.routes["/down/quick/"] = (400, {}, b"")
    table = tmp_path / "sources.toml"
    table.write_text(f"""
[[source]]
name = "mirror"
party = "publisher"
packages = ["quick"]
index = "{private.url}/down"
[[source]]
name = "releases"
party = "publisher"
packages = ["quick"]
file = "{private.url}/v{{version}}/quick-{{version}}+cu{{cuda_major}}torch{{torch_minor}}-{TAG}.whl"
[[source]]
name = "someone"
party = "third-party"
index = "{private.url}/others/cu{{cuda}}"
""")
    sources = {"KNOWNGOOD_WHEEL_SOURCES": str(table)}
    untrusted = install("quick==1", "--dry-run", **sources)
    assert untrusted["packages"]["quick"]["origin"] == "built" and "--trust someone" in untrusted["said"]
    assert (
        install("quick==1", "--dry-run", "--trust", "someone", **sources)["packages"]["quick"]["origin"]
        == "third-party"
    )

    answer = install("quick", **sources)
    assert (versions(answer), answer["packages"]["quick"]["origin"]) == ({"quick": "2+cu12torch2.7"}, "publisher")
    assert "mirror is down" in answer["said"] and "no code for compute capability 8.0" in answer["said"]
    assert venv.imports("quick")


def test_a_given_wheel_for_another_gpu_is_refused(venv, extensions, kernels, install, tmp_path):
    name, content = extensions.wheel("quick", "1", FITS, more={"quick/k.so": kernels["90"]})
    (tmp_path / name).write_bytes(content)
    before = contents(venv.folder)
    assert install(tmp_path / name, "--gpu", "A100", status=1)["findings"][0]["cause"] == "no-kernel-image"
    assert contents(venv.folder) == before


def test_a_wheel_whose_kernels_are_extras_for_another_gpu_is_installed(extensions, kernels, install, server):
    wheel = extensions.wheel("torchao", "99", FITS, more={"torchao/k.so": kernels["90"]})
    server.serve_project("/simple", "torchao", dict([wheel]))
    installed = install("torchao==99", "--gpu", "A100")["packages"]["torchao"]
    assert (installed["verdict"], "only for certain GPUs" in installed["notes"][0]) == ("loads", True)


def test_an_import_that_needs_a_gpu_is_named_as_not_tried(extensions, server, install):
    asks_for_a_gpu = {"eager/__init__.py": LOADS_ITS_LIBRARY + "torch.zeros(1, device='cuda')"}
    server.serve_project("/simple", "eager", dict([extensions.wheel("eager", "1", FITS, ["torch"], asks_for_a_gpu)]))
    eager = install("eager")["packages"]["eager"]
    assert (eager["verdict"], "not tried" in eager["proof"]) == ("links", True)


@pytest.mark.parametrize(("then", "verdict"), [("", "links"), ("raise ImportError('broken')", None)])
def test_an_import_that_hides_its_lack_of_the_driver_is_judged_with_a_stub(extensions, server, install, then, verdict):
    code = f"""import ctypes, torch
try: ctypes.CDLL(__path__[0] + "/_C.so")
except OSError: raise ImportError("it has no kernels") from None
{then}"""
    files = {"shy/__init__.py": code, "shy/_C.so": extensions.library(FITS, "libcuda.so.1")}
    server.serve_project("/simple", "shy", dict([servers.wheel("shy", "1", files, TAG, ["torch"])]))
    answer = install("shy", status=0 if verdict else 1)
    if verdict:
        assert answer["packages"]["shy"]["verdict"] == verdict
    else:
        assert "broken" in answer["findings"][0]["evidence"]


@pytest.mark.parametrize(
    ("then", "status"), [("ctypes.CDLL('libnowhere.so.1')", 1), ("import absent", 1), ("raise OSError('code 34')", 0)]
)
def test_the_lack_of_the_driver_hides_no_other_lack(extensions, server, install, then, status):
    code = f"import ctypes, torch; ctypes.CDLL(__path__[0] + '/_C.so')\n{then}"
    files = {"eager/__init__.py": code, "eager/_C.so": extensions.library(FITS, "libcuda.so.1")}
    server.serve_project("/simple", "eager", dict([servers.wheel("eager", "1", files, TAG, ["torch"])]))
    install("eager", status=status)


def test_curand_is_added_for_a_package_that_counts_on_torch_to_bring_it(venv, server, install):
    shutil.rmtree(next(venv.site.glob("nvidia_curand_cu12-*.dist-info")))
    metadata = next(venv.site.glob("torch-*.dist-info/METADATA"))
    metadata.write_text(re.sub(r"Requires-Dist: nvidia-curand.*\n", "", metadata.read_text()))
    code = "import os, sys\nif not os.path.exists(sys.prefix + '/lib/curand'):\n"
    code += "    raise RuntimeError('curand shared object not found.')"
    library = servers.wheel("nvidia_curand_cu12", "10", {"nvidia_curand_cu12-10.data/data/lib/curand": ""})
    server.serve_project("/simple", "nvidia-curand-cu12", dict([library]))
    server.serve_project(
        "/simple", "noise", dict([servers.wheel("noise", "1", {"noise.py": code}, requires=["torch"])])
    )
    assert versions(install("noise")) == {"noise": "1", "nvidia-curand-cu12": "10"}


@pytest.mark.parametrize(("lacking", "status"), [("libcudnn.so.8", 0), ("libcudart.so.11.0", 1)])
def test_a_dependency_that_links_no_torch_may_have_a_part_that_fails(extensions, server, install, lacking, status):
    extensions.compile("", f"-Wl,-soname,{lacking}", name=lacking)
    files = {"arrays/__init__.py": "", "arrays/part.so": extensions.compile("", f"-l:{lacking}")}
    server.serve_project("/simple", "arrays", dict([servers.wheel("arrays", "1", files, TAG)]))
    server.serve_project("/simple", "model", dict([servers.wheel("model", "1", requires=["arrays", "torch"])]))
    answer = install("model", status=status)
    if not status:
        assert [answer["packages"][name]["verdict"] for name in ("model", "arrays")] == ["loads", None]


def test_a_dependency_that_came_with_a_green_result_of_the_atlas_may_fail(extensions, kernels, server, install):
    tried = next(each for each in Atlas().wheels("lmcache").tried_with("2.7.1") if each.works)
    helper = next(name for name in tried.installed if name.isalpha() and not (name == "torch" or listed(name)))
    wheel = extensions.wheel(helper, "1", MISFITS, more={f"{helper}/k.so": kernels["80"]})
    server.serve_project("/simple", helper, dict([wheel]))
    requires = [helper, "torch"]
    server.serve_project("/simple", "model", dict([servers.wheel("model", "1", requires=requires)]))
    server.serve_project("/simple", "lmcache", dict([extensions.wheel("lmcache", tried.version, FITS, requires)]))
    install("model", status=1)
    install("lmcache", "--gpu", "H100", status=1)  # it must still hold code for the GPU
    installed = install("lmcache")["packages"]
    assert (installed["lmcache"]["verdict"], installed[helper]["verdict"]) == ("loads", None)


def test_the_proof_sees_the_files_that_a_wheel_puts_outside_the_folder_of_packages(venv, server, install):
    own = venv.folder / "share/own"
    write_files(own, {"notes.txt": "mine"})
    folders = ("lib", "share/own", "etc")
    parts = [servers.wheel("parts", v, {f"parts-{v}.data/data/{each}/part{v}": "" for each in folders}) for v in "12"]
    server.serve_project("/simple", "parts", dict(parts))
    needed = ["share/own/notes.txt", *(f"{folder}/part1" for folder in folders)]
    code = {"model.py": f"import sys\nfor name in {needed}: open(sys.prefix + '/' + name)"}
    server.serve_project("/simple", "model", dict([servers.wheel("model", "1", code, requires=["parts"])]))
    assert install("model", "parts==1")["packages"]["model"]["verdict"] == "loads"
    answer = install("parts==2", status=1)
    assert "model 1 imports now, and would not after this" in answer["findings"][0]["message"]
    assert sorted(path.name for path in own.iterdir()) == ["notes.txt", "part1"]
    assert venv.importable("model") == ["model"]


def test_a_module_is_imported_by_the_name_that_another_packages_pth_file_gives_it(server, install):
    inner = {"dsl/packages/tiles/__init__.py": "assert __name__ == 'tiles'"}
    server.serve_project("/simple", "dsl-libs", dict([servers.wheel("dsl_libs", "1", inner, requires=["dsl"])]))
    paths = {"1": "dsl/packages", "2": "dsl/elsewhere"}
    server.serve_project("/simple", "dsl", dict(servers.wheel("dsl", v, {"dsl.pth": paths[v]}) for v in paths))
    assert install("dsl==1", "dsl-libs")["packages"]["dsl-libs"]["verdict"] == "loads"
    assert "tiles would no longer be on Python's path" in install("dsl==2", status=1)["findings"][0]["message"]


def test_a_module_that_the_import_leaves_out_is_named_if_it_needs_another_torch(server, install, tmp_path):
    files = {
        "quiet/__init__.py": "",
        "quiet/model.py": "from torch import jit as j\n@j.no_such_decorator\ndef step(): pass",
        "quiet/layers/old.py": "from torch._six import inf",
        "quiet/guarded.py": "import torch\nif torch.__version__ < '1': torch.no_such_function()",
        "quiet/late.py": "import torch\ndef step(): torch.no_such_function()",
        "quiet/extra.py": "import an_extra, torch._six",
        "quiet/train.py": f"open({str(tmp_path / 'trained')!r}, 'w')\nif __name__ == '__main__': import torch._six",
        "quiet/tests/test_model.py": "import torch._six",
    }
    server.serve_project("/simple", "quiet", dict([servers.wheel("quiet", "1", files, requires=["torch"])]))
    package = install("quiet")["packages"]["quiet"]
    lacking = "ModuleNotFoundError: No module named 'torch._six'"
    failing = "quiet.layers.old, quiet.model"
    assert package["notes"] == [f"it imports without {failing}, which would fail, the first with {lacking}"]
    assert not (tmp_path / "trained").exists()


def test_a_build_without_a_toolkit_is_told_of_none(server, install):
    setup = "import os, setuptools; assert 'CUDA_' + 'HOME' not in os.environ\n"  # in one piece, it would get a toolkit
    setup += "setuptools.setup(name='plain', version='1')"
    server.serve_project("/simple", "plain", dict([sdist("plain", "1", {"setup.py": setup, "plain.py": ""})]))
    assert install("plain")["packages"]["plain"]["verdict"] == "loads"


COMPILED_MODULE = """#include <Python.h>
static PyModuleDef def = {{PyModuleDef_HEAD_INIT, "{name}"}};
PyMODINIT_FUNC PyInit_{name}() {{ return PyImport_ImportModule("{imports}") ? PyModule_Create(&def) : NULL; }}
"""


@pytest.mark.parametrize(
    ("file", "name", "imports", "status"),
    [("__init__", "odd", "torch", 0), ("_C", "_C", "an_extra", 0), ("_C", "_C", "torch._six", 1)],
)
def test_a_compiled_module_is_started_as_python_would(extensions, server, install, file, name, imports, status):
    layers = extensions.layers
    flags = [f"-I{layers['python']}/include/python3.12", f"-L{layers['torch']}/torch/lib", "-lc10"]
    files = {f"odd/{file}.so": extensions.compile(COMPILED_MODULE.format(name=name, imports=imports), *flags)}
    if file != "__init__":
        files["odd/__init__.py"] = ""
    server.serve_project("/simple", "odd", dict([servers.wheel("odd", "1", files, TAG, ["torch"])]))
    answer = install("odd", status=status)
    if status:
        assert "torch._six" in str(answer["findings"])
    else:
        assert answer["packages"]["odd"]["verdict"] == "loads"


def test_the_command_that_explain_gives_mends_the_environment(venv, extensions, server, own_index):
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "1", FITS)]))
    venv.add(extensions.wheel("fast", "2", MISFITS))
    # The text alone shows no cause.
    said = knowngood("explain", "--env", venv.folder, stdin="RuntimeError: fast is unusable", env=own_index).stdout
    assert said.startswith("torch-version-skew")
    command = next(line for line in said.splitlines() if "knowngood install" in line)
    knowngood(*shlex.split(command)[1:], "--engine", "host", env=own_index)
    assert venv.imports("fast")


def test_explain_sees_that_a_checkout_hides_the_installed_package(venv, extensions, tmp_path):
    venv.add(extensions.wheel("fast", "1", FITS))
    checkout = write_files(tmp_path / "checkout", {"setup.py": "", "fast/__init__.py": "from . import _C"})
    error = subprocess.run([venv.python, "-Bc", "import fast"], cwd=checkout, capture_output=True, text=True).stderr
    said = " ".join(knowngood("explain", "--env", venv.folder, stdin=error, cwd=checkout).stdout.split())
    assert "hides the installed fast" in said and f"-e {checkout}" in said


def test_a_dry_run_plans_what_a_package_needs_and_does_not_declare(extensions, server, install):
    for name in ("torch_sparse", "torch_scatter"):
        server.serve_project("/simple", name.replace("_", "-"), dict([extensions.wheel(name, "1", FITS)]))
    assert versions(install("torch-sparse", "--dry-run")) == {"torch-sparse": "1", "torch-scatter": "1"}


def test_a_part_of_a_package_brings_the_whole_in_its_own_version(extensions, server, install):
    needs_the_whole = {"transformer_engine_torch/__init__.py": "import transformer_engine"}
    part = extensions.wheel("transformer_engine_torch", "2", FITS, more=needs_the_whole)
    server.serve_project("/simple", "transformer-engine-torch", dict([part]))
    server.serve_project("/simple", "transformer-engine", dict(servers.wheel("transformer_engine", v) for v in "23"))
    assert versions(install("transformer-engine-torch")) == {"transformer-engine-torch": "2", "transformer-engine": "2"}


@pytest.mark.parametrize(("name", "version", "is_ported"), [("mmcv", "2.2.0", True), ("nerfacc", "0.5.3", False)])
def test_a_dry_run_says_whether_the_build_will_take_the_atlas_port(server, install, name, version, is_ported):
    files = {"setup.py": f"import setuptools; setuptools.setup(name='{name}', version='{version}')"}
    server.serve_project("/simple", name, dict([sdist(name, version, files)]))
    assert install(name, "--dry-run")["packages"][name]["ported"] is is_ported
