"""What a lean build takes out of a compiler's command line: debug information, and GPUs that nobody asked for."""

from __future__ import annotations

import re
from typing import NamedTuple

import compiler_args
from build_messages import LeanSettings

_DEBUG_SWITCHES = ("-g", "--debug", "-lineinfo", "--generate-line-info")
_PASS_THE_NEXT_WORD_ON = ("-Xptxas", "--ptxas-options", "-Xcompiler", "--compiler-options", "-Xnvlink", "-Xlinker")
_JETSONS = (53, 62, 72, 87, 101)  # their machine code and that of other GPUs are not interchangeable
_TARGET = re.compile(r"(sm|compute|lto)_(\d+)([af]?)")


class _Target(NamedTuple):
    is_ptx: bool
    number: int  # 86 for sm_86
    variant: str  # `a` runs on that GPU alone, and `f` on its family

    def runs_on(self, gpu: int) -> bool:
        is_for_a_jetson = self.number in _JETSONS or (gpu in _JETSONS and not self.is_ptx)
        if self.variant == "a" or is_for_a_jetson:
            return self.number == gpu
        is_for_any_family = self.is_ptx and not self.variant
        return self.number <= gpu and (is_for_any_family or self.number // 10 == gpu // 10)


def without_debug_information(tool: str, arguments: list[str]) -> list[str]:
    """nvcc's -G stays, since it asks for other code too."""
    if tool != "nvcc":
        return [*arguments, "-g0"]
    kept = []
    for previous, word in zip(["", *arguments], arguments):
        if word not in _DEBUG_SWITCHES or previous in _PASS_THE_NEXT_WORD_ON:
            kept.append(word)
    return [*kept, "-Xcompiler=-g0"]


def _targets_of(gencode: str) -> list[_Target]:
    found = _TARGET.findall(gencode.partition("code=")[2])
    return [_Target(kind == "compute", int(number), variant) for kind, number, variant in found]


def _chosen_by_the_driver(targets: set[_Target], gpu: int) -> set[_Target]:
    """The newest machine code that runs, or else the newest PTX. Code may insist on an `a` or `f` variant."""
    usable = {target for target in targets if target.runs_on(gpu)}
    machine_code = {target for target in usable if not target.is_ptx}
    candidates = machine_code or usable
    newest = max((target.number for target in candidates), default=0)
    return {target for target in candidates if target.number == newest or target.variant}


def for_these_gpus(arguments: list[str], lean: LeanSettings) -> tuple[list[str], list[str]]:
    """Keeps those of the project's own targets that the GPUs would run. Returns a description of the change too."""
    others, gencodes = compiler_args.split_off(arguments, "-gencode", "--generate-code")
    targets = {target for gencode in gencodes for target in _targets_of(gencode)}
    needed: set[_Target] = set()
    added = []
    for arch in lean.archs.split(";"):
        gpu = int(re.sub(r"\D", "", arch))
        chosen = _chosen_by_the_driver(targets, gpu)
        if not chosen:  # this file is for other GPUs, or the project does not know this one
            return arguments, []
        needed |= chosen
        if arch.endswith("+PTX"):  # for all later GPUs too
            later = {target for target in targets if target.number > gpu}
            base = max(target.number for target in chosen)
            if later and lean.newest_arch_in_code <= base and not any(target.variant for target in later | chosen):
                added.append(f"arch=compute_{base},code=compute_{base}")
            else:
                needed |= later | {target for target in targets if target.is_ptx}
    kept = [gencode for gencode in gencodes if needed.intersection(_targets_of(gencode)) or not _targets_of(gencode)]
    if kept == gencodes:
        return arguments, []
    flags = [f"-gencode={gencode}" for gencode in dict.fromkeys(kept + added)]
    return others + flags, [f"-gencode narrowed to what {lean.archs} runs"]
