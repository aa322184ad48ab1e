"""CUDA toolkits from NVIDIA's Debian packages, for the releases that its archive lacks. They are only unpacked.

NVIDIA's download site keeps them beside the archive, in a flat repository for each distribution and processor.
"""

import io
import os
import posixpath
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path

from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import archives
from knowngood.layers import toolkit
from knowngood.layers.spec import LayerSpec
from knowngood.model import Package
from knowngood.platforms import HOST
from knowngood.redaction import redact
from knowngood.versions import CudaVersion, natural_key

_REPOSITORY = f"repos/ubuntu2004/{HOST.nvidias_name}"  # the last Ubuntu that has every CUDA 11
_CORE = ("cuda-nvcc", "cuda-cudart", "cuda-cudart-dev")
# Thrust and CUB are cuda-thrust in 11.3, and then cuda-cccl. cuda_profiler_api.h comes with cuda-nvprof before 11.8.
_OTHERS = (
    "cuda-thrust", "cuda-cccl", "cuda-driver-dev", "cuda-nvrtc", "cuda-nvrtc-dev", "cuda-nvtx", "cuda-nvprof",
    "cuda-profiler-api", "cuda-cupti", "cuda-cupti-dev", "libcublas", "libcublas-dev", "libcusparse", "libcusparse-dev",
    "libcusolver", "libcusolver-dev", "libcurand", "libcurand-dev",
)  # fmt: skip
_FIX = "check `cuda_archive`"


def _site_of(archive: str) -> str:
    return archive.rstrip("/").rpartition("/")[0] if archive.rstrip("/").endswith("/redist") else archive.rstrip("/")


def pin(cuda: CudaVersion, archive: str) -> LayerSpec | None:
    """None where there is no such repository, or it has no compiler of this release."""
    url, ending = f"{_site_of(archive)}/{_REPOSITORY}/Packages.gz", f"-{cuda.major}-{cuda.minor}"
    newest: dict[str, Package] = {}
    try:
        wanted = {name + ending for name in (*_CORE, *_OTHERS)}
        listed = [_package(paragraph) for paragraph in _paragraphs_at(url) if paragraph["Package"] in wanted]
    except (TypeError, ValueError, zlib.error) as error:
        raise UnavailableError(f"{redact(url)} is no list of Debian packages: {error}", _FIX) from None
    for package in sorted(listed, key=lambda package: natural_key(package.version)):
        newest[package.name] = package
    if not all(name + ending in newest for name in _CORE):
        return None
    return LayerSpec(role="cuda", version=str(cuda), origin="debs", packages=[newest[name] for name in sorted(newest)])


def _paragraphs_at(url: str) -> Iterator[Message]:
    from knowngood.fetch import http

    try:
        packed, _ = http.page_at(url)
    except http.NotFoundError:
        return
    text = zlib.decompressobj(wbits=31).decompress(packed, http.MAX_PAGE_BYTES).decode(errors="replace")
    yield from map(HeaderParser().parsestr, text.split("\n\n"))


def _package(paragraph: Message) -> Package:
    name, sha256 = paragraph["Package"], paragraph.get("SHA256", "")
    if len(sha256) != 64:
        raise ValueError(f"{name} has no SHA256")
    file = posixpath.basename(paragraph["Filename"])
    return Package(name=name, version=paragraph["Version"], file=file, sha256=sha256, size=int(paragraph["Size"]))


def install(spec: LayerSpec, archive: str | None, target: Path, on_status: Callable[[str], None]) -> None:
    if not archive:
        message = "the lock takes it from NVIDIA's Debian packages, and `cuda_archive` is none"
        raise UnavailableError(message, "run with --update")
    for package in spec.packages:
        _add(package, f"{_site_of(archive)}/{_REPOSITORY}", f"usr/local/cuda-{spec.version}", target, on_status)
    if not (target / "bin/nvcc").is_file():
        raise UnavailableError("its packages hold no bin/nvcc", _FIX)
    toolkit.link_the_target(target)


def _add(package: Package, repository: str, prefix: str, target: Path, on_status: Callable[[str], None]) -> None:
    from knowngood.fetch import http

    def show(size: int) -> None:
        on_status(f"{package.name}: {size >> 20} of {(package.size or 0) >> 20} MB")

    with tempfile.TemporaryDirectory(dir=target) as scratch:
        deb, data, unpacked = (Path(scratch, name) for name in (package.file, "data.tar", "unpacked"))
        http.download(f"{repository}/{package.file}", deb, package.sha256, show, server="the server")
        on_status(f"unpacking {package.name}")
        _copy_out_its_data(deb, data)
        archives.unpack(data, unpacked)
        files = unpacked / prefix
        # These two are links into the target's folder, which dpkg follows when another package has files in them.
        for link, folder in (("include", "include"), ("lib64", "lib")):
            if (files / link).is_symlink():
                (files / link).unlink()
            elif (files / link).is_dir():
                _merge(files / link, target / HOST.cuda_target / folder)
        if files.is_dir():
            _merge(files, target)


def _merge(source: Path, target: Path) -> None:
    for folder, folders, names in os.walk(source):
        place = target / os.path.relpath(folder, source)
        place.mkdir(parents=True, exist_ok=True)
        for name in [*names, *(name for name in folders if Path(folder, name).is_symlink())]:
            os.replace(Path(folder, name), place / name)
    shutil.rmtree(source)


def _copy_out_its_data(deb: Path, data: Path) -> None:
    """A .deb is an ar archive whose last member is a tar file. Each member has a header of 60 bytes."""
    with deb.open("rb") as stream, data.open("wb") as output:
        if stream.read(8) == b"!<arch>\n":
            while (header := stream.read(60))[48:58].strip().isdigit():
                if header.startswith(b"data.tar"):
                    return shutil.copyfileobj(stream, output)
                size = int(header[48:58])
                stream.seek(size + size % 2, io.SEEK_CUR)
    raise UsageError(f"{deb.name} is no Debian package")
