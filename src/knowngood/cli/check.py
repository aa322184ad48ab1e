import argparse
from pathlib import Path

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.errors import EXIT_FAILED, UsageError
from knowngood.platforms import judge_for, judged, judges_another_machine, require_supported_platform

EXAMPLES = [
    "knowngood check --env",
    "knowngood check --env .venv --prove",
    "knowngood check my_ext-1.0-cp312-cp312-linux_x86_64.whl --torch 2.7",
]


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("path", nargs="?", type=Path, metavar="PATH", help="a library, executable, wheel or folder")
    shared.add_env(what, "a whole environment, by its interpreter or its folder")
    against = parser.add_mutually_exclusive_group()
    against.add_argument(
        "--torch", type=shared.torch_version, metavar="V", help="check PATH against this release, installed or not"
    )
    against.add_argument(
        "--python", metavar="EXE", help="check PATH against this Python; default: its own, or one with torch"
    )
    parser.add_argument("--prove", action="store_true", help="with --env: try the plan in a copy, and import there")
    shared.add_platform(parser, "the binary's own")
    shared.add_places(parser)
    shared.add_engine(parser)
    shared.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    require_supported_platform()
    if options.path:
        if options.prove or options.engine or options.find_links or options.extra_index_url:
            raise UsageError("--prove, --engine, --find-links and --extra-index-url go with --env, not with PATH")
        return _check_path(options)
    if options.torch or options.python:
        raise UsageError("--env checks an environment with its own Python and torch", "name it: --env PYTHON")
    shared.require_own_platform(options, "--env")
    return _check_environment(options)


def _check_path(options: argparse.Namespace) -> int:
    from knowngood.diagnose.binary_files import platform_at
    from knowngood.environment.check_path import check_path
    from knowngood.report.check import render_check

    judge_for(options.platform or platform_at(options.path).name)
    if options.python and judges_another_machine():
        message = f"{options.path} is for {judged().name}, and no Python of this machine can load it"
        raise UsageError(message, "name a release with --torch")
    checked = check_path(options.path, options.torch, options.python, console.PlainProgress())
    if options.json:
        fields = ("findings", "links_with", "archs", "against", "notes", "files")
        console.show_json(**{name: getattr(checked, name) for name in fields}, platform=judged().name)
    else:
        console.show(render_check(checked))
    return EXIT_FAILED if checked.findings else 0


def _check_environment(options: argparse.Namespace) -> int:
    from knowngood.environment.checkup import check_environment
    from knowngood.environment.environment import Environment, find_interpreter
    from knowngood.fetch.places import Places
    from knowngood.report.environment import checkup_fields, render_checkup, render_proof
    from knowngood.results.atlas import Atlas

    places = Places(tuple(options.extra_index_url), tuple(options.find_links))
    progress = console.PlainProgress()
    environment = Environment.of(find_interpreter(options.env), places)
    checkup = check_environment(environment, Atlas(), progress)
    if not options.json:  # now, since the proof takes a while
        console.show(render_checkup(checkup))
    proof = None
    if options.prove:
        from knowngood.environment.proof import prove

        proof = prove(checkup.environment, checkup.wheel_plan, options.engine, progress)
    if options.json:
        console.show_json(**checkup_fields(checkup, proof))
    elif proof:
        console.show(f"\n{render_proof(proof)}")
    if checkup.has_failures or (proof and not proof.passed):
        return EXIT_FAILED
    return 0
