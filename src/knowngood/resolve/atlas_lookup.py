"""`lookup PACKAGE` for a package whose wheels the atlas has imported. It needs no network."""

from packaging.requirements import Requirement

from knowngood.diagnose.check import PackageFinding
from knowngood.requirements import allows
from knowngood.resolve.commands import render
from knowngood.resolve.installers import PIP
from knowngood.resolve.lookup import WheelAnswer, WheelAnswers
from knowngood.resolve.plan import InstallPlan, planned_from
from knowngood.resolve.queries import is_asked_for, target_of, why_it_does_not_suit
from knowngood.resolve.torch_builds import builds_that_suit, cuda_of, suits_the_machine
from knowngood.results.atlas_wheels import WheelImport, WheelResults
from knowngood.results.lookup import Query
from knowngood.results.offers import offer_of_wheel, why_no_wheel
from knowngood.verdicts import Required
from knowngood.versions import TorchVersion, minor_of

_HOW_TO_READ = "--wheels reads the published wheels"


def look_up_imports(
    wanted: Requirement, query: Query, results: WheelResults, required: Required | None
) -> WheelAnswers | None:
    """None where the atlas can't tell: it has not tried such a release, torch or Python."""
    asked_for = [torch for torch in results.torches if is_asked_for(torch, query)]
    torches = [torch for torch in asked_for if not why_it_does_not_suit(torch, query)]
    if asked_for and not torches:
        return _with_no_default_build(asked_for[0], query)
    python, gpu = minor_of(query.get("python", "")), query.get("gpu")
    is_narrow = "torch" in query or bool(wanted.specifier)  # else the failures of every torch would bury the answer
    matches, failing, notes = [], [], []
    for torch in torches:
        tries = [tried for tried in results.tried_with(torch) if allows(wanted.specifier, tried.version)]
        working = [tried for tried in tries if tried.works]
        answers = [_answer(tried, results, python, gpu, required) for tried in tries]
        fitting = [answer for answer in answers if not answer.rule_detail]
        matches += fitting[:1]
        for tried, answer in zip(tries, answers, strict=True):
            if answer.rule_detail and (tried.works or is_narrow):
                failing.append(answer)
        if not (working or wanted.specifier) and results.search(torch):
            notes.append(f"with torch {torch}: {why_no_wheel(results, torch)}")

    is_one_release = any(clause.operator in ("==", "===") and "*" not in clause.version for clause in wanted.specifier)
    if not (matches or notes or (failing and (is_one_release or not wanted.specifier))):
        return None
    if not (matches or required) and (elsewhere := _torches_that_work(wanted, results, query)):
        notes.append(f"it works with torch {elsewhere}")
    if not matches and any(answer.verdict == "unsupported" and not answer.findings for answer in failing):
        notes.append(f"an older release may suit your machine; {_HOW_TO_READ}")
    return WheelAnswers(matches, failing, notes, is_from_the_atlas=True)


def _with_no_default_build(torch: str, query: Query) -> WheelAnswers | None:
    """None if another build of the torch that was named suits the machine, and takes the same wheels."""
    default = cuda_of(TorchVersion(torch))
    cudas = [cuda_of(build) for build in builds_that_suit(torch, target_of(query))]
    takes_the_same = any(cuda and default and cuda.major == default.major for cuda in cudas)
    if "torch" in query and takes_the_same and not why_it_does_not_suit(torch, {"python": query.get("python", "")}):
        if not suits_the_machine(TorchVersion(torch), target_of(query)):
            return None
    notes = [f"never tested on such a machine. Of torch {torch}, {why_it_does_not_suit(torch, query)}"]
    return WheelAnswers(notes=[*notes, f"for another build of torch, {_HOW_TO_READ}"], is_from_the_atlas=True)


def _torches_that_work(wanted: Requirement, results: WheelResults, query: Query) -> str:
    torches, gpu = [], query.get("gpu")
    for tried in results.imports:
        is_a_match = not _answer(tried, results, minor_of(query.get("python", "")), gpu, None).rule_detail
        if is_a_match and allows(wanted.specifier, tried.version):
            if not (is_asked_for(tried.torch, query) or why_it_does_not_suit(tried.torch, query)):
                torches.append(tried.torch)
    return ", ".join(dict.fromkeys(torches))


def _answer(
    tried: WheelImport, results: WheelResults, python: str, gpu: str | None, required: Required | None
) -> WheelAnswer:
    """It has a `rule_detail` unless it is a match."""
    release = results.release_of(tried)
    answer = WheelAnswer(
        id=f"{release.name}-{tried.version}-torch{tried.torch}",
        package=release.name,
        version=tried.version,
        verdict=tried.verdict,
        axes={"torch": tried.torch, "python": tried.python},
        file=release.file,
        pythons=release.pythons,
        requires_python=release.requires_python,
        archs=release.archs,
        libraries=release.libraries,
        tested_at=tried.tested_at,
    )
    if not tried.works:
        fix = "take another release, or another torch"
        findings = [PackageFinding(**finding.model_dump()).but(fix=fix) for finding in tried.findings]
        why = f"{findings[0].message} ({findings[0].cause})"
        return answer.but(findings=findings, rule_detail=why, error=tried.error)
    offer = offer_of_wheel(tried, results)
    if gpu and not offer.runs_on(gpu):
        return answer.but(verdict="unsupported", rule_detail=f"it holds no code for compute capability {gpu}")
    if python and not offer.suits_python(python):
        return answer.but(verdict="unsupported", rule_detail=f"it has no wheel for Python {python}")
    if required and (required != "loads" or tried.verdict != "loads"):
        return answer.but(rule_detail=f"it {tried.verdict}, which is less than --require {required} asks")
    plan = InstallPlan(list(map(planned_from, offer.pins)), keep=[f"torch=={tried.torch}"])
    return answer.but(notes=offer.notes, install=render(plan, PIP))
