"""A project's own tests, and the packages that only they need."""

import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence

from knowngood.sources.script import Script, called_name, items_of
from knowngood.sources.snapshot import Snapshot
from knowngood.sources.survey.found import Survey
from knowngood.sources.traits import Traits

_TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_TEST_FOLDER = re.compile(r"(.*?/)?tests?(?=/)")


def find_tests(survey: Survey, snapshot: Snapshot, files: Sequence[str], traits: Traits) -> None:
    tests = [name for name in files if _TEST_FILE.search(name) and "def test" in snapshot.text(name)]
    if folder := min((found[0] for found in map(_TEST_FOLDER.match, tests) if found), key=len, default=None):
        tests, survey.tests = [name for name in tests if name.startswith(f"{folder}/")], shlex.quote(folder)
    else:
        tests = [name for name in tests if "cuda" in snapshot.text(name)]
        survey.tests = shlex.join(tests)
    imported = {name for test in tests for name in re.findall(r"(?m)^(?:import|from) (\w+)", snapshot.text(test))}
    # A module's name may be someone else's on the index, so only one that the project itself requires is taken.
    named = {"numpy", *map(_name_in, _optional_requirements(snapshot, files))}
    own = {part.removesuffix(".py") for name in files for part in name.split("/")}
    had = {"torch", "triton", "pytest", *map(_name_in, traits.needs.packages)}
    survey.test_requires = sorted((imported & named) - own - had)


def _name_in(requirement: str) -> str:
    return re.split(r"[^\w-]", requirement.strip())[0].lower()


def _optional_requirements(snapshot: Snapshot, files: Sequence[str]) -> Iterator[str]:
    yield from re.findall(r"(?m)^Requires-Dist: (.*)", snapshot.text("PKG-INFO"))
    for name in (name for name in files if re.search(r"requirements[^/]*\.txt$", name)):
        yield from snapshot.text(name).splitlines()
    tables = tomllib.loads(snapshot.text("pyproject.toml").removeprefix("\ufeff"))
    for groups in (tables.get("project", {}).get("optional-dependencies", {}), tables.get("dependency-groups", {})):
        yield from (str(text) for group in groups.values() for text in group)
    script = Script(snapshot.text("setup.py"), "setup.py")
    for call in (call for call in script.calls() if called_name(call) == "setup"):
        for keyword in ("extras_require", "tests_require"):
            yield from items_of(script.argument(call, keyword) or [])
