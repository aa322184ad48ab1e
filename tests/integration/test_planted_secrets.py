"""A secret in every place that can hold one. Every command runs, and all output and all files are searched."""

import contextlib
import hashlib
import json
import mmap
import os
import subprocess
import sys
import time
import zipfile

import pytest
from support import servers
from support.installing import plain_env
from support.project import KERNEL, PLAIN, Project, knowngood
from support.repositories import commit

from knowngood.cli.main import COMMANDS
from knowngood.files import cache_root, walk_files

MARK = "Planted"  # in every secret, and not in this word's other spellings, which packages have
ENV = {
    "SERVICE_TOKEN": "Planted-01-by-its-name",
    "SEAT": "Planted-02-ordinary name",
    "MIRROR": "https://me:Planted%2F03@example.invalid/simple",
    "NVCC_APPEND_FLAGS": "-O2 -DLICENCE=Planted04",
    "CERTIFICATE": "-----BEGIN-----\nPlanted05SecondLine\n-----END-----",
}
AXIS, IN_A_FLAG, IN_THE_TEST = "Planted-06-on-an-axis", "Planted07Flag", "Planted-08-in-the-test"
# It shows all that it was given, and fails unless it got the real values.
SETUP = """
import hashlib, os, subprocess, sys
from setuptools import setup
print(sys.argv, dict(os.environ), *(f"{name}={value}" for name, value in os.environ.items()), sep="\\n")
given = [os.environ[name] for name in %r] + [word for word in sys.argv if word.startswith("--seat")]
assert hashlib.sha256(repr(given).encode()).hexdigest() == %r, given
sys.argv = [word for word in sys.argv if not word.startswith("--seat")]
subprocess.check_call("nvcc -v -DOLD -arch=sm_80 -shared -Xcompiler -fPIC k.cu -o demo/libk.so", shell=True)
setup(name="demo", version="1.0", packages=["demo"], package_data={"demo": ["*.so"]})
"""
# A recipe mends this for gcc 13, whose headers no longer bring the type.
SOURCE = f"#include <string>\nstd::uint32_t count;\n{KERNEL}"
PATCH = """# from https://me:Planted-09@example.invalid/x
--- a/demo/__init__.py
+++ b/demo/__init__.py
@@ -1 +1 @@
-a
+a = 1
"""
LEFT_IN_THE_PROJECT = {
    ".env": "KEY=Planted-16",
    "uv.toml": '[[index]]\nurl = "https://me:Planted-20-of-uv@example.invalid/simple"\n',
    "pyproject.toml": '[tool.uv]\nindex-url = "https://me:Planted@example.invalid/simple"\n',
    "deps/dev.txt": "--extra-index-url https://me:Planted-21@example.invalid/simple\n",
    "matrix.yaml.orig": "matrix: {cuda: 12.4}\nbuild: {env: {SEAT: Planted-22-of-last-year}}\n",
}
READ_NO_CONFIG = {"schema", "index", "exec"}


def source_files():
    given = [*ENV.values(), AXIS, f"--seat={IN_A_FLAG}"]
    setup = SETUP % ([*ENV, "API_KEY"], hashlib.sha256(repr(given).encode()).hexdigest())
    return {"setup.py": setup, "k.cu": SOURCE, "demo/__init__.py": "a\n"}


def config(server, **more):
    given = f"--token {IN_THE_TEST} {AXIS}\n"
    return {
        "matrix": {**PLAIN, "compiler": ["gcc-12", "gcc-13"], "vars": {"API_KEY": AXIS}},
        "build": {
            "env": ENV,
            "args": [f"--seat={IN_A_FLAG}"],
            "requires": "private",
            "workarounds": {"replace_flags": {"-DOLD": "-DAUTH_TOKEN=Planted11"}},
        },
        "test": {
            "run": f'echo --token {IN_THE_TEST} "$API_KEY" | tee /dev/stderr | wc -c',
            "expect": [str(len(given))],
        },
        "patches": "a.patch",
        "known_failures": [{"where": {"cuda": "13"}, "cause": "compile-error", "reason": f"ask {ENV['SEAT']}"}],
        "cuda_archive": f"http://me:Planted-12@{server.address}/redist",
        "cutlass_repository": f"http://Planted-13-as-the-user@{server.address}/cutlass.git",
        "profiles": {"unused": {"build": {"env": {"OTHER": "Planted-14-in-a-profile"}}}},
        **more,
    }


def holds_a_secret(path):
    if zipfile.is_zipfile(path) and path.suffix != ".tar":
        with zipfile.ZipFile(path) as archive:
            return any(MARK.encode() in archive.read(name) for name in archive.namelist())
    if not path.stat().st_size:
        return False
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(MARK.encode()) >= 0  # an export's archives are not compressed


def run_on_the_cpu(folder, env):
    """The bundle, changed so that it runs its test although there is no GPU."""
    with zipfile.ZipFile(folder / "bundle.pyz") as bundle, zipfile.ZipFile(folder / "cpu.pyz", "w") as changed:
        for name in bundle.namelist():
            content = bundle.read(name)
            changed.writestr(name, content.replace(b'"device": "cuda"', b'"device": "cpu"'))
    argv = [sys.executable, "cpu.pyz"]
    done = subprocess.run(argv, cwd=folder, env=os.environ | env, capture_output=True, text=True, check=True)
    assert MARK not in done.stdout + done.stderr
    return json.loads((folder / "kernel-results.json").read_text())


class Watched:
    def __init__(self, folder, server):
        self.env = {
            "UV_DEFAULT_INDEX": f"http://me:Planted-10@{server.address}/simple",
            "GITHUB_TOKEN": "Planted-15-of-the-caller",
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
        }
        self.folder, self.commands, self.leaks = folder, set(), []
        self.start = time.time()
        self.planted = set(walk_files(folder))

    def command(self, cwd, *arguments, **options):
        done = knowngood(*arguments, cwd=cwd, env=self.env, **options)
        self.commands.add(arguments[0])
        self.leaks += [f"{arguments}: {line}" for line in (done.stdout + done.stderr).splitlines() if MARK in line]
        return done

    def files_with_a_secret(self):
        written = [path for path in walk_files(self.folder) if path not in self.planted]
        found = list(filter(holds_a_secret, written))
        for path in walk_files(cache_root()):
            with contextlib.suppress(FileNotFoundError):  # other tests use the cache too
                if path.stat().st_mtime >= self.start and holds_a_secret(path):
                    found.append(path)
        return found


def test_no_command_shows_or_stores_a_secret(project, server, git, build_tools, tmp_path, docker_client):
    project.write({**source_files(), "a.patch": PATCH, **LEFT_IN_THE_PROJECT}).configure(**config(server))
    commit(git, project.folder, {})
    git(project.folder, "remote", "add", "origin", "https://me:Planted-17@example.invalid/demo.git")
    sdist = servers.tar_of({f"demo-1.0/{name}": text.encode() for name, text in source_files().items()}, "w:gz")
    packages = {"demo": {"demo-1.0.tar.gz": sdist}, "private": dict([servers.wheel("private", "1.0")]), **build_tools}
    for name, files in packages.items():
        server.serve_project("/simple", name, files)
    entry = Project(tmp_path / "atlas/demo").write({"a.patch": PATCH})
    entry.configure(**config(server, source={"pypi": "demo"}))
    (tmp_path / "new").mkdir()
    watched = Watched(tmp_path, server)
    watched.planted -= {project.lock, entry.lock}

    def command(*arguments, **options):
        return watched.command(project.folder, *arguments, **options)

    def in_both_forms(*arguments, **options):
        command(*arguments, **options)
        return json.loads(command(*arguments, "--json", **options).stdout)

    in_both_forms("plan")
    green, red = in_both_forms("run", "--history", status=1)["cells"]
    assert (green["verdict"], red["verdict"]) == ("loads", "build-failed")
    in_both_forms("report", status=None)
    in_both_forms("lookup")
    in_both_forms("explain", project.folder / "reports" / red["log"], status=None)
    in_both_forms("bisect", "compiler", "--good", "gcc-12", "--bad", "gcc-13", status=None)
    (wheel,) = in_both_forms("wheels")["wheels"]
    in_both_forms("check", wheel["file"], status=None)
    assert in_both_forms("fix")["fixed"] == [red["id"]]
    command("shell", green["id"], "--run", "true")
    command("export", green["id"], "--to", tmp_path / "export")
    (unnamed,) = in_both_forms("bundle", "--to", tmp_path / "bundle.pyz")["variables"].keys() - {"API_KEY"}
    assert "needs the variable API_KEY" in run_on_the_cpu(tmp_path, {})["left"][0]["reason"]
    (result,) = run_on_the_cpu(tmp_path, {"API_KEY": AXIS, unnamed: IN_THE_TEST})["kernel_results"]
    (check,) = result["report"]["checks"]
    assert (check["status"], check["absent"]) == (0, []), "the test did not get the real values"
    command("merge", tmp_path / "kernel-results.json", status=None)

    for arguments in (
        ["atlas", "atlas"],
        ["lookup", "demo", "--from", "atlas"],
        ["lookup", "demo", "--from", "atlas", "--json"],
        ["patch", "demo", "--from", "atlas"],
    ):
        watched.command(tmp_path, *arguments)
    watched.command(tmp_path / "new", "init", "--pypi", "demo", status=None)
    # From another folder, since the project's uv.toml names an index that is not there.
    install = ("install", "--env", plain_env(tmp_path / "env"))
    assert "loads" in watched.command(tmp_path, *install, "private").stdout
    # Its setup.py shows the config's settings, and then misses the value of an axis.
    assert "API_KEY" in watched.command(tmp_path, *install, project.folder, "--json", status=1).stdout
    command("doctor", status=None)
    command("cache")

    assert watched.commands == set(COMMANDS) - READ_NO_CONFIG
    assert watched.leaks == []
    assert watched.files_with_a_secret() == []


@pytest.mark.parametrize("form", ["http://me:Planted/19@{}/simple", "http://{}/a1B2c3D4PlantedE5f6/simple"])
@pytest.mark.parametrize("place", ["UV_DEFAULT_INDEX", "KNOWNGOOD_TORCH_INDEX", "torch_index"])
def test_an_address_that_no_pattern_knows_is_hidden_by_its_value(fresh, index, server, form, place):
    server.routes["/a1B2c3D4PlantedE5f6/simple/torch/"] = (400, {}, b"")
    config, env = {"matrix": {**PLAIN, "torch": "2.7.1" if "UV" in place else "2.7.1+cu128"}}, dict(index)
    (config if place == "torch_index" else env)[place] = form.format(server.address)
    done = fresh.configure(**config).command("run", env=env, status=None)
    stored = "".join(path.read_text() for path in fresh.folder.glob("reports/*.*"))
    said = done.stdout + done.stderr + stored
    assert (MARK in said, "***" in said) == (False, True), said[:2000]
