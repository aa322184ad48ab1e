"""What `check` found, for a terminal."""

from knowngood.diagnose.requirements import Requirements
from knowngood.diagnose.torch_symbols import describe_releases
from knowngood.machine.binaries import CheckedPath
from knowngood.report.findings import render_findings, wrapped
from knowngood.report.text import paragraphs

_MOST_FILES = 20


def _describe(file: Requirements) -> str:
    runtime, libstdcxx = file.cuda_runtime, ", ".join(file.least_libstdcxx)
    if runtime and file.least_driver:
        runtime += f" (driver {file.least_driver} or newer)"
    if file.least_gcc_runtime:
        libstdcxx += f" (gcc {file.least_gcc_runtime})"
    rows = {
        "string ABI": file.string_abi,
        "CUDA runtime": runtime,
        "least glibc": file.least_glibc,
        "least libstdc++": libstdcxx,
        "device code": ", ".join(file.archs) or "none",
        "runs on": file.runs_on and "compute capability " + ", ".join(file.runs_on),
    }
    lines = [wrapped(f"{name:<17}{text}", "  ", " " * 17) for name, text in rows.items() if text]
    return "\n".join([wrapped(file.path), *lines])


def _links(found: CheckedPath) -> str:
    if not found.needs_torch:
        return "needs no symbol of torch's"
    if not found.links_with:
        return "links with no indexed torch release"
    return f"links with torch {describe_releases(found.links_with)} (the default wheels)"


def render_check(found: CheckedPath) -> str:
    checked = found.checked
    with_kernels_first = sorted(found.files, key=lambda file: not file.archs)
    blocks = list(map(_describe, with_kernels_first[:_MOST_FILES]))
    if len(found.files) > _MOST_FILES:
        blocks.append(f"and {len(found.files) - _MOST_FILES} more files, which --json lists")
    conclusion = [
        f"{'problems' if checked.findings else 'nothing is missing'} against {checked.against}",
        _links(found),
        '"links" is not "works": layouts and inline code can change while the symbols stay',
        *(f"note: {note}" for note in checked.notes),
    ]
    return paragraphs(*blocks, render_findings(checked.findings), "\n".join(map(wrapped, conclusion)))
