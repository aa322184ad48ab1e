"""Real aarch64 programs on an x86-64 machine: a cross compiler, and a Python with torch that runs under qemu."""

import shutil
import subprocess
from unittest import mock

import uv

from knowngood.fetch import conda, http, index
from knowngood.fetch.settings import client_environment
from knowngood.platforms import AARCH64

QEMU = "qemu-aarch64-static"


class ArmMachine:
    def __init__(self, folder, torch):
        self.folder, self.site, self.python = folder, folder / "site", folder / "python"
        conda.install(conda.solve(["gxx_impl_linux-aarch64=14", "sysroot_linux-aarch64=2.28"]), folder / "cross")
        with mock.patch.object(conda, "HOST", AARCH64):
            conda.install(conda.solve(["python=3.12", "libstdcxx"]), self.python)
        for_arm = ["--python-platform", AARCH64.uv_platform, "--python-version", "3.12", "--only-binary", ":all:"]
        install = [uv.find_uv_bin(), "pip", "install", "-q", "--cache-dir", folder / "uv", "--target", self.site]
        subprocess.run([*install, *for_arm, f"torch=={torch}", "numpy", "pillow"], env=client_environment(), check=True)
        self.compiler = folder / f"cross/bin/{AARCH64.conda_triplet}-g++"

    def run(self, code):
        sysroot = self.folder / "cross" / AARCH64.conda_triplet / "sysroot"
        libraries = f"LD_LIBRARY_PATH={self.python}/lib:{sysroot}/lib64"
        argv = [shutil.which(QEMU), "-L", sysroot, "-E", libraries, self.python / "bin/python3", "-B", "-c", code]
        return subprocess.run(argv, env={"PYTHONPATH": str(self.site)}, capture_output=True, text=True)


def published_wheel(project, version, folder):
    files = [file for file in index.list_files(project) if str(file.version) == version]
    file = next(file for file in files if "cp312-cp312-manylinux" in file.filename and "aarch64" in file.filename)
    http.download(file.url, folder / file.filename, file.sha256)
    return folder / file.filename
