"""An editable install, made from an ordinary wheel.

A back end's own editable build would run in the user's checkout. So we build a copy, and then leave out of the wheel
each package that the checkout has. As with pip, the compiled modules of such a package go into the checkout.
"""

import os
import re
from pathlib import Path

from knowngood.environment.library_files import stem_of
from knowngood.fetch import archives
from knowngood.files import walk_files
from knowngood.install.staging import Editable
from knowngood.resolve.plan import SourcePackage
from knowngood.sources.snapshot import Snapshot
from knowngood.wheels.repack import write_wheel

# For a package whose folder has another name.
_REDIRECT = """\
import importlib.util, sys

spec = importlib.util.spec_from_file_location(__name__, {path!r})
sys.modules[__name__] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
"""


def checkout_of_copy(source: SourcePackage) -> Path:
    """The user's folder that the snapshot's root is a copy of."""
    levels_up = len(Path(source.snapshot.subdir).parts)
    return Path(source.origin.address, *[".."] * levels_up).resolve()


def make_editable(wheel: Path, source: SourcePackage, folder: Path) -> tuple[Path, Editable]:
    """Returns the wheel to install. `folder` is scratch space, and must last until the files are in place."""
    snapshot, checkout, unpacked = source.snapshot, checkout_of_copy(source), folder / "unpacked"
    archives.unpack(wheel, unpacked)
    info = next(unpacked.glob("*.dist-info"))
    members: dict[str, Path | bytes] = {}
    in_checkout: dict[str, Path] = {}
    search_path: dict[Path, None] = {}
    pointers = []
    older: list[Path] = []
    for entry in sorted(unpacked.iterdir()):
        files = list(walk_files(entry)) if entry.is_dir() else [entry]
        place = _place_in(snapshot, entry)
        if place is None:
            members |= {str(file.relative_to(unpacked)): file for file in files if file != info / "RECORD"}
            continue
        if os.path.basename(place) == entry.name:
            search_path[(checkout / place).parent] = None
        else:
            pointers.append(f"{entry.name}.py")
            members[pointers[-1]] = _REDIRECT.format(path=str(checkout / place / "__init__.py")).encode()
        older += [*(checkout / place).parent.glob("*.so"), *(checkout / place).rglob("*.so")]
        for file in files:
            name = os.path.normpath(os.path.join(place, file.relative_to(entry)))
            if not snapshot.content(name) or (file.suffix == ".so" and snapshot.data(name) != file.read_bytes()):
                in_checkout[name] = file
    if search_path:
        pointers.append(f"__editable__.{info.stem}.pth")
        members[pointers[-1]] = b"".join(os.fsencode(f"{path}\n") for path in search_path)
    thin = write_wheel(members, info.name, folder / wheel.name, fast=True)
    replaced = {_module_of(checkout / name) for name in in_checkout if name.endswith(".so")}
    staying = [path for path in older if path.is_relative_to(checkout) and _module_of(path) not in replaced]
    libraries = {os.path.relpath(path, checkout): path for path in staying}
    return thin, Editable(checkout, snapshot.root, in_checkout, pointers, libraries)


def _module_of(library: Path) -> Path:
    return library.with_name(stem_of(library))


def _place_in(snapshot: Snapshot, entry: Path) -> str | None:
    """Where the source has a package or a module of the wheel. None for what only the build makes."""
    own = [os.path.normpath(f"{snapshot.subdir}/{name}") for name in snapshot.names if not re.match("build/", name)]
    if entry.is_file():
        namesakes = [name for name in own if f"/{name}".endswith(f"/{entry.name}")] if entry.suffix == ".py" else []
        return min(namesakes, key=len, default=None)
    modules = [file.relative_to(entry).as_posix() for file in walk_files(entry) if file.suffix == ".py"]
    if not modules or not entry.name.isidentifier():
        return None

    def likeness(place: str) -> tuple[bool, int, int]:
        equal = sum(
            snapshot.data(os.path.normpath(f"{place}/{name}")) == (entry / name).read_bytes() for name in modules
        )
        return os.path.basename(place) == entry.name, equal, -len(place)

    marker = min(modules, key=lambda name: (name != "__init__.py", len(name)))
    places = [name.removesuffix(marker).rstrip("/") or "." for name in own if f"/{name}".endswith(f"/{marker}")]
    best = max(places, key=likeness, default=None)
    if best is None:
        return None
    has_its_name, equal, _ = likeness(best)
    is_renamed = (
        marker == "__init__.py" and equal == len(modules) and any((entry / name).stat().st_size for name in modules)
    )
    return best if has_its_name or is_renamed else None
