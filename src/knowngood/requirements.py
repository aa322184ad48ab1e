"""The one place that evaluates requirements, their markers, and ranges of versions."""

from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import InvalidVersion, Version

from knowngood.platforms import judged
from knowngood.versions import NIGHTLY, TorchVersion, minor_of, numbers

_MOST_PATCHES = 30  # no release of Python has had more


def parse_requirement(text: str) -> Requirement:
    """Also raises InvalidRequirement for a marker that parses, and that no installer could evaluate."""
    requirement = Requirement(text)
    try:
        if requirement.marker:
            requirement.marker.evaluate()
    except (ValueError, KeyError):
        raise InvalidRequirement(f"the marker of {text!r} can't be evaluated") from None
    return requirement


def name_of(requirement: str | Requirement) -> NormalizedName:
    if isinstance(requirement, str):
        requirement = Requirement(requirement)
    return canonicalize_name(requirement.name)


def applicable(texts: Iterable[str], python: str, extra: str = "") -> list[Requirement]:
    """Those that count on our platform under this Python. One that can't be read asks for nothing, as with pip."""
    markers = _markers(python, extra)
    found = []
    for text in texts:
        try:
            requirement = parse_requirement(text)
        except InvalidRequirement:
            continue
        if not requirement.marker or requirement.marker.evaluate(markers):
            found.append(requirement)
    return found


def applicable_without_markers(requirements: Iterable[Requirement], python: str) -> list[Requirement]:
    kept = applicable(map(str, requirements), python)
    for requirement in kept:
        requirement.marker = None
    return kept


def _markers(python: str, extra: str) -> dict[str, str]:
    has_patch = len(numbers(python)) > 2
    return {
        "python_version": minor_of(python),
        "python_full_version": python if has_patch else f"{python}.0",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": judged().machine,
        "extra": extra,
    }


def range_for(name: str, requirements: Iterable[Requirement]) -> SpecifierSet:
    """The versions of one package that all of these requirements allow."""
    allowed = SpecifierSet()
    for requirement in requirements:
        if name_of(requirement) == name:
            allowed &= requirement.specifier
    return allowed


def allows(allowed: SpecifierSet, version: str | Version) -> bool:
    """For a version that is there already, so a pre-release counts. So does one that no installer could compare."""
    try:
        return allowed.contains(Version(str(version)), prereleases=True)
    except InvalidVersion:
        return True


def can_all_hold(allowed: SpecifierSet) -> bool:
    """Whether any version could meet all of these clauses. If one does, one lies at a bound or just above it."""
    candidates = ["0"]
    for clause in allowed:
        bound = clause.version.removesuffix(".*")
        candidates += [bound, ".".join(map(str, [*numbers(bound), 0, 0, 0, 1]))]
    return any(allows(allowed, candidate) for candidate in candidates)


def allows_python(requires_python: str | SpecifierSet | None, python: str) -> bool:
    """A Python without its patch number is allowed if any of its patches is."""
    try:
        allowed = SpecifierSet(str(requires_python or ""))
    except InvalidSpecifier:  # pip passes over such a one too
        return True
    if len(numbers(python)) > 2:
        return allows(allowed, python)
    return any(allows(allowed, f"{python}.{patch}") for patch in range(_MOST_PATCHES))


def allows_torch_release(allowed: SpecifierSet, torch: TorchVersion) -> bool:
    """Whatever the build. A nightly or a vendor's build counts as the release with its number."""
    if torch.release == NIGHTLY or not torch.numbers:
        return True
    without_labels = SpecifierSet(",".join(str(part).partition("+")[0] for part in allowed))
    return allows(without_labels, ".".join(map(str, torch.numbers[:3])))
