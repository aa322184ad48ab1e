"""`lookup PACKAGE` for a package whose wheels the atlas has imported. It needs no network."""

from packaging.requirements import Requirement

from knowngood.diagnose.check import PackageFinding
from knowngood.requirements import allows
from knowngood.resolve.commands import render
from knowngood.resolve.installers import PIP
from knowngood.resolve.lookup import WheelAnswer, WheelAnswers
from knowngood.resolve.plan import InstallPlan, planned_from
from knowngood.resolve.queries import is_asked_for, why_it_does_not_suit
from knowngood.results.atlas_wheels import WheelImport, WheelResults
from knowngood.results.lookup import Query
from knowngood.results.offers import offer_of_wheel, why_no_wheel
from knowngood.verdicts import Required
from knowngood.versions import minor_of


def look_up_imports(
    wanted: Requirement, query: Query, results: WheelResults, required: Required | None
) -> WheelAnswers | None:
    """None where the atlas can't tell: it has not tried such a release, torch or Python."""
    torches = [torch for torch in results.torches if is_asked_for(torch, query)]
    torches = [torch for torch in torches if not why_it_does_not_suit(torch, query)]
    python, gpu = minor_of(query.get("python", "")), query.get("gpu")
    matches, failing, notes = [], [], []
    for torch in torches:
        tries = [tried for tried in results.tried_with(torch) if allows(wanted.specifier, tried.version)]
        working = [tried for tried in tries if tried.works]
        if python and working and not any(offer_of_wheel(each, results).suits_python(python) for each in working):
            return None
        answers = [_answer(tried, results, python, gpu, required) for tried in tries]
        fitting = [answer for answer in answers if not answer.rule_detail]
        matches += fitting[:1]
        if "torch" in query or wanted.specifier:
            failing += [answer for answer in answers if answer.rule_detail]
        if not (working or wanted.specifier) and results.search(torch):
            notes.append(f"with torch {torch}: {why_no_wheel(results, torch)}")

    is_one_release = any(clause.operator in ("==", "===") and "*" not in clause.version for clause in wanted.specifier)
    if not (matches or notes or (failing and (is_one_release or not wanted.specifier))):
        return None
    if not matches and (elsewhere := _torches_that_work(wanted, results, query)):
        notes.append(f"it works with torch {elsewhere}")
    return WheelAnswers(matches, failing, notes, is_from_the_atlas=True)


def _torches_that_work(wanted: Requirement, results: WheelResults, query: Query) -> str:
    torches, gpu = [], query.get("gpu")
    for tried in results.imports:
        has_code = not gpu or results.release_of(tried).has_code_for(gpu)
        if tried.works and has_code and allows(wanted.specifier, tried.version):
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
    if gpu and not offer.has_code_for(gpu):
        return answer.but(verdict="unsupported", rule_detail=f"it holds no code for compute capability {gpu}")
    if python and not offer.suits_python(python):
        return answer.but(verdict="unsupported", rule_detail=f"it has no wheel for Python {python}")
    if required and (required != "loads" or tried.verdict != "loads"):
        return answer.but(rule_detail=f"it {tried.verdict}, which is less than --require {required} asks")
    plan = InstallPlan(list(map(planned_from, offer.pins)), keep=[f"torch=={tried.torch}"])
    return answer.but(notes=offer.notes, install=render(plan, PIP))
