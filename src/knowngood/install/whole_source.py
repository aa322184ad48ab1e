"""A release's files from its publisher's repository, for an sdist that lacks some of them."""

import re
from dataclasses import replace

from knowngood.addresses import without_login
from knowngood.causes import Cause
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch.git import Repository
from knowngood.install.outcome import CannotInstallError
from knowngood.model import Source
from knowngood.progress import Progress
from knowngood.resolve.plan import OriginKind, SourcePackage
from knowngood.sources import published


def lacks_its_kernels(source: SourcePackage) -> bool:
    snapshot = source.snapshot
    names_kernels = re.search(r"""\.cu["']""", snapshot.text("setup.py"))
    has_kernels = any(name.endswith(".cu") for name in snapshot.files)
    return source.origin.kind is OriginKind.INDEX and bool(names_kernels) and not has_kernels


def from_the_repository(source: SourcePackage, progress: Progress) -> SourcePackage:
    """Only the tag of this very release will do."""
    addresses = published.repositories_of(source.snapshot)
    release = source.version.partition("+")[0]
    problem = "its metadata names no repository"
    for address in addresses:
        repository = Repository(address)
        progress.update(source.name, f"its sdist lacks files; fetching {release} from {without_login(address)}")
        try:
            tags = {f"v{release}", release, f"{source.name}-{release}"}.intersection(repository.tags())
            if not tags:
                raise UsageError(f"{without_login(address)} has no tag for {release}")
            commit = repository.resolve(f"refs/tags/{min(tags)}")
            root = published.fetch_commit(repository, commit, may_download=True)
        except (UnavailableError, UsageError) as error:
            problem = error.message
            continue
        info = Source(name=source.snapshot.info.name, commit=commit)
        return replace(source, snapshot=published.snapshot_of_tree(root, info))
    message = f"the sdist of {source.name} {release} lacks some of its sources, and {problem}"
    fix = (
        f"build it from its repository:\n  knowngood install git+{without_login(addresses[0]) if addresses else 'URL'}"
    )
    raise CannotInstallError.of(Cause.SOURCE_MISSING, message, fix)
