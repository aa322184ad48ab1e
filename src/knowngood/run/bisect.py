"""`knowngood bisect`: a binary search for the first bad value on one axis."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from knowngood.config.values import natural_order_between, normalize
from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch.git import Repository
from knowngood.model import Cell, CellResult, cell_id
from knowngood.plan.planner import Plan, Planner
from knowngood.plan.snapshots import source_repository
from knowngood.verdicts import FAILED, GOOD, Verdict
from knowngood.versions import is_release


@dataclass(frozen=True)
class Bisection:
    last_good: str
    first_bad: str
    skipped: list[str]  # between those two: any of them could be the first bad one
    failure: CellResult
    tried: int
    values: int  # how many there are from the good end to the bad one


def bisect_axis(
    planner: Planner, axis: str, ends: tuple[str, str], only: Sequence[str], run: Callable[[Plan], list[CellResult]]
) -> Bisection:
    """`ends` are the good and the bad value, as the user typed them."""
    try:
        good = normalize(axis, ends[0])
        bad = normalize(axis, ends[1])
    except ValueError as error:
        raise UsageError(str(error)) from None
    selected, _ = planner.select(only)
    other_axes = _other_axes(selected, axis)

    def test(value: str) -> CellResult:
        axes = other_axes | {axis: value}
        plan = planner.plan([Cell(id=cell_id(axes), axes=axes)], [])
        return run(plan)[0]

    return _search(_values_between(planner, axis, good, bad), test)


def _other_axes(cells: Sequence[Cell], axis: str) -> dict[str, str]:
    """The values of the axes that stay fixed. All selected cells must agree on them."""
    combinations = {}
    for cell in cells:
        others = {name: value for name, value in cell.axes.items() if name != axis}
        combinations[cell_id(others)] = others
    name, first = next(iter(combinations.items()))
    if len(combinations) > 1:
        message = f"the other axes have {len(combinations)} combinations, such as {name}"
        raise UsageError(message, "choose one with --only")
    return first


def _values_between(planner: Planner, axis: str, good: str, bad: str) -> list[str]:
    """From the good value to the bad one, both included."""
    catalog = planner.catalog
    if axis == "ref":
        repository, _ = source_repository(planner.project)
        return _commits_between(repository, good, bad)
    are_releases = is_release(good) and is_release(bad)
    if axis == "cutlass" and (catalog.prefers_cutlass_tags or not are_releases):
        if not catalog.cutlass_repository:
            raise UsageError("bisecting CUTLASS's commits needs `cutlass_repository`")
        return _commits_between(catalog.cutlass_repository, good, bad)
    first, last = catalog.resolve(axis, good)[-1], catalog.resolve(axis, bad)[-1]
    if first == last:
        raise UsageError(f"--good and --bad both mean {first}")
    return [first, *natural_order_between(catalog.releases(axis, first), first, last), last]


def _commits_between(repository: Repository, good: str, bad: str) -> list[str]:
    def commit_of(ref: str) -> str:
        tagged = repository.find(f"v{ref}") if is_release(ref) else None
        return tagged or repository.resolve(ref)

    old, new = commit_of(good), commit_of(bad)
    if old == new:
        raise UsageError(f"{good} and {bad} are the same commit")
    commits = repository.commits_between(old, new)
    if not commits:
        raise UsageError(f"{good} is not an ancestor of {bad}")
    return [old, *commits]


def _search(values: Sequence[str], test: Callable[[str], CellResult]) -> Bisection:
    """A value that can't be built, or that fails for another cause, is skipped."""
    failure = test(values[-1])
    _require(failure, values[-1], FAILED, "bad")
    _require(test(values[0]), values[0], GOOD, "good")
    tried = 2
    good, bad = 0, len(values) - 1
    skipped: set[int] = set()
    while untried := [position for position in range(good + 1, bad) if position not in skipped]:
        middle = untried[len(untried) // 2]
        result = test(values[middle])
        tried += 1
        if result.verdict in GOOD:
            good = middle
        elif result.verdict in FAILED and result.cause == failure.cause:
            bad = middle
            failure = result
        else:
            skipped.add(middle)
    return Bisection(values[good], values[bad], list(values[good + 1 : bad]), failure, tried, len(values))


def _require(result: CellResult, value: str, expected: Collection[Verdict], word: str) -> None:
    if result.verdict in expected:
        return
    message = f"{value} is not {word}: its verdict is {result.verdict}"
    detail = result.findings[0].message if result.findings else result.rule_detail
    if detail:
        message += f" ({detail})"
    if result.verdict is Verdict.ERROR:
        raise UnavailableError(message)
    raise UsageError(message)
