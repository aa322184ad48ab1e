"""Which releases of torch and of the CUDA runtime export each symbol.

An index is a zip file. Its manifest lists the releases, and the first key of each block. A block
is an xz text of `symbol mask` lines, where bit N of the hex mask stands for release N. Lines are
ordered by qualified name, so that a look-up unpacks one block and finds the overloads in it.
"""

import bisect
import functools
import io
import itertools
import json
import lzma
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from knowngood.errors import FormatError
from knowngood.files import cache_root, write_atomically
from knowngood.model import FORMAT
from knowngood.platforms import X86_64, Platform, judged
from knowngood.versions import natural_key

Family = Literal["torch", "cudart"]
SHIPPED = Path(__file__).parent
_BLOCK_LINES = 1500
_PREFIX = re.compile(r"_Z(?:T[VISTHW]|GV|Thn?\d+_)?(N[rVK]*[RO]?)?(St)?")
_LENGTH = re.compile(r"(B?)(\d{1,4})")


def qualified_name(symbol: str) -> str:
    """`at::Tensor::is_cuda` from a mangled name: its leading identifiers, up to any template or operator."""
    prefix = _PREFIX.match(symbol)
    if not prefix:
        return symbol
    is_nested, is_in_std = prefix.groups()
    parts = ["std"] if is_in_std else []
    position = prefix.end()
    # Each identifier follows its length, as in 2at6Tensor.
    while length := _LENGTH.match(symbol, position):
        is_abi_tag, digits = length.groups()
        position = length.end() + int(digits)
        if not is_abi_tag:
            parts.append(symbol[length.end() : position])
        if not is_nested:
            break
    return "::".join(parts)


class SymbolIndex:
    def __init__(self, path: Path) -> None:
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
            manifest = json.loads(self._archive.read("manifest.json"))
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise FormatError(f"{path} is damaged: {error}", "delete it; `knowngood index` writes it again") from None
        if manifest["format"] > FORMAT:
            raise FormatError(f"{path} was written by a newer knowngood", "upgrade knowngood, or delete the file")
        self.releases: list[str] = manifest["releases"]
        self.traits: dict[str, dict[str, str]] = manifest["traits"]
        self._first_keys: list[str] = manifest["blocks"]
        self._blocks: dict[int, dict[str, int]] = {}
        self._exporters = functools.lru_cache(maxsize=1 << 14)(self._find_exporters)

    def _block(self, number: int) -> dict[str, int]:
        if number not in self._blocks:
            words = lzma.decompress(self._archive.read(f"{number}.xz")).decode().split()
            self._blocks[number] = {name: int(mask, 16) for name, mask in zip(words[::2], words[1::2], strict=True)}
        return self._blocks[number]

    def _block_of(self, key: str) -> dict[str, int]:
        return self._block(max(bisect.bisect_right(self._first_keys, key) - 1, 0))

    def _releases_in(self, mask: int) -> list[str]:
        return [release for bit, release in enumerate(self.releases) if mask >> bit & 1]

    def exported_by(self, symbol: str) -> list[str]:
        return list(self._exporters(symbol))

    def _find_exporters(self, symbol: str) -> list[str]:
        return self._releases_in(self._block_of(qualified_name(symbol)).get(symbol, 0))

    def namesakes(self, key: str) -> dict[str, list[str]]:
        """Every symbol with this qualified name, and the releases that export it."""
        last_part = key.rpartition("::")[2]
        namesakes = {}
        for symbol, mask in self._block_of(key).items():
            if last_part in symbol and qualified_name(symbol) == key:  # the first test only saves time
                namesakes[symbol] = self._releases_in(mask)
        return namesakes

    def by_release(self) -> dict[str, set[str]]:
        exports: dict[str, set[str]] = {release: set() for release in self.releases}
        for number in range(len(self._first_keys)):
            for name, mask in self._block(number).items():
                for release in self._releases_in(mask):
                    exports[release].add(name)
        return exports


def write_index(path: Path, exports: Mapping[str, set[str]], traits: Mapping[str, dict[str, str]]) -> None:
    releases = sorted(exports, key=natural_key)
    masks: dict[str, int] = {}
    for bit, release in enumerate(releases):
        for name in exports[release]:
            masks[name] = masks.get(name, 0) | 1 << bit
    blocks = _in_blocks(masks)
    manifest = {"format": FORMAT, "releases": releases, "traits": dict(traits), "blocks": list(blocks)}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("manifest.json"), json.dumps(manifest, sort_keys=True))
        for number, block in enumerate(blocks.values()):
            archive.writestr(zipfile.ZipInfo(f"{number}.xz"), lzma.compress("\n".join(block).encode()))
    write_atomically(path, content.getvalue())


def _in_blocks(masks: Mapping[str, int]) -> dict[str, list[str]]:
    """Each block's lines, by its first qualified name. The overloads of a name stay in one block."""
    ordered = sorted(masks, key=lambda symbol: (qualified_name(symbol), symbol))
    blocks: dict[str, list[str]] = {}
    lines: list[str] = []
    for key, symbols in itertools.groupby(ordered, qualified_name):
        if not blocks or len(lines) >= _BLOCK_LINES:
            lines = []
            blocks[key] = lines
        lines.extend(f"{symbol} {masks[symbol]:x}" for symbol in symbols)
    return blocks


def index_path(family: Family, folder: Path, platform: Platform) -> Path:
    """The CUDA runtime exports the same functions everywhere."""
    ending = "" if family == "cudart" or platform == X86_64 else f"-{platform.machine}"
    return folder / f"{family}-symbols{ending}.zip"


def own_index_folder() -> Path:
    return cache_root() / "index"


def load_index(family: Family) -> SymbolIndex:
    return load_index_of(family, judged())


@functools.cache
def load_index_of(family: Family, platform: Platform) -> SymbolIndex:
    """The shipped index, or the user's extension of it while that has more releases."""
    paths = (index_path(family, SHIPPED, platform), index_path(family, own_index_folder(), platform))
    indexes = [SymbolIndex(path) for path in paths if path.is_file()]
    return max(indexes, key=lambda index: len(index.releases))
