"""Symbols that torch should export."""

import difflib
import functools
import itertools
import re
from collections.abc import Mapping, Sequence

from knowngood.binary.demangle import comparable, demangle, parse_name, readable
from knowngood.causes import Blame, Cause
from knowngood.config.values import select_versions
from knowngood.data.symbol_index import load_index, qualified_name
from knowngood.diagnose.context import REFIT, Context, MissingSymbol, symbol_finding
from knowngood.finding import Finding
from knowngood.platforms import judged
from knowngood.versions import TorchVersion, is_release, minor_of, numbers

_TORCH_NAME = re.compile(r"(at|c10|c10d|torch|caffe2)(::|$)|THC?P?[A-Z_]|aoti_torch_")
_IN_TORCH_PYTHON = re.compile(r"pybind11::detail::type_caster|THP|torch::(python|utils|PyWarning|Py|is_symint)")
_CUDA_SIDE = re.compile(r"(c10|at)::(cuda|cudnn)::|THC")
_NEW_ABI_SINCE = {"x86_64": (2, 7), "aarch64": (2, 6)}
_MOST_NAMESAKES = 60
_MOST_CANDIDATES = 12


def _key(missing: MissingSymbol) -> str:
    """Its name without parameters, under which the index keeps it."""
    return qualified_name(missing.symbol) if missing.is_mangled else parse_name(missing.symbol).qualified


@functools.lru_cache(maxsize=1 << 14)  # a package's symbols are held against every release of torch
def is_torch_symbol(missing: MissingSymbol) -> bool:
    key = _key(missing)
    is_caster = "type_caster" in key and bool(re.search("at6Tensor|3c10|at::Tensor|c10::", missing.symbol))
    if _TORCH_NAME.match(key) or is_caster:
        return True
    return bool(re.search("3c10|2at6|^torch_", missing.symbol) and load_index("torch").exported_by(missing.symbol))


def indexed_release(torch: TorchVersion | None) -> str | None:
    """The indexed release that a version means. A nightly or a vendor's build is none of them."""
    if not torch or torch.is_vendors or not re.fullmatch(r"\d+\.\d+(\.\d+)?", torch.release):
        return None
    return next(iter(select_versions(torch.release, load_index("torch").releases)), None)


def uses_cxx11_abi(torch: TorchVersion | None) -> bool | None:
    """Known for the default index's builds, and for every build since torch switched."""
    if not torch or not torch.numbers:
        return None
    since = _NEW_ABI_SINCE[judged().machine]
    if torch.is_prerelease and torch.numbers == (*since, 0):  # the switch came among these
        return None
    if torch.numbers >= since:
        return True
    switched_early = torch.build == "cu126" and torch.numbers[:2] == (2, 6)
    if switched_early or torch.is_vendors or not is_release(torch.release):
        return None
    return False


def _is_before(torch: TorchVersion, release: str) -> bool:
    return torch.numbers < numbers(release) or (torch.is_prerelease and torch.numbers == numbers(release))


def indexed_neighbours(torch: TorchVersion) -> list[str]:
    """The indexed releases just before and after a version. A symbol that both lack is lacking in it too."""
    releases = load_index("torch").releases
    later = [release for release in releases if _is_before(torch, release)]
    earlier = [release for release in releases if release not in later]
    return [*earlier[-1:], *later[:1]]


def describe_releases(releases: Sequence[str]) -> str:
    """`2.1 to 2.2`, with patch numbers only where a minor release is split."""
    indexed, chosen = load_index("torch").releases, set(releases)

    def label(release: str) -> str:
        patches = {other for other in indexed if minor_of(other) == minor_of(release)}
        return minor_of(release) if patches <= chosen else release

    spans = []
    for is_chosen, group in itertools.groupby(indexed, chosen.__contains__):
        run = list(group)
        if is_chosen:
            spans.append(" to ".join(dict.fromkeys([label(run[0]), label(run[-1])])))
    return ", ".join(spans)


def string_abi(demangled: str) -> bool | None:
    """True for the C++11 ABI, False for the old one, and None for a symbol that does not show which."""
    if "cxx11" in demangled:
        return True
    if re.search(r"std::(string\b|basic_string<|list<)", demangled):
        return False
    return None


def explain_torch(missing: MissingSymbol, context: Context) -> Finding:
    symbol, torch = _TorchSymbol(missing, context), context.torch
    if library := context.unlinked_library_exporting(missing.symbol):
        return symbol.not_linked(library)
    if torch and torch.is_cpu and _CUDA_SIDE.match(symbol.key):
        message = f"{missing.subject} uses torch's CUDA side, and torch {torch} is a CPU build"
        return symbol.finding(Cause.TORCH_CPU_BUILD, "combination", message, "install a CUDA build of torch")
    if finding := symbol.abi_mismatch() or symbol.unknown_dtype() or symbol.although_torch_has_it():
        return finding
    if context.built_here and not symbol.exported_by:
        message = (
            f"{missing.subject} needs a symbol in torch's namespace that neither torch {torch} nor the project exports"
        )
        fix = "use a public function of torch, or define this one"
        return symbol.finding(Cause.OWN_SYMBOL_MISSING, "source", message, fix)
    return symbol.skew()


class _TorchSymbol:
    """One missing symbol, beside those of the same name in the index."""

    def __init__(self, missing: MissingSymbol, context: Context) -> None:
        self._missing, self._context = missing, context
        self._indexed = load_index("torch").releases
        self._release = indexed_release(context.torch)
        self._is_damaged = missing.symbol.startswith("_Z") and missing.demangled == missing.symbol
        self.key = _key(missing)
        mangled_namesakes = load_index("torch").namesakes(self.key)
        self.exported_by = mangled_namesakes.get(missing.symbol, [])
        # Both map a demangled name to the releases that export it. A twin differs only in its std::string ABI.
        self._namesakes = self._nearest_namesakes(mangled_namesakes)
        self._twins: dict[str, list[str]] = {}
        for name, releases in self._namesakes.items():
            if comparable(name) == comparable(missing.demangled):
                if not missing.is_mangled:  # a linker gave it demangled, so only its text can be matched
                    self.exported_by = [release for release in self._indexed if release in releases]
            elif comparable(name, across_abis=True) == comparable(missing.demangled, across_abis=True):
                self._twins[name] = releases

    def _nearest_namesakes(self, mangled: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """A class's constructors and operators share a key, and a template can have thousands of instances."""

        def shared_length(symbol: str) -> int:
            return _length_of_common_start(symbol, self._missing.symbol)

        base = parse_name(self._missing.demangled).base
        namesakes: dict[str, list[str]] = {}
        for symbol in sorted(mangled, key=shared_length, reverse=True)[:_MOST_NAMESAKES]:
            name = demangle(symbol)
            if self._is_damaged or parse_name(name).base == base:
                namesakes.setdefault(name, []).extend(mangled[symbol])
        return namesakes

    def finding(
        self, cause: Cause, blame: Blame, message: str, fix: str, *evidence: str, near: Sequence[str] = ()
    ) -> Finding:
        lines = list(evidence)
        if self.exported_by:
            lines.append(f"exported by torch {describe_releases(self.exported_by)}")
        if winner := self._context.winners.get(_home_library(self.key)):
            lines.append(f"loaded   {winner}")
        fields = {"blame": blame, "exported_by": self.exported_by, "candidates": list(near)}
        return symbol_finding(self._missing, self._context, cause, message, fix, *lines, **fields)

    def not_linked(self, library: str) -> Finding:
        flag = "-l" + library.removeprefix("lib").partition(".")[0]
        message = f"{self._missing.subject} uses {library} and is not linked to it"
        fix = f"add {flag} after the objects in the link command"
        return self.finding(Cause.LIBRARY_NOT_LINKED, "source", message, fix)

    def abi_mismatch(self) -> Finding | None:
        wanted = string_abi(self._missing.demangled)
        if wanted is None and self._twins:
            wanted = False  # only the twin's return type is tagged
        present = self._torchs_abi(wanted)
        if wanted is None or wanted == present:
            return None
        if self._release and present is not None:
            twin_fits = any(self._release in releases for releases in (*self._twins.values(), self.exported_by))
        else:
            twin_fits = bool(self._twins)
        no_release_has_it = not self.exported_by and (wanted or present)
        if not (twin_fits or no_release_has_it):
            return None

        abis = {False: "old (pre-C++11)", True: "C++11"}
        built = f"{self._missing.subject} was built with the {abis[wanted]} std::string ABI"
        message = f"{built}, and {self._who_uses_the_other_abi(present)} the {abis[not wanted]} one"
        blame: Blame = "combination"
        major, minor = _NEW_ABI_SINCE[judged().machine]
        fix = (
            f"{REFIT}. Its wheel must be marked cxx11abi{str(not wanted).upper()}: torch's default "
            f"wheels use the old ABI up to {major}.{minor - 1}, and the new one from {major}.{minor}"
        )
        if self._context.built_here:
            blame, fix = "source", f"build with -D_GLIBCXX_USE_CXX11_ABI={int(not wanted)}, as torch was"
        evidence = [f"torch has {readable(twin)}" for twin in self._twins]
        return self.finding(Cause.CXX11_ABI, blame, message, fix, *evidence, near=list(self._twins))

    def _torchs_abi(self, wanted: bool | None) -> bool | None:
        context, torch = self._context, self._context.torch
        if context.torch_has_cxx11_abi is not None:
            return context.torch_has_cxx11_abi
        if context.is_pasted and torch and not torch.build and wanted is False and self._release in self.exported_by:
            return True  # the default wheel has this symbol, so theirs is one of the builds with the other ABI
        return uses_cxx11_abi(torch)

    def _who_uses_the_other_abi(self, present: bool | None) -> str:
        torch = self._context.torch
        if self._context.is_pasted and present != uses_cxx11_abi(torch):
            return f"some builds of torch {torch} (conda-forge's, NVIDIA's, and 2.6+cu126) use"
        if torch:
            return f"torch {torch} uses"
        return "the torch that loads it most likely uses"

    def unknown_dtype(self) -> Finding | None:
        name = self._missing.demangled
        is_an_accessor = re.search(r"::(\w+_)?(data_ptr|item)<", name) and ("Base::" in name or "::item<" in name)
        if self.exported_by or not (self._namesakes and is_an_accessor):
            return None
        message = f"{self._missing.subject} uses a tensor accessor with a type that torch does not instantiate it for"
        fix = "use a type that torch has a dtype for, such as int64_t in place of long long, and cast the pointer"
        near = list(self._namesakes)[:_MOST_CANDIDATES]
        return self.finding(Cause.MISSING_INSTANTIATION, "source", message, fix, near=near)

    def although_torch_has_it(self) -> Finding | None:
        """Where this torch exports the symbol, its library was not linked, or another torch's was loaded."""
        missing, torch = self._missing, self._context.torch
        in_every_release = len(self.exported_by) == len(self._indexed)
        if self._release:
            torch_has_it = self._release in self.exported_by
        else:
            predates_the_index = torch and torch.numbers < numbers(self._indexed[0])
            torch_has_it = in_every_release and not predates_the_index

        if re.match(r"lib(torch|c10|shm)(?![a-z])", missing.subject) and "ccl" not in missing.subject:
            return self._another_torch_was_loaded("one of torch's own libraries needs it")
        # Builds that skip CUDAExtension often forget libtorch_python, whose interface has hardly changed.
        in_torch_python = _IN_TORCH_PYTHON.match(self.key)
        looks_forgotten = missing.at_link_time or (in_torch_python and self._indexed[-1] in self.exported_by)
        if torch_has_it or (looks_forgotten and not torch):
            if in_every_release or self._context.built_here or missing.at_link_time or in_torch_python:
                return self.not_linked(_home_library(self.key))
        if torch_has_it:
            return self._another_torch_was_loaded(f"torch {torch} exports this symbol")
        return None

    def _another_torch_was_loaded(self, why: str) -> Finding:
        message = f"{why}, so the libraries that were loaded most likely come from another torch"
        fix = "remove other copies of torch from the environment and from LD_LIBRARY_PATH, then reinstall torch"
        return self.finding(Cause.TORCH_VERSION_SKEW, "unknown", message, fix)

    def skew(self) -> Finding:
        if not self.exported_by:
            return self._skew_to_no_known_release()
        subject, torch = self._missing.subject, self._context.torch
        built_for = describe_releases(self.exported_by)
        is_older = self._torch_is_older()
        # The nearest indexed release without the symbol, on the side of the user's torch.
        place = self._indexed.index(self.exported_by[-1]) + 1
        if is_older:
            place = self._indexed.index(self.exported_by[0]) - 1
        should_have_it = torch and not self._release and set(indexed_neighbours(torch)) <= set(self.exported_by)
        if should_have_it or not 0 <= place < len(self._indexed):
            message = (
                f"{subject} was most likely built for another torch: {built_for} export this symbol, "
                f"and {torch or 'yours'} is not indexed"
            )
            return self.finding(Cause.TORCH_VERSION_SKEW, "combination", message, REFIT)

        neighbour = self._indexed[place]
        near = self._most_alike_in(neighbour)
        if torch:
            built_for += f", not {torch}"
        message = f"{subject} was built for torch {built_for}; {self._change_in(neighbour, near, is_older)}"
        fix = f"{REFIT}, or install the torch that it was built for"
        return self.finding(Cause.TORCH_VERSION_SKEW, "combination", message, fix, near=[near] if near else [])

    def _torch_is_older(self) -> bool:
        """Than the releases that export the symbol. An unknown torch counts as newer, if any release is."""
        torch = TorchVersion(self._release) if self._release else self._context.torch
        if torch:
            return _is_before(torch, self.exported_by[0])
        return self.exported_by[-1] == self._indexed[-1]

    def _most_alike_in(self, release: str | None) -> str | None:
        """The namesake that takes the symbol's place in a release. With no release, any namesake may."""
        others = []
        for name, releases in self._namesakes.items():
            is_new_there = release in releases and not set(self.exported_by) & set(releases)
            if is_new_there or not release:
                others.append(name)
        return max(others, key=lambda name: _likeness(name, self._missing.demangled), default=None)

    def _change_in(self, neighbour: str, near: str | None, is_older: bool) -> str:
        label = minor_of(neighbour)
        if label in map(minor_of, self.exported_by):  # a patch release changed it
            label = neighbour
        if is_older and near:
            return f"{label} has {readable(near)} instead"
        if is_older:
            return f"{label} lacks this function"
        if near:
            return f"{label} changed this function to {readable(near)}"
        return f"{label} removed this function"

    def _skew_to_no_known_release(self) -> Finding:
        first, last = minor_of(self._indexed[0]), minor_of(self._indexed[-1])
        doubt = f"no indexed release ({first} to {last}) exports this symbol"
        if self._is_damaged:
            doubt = "the pasted symbol is damaged, so its release is unknown"
        message = f"{self._missing.subject} was most likely built for another torch: {doubt}"
        near = self._most_alike_in(self._release)
        if not near:
            return self.finding(Cause.TORCH_VERSION_SKEW, "combination", message, REFIT)
        evidence = f"torch {describe_releases(self._namesakes[near])} has {readable(near)}"
        return self.finding(Cause.TORCH_VERSION_SKEW, "combination", message, REFIT, evidence, near=[near])


def _length_of_common_start(first: str, second: str) -> int:
    for place, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return place
    return min(len(first), len(second))


def _likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first[:600], second[:600], autojunk=False).ratio()


def _home_library(key: str) -> str:
    if _IN_TORCH_PYTHON.match(key):
        return "libtorch_python.so"
    if key.startswith("c10::"):
        return "libc10_cuda.so" if _CUDA_SIDE.match(key) else "libc10.so"
    return "libtorch_cuda.so" if _CUDA_SIDE.match(key) else "libtorch_cpu.so"
