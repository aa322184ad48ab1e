"""What the form on the atlas's site needs. Our version rules are applied here, and not in its script."""

import itertools
from collections.abc import Sequence
from typing import Any

from knowngood.data import facts
from knowngood.report.together import proof_of
from knowngood.resolve.queries import why_it_does_not_suit
from knowngood.resolve.together import offering_of
from knowngood.results.atlas import AtlasEntry
from knowngood.results.atlas_wheels import WheelResults
from knowngood.results.offers import Offer, disagreement, doubt_about
from knowngood.versions import numbers


def form_data(entries: Sequence[AtlasEntry], wheels: Sequence[WheelResults]) -> dict[str, Any]:
    packages: list[AtlasEntry | WheelResults] = [*entries, *wheels]
    offerings, releases = {}, set()
    for results in packages:
        offerings[results.package], tried_with = offering_of(results)
        releases.update(tried_with)
    torches = []
    for release in sorted(releases, key=numbers, reverse=True):
        offered = {package: offering(release) for package, offering in offerings.items()}
        gpus = [gpu for gpu in facts.gpus() if not why_it_does_not_suit(release, {"gpu": gpu})]
        torches.append({"release": release, "gpus": gpus, "packages": _for_one_torch(offered)})
    return {"gpus": list(facts.gpus().items()), "torches": torches}


def _for_one_torch(offered: dict[str, list[Offer] | str]) -> dict[str, Any]:
    """For each package its offers, or else why it has none."""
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
            "proved": bool(offer.verdict),
            "proof": proof_of(offer),
            "notes": offer.notes,
            "lacks": [gpu for gpu in facts.gpus() if not offer.has_code_for(gpu)],
            "disputes": {other: package for other, package in disputes.items() if package},
            "doubts": {other: doubt for other, doubt in doubts.items() if doubt and not disputes[other]},
        }

    return {name: each if isinstance(each, str) else list(map(for_the_script, each)) for name, each in offered.items()}


def _id_of(offer: Offer) -> str:
    return f"{offer.name} {offer.version}"
