"""Recording and replaying with the real torch. The ops run on the CPU, where a raw pointer stands in for a kernel."""

import os
import subprocess

import pytest
from support.extensions import Env, write_files

from knowngood.cell.kernels.audit import read_audit
from knowngood.files import read_message, write_message
from knowngood.messages import KernelJob, KernelPaths, KernelReport, KernelTests
from knowngood.resources import PROBES

PACKAGE = '''
import collections, ctypes, os, signal, torch

def _raw(x):
    """What a kernel sees: the values that lie at the tensor's address, in a row."""
    return torch.frombuffer((ctypes.c_char * x.nbytes).from_address(x.data_ptr()), dtype=x.dtype).view(x.shape)

def _kernel(x):
    return _raw(x) * 2

def protected(x):
    return _kernel(x.contiguous())

def refuses(x):
    assert x.is_contiguous() and x.dtype == torch.float32 and x.shape[1] < 1024
    return _kernel(x)

def random(x):
    return x + torch.rand_like(x)

def unordered(x):
    return x[x > 0][torch.tensor(sorted(range(int((x > 0).sum())), key=lambda _: os.urandom(4)))]

def at_a_threshold(x):
    return (x / 3 * 3 == x).float()

def doubles(x):
    """Changes x in place."""
    x.copy_(x * 2)
    return x.sum()

def takes_a_buffer(x, out):
    out.data.copy_(x * 2)
    return x.sum()

def window(x, length):
    return x[:, -length:].mean(1)

def seeded(x, seed):
    return x * torch.empty_like(x).uniform_(generator=torch.Generator().manual_seed(seed))

Pair = collections.namedtuple("Pair", "first second")

def small_values(pair, mode, token):
    return _raw(pair.first) * 1e-6

class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(21))

    def forward(self, x):
        return x * self.weight

def ignores_strides(x, factor=2):
    return _kernel(x)

def second_ignores_strides(pair, *, bias):
    return {"sum": pair[0] + _raw(pair[1]) + bias}

def index_ignores_strides(table, index):
    return table[_raw(index)]

def needs_alignment(x):
    if x.data_ptr() % 16:
        os.kill(os.getpid(), signal.SIGSEGV)
    return x * 2

def meets_a_faulty_machine(x):
    """The machine breaks during a replay, and stays broken."""
    if x.data_ptr() % 16:
        open(f"{__file__}.broken", "w").close()
    if os.path.exists(f"{__file__}.broken"):
        os.kill(os.getpid(), signal.SIGSEGV)
    return x * 2

def wrong_twin(x):
    return x + 2 if x.dtype == torch.float64 else x * 2

def first_1024(x):
    return x[:, :1024].sum(1)

def clobbers(hidden_states):
    """**Not** in place."""
    doubled = hidden_states * 2
    hidden_states.data.zero_()
    return doubled

class _Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return _kernel(gradient)

doubling = _Doubling.apply
'''
DEMO = """
import torch, ops
new = lambda: torch.randn(7, 21)
for name in "protected refuses random unordered at_a_threshold doubles _kernel".split():
    getattr(ops, name)(new())
ops.takes_a_buffer(new(), new())
ops.Scale()(new())
ops.window(new(), 512)
ops.seeded(new(), 7)
ops.small_values(ops.Pair(new(), 1), "mean", "Zq7xW2pLm9Kd")
for name in "ignores_strides needs_alignment wrong_twin first_1024 clobbers".split():
    getattr(ops, name)(new())
ops.second_ignores_strides([new(), new()], bias=1.5)
ops.index_ignores_strides(new(), torch.randint(7, (101,)))
ops.clobbers(torch.randn(1, 1))
ops.doubling(new().requires_grad_())
"""
EXPECTED = {
    "ops.ignores_strides": ("layout-dependent", True),
    "ops.second_ignores_strides": ("layout-dependent", True),
    "ops.index_ignores_strides": ("layout-dependent", True),
    "ops.needs_alignment": ("layout-dependent", False),
    "ops.doubling": ("layout-dependent", True),
    "ops.small_values": ("layout-dependent", True),
    "ops.wrong_twin": ("dtype-dependent", True),
    "ops.first_1024": ("size-dependent", True),
    "ops.clobbers": ("input-modified", True),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("replay"), {"ops.py": PACKAGE, "demo.py": DEMO})


@pytest.fixture(scope="module")
def python(torch_layers, tmp_path_factory):
    return Env(torch_layers, tmp_path_factory.mktemp("replay-env")).python


def audit_of(folder, python, seconds):
    tests = KernelTests(None, f"{python} -B demo.py", [], [], None, 0, False, 120, seconds)
    places = KernelPaths(str(folder), str(folder), "", {}, [])
    write_message(folder / "job.json", KernelJob(tests, True, False, [], {}, [], None, "cpu", places))
    argv = [python, "-B", PROBES / "run_kernels.py", folder / "job.json", folder / "report.json"]
    subprocess.run(argv, check=True, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    return read_audit(read_message(KernelReport, folder / "report.json").audit)


@pytest.fixture(scope="module")
def audit(folder, python):
    return audit_of(folder, python, 600)


def test_each_faulty_op_has_its_hazard_and_no_right_one_has_any(audit):
    assert {hazard.op: (hazard.cause, hazard.shown) for hazard in audit.hazards} == EXPECTED
    assert (len(audit.hazards), audit.faults) == (len(EXPECTED), [])


@pytest.mark.parametrize("op", EXPECTED)
def test_a_reproduction_shows_its_hazard_without_knowngood(audit, folder, python, op):
    (hazard,) = [hazard for hazard in audit.hazards if hazard.op == op]
    assert "Zq7xW2pLm9Kd" not in hazard.reproduction
    code = f"your_text = ''\n{hazard.reproduction}"
    done = subprocess.run([python, "-B", "-c", code], cwd=folder, capture_output=True, text=True)
    assert "AssertionError" in done.stderr if hazard.shown else done.returncode == -11, hazard.reproduction


def test_a_crash_is_no_hazard_if_the_tests_own_call_then_crashes_too(python, tmp_path):
    demo = "import torch, ops\nops.meets_a_faulty_machine(torch.randn(7, 21))"
    audit = audit_of(write_files(tmp_path, {"ops.py": PACKAGE, "demo.py": demo}), python, 600)
    assert audit.hazards == []
    assert (audit.checks["layouts"].status, "own call then failed" in audit.checks["layouts"].reason) == (
        "not-run",
        True,
    )


def test_what_needs_a_gpu_has_not_passed(audit):
    assert [name for name, check in audit.checks.items() if check.status == "passed"] == []


@pytest.mark.parametrize(("seconds", "reason"), [(0, "is 0"), (0.01, "time ran out")])
def test_a_check_without_time_says_so(folder, python, seconds, reason):
    checks = audit_of(folder, python, seconds).checks
    assert (checks["layouts"].status, reason in checks["layouts"].reason) == ("not-run", True)
