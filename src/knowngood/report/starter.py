"""The files that `init` writes."""

import json
from pathlib import Path

from knowngood.sources.survey import Survey
from knowngood.versions import numbers

WORKFLOW = Path(__file__).with_name("workflow.yml")


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _matrix(survey: Survey) -> list[str]:
    # Toolkits that the default torch wheels fit, so that the first run needs no second index.
    needs_new = survey.arch and numbers(survey.arch) > (9, 0)
    cuda, torches, cutlass = ("13.0", ["2.11"], "4.2.0") if needs_new else ("12.6", ["2.7", "2.8"], "3.8.0")
    lines = ["matrix:", f'  cuda: ["{cuda}"]  # more: "12.8", ">=13", latest']
    if survey.uses_torch:
        lines.append(f'  torch: {_value(torches)}  # more: ">=2.9", "2.6.0+cu118", latest')
    if survey.uses_cutlass:
        own = "pinned" if survey.has_own_cutlass else _value(cutlass)
        lines.append(f"  cutlass: [{own}]  # a release, a commit, a branch, or pinned for the project's own")
    lines.append(f'  arch: ["{survey.arch}"]' if survey.arch else '  # arch: ["8.0", "9.0"]')
    return [*lines, "  # compiler: [gcc-12, clang-18]"]


def _build(survey: Survey) -> list[str]:
    lines = []
    if survey.jit_sources:
        lines.append(f"  jit: {{sources: {_value(survey.jit_sources)}}}")
    elif survey.jit_file:
        lines.append(f"  jit: {{run: {_value(f'import runpy; runpy.run_path({survey.jit_file!r})')}}}")
    if survey.command:
        lines.append(f"  run: {_value(survey.command)}")
        lines.append(f"  artifacts: {_value(survey.artifacts or ['**/*.so'])}  # the files that the command must make")
    if survey.kind == "cmake":
        lines.append("  conda: [cmake]")
    if survey.env:
        lines.append(f"  env: {_value(survey.env)}")
    if survey.requires:
        lines.append(f"  requires: {_value(survey.requires)}")
    if survey.cutlass_variable:
        lines.append(f"  cutlass: {{variable: {survey.cutlass_variable}}}")
    if survey.old_standard and survey.uses_torch:
        lines.append("  workarounds:  # reports mark these cells; mend the flag, then remove this")
        lines.append(f'    replace_flags: {{"{survey.old_standard}": "-std=c++17"}}')
    return ["build:", *lines] if lines else []


def starter_config(survey: Survey) -> str:
    test = f"pytest: {survey.tests}" if survey.tests else "compare: checks.py"
    lines = [
        "# `knowngood plan` lists the cells, and `knowngood run` builds them.",
        *_matrix(survey),
        *_build(survey),
        "# Cells are verified once a test has run their kernels on a GPU:",
        f"# test: {{{test}}}",
        "profiles:",
        "  nightly:  # `nox -s nightly`: new releases enter by themselves",
        "    sample: pairwise",
        '    matrix: {cuda: ">=12.6"' + ', torch: ">=2.7"' * survey.uses_torch + "}",
    ]
    return "\n".join(lines) + "\n"
