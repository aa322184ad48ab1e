"""The atlas's port of a release that is about to be built."""

import contextlib

from knowngood.atlas.ports import ported_release
from knowngood.environment.distributions import Distribution
from knowngood.errors import UsageError
from knowngood.install.build_settings import atlas_entry_for
from knowngood.own_files import PATCH
from knowngood.resolve.builds import needs_the_port
from knowngood.resolve.plan import OriginKind, SourcePackage
from knowngood.results.atlas import PORT, Atlas, find_package
from knowngood.sources.patches import Patch
from knowngood.sources.snapshot import Snapshot
from knowngood.versions import TorchVersion


def needs_the_atlas_port(source: SourcePackage, torch: TorchVersion | None, atlas: Atlas) -> bool:
    entry = atlas_entry_for(source.name, source.version, atlas)
    return needs_the_port(source.name, source.version, source.origin, torch, entry)


def lacks_the_atlas_port(installed: Distribution, torch: TorchVersion | None, atlas: Atlas) -> bool:
    """pip installs a package that compiles on first use with any torch, also one for which it needs our patch."""
    entry = atlas_entry_for(installed.name, installed.version, atlas)
    if not (entry and entry.installation.builds_on_first_use) or installed.read(PATCH):
        return False
    return needs_the_port(installed.name, installed.version, installed.origin, torch, entry)


def atlas_port_of(source: SourcePackage, atlas: Atlas) -> tuple[Patch, Snapshot] | None:
    """The patch, and the source with it."""
    entry = atlas_entry_for(source.name, source.version, atlas)
    is_the_sdist = source.origin.kind is OriginKind.INDEX and not source.snapshot.info.commit
    if not (entry and entry.ported and is_the_sdist):
        return None
    wanted = find_package(f"{entry.package}=={source.version.partition('+')[0]}", atlas.folder)
    if wanted.folder and (wanted.folder / PORT).exists():
        with contextlib.suppress(UsageError):  # it is for another release
            return ported_release(wanted, atlas.folder, source.snapshot)
    return None
