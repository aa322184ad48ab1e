"""`check --env` holds each extension against what it requires, and its plan breaks no other package."""

import json
import subprocess

import pytest
import uv
from support import servers
from support.extensions import FROM_2_3_TO_2_7, FROM_2_8, Env, loading, reasons
from support.indexes import torch_wheel
from support.project import knowngood

FITS, MISFITS = FROM_2_3_TO_2_7, FROM_2_8


def serve_releases(server, name, *versions):
    wheels = {version: servers.wheel(name, version) for version in versions}
    server.serve_project("/simple", name, dict(wheels.values()))
    return wheels


def passes_uvs_check(venv):
    return subprocess.run([uv.find_uv_bin(), "pip", "check", "--python", venv.python]).returncode == 0


def test_unmet_requirements_are_named_at_any_depth_and_the_plan_meets_them(
    venv, extensions, check_env, server, own_index
):
    venv.add(serve_releases(server, "bindings", "12", "13")["13"], serve_releases(server, "base", "1", "2")["2"])
    serve_releases(server, "absent", "1")
    venv.add(servers.wheel("middle", "1", requires=["base<2"]))
    requires = {
        "skewed": ["bindings<13"],
        "lacking": ["absent"],
        "indirect": ["middle"],
        "fine": ["torch>=2", "other; sys_platform == 'win32'", "other; extra == 'dev'"],
    }
    venv.add(*(extensions.wheel(name, "1", FITS, wanted) for name, wanted in requires.items()))
    answer = check_env(venv)

    assert not passes_uvs_check(venv)
    assert [reasons(answer)[name] for name in requires] == [
        "it requires bindings<13, and 13 is installed",
        "it requires absent, and that is not installed",
        "it needs middle, which requires base<2, and 2 is installed",
        "",
    ]
    venv.run(answer["plan"]["command"], own_index)
    assert passes_uvs_check(venv)
    assert all(loading(check_env(venv, status=0)).values())


def test_a_package_that_no_extension_needs_is_not_judged(venv, extensions, check_env):
    venv.add(extensions.wheel("fast", "1", FITS), servers.wheel("plots", "1", requires=["absent"]))
    assert check_env(venv, status=0)["findings"] == []


@pytest.mark.parametrize("with_pip", [False, True])
def test_the_plan_keeps_to_what_a_bystander_requires(
    torch_layers, tmp_path, extensions, check_env, server, own_index, with_pip
):
    venv = Env(torch_layers, tmp_path / "env", with_pip)
    venv.add(serve_releases(server, "helper", "1", "2", "3")["1"], servers.wheel("plots", "1", requires=["helper<3"]))
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "1", FITS, ["helper>=2"])]))
    plan = check_env(venv.add(extensions.wheel("fast", "2", MISFITS)))["plan"]

    assert plan["versions"] == {"fast": "1", "helper": "2"}
    venv.run(plan["command"], own_index)
    assert passes_uvs_check(venv)


def test_requirements_that_exclude_each_other_give_a_conflict_and_no_plan(venv, extensions, check_env, server):
    venv.add(serve_releases(server, "helper", "1", "2")["2"], servers.wheel("plots", "1", requires=["helper>=2"]))
    answer = check_env(venv.add(extensions.wheel("fast", "1", FITS, ["helper<2"])))
    assert (answer["plan"], answer["conflicts"][0]["packages"]) == (None, ["fast", "helper"])


def test_a_requirement_with_an_address_is_not_looked_for_on_the_index(venv, extensions, check_env, server):
    serve_releases(server, "helper", "1")
    answer = check_env(venv.add(extensions.wheel("fast", "1", FITS, [f"helper @ git+{server.url}/helper"])))
    assert (answer["plan"], answer["findings"][0]["fix"]) == (None, "install helper from its own source")
    assert "/simple/helper/" not in dict(server.requests)


def test_a_release_that_is_known_to_be_for_another_torch_is_passed_over(extensions, server, own_index):
    server.serve_project("/simple", "torchcodec", dict(extensions.wheel("torchcodec", v, FITS) for v in ("0.5", "0.7")))
    answer = json.loads(
        knowngood("lookup", "torchcodec", "--wheels", "--torch", "2.7.1", "--json", env=own_index).stdout
    )
    assert [match["version"] for match in answer["matches"]] == ["0.5"]


def test_for_a_package_that_torch_pins_only_that_release_is_read(extensions, server, own_index):
    server.serve_project("/simple", "torch", dict([torch_wheel("2.7.1", requires=["triton==3.3.1"])]))
    plain = {"triton/_C.so": extensions.compile("")}
    wheels = (extensions.wheel("triton", version, FITS, more=plain) for version in ("3.2.0", "3.3.1", "3.4.0"))
    server.serve_project("/simple", "triton", dict(wheels))
    answer = json.loads(knowngood("lookup", "triton", "--torch", "2.7.1", "--json", env=own_index).stdout)

    assert [match["version"] for match in answer["matches"]] == ["3.3.1"]
    assert {path.split("-")[1] for path, _ in server.requests if path.startswith("/files/triton")} == {"3.3.1"}
