"""The plan for a broken environment: whose package it installs, from where, and that every command gives the same."""

import base64
import json
import os

import pytest
from support import servers
from support.extensions import FROM_2_3_TO_2_7, FROM_2_8, TAG, UP_TO_2_2, Env, write_files
from support.indexes import torch_wheel
from support.project import knowngood

from knowngood.environment.checkup import check_environment
from knowngood.environment.environment import Environment, find_interpreter
from knowngood.messages import Device
from knowngood.progress import Progress
from knowngood.results.atlas import Atlas

FITS, MISFITS = FROM_2_3_TO_2_7, FROM_2_8
NO_TORCH_HAS = "_ZN3c107nowhereEv"
PASSWORD = "Zq7xW2pLm9Kd"


def came_from(venv, info, **direct_url):
    write_files(venv.site, {f"{info}.dist-info/direct_url.json": json.dumps(direct_url)})


def fixes_of_each_command(venv, name, variables):
    on_path = variables | {"PATH": f"{venv.folder}/bin:{os.environ['PATH']}"}
    error = f"OSError: {venv.site}/{name}/_C.so: undefined symbol: {UP_TO_2_2}"

    def answer(*arguments, **options):
        return json.loads(knowngood(*arguments, "--json", env=on_path, status=None, **options).stdout)

    return {
        "check --env": answer("check", "--env")["findings"][0]["fix"],
        "check": answer("check", venv.site / name)["findings"][0]["fix"],
        "explain": answer("explain", "--env", stdin=error)["findings"][0]["fix"],
        "lookup": answer("lookup", name, "--here")["install"][-1],
    }


@pytest.mark.parametrize("name", ["fast", "torchsort"])
def test_every_command_gives_the_same_plan(venv, extensions, server, own_index, name):
    if name == "fast":
        server.serve_project("/simple", name, dict([extensions.wheel(name, "0.1.9", FITS)]))
    else:  # of the atlas, with no wheel
        server.serve_project("/simple", name, {f"{name}-0.1.10.tar.gz": b""})
    venv.add(extensions.wheel(name, "0.1.10", UP_TO_2_2))
    fixes = fixes_of_each_command(venv, name, own_index)

    command = fixes.pop("lookup")
    assert ("fast==0.1.9" if name == "fast" else "--no-binary torchsort") in command
    assert ("torchsort==0.1.10" in command) == (name == "torchsort")
    assert {asker: command in map(str.strip, fix.splitlines()) for asker, fix in fixes.items()} == dict.fromkeys(
        fixes, True
    )


def test_a_new_package_comes_in_unless_it_would_break_a_bystander(venv, extensions, server, own_index):
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "1", FITS, ["helper"])]))
    server.serve_project("/simple", "helper", dict(servers.wheel("helper", version) for version in "12"))
    server.serve_project("/simple", "plots", dict([servers.wheel("plots", "1")]))
    venv.add(servers.wheel("plots", "1"), servers.wheel("tables", "1", requires=["plots<2"]))
    variables = own_index | {"PATH": f"{venv.folder}/bin:{os.environ['PATH']}"}
    venv.run(
        " && ".join(json.loads(knowngood("lookup", "fast", "--here", "--json", env=variables).stdout)["install"]),
        own_index,
    )
    assert venv.imports("fast", "helper")

    server.serve_project("/simple", "greedy", dict([extensions.wheel("greedy", "1", FITS, ["plots>=2"])]))
    server.serve_project("/simple", "plots", dict(servers.wheel("plots", version) for version in "12"))
    answer = json.loads(knowngood("lookup", "greedy", "--here", "--json", env=variables).stdout)
    assert (answer["install"], "can't be installed here" in answer["notes"][0]) == ([], True)


@pytest.mark.parametrize(("torch", "advice"), [("2.16.0", "knowngood patch nerfacc==0.5.3"), ("2.14.0", "either side")])
def test_a_rebuild_that_the_atlas_knows_to_fail_gives_way_to_its_port(extensions, tmp_path, torch, advice):
    name, content = extensions.wheel("nerfacc", "0.5.3", UP_TO_2_2)
    (tmp_path / name).write_bytes(content)
    answer = json.loads(knowngood("check", tmp_path / name, "--torch", torch, "--json", status=1).stdout)
    assert advice in answer["findings"][0]["fix"]
    assert "--no-binary nerfacc" not in answer["findings"][0]["fix"]


@pytest.mark.parametrize("kind", ["folder", "file", "repository", "no record"])
def test_the_default_index_is_not_asked_for_what_came_from_elsewhere(
    venv, extensions, check_env, server, tmp_path, kind
):
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "9", FITS)]))
    venv.add(extensions.wheel("fast", "1", NO_TORCH_HAS))
    folder = write_files(tmp_path / "source", {"setup.py": ""})
    if kind == "folder":
        came_from(venv, "fast-1", url=folder.as_uri(), dir_info={})
    elif kind == "file":
        came_from(venv, "fast-1", url=f"{server.url}/fast-1-{TAG}.whl", archive_info={})
    elif kind == "repository":
        came_from(venv, "fast-1", url=f"{server.url}/fast", vcs_info={"vcs": "git", "commit_id": "abc123"})
    else:
        (venv.site / "fast-1.dist-info").rename(venv.site / "fast-1.egg-info")
        (venv.site / "fast-1.egg-info/METADATA").rename(venv.site / "fast-1.egg-info/PKG-INFO")
    answer = check_env(venv)

    assert (answer["plan"], "/simple/fast/" in dict(server.requests)) == (None, False)
    source = {"folder": str(folder), "repository": f"git+{server.url}/fast@abc123"}.get(kind, " path/to/its/source")
    assert answer["findings"][0]["fix"].endswith(source)
    built = [(change["origin"], change["method"], change["version"]) for change in answer["changes"]]
    assert built == ([(kind, "build", "1")] if kind in ("folder", "repository") else [])
    # Nor does the fix name it where no index answers.
    assert check_env(venv, UV_DEFAULT_INDEX="http://127.0.0.1:1/")["findings"][0]["fix"].endswith(source)


@pytest.mark.parametrize(("author", "install"), [("us", ["fast==9"]), ("a stranger", None)])
def test_a_namesake_on_the_default_index_is_told_by_its_publisher(venv, extensions, check_env, server, author, install):
    server.serve_project(
        "/simple", "fast", dict([servers.wheel("fast", "9", extensions.files("fast", FITS), TAG, author=author)])
    )
    plan = check_env(venv.add(servers.wheel("fast", "1", extensions.files("fast", NO_TORCH_HAS), TAG, author="us")))[
        "plan"
    ]
    assert (plan and plan["install"]) == install


@pytest.mark.parametrize("with_pip", [False, True])
@pytest.mark.parametrize("place", ["PIP_EXTRA_INDEX_URL", "UV_INDEX", "pip.conf", "uv.toml", "PIP_FIND_LINKS"])
def test_a_private_package_keeps_its_index_and_its_login(
    torch_layers, tmp_path, extensions, server, private, own_index, place, with_pip
):
    private.login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    wheels = {"fast": extensions.wheel("fast", "1.1", FITS, ["helper"]), "helper": servers.wheel("helper", "1")}
    for name, wheel in wheels.items():
        private.serve_project("/simple", name, dict([wheel]))
    private.serve_project("/simple", "all", dict(wheels.values()))
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "9", FITS)]))
    venv = Env(torch_layers, tmp_path / "env", with_pip).add(extensions.wheel("fast", "1", MISFITS))

    address = f"http://me:{PASSWORD}@{private.address}/simple/"
    variables = {name: value for name, value in own_index.items() if value}
    if place == "pip.conf":
        write_files(venv.folder, {"pip.conf": f"[global]\nextra-index-url = {address}\n"})
    elif place == "uv.toml":
        write_files(tmp_path, {"uv.toml": f'[[index]]\nurl = "{address}"\n'})
    else:
        variables[place] = f"{address}all/" if place == "PIP_FIND_LINKS" else address
    done = knowngood("check", "--env", venv.folder, "--json", env=variables, cwd=tmp_path, status=1)
    assert PASSWORD not in done.stdout + done.stderr

    venv.run(f"cd {tmp_path} && {json.loads(done.stdout)['plan']['command']}", variables)
    assert sorted(path.name for path in venv.site.glob("[fh][ae][sl]*.dist-info")) == [
        "fast-1.1.dist-info",
        "helper-1.dist-info",
    ]


def test_an_index_that_refuses_gives_no_plan(venv, extensions, check_env, server):
    server.forbids_what_it_lacks.add("/private/")
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "9", FITS)]))
    answer = check_env(venv.add(extensions.wheel("fast", "1", MISFITS)), "--extra-index-url", f"{server.url}/private/")
    assert (answer["plan"], "403" in answer["notes"][0]) == (None, True)


@pytest.mark.parametrize("with_pip", [False, True])
@pytest.mark.parametrize("setting", ["PIP_CONSTRAINT", "UV_CONSTRAINT"])
def test_the_plan_keeps_to_the_users_constraints(
    torch_layers, tmp_path, extensions, server, check_env, own_index, setting, with_pip
):
    server.serve_project("/simple", "fast", dict(extensions.wheel("fast", version, FITS) for version in "12"))
    venv = Env(torch_layers, tmp_path / "env", with_pip).add(extensions.wheel("fast", "0.5", NO_TORCH_HAS))
    write_files(tmp_path, {"constraints.txt": "\ufeff# ours\r\nfast<2  # 2 is slow\r\n"})
    variables = {setting: str(tmp_path / "constraints.txt")}

    venv.run(check_env(venv, **variables)["plan"]["command"], own_index | variables)
    assert [info.name for info in venv.site.glob("fast-*")] == ["fast-1.dist-info"]


@pytest.mark.parametrize("with_pip", [False, True])
def test_with_no_index_only_the_links_count(torch_layers, tmp_path, extensions, server, check_env, own_index, with_pip):
    server.serve_project("/simple", "fast", dict([extensions.wheel("fast", "9", FITS)]))
    links = write_files(tmp_path / "links", dict([extensions.wheel("fast", "2", FITS)]))
    venv = Env(torch_layers, tmp_path / "env", with_pip).add(extensions.wheel("fast", "1", NO_TORCH_HAS))
    variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(links)}

    venv.run(check_env(venv, **variables)["plan"]["command"], own_index | variables)
    assert ([info.name for info in venv.site.glob("fast-*")], server.requests) == (["fast-2.dist-info"], [])


@pytest.mark.parametrize("with_pip", [False, True])
def test_a_wheel_whose_address_holds_a_token_is_installed_without_showing_or_caching_it(
    torch_layers, tmp_path, extensions, server, private, own_index, with_pip
):
    name, content = extensions.wheel("fast", "2", FITS, more={"fast/ours.py": ""})
    private.serve(f"/{PASSWORD}/files/{name}", content)
    private.serve(f"/{PASSWORD}/simple/fast/", f'<a href="../../files/{name}">{name}</a>'.encode(), "text/html")
    namesake = servers.wheel("fast", "2", extensions.files("fast", FITS), TAG, author="a stranger")
    server.serve_project("/simple", "fast", dict([namesake]))
    venv = Env(torch_layers, tmp_path / "env", with_pip)
    venv.add(servers.wheel("fast", "1", extensions.files("fast", NO_TORCH_HAS), TAG, author="us"))
    variables = own_index | {"PIP_EXTRA_INDEX_URL": f"{private.url}/{PASSWORD}/simple"}

    done = knowngood("check", "--env", venv.folder, "--json", env=variables, status=1)
    cached = b"".join(path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file())
    assert PASSWORD not in done.stdout + done.stderr + cached.decode(errors="replace")
    venv.run(json.loads(done.stdout)["plan"]["command"], variables)
    assert (venv.site / "fast/ours.py").exists()


def test_the_default_indexs_wheel_is_reached_where_an_extra_index_has_only_older_ones(
    venv, extensions, server, private, check_env, own_index
):
    def release(version, symbol):
        return servers.wheel("fast", version, extensions.files("fast", symbol), TAG, author="us")

    private.serve_project("/simple", "fast", dict([release("1", NO_TORCH_HAS)]))
    server.serve_project("/simple", "fast", dict([release("2", FITS)]))
    variables = {"UV_INDEX": f"{private.url}/simple"}
    venv.run(check_env(venv.add(release("1", NO_TORCH_HAS)), **variables)["plan"]["command"], own_index | variables)
    assert venv.imports("fast")


def test_a_bracket_in_an_indexs_password_is_a_clear_error(venv, extensions, own_index, private):
    variables = own_index | {"PIP_EXTRA_INDEX_URL": f"http://me:a[{PASSWORD}@{private.address}/simple"}
    done = knowngood("check", "--env", venv.add(extensions.wheel("fast", "1", MISFITS)).folder, env=variables, status=2)
    assert ("%5B" in done.stderr, PASSWORD in done.stdout + done.stderr) == (True, False)


def test_a_gpu_that_torch_lacks_gets_another_build_of_the_same_release(venv, server, own_index, monkeypatch):
    server.serve_project("/simple", "torch", dict(map(torch_wheel, ["2.7.1", "2.8.0"])))
    server.serve_torch_index(dict([torch_wheel("2.7.1+cu128")]), "/whl/cu128")
    for name, value in (own_index | {"KNOWNGOOD_TORCH_INDEX": f"{server.url}/whl"}).items():
        monkeypatch.setenv(name, value)
    environment = Environment(find_interpreter(str(venv.folder)), Device("RTX 5090", "12.0", "570.1", "12.8"), [])
    (torch,) = check_environment(environment, Atlas(), Progress()).resolved.plan.packages
    assert (torch.version, torch.origin.address.startswith(f"{server.url}/whl/cu128/")) == ("2.7.1+cu128", True)
