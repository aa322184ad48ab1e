import io
import json
import textwrap
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import knowngood

from knowngood.binary.demangle import demangle
from knowngood.causes import CAUSES
from knowngood.diagnose.log_text import read_lines
from knowngood.diagnose.pasted import explain_text
from knowngood.versions import TorchVersion

LIBRARY = "ImportError: /srv/app/lib/python3.11/site-packages/fast/_C.so"
LAYER_NORM = "_ZN2at4_ops10layer_norm4callERKNS_6TensorEN3c108ArrayRefINS5_6SymIntEEERKNS5_8optionalIS2_EESC_db"
SKEW = f"{LIBRARY}: undefined symbol: {LAYER_NORM}"
ENDS_IN_UNDERSCORE = "_ZN2at4_ops6matmul4callERKNS_6TensorES4_"


def explain(text, torch=None):
    return explain_text(
        read_lines(io.BytesIO(text if isinstance(text, bytes) else text.encode())), torch and TorchVersion.parse(torch)
    ).findings


def undefined(symbol):
    return f"{LIBRARY}: undefined symbol: {symbol}"


CASES = [
    ("torch-version-skew", SKEW, None),
    ("torch-version-skew", undefined("_ZN3c1013from_tomorrowEv"), "2.99.0"),
    ("torch-version-skew", "x.o: undefined reference to `c10::cuda::SetDevice(int)'", "2.5.1"),
    ("cxx11-abi", undefined("_ZN3c106detail23torchInternalAssertFailEPKcS2_jS2_RKSs"), "2.8"),
    (
        "cxx11-abi",
        "a.cpp:(.text+0x1): undefined reference to `c10::Error::Error(c10::SourceLocation, "
        "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >)'",
        "2.4.1",
    ),
    ("torch-cpu-build", undefined("_ZN3c104cuda12device_countEv"), "2.7.1+cpu"),
    ("torch-not-imported", "ImportError: libc10.so: cannot open shared object file: No such file or directory", None),
    ("missing-library", "OSError: libcusparse.so.11: 无法打开共享对象文件: 没有那个文件或目录", None),
    ("missing-instantiation", undefined("_ZNK2at10TensorBase8data_ptrIxEEPT_v"), None),
    ("missing-instantiation", undefined("_Z7run_mhaIfLi96EEvPT_"), None),
    ("own-symbol-missing", "a.c:(.text+0x9): Nicht definierter Verweis auf `gpu_rope'", None),
    ("own-symbol-missing", "a.c:(.text+0x9)：对‘launch(int)’未定义的引用", None),
    ("library-not-linked", undefined("cublasLtMatmul"), None),
    ("library-not-linked", "ld: a.o: undefined reference to symbol 'dlopen@@GLIBC_2.2.5'", None),
    ("library-not-linked", "ld.lld: error: undefined symbol: cudaMalloc", None),
    ("device-link-missing", undefined("__fatbinwrap_1a2b_9_kernel_cu_3c4d"), None),
    ("cuda-runtime-too-old", undefined("cudaGetDriverEntryPointByVersion, version libcudart.so.12"), None),
    (
        "cuda-runtime-too-old",
        "x.so: symbol cudaLaunchKernelExC version libcudart.so.11.0 not defined in file libcudart.so.11.0 "
        "with link time reference",
        None,
    ),
    ("cuda-library-skew", "ImportError: /e/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommRegister", None),
    ("libstdcxx-too-old", undefined("_ZSt28__throw_bad_array_new_lengthv"), None),
    ("libstdcxx-too-old", undefined("__cxa_call_terminate"), None),
    ("glibc-too-old", "/lib64/libm.so.6: version `GLIBC_2.29' not found (required by /e/_C.so)", None),
    ("python-abi", undefined("PyFrame_GetBack"), None),
    ("numpy-abi", "ValueError: numpy.dtype size changed, may indicate binary incompatibility.", None),
    ("operator-missing", "AttributeError: '_OpNamespace' '_C' object has no attribute 'rotary'", None),
    ("module-init-mismatch", "ImportError: dynamic module does not define module export function (PyInit_fast)", None),
    (
        "host-compiler-too-new",
        "crt/host_config.h:143:2: Fehler: #error -- unsupported GNU version! gcc versions later than 13",
        None,
    ),
    ("host-compiler-too-old", "c++: error: unrecognized command line option ‘-std=c++17’", None),
    (
        "nvcc-host-bug",
        "/usr/lib/gcc/x86_64-linux-gnu/12/include/amxtileintrin.h(42): error: identifier "
        '"__builtin_ia32_ldtilecfg" is undefined',
        None,
    ),
    (
        "cxx-standard-too-low",
        "ATen.h:4:2: error: #error C++20 or later compatible compiler is required to use ATen.",
        None,
    ),
    (
        "cxx-standard-too-low",
        "/env/torch/include/c10/util/intrusive_ptr.h:776:27: error: 'strong_ordering' in namespace 'std' does not name",
        None,
    ),
    ("unsupported-arch", "ValueError: Unknown CUDA arch (10.1) or GPU not supported", None),
    (
        "toolkit-torch-mismatch",
        "RuntimeError:\nThe detected CUDA version (13.0) mismatches the version that was used to "
        "compile\nPyTorch (12.8).",
        None,
    ),
    ("removed-api", "nms.cu:5:10: 致命错误：THC/THCAtomics.h：没有那个文件或目录", None),
    ("removed-api", 'k.cu(9): error: class "cudaDeviceProp" has no member "clockRate"', None),
    ("cutlass-missing", "gemm.h:3:10: fatal error: 'cutlass/numeric_types.h' file not found", None),
    (
        "cutlass-cuda-skew",
        "/x/include/cutlass/cutlass.h:40:10: fatal error: cuda/std/utility: No such file or directory",
        None,
    ),
    ("toolkit-not-found", "FileNotFoundError: [Errno 2] No such file or directory: '/opt/cuda/bin/nvcc'", None),
    ("arch-list-unset", "    arch_list[-1] += '+PTX'\nIndexError: list index out of range", None),
    (
        "build-isolation",
        "Getting requirements to build wheel ... error\n  ModuleNotFoundError: No module named 'torch'",
        None,
    ),
    ("no-device-code", "RuntimeError: nms_impl: implementation for device cuda:0 not found.", None),
    ("source-missing", "make: *** No rule to make target 'csrc/a.cu', needed by 'a.o'.  Stop.", None),
    ("compile-error", "a.cpp:3:1: error: expected ';' before '}' token", None),
    ("no-kernel-image", "CUDA error: no kernel image is available for execution on the device", None),
    ("unsupported-ptx", "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", None),
    ("driver-too-old", "CUDA error 35: CUDA driver version is insufficient for CUDA runtime version", None),
    ("kernel-crash", "RuntimeError: CUDA error: an illegal memory access was encountered", None),
    ("out-of-memory", "cc1plus: out of memory allocating 65536 bytes", None),
    ("unknown", "ModuleNotFoundError: No module named 'torch'", None),
    (
        "unknown",
        "UserWarning: The detected CUDA version (12.4) has a minor version mismatch with the version that "
        "was used to compile PyTorch (12.1).",
        None,
    ),
    ("unknown", "a.cpp:3:1: warning: ‘AT_CHECK’ is deprecated: this will be an error", None),
    ("unknown", undefined("sqlite3_deserialize"), None),
    ("unknown", "", None),
]


@pytest.mark.parametrize(("cause", "text", "torch"), CASES, ids=[case[0] for case in CASES])
def test_the_right_cause_comes_first(cause, text, torch):
    first = explain(text, torch)[0]
    assert first.cause == cause
    assert all((first.message, first.evidence, first.fix))


@pytest.mark.parametrize(
    ("text", "cause", "named", "fix"),
    [
        ('k.cu(3): error: namespace "cub" has no member "Max"', "removed-api", "CUDA 13.0", "cuda::maximum"),
        ("a.cpp:3:1: error: no member named 'Sum' in namespace 'cub'", "removed-api", "cub::Sum", "cuda::std::plus"),
        ('k.cu(3): error: namespace "cub" has no member "Later"', "removed-api", "uses cub::Later,", "port the code"),
        ("a.cpp:1:10: fatal error: THC/THC.h: No such file or directory", "removed-api", "torch 1.11", "CUDAContext.h"),
        ("ModuleNotFoundError: No module named 'numpy.distutils'", "removed-api", "Python 3.12", "setuptools"),
        ("a.h:2:5: error: ‘uint32_t’ does not name a type", "missing-include", "uint32_t", "#include <cstdint>"),
        ("a.cc:9:2: error: ‘sort’ is not a member of ‘thrust’", "missing-include", "thrust::sort", "<thrust/sort.h>"),
        ("a.cpp:1:10: fatal error: cblas.h: No such file or directory", "header-missing", "cblas.h", "openblas"),
        ("/usr/bin/ld: cannot find -laio: No such file or directory", "library-not-linked", "-laio", "libaio"),
        ('k.cu(3): error: identifier "my_uint32_t" is undefined', "compile-error", "not compile", "no known cause"),
    ],
)  # fmt: skip
def test_an_unknown_name_is_spelled_as_the_source_does_with_what_mends_it(text, cause, named, fix):
    finding = explain(text)[0]
    assert finding.cause == cause
    assert named in finding.message
    assert fix in finding.fix


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ('k.cu(3): error: namespace "cub" has no member "Later"', "name", "cub::Later"),
        ('k.cu(3): error: more than one instance of overloaded function "lerp" matches', "name", "lerp"),
        ("AttributeError: module 'torch.library' has no attribute 'custom_op'", "name", "torch.library.custom_op"),
        ("ModuleNotFoundError: No module named 'torch._six'", "module", "torch._six"),
        ("ModuleNotFoundError: No module named 'pkg_resources'", "module", "pkg_resources"),
        ("a.cpp:1:10: fatal error: cblas.h: No such file or directory", "header", "cblas.h"),
        ("a.cpp:1:10: fatal error: cufft.h: No such file or directory", "conda_package", "libcufft-dev"),
        ("/usr/bin/ld: cannot find -laio", "library", "-laio"),
        ("OSError: libaio.so.1: cannot open shared object file", "library", "libaio.so.1"),
        ("a.cpp:7: undefined reference to `launch(int)'", "used_in", ["a.cpp:7"]),
        ("a.h:1:2: error: #error This requires compiler and library support for the ISO C++ 2011", "standard", "11"),
        ("nvcc fatal : Unsupported gpu architecture 'compute_90a'", "archs", ["sm_90a"]),
        ("ValueError: Unknown CUDA arch (10.1) or GPU not supported", "archs", ["sm_101"]),
    ],
)
def test_a_finding_has_a_field_for_what_its_error_names(text, field, value):
    assert getattr(explain(text)[0], field) == value


@pytest.mark.parametrize(
    ("error", "wanted"),
    [
        ("a.h:23:50: error: static assertion failed: It must be built against cuDNN 9.12.0 or later.", "cuDNN 9.12.0"),
        ('a.cu(3): error: static assertion failed with "needs NCCL >= 2.27"', "NCCL 2.27"),
        ('a.cu:1:2: error: #error "only CUDA 12.8 and above"', "CUDA 12.8"),
    ],
)
def test_a_projects_own_check_of_a_librarys_version_is_the_combinations_fault(error, wanted):
    (finding,) = explain(error)
    assert (finding.message, finding.blame) == (f"the code's own check asks for {wanted} or later", "combination")


@pytest.mark.parametrize("words", ["CUDA 13.0 and later are not supported", "Unsupported: NCCL >= 2.28"])
def test_a_check_that_refuses_later_versions_does_not_ask_for_them(words):
    assert not [finding for finding in explain(f'a.cu:1:2: error: #error "{words}"') if "or later" in finding.message]


def test_skew_says_which_torch_it_was_built_for_what_changed_and_the_command():
    done = knowngood("explain", "--torch", "2.4", "--json", stdin=SKEW)
    (finding,) = json.loads(done.stdout)["findings"]
    assert "built for torch 2.0 to 2.1, not 2.4; 2.2 changed this function to" in finding["message"]
    assert "std::optional" in finding["candidates"][0]
    assert finding["fix"].endswith("pip install torch==2.1.2")
    assert (finding["symbol"], finding["exported_by"][-1], finding["blame"]) == (LAYER_NORM, "2.1.2", "combination")


def test_nothing_is_claimed_of_a_release_that_is_not_indexed():
    (finding,) = explain(undefined("_ZN3c1013from_tomorrowEv"), "2.99.0")
    assert finding.exported_by == []
    assert "no indexed release" in finding.message
    assert "not indexed" in explain(undefined(ENDS_IN_UNDERSCORE), "1.7.0")[0].message


@pytest.mark.parametrize(
    "pasted",
    [
        f"[rank3]: 2026-01-02T03:04:05.678Z \x1b[1;31m{SKEW}\x1b[0m",
        f"#14 12.34 {SKEW}\r\n#14 12.35 exit",
        f"> ```\n> {SKEW}\n> ```",
        SKEW.replace("_", r"\_"),
        SKEW.replace(LAYER_NORM, f"**{LAYER_NORM}**"),
        SKEW.replace(LAYER_NORM, f"`{LAYER_NORM}`."),
        SKEW.replace(LAYER_NORM, LAYER_NORM[1:]),
        f'{{"error": "Traceback:\\n  File x\\n{SKEW}\\n"}}',
        SKEW.encode("utf-16"),
        SKEW + "\nDuring handling of the above exception, another exception occurred",
        SKEW + "\nDone",
        *("\n".join(textwrap.wrap(SKEW, width)) for width in (60, 72, 80, 100)),
        *("\n".join(SKEW[at : at + width] for at in range(0, len(SKEW), width)) for width in range(40, 121)),
        "\n".join(f"│ {SKEW[at : at + 76]:<76} │" for at in range(0, len(SKEW), 76)),
    ],
    ids=lambda text: repr(text[-12:]),
)
def test_text_as_people_paste_it(pasted):
    assert [(finding.cause, finding.symbol) for finding in explain(pasted)] == [("torch-version-skew", LAYER_NORM)]


def test_torchs_own_headers_under_too_low_a_standard_give_one_finding():
    findings = explain(
        '/env/torch/include/c10/core/DispatchKeySet.h(445): error: namespace "std" has no member "bit_width"\n'
        '/env/torch/include/c10/core/SymBool.h(120): error: namespace "c10" has no member "SymBool"'
    )
    assert [(finding.cause, finding.standard) for finding in findings] == [("cxx-standard-too-low", "20")]


def test_a_name_of_cxx_20_in_the_projects_own_file_does_not_blame_the_standard():
    findings = explain('/src/k.cu(4): error: namespace "std" has no member "bit_width"')
    assert "cxx-standard-too-low" not in [finding.cause for finding in findings]


def test_markdown_takes_both_outer_underscores():
    assert explain(undefined(ENDS_IN_UNDERSCORE.strip("_")))[0].symbol == ENDS_IN_UNDERSCORE


def test_the_loaders_message_comes_before_its_consequence():
    findings = explain(f"RuntimeError: operator fast::rope does not exist\n{SKEW}")
    assert [finding.cause for finding in findings] == ["torch-version-skew", "operator-missing"]


class Log(io.RawIOBase):
    """A long log that is made as it is read, with its error at the very end."""

    def __init__(self, megabytes, filler):
        self.left, self.filler = megabytes, filler

    def read(self, size):
        self.left -= 1
        return self.filler * (size // len(self.filler)) if self.left >= 0 else f"\n{SKEW}".encode() * (self.left == -1)


@pytest.mark.parametrize(
    ("megabytes", "filler"),
    [(1024, b"[1/9] nvcc -c a.cu\n"), (64, b"x"), (8, b"a.cu(1): error: " + b"no " * 40 + b"\n")],
)
def test_a_huge_log_is_read_in_bounded_memory(megabytes, filler):
    tracemalloc.start()
    lines = read_lines(Log(megabytes, filler))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 << 20
    assert explain_text(lines, None).findings[0].symbol == LAYER_NORM


@pytest.mark.parametrize(
    "noise",
    [
        "[{n}/9000] g++ -Werror -Wfatal-errors -Wl,--no-undefined -c {word}.cpp -o {word}.o",
        "copying lib/{word}/errors.py -> build/lib/{word}",
        "{word}.cu:{n}:1: warning: cannot find a use of 'cudaGetErrorString' [-Wno-error=unused]",
        '  {n} |   throw std::runtime_error("error: no {word}");',
        "-- Looking for {word} - not found",
        "ERROR: attempt {n} timed out",
        "{word}.cpp:1:1: error: unused variable '{word}' [-Werror=unused-variable]",
        "g++ -DPREFIX='error: {word}' -c {word}.cpp",
    ],
)
def test_no_number_of_lines_that_look_like_errors_hides_the_real_one(noise):
    lines = [noise.format(n=n, word=str(n).translate(str.maketrans("0123456789", "abcdefghij"))) for n in range(9000)]
    lines.insert(4500, "a.cu:3:10: fatal error: cutlass/gemm/gemm.h: No such file or directory")
    assert explain("\n".join(lines))[0].cause == "cutlass-missing"


@pytest.mark.parametrize(
    ("own", "toolkits"),
    [
        ("cublas_utils.h", "cublas_v2.h"),
        ("common/cuda.h", "cuda.h"),
        ("crt/host_utils.h", "crt/host_config.h"),
        ("curand_states.h", "curand_kernel.h"),
        ("npp_wrap.h", "nppi_geometry_transforms.h"),
        ("cudnn_helper.h", "cudnn_ops_infer.h"),
        ("-lcudnn_shim", "-lcudnn"),
        ("-lcublas-extras", "-lcublasLt_static"),
    ],
)
def test_only_a_toolkits_own_files_are_blamed_on_it(own, toolkits):
    def is_blamed(name):
        line = (
            f"ld: cannot find {name}" if name[0] == "-" else f"a.cu:1:1: fatal error: {name}: No such file or directory"
        )
        return explain(line)[0].cause == "toolkit-not-found"

    assert (is_blamed(own), is_blamed(toolkits)) == (False, True)


FRAGMENTS = [
    "undefined symbol: ",
    "undefined reference to `",
    "_ZN2at",
    "3c10",
    "'",
    "\n",
    ", version ",
    "::",
    "<",
    "(",
    "@",
    "libcudart.so",
    "Ev",
    "9",
    "*",
]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4)).map("".join) | st.binary())
def test_any_text_gets_an_answer(text):
    assert explain(text)[0].cause in CAUSES


def test_names_that_would_crash_or_flood_the_demangler_are_bounded():
    doubling = "".join(f"S_IS{digit}_S{digit}_E" for digit in "0123456789ABCDEFGHIJKLMNOPQRSTUVW")
    assert len(demangle(f"_Z1f1AIiiE{doubling}")) <= 16384
    nested = "_Z1f" + "1AI" * 20000 + "i" + "E" * 20000
    assert demangle(nested) == nested
    assert demangle("f") == "f"


@pytest.mark.parametrize(
    "text",
    [
        "No CUDA runtime is found, using CUDA_HOME='/usr/local/cuda'",
        "UserWarning: There are no g++ version bounds defined for CUDA version 12.1",
        "ModuleNotFoundError: No module named 'utils.general'",
        "KeyError: 'state_dict'",
    ],
)
def test_a_harmless_line_or_an_unrelated_error_has_no_cause(text):
    assert [finding.cause for finding in explain(text)] == ["unknown"]
