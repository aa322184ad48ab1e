"""A user's project in a scratch folder, driven through the real command line."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from knowngood.config.load import load_project
from knowngood.layers.provision import Provisioner
from knowngood.plan.lock import IndexAccess
from knowngood.plan.planner import Planner
from knowngood.progress import Progress
from support.forking import can_fork, run_forked
from support.no_engine import WITHOUT_DOCKER

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
# The repository's own lock, and every answer since: each test starts from it, so nothing is resolved twice.
_SEED = yaml.safe_load((ROOT / "matrix.lock").read_text())
_SEED["profiles"] = {"seed": _SEED["profiles"]["(default)"]}
_SHAREABLE = ("layer gcc-", "layer clang-", "layer python ", "layer setuptools", "layer pytest", "layer torch 1.")

COMMAND = (sys.executable, "-m", "knowngood")
FORKING = True
PLAIN = {"cuda": "12.6", "compiler": "gcc-12"}
WITH_TORCH = {**PLAIN, "torch": "2.7.1"}
KERNEL = 'extern "C" __global__ void fill(int* out) { *out = 7; }\n'
ONE_LIBRARY = {"run": "nvcc -arch=sm_80 -shared -Xcompiler -fPIC k.cu -o libk.so", "artifacts": "libk.so"}
NOT_FOR_ONE_KERNEL = shutil.ignore_patterns("libcu[bprs]*", "libnv[Jbpr]*", "cub", "thrust", "cuda", "share")


def knowngood(*arguments, cwd=None, env=None, stdin=None, status=0):
    words, env = [*map(str, arguments)], {**os.environ, **(env or {})}
    if FORKING and can_fork(env):
        done = run_forked(words, cwd, env, stdin or "", sees_docker=COMMAND != WITHOUT_DOCKER)
    else:
        done = subprocess.run([*COMMAND, *words], cwd=cwd, env=env, input=stdin or "", capture_output=True, text=True)
    assert status is None or done.returncode == status, (
        f"exit {done.returncode}\n{done.stdout[-3000:]}\n{done.stderr[-5000:]}"
    )
    assert "a bug in knowngood" not in done.stderr, done.stderr
    return done


class Project:
    def __init__(self, folder, lock=None):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.lock = folder / "matrix.lock"
        self.lock.write_text(lock or yaml.dump(_SEED, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper)))

    def copy(self, *fixtures):
        for name in fixtures:
            shutil.copytree(FIXTURES / name, self.folder, dirs_exist_ok=True)
        return self

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        return self

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        return self.write({name: text.replace(old, new)})

    def configure(self, **config):
        return self.write({"matrix.yaml": yaml.safe_dump(config, sort_keys=False)})

    def one_kernel(self, **config):
        """The smallest project that can be green."""
        return self.write({"k.cu": KERNEL}).configure(**{"matrix": PLAIN, "build": ONE_LIBRARY, **config})

    def command(self, *arguments, **options):
        done = knowngood(*arguments, cwd=self.folder, **options)
        if self.lock.exists() and not options.get("env"):
            _remember(self.lock)
        return done

    def start(self, *arguments, env=None):
        argv = [*COMMAND, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, cwd=self.folder, env={**os.environ, **(env or {})}, text=True, **pipes)

    def plan(self, *arguments, **options):
        return json.loads(self.command("plan", "--json", *arguments, **options).stdout)["cells"]

    def run(self, *arguments, **options):
        return json.loads(self.command("run", "--json", *arguments, **options).stdout)["cells"]

    def run_one(self, *arguments, **options):
        (cell,) = self.run(*arguments, **options)
        return cell

    def run_by(self, axis, *arguments, **options):
        return {cell["axes"][axis]: cell for cell in self.run(*arguments, **options)}

    def stored(self, cell, *parts):
        return self.folder.joinpath("reports/cells", cell["id"], *parts)

    def artifact(self, cell):
        return self.stored(cell, "artifacts", cell["artifacts"][0]["path"])


def _remember(lock):
    with contextlib.suppress(yaml.YAMLError, TypeError, KeyError):
        found = yaml.load(lock.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        for question, name in found["profiles"]["(default)"].items():
            if question.startswith(_SHAREABLE):
                _SEED["profiles"]["seed"][question], _SEED["layers"][name] = name, found["layers"][name]


def plan_of(project, out=()):
    planner = Planner(load_project(project.folder / "matrix.yaml"), IndexAccess.IF_UNLOCKED, out, Progress())
    return planner.plan(*planner.select([]))


def installed_layers(folder, **matrix):
    plan = plan_of(Project(folder).one_kernel(matrix=matrix))
    with contextlib.ExitStack() as stack:
        return Provisioner(plan.addresses, Progress()).hold(plan.cells[0].layers, stack)


def causes(cell):
    return [finding["cause"] for finding in cell["findings"]]


def outcome(cell):
    return cell["verdict"], *dict.fromkeys(causes(cell))
