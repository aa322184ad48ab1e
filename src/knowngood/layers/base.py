"""The base layer: the root file system of the base image, and the tools of the host engine."""

import os
import shutil
import tomllib
from pathlib import Path
from typing import Any

from knowngood.fetch import conda
from knowngood.files import remove_tree
from knowngood.layers.spec import LayerSpec
from knowngood.platforms import HOST
from knowngood.resources import IMAGES

PREFIX = "opt/knowngood/base"


def _definition() -> dict[str, Any]:
    return tomllib.loads((IMAGES / "base.toml").read_text())


def pin() -> LayerSpec:
    definition = _definition()
    specs = [
        f"sysroot_{HOST.conda_subdir}={HOST.glibc}",
        f"python={definition['python']}",
        *definition["packages"],
    ]
    packages = [package for package in conda.solve(specs) if package.name not in definition["omit"]]
    return LayerSpec(role="base", version=f"glibc{HOST.glibc}", origin="conda", packages=packages)


def lay_out(root: Path) -> None:
    """Turn the packages under PREFIX into a root file system."""
    prefix = root / PREFIX
    sysroot = prefix / HOST.conda_triplet / "sysroot"
    (sysroot / "lib64").rename(root / "lib64")
    (root / "usr/lib64/locale").mkdir(parents=True)
    shutil.copytree(sysroot / "usr/lib64/locale/C.utf8", root / "usr/lib64/locale/C.utf8")
    for unused in (HOST.conda_triplet, "include", "share/doc", "share/info", "share/man", "share/locale"):
        remove_tree(prefix / unused)
    for name in _definition()["system_libraries"]:
        (root / "lib64" / name).symlink_to(f"../{PREFIX}/lib/{name}")
    if not os.path.lexists(prefix / "bin/sh"):
        (prefix / "bin/sh").symlink_to("bash")
    links = {"bin": f"{PREFIX}/bin", "usr/bin": f"../{PREFIX}/bin", "lib": "lib64", "usr/lib": "lib64"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    for folder in ("etc", "tmp", "usr/local"):
        (root / folder).mkdir()
    (root / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
