"""`knowngood patch` gives the atlas's port of a published package."""

import argparse
import os
import sys
from pathlib import Path

from knowngood.atlas.ports import ported_release, settings_added_by
from knowngood.cli import console
from knowngood.errors import UsageError
from knowngood.own_files import PATCH, write_own
from knowngood.report.findings import wrapped
from knowngood.resources import ATLAS
from knowngood.results.atlas import find_package
from knowngood.sources.hunks import encoded

EXAMPLES = [
    "knowngood patch spatial-correlation-sampler > port.patch",
    "knowngood patch spatial-correlation-sampler==0.5.0 --into ported && pip install --no-build-isolation ./ported",
]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("package", metavar="PACKAGE[==VERSION]")
    parser.add_argument("--into", type=Path, metavar="DIR", help="write the patched release here, and not the diff")
    parser.add_argument("--from", dest="origin", type=Path, default=ATLAS, metavar="DIR", help="another atlas")


def execute(options: argparse.Namespace) -> int:
    folder: Path | None = options.into
    if folder and not _is_new_or_empty(folder):
        raise UsageError(f"{folder} exists already, and was left as it is", "name a new or empty folder")
    wanted = find_package(options.package, options.origin)
    patch, ported = ported_release(wanted, options.origin)
    if wanted.entry and wanted.entry.ported and (added := settings_added_by(wanted.entry.ported, wanted.entry)):
        console.PlainProgress().note(f"beside these edits, its build needs {', '.join(added)}")
    if not folder:
        sys.stdout.buffer.write(encoded(patch.text))
        return 0
    ported.copy_to(folder)
    if patch.risks and not os.path.lexists(folder / PATCH):  # a run in this folder then warns of those edits
        write_own(folder / PATCH, encoded(patch.text))
    reasons = [wrapped(reason, "  ") for reason in patch.reasons]
    console.show("\n".join([f"wrote {ported.info.name} to {folder}, with these changes:", *reasons]))
    return 0


def _is_new_or_empty(folder: Path) -> bool:
    if not os.path.lexists(folder):
        return True
    return folder.is_dir() and not any(folder.iterdir())
