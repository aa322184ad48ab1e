"""Two published extensions against a parametrized nox session, plain and with `build.lean`.

Arguments name the ones to measure.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from baseline import CORES, Baseline
from measure import KNOWNGOOD, install_layers, planned_project

from knowngood.files import cache_root, remove_tree
from knowngood.layers import cache
from knowngood.plan.planner import Plan
from knowngood.results.store import read_results
from knowngood.verdicts import GOOD

LEAN = "lean"  # the subfolder of the same project with `build.lean`


def prepare(folder: Path, release: str, module: str, **config: object) -> tuple[Plan, Baseline]:
    plan = planned_project(folder, {"source": {"pypi": release}, **config})
    (folder / LEAN).mkdir()
    planned_project(folder / LEAN, {"source": {"pypi": release}, "build": {"lean": True}, **config})
    shutil.copytree(plan.cells[0].snapshot.root, folder / "source")
    baseline = Baseline(folder, plan, module)
    baseline.write()
    return plan, baseline


def remove_torches(plan: Plan) -> None:
    for planned in plan.cells:
        cache.remove_layer(planned.layers["torch"].name)


def run_knowngood(folder: Path) -> tuple[float, dict[str, bool | None]]:
    """Its wall time, and for each cell whether it loads, or lies between two that do."""
    started = time.perf_counter()
    subprocess.run([*KNOWNGOOD, "run", "--engine", "docker"], cwd=folder)
    seconds, results = time.perf_counter() - started, read_results(folder / "reports/results.json")
    for cell in results.cells:
        print(f"  {cell.id}: {cell.timing}")
    gaps = {cell.id: cell.between and not cell.between.cause for cell in results.never_tested}
    return seconds, {cell.id: cell.verdict in GOOD for cell in results.cells} | gaps


def report(name: str, plan: Plan, ours: tuple[float, dict], baseline_seconds: float, works: list[bool]) -> None:
    seconds, loads = ours
    differing = [planned.cell.id for planned, ok in zip(plan.cells, works, strict=True) if loads[planned.cell.id] != ok]
    print(f"{name}: {seconds:.0f} s against {baseline_seconds:.0f} s, {baseline_seconds / seconds:.2f}x")
    print(
        f"  {sum(works)} of {len(works)} work in the baseline; the answers differ in {differing or 'none'}", flush=True
    )


def torchsort(folder: Path) -> None:
    """Both sides download their torches inside the timing: all of them together would not fit a usual disk."""
    plan, baseline = prepare(
        folder, "torchsort==0.1.10", "torchsort.isotonic_cuda", matrix={"torch": ">=2.4"}, sample="boundaries"
    )

    def remove_downloads() -> None:
        remove_torches(plan)
        cache.remove_unlinked_downloads()

    remove_downloads()
    ours = run_knowngood(folder)
    remove_downloads()
    lean = run_knowngood(folder / LEAN)
    remove_downloads()

    toolkits = [planned.layers["cuda"].version for planned in plan.cells]
    still_to_run = Counter(toolkits)

    def works(number: int) -> bool:
        """The torches of one CUDA share their downloads, as they would in any cache."""
        downloads = folder / f"downloads-{toolkits[number]}"
        answer = baseline.works(number, UV_CACHE_DIR=str(downloads))
        still_to_run[toolkits[number]] -= 1
        remove_tree(baseline.environment(number))
        if not still_to_run[toolkits[number]]:
            remove_tree(downloads)
        return answer

    started = time.perf_counter()
    with ThreadPoolExecutor(CORES) as sessions:
        answers = list(sessions.map(works, range(len(plan.cells))))
    seconds = time.perf_counter() - started
    report("torchsort, boundaries", plan, ours, seconds, answers)
    report("torchsort, boundaries, lean", plan, lean, seconds, answers)


def torch_scatter(folder: Path) -> None:
    plan, baseline = prepare(folder, "torch-scatter==2.1.2", "torch_scatter", matrix={"torch": ["2.7", "2.8"]})
    install_layers(plan)  # so that the downloads are warm
    remove_torches(plan)
    ours = run_knowngood(folder)
    remove_torches(plan)
    lean = run_knowngood(folder / LEAN)
    started = time.perf_counter()
    with ThreadPoolExecutor(CORES) as sessions:
        answers = list(sessions.map(baseline.works, range(len(plan.cells))))
    seconds = time.perf_counter() - started
    report("torch-scatter, every cell", plan, ours, seconds, answers)
    report("torch-scatter, every cell, lean", plan, lean, seconds, answers)


if __name__ == "__main__":
    cache_root().mkdir(parents=True, exist_ok=True)
    comparisons = {"torchsort": torchsort, "torch-scatter": torch_scatter}
    for name in sys.argv[1:] or comparisons:
        # On the cache's disk, so that the baseline's environments are hard links too.
        with tempfile.TemporaryDirectory(dir=cache_root().parent) as scratch:
            comparisons[name](Path(scratch))
