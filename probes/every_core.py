"""Having setuptools compile on every core: the files of an extension, and several extensions.

Only compiling is moved forward. Each extension is still linked in its turn, from objects in their usual places.
Where a project has steps of its own between its extensions, or has chosen MAX_JOBS, its order is kept.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import threading
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from compiler_args import sources_in
from forks import run_forked
from keep_going import run_all


class CompileStep(NamedTuple):
    sources: Sequence[str]
    run: Callable[[], Any]  # returns the objects


def _likely_cost(sources: Sequence[str]) -> tuple[int, int]:
    """nvcc reads a file several times, so any .cu takes longer than a .cpp."""
    files = list(filter(os.path.isfile, sources))
    return sum(name.endswith(".cu") for name in files), sum(map(os.path.getsize, files))


def _starting_order(batches: Sequence[Sequence[str]]) -> list[int]:
    return sorted(range(len(batches)), key=lambda number: _likely_cost(batches[number]), reverse=True)


def _longest_first(
    compile_all: Callable[..., list[str]], sources: Sequence[str], *rest: Any, **options: Any
) -> list[str]:
    """ninja starts them in the order that it is given. The objects keep theirs, for the link."""
    order = _starting_order([[source] for source in sources])
    # One host file goes ahead. It most likely reads all of torch, and soon shows whether that refuses the flags.
    host_files = [number for number in order if not os.fspath(sources[number]).endswith(".cu")]
    order.sort(key=lambda number: number not in host_files[:1])
    objects = dict(zip(order, compile_all([sources[number] for number in order], *rest, **options)))
    return [objects[number] for number in range(len(sources))]


def _side_by_side(steps: Sequence[CompileStep], jobs: int) -> list[Callable[[], Any]]:
    """In processes, since torch edits its compiler object for the time of each .cu file. The longest start first."""
    order = _starting_order([step.sources for step in steps])
    # The shim limits the compilers. A step that waits there for its twin's object must not leave a core idle.
    outcomes = dict(zip(order, run_forked([steps[number].run for number in order], 2 * jobs)))
    return [outcomes[number] for number in range(len(steps))]


@contextlib.contextmanager
def _compiling_by(compiler: Any, stand_in: Callable[..., Any]) -> Iterator[None]:
    own = vars(compiler).get("compile")  # torch's, where it uses ninja
    compiler.compile = stand_in
    try:
        yield
    finally:
        del compiler.compile
        if own:
            compiler.compile = own


class _AboutToCompileError(Exception):
    """Carries the arguments of a call of compile()."""


def _stop_before_compiling(sources: Sequence[str], **options: Any) -> None:
    raise _AboutToCompileError(sources, options)


def _objects_of(outcomes: Sequence[Callable[[], Any]]) -> list[str]:
    return [path for objects in run_all(outcomes) for path in objects]


def _moved_back(outcomes: Sequence[Callable[[], Any]], own_folder: str, folder: str, *_: Any, **__: Any) -> list[str]:
    objects = []
    for path in _objects_of(outcomes):
        objects.append(os.path.join(folder, os.path.relpath(path, own_folder)))
        os.makedirs(os.path.dirname(objects[-1]), exist_ok=True)
        os.replace(path, objects[-1])
    return objects


class EveryCore:
    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._setuptools = importlib.import_module("setuptools.command.build_ext")
        self._compiler_class = importlib.import_module("distutils.ccompiler").CCompiler  # setuptools' own copy by now
        self._build_extension = self._setuptools.build_ext.build_extension
        self._compile = self._compiler_class.compile
        self._process = os.getpid()

    def install(self) -> None:
        """Both also go on past a failure, so that one run shows every error."""

        def compile_files(compiler: Any, sources: Sequence[str], *arguments: Any, **options: Any) -> list[str]:
            return self._compile_files(compiler, sources, *arguments, **options)

        self._compiler_class.compile = compile_files
        self._setuptools.build_ext._build_extensions_serial = lambda command: self._build_extensions(command)

    @property
    def _may_fork(self) -> bool:
        is_alone = os.getpid() == self._process and threading.active_count() == 1
        return is_alone and self._jobs > 1 and os.environ.get("MAX_JOBS") == str(self._jobs)

    def _compile_files(self, compiler: Any, sources: Sequence[str], *arguments: Any, **options: Any) -> list[str]:
        steps = [
            CompileStep([source], functools.partial(self._compile, compiler, [source], *arguments, **options))
            for source in sources
        ]
        if len(steps) > 1 and self._may_fork:
            return _objects_of(_side_by_side(steps, self._jobs))
        return _objects_of([step.run for step in steps])

    def _build_extensions(self, command: Any) -> None:
        by_ninja = vars(command.compiler).get("compile")
        if getattr(by_ninja, "__name__", "") == "unix_wrap_ninja_compile" and self._may_fork:
            command.compiler.compile = functools.partial(_longest_first, by_ninja)
        stand_ins = self._compile_ahead(command) if self._are_independent(command) else {}

        def build(number: int, extension: Any) -> None:
            with contextlib.ExitStack() as stack:
                stack.enter_context(command._filter_build_errors(extension))  # lets an optional extension fail
                if number in stand_ins:
                    stack.enter_context(_compiling_by(command.compiler, stand_ins[number]))
                command.build_extension(extension)

        run_all(functools.partial(build, number, extension) for number, extension in enumerate(command.extensions))

    def _are_independent(self, command: Any) -> bool:
        """Whether nothing but compiling and linking happens, so that no extension makes a file for a later one."""
        if len(command.extensions) < 2 or not self._may_fork:
            return False
        if getattr(command.build_extension, "__func__", None) is not self._build_extension:
            return False
        if os.path.isdir(command.build_temp) and os.listdir(command.build_temp):  # ninja may read what lies there
            return False
        for extension in command.extensions:
            sources = [os.fspath(source) for source in extension.sources]
            leaves_its_folder = any(".." in source.split("/") for source in sources)  # so would its object
            if isinstance(extension, self._setuptools.Library) or sources_in(sources) != sources or leaves_its_folder:
                return False
        return True

    def _compile_ahead(self, command: Any) -> dict[int, Callable[..., list[str]]]:
        """By an extension's number: what stands in for compile() when its turn comes."""
        compiler, folder = command.compiler, os.path.normpath(command.build_temp)
        steps: list[CompileStep] = []
        spans = {}
        for number, extension in enumerate(command.extensions):
            try:
                with _compiling_by(compiler, _stop_before_compiling):
                    command.build_extension(extension)
            except _AboutToCompileError as call:
                sources, options = call.args
            else:
                continue
            # Extensions share the names of objects and of ninja's file. At the same depth, relative paths still hold.
            options["output_dir"] = f"{folder}.{number}"
            batches = [sources] if "compile" in vars(compiler) else [[source] for source in sources]
            spans[number] = slice(len(steps), len(steps) + len(batches))
            steps += [CompileStep(batch, functools.partial(compiler.compile, batch, **options)) for batch in batches]
        outcomes = _side_by_side(steps, self._jobs) if steps else []
        return {
            number: functools.partial(_moved_back, outcomes[span], f"{folder}.{number}", folder)
            for number, span in spans.items()
        }
