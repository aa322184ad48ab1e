"""A whole matrix against a parametrized nox session, with warm downloads, on every core."""

import json
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import KNOWNGOOD, example_project, install_layers, measure

from knowngood.fetch import uv
from knowngood.files import cache_root, walk_files
from knowngood.layers import cache
from knowngood.plan.planner import Plan
from knowngood.results.store import read_results

CORES = len(os.sched_getaffinity(0))
SHAPES = {
    "wide in compilers": {
        "cuda": "12.8",
        "torch": "2.8",
        "cutlass": "4.2.0",
        "compiler": ["gcc-12", "gcc-13", "gcc-14"],
    },
    "deep": {
        "cuda": ["12.6", "12.8"],
        "torch": ["2.7", "2.8", "2.9"],
        "cutlass": ["3.5.1", "3.7.0", "3.8.0", "4.2.0"],
        "compiler": "gcc-12",
    },
}


def baseline_cells(plan: Plan) -> list[dict]:
    return [
        {
            "python": str(layers["python"] / "bin/python3"),
            "requirements": sorted(
                {f"{package.name}=={package.version}" for package in planned.layers["torch"].packages}
            ),
            "env": {
                "CUDA_HOME": str(layers["cuda"]),
                "CC": str(layers["compiler"] / "tools/gcc"),
                "CXX": str(layers["compiler"] / "tools/g++"),
                "CUTLASS_DIR": str(layers["cutlass"]),
                "TORCH_CUDA_ARCH_LIST": str(planned.arch),
                "MAX_JOBS": str(CORES),
                # The newest C++ runtime, as a user of that compiler would have.
                "LD_PRELOAD": str(layers["compiler"] / "lib/libstdc++.so.6"),
            },
            "tools": str(layers["base"] / "bin"),
        }
        for planned, layers in zip(plan.cells, install_layers(plan), strict=True)
    ]


def run_baseline(folder: Path, cells: list[dict]) -> tuple[float, float]:
    """Its wall time, and the CPU time of one cell's setup.py, link and import alone."""
    (folder / "cells.json").write_text(json.dumps(cells))
    shutil.copy(Path(__file__).with_name("baseline_noxfile.py"), folder / "noxfile.py")
    env = os.environ | {
        "UV_CACHE_DIR": str(uv.cache_folder()),
        "UV_PYTHON_DOWNLOADS": "never",
        "PATH": f"{os.environ['PATH']}:{cells[0]['tools']}",
    }
    started = time.perf_counter()
    with ThreadPoolExecutor(CORES) as sessions:  # one session alone would leave a core idle behind the binding
        list(
            sessions.map(
                lambda n: measure(sys.executable, "-m", "nox", "-s", f"build({n})", cwd=folder, env=env),
                range(len(cells)),
            )
        )
    seconds = time.perf_counter() - started
    (session,) = folder.glob(".nox/build*-0")
    python, source, env = session / "bin/python", session / "tmp/source", env | cells[0]["env"]
    for linked in source.glob("build/lib.*"):
        shutil.rmtree(linked)
    rebuild = measure(
        python, "-c", "import setuptools.build_meta as backend; backend.build_wheel('dist')", cwd=source, env=env
    )
    return seconds, rebuild.cpu_seconds + measure(python, "-c", "import int8_gemm", env=env).cpu_seconds


def disk_ratio(plan: Plan) -> float:
    """All that the layers take, over the part of it that is the packages' own files."""
    folders = {cache.layer_path(spec.name) for planned in plan.cells for spec in planned.layers.values()}
    in_packages = {path.stat().st_ino for path in walk_files(cache_root() / "downloads")}
    sizes = {status.st_ino: status.st_size for folder in folders for status in map(os.stat, walk_files(folder))}
    return sum(sizes.values()) / sum(size for inode, size in sizes.items() if inode in in_packages)


def compare(name: str, folder: Path) -> None:
    plan = example_project(folder, SHAPES[name])
    cells = baseline_cells(plan)
    for planned in plan.cells:  # the baseline makes its environments inside the timing, so we do too
        cache.remove_layer(planned.layers["torch"].name)
    first = measure(*KNOWNGOOD, "run", "--engine", "docker", cwd=folder).seconds
    compiling = sum(cell.timing.compiling for cell in read_results(folder / "reports/results.json").cells)
    unchanged = measure(*KNOWNGOOD, "run", cwd=folder).seconds
    kernel = folder / "source/csrc/dequantize.cu"
    kernel.write_text(kernel.read_text().replace("threads = 256", "threads = 128"))
    edited = measure(*KNOWNGOOD, "run", cwd=folder).seconds
    print(
        f"{name}: first run {first:.0f} s, after an edit {edited:.0f} s, unchanged {unchanged:.1f} s, "
        f"compiling {compiling:.0f} CPU s",
        flush=True,
    )

    # The baseline does the same work in all three cases, so it is run once.
    baseline, per_cell = run_baseline(folder, cells)
    floor = (compiling + per_cell * len(cells)) / CORES
    print(
        f"{name}: {len(cells)} cells on {CORES} cores; baseline {baseline:.0f} s; floor {floor:.0f} s "
        f"({per_cell:.1f} CPU s a cell)"
    )
    print(f"  first run {baseline / first:.1f}x, and {first / floor:.2f} of the floor")
    print(
        f"  after an edit {baseline / edited:.1f}x; nothing changed {baseline / unchanged:.0f}x; "
        f"disk {disk_ratio(plan):.2f}x",
        flush=True,
    )


if __name__ == "__main__":
    cache_root().mkdir(parents=True, exist_ok=True)
    for shape in SHAPES:
        # On the cache's disk, so that the baseline's environments are hard links too.
        with tempfile.TemporaryDirectory(dir=cache_root().parent) as scratch:
            compare(shape, Path(scratch))
