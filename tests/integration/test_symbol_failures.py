"""Failures that users really hit, each compiled broken and then fixed."""

import json
import subprocess

import pytest
from support.project import KERNEL, PLAIN, WITH_TORCH, causes, installed_layers, knowngood, outcome


def jit(*sources, **more):
    return {"jit": {"name": "ext", "sources": list(sources), **more}}


def by_name(cell):
    return {finding["demangled"].partition("(")[0]: finding for finding in cell["findings"] if finding["demangled"]}


def test_near_twins_are_named_with_their_files(project):
    project.copy("module", "misnamed").configure(matrix=WITH_TORCH, build=jit("wrapper.cpp", "loss.cu"))
    cell = project.run_one(status=1)
    found = by_name(cell)

    assert cell["verdict"] == "unresolved"
    assert {name: (finding["cause"], finding["candidates"]) for name, finding in found.items()} == {
        "loss_forward_v1_cuda": ("own-symbol-misnamed", ["loss_forward_v2_cuda(float*, long)"]),
        "loss_backward_v1_cuda": ("own-symbol-misnamed", ["loss_backward_v2_cuda(float*, float*, long)"]),
        "scale_cuda": ("own-symbol-misnamed", ["scale_cuda(float*, long)"]),
        "fused::shift_cuda": ("own-symbol-misnamed", ["unfused::shift_cuda(float*)"]),
        "clear_cuda": ("extern-c-mismatch", ["clear_cuda(float*)"]),
    }
    assert all("used in wrapper.cpp" in f["evidence"] and "in loss.cu" in f["evidence"] for f in found.values())
    checked = json.loads(knowngood("check", project.artifact(cell), "--torch", "2.7.1", "--json", status=1).stdout)
    assert by_name(checked).keys() == found.keys()
    assert sorted(causes(checked)) == sorted(causes(cell))

    project.edit("loss.cu", "_v2_", "_v1_").edit("loss.cu", "unfused", "fused").edit(
        "wrapper.cpp", "int count", "long count"
    )
    project.edit("wrapper.cpp", 'extern "C" ', "")
    assert outcome(project.run_one()) == ("loads",)


def test_a_back_end_that_lacks_functions_fails_five_links_and_each_is_reported_once(project):
    build = {"run": "make cuda", "artifacts": ["chat", "serve", "bench", "score", "convert"]}
    project.copy("backends").configure(matrix={**PLAIN, "cuda": "13.0", "arch": "sm_121"}, build=build)
    cell = project.run_one(status=1)

    assert outcome(cell) == ("unresolved", "own-symbol-missing")
    assert project.stored(cell, "build.log").read_text().count("ld returned 1") == 5
    assert sorted(finding["symbol"] for finding in cell["findings"]) == ["gpu_rope", "gpu_softmax"]
    assert "engine.c:6 (attend)" in by_name(cell)["gpu_rope"]["evidence"]

    added = 'extern "C" void gpu_rope(float*) {}\nextern "C" void gpu_softmax(float*) {}\nextern "C"'
    fixed = project.edit("backend_cuda.cu", 'extern "C"', added).run_one()
    assert outcome(fixed) == ("loads",)
    assert {(artifact["kind"], artifact["archs"][0]) for artifact in fixed["artifacts"]} == {("executable", "sm_121")}


def test_the_other_string_abi(project):
    project.copy("module", "skew").write({"k.cu": KERNEL})
    project.edit(
        "message.cpp", "#include <c10", "#undef _GLIBCXX_USE_CXX11_ABI\n#define _GLIBCXX_USE_CXX11_ABI 0\n#include <c10"
    )
    cell = project.configure(matrix=WITH_TORCH, build=jit("message.cpp", "k.cu")).run_one(status=1)

    assert outcome(cell) == ("unresolved", "cxx11-abi")
    (finding,) = cell["findings"]
    assert "2.6.0" in finding["exported_by"]
    assert "2.7.1" not in finding["exported_by"]
    assert "/torch/lib/libc10.so" in finding["evidence"]
    assert outcome(project.edit("message.cpp", "ABI 0", "ABI 1").run_one()) == ("loads",)


def test_built_with_a_newer_torch_and_loaded_with_an_older(project, cuda_11_image, tmp_path):
    old = {"cuda": "11.8", "torch": "1.13.1", "compiler": "gcc-11", "python": "3.10"}
    project.copy("module", "skew").write({"k.cu": KERNEL}).configure(
        matrix={**old, "include": {**WITH_TORCH, "python": "3.10"}},
        toolkits={"11.8": {"image": cuda_11_image}},
        build=jit("norm.cpp", "k.cu"),
    )
    cells = project.run_by("torch", "--confirm-imports")

    assert [outcome(cell) for cell in cells.values()] == [("loads",), ("loads",)]
    (crossed,) = cells["2.7.1"]["loaded_with"]
    assert (crossed["torch"], crossed["links"], crossed["imports"]) == ("1.13.1+cu117", False, False)
    assert crossed["cause"] == "torch-version-skew"

    library = project.artifact(cells["2.7.1"])
    checked = json.loads(knowngood("check", library, "--torch", "1.13.1", "--json", status=1).stdout)
    finding = by_name(checked)["at::_ops::layer_norm::call"]
    assert (finding["cause"], finding["exported_by"][0]) == ("torch-version-skew", "2.2.0")
    assert checked["findings"][0]["evidence"] == "libcudart.so.12: not found"
    assert "c10::optional" in finding["candidates"][0]
    assert "2.7.1" in checked["links_with"]
    assert "2.1.2" not in checked["links_with"]
    assert checked["archs"] == ["sm_80", "compute_80"]
    assert json.loads(knowngood("check", library, "--torch", "2.7.1", "--json").stdout)["findings"] == []


def test_torchs_older_runtime_wins_over_the_toolkits(project, cuda_11_image):
    script = """
        nvcc -arch=sm_80 -Xcompiler -fPIC -c clusters.cu occupancy.cu
        ar rcs libhelper.a clusters.o && rm clusters.o clusters.cu
        nvcc -shared -cudart $RUNTIME occupancy.o libhelper.a -o libext.so
    """
    project.copy("skew").configure(
        matrix={"cuda": "11.8", "torch": "1.13.1", "python": "3.10", "vars": {"RUNTIME": ["shared", "static"]}},
        toolkits={"11.8": {"image": cuda_11_image}},
        build={"run": script, "artifacts": "libext.so"},
    )
    cells = project.run_by("RUNTIME", status=1)

    assert outcome(cells["shared"]) == ("unresolved", "cuda-runtime-too-old")
    (finding,) = cells["shared"]["findings"]
    assert finding["symbol"] == "cudaOccupancyMaxActiveClusters"
    assert "/torch/lib/libcudart-e409450e.so.11.0 (it exports what CUDA 11.6 and 11.7 did)" in finding["evidence"]
    assert "CUDA 11.8 to" in finding["evidence"]
    assert "libhelper.a(clusters.o)" in finding["evidence"]
    assert (outcome(cells["static"]), cells["static"]["versions"]["cuda"]) == (("loads",), "11.8.89")


def test_a_missing_instantiation_lists_those_that_exist(project):
    project.copy("module", "template").configure(matrix=WITH_TORCH, build=jit("binding.cpp", "convert.cu"))
    (finding,) = project.run_one(status=1)["findings"]

    assert (finding["cause"], finding["demangled"]) == (
        "missing-instantiation",
        "void convert<float, float>(float const*, float*)",
    )
    assert [name.partition("(")[0] for name in finding["candidates"]] == [
        "void convert<double, float>",
        "void convert<int, float>",
    ]
    assert outcome(project.edit("convert.cu", "double", "float").run_one()) == ("loads",)


def test_a_file_left_out_of_the_sources_is_named(project):
    project.copy("module", "left_out").configure(matrix=WITH_TORCH, build=jit("binding.cpp", "device.cu"))
    cell = project.run_one(status=1)

    assert causes(cell) == ["own-symbol-missing"] * 5
    assert all("launch.cu, which was not compiled" in finding["evidence"] for finding in cell["findings"])
    project.configure(matrix=WITH_TORCH, build=jit("binding.cpp", "device.cu", "launch.cu"))
    assert outcome(project.run_one()) == ("loads",)


@pytest.fixture(scope="module")
def torch_python(tmp_path_factory):
    """A Python that has the real torch, and that torch's folder."""
    folder = tmp_path_factory.mktemp("env")
    layers = installed_layers(folder / "project", **WITH_TORCH)
    subprocess.run([layers["python"] / "bin/python3", "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (folder / "venv/lib/python3.12/site-packages/torch.pth").write_text(str(layers["torch"]))
    return folder / "venv/bin/python", layers["torch"] / "torch"


@pytest.mark.parametrize(
    ("call", "libraries", "cause"),
    [
        ("_ZN3c104cuda12device_countEv", ["-lc10_cuda"], None),
        ("_ZN3c104cuda12device_countEv", ["-ltorch"], None),  # through its dependencies
        ("_ZN3c104cuda12device_countEv", [], "library-not-linked"),  # loaded, and not in the global scope
        ("cudaDeviceSynchronize", [], None),  # torch loads the runtime globally
        ("PyLong_FromLong", [], None),
        ("_ZN3c104cuda9SetDeviceEi", ["-lc10_cuda"], "torch-version-skew"),
        ("cudaLibraryGetKernel", [], "cuda-runtime-too-old"),
        ("cuInit", [], "library-not-linked"),
    ],
)
def test_check_agrees_with_a_real_import_after_real_torch(torch_python, layers, tmp_path, call, libraries, cause):
    python, torch = torch_python
    (tmp_path / "a.c").write_text(f"void {call}(void); void use(void) {{ {call}(); }}")
    linking = ["-Wl,--no-as-needed", f"-L{torch}/lib", *libraries]
    subprocess.run(
        [layers["compiler"] / "tools/gcc", "-shared", "-fPIC", "a.c", *linking, "-o", "liba.so"],
        cwd=tmp_path,
        check=True,
    )

    loaded = subprocess.run(
        [python, "-c", "import torch, ctypes; ctypes.CDLL('./liba.so')"], cwd=tmp_path, capture_output=True
    )
    checked = knowngood("check", tmp_path / "liba.so", "--python", python, "--json", status=1 if cause else 0)
    assert (loaded.returncode != 0) == bool(cause)
    assert causes(json.loads(checked.stdout)) == ([cause] if cause else [])
