"""`build.lean` with the real torch: the same extension from less text, and no trace of a lean attempt that failed."""

from support.project import WITH_TORCH

from knowngood.binary.elf import read_elf
from knowngood.binary.fatbin import cubin_sections, linked_images

SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
flags = {flags!r}
modules = [CUDAExtension("ops._C", {sources!r}, extra_compile_args=flags)]
setup(name="ops", version="1", packages=["ops"], ext_modules=modules, cmdclass={{"build_ext": BuildExtension}})
"""
# No line names a type caster, and most don't name the type that needs one.
BINDINGS = """
#include <torch/extension.h>
struct Square : torch::autograd::Function<Square> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, at::Tensor x) {
    context->save_for_backward({x});
    return x * x;
  }
  static auto backward(torch::autograd::AutogradContext* context, torch::autograd::variable_list grads) {
    return torch::autograd::variable_list{2 * context->get_saved_variables()[0] * grads[0]};
  }
};
TORCH_LIBRARY(lean, m) { m.def("square", [](at::Tensor x) { return Square::apply(x); }); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("facts", [](torch::Tensor x) {
    return std::make_tuple(x.device(), x.scalar_type(), x.sizes(), x.unbind(), x.sym_numel(), x.max().item());
  });
  m.def("containers", [](std::map<std::string, std::set<int>> map, std::optional<std::list<int>> list) {
    return std::make_pair(map, list);
  });
  m.def("text", [](torch::Tensor x) { return c10::str(x.sizes(), x.dtype(), x.index({0}).item()); });
}
"""
CALLS = """
import torch
from . import _C
x = torch.tensor([2.0, 3.0], requires_grad=True)
assert _C.facts(x.detach()) == (torch.device("cpu"), torch.float32, (2,), [2.0, 3.0], 2, 3.0)
assert _C.containers({"a": {1}}, None) == ({"a": {1}}, None)
assert _C.text(x) == "[2]float2"
torch.ops.lean.square(x).sum().backward()
assert x.grad.tolist() == [4.0, 6.0]
"""
KERNELS = """
#include <c10/util/Half.h>
#include <c10/util/complex.h>
template <class T> __global__ void scale(T* values, T factor) { values[0] = values[threadIdx.x] * factor + 1; }
template __global__ void scale(c10::Half*, c10::Half);
__global__ void root(c10::complex<float>* values) { values[0] = std::sqrt(values[0]) / std::abs(values[1]); }
"""
MODULE = """
#include <Python.h>
#include <c10/util/Half.h>
static PyModuleDef def = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&def); }
"""
# Stands before the compiler proper, and fails it for a lean text.
REFUSE = """
case "$*" in *-fpreprocessed*) echo "error: injected" >&2; exit 1;; esac
exec "$@"
"""
MANY_GPUS = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (75, 80, 90)]


def extension(project, files, lean=True, **flags):
    sources = [name for name in files if name.endswith((".cpp", ".cu"))]
    setup = SETUP.format(sources=sources, flags={"cxx": [], "nvcc": []} | flags)
    project.write({"setup.py": setup, "ops/__init__.py": "", **files})
    return project.configure(matrix={**WITH_TORCH, "arch": "8.6"}, build={"lean": lean})


def machine_code(library):
    code = {}
    for target, image in linked_images(read_elf(library)):
        for section in cubin_sections(image):
            if section.name.startswith(b".text."):
                code[str(target), section.name] = section.content
    return code


def test_bindings_operators_and_autograd_work_from_a_lean_text(project):
    files = {"bind.cpp": BINDINGS, "k.cu": "__global__ void nothing() {}", "ops/__init__.py": CALLS}
    cell = extension(project, files, cxx=["-O0"]).run_one()
    assert (cell["verdict"], cell["lean"], cell["notes"]) == ("loads", True, [])


def test_a_lean_build_has_the_plain_ones_machine_code_for_the_gpu_and_no_more_and_is_marked(project):
    files, flags = (
        {"module.cpp": MODULE, "k.cu": KERNELS},
        {"cxx": ["-g"], "nvcc": [*MANY_GPUS, "-Xcompiler", "-g", "-g"]},
    )
    plain = extension(project, files, lean=False, **flags).run_one()
    plain_code = machine_code(project.artifact(plain))
    assert (plain["lean"], plain["workarounds"], len(plain_code)) == (False, [], 6)
    assert b"Half" in read_elf(project.artifact(plain)).section_named(".debug_str")

    lean = extension(project, files, **flags).run_one()
    assert machine_code(project.artifact(lean)) == {key: code for key, code in plain_code.items() if key[0] == "sm_80"}
    assert b"Half" not in read_elf(project.artifact(lean)).section_named(".debug_str")
    assert (lean["verdict"], lean["notes"]) == ("loads", [])
    assert "lean build" in project.command("lookup").stdout

    again = extension(project, files, lean=False, **flags).run_one()
    assert machine_code(project.artifact(again)) == plain_code


def test_a_file_whose_lean_text_fails_is_compiled_as_published_and_not_tried_again(project):
    files = {"module.cpp": MODULE, "k.cu": KERNELS, "refuse.sh": REFUSE}
    extension(project, files, cxx=["-wrapper", "sh,/work/src/refuse.sh"])
    cell = project.run_one("--engine", "sandbox")
    assert cell["verdict"] == "loads"
    assert cell["notes"] == ["compiled with all of torch's headers, which takes longer: module.cpp"]
    assert "injected" not in project.stored(cell, "build.log").read_text()

    cell = project.edit("module.cpp", "static", "int edited;\nstatic").run_one("--engine", "sandbox")
    assert (cell["verdict"], cell["notes"]) == ("loads", [])


def test_an_error_of_the_projects_own_is_shown_once(project):
    cell = extension(project, {"module.cpp": MODULE + "int broken = undeclared;", "k.cu": KERNELS}).run_one(status=1)
    assert cell["verdict"] == "build-failed"
    assert project.stored(cell, "build.log").read_text().count("was not declared") == 1
