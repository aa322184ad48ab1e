"""Which package on the index has a module."""

import re
from collections.abc import Iterator, Sequence

from knowngood.sources.pyproject import read_pyproject
from knowngood.sources.python_script import Script, called_name, items_of
from knowngood.sources.snapshot import Snapshot

_NAMED_AS_THEIR_MODULE = (
    "numpy", "scipy", "einops", "packaging", "hypothesis", "parameterized", "tqdm", "psutil", "pybind11", "ninja",
    "wheel", "six", "jinja2",
)  # fmt: skip
_NAMED_DIFFERENTLY = {
    "absl": "absl-py",
    "yaml": "pyyaml",
    "PIL": "pillow",
    "typing_extensions": "typing-extensions",
    "Cython": "cython",
    "setuptools_scm": "setuptools-scm",
    "cpuinfo": "py-cpuinfo",
}

WELL_KNOWN = {name: name for name in _NAMED_AS_THEIR_MODULE} | _NAMED_DIFFERENTLY


def packages_by_module(snapshot: Snapshot, files: Sequence[str]) -> dict[str, str]:
    """The package to install for each module, for well-known ones and those that the project itself names.

    Any other module's name may be a stranger's package on the index.
    """
    return {name: name for name in _named_on_the_index(snapshot, files)} | WELL_KNOWN


def module_of(requirement: str) -> str:
    return re.split(r"[^\w-]", requirement.strip())[0].lower().replace("-", "_")


def _named_on_the_index(snapshot: Snapshot, files: Sequence[str]) -> set[str]:
    requirements = list(_optional_requirements(snapshot, files))
    by_address = {module_of(text) for text in requirements if "@" in text}
    return set(map(module_of, requirements)) - by_address


def _optional_requirements(snapshot: Snapshot, files: Sequence[str]) -> Iterator[str]:
    yield from re.findall(r"(?m)^Requires-Dist: (.*)", snapshot.text("PKG-INFO"))
    for name in files:
        if re.search(r"requirements[^/]*\.txt$", name):
            yield from snapshot.text(name).splitlines()
    pyproject = read_pyproject(snapshot)
    yield from pyproject.optional_requirements
    yield from (f"{name} @ elsewhere" for name in pyproject.not_from_the_index)
    script = Script(snapshot.text("setup.py"), "setup.py")
    for call in script.calls():
        if called_name(call) == "setup":
            yield from items_of(script.argument(call, "extras_require") or [])
            yield from items_of(script.argument(call, "tests_require") or [])
