"""The files that `init` writes."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from knowngood.data.symbol_index import load_index
from knowngood.plan import rules
from knowngood.scaffold.survey import Survey
from knowngood.sources.declared_requirements import DeclaredRequirements
from knowngood.versions import Arch, TorchVersion, minor_of

WORKFLOW = Path(__file__).with_name("workflow.yml")
_PYTHONS = (rules.DEFAULT_PYTHON, "3.11", "3.10", "3.9", "3.13")
_USUAL_TORCHES = ("2.7.1", "2.11.0")


@dataclass(frozen=True)
class _Start:
    """The versions of a first matrix."""

    cuda: str
    torches: tuple[str, ...]
    cutlass: str
    newest_arch: int


# Toolkits that the default torch wheels fit, so that the first run needs no second index. In order of choice.
_STARTS = (
    _Start("12.6", ("2.7.1", "2.8.0"), "3.8.0", 90),
    _Start("13.0", ("2.11.0",), "4.2.0", 999),
    _Start("12.8", ("2.9.1",), "4.2.0", 120),
    _Start("12.4", ("2.6.0",), "3.5.1", 90),
    _Start("12.1", ("2.4.1",), "3.5.1", 90),
    _Start("12.1", ("2.2.2",), "3.5.1", 90),
)


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _allowed_torches(releases: Iterable[str], needs: DeclaredRequirements) -> list[str]:
    on_packages = DeclaredRequirements(needs.packages)
    allowed = []
    for release in releases:
        objection = rules.own_requirements(on_packages, rules.DEFAULT_PYTHON, TorchVersion(release))
        if not objection:
            allowed.append(release)
    return allowed


def _first_allowed_python(needs: DeclaredRequirements) -> str:
    on_python = DeclaredRequirements(python=needs.python)
    for python in _PYTHONS:
        if not rules.own_requirements(on_python, python, None):
            return python
    return rules.DEFAULT_PYTHON


def _start_for(survey: Survey, needs: DeclaredRequirements) -> tuple[_Start, list[str]]:
    """The first start that suits the project, and those of its torch releases that the project allows."""
    arch = Arch.parse(survey.arch or rules.DEFAULT_ARCH)
    for start in _STARTS:
        torches = _allowed_torches(start.torches, needs)
        if torches and arch.number <= start.newest_arch:
            return start, torches
    return _STARTS[0], list(_STARTS[0].torches)


def _matrix(survey: Survey, needs: DeclaredRequirements) -> list[str]:
    start, torches = _start_for(survey, needs)
    lines = ["matrix:", f'  cuda: ["{start.cuda}"]  # more: "12.8", ">=13", latest']
    if survey.uses_torch:
        lines.append(f'  torch: {_value(list(map(minor_of, torches)))}  # more: ">=2.9", "2.6.0+cu118", latest')
    if survey.uses_cutlass:
        own = "pinned" if survey.has_own_cutlass else _value(start.cutlass)
        lines.append(f"  cutlass: [{own}]  # a release, a commit, a branch, or pinned for the project's own")
    python = _first_allowed_python(needs)
    if python != rules.DEFAULT_PYTHON:
        lines.append(f'  python: ["{python}"]  # it requires {needs.python}')
    if survey.arch:
        lines.append(f'  arch: ["{survey.arch}"]')
    else:
        lines.append('  # arch: ["8.0", "9.0"]')
    lines.append("  # compiler: [gcc-12, clang-18]")
    return lines


def _loads(survey: Survey) -> list[str]:
    if not survey.loads:
        return []
    lines = ["  jit:"]
    for load in survey.loads:
        indent = "    - "
        for key, value in load.items():
            lines.append(f"{indent}{key}: {_value(value)}")
            indent = "      "
    return lines


def _build(survey: Survey) -> list[str]:
    lines = _loads(survey)
    if survey.command:
        lines.append(f"  run: {_value(survey.command)}")
        lines.append(f"  artifacts: {_value(survey.artifacts or ['**/*.so'])}  # the files that the command must make")
    settings = {"env": survey.env, "args": survey.args, "requires": survey.requires, "conda": survey.conda}
    lines += [f"  {key}: {_value(value)}" for key, value in settings.items() if value]
    if survey.device_code != "linked":
        lines.append(f"  device_code: {survey.device_code}")
    if survey.cutlass_variable:
        lines.append(f"  cutlass: {{variable: {survey.cutlass_variable}}}")
    if survey.imports is not None:
        lines.append(f"  imports: {_value(survey.imports)}  # beside its binaries, only these must import")
    return ["build:", *lines] if lines else []


def _test(survey: Survey) -> list[str]:
    if not survey.tests:
        return ["# Cells are verified once a test has run their kernels on a GPU:", "# test: {compare: checks.py}"]
    lines = ["test:  # where there is a GPU, these turn `loads` into `verified`", f"  pytest: {_value(survey.tests)}"]
    if survey.test_requires:
        lines.append(f"  requires: {_value(survey.test_requires)}")
    return lines


def _nightly_profile(survey: Survey) -> list[str]:
    axes = 'cuda: ">=12.6"'
    if survey.uses_torch:
        axes += ', torch: ">=2.7"'
    return [
        "profiles:",
        "  nightly:  # `nox -s nightly`: new releases enter by themselves",
        "    sample: pairwise",
        f"    matrix: {{{axes}}}",
    ]


def starter_config(survey: Survey, needs: DeclaredRequirements, source: dict[str, str]) -> str:
    """The text of matrix.yaml. `source` is empty for the folder that the config lies in."""
    lines = ["# `knowngood plan` lists the cells, and `knowngood run` builds them."]
    if source:
        entries = ", ".join(f"{key}: {_value(value)}" for key, value in source.items())
        lines.append(f"source: {{{entries}}}")
    lines += _matrix(survey, needs)
    lines += _build(survey)
    lines += _test(survey)
    lines += _nightly_profile(survey)
    return "\n".join(lines) + "\n"


def prebuilt_config(release: str, needs: DeclaredRequirements) -> str:
    """The text of matrix.yaml for a published wheel.

    It has a torch for CUDA 12 and one for 13 where the wheel allows them, and else the newest that it allows.
    """
    allowed = _allowed_torches(load_index("torch").releases, needs)
    torches = [version for version in allowed if version in _USUAL_TORCHES]
    if not torches:
        torches = allowed[-1:] or ["latest"]
    lines = [
        "# `knowngood run` imports the published wheel with each torch, and builds nothing.",
        f"source: {{pypi: {_value(release)}, kind: wheel}}",
        "matrix:",
        f'  torch: {_value(torches)}  # more: ">=2.9", latest',
        "build: {prebuilt: true}",
        *_test(Survey("wheel")),
    ]
    return "\n".join(lines) + "\n"
