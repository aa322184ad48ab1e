"""`knowngood exec` runs a command with a toolkit and a compiler that fit the environment's torch."""

import argparse
import contextlib
import os

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.errors import UsageError
from knowngood.install.destination import Gpus, find_python
from knowngood.install.execute import variables_for
from knowngood.platforms import require_supported_platform
from knowngood.process import run_in_our_place

EXAMPLES = ["knowngood exec -- python train.py", "knowngood exec --env .venv --gpu H100 -- nvcc --version"]
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as from a shell


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_destination(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND ...")


def execute(options: argparse.Namespace) -> int:
    require_supported_platform()
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise UsageError("there is no command to run", "knowngood exec -- python train.py")
    with contextlib.ExitStack() as stack:
        with console.progress_display() as progress:
            variables = variables_for(find_python(options.env), Gpus(options.gpu), stack, progress)
        try:
            return run_in_our_place(command, os.environ | variables)
        except OSError as error:
            console.show(f"error: {command[0]}: {error.strerror}", to_stderr=True)
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
