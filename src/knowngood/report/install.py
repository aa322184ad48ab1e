"""What `install` prints."""

from knowngood.install.outcome import InstallOutcome, PackageOutcome
from knowngood.install.projects import UNKNOWN_VERSION
from knowngood.report.findings import render_findings, render_fix, wrapped
from knowngood.report.text import paragraphs, printable

_MOST_PATCH_LINES = 80
_ORIGINS = {"index": "from the index", "local": "from its file"}


def render_install(outcome: InstallOutcome, is_dry_run: bool, only_downloads: bool = False) -> str:
    is_dry_run = is_dry_run or only_downloads
    if outcome.findings:
        return paragraphs(render_findings(outcome.findings), "the environment is as it was")
    patches = [_patch_of(package) for package in outcome.packages if package.patch]
    lines = [f"removed {name}" if not is_dry_run else f"would remove {name}" for name in outcome.removed]
    width = max((len(_release_of(package)) for package in outcome.packages), default=0)
    for package in outcome.packages:
        verdict = "" if is_dry_run else f"{package.verdict or '-':<8}  "
        lines.append(f"{_release_of(package):<{width}}  {verdict}{_story_of(package, is_dry_run)}")
        lines += [wrapped(note, "  ") for note in package.notes]
        lines += [wrapped(f"hazard: {hazard.message}", "  ") for hazard in package.hazards]
    if only_downloads:
        lines.append("the cache has all for this; where there is no network, install it with --offline")
    elif is_dry_run:
        lines.append("this is only the plan; nothing was built, imported or changed")
    notes = [render_fix(note).replace("fix: ", "note: ", 1) for note in outcome.notes]
    return paragraphs(*patches, "\n".join(lines) or "nothing needs to change", *notes)


def _release_of(package: PackageOutcome) -> str:
    is_unknown = package.version == UNKNOWN_VERSION and package.origin == "built" and not package.proof
    return printable(package.name if is_unknown else f"{package.name} {package.version}")


def _story_of(package: PackageOutcome, is_dry_run: bool) -> str:
    if not package.is_changed:
        origin = "was there already"
    elif package.supplier:
        origin = f"from {'its publisher' if package.origin == 'publisher' else 'a third party'}, {package.supplier}"
    elif package.origin == "built":
        origin = "to be built" if is_dry_run else "built earlier" if package.reused else "built here"
    else:
        origin = _ORIGINS[package.origin]
    if package.ported:
        origin += ", with the atlas's port" if is_dry_run else ", with the patch above"
    if package.before and package.is_changed:
        origin += f", in place of {package.before}"
    return "; ".join(filter(None, [origin, package.proof]))


def _patch_of(package: PackageOutcome) -> str:
    lines = str(package.patch).splitlines()[1:]
    if len(lines) > _MOST_PATCH_LINES:
        lines[_MOST_PATCH_LINES:] = ["... the whole patch is in the package's .dist-info folder"]
    return "\n".join([f"{package.name} was ported:", *(f"  {line}" for line in lines)])
