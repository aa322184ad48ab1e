"""The atlas's results for a package that is installed from wheels: which release really imported with which torch."""

from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.files import parse_json_document
from knowngood.finding import Finding
from knowngood.frozen import Frozen
from knowngood.model import FORMAT
from knowngood.platforms import X86_64
from knowngood.results.store import json_by_rows
from knowngood.versions import numbers

WHEELS_CONFIG = "wheels.yaml"
FIRST_USE = "first_use.py"
IMPORTS = "imports.json"

# `links`: its libraries load, and its import needs a GPU. `unsupported`: no installer puts it beside that torch.
WheelVerdict = Literal["loads", "links", "unresolved", "import-failed", "unsupported"]


class WheelRelease(Frozen):
    """What the wheel that was tried needs and holds, whatever the torch."""

    name: str  # under which this release is published
    version: str
    file: str
    sha256: str | None
    pythons: list[str]  # that the release has a wheel for
    requires: list[str]
    requires_python: str = ""
    # The others are known once it has been installed.
    libraries: list[str] = []  # that it links against, and does not bring
    archs: list[str] = []
    # By the symbol index: the first torch that has all its symbols, and the first after those that lacks some.
    first_torch: str | None = None
    ends_before: str | None = None

    @property
    def requirements(self) -> list[Requirement]:
        return list(map(Requirement, self.requires))

    def is_too_new_for(self, torch: str) -> bool:
        return bool(self.first_torch and numbers(torch) < numbers(self.first_torch))

    def is_too_old_for(self, torch: str) -> bool:
        return bool(self.ends_before and numbers(torch) >= numbers(self.ends_before))


class WheelImport(Frozen):
    """One real try: a release was installed beside a torch, with its dependencies, and imported."""

    version: str
    torch: str  # the release; its default build was used
    cuda: str | None
    python: str
    verdict: WheelVerdict
    findings: list[Finding] = []
    error: str | None = None  # the line that a user would paste. Of one that works: what it gives without `added`
    is_forced: bool = False  # it requires another torch, and was installed all the same
    added: list[str] = []  # the requirements that it needs, and does not declare
    installed: dict[str, str] = {}  # the version of each package that came with it
    settings: str  # a digest of what our config adds to the try
    tested_at: str

    @property
    def works(self) -> bool:
        return self.verdict in ("loads", "links")


class TorchSearch(Frozen):
    """A finished search for the newest release that works with one torch."""

    torch: str
    newest: str  # of the releases that there were then
    why_none: str | None = None


class WheelResults(Frozen):
    format: int = FORMAT
    wheels_of: str  # the package
    platform: str = X86_64.name
    note: str = ""
    conda: list[str] = []  # conda-forge's packages with the libraries that a machine must have for it
    has_first_use: bool = False
    searches: list[TorchSearch] = []
    releases: list[WheelRelease] = []
    imports: list[WheelImport] = []

    @property
    def package(self) -> str:
        return self.wheels_of

    def release(self, version: str) -> WheelRelease | None:
        return next((release for release in self.releases if release.version == version), None)

    def release_of(self, tried: WheelImport) -> WheelRelease:
        return next(release for release in self.releases if release.version == tried.version)

    def search(self, torch: str) -> TorchSearch | None:
        return next((search for search in self.searches if search.torch == torch), None)

    def tried(self, version: str, torch: str) -> WheelImport | None:
        return next((tried for tried in self.imports if (tried.version, tried.torch) == (version, torch)), None)

    def tried_with(self, torch: str) -> list[WheelImport]:
        """The newest release first."""
        imports = [tried for tried in self.imports if tried.torch == torch]
        return sorted(imports, key=lambda tried: Version(tried.version), reverse=True)

    @property
    def torches(self) -> list[str]:
        """The newest first."""
        torches = {search.torch for search in self.searches} | {tried.torch for tried in self.imports}
        return sorted(torches, key=numbers, reverse=True)

    def as_json(self) -> str:
        return json_by_rows(
            {"format": self.format, "platform": self.platform} | self.model_dump(mode="json", exclude_defaults=True)
        )


def read_wheel_results(path: Path) -> WheelResults:
    return parse_json_document(WheelResults, path.read_bytes(), path)
