"""Which of a project's own GPU targets a lean build keeps."""

import sys

import pytest

from knowngood.binary.archs import how_it_runs
from knowngood.build_messages import LeanSettings
from knowngood.builds.lean import newest_arch_in_code
from knowngood.model import Source
from knowngood.resources import PROBES
from knowngood.sources.published import snapshot_of_tree


@pytest.fixture
def narrowed(monkeypatch):
    monkeypatch.syspath_prepend(PROBES)
    before = set(sys.modules)
    import lean_flags

    def targets_left(targets, archs, newest_arch_in_code=0):
        arguments = ["-O3"]
        for target in targets.split():
            arguments += ["-gencode", f"arch=compute_{target.partition('_')[2]},code={target}"]
        changed, notes = lean_flags.for_these_gpus(arguments, LeanSettings("", "", archs, newest_arch_in_code))
        assert changed[0] == "-O3" and bool(notes) == (changed != arguments)
        return " ".join(word.partition(",code=")[2] for word in changed if ",code=" in word)

    yield targets_left
    for name in set(sys.modules) - before:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("targets", "archs", "left"),
    [
        ("sm_75 sm_80 sm_87 sm_90 sm_120", "9.0", "sm_90"),
        ("sm_75 sm_80 sm_87 sm_90", "8.6", "sm_80"),  # what the driver would take
        ("sm_75 sm_80 sm_87 sm_90", "7.5;8.9", "sm_75 sm_80"),  # sm_87 is a Jetson's alone
        ("sm_70 sm_72", "7.5", "sm_70"),
        ("sm_80 sm_86 sm_87", "8.7", "sm_87"),
        ("sm_80 sm_86 sm_90", "8.7", "sm_80 sm_86 sm_90"),
        ("sm_80 sm_90 sm_90a", "9.0", "sm_90 sm_90a"),
        ("sm_90a sm_100f sm_103", "10.3", "sm_100f sm_103"),
        ("sm_70 compute_70 sm_80 compute_80", "12.0", "compute_80"),
        ("sm_80 compute_80 sm_90", "9.0", "sm_90"),
        ("sm_90a sm_100a", "8.0", "sm_90a sm_100a"),  # its code is for these alone
        ("sm_80 sm_90", "9.0;12.0", "sm_80 sm_90"),
        ("sm_80 compute_80", "8.0+PTX", "sm_80 compute_80"),
        ("sm_75 sm_80 sm_90 sm_120", "8.0+PTX", "sm_80 compute_80"),
        ("sm_75 sm_80 sm_90a", "8.0+PTX", "sm_80 sm_90a"),
        ("", "9.0", ""),
    ],
)
def test_the_targets_that_the_gpus_would_run_are_kept(narrowed, targets, archs, left):
    assert narrowed(targets, archs) == left


def test_a_jetsons_machine_code_counts_for_no_other_gpu():
    assert [how_it_runs(["sm_87"], gpu) for gpu in ("8.7", "8.9")] == ["sass", None]
    assert how_it_runs(["compute_87"], "8.9") == "ptx"


def test_ptx_does_not_stand_in_for_a_later_gpu_that_has_code_of_its_own(narrowed):
    assert narrowed("sm_75 sm_80 sm_90 compute_90", "8.0+PTX", newest_arch_in_code=90) == "sm_80 sm_90 compute_90"


@pytest.mark.parametrize(
    ("code", "newest"),
    [
        ("int x;", 0),
        ("#ifdef __CUDA_ARCH__\n#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800", 80),
        ("#if (__CUDA_ARCH__) < 900", 90),
        ("#if __CUDA_ARCH__ > 800", 81),
        ("#if 900 <= __CUDA_ARCH__", 10_000),
        ("#define ARCH __CUDA_ARCH__", 10_000),
        ("#if defined(__CUDA_ARCH_FEAT_SM90_ALL)", 10_000),
        ("NV_IF_TARGET(NV_PROVIDES_SM_90, (f();))", 10_000),
    ],
)
def test_the_newest_gpu_that_a_projects_code_singles_out(tmp_path, code, newest):
    (tmp_path / "k.cuh").write_text(code)
    assert newest_arch_in_code(snapshot_of_tree(tmp_path, Source(name="any"))) == newest
