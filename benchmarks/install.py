"""`knowngood install` against `pip install --no-build-isolation`. Arguments name the releases to measure."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from machine_load import Load, load_of
from measure import KNOWNGOOD, measure, uv

from knowngood.binary.elf import read_elf
from knowngood.binary.fatbin import cubin_sections, linked_images
from knowngood.files import cache_root, remove_tree

RELEASES = [
    "torchsort==0.1.10",
    "spatial-correlation-sampler==0.5.0",
    "nerfacc==0.5.3",
    "torch-scatter==2.1.2",
    "causal-conv1d==1.7.0",
]
GPU = "9.0"
# What these builds need, so that neither side installs anything else.
PACKAGES = ["torch==2.11.0", "numpy", "pip", "setuptools", "wheel", "ninja", "packaging", "rich"]
FORCE_A_CUDA_BUILD = {"FORCE_CUDA": "1", "CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}


@dataclass(frozen=True)
class Comparison:
    pip: Load
    ours: Load
    again: Load  # into a second environment

    @property
    def ratio(self) -> float:
        return self.pip.seconds / self.ours.seconds


def machine_code(environment: Path, libraries: list[Path]) -> Counter[tuple[str, bytes]]:
    """Each kernel's instructions for the GPU. Names are left out: some hold a hash, or the list of all targets."""
    code: Counter[tuple[str, bytes]] = Counter()
    for library in libraries:
        for target, image in linked_images(read_elf(environment / library)):
            if str(target) == "sm_" + GPU.replace(".", ""):
                sections = cubin_sections(image)
                code.update((library.name, each.content) for each in sections if each.name.startswith(b".text."))
    return code


class Bench:
    """`template` is an environment with `PACKAGES`. Each install gets a copy of it."""

    def __init__(self, template: Path, scratch: Path, index_options: list[str]) -> None:
        self._template, self._scratch, self._index_options = template, scratch, index_options
        # A cache of its own has no objects or wheels, and no publisher's wheel may stand in for a build.
        os.environ.update(KNOWNGOOD_CACHE=str(scratch / "cache"), KNOWNGOOD_WHEEL_SOURCES="none")
        argv = [*KNOWNGOOD, "exec", "--env", template, "--gpu", GPU, "--", "printenv", "--null"]
        listing = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout
        self._toolchain = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)
        measure(*self._install(template, "numpy"))  # the engine's first start

    def _install(self, environment: Path, *arguments: str) -> list[object]:
        return [*KNOWNGOOD, "install", "--env", environment, "--gpu", GPU, *self._index_options, *arguments]

    def new_environment(self, name: str) -> Path:
        return Path(shutil.copytree(self._template, self._scratch / name, symlinks=True, copy_function=os.link))

    def by_pip(self, release: str, environment: Path) -> Load:
        pip = [environment / "bin/python", "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
        options = ["--no-build-isolation", "--no-deps"]
        variables = self._toolchain | FORCE_A_CUDA_BUILD
        sdists = self._scratch / f"{environment.name}-sdist"
        download = ["download", *options, *self._index_options, "--no-binary", ":all:", "--dest", sdists, release]
        measure(*pip, *download, env=variables)
        return load_of(*pip, "install", *options, "--no-index", *sdists.iterdir(), env=variables)

    def by_knowngood(self, release: str, environment: Path) -> Load:
        measure(*self._install(environment, "--dry-run", release))  # it downloads the sdist
        return load_of(*self._install(environment, release))

    def compare(self, release: str) -> Comparison:
        theirs, ours, second = (self.new_environment(name) for name in ("pip", "ours", "second"))
        ours_load = self.by_knowngood(release, ours)
        result = Comparison(self.by_pip(release, theirs), ours_load, self.by_knowngood(release, second))
        print(f"{release}: {result.ratio:.2f}x; a second environment {result.pip.seconds / result.again.seconds:.1f}x")
        for name, load in vars(result).items():
            print(f"  {name}: {load}")
        print(f"  memory for each compiler: {result.ours.memory_per_compiler / result.pip.memory_per_compiler:.2f}x")
        print(f"  {self.kernels_compared(theirs, ours)}", flush=True)
        for environment in (theirs, ours, second):
            remove_tree(environment)
        remove_tree(self._scratch / "pip-sdist")
        return result

    def kernels_compared(self, theirs: Path, ours: Path) -> str:
        libraries = [path.relative_to(theirs) for path in theirs.glob("lib/**/*.so")]
        built = [path for path in libraries if not (self._template / path).exists()]
        plain, lean = machine_code(theirs, built), machine_code(ours, built)
        return f"kernels: {plain.total()} by pip, {lean.total()} by us, {(plain & lean).total()} equal byte for byte"


def main() -> None:
    cache_root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_root().parent) as folder:  # for hard links from uv's cache
        template = Path(folder, "template")
        uv("venv", "--python", sys.executable, template)
        uv("pip", "install", "--compile-bytecode", "--python", template / "bin/python", *PACKAGES)
        bench = Bench(template, Path(folder), [])
        ratios = [bench.compare(release).ratio for release in sys.argv[1:] or RELEASES]
    print(f"geometric mean {geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
