"""aarch64 binaries, judged from x86-64. The truth is what the real aarch64 torch does with them under qemu."""

import json
import shutil
import subprocess

import pytest
from support.arm import QEMU, ArmMachine, published_wheel
from support.project import installed_layers, knowngood
from support.skipping import skip_unless_ci

ARM = ("--platform", "linux-aarch64")
KERNEL = """
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
void launch(float* x, cudaStream_t stream) { twice<<<1, 1, 0, stream>>>(x); }
"""
BINDING = """
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>
void LAUNCH(float*, cudaStream_t);
at::Tensor twice(at::Tensor x) {
  if (x.is_cpu()) return x.mul(2);
  LAUNCH(x.data_ptr<float>(), c10::cuda::getCurrentCUDAStream());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return x;
}
TORCH_LIBRARY(demo, m) { m.def("twice", twice); }
"""


def check(path, *arguments, status):
    return json.loads(knowngood("check", path, "--json", *arguments, status=status).stdout)


def causes(answer):
    return {finding["cause"] for finding in answer["findings"]}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    if not shutil.which(QEMU):
        skip_unless_ci(f"this test needs {QEMU}")
    folder = tmp_path_factory.mktemp("arm")
    yield ArmMachine(folder, "2.11.0")
    shutil.rmtree(folder)


def build(machine, folder):
    """One library that is right, and one that calls a function by another name than it has."""
    toolkit = installed_layers(folder / "layers", cuda="13.0", compiler="gcc-12")["cuda"]
    (folder / "k.cu").write_text(KERNEL)
    (folder / "binding.cpp").write_text(BINDING.replace("LAUNCH(", "launch("))
    (folder / "wrong.cpp").write_text("void launch_v2(float*); void use() { launch_v2(nullptr); }")
    headers = [f"-I{toolkit}/include", f"-I{toolkit}/include/cccl", f"-I{machine.site}/torch/include"]
    nvcc = [toolkit / "bin/nvcc", "-ccbin", machine.compiler, "-arch=sm_90", "-Xcompiler=-fPIC", *headers]
    libraries = [f"-L{machine.site}/torch/lib", "-lc10", "-lc10_cuda", "-ltorch_cpu"]
    libraries.append(machine.site / "nvidia/cu13/lib/libcudart.so.13")
    for argv in (
        [*nvcc, "--target-directory=x86_64-linux", "-c", "k.cu"],
        [machine.compiler, "-fPIC", "-c", "binding.cpp", "wrong.cpp", *headers],
        [machine.compiler, "-shared", "k.o", "binding.o", *libraries, "-o", "right.so"],
        [machine.compiler, "-shared", "k.o", "wrong.o", *libraries, "-o", "wrong.so"],
    ):
        subprocess.run(argv, cwd=folder, check=True)
    return folder / "right.so", folder / "wrong.so"


def test_check_agrees_with_the_real_import(machine, tmp_path):
    right, wrong = build(machine, tmp_path)
    vision = published_wheel("torchvision", "0.26.0", tmp_path)
    older_vision = published_wheel("torchvision", "0.20.1", tmp_path)
    audio = published_wheel("torchaudio", "2.11.0", tmp_path)  # it uses dlopen, and is not linked to libdl
    shutil.unpack_archive(vision, machine.site, "zip")
    shutil.unpack_archive(audio, machine.site, "zip")
    shutil.unpack_archive(older_vision, tmp_path / "older", "zip")
    done = machine.run(f"""
import ctypes, platform, torch
torch.ops.load_library({str(right)!r})
torch.ops.load_library({str(machine.site / "torchvision/_C.so")!r})
torch.ops.load_library({str(machine.site / "torchaudio/lib/libtorchaudio.abi3.so")!r})
print(platform.machine(), torch.__version__, torch.ops.demo.twice(torch.ones(1)).item())
for path in ({str(wrong)!r}, {str(tmp_path / "older/torchvision/_C.so")!r}):
    try:
        ctypes.CDLL(path)
    except OSError as error:
        print(str(error).rpartition(" ")[2])
""")
    first, *undefined = done.stdout.splitlines() or pytest.fail(done.stderr)
    assert first == "aarch64 2.11.0+cu130 2.0"

    for fitting in (right, vision, audio):
        answer = check(fitting, "--torch", "2.11", status=0)
        assert (answer["platform"], "sm_90" in answer["archs"]) == ("linux-aarch64", True)
    for failing, symbol in zip((wrong, older_vision), undefined, strict=True):
        assert symbol in [finding["symbol"] for finding in check(failing, "--torch", "2.11", status=1)["findings"]]
    assert causes(check(right, "--torch", "2.9.1+cu130", status=1)) == {"torch-version-skew"}


def test_an_older_torch_from_the_default_index_has_no_cuda(tmp_path):
    vision = published_wheel("torchvision", "0.26.0", tmp_path)
    answer = check(vision, "--torch", "2.10", status=1)
    assert "torch-cpu-build" in causes(answer)
    assert "PyPI's torch 2.10 for aarch64 has no CUDA" in answer["notes"][0]
    assert check(published_wheel("torchvision", "0.25.0", tmp_path), "--torch", "2.10", status=0)["findings"] == []

    renamed = shutil.copy(vision, tmp_path / "download.whl")
    assert check(renamed, status=0)["platform"] == "linux-aarch64"
    assert "not x86_64" in knowngood("check", vision, "--platform", "linux-x86_64", status=2).stderr
    assert "--torch" in knowngood("check", vision, "--python", "python3", status=2).stderr


def test_lookup_reads_the_arm_wheels_and_takes_no_result_of_x86_64():
    def look_up(*arguments, status=0):
        return json.loads(knowngood("lookup", "--json", *arguments, status=status).stdout)

    (match,) = look_up("torchvision<0.27", "--torch", "2.11", "--gpu", "GB10")["matches"]
    assert (match["version"], match["verdict"], "aarch64" in match["file"]) == ("0.26.0", "links", True)
    assert ("sm_80" in match["archs"], "sm_75" in match["archs"], match["notes"]) == (True, False, [])  # nvJPEG has it
    (without_cuda,) = look_up("torchvision==0.24.1", "--torch", "2.9.1", "--gpu", "GH200", status=1)["failing"]
    assert "it has no CUDA" in without_cuda["rule_detail"]
    assert look_up("torchsort", "--torch", "2.7")["matches"]
    assert not look_up("torchsort", "--torch", "2.7", "--require", "loads", *ARM, status=1)["matches"]
