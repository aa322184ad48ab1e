"""gcc and clang from conda-forge."""

from pathlib import Path

from knowngood.fetch import conda
from knowngood.files import write_script
from knowngood.layers.spec import LayerSpec
from knowngood.platforms import HOST
from knowngood.versions import CompilerVersion

TOOLS = "tools"
_PACKAGES = {"gcc": f"gxx_impl_{HOST.conda_subdir}", "clang": "clangxx"}
_CLANG_WRAPPER = """#!/bin/sh
layer="${{0%/*}}/.."
exec "$layer/bin/{driver}" --target={triplet} --sysroot="$layer/{triplet}/sysroot" \\
  --start-no-unused-arguments --gcc-toolchain="$layer" -B"$layer/{tools}" --end-no-unused-arguments "$@"
"""


def releases(family: str) -> list[str]:
    return conda.versions(_PACKAGES[family])


def pin(compiler: CompilerVersion) -> LayerSpec:
    specs = [f"{_PACKAGES[compiler.family]}={compiler.release}", f"sysroot_{HOST.conda_subdir}={HOST.glibc}"]
    if compiler.is_clang:
        # clang uses gcc's standard library; these are old enough for every nvcc that takes that clang.
        gcc = 12 if compiler.major >= 15 else 10
        specs.append(f"{_PACKAGES['gcc']}={gcc}")
    return LayerSpec(role="compiler", version=str(compiler), origin="conda", packages=conda.solve(specs))


def lay_out(spec: LayerSpec, prefix: Path) -> None:
    """Make a folder of the tools under their plain names, such as g++. They work wherever the layer is mounted."""
    tools, triplet = prefix / TOOLS, HOST.conda_triplet
    tools.mkdir()
    for tool in sorted(prefix.glob(f"bin/{triplet}-*")):
        if "clang" not in tool.name:
            (tools / tool.name.removeprefix(f"{triplet}-")).symlink_to(f"../bin/{tool.name}")
    compiler = CompilerVersion.parse(spec.version)
    if compiler.is_clang:
        for settings in prefix.glob("bin/*.cfg"):  # these add a search path that no user's machine has
            settings.unlink()
        for driver in ("clang", "clang++"):
            text = _CLANG_WRAPPER.format(driver=driver, triplet=triplet, tools=TOOLS)
            if compiler.major < 14:  # these two flags came with 14
                text = text.replace("--start-no-unused-arguments ", "").replace("--end-no-unused-arguments ", "")
            write_script(tools / driver, text)
