"""Advice that is no wheel: for a library of the system, and for conda-forge's toolkit."""

import json
import os
import subprocess

from support import installing
from support.extensions import FROM_2_3_TO_2_7
from support.project import knowngood

from knowngood.fetch import conda
from knowngood.resolve.routes import install_toolkit
from knowngood.versions import CudaVersion


def test_each_command_names_the_systems_package_for_a_library_that_no_wheel_brings(
    venv, extensions, check_env, own_index
):
    library = extensions.library(FROM_2_3_TO_2_7, "libavutil.so.3")
    venv.add(extensions.wheel("video", "1", FROM_2_3_TO_2_7, more={"video/_C.so": library}))
    checked = knowngood("check", venv.site / "video", "--json", env=own_index, status=1)
    for answer in (check_env(venv), json.loads(checked.stdout)):
        assert "sudo apt-get install ffmpeg" in answer["findings"][0]["fix"]


def test_one_fix_brings_every_library_that_a_package_lacks(venv, extensions, server, check_env, own_index):
    library = extensions.library(FROM_2_3_TO_2_7, "libavcodec.so.3", "libavutil.so.3", "libnowhere.so.1")
    wheel = extensions.wheel("video", "1", FROM_2_3_TO_2_7, more={"video/_C.so": library})
    server.serve_project("/simple", "video", dict([wheel]))
    refused = knowngood("install", "video", "--env", venv.folder, "--engine", "host", env=own_index, status=1)
    for said in (refused.stdout, check_env(venv.add(wheel))["findings"][0]["fix"]):
        assert said.count("sudo apt-get install ffmpeg") == said.count("-name 'libnowhere.so.1*'") == 1


def test_install_names_a_library_that_only_the_first_use_needs(venv, extensions, server, own_index):
    def needing(*sonames):
        return extensions.library(FROM_2_3_TO_2_7, *sonames)

    variants = {
        "video": {"video/core4.so": needing("libavutil.so.2"), "video/core5.so": needing("libavutil.so.3")},
        "served": {"served/core4.so": needing(), "served/core5.so": needing("libavutil.so.3")},
    }
    variants["served"]["served/libops_rocm72.so"] = needing("libhipblas.so.3")
    for name, more in variants.items():
        server.serve_project("/simple", name, dict([extensions.wheel(name, "1", FROM_2_3_TO_2_7, more=more)]))
    (note,) = installing.install(venv.folder, "video", "served", "--engine", "host", variables=own_index)["notes"]
    assert "parts of video will not load, since this machine lacks libavutil.so.3. " in note
    assert "sudo apt-get install ffmpeg" in note
    assert venv.importable("video", "served") == ["video", "served"]


def test_after_the_command_for_condas_toolkit_a_file_builds_with_the_paths_that_torch_passes(tmp_path):
    # The parts of cuda-toolkit that hold the runtime and its headers. The whole of it is 2 GB.
    parts = conda.solve(["cuda-cudart-dev", "cuda-crt-dev_linux-64", "cuda-version=12.6"])
    conda.install(parts, tmp_path / "env")
    (tmp_path / "main.cpp").write_text("#include <cuda_runtime.h>\nint main() { return cudaDeviceSynchronize(); }\n")
    build = 'g++ main.cpp -I"$CUDA_HOME/include" -L"$CUDA_HOME/lib" -lcudart'

    def status_of(script):
        env = os.environ | {"CONDA_PREFIX": str(tmp_path / "env")}
        return subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, capture_output=True).returncode

    variables = install_toolkit(CudaVersion(12, 6)).partition(" && ")[2]
    assert status_of(f"{variables} && {build}") == 0
    assert status_of(f"{variables} && unset CPATH && {build}") != 0
