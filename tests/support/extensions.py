"""Tiny wheels that really link against torch, and environments that have the real torch."""

import os
import shutil
import subprocess

from support import servers

# One function of torch's, as three spans of releases spell it.
UP_TO_2_2, FROM_2_3_TO_2_7, FROM_2_8 = (f"_ZN3c104cuda9SetDeviceE{types}" for types in ("i", "a", "ab"))
TAG = "cp312-cp312-manylinux_2_28_x86_64"
_LOADS_ITS_LIBRARY = "import torch\ntorch.ops.load_library(__path__[0] + '/_C.so')\n"


class Extensions:
    def __init__(self, layers, folder):
        self.layers, self.folder = layers, folder

    def compile(self, code, *flags, name="a.so"):
        argv = [self.layers["compiler"] / "tools/gcc", "-shared", "-fPIC", "-xc", "-", "-o", self.folder / name]
        subprocess.run([*argv, f"-L{self.folder}", "-Wl,--no-as-needed", *flags], input=code, text=True, check=True)
        return (self.folder / name).read_bytes()

    def library(self, symbol, *needed):
        """`needed` are more sonames that it asks for."""
        for soname in needed:
            self.compile("", f"-Wl,-soname,{soname}", name=soname)
        flags = [f"-L{self.layers['torch']}/torch/lib", "-lc10_cuda", *(f"-l:{soname}" for soname in needed)]
        return self.compile(f"void {symbol}(); void use() {{ {symbol}(); }}", *flags)

    def wheel(self, name, version, symbol, requires=(), more=None):
        files = {f"{name}/__init__.py": _LOADS_ITS_LIBRARY, f"{name}/_C.so": self.library(symbol), **(more or {})}
        return servers.wheel(name, version, files, TAG, requires)


class Env:
    """torch's files are links to its layer, which no test may change."""

    def __init__(self, layers, folder, with_pip=False):
        self.folder, self.python = folder, folder / "bin/python"
        self.site = folder / "lib/python3.12/site-packages"
        subprocess.run([layers["python"] / "bin/python3", "-m", "venv", folder, *["--without-pip"] * (not with_pip)])
        for entry in layers["torch"].iterdir():
            if entry.suffix == ".dist-info":
                shutil.copytree(entry, self.site / entry.name)
            elif entry.name != "bin":
                (self.site / entry.name).symlink_to(entry)
        if with_pip:
            (next(self.site.glob("torch-*.dist-info")) / "INSTALLER").write_text("pip")

    def add(self, *wheels):
        for name, content in wheels:
            (self.folder / name).write_bytes(content)
            shutil.unpack_archive(self.folder / name, self.site, "zip")
        return self

    def imports(self, *names):
        argv = [self.python, "-B", "-c", f"import {', '.join(names)}"]
        return subprocess.run(argv, capture_output=True).returncode == 0

    def run(self, command, env):
        env = {name: value for name, value in (os.environ | env).items() if name != "UV_PYTHON"}  # nox names its own
        done = subprocess.run(["bash", "-c", command], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
