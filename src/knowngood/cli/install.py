"""`knowngood install` puts working packages into an environment."""

import argparse
import contextlib
import signal
import sys
from pathlib import Path

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.config.values import suggestion
from knowngood.data.wheel_sources import wheel_sources
from knowngood.errors import EXIT_FAILED, UsageError
from knowngood.fetch.logins import hide_logins
from knowngood.install.arguments import Wishes
from knowngood.install.destination import Gpus, find_python
from knowngood.install.installation import InstallOptions, install
from knowngood.install.outcome import InstallOutcome
from knowngood.platforms import require_supported_platform
from knowngood.report.install import render_install
from knowngood.requirements import name_of

EXAMPLES = [
    "knowngood install torch-scatter xformers",
    "knowngood install -r requirements.txt",
    "knowngood install -e .",
    "knowngood install --mend",
]


def configure(parser: argparse.ArgumentParser) -> None:
    text = "as for pip: a requirement, a wheel, a folder or git+URL"
    parser.add_argument("what", nargs="*", metavar="WHAT", help=text)
    text = "all that this file lists; repeat it for more"
    parser.add_argument("-r", "--requirement", type=Path, action="append", default=[], metavar="FILE", help=text)
    text = "a folder whose Python files you go on editing"
    parser.add_argument("-e", "--editable", action="append", default=[], metavar="FOLDER", help=text)
    parser.add_argument("--mend", action="store_true", help="carry out what `check --env` plans")
    text = "take the newest releases that fit, also of what is installed; torch stays"
    parser.add_argument("-U", "--upgrade", action="store_true", help=text)
    shared.add_destination(parser)
    parser.add_argument("--dry-run", action="store_true", help="only show the plan")
    text = "also take this third party's builds; repeat it for more"
    parser.add_argument("--trust", action="append", default=[], metavar="SOURCE", help=text)
    parser.add_argument("-i", "--index-url", metavar="URL", help="the index to use in place of the default one")
    shared.add_places(parser)
    parser.add_argument("--no-index", action="store_true", help="take packages only from --find-links")
    text = "change a Python that the system manages"
    parser.add_argument("--break-system-packages", action="store_true", help=text)
    text = "changes nothing, since a build always sees your torch; many a README has it"
    parser.add_argument("--no-build-isolation", action="store_true", help=text)
    shared.add_engine(parser)
    shared.add_network(parser)
    shared.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    require_supported_platform()
    _check_options(options)
    shared.choose_network(options)
    wishes = Wishes(extra_indexes=options.extra_index_url, find_links=options.find_links, no_index=options.no_index)
    wishes.index, wishes.upgrades = options.index_url, options.upgrade
    for text in options.what:
        wishes.add(text)
    names_torch = any(name_of(requirement) == "torch" for requirement in wishes.requirements)
    for folder in options.editable:
        wishes.add(folder, is_editable=True)
    for path in options.requirement:
        wishes.read_file(path)
    hide_logins([wishes.index or "", *wishes.extra_indexes, *wishes.find_links])

    install_options = InstallOptions(
        typed=options.typed[1:],
        names_torch=names_torch,
        mends=options.mend,
        is_dry_run=options.dry_run,
        only_downloads=options.download_only,
        trusted=options.trust,
        engine=options.engine,
        breaks_system_packages=options.break_system_packages,
        on_commit=_ignore_interrupts,
    )
    with console.progress_display() as progress:
        for option in dict.fromkeys(wishes.ignored_options):
            progress.note(f"{option} in the requirements file is ignored")
        outcome = install(wishes, find_python(options.env), Gpus(options.gpu), install_options, progress)
    # Once the environment has changed, the status must say so, also if nobody reads our output any more.
    with contextlib.suppress(OSError) if outcome.changed else contextlib.nullcontext():
        _show(outcome, options)
    return EXIT_FAILED if outcome.findings else 0


def _check_options(options: argparse.Namespace) -> None:
    asks_for_packages = options.what or options.requirement or options.editable
    if options.dry_run and options.download_only:
        raise UsageError("--download-only shows the plan too", "leave --dry-run out")
    if options.mend and asks_for_packages:
        raise UsageError("--mend goes by itself", "mend first, and then install")
    if not (options.mend or asks_for_packages):
        raise UsageError("there is nothing to install", "name a package, or pass -r FILE, -e FOLDER or --mend")
    third_parties = [source.name for source in wheel_sources() if source.party == "third-party"]
    for name in options.trust:
        if name not in third_parties:
            raise UsageError(f"--trust {name}: no third party has this name", suggestion(name, third_parties))


def _ignore_interrupts() -> None:
    """The change takes a moment, and an exit status of 130 would deny that it was made."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


def _show(outcome: InstallOutcome, options: argparse.Namespace) -> None:
    console.show(render_install(outcome, options.dry_run, options.download_only), to_stderr=options.json)
    if options.json:
        fields = ("changed", "removed", "findings", "packages", "notes")
        console.show_json(**{name: getattr(outcome, name) for name in fields})
        sys.stdout.flush()
