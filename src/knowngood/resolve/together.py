"""Several packages in one question: the torch releases with which all of them work, and the version of each.

The site's form (report/page/atlas.js) must give the same answers, so change both together.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from knowngood.data.symbol_index import load_index
from knowngood.frozen import Frozen
from knowngood.requirements import allows, name_of, range_for
from knowngood.resolve.commands import install_command
from knowngood.resolve.publisher_names import publishers_offer
from knowngood.resolve.queries import is_asked_for, why_it_does_not_suit
from knowngood.resolve.torch_builds import cuda_of
from knowngood.results import offers
from knowngood.results.atlas import Atlas, AtlasEntry
from knowngood.results.atlas_wheels import WheelResults
from knowngood.results.lookup import Query
from knowngood.results.offers import Offer, disagreement
from knowngood.verdicts import Required
from knowngood.versions import TorchVersion, minor_of, numbers

# For a torch: the releases of one package that work with it, the best first, or else why there is none.
Offering = Callable[[str], list[Offer] | str]
_MOST_WITH_WHEELS_READ = 3


class Combination(Frozen):
    torch: str
    cuda: str | None
    packages: list[Offer]
    install: list[str]


class Obstacle(Frozen):
    torch: str
    package: str
    reason: str
    was_tried: bool = True  # else it may work all the same


@dataclass(frozen=True)
class TogetherAnswer:
    matches: list[Combination] = field(default_factory=list)
    unproved: list[Combination] = field(default_factory=list)  # nothing is known to fail, and not all was tried
    failing: list[Obstacle] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TogetherQuestion:
    requirements: Sequence[Requirement]  # torch may be among them
    constraints: Sequence[Requirement]
    query: Query
    required: Required | None
    arguments: Sequence[str]  # that the `install` command needs beside its pins
    unjudged: Sequence[str] = ()  # folders, files and repositories, and options that change which files are taken

    @property
    def names(self) -> list[str]:
        """Of the packages that it requires or constrains."""
        return list(dict.fromkeys(map(name_of, [*self.requirements, *self.constraints])))

    def allowed(self, name: str) -> Requirement:
        return Requirement(f"{name}{range_for(name, [*self.requirements, *self.constraints])}")


def offering_of(results: WheelResults | AtlasEntry) -> tuple[Offering, list[str]]:
    """With the torches that were tried."""
    if isinstance(results, WheelResults):
        wheels = offers.wheel_offers(results)
        return lambda torch: wheels.get(torch) or offers.why_no_wheel(results, torch), list(wheels)
    cells_by_torch = offers.cells_by_torch(results)

    def offering(torch: str) -> list[Offer] | str:
        cells = cells_by_torch.get(torch, [])
        if built := offers.built_offers(results, cells):
            return built
        untried = publishers_offer(results, TorchVersion(torch))
        return [untried] if untried else offers.why_no_build(cells)

    return offering, list(cells_by_torch)


def look_up_together(
    question: TogetherQuestion, atlas: Atlas, outside: Callable[[Requirement], tuple[Offering, bool]]
) -> TogetherAnswer:
    """`outside` answers for a package that the atlas lacks, and says whether it must read wheels for that."""
    names: list[str] = [name for name in dict.fromkeys(map(name_of, question.requirements)) if name != "torch"]
    in_the_atlas: dict[str, Offering] = {}
    torches = set(load_index("torch").releases)
    for name in names:
        if results := atlas.wheels(name) or atlas.entry(name):
            in_the_atlas[name], tried_with = offering_of(results)
            torches.update(tried_with)
    ask_outside = functools.cache(lambda name: outside(question.allowed(name)))

    answer = TogetherAnswer()
    others = [name for name in names if name not in in_the_atlas]
    asked_for = _torches_asked_for(torches, question)
    if not asked_for:
        wanted = [str(question.allowed("torch").specifier), question.query.get("torch", "")]
        answer.notes.append(f"no default build of torch is {' and '.join(filter(None, wanted))}, and we tried no other")
    for torch in asked_for:
        # The atlas goes first, so that no index is asked about a torch that it rules out.
        found_so_far = _combine(torch, in_the_atlas, question)
        if others and isinstance(found_so_far, list):
            reads_wheels = any(ask_outside(name)[1] for name in others)
            if reads_wheels and len([*answer.matches, *answer.unproved]) == _MOST_WITH_WHEELS_READ:
                answer.notes.append(f"no wheel was read for torch {torch} or older; --torch asks for one of those")
                break
            offerings = {name: in_the_atlas.get(name) or ask_outside(name)[0] for name in names}
            found_so_far = _combine(torch, offerings, question)
        _add(torch, found_so_far, question, answer)
    if question.unjudged:
        answer.notes.append(f"not judged: {', '.join(question.unjudged)}")
    return answer


def _torches_asked_for(torches: set[str], question: TogetherQuestion) -> list[str]:
    """The newest first."""
    allowed = question.allowed("torch").specifier
    chosen = []
    for torch in sorted(torches, key=numbers, reverse=True):
        cuda = cuda_of(TorchVersion(torch))
        if is_asked_for(torch, question.query) and allows(allowed, f"{torch}+{cuda.label}" if cuda else torch):
            chosen.append(torch)
    return chosen


def _add(torch: str, found: list[Offer] | Obstacle, question: TogetherQuestion, answer: TogetherAnswer) -> None:
    if isinstance(found, Obstacle):
        answer.failing.append(found)
        return
    doubts = [[*_doubts_about_dependencies(offer, question), *_doubts_beside(offer, found)] for offer in found]
    found = [
        offer.but(notes=[*own, *_other_gpu(offer, question), *offer.notes])
        for offer, own in zip(found, doubts, strict=True)
    ]
    pins = [f"torch=={torch}"]
    for offer in found:
        pins += offer.pins
    command = install_command([*dict.fromkeys(pins), *question.arguments])
    cuda = cuda_of(TorchVersion(torch))
    combination = Combination(torch=torch, cuda=str(cuda) if cuda else None, packages=found, install=[command])
    was_tried = any(offer.verdict for offer in found) and not (question.unjudged or any(doubts))
    is_proved = was_tried and all(_is_proved(offer, question.required) for offer in found)
    (answer.matches if is_proved else answer.unproved).append(combination)


def _doubts_about_dependencies(offer: Offer, question: TogetherQuestion) -> list[str]:
    """We do not know what its dependencies declare. They may forbid any other release than the one that came."""
    doubts = []
    for name in question.names:
        wanted, tried = question.allowed(name), offer.tried_with.get(name)
        if tried and name != "torch" and not allows(wanted.specifier, tried):
            doubts.append(f"it came with {name} {tried}, and its dependencies may not allow {wanted}")
    return doubts


def _doubts_beside(offer: Offer, chosen: Sequence[Offer]) -> list[str]:
    return [doubt for other in chosen if other is not offer and (doubt := offers.doubt_about(offer, other))]


def _other_gpu(offer: Offer, question: TogetherQuestion) -> list[str]:
    gpu = question.query.get("gpu")
    if gpu and offer.built_for and gpu not in offer.built_for:
        return [offers.BUILT_FOR_ANOTHER_GPU]
    return []


def _is_proved(offer: Offer, required: Required | None) -> bool:
    if not offer.version:  # nothing in it links against torch
        return offer.origin == "index"
    if required == "clean":
        return offer.is_clean
    good = {None: ("verified", "loads", "links"), "loads": ("verified", "loads"), "verified": ("verified",)}
    return offer.verdict in good[required]


def _combine(torch: str, offerings: Mapping[str, Offering], question: TogetherQuestion) -> list[Offer] | Obstacle:
    if reason := why_it_does_not_suit(torch, question.query):
        return Obstacle(torch=torch, package="torch", reason=reason)
    choices: dict[str, list[Offer]] = {}
    for name, offering in offerings.items():
        offered = offering(torch)
        if isinstance(offered, str):
            return Obstacle(torch=torch, package=name, reason=offered, was_tried=offered != offers.NEVER_TESTED)
        fitting = _fitting(offered, torch, name, question)
        if isinstance(fitting, Obstacle):
            return fitting
        choices[name] = fitting
    if (chosen := _first_that_agree(list(choices.values()), [])) is not None:
        return chosen
    for name, fitting in choices.items():
        for other in [others[0] for each, others in choices.items() if each != name]:
            if disputed := disagreement(fitting[0].requirements, other.requirements):
                ranges = [range_for(disputed, offer.requirements) for offer in (fitting[0], other)]
                others = f"{other.name} {other.version} needs {disputed}{ranges[1]}"
                if other.name == disputed:
                    others = f"the {disputed} that is known to work is {other.version}"
                reason = f"{fitting[0].version} needs {disputed}{ranges[0]}, and {others}"
                return Obstacle(torch=torch, package=name, reason=reason)
    raise AssertionError("the first choices agree, and were not taken")


def _fitting(offered: list[Offer], torch: str, name: str, question: TogetherQuestion) -> list[Offer] | Obstacle:
    """Those that suit the question, or else why the best of them does not."""
    allowed = question.allowed(name).specifier
    gpu, python = question.query.get("gpu"), minor_of(question.query.get("python", ""))
    asked = [*question.requirements, *question.constraints]
    obstacle = functools.partial(Obstacle, torch=torch, package=name)
    fitting, obstacles = [], []
    for offer in offered:
        if offer.version and not allows(allowed, offer.version):
            reason = f"no release {allowed} is known to work; {offer.version} does"
            obstacles.append(obstacle(reason=reason, was_tried=False))
        elif gpu and not offer.runs_on(gpu):
            obstacles.append(obstacle(reason=f"{offer.version} holds no code for this GPU"))
        elif python and not offer.suits_python(python):
            obstacles.append(obstacle(reason=f"{offer.version} has no wheel for Python {python}"))
        elif disputed := disagreement(offer.requirements, asked):
            wanted = range_for(disputed, offer.requirements)
            reason = f"{offer.version} needs {disputed}{wanted}, and you ask for {question.allowed(disputed)}"
            obstacles.append(obstacle(reason=reason))
        else:
            fitting.append(offer)
    return fitting or obstacles[0]


def _first_that_agree(choices: Sequence[Sequence[Offer]], chosen: list[Offer]) -> list[Offer] | None:
    """One from each list, so that none requires what another forbids. Earlier lists get their first choice first."""
    if not choices:
        return chosen
    for offer in choices[0]:
        if not any(disagreement(offer.requirements, other.requirements) for other in chosen):
            if (whole := _first_that_agree(choices[1:], [*chosen, offer])) is not None:
                return whole
    return None
