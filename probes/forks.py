"""Running functions side by side, each in a fork of this process, so that none needs to be pickled or thread-safe."""

from __future__ import annotations

import functools
import multiprocessing
import os
from multiprocessing.connection import Connection, wait
from typing import Any, Callable, Sequence


def _answer(function: Callable[[], Any], parent: Connection) -> None:
    try:
        parent.send((function(), None))
    except Exception as error:
        parent.send((None, error))


def _outcome(value: Any, error: Exception | None) -> Any:
    if error:
        raise error
    return value


def _outcome_of(child: Any, pipe: Any) -> Callable[[], Any]:
    try:
        value, error = pipe.recv()
    except EOFError:
        value, error = None, RuntimeError("a step of the build ended its process")
    pipe.close()
    child.join()
    if child.exitcode < 0:  # it would have hit this process, and the signal tells whose fault the failure is
        os.kill(os.getpid(), -child.exitcode)
    return functools.partial(_outcome, value, error)


def run_forked(functions: Sequence[Callable[[], Any]], at_once: int) -> list[Callable[[], Any]]:
    """Starts them in their order. For each, returns a function that gives its value or raises its error."""
    context = multiprocessing.get_context("fork")
    waiting = list(enumerate(functions))
    running: dict[Any, tuple[int, Any]] = {}
    outcomes = {}
    while waiting or running:
        while waiting and len(running) < at_once:
            number, function = waiting.pop(0)
            ours, theirs = context.Pipe(duplex=False)
            child = context.Process(target=_answer, args=(function, theirs))
            child.start()
            theirs.close()
            running[ours] = number, child
        for pipe in wait(list(running)):
            number, child = running.pop(pipe)
            outcomes[number] = _outcome_of(child, pipe)
    return [outcomes[number] for number in range(len(functions))]
