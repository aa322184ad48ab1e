"""What `check` found, for a terminal."""

from knowngood.diagnose.binary_needs import BinaryNeeds
from knowngood.diagnose.check import PackageDiagnosis
from knowngood.diagnose.torch_symbols import describe_releases
from knowngood.environment.check_path import CheckedPath
from knowngood.report.findings import render_findings, render_fix, wrapped
from knowngood.report.text import paragraphs

_MOST_FILES, _MOST_OF_A_PACKAGE = 20, 3


def _describe(file: BinaryNeeds) -> str:
    runtime = file.cuda_runtime
    if runtime and file.least_driver:
        runtime += f" (driver {file.least_driver} or newer)"
    libstdcxx = ", ".join(file.least_libstdcxx)
    if file.least_gcc_runtime:
        libstdcxx += f" (gcc {file.least_gcc_runtime})"
    rows = {
        "string ABI": file.string_abi,
        "CUDA runtime": runtime,
        "least glibc": file.least_glibc,
        "least libstdc++": libstdcxx,
        "device code": ", ".join(file.archs) or "none",
    }
    if file.runs_on:
        rows["runs on"] = f"compute capability {', '.join(file.runs_on)}"
    lines = [wrapped(f"{name:<17}{text}", "  ", " " * 17) for name, text in rows.items() if text]
    return "\n".join([wrapped(file.path), *lines])


def _links(checked: CheckedPath) -> str:
    if not checked.needs_torch:
        return "needs no symbol of torch's"
    if not checked.links_with:
        return "links with no indexed torch release"
    return f"links with torch {describe_releases(checked.links_with)} (the default wheels)"


def _problems(package: PackageDiagnosis) -> str:
    findings = package.findings
    if not (package.title and findings):  # loose files have no title, and each finding gives its own fix
        return render_findings(findings)
    files = ", ".join(dict.fromkeys(str(finding.file) for finding in findings))
    lines = [
        wrapped(f"{package.title} will not load: {package.why}"),
        wrapped(f"in {files}", "  "),
        render_findings(findings[:_MOST_OF_A_PACKAGE], "  ", with_fix=False),
    ]
    if len(findings) > _MOST_OF_A_PACKAGE:
        lines.append(f"  and {len(findings) - _MOST_OF_A_PACKAGE} more, which --json lists")
    lines.append(render_fix(findings[0].fix, "  "))
    return "\n".join(lines)


def _file_blocks(checked: CheckedPath) -> list[str]:
    """Describes the first few files, starting with those that hold device code. With several packages, none."""
    if len(checked.packages) != 1:
        return []
    most = _MOST_OF_A_PACKAGE if checked.packages[0].title else _MOST_FILES
    files = sorted(checked.files, key=lambda file: not file.archs)
    blocks = [_describe(file) for file in files[:most]]
    if len(files) > most:
        blocks.append(f"and {len(files) - most} more files, which --json lists")
    return blocks


def render_check(checked: CheckedPath) -> str:
    outcome = "problems" if checked.findings else "nothing is missing"
    conclusion = [
        f"{outcome} against {checked.against}" if checked.against else outcome,
        _links(checked),
        '"links" is not "works": layouts and inline code can change while the symbols stay',
    ]
    conclusion += [f"note: {note}" for note in checked.notes]
    return paragraphs(*_file_blocks(checked), *map(_problems, checked.packages), "\n".join(map(wrapped, conclusion)))
