"""How far down in a file each name is in use, and what waits for that."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from typing import Callable, Hashable, Iterable, Sequence, Tuple


class Horizons:
    """For each name, the furthest place at which it is in use in one way. That place only ever moves down."""

    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self.places: dict[Hashable, int] = {}
        self.watchers: dict[Hashable, list[Watcher]] = defaultdict(list)

    def extend(self, names: Iterable[Hashable], place: int) -> None:
        places = self.places
        moved = [name for name in names if places.get(name, -1) < place]
        places.update(dict.fromkeys(moved, place))
        for name in self.watchers.keys() & moved:
            for watcher in self.watchers.pop(name):
                self._agenda.add(watcher, place)


Use = Tuple[Horizons, Hashable]
Condition = Tuple[Horizons, Hashable, int]  # that name's horizon lies beyond that place
Watcher = Callable[[], None]


class Agenda:
    """Takes the furthest places first, so that most horizons move only once."""

    def __init__(self) -> None:
        self._due: list[tuple[int, int, Watcher]] = []
        self._serial = itertools.count()

    def add(self, step: Watcher, place: int) -> None:
        heapq.heappush(self._due, (-place, next(self._serial), step))

    def run(self) -> None:
        while self._due:
            heapq.heappop(self._due)[2]()


def once(conditions: Sequence[Condition], step: Watcher) -> None:
    """Takes the step as soon as all conditions hold."""
    for horizons, name, place in conditions:
        if horizons.places.get(name, -1) <= place:
            horizons.watchers[name].append(lambda: once(conditions, step))
            return
    step()


def follow(leaders: Sequence[Use], followers: Horizons, names: Iterable[Hashable]) -> None:
    """From now on, those names are in use as far as all leaders are."""
    horizons, name = min(leaders, key=lambda leader: leader[0].places.get(leader[1], -1))
    followers.extend(names, horizons.places.get(name, -1))
    horizons.watchers[name].append(lambda: follow(leaders, followers, names))
