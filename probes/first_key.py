"""A cheap way to an object's key, for a compilation that was seen before with the same layers.

In a container, only the cell's own folder can differ between two such runs. The preprocessor then gives the same
text if the files that it read there are the same, and no name has come or gone: a new header can shadow another, or
change the answer of `__has_include`.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence

from build_messages import SeenCompilation
from jobs import read_message, write_message
from keep_going import NINJA_RUN

# These come and go during a build, so they are not listed, and a compilation that may look for one has no first key.
_PRODUCT = re.compile(r"\.(o|d|a|so|partial|ninja_\w+)$")
_UNLISTED_FOLDERS = ("out", "tmp")
_SCRATCH = re.compile(r"(?<![\w.])(/tmp|/dev|/proc|(/work|\.\.)/(out|tmp))\b")
_OPTIONS_IN_A_FILE = re.compile(r"@|optf|options-file")
_TELLS_THE_TIME = re.compile(rb"__(DATE|TIME|TIMESTAMP)__")
_ASKS_FOR_A_FILE = re.compile(rb'__has_include(?:_next)?\s*\(\s*(?:[<"](\w[\w./+-]*)[>"])?')
_CHANGES_NO_OBJECT = (NINJA_RUN, "HOSTNAME", "MAKEFLAGS", "MFLAGS", "MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "TMPDIR")


class FirstKey:
    def __init__(self, layers: str, work: str, objects: str, command: list[str]) -> None:
        self._work = work
        variables = sorted(f"{name}={value}" for name, value in os.environ.items() if name not in _CHANGES_NO_OBJECT)
        words = [os.getcwd(), *command, *variables]
        flags = command + [variable for variable in variables if variable.startswith("NVCC_")]
        self._names = sorted(self._names_in(work))
        leads_to_scratch = any(map(_SCRATCH.search, [*words, *self._names]))
        self._is_possible = not leads_to_scratch and not any(map(_OPTIONS_IN_A_FILE.search, flags))
        digest = hashlib.sha256(json.dumps([layers, words, self._names]).encode())
        self._path = os.path.join(objects, digest.hexdigest() + ".seen")

    def _names_in(self, folder: str) -> Iterator[str]:
        try:
            entries = list(os.scandir(folder))
        except OSError:  # the build has just removed it
            return
        for entry in entries:
            if _PRODUCT.search(entry.name) and entry.is_file(follow_symlinks=False):
                continue
            if entry.is_symlink():
                yield f"{entry.path} -> {os.path.realpath(entry.path)}"
            elif not entry.is_dir():
                yield entry.path
            elif folder != self._work or entry.name not in _UNLISTED_FOLDERS:
                yield entry.path + "/"
                yield from self._names_in(entry.path)

    def _digest_of_own(self, headers: Sequence[str]) -> str | None:
        """A digest of the headers in the cell's folder. None if one of them may read more than this key covers."""
        digest = hashlib.sha256()
        real_folder = functools.lru_cache(maxsize=None)(os.path.realpath)  # there are thousands of headers
        for header in headers:
            folder, name = os.path.split(header)
            path = os.path.join(real_folder(folder), name)
            if os.path.islink(header):
                path = os.path.realpath(header)
            if _SCRATCH.match(path) or _PRODUCT.search(header):
                return None
            if path.startswith(self._work + "/") and os.path.isfile(path):
                with open(path, "rb") as stream:
                    content = stream.read()
                asked = map(os.fsdecode, _ASKS_FOR_A_FILE.findall(content))
                if _TELLS_THE_TIME.search(content) or any(not name or _PRODUCT.search(name) for name in asked):
                    return None
                digest.update(hashlib.sha256(content).digest())
        return digest.hexdigest()

    def recall(self) -> SeenCompilation | None:
        if not self._is_possible:
            return None
        try:
            earlier = read_message(SeenCompilation, self._path)
        except (OSError, ValueError):
            return None
        if self._digest_of_own(earlier.headers) != earlier.own_files:
            return None
        return earlier

    def remember(self, key: str, headers: Sequence[str]) -> None:
        own_files = self._digest_of_own(headers)
        # If a name came or went while the preprocessor ran, we can't tell which state it saw.
        if self._is_possible and own_files and self._names == sorted(self._names_in(self._work)):
            write_message(self._path, SeenCompilation(key, headers, own_files))
