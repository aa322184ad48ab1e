"""What a user would write without knowngood: one uv environment and one build for each cell."""

import json
import shutil
from pathlib import Path

import nox

CELLS = json.loads(Path("cells.json").read_text())


@nox.session(venv_backend="uv", python=CELLS[0]["python"])
@nox.parametrize("cell", CELLS, ids=[str(number) for number in range(len(CELLS))])
def build(session: nox.Session, cell: dict) -> None:
    source = shutil.copytree("source", Path(session.create_tmp(), "source"))
    session.env.update(cell["env"])
    session.install(*cell["requirements"])
    session.install("--no-build-isolation", "--no-deps", str(source))
    session.run("python", "-c", f"import {cell['module']}")
