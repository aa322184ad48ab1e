"""`knowngood index` extends or rebuilds the symbol index."""

import argparse
from pathlib import Path

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.data.symbol_index import index_path, own_index_folder
from knowngood.diagnose.index_builder import extend_index
from knowngood.platforms import X86_64, judge_for, judged
from knowngood.report.text import plural

EXAMPLES = ["knowngood index torch", "knowngood index cudart --rebuild --out src/knowngood/data"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("family", choices=("torch", "cudart"), help="torch's libraries, or the CUDA runtime")
    parser.add_argument("releases", nargs="*", metavar="RELEASE", help="default: all that the index lacks")
    parser.add_argument("--rebuild", action="store_true", help="start from nothing")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: the cache, where `check` and `explain` find it"
    )
    shared.add_platform(parser, "this machine's")


def execute(options: argparse.Namespace) -> int:
    if options.family == "cudart":  # one index serves every platform, and only this one has the old runtimes
        judge_for(X86_64.name)
    elif options.platform:
        judge_for(options.platform)
    folder = options.out or own_index_folder()
    with console.progress_display() as progress:
        added = extend_index(options.family, folder, options.releases, options.rebuild, progress)
    if added:
        console.show(f"read {plural(len(added), 'release')} into {index_path(options.family, folder, judged())}")
    else:
        console.show("the index has every release already")
    return 0
