"""A change of files is whole or not at all, wherever it is cut short."""

import errno
import itertools
import os

import pytest
from support.extensions import write_files
from support.installing import contents

from knowngood.environment import journal

BEFORE = {"site/old/__init__.py": "1", "site/old/deep/gone.py": "1", "site/module": "a file", "site/folder/x": "1"}
BEFORE |= {"site/other.py": "stays", "bin/tool": "1", "checkout/_C.so": "the user's"}
NEW = {"site/old/__init__.py": "2", "site/new/inner/a.py": "2", "site/module/now.py": "2", "site/folder": "2"}
NEW |= {"bin/tool": "2", "checkout/_C.so": "ours", "share/new/data": "2"}
REMOVED = ["site/old/__init__.py", "site/old/deep/gone.py", "site/module", "site/folder/x", "bin/tool"]


def change(root):
    with journal.working_on(root / "site", on_wait=print) as work:
        write_files(work / "staged", NEW)
        added = {root / name: work / "staged" / name for name in NEW}
        kept_as = {root / "checkout/_C.so": root / "checkout/_C.so.kept"}
        journal.change_files(work, [root / name for name in REMOVED], added, kept_as)


def relative(root):
    return {os.path.relpath(path, root): content for path, content in contents(root).items()}


def with_a_fault_at(step, fault, monkeypatch):
    """The fault comes just before the step-th call that changes the disk."""
    calls = itertools.count()

    def faulty(real):
        def call(*arguments, **options):
            if next(calls) == step:
                fault()
            return real(*arguments, **options)

        return call

    for name in ("rename", "replace", "mkdir", "rmdir", "unlink", "utime"):
        monkeypatch.setattr(os, name, faulty(getattr(os, name)))


def is_killed(action, step):
    child = os.fork()
    if not child:
        status = 2
        try:
            with_a_fault_at(step, lambda: os._exit(1), pytest.MonkeyPatch())
            action()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1)
    return bool(status)


@pytest.fixture
def ends(tmp_path):
    """The files before the change, and after it."""
    root = write_files(tmp_path / "whole", BEFORE)
    before = relative(root)
    change(root)
    return before, relative(root)


def test_the_whole_change(ends):
    files = {name: content.decode() for name, content in ends[1].items() if content is not None}
    assert files == NEW | {"site/other.py": "stays", "checkout/_C.so.kept": "the user's"}
    assert "site/old/deep" not in ends[1]


@pytest.mark.parametrize("recovery_is_killed_at", [None, 3, 9])
def test_after_a_kill_at_any_step_the_next_command_leaves_one_end_or_the_other(tmp_path, ends, recovery_is_killed_at):
    seen = []
    for step in itertools.count():
        root = write_files(tmp_path / str(step), BEFORE)
        was_killed = is_killed(lambda root=root: change(root), step)
        if recovery_is_killed_at:
            is_killed(lambda root=root: journal.undo_if_interrupted(root / "site"), recovery_is_killed_at)
        journal.undo_if_interrupted(root / "site")
        assert relative(root) in ends, step
        seen.append(ends.index(relative(root)))
        if not was_killed:
            break
    assert seen == sorted(seen) and set(seen) == {0, 1}


def test_a_full_disk_at_any_step_leaves_the_files_as_the_outcome_says(tmp_path, ends):
    def no_space():
        raise OSError(errno.ENOSPC, "No space left on device")

    failures = 0
    for step in range(90):
        root = write_files(tmp_path / str(step), BEFORE)
        with pytest.MonkeyPatch.context() as monkeypatch:
            with_a_fault_at(step, no_space, monkeypatch)
            try:
                change(root)
                expected = ends[1]
            except OSError:
                expected, failures = ends[0], failures + 1
        left = {name: content for name, content in relative(root).items() if content is not None}
        left = {name: content for name, content in left.items() if ".knowngood-" not in name}  # the next command's
        assert left == {name: content for name, content in expected.items() if content is not None}, step
    assert failures > 10
