"""What the config lacks: a conda package, a requirement, or the project's switch for CUDA."""

from collections.abc import Iterator

from knowngood.causes import Cause
from knowngood.port.failed_build import FailedBuild
from knowngood.port.steps import Step, same_as
from knowngood.scaffold.module_names import packages_by_module
from knowngood.scaffold.project import survey_project
from knowngood.scaffold.survey import spelled

# Programs whose conda-forge package has their name. Any other name may be someone else's there.
_PROGRAMS = ("cmake", "git", "perl", "pkg-config", "patchelf", "autoconf", "automake", "bison", "flex", "swig", "m4")


def propose(attempt: FailedBuild) -> Iterator[Step]:
    build = attempt.config.build
    for finding in attempt.result.findings:
        package = finding.program if finding.program in _PROGRAMS else finding.conda_package
        if package and package not in build.conda and finding.blame != "source":
            why = f"{finding.message}; add {package} to `build.conda`"
            yield Step(finding.cause, why, build={"conda": [*build.conda, package]}, ends=same_as(finding))
        if not finding.module or "." in finding.module:  # for a submodule, its package is installed already
            continue
        if package := packages_by_module(attempt.source, attempt.source.names).get(finding.module):
            why = f"the build imports {finding.module}; add {package} to `build.requires`"
            yield Step(finding.cause, why, build={"requires": [*build.requires, package]}, ends=same_as(finding))
    yield from _switches(attempt)


def _switches(attempt: FailedBuild) -> Iterator[Step]:
    build = attempt.config.build
    for finding in attempt.findings(Cause.NO_DEVICE_CODE, Cause.CUTLASS_MISSING)[:1]:
        survey = survey_project(attempt.source, attempt.planned.traits)
        if not survey or build.kind != "wheel":
            return
        if finding.switch:
            survey.add_switch(finding.switch)
        env = {name: value for name, value in survey.env.items() if name not in build.env}
        args = [option for option in survey.args if option not in build.args]
        keys: dict[str, object] = {}
        if env:
            keys["env"] = env
        if args:
            keys["args"] = [*build.args, *args]
        if keys:
            why = f"the project builds its CUDA code only with {spelled(env | dict.fromkeys(args, ''))}; set that"
            yield Step(finding.cause, why, build=keys, ends=same_as(finding))
