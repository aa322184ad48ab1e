"""A whole matrix against a parametrized nox session, with warm downloads, on every core."""

import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from baseline import CORES, Baseline
from measure import KNOWNGOOD, example_project, install_layers, measure

from knowngood.files import cache_root, walk_files
from knowngood.layers import cache
from knowngood.plan.planner import Plan
from knowngood.results.store import read_results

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


def run_baseline(baseline: Baseline) -> tuple[float, float]:
    """Its wall time, and the CPU time of one cell's setup.py, link and import alone."""
    baseline.write()
    started = time.perf_counter()
    with ThreadPoolExecutor(CORES) as sessions:  # one session alone would leave a core idle behind the binding
        if not all(sessions.map(baseline.works, range(len(baseline.cells)))):
            raise SystemExit("a cell of the baseline failed")
    seconds = time.perf_counter() - started
    session, env = baseline.environment(0), baseline.env | baseline.cells[0]["env"]
    python, source = session / "bin/python", session / "tmp/source"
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
    plain_nox, cells = Baseline(folder, plan, "int8_gemm"), plan.cells
    install_layers(plan)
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
    baseline, per_cell = run_baseline(plain_nox)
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
