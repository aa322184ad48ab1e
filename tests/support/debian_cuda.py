"""CUDA 11.8 from Debian bookworm's packages, in the layouts of NVIDIA's devel image and of its archive."""

import io
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import docker

from knowngood.files import cache_lock, cache_root

TAG = "11.8.0-devel-ubuntu20.04"
APT_SOURCES = Path("/etc/apt/sources.list.d/debian.sources")
_PACKAGES = [
    "nvidia-cuda-toolkit",
    "nvidia-cuda-dev",
    "libcudart11.0",
    "libnvvm4",
    "libcub-dev",
    "libthrust-dev",
    "libcu++-dev",
]
# It finds everything from nvcc's own place, as NVIDIA's does. nvcc sets _TARGET_SIZE_ to 64 where there is no targets/.
_PROFILE = """TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/$(_NVVM_BRANCH_)/libdevice
LD_LIBRARY_PATH += $(TOP)/$(_NVVM_BRANCH_)/lib64:
PATH += $(TOP)/$(_NVVM_BRANCH_)/bin:$(_HERE_):
INCLUDES += "-I$(TOP)/$(_TARGET_DIR_)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/$(_TARGET_DIR_)/lib$(_TARGET_SIZE_)"
"""
# The first that matches a path takes it.
_PARTS = {
    "cuda_nvcc": r"bin/|nvvm/|include/crt/",
    "cuda_cccl": r"include/(cub|thrust|cuda|nv)/",
    "libcublas": r"include/cublas",
    "libcusparse": r"include/cusparse",
    "libcusolver": r"include/cusolver",
    "libnpp": r"include/npp",
    "cuda_cudart": r"",
}
# Naming its members lets tar stop before most of this package's gigabytes of static libraries.
_FROM_DEV = ["./usr/include/", *(f"./usr/lib/x86_64-linux-gnu/libcuda{end}" for end in ("devrt.a", "rt_static.a"))]


def is_possible():
    return APT_SOURCES.is_file() and "bookworm" in APT_SOURCES.read_text() and bool(shutil.which("apt-get"))


def unpack_packages(scratch):
    """With this machine's mirror and non-free added, in lists of our own: the system's stay as they are."""
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "all.sources").write_text(
        re.sub(r"(?m)^Components:.*", "Components: main non-free", APT_SOURCES.read_text())
    )
    options = {
        "Etc::sourcelist": scratch / "all.sources",
        "Etc::sourceparts": "-",
        "State::Lists": scratch / "lists",
        "Cache": scratch,
    }
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={value}" for name, value in options.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "download", *_PACKAGES], check=True, cwd=scratch)
    (scratch / "root").mkdir()
    for package in scratch.glob("*.deb"):
        with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as content:
            members = ["--occurrence", *_FROM_DEV] if package.name.startswith("nvidia-cuda-dev") else []
            subprocess.run(["tar", "-xC", scratch / "root", *members], stdin=content.stdout, check=True)
            content.kill()
    return scratch / "root/usr"


def lay_out(usr, cuda):
    private, libraries = usr / "lib/nvidia-cuda-toolkit", usr / "lib/x86_64-linux-gnu"
    for folder in ("bin", "nvvm/bin", "nvvm/lib64", "lib64"):
        (cuda / folder).mkdir(parents=True)
    moves = {
        **{usr / "bin" / tool: "bin" for tool in ("bin2c", "cudafe++", "cuobjdump", "fatbinary", "nvlink", "ptxas")},
        **{private / "bin/nvcc": "bin", private / "bin/crt": "bin", private / "bin/cicc": "nvvm/bin"},
        **{private / "libdevice": "nvvm", usr / "include": "."},
        **dict.fromkeys(libraries.glob("libnvvm*"), "nvvm/lib64"),
        **{path: "lib64" for path in libraries.glob("libcu*") if path.exists()},
    }
    for path, folder in moves.items():
        shutil.move(path, cuda / folder / path.name)
    (cuda / "lib64/libcudart.so").symlink_to("libcudart.so.11.0")
    (cuda / "bin/nvcc.profile").write_text(_PROFILE)


def toolkit():
    """Unpacked once for each cache."""
    cuda = cache_root() / "tests/cuda-11.8"
    with cache_lock("test-toolkit"):
        if not cuda.is_dir():
            cuda.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory() as folder:
                lay_out(unpack_packages(Path(folder)), Path(folder, "cuda"))
                shutil.move(Path(folder, "cuda"), cuda)
    return cuda


def make_image(cuda, repository):
    client = docker.from_env(timeout=600)
    if client.images.list(f"{repository}:{TAG}"):
        return
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w") as writer:
            writer.add(cuda, "usr/local/cuda-11.8")
            for link, target in {
                "usr/local": "/etc/alternatives/cuda",
                "etc/alternatives": "/usr/local/cuda-11.8",
            }.items():
                member = tarfile.TarInfo(f"{link}/cuda")
                member.type, member.linkname = tarfile.SYMTYPE, target
                writer.addfile(member)
        archive.seek(0)
        client.api.import_image_from_data(archive, repository, TAG)


def debian_packages(cuda, release):
    """As NVIDIA's for Ubuntu 20.04: all lies under /usr/local/cuda-X.Y, and headers and libraries in its targets/."""
    names = {"cuda_nvcc": "cuda-nvcc", "cuda_cccl": "cuda-thrust", "cuda_cudart": "cuda-cudart-dev"}
    packages = {}
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(path for path in cuda.rglob("*") if not path.is_dir()):
            inside = str(path.relative_to(cuda))
            part = next(name for name, pattern in _PARTS.items() if re.match(pattern, inside))
            name = "cuda-cudart" if "libcudart.so." in inside else names.get(part, f"{part}-dev")
            place = re.sub(r"^(include|lib)(64)?/", r"targets/x86_64-linux/\1/", inside)
            target = Path(scratch, name, f"usr/local/cuda-{release}", place)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target, follow_symlinks=False)
        for name, link, folder in (("cuda-cudart", "lib64", "lib"), ("cuda-cudart-dev", "include", "include")):
            Path(scratch, name, f"usr/local/cuda-{release}", link).symlink_to(f"targets/x86_64-linux/{folder}")
        for root in list(Path(scratch).iterdir()):
            name = f"{root.name}-{release.replace('.', '-')}"
            (root / "DEBIAN").mkdir()
            control = f"Package: {name}\nVersion: {release}.109-1\nArchitecture: amd64\nMaintainer: -\nDescription: -\n"
            (root / "DEBIAN/control").write_text(control)
            packing = "-Zxz" if root.name in ("cuda-cudart", "cuda-thrust") else "-Znone"  # xz would take a minute
            subprocess.run(["dpkg-deb", packing, "--build", root], check=True, capture_output=True)
            packages[name, f"{release}.109-1"] = root.with_name(f"{root.name}.deb").read_bytes()
    return packages


def archive_parts(cuda):
    """Each part's .tar.xz, which has one top folder, and its libraries in lib/."""
    paths = {name: [] for name in _PARTS}
    for path in sorted(path for path in cuda.rglob("*") if not path.is_dir()):
        inside = str(path.relative_to(cuda))
        paths[next(name for name, pattern in _PARTS.items() if re.match(pattern, inside))].append(inside)
    parts = {}
    for name, members in paths.items():
        content, top = io.BytesIO(), f"{name}-linux-x86_64-11.8.89-archive"
        with tarfile.open(fileobj=content, mode="w:xz", preset=0) as writer:
            writer.addfile(tarfile.TarInfo(f"{top}/LICENSE"))
            for inside in members:
                writer.add(cuda / inside, f"{top}/{re.sub('^lib64/', 'lib/', inside)}")
        parts[name] = content.getvalue()
    return parts
