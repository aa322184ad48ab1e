import argparse
from pathlib import Path

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.errors import EXIT_FAILED
from knowngood.machine.binaries import check_path
from knowngood.platforms import require_supported_platform
from knowngood.report.check import render_check

EXAMPLES = ["knowngood check build/my_ext.so", "knowngood check my_ext-1.0-cp312-cp312-linux_x86_64.whl --torch 2.7"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a library, executable, wheel or folder")
    against = parser.add_mutually_exclusive_group()
    against.add_argument(
        "--torch", type=shared.torch_version, metavar="V", help="check against this release, installed or not"
    )
    against.add_argument(
        "--python", metavar="EXE", help="check against this Python; default: the first on PATH with torch"
    )
    shared.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    require_supported_platform()
    found = check_path(options.path, options.torch, options.python)
    checked = found.checked
    if options.json:
        console.show_json(
            findings=checked.findings,
            links_with=found.links_with,
            archs=found.archs,
            against=checked.against,
            notes=checked.notes,
            files=found.files,
        )
    else:
        console.show(render_check(found))
    return EXIT_FAILED if checked.findings else 0
