"""`check --env` and `explain --env`, in environments with the real torch 2.7.1."""

import json
import re
import subprocess
import sys

import pytest
from support import servers
from support.extensions import FROM_2_3_TO_2_7, FROM_2_8, UP_TO_2_2, Env, loading
from support.indexes import torch_wheel
from support.project import knowngood

from knowngood.environment.environment import Environment, find_interpreter
from knowngood.messages import Device


def test_a_healthy_environment_gets_no_finding_no_request_and_no_import(venv, extensions, check_env, server):
    more = {
        "fine/__init__.py": "raise SystemExit('imported')",
        "fine/_video.so": extensions.library(FROM_2_3_TO_2_7, "libnowhere.so.3"),
        "fine/_bridge.so": extensions.compile("void aoti_torch_get_dim(); void use() { aoti_torch_get_dim(); }"),
        "fine/kernels_cuda11.so": extensions.library(FROM_2_3_TO_2_7, "libcudart.so.11.0"),
        "fine/kernels_cuda12.so": extensions.library(FROM_2_3_TO_2_7, "libcudart.so.12"),
    }
    answer = check_env(venv.add(extensions.wheel("fine", "1", FROM_2_3_TO_2_7, more=more)), status=0)
    assert (loading(answer), answer["findings"], answer["plan"]) == ({"torch": True, "fine": True}, [], None)
    assert server.requests == []


def test_nvidias_libraries_count_as_found_for_a_package_that_asks_cuda_pathfinder(venv, extensions, check_env):
    library = extensions.library(FROM_2_3_TO_2_7, "libcutensor.so.2")
    tensor = {"nvidia/cutensor/lib/libcutensor.so.2": extensions.compile("", "-Wl,-soname,libcutensor.so.2")}
    venv.add(servers.wheel("nvidia_cutensor", "2", tensor), servers.wheel("cuda_pathfinder", "1"))
    for name, requires in {"asks": ["cuda-pathfinder"], "does_not": []}.items():
        venv.add(extensions.wheel(name, "1", FROM_2_3_TO_2_7, requires, {f"{name}/_C.so": library}))
    assert loading(check_env(venv)).items() >= {"asks": True, "does-not": False}.items()


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_the_printed_command_mends_it(torch_layers, tmp_path, extensions, check_env, server, own_index, installer):
    symbols = {"1": UP_TO_2_2, "2": FROM_2_3_TO_2_7, "3": FROM_2_8}
    wheels = {version: extensions.wheel("fast", version, symbol) for version, symbol in symbols.items()}
    server.serve_project("/simple", "fast", dict(wheels.values()))
    venv = Env(torch_layers, tmp_path / "an env", with_pip=installer == "pip").add(wheels["3"])
    answer = check_env(venv)

    (finding,) = answer["findings"]
    assert (finding["cause"], finding["package"], finding["file"]) == ("torch-version-skew", "fast", "fast/_C.so")
    assert (answer["plan"]["install"], finding["fix"]) == (["fast==2"], answer["plan"]["command"])
    assert ("-m pip" in finding["fix"]) == (installer == "pip")
    error = f"OSError: {venv.site}/fast/_C.so: undefined symbol: {FROM_2_8}"
    assert finding["fix"] in knowngood("explain", "--env", venv.python, stdin=error, env=own_index).stdout
    venv.run(answer["plan"]["command"], own_index)
    assert venv.imports("fast")


def test_one_torch_is_a_smaller_change_than_two_packages(venv, extensions, check_env, server):
    for name in ("first", "second"):
        newer, older = extensions.wheel(name, "2", FROM_2_8), extensions.wheel(name, "1", FROM_2_3_TO_2_7)
        server.serve_project("/simple", name, dict([newer, older]))
        venv.add(newer)
    assert check_env(venv)["plan"]["install"] == ["torch==2.8.0"]


def test_two_packages_that_no_torch_suits_are_named(venv, extensions, check_env, server):
    for wheel in (extensions.wheel("old", "1", UP_TO_2_2), extensions.wheel("new", "1", FROM_2_8)):
        server.serve_project("/simple", wheel[0].partition("-")[0], dict([wheel]))
        venv.add(wheel)
    answer = check_env(venv)
    assert (answer["plan"], sorted(answer["conflicts"][0]["packages"])) == (None, ["new", "old"])
    assert all("--no-build-isolation" in finding["fix"] for finding in answer["findings"])


def test_a_dependency_with_only_an_sdist_is_named_and_stops_no_plan(venv, extensions, check_env, server):
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "1", FROM_2_3_TO_2_7, ["helper"])]))
    server.serve_project("/simple", "helper", {"helper-1.0.tar.gz": b""})
    plan = check_env(venv.add(extensions.wheel("fast", "2", FROM_2_8)))["plan"]
    assert (plan["install"], plan["from_source"]) == (["fast==1"], ["helper"])


def test_a_wheel_from_elsewhere_comes_in_by_its_address(venv, extensions, check_env, own_index, tmp_path):
    name, content = extensions.wheel("fast", "1+cu12torch2.7", FROM_2_3_TO_2_7)
    (tmp_path / name).write_bytes(content)
    venv.add(extensions.wheel("fast", "1", UP_TO_2_2))
    venv.run(check_env(venv, "--find-links", tmp_path)["plan"]["command"], own_index)
    assert venv.imports("fast")


def test_a_proof_changes_nothing_and_fails_for_what_no_symbol_shows(venv, extensions, server, own_index):
    raising = extensions.wheel("fast", "1", FROM_2_3_TO_2_7, more={"fast/__init__.py": "raise ValueError('no')"})
    server.serve_project("/simple", "fast", dict([raising]))
    server.serve_project("/simple", "torch", dict([torch_wheel("2.7.1")]))
    venv.add(extensions.wheel("fast", "2", FROM_2_8), extensions.wheel("fine", "1", FROM_2_3_TO_2_7))
    shared_cache = {name: value for name, value in own_index.items() if name != "KNOWNGOOD_CACHE"}
    done = knowngood("check", "--env", venv.folder, "--prove", "--json", env=shared_cache, status=1)

    proof = json.loads(done.stdout)["proof"]
    assert (proof["imported"], proof["failed"]) == (["torch", "fine"], {"fast": "ValueError: no"})
    assert [path.name for path in venv.site.glob("fast-*")] == ["fast-2.dist-info"]


def test_a_shadowing_folder_and_a_clashing_wheel_are_named(venv, extensions, check_env, tmp_path):
    (tmp_path / "libcudnn_ops.so.9").write_bytes(extensions.compile(""))
    (finding,) = check_env(venv, status=0, LD_LIBRARY_PATH=f"{tmp_path}:/opt")["findings"]
    assert (finding["cause"], finding["fix"].split()[-1]) == ("cuda-library-skew", "LD_LIBRARY_PATH=/opt")

    # The layer's library must stay, so its record is made to tell of another one.
    ours, theirs = next(venv.site.glob("nvidia_nccl_cu12-*")), venv.site / "nvidia_nccl_cu11-2.14.3.dist-info"
    record = (ours / "RECORD").read_text()
    theirs.mkdir()
    (theirs / "RECORD").write_text(record)
    (ours / "RECORD").write_text(re.sub(r"(libnccl\.so\.2,.*,)\d+", r"\g<1>1", record))
    (finding,) = Environment(find_interpreter(str(venv.folder)), None, []).torch.findings
    assert "nvidia-nccl-cu11 and nvidia-nccl-cu12 clash" in finding.message


@pytest.mark.parametrize(
    ("capability", "cuda", "causes"),
    [("9.0", "12.2", []), ("9.0", "11.8", ["driver-too-old"]), ("3.7", "12.8", ["no-kernel-image"])],
)
def test_a_driver_or_gpu_that_torch_does_not_suit(venv, capability, cuda, causes):
    environment = Environment(find_interpreter(str(venv.folder)), Device("a GPU", capability, "520.61", cuda), [])
    assert [finding.cause for finding in environment.torch.findings] == causes


def test_a_symbol_that_no_relocation_names_is_not_missing(venv, extensions):
    unused = extensions.compile('__asm__(".globl never_called");', name="unused.so")
    assert b"never_called" in unused
    venv.add(extensions.wheel("fine", "1", FROM_2_3_TO_2_7, more={"fine/unused.so": unused}))
    knowngood("check", venv.folder)


def test_a_folder_that_is_named_like_a_program_is_the_environment(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    answer = json.loads(knowngood("check", "--env", "env", "--json", cwd=tmp_path).stdout)
    assert answer["python"] == str(tmp_path / "env/bin/python")


def test_a_name_that_is_no_python_is_refused(tmp_path):
    assert "there is no Python at" in knowngood("check", "--env", tmp_path, status=2).stderr
