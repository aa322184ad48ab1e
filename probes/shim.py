"""Stands in for nvcc and the host compiler: `shim.py SETTINGS TOOL ARGUMENTS...`.

It gives nvcc the cell's host compiler, applies workarounds, makes a lean build lean, shares objects between
cells, and records each compilation as evidence of what was built from what.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from typing import Iterator

import compiler_args
import keep_going
import lean_flags
import object_key
import slots
from build_messages import CompilationRecord, ShimSettings, SourceFiles
from first_key import FirstKey
from jobs import read_message, write_message

# Only decides whether to try again. Each begins a line of the driver's own, where no quoted source can stand.
_KILLED = re.compile(
    rb"^(Killed$|\S+ ?[a-z ]*: .{0,30}(Killed signal|died due to signal 9|command: Killed|out of memory allocating)"
    rb"|virtual memory exhausted|LLVM ERROR: out of memory)",
    re.MULTILINE,
)
_KEPT_ERRORS = 256 << 10
_ONLY_ASKS = {"-E", "-M", "-MM", "--dryrun", "-dryrun", "--preprocess", "-###", "-fsyntax-only"}
_LIBRARY_MARKERS = {"cutlass": ("cutlass/cutlass.h", "cute/config.hpp"), "torch": ("c10/macros/Macros.h",)}
_LIBRARY_FOLDERS = {"cutlass": r"/(?=(?:cutlass|cute)/)", "torch": r"/(?=(?:c10|ATen|torch)/)"}


def _include_roots(headers: set[str], library: str) -> list[str]:
    """The copies of a library that these headers came from."""
    candidates = set()
    for folder in set(map(os.path.dirname, headers)):
        real = os.path.realpath(folder) + "/"
        for cut in re.finditer(_LIBRARY_FOLDERS[library], real):
            candidates.add(real[: cut.start()])

    def holds_the_library(root: str) -> bool:
        return any(os.path.isfile(f"{root}/{marker}") for marker in _LIBRARY_MARKERS[library])

    return sorted(filter(holds_the_library, candidates))


def _adjusted(settings: ShimSettings, tool: str, arguments: list[str]) -> tuple[list[str], list[str]]:
    """The arguments that the real tool gets, and a description of each change that a report must show."""
    arguments, changes = compiler_args.replace_flags(arguments, settings.replace_flags)
    if tool != "nvcc":
        return arguments, changes
    arguments = compiler_args.split_off(arguments, "-ccbin", "--compiler-bindir")[0]
    arguments = ["-ccbin", settings.programs["cxx"], *arguments]
    if settings.narrow_to:
        arguments, narrowed = compiler_args.narrow_gencode(arguments, settings.narrow_to)
        changes += narrowed
    elif settings.lean:
        arguments, narrowed = lean_flags.for_these_gpus(arguments, settings.lean)
        changes += narrowed
    return arguments, changes


class CompilerCall:
    def __init__(
        self, settings: ShimSettings, tool: str, arguments: list[str], workarounds: list[str], scratch: str
    ) -> None:
        self.settings, self.tool, self.program = settings, tool, settings.programs[tool]
        self.workarounds = workarounds
        if settings.lean:
            arguments = lean_flags.without_debug_information(tool, arguments)
        self.arguments = arguments
        self.sources, self.outputs = compiler_args.sources_in(arguments), compiler_args.outputs_of(arguments)
        # A lean object never stands in for a plain one, whose compilation might have failed.
        self._identity = settings.identities[tool] + (settings.lean.identity if settings.lean else "")
        self.inputs = object_key.CompilerInputs(self._identity, settings.aliases, scratch)
        self.shared = self.was_repeated = self.fell_back = False
        self.errors = b""
        self.cpu_seconds = 0.0

    @property
    def _makes_one_object(self) -> bool:
        return len(self.sources) == 1 and compiler_args.compiles_only(self.arguments)

    def run(self) -> int:
        objects = self.settings.objects
        if not objects or not self._makes_one_object:
            with slots.one_slot(self.settings.slots):
                self._read_inputs()  # the record needs the headers all the same
            return self._compile()

        first_key = self._first_key(objects)
        earlier = first_key.recall() if first_key else None
        if earlier:
            self.inputs.headers = set(earlier.headers)
            if self._take(os.path.join(objects, earlier.key)):
                return 0
            self.inputs.headers = set()

        with slots.one_slot(self.settings.slots):
            self._read_inputs()
            # It reads every header. With the slot given up meanwhile, a shorter file would overtake this one.
            key = self.inputs.key if self.inputs.shareable else None
        if not key:
            return self._compile()
        if first_key:
            with contextlib.suppress(OSError):  # a full cache only costs time
                first_key.remember(key, sorted(self.inputs.headers))
        return self._compile_once(os.path.join(objects, key))

    def _read_inputs(self) -> None:
        if self.tool == "nvcc":
            object_key.read_nvcc_compilation(self.inputs, self.program, self.arguments)
        else:
            object_key.read_host_compilation(self.inputs, self.program, self.arguments)
        if not self.settings.lean:  # there is one large file for each GPU
            for each in self.inputs.passes:
                os.unlink(each.path)

    def _first_key(self, objects: str) -> FirstKey | None:
        if not self.settings.layers:
            return None
        command = [self.program, *compiler_args.without_outputs(self.arguments)]
        return FirstKey(self.settings.layers + self._identity, self.settings.work, objects, command)

    @property
    def _source_names(self) -> list[str]:
        project = os.path.realpath(self.settings.source)
        return [os.path.relpath(os.path.realpath(source), project) for source in self.sources]

    @contextlib.contextmanager
    def _shown_in_hand(self) -> Iterator[None]:
        """Leaves a mark while the compiler runs, from which the progress line names the file."""
        mark = os.path.join(self.settings.records, f"{os.getpid()}.in-hand")
        write_message(mark, SourceFiles(self._source_names))
        try:
            yield
        finally:
            os.unlink(mark)

    def _attempt(self, arguments: list[str]) -> int:
        with self._shown_in_hand():
            done = subprocess.run([self.program, *arguments], stderr=subprocess.PIPE)
        self.errors = done.stderr
        if done.returncode < 0:
            return 128 - done.returncode  # a signal, as a shell gives it
        return done.returncode

    def _attempt_lean(self) -> bool | None:
        """Whether it made the object. None if this compilation can't be lean."""
        if not (self.settings.lean and self._makes_one_object and self.inputs.shareable):
            return None
        import lean_compile  # its patterns take a while to load

        passes, roots = self.inputs.passes, lean_compile.torchs_folders(self.inputs.headers, self.settings.source)
        if not roots or not lean_compile.allows_lean_text(self.arguments) or os.path.exists(self._not_lean_mark):
            return None
        with self._shown_in_hand():
            if not lean_compile.make_passes_lean(passes, roots):
                return False
        if self.tool == "nvcc":
            arguments = lean_compile.nvcc_arguments(self.arguments, passes, self.outputs[0])
        else:
            arguments = lean_compile.host_arguments(self.arguments, passes[0], self.outputs[0])
        if self._attempt(arguments) or lean_compile.lacks_a_definition(self.errors):
            return False
        self._write_dependencies(self.outputs[0])
        return True

    @property
    def _not_lean_mark(self) -> str:
        """It exists for a file whose lean text has failed with this torch. It outlasts edits of that file."""
        digest = hashlib.sha256(json.dumps([self._identity, self._source_names, self.settings.lean]).encode())
        return os.path.join(self.settings.objects or self.settings.records, digest.hexdigest() + ".not-lean")

    def _compile(self) -> int:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        status = self._compile_somehow()
        self.cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
        sys.stderr.buffer.write(self.errors)
        return status

    def _compile_somehow(self) -> int:
        with slots.one_slot(self.settings.slots):
            is_made = self._attempt_lean()
            status = 0 if is_made else self._attempt(self.arguments)
        if status == 128 + signal.SIGKILL or (status and _KILLED.search(self.errors)):
            self.was_repeated = True
            print(f"knowngood: making {self.outputs[0]} again, with no other compiler running", file=sys.stderr)
            with slots.all_slots(self.settings.slots):
                status = self._attempt(self.arguments)
        if is_made is False and status == 0:
            self.fell_back = True
            with contextlib.suppress(OSError):  # a full cache only costs time
                open(self._not_lean_mark, "w").close()
        return status

    def _take(self, stored: str) -> bool:
        """Use the shared object in place of compiling, if the cache still has it."""
        try:
            shutil.copyfile(stored, self.outputs[0])
            os.utime(stored)
        except FileNotFoundError:
            return False
        self.shared = True
        self._write_dependencies(self.outputs[0])
        return True

    def _compile_once(self, stored: str) -> int:
        # A cell that needs the same object waits here, holding no slot.
        with open(stored + ".lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._take(stored):
                return 0
            status = self._compile()
            if status == 0:
                with contextlib.suppress(OSError):  # a full cache only costs time
                    shutil.copyfile(self.outputs[0], stored + ".partial")
                    os.replace(stored + ".partial", stored)
            return status

    def _write_dependencies(self, output: str) -> None:
        """The Makefile rule that the compiler would have written, since ninja and make expect it."""
        path = compiler_args.dependency_file(self.arguments, output)
        if not path:
            return
        _, named_targets = compiler_args.split_off(self.arguments, "-MT", "-MQ")
        target = named_targets[-1] if named_targets else output
        headers = filter(os.path.isfile, sorted(self.inputs.headers))
        target, *prerequisites = [name.replace(" ", "\\ ") for name in [target, *headers]]
        with open(path, "w", errors="surrogateescape") as stream:
            stream.write(target + ": " + " \\\n ".join(prerequisites) + "\n")

    def record(self, status: int) -> None:
        name = os.path.join(self.settings.records, f"{time.time_ns()}-{os.getpid()}")
        made = [output for output in self.outputs if status == 0 and os.path.isfile(output)]
        for number, output in enumerate(made):
            try:  # build systems delete their objects
                os.link(output, f"{name}.{number}.o")
            except OSError:
                shutil.copyfile(output, f"{name}.{number}.o")
        project = os.path.realpath(self.settings.source) + "/"
        files = (os.path.abspath(header) for header in self.inputs.headers if not header.startswith("<"))
        record = CompilationRecord(
            tool=self.tool,
            sources=self._source_names,
            project_files=sorted({path[len(project) :] for path in files if path.startswith(project)}),
            status=status,
            shared=self.shared,
            errors=self.errors[:_KEPT_ERRORS].decode(errors="replace") if status else "",
            was_repeated=self.was_repeated,
            cpu_seconds=self.cpu_seconds,
            workarounds=self.workarounds,
            cutlass_roots=_include_roots(self.inputs.headers, "cutlass"),
            torch_roots=_include_roots(self.inputs.headers, "torch"),
            read_all_of_torch=any(("/" + header).endswith("/torch/all.h") for header in self.inputs.headers),
            fell_back=self.fell_back,
        )
        write_message(name + ".json", record)


def main() -> int:
    settings, tool = read_message(ShimSettings, sys.argv[1]), sys.argv[2]
    arguments, workarounds = _adjusted(settings, tool, sys.argv[3:])
    # With link-time optimization, kernels first come into being in the link.
    links_kernels = any(re.search(r"^-+dlto$|=lto_\d", word) for word in arguments)
    if not (compiler_args.sources_in(arguments) or links_kernels) or _ONLY_ASKS.intersection(arguments):
        os.execv(settings.programs[tool], [settings.programs[tool], *arguments])
    if keep_going.has_given_up(settings.records):
        print("knowngood: left out, since another file has shown that the C++ standard must change", file=sys.stderr)
        return 1
    with tempfile.TemporaryDirectory() as scratch:
        compilation = CompilerCall(settings, tool, arguments, workarounds, scratch)
        status = compilation.run()
    compilation.record(status)
    if status:
        keep_going.give_up_if_the_standard_is_refused(compilation.errors, settings.records)
    return status


if __name__ == "__main__":
    sys.exit(main())
