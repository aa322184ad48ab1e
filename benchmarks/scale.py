"""`run`'s bookkeeping, `plan` and the reports at 10,000 cells against 1,000."""

import sys
import tempfile
from pathlib import Path

from measure import KNOWNGOOD, ROOT, Cost, best_of, example_project, measure

DIGITS = list("0123456789")


def costs(folder: Path, count: int) -> dict[str, Cost]:
    variables = {"A": DIGITS, "B": DIGITS, "C": [str(number) for number in range(count // 100)]}
    matrix = {"cuda": "12.6", "torch": "2.7.1", "cutlass": "4.2.0", "compiler": "gcc-12", "vars": variables}
    example_project(folder, matrix)
    run = measure(sys.executable, ROOT / "benchmarks/instant_cells.py", "run", "--engine", "host", cwd=folder)
    return {"run": run} | {command: best_of(2, *KNOWNGOOD, command, cwd=folder) for command in ("plan", "report")}


def main(folder: Path) -> None:
    small, large = (costs(folder / str(count), count) for count in (1_000, 10_000))
    for command, cost in large.items():
        time, memory = cost.seconds / small[command].seconds, cost.megabytes / small[command].megabytes
        print(
            f"{command}: {cost.seconds:.1f} s and {cost.megabytes:.0f} MB, {time:.1f}x the time "
            f"and {memory:.1f}x the memory"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
