"""`knowngood init` writes a first matrix.yaml and noxfile.py."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from knowngood.cli import console
from knowngood.errors import UsageError
from knowngood.files import write_atomically
from knowngood.own_files import NOXFILE
from knowngood.report.findings import wrapped
from knowngood.scaffold import origin
from knowngood.scaffold.layout import nested_extensions
from knowngood.scaffold.project import survey_project
from knowngood.scaffold.starter_files import WORKFLOW, prebuilt_config, starter_config
from knowngood.scaffold.survey import Survey
from knowngood.sources.build_traits import read_traits
from knowngood.sources.declared_requirements import wheel_requirements

EXAMPLES = [
    "knowngood init",
    "knowngood init ../my-extension",
    "knowngood init --pypi torchsort==0.1.10 torchsort",
    "knowngood init --git https://example.org/kernels.git --ref v2 --subdir extension",
]
_KINDS = {"wheel": "its own wheel build", "jit": "torch's load()", "make": "a Makefile", "cmake": "CMake"}
_FIX_FOR_A_SOURCE = (
    "name the extension's folder with --subdir, or write `build.run` and `build.artifacts` into a matrix.yaml"
)
_FIX_FOR_A_WHEEL = "it is published only as wheels; --prebuilt tests those as they are"


def configure(parser: argparse.ArgumentParser) -> None:
    text = "the project, or with --pypi or --git the place for its config; default: this folder"
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help=text)
    elsewhere = parser.add_mutually_exclusive_group()
    elsewhere.add_argument("--pypi", metavar="NAME[==VERSION]", help="start from a release on the package index")
    elsewhere.add_argument("--git", metavar="URL", help="start from a repository")
    parser.add_argument("--ref", help="with --git: a commit, tag or branch")
    parser.add_argument("--prebuilt", action="store_true", help="with --pypi: test its published wheel as it is")
    parser.add_argument("--subdir", metavar="DIR", help="the extension's folder inside the source")
    parser.add_argument("--workflow", action="store_true", help="also write a nightly GitHub Actions workflow")


def execute(options: argparse.Namespace) -> int:
    _check_options(options)
    folder: Path = options.folder
    config = folder / "matrix.yaml"
    if options.workflow:
        _write_workflow(folder / ".github/workflows/compatibility.yml")
        if os.path.lexists(config):  # the user only wanted the workflow
            return 0
    if os.path.lexists(config):
        raise UsageError(f"{config} exists already, and was left as it is", "move it away to start again")

    lines = _init_prebuilt(options, config) if options.prebuilt else _init_from_source(options, config)
    console.show("\n".join(lines))
    return 0


def _is_local(options: argparse.Namespace) -> bool:
    return options.pypi is None and options.git is None


def _check_options(options: argparse.Namespace) -> None:
    folder: Path = options.folder
    # For someone else's source, a missing folder is created.
    if not folder.is_dir() and (_is_local(options) or folder.exists()):
        raise UsageError(f"{folder} is not a folder")
    if options.ref and not options.git:
        raise UsageError("--ref goes with --git")
    if options.prebuilt and (options.pypi is None or options.subdir):
        raise UsageError("--prebuilt goes with --pypi, and with no --subdir")


def _init_prebuilt(options: argparse.Namespace, config: Path) -> list[str]:
    """Writes the config, and returns the lines to show."""
    root, source = _find_source(options)
    requirements = wheel_requirements(origin.snapshot_of(root, None, False))
    write_atomically(config, prebuilt_config(source["pypi"], requirements))
    return [f"wrote {config}", "next: `knowngood run` imports the wheel with each torch"]


def _init_from_source(options: argparse.Namespace, config: Path) -> list[str]:
    """Writes the config and the noxfile, and returns the lines to show."""
    root, source = _find_source(options)
    subdir = options.subdir
    snapshot = origin.snapshot_of(root, subdir, _is_local(options))
    traits = read_traits(snapshot)
    survey = survey_project(snapshot, traits)
    nested = nested_extensions(snapshot)
    if nested and (not survey or (survey.kind == "make" and not survey.artifacts)):
        subdir = os.path.normpath(os.path.join(snapshot.subdir, nested[0]))
        snapshot = replace(snapshot, subdir=subdir)
        traits = read_traits(snapshot)
        survey = survey_project(snapshot, traits)
        if survey:
            others = f". Others are in {', '.join(nested[1:])}; --subdir chooses one" if nested[1:] else ""
            survey.traps.insert(0, f"the extension is in {subdir}, which the config names{others}")
    if not survey:
        name = next(iter(source.values()), root)  # the release, the repository or the folder
        raise UsageError(
            f"{name} has no setup.py with an extension, no torch load() call, no Makefile and no CMakeLists.txt",
            _FIX_FOR_A_WHEEL if "kind" in source else _FIX_FOR_A_SOURCE,
        )
    if subdir:
        source = (source or {"folder": "."}) | {"subdir": subdir}
    write_atomically(config, starter_config(survey, traits.requirements, source))
    if survey.may_hide_a_switch and _ask_for_a_switch(survey, config):
        write_atomically(config, starter_config(survey, traits.requirements, source))

    lines = [f"This project builds with {_KINDS[survey.kind]}."]
    lines += [wrapped(f"trap: {trap}") for trap in survey.traps]
    lines.append(f"wrote {config}")
    lines += _write_noxfile(config.with_name("noxfile.py"))
    lines.append("next: `knowngood plan` shows the cells and the download, and `knowngood run` builds them")
    return lines


def _ask_for_a_switch(survey: Survey, config: Path) -> bool:
    from knowngood.run.asking import cuda_switch_of

    with console.progress_display() as progress:
        switch = cuda_switch_of(config, progress)
    if switch:
        survey.add_switch(switch)
        survey.traps.append(f"CUDA is built only with {switch}, which the config sets")
    return bool(switch)


def _find_source(options: argparse.Namespace) -> origin.Origin:
    if options.pypi is not None:
        return origin.from_index(options.pypi, options.prebuilt)
    if options.git is not None:
        return origin.from_repository(options.git, options.ref)
    return options.folder.resolve(), {}


def _write_workflow(path: Path) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} exists already, and was left as it is")
    write_atomically(path, WORKFLOW.read_bytes())
    console.show(f"wrote {path}\n  set the repository's variable KNOWNGOOD to what pip should install")


def _write_noxfile(noxfile: Path) -> list[str]:
    """Returns the lines to show. An existing noxfile is never changed."""
    if not os.path.lexists(noxfile):
        write_atomically(noxfile, NOXFILE)
        return [f"wrote {noxfile}"]
    if noxfile.is_file() and "knowngood" in noxfile.read_text(errors="replace"):
        return []
    return [
        f"{noxfile} was left as it is; for `nox -s matrix`, add:",
        "  import knowngood.nox; knowngood.nox.register()",
    ]
