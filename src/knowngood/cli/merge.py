import argparse
from pathlib import Path

from knowngood.cli import console, finishing
from knowngood.cli import options as shared
from knowngood.config.load import load_project
from knowngood.handoff.merge import merge_files
from knowngood.handoff.wheels.index import WheelFolder
from knowngood.report.pages import write_wheels_page
from knowngood.results.store import Store
from knowngood.results.wheel_list import WHEEL_LIST, WHEELS

EXAMPLES = ["knowngood merge kernel-results.json --profile gpu", "knowngood merge shard-1/ shard-2/"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="a bundle's results, a results.json, or its folder"
    )
    for add in (shared.add_project, shared.add_out, finishing.add_options):
        add(parser)


def execute(options: argparse.Namespace) -> int:
    project = load_project(options.config, options.profile) if options.config.exists() else None
    store = Store(shared.results_folder(options))
    shards_wheels = [WheelFolder(path / WHEELS) for path in options.files if (path / WHEELS / WHEEL_LIST).is_file()]
    for wheels in shards_wheels:
        wheels.require_whole()
    merged = merge_files(options.files, store, project, console.PlainProgress())
    if shards_wheels:
        _take_wheels(shards_wheels, store)
    for left in merged.left:
        console.show(f"the GPU machine left {left.id}: {left.reason}", to_stderr=True)
    return finishing.finish(options, store, merged.cells, were_run_here=False)


def _take_wheels(shards: list[WheelFolder], store: Store) -> None:
    with WheelFolder.opened(store.wheels_folder.resolve()) as target:
        for shard in shards:
            target.take_from(shard)
    write_wheels_page(target.path)
