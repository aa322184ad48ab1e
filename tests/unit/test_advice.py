"""The fix that `explain` gives. test_explain.py has the causes."""

import ast
import io
import json
import re
import string
import tomllib
from pathlib import Path

import pytest
from packaging.version import Version
from support.project import ROOT, knowngood

from knowngood.causes import CAUSES
from knowngood.data import facts
from knowngood.diagnose import systems
from knowngood.diagnose.log_text import read_lines
from knowngood.diagnose.package import Metadata
from knowngood.diagnose.pasted import explain_pasted
from knowngood.diagnose.systems import System, system_of
from knowngood.finding import Finding
from knowngood.resolve import advice
from knowngood.resolve.fixes import or_another_torch
from knowngood.resolve.installers import Installer
from knowngood.resolve.plan import Origin, OriginKind
from knowngood.resolve.target import InstalledPackage, Target
from knowngood.results.atlas import Atlas, entry_paths, ported_cells, read_entry
from knowngood.versions import CudaVersion, TorchVersion

SITE = "/srv/app/lib/python3.11/site-packages"
OLD_SYMBOL = "undefined symbol: _ZN3c104cuda9SetDeviceEi"
OLD_ABI = "undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationESs"
NO_CODE_FOR = "The GPU with CUDA capability sm_{} is not compatible with the current PyTorch installation."
PTXAS = "ptxas k.ptx, line 4; error   : Instruction '{}' not supported on .target 'sm_{}'"
ON_WINDOWS = "\n".join(f'  File "D:\\work\\step{number}.py", line 1' for number in range(4))
ON_ARM = "Machine: aarch64, aarch64"


@pytest.fixture(autouse=True)
def torch_index(monkeypatch):
    """With the real address of PyTorch's index in the commands. Nothing here asks it."""
    monkeypatch.setenv("KNOWNGOOD_TORCH_INDEX", "none")


def findings_for(text, torch=None, environment=None):
    error = explain_pasted(read_lines(io.BytesIO(text.encode())), torch and TorchVersion.parse(torch))
    return advice.advise_on_error(error, Atlas(), environment)


def fix_for(text, torch=None, environment=None):
    return findings_for(text, torch, environment)[0].fix


# The error, the user's torch, what the fix must hold, and what it must not.
# fmt: off
CASES = [
    # A rebuild keeps its release.
    (f"{SITE}/flash_attn_2_cuda.so: {OLD_SYMBOL}", "2.5.1", "FORCE_BUILD=TRUE pip", "PACKAGE"),
    (f"{SITE}/flash_attn_2_cuda.so: {OLD_SYMBOL}", "2.5.1", "flash-attn==$(pip show flash-attn", "PACKAGE"),
    (f"flash-attn==2.4.2\n{SITE}/flash_attn_2_cuda.so: {OLD_SYMBOL}", "2.5.1", "flash-attn==2.4.2", "$("),
    ("ImportError: cannot import name '_C' from 'sam2'", None, "--no-binary sam2", "PACKAGE"),
    # A name that is guessed, or is a stranger's on the index, is not installed.
    (f"{SITE}/quick/_C.so: {OLD_SYMBOL}", "2.5.1", "knowngood check --env", "binary quick"),
    (f"{SITE}/quick/_C.so: {OLD_ABI}", "2.6.0", "cxx11abiTRUE", "binary"),
    (f"ImportError: cannot import name 'cast' from 'quick' ({SITE}/quick.py)", None, "pip check", "pip install"),
    ("ImportError: viewer requires nunchaku>=1.1, but found 1.0", None, "pip check", "pip install"),
    ("ImportError: viewer requires CUDA >= 12.1, but found 11.8", None, "pip check", "pip install"),
    ("ModuleNotFoundError: No module named 'nunchaku._C'", None, "git+https://", "--no-binary"),
    ("Failed to build quick\nsetup.py: ModuleNotFoundError: No module named 'torch'", None, "repeat the", "quick"),
    ("Failed to build `mmcv==2.1.0`\nModuleNotFoundError: No module named 'torch'", None, "mmcv mmcv==2.1.0", "force"),
    # Another build of torch has its label, is one that exists and has the GPU, and a change of release is said.
    (NO_CODE_FOR.format(61), "2.10.0+cu128", "torch==2.10.0+cu126 --index-url", "another release"),
    (NO_CODE_FOR.format(120), "2.10.0+cu126", "--force-reinstall --no-deps torch==2.10.0", "cu126"),
    (NO_CODE_FOR.format(120), "2.4.1", "another release than your 2.4.1", "cu126"),
    (NO_CODE_FOR.format(120), None, "may be another release", "cu126"),
    ("The NVIDIA driver on your system is too old (found version 12020)", "2.14.0", "2.14.0+cu126", "another release"),
    ("The NVIDIA driver on your system is too old (found version 11080)", "2.9.1", "another release", "2.9.1+"),
    ("ImportError: libcudart.so.12: cannot open shared object file", "2.14.0", "torch==2.14.0+cu126", "cu128"),
    ("ImportError: libcudart.so.11.0: cannot open shared object file", "2.9.1", "check --env", "torch=="),
    ("ImportError: libcudart.so.12: cannot open shared object file", "2.9.1+cu126", "import torch before", "pip"),
    ("'sm_120' is not a recognized processor for this target", None, "/cu128", "upgrade"),
    ("AssertionError: Torch not compiled with CUDA enabled", "2.7.1+cpu", "reinstall --no-deps torch==2.7.1", "cu128"),
    ("AssertionError: Torch not compiled with CUDA enabled", None, "platform.machine()", "pip install"),
    (f"_C.so: {OLD_SYMBOL}", None, "knowngood check --env", "torch=="),
    (f"_C.cpython-311-x86_64-linux-gnu.so: {OLD_SYMBOL}", None, "pip install torch==2.2.2", "PACKAGE"),
    ("ERROR: No matching distribution found for torch==2.6.0+cu118", None, "2.6.0+cu118 --index-url", "lookup"),
    # torch's companions
    ("RuntimeError: operator torchvision::nms does not exist", "2.8", "torchvision==0.23.0", "upgrade"),
    ("WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions.", "2.6.0", "0.0.29.post3", "upgrade"),
    (
        "PyTorch and TorchAudio were compiled with different CUDA versions. PyTorch has CUDA version 12.6, it has 12.8",
        "2.8.0", "--no-deps torchaudio==2.8.0 --index-url https://download.pytorch.org/whl/cu126", "cu128",
    ),
    ("torchtext 0.18 requires torch==2.3.0, but you have torch 2.4.0 which is", None, "check --env", "pip install"),
    # cuDNN is torch's.
    ("OSError: libcudnn_ops_infer.so.8: cannot open shared object file", "2.7.1", "folder of its own", "pip install"),
    ("OSError: libcudnn_ops.so.9: cannot open shared object file", "2.7.1", "nvidia.cudnn", "pip install"),
    ("a.h:3:10: fatal error: cudnn.h: No such file or directory", None, "CUDNN_PATH", "conda install"),
    # Architectures with a suffix
    (PTXAS.format("wgmma.fence", "90"), None, "TORCH_CUDA_ARCH_LIST=9.0a", "leave"),
    (PTXAS.format("wgmma.fence", "100"), None, "only on Hopper", "10.0a"),
    (PTXAS.format("wgmma.fence", "120a"), None, "only on Hopper", "12.0a"),
    (PTXAS.format("tcgen05.fence", "100"), None, "TORCH_CUDA_ARCH_LIST=10.0a", "leave"),
    (PTXAS.format("tcgen05.fence", "120"), None, "leave these kernels out", "12.0a"),
    (PTXAS.format("setmaxnreg.inc", "120"), None, "TORCH_CUDA_ARCH_LIST=12.0a", "leave"),
    ("nvcc fatal : Unsupported gpu architecture 'compute_100f'", None, "CUDA 12.9", "12.8"),
    ("nvcc fatal : Unsupported gpu architecture 'compute_100a'", None, "CUDA 12.8", "12.9"),
    ("nvcc fatal : Unsupported gpu architecture 'compute_70'", None, "use CUDA 12.9", "newer"),
    ("Triton: ptxas fatal : Value 'sm_103a' is not defined for option 'gpu-name'", None, "TRITON_PTXAS_PATH", "nvcc"),
    ("ptxas error : Instruction 'shfl' without '.sync' is not supported on .target sm_70", None, "_sync", "ARCH"),
    ("RuntimeError: sm_103 requires CUDA >= 12.9", None, "nvcc --version", "pip install"),
    # A package that was renamed
    (f"{SITE}/sgl_kernel/ops.so: {OLD_SYMBOL}", "2.11.0", "pip install sglang-kernel==", "install sgl-"),
    (f"sgl-kernel==0.4.1\n{SITE}/sgl_kernel/ops.so: {OLD_SYMBOL}", "2.11.0", "install sglang-kernel", "install sgl-"),
    ("ERROR: No matching distribution found for sgl-kernel==0.4.1", None, "pip install sglang-kernel==0.4.1", "sgl-"),
    # The toolkit and the compiler
    ("OSError: CUDA_HOME environment variable is not set.", "2.7.1", "targets/x86_64-linux/include", "PACKAGE"),
    ("/usr/bin/ld: cannot find -lcublas", None, "export LIBRARY_PATH", "PACKAGE"),
    ("/usr/bin/ld: cannot find -lcuda", None, "lib64/stubs", "conda"),
    ("/usr/bin/ld: cannot find -laio", None, "conda install -c conda-forge libaio", "PACKAGE"),
    ("a.h:4:10: fatal error: cuda/std/tuple: No such file or directory", None, "include/cccl", "submodule"),
    ("error -- unsupported GNU version! gcc versions later than 12 are", None, "g++-12", "PACKAGE"),
    ("a.c:1:10: fatal error: Python.h: No such file or directory", None, "python3-dev", "PACKAGE"),
    ("error: Microsoft Visual C++ 14.0 or greater is required.", None, "BuildTools", "apt-get"),
    ("cl : Command line error D8021 : invalid numeric argument '/Wall2'", None, "-Wall2", "PACKAGE"),
    ("OSError: libavcodec.so.60: cannot open shared object file", None, "apt-get install ffmpeg", "pip"),
    # What an error asks for
    ("ImportError: Fast requires cython == 0.29, but found 3.0", None, "pip install cython==0.29", "PACKAGE"),
    ("ImportError: Fast requires PyTorch >= 1.6, <= 2.6. Get it.", None, "'torch>=1.6,<=2.6'", "PACKAGE"),
    ("ValueError: numpy.dtype size changed. Expected 96 from C header", None, "pip install 'numpy<2'", "PACKAGE"),
    # Wheels
    ("ERROR: a-1-cp310-cp310-win_amd64.whl is not a supported wheel on this platform", None, "3.10", "PACKAGE"),
    ("C:\\a> a-1-cp310-cp310-linux_x86_64.whl is not a supported wheel on this platform", None, "win_amd64", "3.10"),
    ("Could not fetch a-1-cp312-cp312-win_amd64.whl: status 404", None, "project's releases", "knowngood"),
    ("ERROR: No matching distribution found for triton", None, "triton-windows", "from source"),
    ("OSError: [WinError 206] The filename or extension is too long", None, "LongPathsEnabled", "PACKAGE"),
    ("ImportError: DLL load failed while importing blur_plugin: not found", None, "run ninja", "pip install"),
    ("DLL load failed while importing _C: The specified procedure could not be found.", None, "Windows wheel", "pip"),
    # Text that does not decide
    ("ImportError: cannot import name '_C' from 'toy' (/src/toy/toy/__init__.py)", None, "another folder", "reinstall"),
    ("AttributeError: 'NoneType' object has no attribute 'scan_fwd'", None, "check --env", "pip install"),
    ("ModuleNotFoundError: No module named 'torch'", None, "--no-build-isolation", "pip install"),
    ("ModuleNotFoundError: No module named 'Quick'", None, "python -m pip list", "pip install"),
    ("ERROR: Failed building wheel for quick", None, "with -v", "pip install"),
    ("CalledProcessError: Command '['cmake', '..']' returned non-zero exit status 1.", None, "submodule status", "pip"),
    ("CUDA error: no kernel image is available for execution on the device", None, "check --env", "pip install"),
]
# fmt: on
ERRORS = list(dict.fromkeys(text for text, *_ in CASES))


@pytest.mark.parametrize(("text", "torch", "wanted", "unwanted"), CASES, ids=[case[2][:30] for case in CASES])
def test_the_fix(text, torch, wanted, unwanted):
    fix = fix_for(text, torch)
    assert wanted in fix
    assert unwanted not in fix


@pytest.mark.parametrize(
    ("text", "system"),
    [
        ('File "C:\\app\\main.py"', System.WINDOWS),
        ("ImportError: DLL load failed while importing _C", System.WINDOWS),
        ("ptxas C:/Temp/k.ptx, line 3; error", System.WINDOWS),
        ("see https://example.invalid/a and http://example.invalid/b", System.LINUX),
        ("PS C:\\app> docker run app\nImportError: /usr/lib/a.so: cannot open", System.LINUX),
        ("ERROR: a-1-cp312-cp312-win_amd64.whl is not a supported wheel on this platform", System.LINUX),
        ("ERROR: a-1-cp312-cp312-linux_aarch64.whl is not a supported wheel on this platform", System.LINUX),
        ("You're on Linux (`manylinux_2_35_aarch64`), but a only has: linux_x86_64, musllinux_x86_64", System.ARM),
        ("_C.cpython-312-aarch64-linux-gnu.so: undefined symbol: f", System.ARM),
        ("On my Jetson it fails", System.ARM),
        ("NVIDIA GB10 with CUDA capability sm_121", System.ARM),
        ("NVIDIA GH200 480GB", System.ARM),
        ("nvcc -gencode arch=compute_87,code=sm_87 k.cu", System.LINUX),
        ("dlopen(_C.cpython-312-darwin.so): Symbol not found: __ZN2at", System.MACOS),
    ],
)
def test_the_system_of_a_log(text, system):
    assert system_of("\n".join(read_lines(io.BytesIO(text.encode())))) is system


def test_a_log_with_no_sign_is_taken_to_be_from_this_machine(monkeypatch):
    monkeypatch.setattr(systems.platform, "system", lambda: "Windows")
    assert system_of("AssertionError: Torch not compiled with CUDA enabled") is System.WINDOWS


ONLY_ON_X86_LINUX = r"knowngood (check|lookup|fix|run|shell|cache|patch)"


@pytest.mark.parametrize("torch", [None, "2.7.1", "2.8.0+cu128"])
def test_no_fix_for_windows_has_a_command_for_linux(torch):
    of_a_posix_shell = rf"\b(export|unset|sudo|rm|find|conda) |\$[({{A-Z]|(?m:^  \w+=)|{ONLY_ON_X86_LINUX}"
    for text in ERRORS:
        for finding in findings_for(f"{ON_WINDOWS}\n{text}", torch):
            assert not re.search(of_a_posix_shell, finding.fix), text
            assert not re.search(r"(?m)^  .*'", finding.fix), text  # cmd.exe has no single quotes


def test_a_torch_for_windows_never_comes_from_the_default_index():
    fix = fix_for(f"{ON_WINDOWS}\nAssertionError: Torch not compiled with CUDA enabled", "2.8.0+cpu")
    assert fix.endswith("pip install torch==2.8.0+cu128 --index-url https://download.pytorch.org/whl/cu128")


@pytest.mark.parametrize("torch", [None, "2.7.1", "2.8.0+cu128"])
def test_a_fix_for_arm_names_only_the_cuda_builds_that_are_made_for_it(torch):
    named = set()
    for text in ERRORS:
        for finding in findings_for(f"{ON_ARM}\n{text}", torch):
            assert not re.search(r"pip install.* '?xformers[=<> ]|targets/x86_64", finding.fix), text
            named.update(re.findall(r"pip install.* '?torch==([\d.]+)(?:\+(\w+))?", finding.fix))
        for finding in findings_for(f"Jetson Orin\n{text}", torch):
            assert not re.search(r"--index-url|pip install.* '?(torch\w*|xformers)[=<> ]", finding.fix), text
    assert named
    for release, label in named:
        cuda = CudaVersion.from_label(label) or facts.default_torch_cuda(release)
        assert cuda in facts.torch_cudas(release), (release, label)


def environment_with(name, version, origin):
    package = InstalledPackage(name, Version(version), Metadata(name, version), "", origin)
    installer = Installer(is_uv=True, program=["uv"], python="/env/bin/python")
    return Target(TorchVersion("2.5.1", "cu124"), installer=installer, installed={name: package})


def test_in_an_environment_the_commands_are_its_installers_and_keep_the_release():
    environment = environment_with("flash-attn", "2.4.2", Origin())
    fix = fix_for(f"{SITE}/flash_attn_2_cuda.so: {OLD_SYMBOL}", "2.5.1", environment)
    assert "uv pip install --python /env/bin/python" in fix
    assert "flash-attn==2.4.2\n" in fix
    assert fix_for("RuntimeError: Numpy is not available", None, environment).endswith("/env/bin/python 'numpy<2'")
    assert fix_for("No module named 'Quick'", None, environment).endswith("uv pip list --python /env/bin/python")


def test_a_package_from_a_folder_is_built_there_and_not_taken_from_the_index():
    environment = environment_with("flash-attn", "2.4.2", Origin(OriginKind.FOLDER, "/src/fork"))
    fix = fix_for(f"{SITE}/flash_attn_2_cuda.so: {OLD_SYMBOL}", "2.5.1", environment)
    assert "--no-deps /src/fork" in fix
    assert "flash-attn==" not in fix
    assert "pip install" not in fix_for("ImportError: a requires flash-attn>=2.5, but found 2.4.2", None, environment)


def test_each_symbol_gets_the_fix_of_its_own_package():
    other_symbol = "undefined symbol: _ZN3c104cuda14ExchangeDeviceEi"
    first, second = findings_for(f"{SITE}/mmcv/_ext.so: {OLD_SYMBOL}\n{SITE}/sam2/_C.so: {other_symbol}", "2.5.1")
    assert ("--no-binary mmcv" in first.fix, "--no-binary sam2" in second.fix) == (True, True)


@pytest.mark.parametrize(
    "error",
    [
        SITE + "/{}/_C.so: undefined symbol: _ZN3c1013from_tomorrowEv",
        "Building wheel for {}\nk.cu(3): error: expected a declaration",
    ],
)
def test_a_package_that_builds_only_with_the_atlass_port_is_told_of_that_port(error):
    entries = map(read_entry, entry_paths(ROOT / "atlas").values())
    entry = next(entry for entry in entries if ported_cells(entry))
    text = error.format(entry.package.replace("-", "_"))
    done = knowngood("explain", "--torch", ported_cells(entry)[0].axes["torch"], "--json", stdin=text)
    assert f"knowngood patch {entry.package}==" in json.loads(done.stdout)["findings"][0]["fix"]


@pytest.mark.parametrize("library", ["torchaudio/lib/libtorchaudio.so", "torchcodec/libtorchcodec_core7.so"])
def test_a_library_whose_name_only_begins_like_torchs_is_not_taken_for_torchs_own(library):
    error = explain_pasted([f"OSError: {SITE}/{library}: undefined symbol: {OLD_SYMBOL.split()[-1]}"], None)
    assert "torch's own libraries" not in error.findings[0].message


def test_every_cause_system_and_field_of_the_table_exists():
    for entry in advice.table():
        assert set(entry["causes"]) <= CAUSES.keys()
        assert set(entry.get("on", [])) <= set(System)
        groups = {*re.compile(entry.get("line", "")).groupindex, *re.compile(entry.get("text", "")).groupindex}
        for template in [entry["fix"], entry.get("message", ""), *entry.get("also", [])]:
            used = {name for _, name, _, _ in string.Formatter().parse(template) if name}
            assert used <= {*groups, *advice.FIELDS, *Finding.model_fields}, template


INSTALLERS_COMMAND = re.compile(r"\b(pip3? (un)?install|uv pip|conda install|apt-get|apt install)\b")
# How to get knowngood's own extra, and the example in a command's help.
MAY_WORD_ONE = {"run/cluster.py": "knowngood[cluster]", "cli/patch.py": "knowngood patch "}


def strings_of(path: Path):
    """Comments and docstrings are no strings that a user sees."""
    if path.suffix == ".toml":
        return [json.dumps(tomllib.loads(path.read_text()))]
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return [node.value for node in constants if isinstance(node.value, str)]


def test_only_the_resolvers_code_words_an_installers_command():
    package = ROOT / "src/knowngood"
    wording = []
    for path in [*package.rglob("*.py"), *package.rglob("*.toml")]:
        name = path.relative_to(package).as_posix()
        if name.startswith("resolve/") and path.suffix == ".py":
            continue
        for text in strings_of(path):
            is_allowed = name in MAY_WORD_ONE and MAY_WORD_ONE[name] in text
            if INSTALLERS_COMMAND.search(text) and not is_allowed:
                wording.append(name)
    assert wording == []


@pytest.mark.parametrize(
    ("gpu", "command"), [(None, "torch==2.9.1+cu126 --index-url"), ("12.0", "torch==2.9.1"), ("3.5", None)]
)
def test_another_torch_keeps_the_users_cuda_if_that_has_their_gpu(gpu, command):
    fix = or_another_torch(["2.9.1"], Target(TorchVersion("2.10.0", "cu126"), gpu))
    assert (re.search(r"torch==\S+( --index-url)?|$", fix)[0] or None) == command


@pytest.mark.parametrize(
    ("text", "cause", "command"),
    [
        ("k.cpp:2:9: error: 'THFloatBlas_gemv' was not declared in this scope", "removed-api", "install ."),
        (
            "ERROR: Directory 'submodules/knn' is not installable. Neither 'setup.py' nor 'pyproject.toml' found.",
            "source-missing",
            "install .",
        ),
        ("Building wheel for torch-scatter\nCUDA_HOME environment variable is not set", None, "install torch-scatter"),
        ("ERROR: No matching distribution found for sgl-kernel==0.4.1", None, "install sglang-kernel"),
        (
            "in _jit_compile\nCUDA_HOME environment variable is not set",
            "toolkit-not-found",
            "exec -- python YOUR_SCRIPT.py",
        ),
        ("ModuleNotFoundError: No module named 'gsplat._torch_impl'", "package-version-skew", None),
        ("ModuleNotFoundError: No module named 'my_project.utils'", "unknown", None),
        ("xFormers was built for:\n PyTorch 2.1.0+cu121 with CUDA 1201 (you have 2.1.0+cpu)", "torch-cpu-build", None),
    ],
)
def test_our_command_comes_first_where_it_would_do_the_work(text, cause, command):
    finding = advice.advise_on_error(explain_pasted(text.splitlines(), None), Atlas())[0]
    assert cause in (None, finding.cause)
    ours = re.findall(r"(?m)^  knowngood ((?:install|exec) .*)", finding.fix)
    assert ours[:1] == ([command] if command else [])
