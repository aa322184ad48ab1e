"""Ordinary code that a recipe could give another meaning. test_recipes.py has the real builds."""

import ast
import sys
from types import SimpleNamespace

import pytest

from knowngood.causes import Cause
from knowngood.config.schema import Config
from knowngood.finding import Finding
from knowngood.model import CellResult, Source, Stage
from knowngood.port.failed_build import FailedBuild
from knowngood.port.recipes import steps_by_recipes
from knowngood.port.steps import with_edits
from knowngood.redaction import Secrets
from knowngood.sources.build_traits import read_traits
from knowngood.sources.snapshot import Content, Snapshot
from knowngood.versions import ArchList


@pytest.fixture
def propose(tmp_path):
    """Gives the edited source and the steps. The error is at the line of k.cu that says `// here`."""

    def propose(files, error="", finding=None, compiled=None):
        source = Snapshot(tmp_path, (), ".", Source()).with_files({n: Content(t.encode()) for n, t in files.items()})
        line = files.get("k.cu", "").partition("// here")[0].count("\n") + 1
        (tmp_path / "log").write_text(f"k.cu({line}): error: {error}\n")
        layers = {"cuda": SimpleNamespace(version="12.6")}
        planned = SimpleNamespace(
            snapshot=source, traits=read_traits(source), arch=ArchList.parse("9.0"), layers=layers
        )
        findings = [finding] if finding else []
        result = CellResult(id="cell", axes={}, findings=findings, stages={"build": Stage(status="failed")})
        config = Config(matrix={"cuda": "12.6"}, build={"run": "make", "artifacts": "x"})
        attempt = FailedBuild(result, planned, config, Secrets(), tmp_path / "log", True, compiled or list(files))
        steps = steps_by_recipes(attempt, ())
        return with_edits(source, [edit for step in steps for edit in step.edits]), steps

    return propose


def without_module(propose, module, script):
    finding = Finding.of(Cause.REMOVED_API, "gone").but(module=module)
    source, steps = propose({"setup.py": script}, finding=finding)
    return source.text("setup.py"), steps


@pytest.mark.parametrize(
    ("module", "script"),
    [
        ("torch._six", "from torch._six import string_classes as text\nok = isinstance(b'', text)"),
        ("torch._six", "import torch._six\nok = isinstance(b'', torch._six.string_classes) and torch._six.inf > 1"),
        ("pkg_resources", "import pkg_resources\nok = pkg_resources.get_distribution('pytest').version > '1'"),
        ("pkg_resources", "from pkg_resources import packaging as p\nok = '2' in p.specifiers.SpecifierSet('>1')"),
    ],
)
def test_a_script_without_the_module_computes_what_it_did(propose, monkeypatch, module, script):
    for name in [name for name in sys.modules if name.startswith("packaging")]:
        monkeypatch.delitem(sys.modules, name)
    ported, _ = without_module(propose, module, script)
    assert module not in ported
    variables = {}
    exec(ported, variables)
    assert variables["ok"] is True


def test_the_name_torch_outlives_the_import_that_gave_it(propose):
    ported, _ = without_module(propose, "torch._six", "import torch._six\nx = torch.full([1], torch._six.inf)\n")
    assert [ast.unparse(line) for line in ast.parse(ported).body[:2]] == ["import math", "import torch"]


@pytest.mark.parametrize(
    "use",
    [
        "pkg_resources.get_distribution('torch>=2')",
        "pkg_resources.get_distribution('torch').location",
        "found = pkg_resources.get_distribution('torch')",
        "for wanted in requirements: pkg_resources.get_distribution(wanted)",
        "has_it = hasattr(pkg_resources, 'require')",
        "packaging = 'wheel'\npkg_resources.parse_version('1')",
    ],
)
def test_a_use_that_has_no_equal_keeps_its_module(propose, use):
    _, (step,) = without_module(propose, "pkg_resources", f"import pkg_resources\n{use}\n")
    assert (step.files, step.build) == ([], {"requires": ["setuptools<82"]})


def test_a_function_that_other_files_may_take_from_this_one_keeps_its_module(propose):
    finding = Finding.of(Cause.REMOVED_API, "gone").but(module="pkg_resources")
    _, (step,) = propose({"compat.py": "from pkg_resources import get_distribution\n"}, finding=finding)
    assert (step.files, step.build) == ([], {"requires": ["setuptools<82"]})


@pytest.mark.parametrize(
    ("code", "is_marked"),
    [
        ("cudaGetDeviceProperties(&p, n);", False),
        ("CHECK(cudaGetDeviceProperties(&p, n)); use(p.major, n);", False),
        ("cudaGetDeviceProperties(&p, n); n++;", True),
        ("cudaGetDeviceProperties(&p, n); cudaGetDevice(&n);", True),
        ("cudaGetDeviceProperties(&p, n); cudaGetDeviceProperties(&p, ids[1]);", True),
        ("cudaGetDeviceProperties(&p, n); p = fastest;", True),
        ("if (a) cudaGetDeviceProperties(&p, 0); else cudaGetDeviceProperties(&p, 1);", True),
        ("p = *at::cuda::getCurrentDeviceProperties(); cudaSetDevice(1);", True),
    ],
)
def test_an_attribute_is_marked_unless_its_device_is_certain(propose, code, is_marked):
    other = "int g(Ours p) { return p.clockRate; }\n"
    text = f"int f(int n) {{\n  cudaDeviceProp p;\n  {code}\n  return p.clockRate; // here\n}}\n{other}"
    source, (step,) = propose({"k.cu": text}, 'class "cudaDeviceProp" has no member "clockRate"')
    assert step.may_change_results is is_marked
    assert source.text("k.cu").endswith(other)


@pytest.mark.parametrize(
    ("declared", "defined", "is_marked"),
    [
        ("float f(const float* in, int);", 'extern "C" float f(const float *x, int n) {}', False),
        ("float f(float x);", 'extern "C" float f(double x) {}', True),
        ("float f(float x);", 'extern "C" double f(float x) {}', True),
        ("void f(unsigned long);", 'extern "C" void f(unsigned n) {}', True),
        ("typedef float real; void f(real x);", 'typedef double real; extern "C" void f(real x) {}', True),
    ],
)
def test_c_linkage_is_marked_unless_both_sides_have_the_same_types(propose, declared, defined, is_marked):
    finding = Finding.of(Cause.EXTERN_C_MISMATCH, "differs").but(demangled="f(float)", candidates=["f"])
    _, (step,) = propose({"k.cu": declared, "f.cpp": defined}, finding=finding)
    assert (step.files, step.may_change_results) == (["k.cu"], is_marked)


def test_a_template_is_marked_where_its_specialization_is_left_out(propose):
    finding = Finding.of(Cause.MISSING_INSTANTIATION, "lacks").but(demangled="void f<double>(double)")
    files = {"k.cu": "template <class T> void f(T x) {}\n", "exact.cu": "template <> void f<double>(double x) {}\n"}
    _, (step,) = propose(files, finding=finding, compiled=["k.cu"])
    assert step.may_change_results


@pytest.mark.parametrize(
    ("error", "before", "after"),
    [
        (
            'identifier "THCState" is undefined',
            "void f() {\n  static THCState* state = at::globalContext().lazyInitCUDA(); // here\n  int n = g();\n}\n",
            "void f() {\n   // here\n  int n = g();\n}\n",
        ),
        (
            'identifier "AT_CHECK" is undefined',
            "#ifdef AT_CHECK\n#endif\nvoid f() { AT_CHECK(1); } // here\n",
            "#ifdef AT_CHECK\n#endif\nvoid f() { TORCH_CHECK(1); } // here\n",
        ),
        (
            'identifier "assert" is undefined',
            "#define NDEBUG\nvoid f() { assert(g()); } // here\n",
            "#define NDEBUG\n#include <cassert>\nvoid f() { assert(g()); } // here\n",
        ),
        (
            "no conversion from DeprecatedTypeProperties to ScalarType",
            "#define DISPATCH(op, f) f(op)\nDISPATCH(op.type(), f); AT_DISPATCH_X(x.type(), f); // here\n",
            "#define DISPATCH(op, f) f(op)\nDISPATCH(op.type(), f); AT_DISPATCH_X(x.scalar_type(), f); // here\n",
        ),
    ],
)
def test_the_code_around_an_edit_keeps_its_meaning(propose, error, before, after):
    source, _ = propose({"k.cu": before}, error)
    assert source.text("k.cu") == after


def test_a_left_out_file_is_added_only_where_its_neighbour_is_built(propose):
    finding = Finding.of(Cause.OWN_SYMBOL_MISSING, "lacks").but(unbuilt_file="more.cu")
    makefile = "all:\n\tcp made/k.cu k.cu\n\tnvcc k.cu -o x\n\trm k.cu\n"
    files = {"Makefile": makefile, "k.cu": "", "more.cu": "void f() {}"}
    source, _ = propose(files, finding=finding.but(demangled="f()"), compiled=["k.cu"])
    assert source.text("Makefile") == makefile.replace("k.cu -o", "k.cu more.cu -o")


STREAM = "c10::cuda::getCurrentCUDAStream()"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("k<T><<<f(a, b), dim3{1, 2}>>>(x);", f"k<T><<<f(a, b), dim3{{1, 2}}, 0, {STREAM}>>>(x);"),
        ("k<<<n >> 2, 8, bytes /* , 0 */ >>> (x);", f"k<<<n >> 2, 8, bytes, {STREAM} /* , 0 */ >>> (x);"),
        ("k<<<1, 8, 0, NULL>>>(x);", f"k<<<1, 8, 0, {STREAM}>>>(x);"),
        ("cudaMemset(x, 0, sizeof(int));", f"cudaMemsetAsync(x, 0, sizeof(int), {STREAM});"),
        ("cudaMemcpyAsync(a, b, n, kind);", f"cudaMemcpyAsync(a, b, n, kind, {STREAM});"),
        ("k << <1, 8 >> > (x);", f"k << <1, 8, 0, {STREAM} >> > (x);"),
        (
            "cudaEventRecord(e); cudaStreamSynchronize(0);",
            f"cudaEventRecord(e, {STREAM}); cudaStreamSynchronize({STREAM});",
        ),
        ("cudaStream_t s = 0; k<<<1, 8, 0, s>>>(x);", f"cudaStream_t s = {STREAM}; k<<<1, 8, 0, s>>>(x);"),
        ("cudaStream_t s = 0; cudaStreamCreate(&s);", None),
        ("\n#define SHAPE(n) blocks(n), 256\nk<<<SHAPE(n), bytes>>>(x);", None),
        ("k<<<1, 8, 0, own>>>(x); // k<<<1, 1>>>(x);", None),
        ("k<<<blocks<T, 4>(n), 8>>>(x);", None),
    ],
)
def test_work_moves_from_the_default_stream_to_torchs(propose, before, after):
    nested = "__global__ void outer(T x = T{}) { k<<<1, 1>>>(0); }\n"
    files = {"k.cu": f"{nested}void f() {{ {before}\n}}\n", "bench.cu": "int main() { k<<<1, 1>>>(0); }"}
    source, steps = propose(files, finding=Finding.of(Cause.WRONG_STREAM, "astray"), compiled=["k.cu"])
    ported = f"#include <c10/cuda/CUDAStream.h>\n{nested}void f() {{ {after}\n}}\n"
    assert (source.text("k.cu"), source.text("bench.cu")) == (ported if after else files["k.cu"], files["bench.cu"])
    assert [step.may_change_results for step in steps] == [True] * bool(after)


def without_name(propose, name, script):
    source, _ = propose({"setup.py": script}, finding=Finding.of(Cause.REMOVED_API, "gone").but(name=name))
    return source.text("setup.py")


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("importlib.find_loader", "import importlib\nok = importlib.find_loader('json') is not None"),
        ("collections.Iterable", "import collections as c\nok = isinstance([], c.Iterable) and bool(c.Mapping)"),
        ("collections.Mapping", "from collections import Mapping as M, OrderedDict\nok = isinstance(OrderedDict(), M)"),
    ],
)
def test_a_name_that_python_dropped_gets_its_successor(propose, name, script):
    ported, names = without_name(propose, name, script), {}
    exec(ported, names)
    assert ported != script and names["ok"]


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("importlib.find_loader", "import importlib\nimportlib.find_loader('json').load_module()"),
        ("numpy.int", "import numpy as np\ndef f(int): return np.int(3)"),
    ],
)
def test_a_successor_that_would_mean_something_else_is_not_used(propose, name, script):
    assert without_name(propose, name, script) == script


@pytest.mark.parametrize(
    ("script", "ported"),
    [
        ("import torch\n@torch.jit.script\nclass A: pass", "import torch\n@torch.jit._script.script\nclass A: pass"),
        ("import torch.nn\ntorch.jit.load(f)", "import torch.nn\ntorch.jit._serialization.load(f)"),
        ("from torch import jit as j\nj.trace(f, x)", "from torch import jit as j\nj._trace.trace(f, x)"),
        (
            "from torch.jit import script as s, unused",
            "from torch.jit._script import script as s; from torch.jit import unused",
        ),
        (
            "from torch.jit import (script,  # why\n  unused)",
            "from torch.jit._script import script; from torch.jit import (  # why\n    unused)",
        ),
        ("from torch.jit import *\ntrace(f)", "from torch.jit import *; from torch.jit._trace import trace\ntrace(f)"),
        ("import torch\ntorch.jit.script = same", "import torch\ntorch.jit._script.script = same"),
        ("from torch import jit\ndef read(f, jit=json): return jit.load(f)", None),
        ("try: from torch.jit import script\nexcept ImportError: script = same", None),
        ("from numba import jit\njit.script(f)", None),
        ("import torch\n@torch.jit.unused\ndef f(): torch.load(p)", None),
    ],
)
def test_torchscripts_functions_are_taken_from_where_they_are_defined(propose, script, ported):
    assert without_name(propose, "torch.jit.script", script) == (ported or script)
