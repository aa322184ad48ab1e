import argparse
from pathlib import Path

from knowngood.cli import console
from knowngood.errors import UsageError
from knowngood.files import write_atomically
from knowngood.model import Source
from knowngood.own_files import NOXFILE
from knowngood.report.findings import wrapped
from knowngood.report.starter import WORKFLOW, starter_config
from knowngood.sources.folder import list_source
from knowngood.sources.snapshot import Snapshot
from knowngood.sources.survey import survey_project
from knowngood.sources.traits import read_traits

EXAMPLES = ["knowngood init", "knowngood init ../my-extension"]
_KINDS = {"wheel": "its own wheel build", "jit": "torch's load()", "make": "a Makefile", "cmake": "CMake"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: this folder")
    parser.add_argument("--workflow", action="store_true", help="also write a nightly GitHub Actions workflow")


def execute(options: argparse.Namespace) -> int:
    folder: Path = options.folder
    config, noxfile = folder / "matrix.yaml", folder / "noxfile.py"
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    if options.workflow:
        workflow = folder / ".github/workflows/compatibility.yml"
        if workflow.exists():
            raise UsageError(f"{workflow} exists already, and was left as it is")
        write_atomically(workflow, WORKFLOW.read_bytes())
        console.show(f"wrote {workflow}\n  set the repository's variable KNOWNGOOD to what pip should install")
        if config.exists():
            return 0
    if config.exists():
        raise UsageError(f"{config} exists already, and was left as it is", "move it away to start again")
    snapshot = Snapshot(folder.resolve(), tuple(list_source(folder.resolve())[0]), ".", Source())
    survey = survey_project(snapshot, read_traits(snapshot))
    if survey.kind not in _KINDS:
        raise UsageError(
            f"{folder.resolve()} has no setup.py with an extension, no torch load() call, no Makefile and no "
            "CMakeLists.txt",
            "name the project's folder, or write `build.run` and `build.artifacts` into a matrix.yaml yourself",
        )
    write_atomically(config, starter_config(survey))
    lines = [
        f"This project builds with {_KINDS[survey.kind]}.",
        *(wrapped(f"trap: {trap}") for trap in survey.traps),
        f"wrote {config}",
    ]
    if not noxfile.exists():
        write_atomically(noxfile, NOXFILE)
        lines.append(f"wrote {noxfile}")
    elif "knowngood" not in noxfile.read_text(errors="replace"):
        lines.append(
            f"{noxfile} was left as it is; for `nox -s matrix`, add:\n  import knowngood.nox; knowngood.nox.register()"
        )
    console.show(
        "\n".join([*lines, "next: `knowngood plan` shows the cells and the download, and `knowngood run` builds them"])
    )
    return 0
