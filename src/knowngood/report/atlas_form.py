"""What the form on the atlas's site needs. Our version rules are applied here, and not in its script."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from knowngood.data import facts
from knowngood.platforms import AARCH64, judged
from knowngood.report.together import proof_of
from knowngood.requirements import name_of
from knowngood.resolve.queries import why_it_does_not_suit
from knowngood.resolve.together import offering_of
from knowngood.results.atlas import AtlasEntry, unknown_to_install
from knowngood.results.atlas_wheels import WheelResults
from knowngood.results.gpus import comes_only_in_arm_machines
from knowngood.results.offers import BUILT_FOR_ANOTHER_GPU, Offer, disagreement, doubt_about
from knowngood.versions import numbers


def form_data(entries: Sequence[AtlasEntry], wheels: Sequence[WheelResults]) -> dict[str, Any]:
    packages: list[AtlasEntry | WheelResults] = [*entries, *wheels]
    offerings, releases = {}, set()
    for results in packages:
        offerings[results.package], tried_with = offering_of(results)
        releases.update(tried_with)
    caveats: dict[str, list[str]] = {name_of(entry.package): unknown_to_install(entry) for entry in entries}
    torches = []
    for release in sorted(releases, key=numbers, reverse=True):
        offered = {package: offering(release) for package, offering in offerings.items()}
        gpus = [gpu for gpu in facts.gpus() if not why_it_does_not_suit(release, {"gpu": gpu})]
        torches.append({"release": release, "gpus": gpus, "packages": _for_one_torch(offered, caveats)})
    return {
        "gpus": list(facts.gpus().items()),
        "gpusOfAnotherPlatform": _gpus_of_another_platform(),
        "torches": torches,
        "builtForAnotherGpu": BUILT_FOR_ANOTHER_GPU,
    }


def _gpus_of_another_platform() -> list[str]:
    if judged() == AARCH64:
        return []
    return [model for model in itertools.chain(*facts.gpus().values()) if comes_only_in_arm_machines(model)]


def _for_one_torch(offered: dict[str, list[Offer] | str], caveats: Mapping[str, list[str]]) -> dict[str, Any]:
    """For each package its offers, or else why it has none. `caveats` say why `install` won't repeat our build."""
    offers = list(itertools.chain(*(each for each in offered.values() if not isinstance(each, str))))
    requirements = {_id_of(offer): offer.requirements for offer in offers}

    def for_the_script(offer: Offer) -> dict[str, Any]:
        own = requirements[_id_of(offer)]
        others = [_id_of(other) for other in offers if other.name != offer.name]
        disputes = {other: disagreement(own, requirements[other]) for other in others}
        doubts = {_id_of(other): doubt_about(offer, other) for other in offers if other.name != offer.name}
        return {
            "id": _id_of(offer),
            "pins": offer.pins,
            "proved": bool(offer.verdict) and not caveats.get(offer.name),
            "proof": proof_of(offer),
            "notes": [*caveats.get(offer.name, []), *offer.notes],
            "builtFor": offer.built_for,
            "lacks": [gpu for gpu in facts.gpus() if not offer.runs_on(gpu)],
            "disputes": {other: package for other, package in disputes.items() if package},
            "doubts": {other: doubt for other, doubt in doubts.items() if doubt and not disputes[other]},
        }

    return {name: each if isinstance(each, str) else list(map(for_the_script, each)) for name, each in offered.items()}


def _id_of(offer: Offer) -> str:
    return f"{offer.name} {offer.version}"
