"""Zipping a build under its new name. Only its .dist-info folder changes, and equal builds give equal bytes."""

import base64
import csv
import hashlib
import io
import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from knowngood.files import walk_files
from knowngood.model import FORMAT
from knowngood.wheels.green_builds import GreenBuild
from knowngood.wheels.labels import WheelName

_OF_THE_RUN = {"log", "log_excerpt", "reused", "stale", "seconds", "timing", "loaded_with", "known_failure", "between"}
_REPLACED = ("METADATA", "WHEEL", "RECORD", "RECORD.jws", "RECORD.p7s")


def metadata_of(build: GreenBuild, name: WheelName) -> bytes:
    """METADATA with the new version and requirements. It is edited as text, since a parser would refold long lines."""
    lines = [f"Version: {name.version}"]
    if name.requires_torch:
        lines.append(f"Requires-Dist: {name.requires_torch}")
    lines += [f"Requires-Dist: {package}" for package in build.undeclared]
    text = re.sub(r"(?im)^Version:.*", "\n".join(lines), build.info("METADATA"), count=1)
    return text.encode(errors="surrogateescape")


def _wheel_file(build: GreenBuild, name: WheelName, platform: str) -> bytes:
    kept = [line for line in build.info("WHEEL").splitlines() if not re.match(r"Tag:|Build:|Root-Is-Purelib:|$", line)]
    tags = [f"Tag: {interpreter}-{abi}-{platform}" for interpreter, abi in name.python_tags]
    return "\n".join([*kept, "Root-Is-Purelib: false", *tags, ""]).encode(errors="surrogateescape")


def _provenance(build: GreenBuild, patches: Mapping[str, bytes]) -> dict[str, bytes]:
    """The cell's result and its patches, for the wheel's .dist-info folder."""
    files = {}
    for number, patch in enumerate(build.result.patches, 1):
        files[f"patches/{number}-{Path(patch).name}"] = patches[patch]
    result = build.result.but(patch_sources=list(files)).model_dump(mode="json", exclude=_OF_THE_RUN)
    files["result.json"] = json.dumps({"format": FORMAT, **result}, indent=1).encode()
    return {f"knowngood/{name}": content for name, content in files.items()}


def _built_files(build: GreenBuild, name: WheelName) -> Iterator[tuple[str, Path]]:
    info = build.info_folders[0]
    for path in walk_files(build.installed.folder):
        top, slash, rest = path.relative_to(build.installed.folder).as_posix().partition("/")
        if top in (info.name, f"{info.stem}.data"):
            top = name.stem + Path(top).suffix
        if not (path.parent == info and path.name in _REPLACED):
            yield top + slash + rest, path


def pack(
    build: GreenBuild, name: WheelName, platform: str, patches: Mapping[str, bytes], folder: Path, fast: bool
) -> Path:
    """`patches` has the text of each of the config's, and `fast` leaves the files uncompressed."""
    info = {"METADATA": metadata_of(build, name), "WHEEL": _wheel_file(build, name, platform)}
    members: dict[str, Path | bytes] = dict(_built_files(build, name))
    for file, content in (info | _provenance(build, patches)).items():
        members[f"{name.stem}.dist-info/{file}"] = content

    return write_wheel(members, f"{name.stem}.dist-info", folder / name.file(platform), fast)


def write_wheel(members: Mapping[str, Path | bytes], info: str, target: Path, fast: bool) -> Path:
    """`info` is the name of its .dist-info folder, to which this adds the RECORD."""
    record_name, record = f"{info}/RECORD", io.StringIO()
    target.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_STORED if fast else zipfile.ZIP_DEFLATED) as archive:
        rows = [_add(archive, member, members[member]) for member in sorted(members, key=_metadata_last)]
        csv.writer(record, lineterminator="\n").writerows([*rows, (record_name, "", "")])
        _add(archive, record_name, record.getvalue().encode())
    return target


def _metadata_last(member: str) -> tuple[bool, str]:
    return member.partition("/")[0].endswith(".dist-info"), member


def _add(archive: zipfile.ZipFile, member: str, content: Path | bytes) -> tuple[str, str, int]:
    """Returns its row of RECORD."""
    entry = zipfile.ZipInfo(member)  # dated 1980
    source: io.BufferedReader | io.BytesIO
    if isinstance(content, Path):
        source, is_program = content.open("rb"), os.access(content, os.X_OK)
    else:
        source, is_program = io.BytesIO(content), False
    mode = 0o100755 if is_program else 0o100644
    entry.external_attr = mode << 16
    entry.compress_type = archive.compression
    with source:
        digest = hashlib.file_digest(source, "sha256").digest()
        entry.file_size = source.seek(0, os.SEEK_END)
        source.seek(0)
        with archive.open(entry, "w") as sink:
            shutil.copyfileobj(source, sink)
    return member, f"sha256={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}", entry.file_size
