"""What goes to and from a probe, but for a build's. `knowngood.messages` is a link to this file.

The types are spelled for Python 3.8, since `message_json.decode` evaluates them. They are NamedTuples because the
shim starts once for every compilation, and importing dataclasses would double its start-up.
"""

from typing import Mapping, NamedTuple, Optional, Sequence

# The machine


class Device(NamedTuple):
    name: str
    capability: str
    driver: str
    cuda: str  # the newest CUDA that the driver supports


class Interpreter(NamedTuple):
    executable: str
    version: str
    site: Sequence[str]
    packages: Mapping[str, str]
    torch: Optional[str]
    torch_cuda: Optional[str]
    torch_folder: Optional[str]
    release: str = ""  # the version with its patch number
    home: str = ""  # of the Python itself, outside any virtual environment
    is_managed: bool = False  # by the distribution, so that installers refuse to change it


# Loading


class Loadable(NamedTuple):
    path: str
    kind: str  # module, library, executable, package, or `linked` for a file that is only to be opened
    module: str = ""


class LoadJob(NamedTuple):
    site: str
    has_torch: bool
    targets: Sequence[Loadable]
    loader: str
    timeout: int
    last_folders: Sequence[str]
    cxx_runtime: Optional[str] = None
    start_only: str = ""  # the library that ends a program before its `main`
    hidden: Sequence[str] = ()  # modules that are installed, and that a user would not have
    helps_packages: bool = True  # else `last_folders` serve only binaries, and a package must find its own libraries
    compiled_modules: Mapping[str, Sequence[Loadable]] = {}  # by package: to be initialised after its import
    searched: Sequence[str] = ()  # packages whose other Python modules are searched for a name that torch lacks


class Failure(NamedTuple):
    text: str
    signal: Optional[int] = None
    missing_module: Optional[str] = None
    in_installed_package: bool = False  # the package that would hold that module is there
    lacks_its_loader: bool = False


class Load(NamedTuple):
    path: str
    kind: str
    error: Optional[Failure] = None
    package: Optional[str] = None  # what was imported on the way, if that failed
    package_error: Optional[Failure] = None
    supplied: Mapping[str, str] = {}  # by soname: libraries that the ordinary search did not find
    unusable: Mapping[str, Failure] = {}  # by name: modules that fail, and that the package does without


class LoadReport(NamedTuple):
    broken_tools: Optional[str] = None
    runtime: Mapping[str, str] = {}  # the compiler's C++ runtime, where it was the newer
    loaded: Sequence[str] = ()  # the libraries in the process after `import torch`
    loads: Sequence[Load] = ()


# Installing a wheel


class InstallJob(NamedTuple):
    served: str  # the folder of a package index
    requirement: str
    installers: Mapping[str, Sequence[str]]  # by name: its command, but for what to install and from where


class InstallReport(NamedTuple):
    broken_tools: Optional[str] = None
    errors: Mapping[str, str] = {}  # by installer


# Kernels


class KernelTests(NamedTuple):
    pytest: Optional[str]
    run: Optional[str]
    expect: Sequence[str]
    forbid: Sequence[str]
    compare: Optional[str]
    seed: int
    sanitizer: bool
    timeout: float
    audit: float = 0  # seconds


class KernelPaths(NamedTuple):
    """The part of a kernel job that differs between machines."""

    site: str
    folder: str
    recorder: str
    libraries: Mapping[str, str]
    cupti_folders: Sequence[str]
    sanitizer: Optional[str] = None  # ours; else the machine's is used


class KernelFamily(NamedTuple):
    """The kernels that are made from one template, or overload one name."""

    name: str
    kernels: Sequence[str]
    source_line: Optional[str] = None


class KernelJob(NamedTuple):
    tests: KernelTests
    has_torch: bool
    is_jit: bool
    kernels: Sequence[str]
    env: Mapping[str, str]
    capabilities: Sequence[str]  # the GPUs that we know of and that can run this code
    oldest_ptx: Optional[int]  # as in compute_80: every later GPU can run it too
    device: str = "cuda"
    places: Optional[KernelPaths] = None
    families: Sequence[KernelFamily] = ()
    # By compute capability, and under `ptx` for later GPUs: the kernels whose code there does nothing.
    empty_kernels: Mapping[str, Sequence[str]] = {}
    is_installed: bool = False  # its Python code lies among the artifacts, and not in the tests' folder


class CompareJob(NamedTuple):
    file: str
    checks: Sequence[str]  # none asks for the file's checks
    seed: int
    device: str
    has_torch: bool


class ObservedCheck(NamedTuple):
    """What was seen of one test."""

    name: str = ""
    kind: str = "compare"  # or pytest, or run
    status: Optional[int] = None  # None: it ran past its time limit
    signal: Optional[str] = None
    tail: str = ""
    launched: int = 0  # distinct kernels of this build
    blind: bool = False  # no CUPTI worked, so a launch could not be seen
    sanitizer: Mapping[str, str] = {}
    driver_error: Optional[str] = None  # from opening the GPU anew, after the test had failed
    # pytest
    counts: Mapping[str, int] = {}
    failures: Sequence[str] = ()
    first_failure: Optional[str] = None  # the first release's bundles give only this one
    # run
    absent: Sequence[str] = ()
    forbidden: Sequence[str] = ()
    # compare
    listed: Optional[Sequence[str]] = None
    finished: bool = False
    case: Optional[str] = None
    step: Optional[str] = None
    error: Optional[str] = None
    wrong: Optional[str] = None
    cases: int = 0
    values: int = 0
    largest_error: Optional[float] = None
    inputs_sha256: Optional[str] = None
    outputs_sha256: Optional[str] = None
    sample: str = ""


class Symptom(NamedTuple):
    """Something that a check of the audit saw."""

    effect: str  # wrong-values, changed-input, crash, hang, failed-launch, red-zone, or what a watch or a tool names
    kernel: Optional[str] = None  # mangled
    op: Optional[str] = None
    input: str = ""  # how the op's input differed from the test's
    detail: str = ""
    reproduction: str = ""  # empty where the test itself shows it
    launched: Sequence[str] = ()  # by the op, with the test's own input


class AuditStep(NamedTuple):
    check: str
    problem: Optional[str] = None  # why it did not run, or not to its end
    symptoms: Sequence[Symptom] = ()
    ops: Optional[int] = None  # that a replay's check applied to
    uncompared: Sequence[str] = ()  # those of them whose values vary by right, so that only a crash could show


class ObservedAudit(NamedTuple):
    steps: Sequence[AuditStep]
    families: Sequence[KernelFamily]  # each with the kernels of it that the tests launched
    tests: KernelTests


class ReplayJob(NamedTuple):
    calls: str  # their folder
    device: str
    seconds: float


class ReplayTask(NamedTuple):
    check: str
    call: int
    length: int = 0  # of the dimension to repeat


class ReplayProgress(NamedTuple):
    """From the process that replays. A task's last one has an `ending`."""

    ending: Optional[str] = None
    reason: str = ""
    symptom: Optional[Symptom] = None
    at_risk: Optional[Symptom] = None  # what to report if the process now dies or hangs
    is_spoiled: bool = False  # it can't use the GPU again
    launched: Sequence[str] = ()
    is_repeatable: bool = False  # the call gives the same values each time, so they were compared


class ReplayReport(NamedTuple):
    steps: Sequence[AuditStep] = ()
    launched: Sequence[str] = ()
    unrepeatable: Sequence[str] = ()  # why, for each such call


class KernelReport(NamedTuple):
    gpu: Optional[Device] = None
    device: str = "cuda"
    driver_error: Optional[str] = None
    lacks_pytest: bool = False
    torch_error: Optional[str] = None  # from one addition on the GPU
    loads: Sequence[Load] = ()  # a bundle loads the artifacts again first
    obstacle: Optional[str] = None  # why there is nothing else to report
    checks: Sequence[ObservedCheck] = ()
    audit: Optional[ObservedAudit] = None  # the first two releases' bundles made none


# Exports and bundles


class ExportSecrets(NamedTuple):
    """What an export lacks, and asks of whoever runs it."""

    variables: Sequence[str]
    files: Sequence[str]  # the JSON files that hold placeholders
    env: Mapping[str, str]  # the build's variables that do
    expanded: Sequence[str]  # those of them in which $CUDA_HOME and the like stand for the cell's values
    command: Sequence[str]  # what then builds


class BundledCell(NamedTuple):
    id: str
    fingerprint: str
    artifacts: Mapping[str, str]
    torch: Optional[str]
    torch_cuda: Optional[str]
    python: Optional[str]
    requires: Sequence[str]
    folder: str
    load: LoadJob  # its paths are relative to where the cell is unpacked
    kernels: KernelJob
    files: Mapping[str, Sequence[str]]  # by name: sha256 and mode
    spares: Mapping[str, Sequence[str]] = {}  # by package: those of `files` that are only for a machine that lacks it
    code: Optional[str] = None  # a digest of all that was built, Python files too


class Manifest(NamedTuple):
    format: int
    cells: Sequence[BundledCell]
    owner: Sequence[str] = ()  # marks of the project: files that share one are of the same project


class KernelResult(NamedTuple):
    id: str
    fingerprint: str
    artifacts: Mapping[str, str]
    tested_at: str
    report: KernelReport
    log: str
    code: Optional[str] = None  # as in the bundled cell


class Left(NamedTuple):
    id: str
    reason: str


class BundleResults(NamedTuple):
    format: int
    kernel_results: Sequence[KernelResult]
    left: Sequence[Left] = ()
    owner: Sequence[str] = ()  # as in the manifest
