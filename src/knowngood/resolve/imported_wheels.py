"""Choosing among an index's wheels by what the atlas has imported, so that none of their libraries need be read."""

from collections.abc import Sequence

from packaging.version import Version

from knowngood.data import packages
from knowngood.diagnose.check import OF_THE_PAIR
from knowngood.diagnose.hosts import Host
from knowngood.diagnose.torch_symbols import uses_cxx11_abi
from knowngood.fetch.index import IndexFile
from knowngood.resolve.torch_builds import cuda_of
from knowngood.results.atlas_wheels import WheelImport, WheelResults
from knowngood.versions import TorchVersion


class ImportedWheels:
    """The atlas's results for one torch, for the files of an index that are the ones it tried."""

    def __init__(self, results: WheelResults | None, files: Sequence[IndexFile], host: Host) -> None:
        self._results = results
        self._tries: dict[Version, WheelImport] = {}
        self._searched: Version | None = None  # the newest release that the atlas's search took in
        self._torch = host.torch.release if host.torch else ""
        self._indexes: set[str] = set()
        if not (results and _is_like_the_default_build(host, results.package)):
            return
        # Anyone can have a file of that name, so one with the very hash shows that an index has the same package.
        hashes = {release.sha256 for release in results.releases if release.sha256}
        self._indexes = {file.index for file in files if file.sha256 in hashes}
        self._tries = {Version(tried.version): tried for tried in results.tried_with(self._torch)}
        if search := results.search(self._torch):
            self._searched = Version(search.newest)

    def _is_known(self, file: IndexFile) -> bool:
        return file.index in self._indexes and not file.version.local

    def working(self, file: IndexFile) -> WheelImport | None:
        tried = self._tries.get(file.version) if self._is_known(file) else None
        return tried if tried and tried.works else None

    def archs_of(self, tried: WheelImport) -> list[str]:
        assert self._results
        return self._results.release_of(tried).archs

    def was_passed_over(self, file: IndexFile) -> bool:
        """Whether the atlas knew of this release, and did not find it to work."""
        was_known = bool(self._searched and file.version <= self._searched)
        return self._is_known(file) and was_known and not self.working(file)

    def objection_to(self, file: IndexFile) -> str:
        """Only a failure that lies in the pair counts. Another may lie in what our machine had."""
        if not (self._results and self._is_known(file)) or self.working(file):
            return ""
        tried = self._tries.get(file.version)
        if tried and tried.findings and tried.findings[0].cause in OF_THE_PAIR:
            return f"it failed to import with this torch: {tried.findings[0].message}"
        for release in self._results.releases:
            if release.is_too_old_for(self._torch) and file.version <= Version(release.version):
                return "it is built for an older torch or CUDA"
            if release.is_too_new_for(self._torch) and file.version == Version(release.version):
                return "it is built for a newer torch or CUDA"
        return ""


def _is_like_the_default_build(host: Host, package: str) -> bool:
    """Builds of a release for one major version of CUDA have the same symbols and the same libraries' names."""
    if not (host.torch and host.torch.is_official_release and host.cuda):
        return False
    default = TorchVersion(host.torch.release)
    cuda = cuda_of(default)
    if not cuda or cuda == host.cuda:
        return bool(cuda)
    has_same_abi = uses_cxx11_abi(host.torch) == uses_cxx11_abi(default)
    return cuda.major == host.cuda.major and has_same_abi and not packages.named(package).compares_cuda
