"""A parametrized nox session with uv, on the same toolchains as a plan's cells."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from measure import install_layers

from knowngood.fetch import uv
from knowngood.plan.planner import Plan

CORES = len(os.sched_getaffinity(0))


class Baseline:
    def __init__(self, folder: Path, plan: Plan, module: str) -> None:
        """Installs every layer but torch's. The project is in `folder`/source."""
        self.folder, self.cells = folder, []
        toolchains = [
            replace(
                planned, layers={role: spec for role, spec in planned.layers.items() if role not in ("torch", "pip")}
            )
            for planned in plan.cells
        ]
        for planned, layers in zip(plan.cells, install_layers(replace(plan, cells=toolchains)), strict=True):
            env = {
                "CUDA_HOME": layers["cuda"],
                "CC": layers["compiler"] / "tools/gcc",
                "CXX": layers["compiler"] / "tools/g++",
                "CUTLASS_DIR": layers.get("cutlass", ""),
                "TORCH_CUDA_ARCH_LIST": planned.arch,
                "FORCE_CUDA": 1,
                "PATH": f"{os.environ['PATH']}:{layers['base']}/bin:{layers['cuda']}/bin",
                "MAX_JOBS": CORES,
                # The newest C++ runtime, as a user of that compiler would have.
                "LD_PRELOAD": layers["compiler"] / "lib/libstdc++.so.6",
            }
            requirements = {f"{package.name}=={package.version}" for package in planned.layers["torch"].packages}
            cell = {"python": str(layers["python"] / "bin/python3"), "requirements": sorted(requirements)}
            self.cells.append(cell | {"module": module, "env": {name: str(value) for name, value in env.items()}})
        self.env = os.environ | {"UV_CACHE_DIR": str(uv.cache_folder()), "UV_PYTHON_DOWNLOADS": "never"}

    def write(self) -> None:
        (self.folder / "cells.json").write_text(json.dumps(self.cells))
        shutil.copy(Path(__file__).with_name("baseline_noxfile.py"), self.folder / "noxfile.py")

    def works(self, number: int, **variables: str) -> bool:
        """Builds and imports one cell."""
        argv = [sys.executable, "-m", "nox", "-s", f"build({number})"]
        with (self.folder / f"baseline-{number}.log").open("wb") as log:
            return not subprocess.call(argv, cwd=self.folder, env=self.env | variables, stdout=log, stderr=log)

    def environment(self, number: int) -> Path:
        (found,) = self.folder.glob(f".nox/build*-{number}")
        return found
