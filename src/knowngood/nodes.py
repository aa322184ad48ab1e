"""Locks that hold between the nodes of a cluster.

On a shared file system flock may keep out only the processes of the same node: GPFS and BeeGFS work so by default, and
Lustre and NFS with a mount option. So there the holder of a lock also leaves a claim, a file that other nodes respect.
"""

import contextlib
import errno
import functools
import hashlib
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

_SHARED = re.compile(r"nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|panfs|wekafs|afs|dvs|fuse(\..+)?")
_RENEWED_EVERY_SECONDS = 20
_ABANDONED_AFTER_SECONDS = 300  # its node was switched off, or its process killed
_own_claims: set[Path] = set()


def this_node() -> str:
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:12]


@functools.cache
def _mounts() -> dict[Path, str]:
    """The kind of file system at each mount point."""
    kinds = {}
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/mounts").read_bytes().splitlines():
            _, place, kind, *_ = line.split()
            unescaped = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), place)
            kinds[Path(os.fsdecode(unescaped))] = kind.decode()
    return kinds


def is_shared(path: Path) -> bool:
    """Whether other machines may write to the file system that holds this path."""
    kinds = _mounts()
    real = Path(os.path.realpath(path))
    kind = next((kinds[folder] for folder in (real, *real.parents) if folder in kinds), "")
    return bool(_SHARED.fullmatch(kind))


@contextlib.contextmanager
def claimed(lock: Path, shared: bool) -> Iterator[bool]:
    """Yields whether no other node stands in the way. The caller holds flock, which decides within this node."""
    if not is_shared(lock):
        yield True
        return
    folder = lock.with_name(f"{lock.name}.claims")
    claim = folder / f"{this_node()}-{uuid.uuid4().hex[:8]}.{'shared' if shared else 'sole'}"
    _start_renewing()
    _create(claim)
    _own_claims.add(claim)
    try:
        # Each looks only after it has left its own claim, so of two that come at once at least one sees the other.
        yield not _is_contested(claim, shared)
    finally:
        _own_claims.discard(claim)
        claim.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it holds other claims
            folder.rmdir()


def _create(claim: Path) -> None:
    while True:
        try:
            claim.parent.mkdir(parents=True, exist_ok=True)
            return claim.touch()
        except OSError as error:
            # These say that the last holder has just removed the folder, unless something else has its name.
            is_taken = claim.parent.is_file() or claim.parent.is_symlink()
            if error.errno not in (errno.ENOENT, errno.EEXIST, errno.ESTALE) or is_taken:
                raise


def _is_contested(own: Path, shared: bool) -> bool:
    now = own.stat().st_mtime  # by the file server's clock, which dates the other claims too
    for claim in own.parent.iterdir():
        if claim == own:
            continue
        with contextlib.suppress(FileNotFoundError):
            could_share = shared and claim.suffix == ".shared"
            is_from_here = claim.name.startswith(this_node())
            # flock would have refused us if the process that left such a claim on this node were alive.
            if (is_from_here and not could_share) or now - claim.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                claim.unlink()
            elif not could_share:
                return True
    return False


@functools.cache
def _start_renewing() -> None:
    def renew() -> None:
        while True:
            time.sleep(_RENEWED_EVERY_SECONDS)
            for claim in list(_own_claims):
                with contextlib.suppress(OSError):
                    os.utime(claim)

    threading.Thread(target=renew, daemon=True).start()
