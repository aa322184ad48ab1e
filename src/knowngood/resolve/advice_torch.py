"""The fields of advice.toml about another torch, and about what a toolkit or a torch has for a GPU."""

from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase

from knowngood.data import facts
from knowngood.data.symbol_index import load_index
from knowngood.diagnose.systems import System
from knowngood.diagnose.torch_symbols import indexed_release, string_abi
from knowngood.resolve import fixes
from knowngood.resolve.advice_case import AdviceCase
from knowngood.resolve.plan import InstallPlan, Origin, PlannedPackage
from knowngood.resolve.target import Target
from knowngood.resolve.torch_builds import cuda_of, nearest_build, origin_of, planned_torch
from knowngood.versions import Arch, CudaVersion, TorchVersion, minor_of

_FIRST_WITH_SUFFIX = {"a": CudaVersion(12, 0), "f": CudaVersion(12, 9)}
_MOST_DRIVERS_RUN = 12  # where the user's torch is unknown, a build for this CUDA asks least of the driver


def origin_on_the_torch_index(label: str) -> Origin:
    return origin_of(TorchVersion("", label))  # with no release, no build is the default one


def _install_torch(case: AdviceCase, target: Target, cuda_major: int | None = None) -> str | None:
    """Words and a command for the nearest torch that suits the target's GPU and driver. A change of release is said."""
    own = target.torch
    if not case.knows_its_torches or (own and own.is_vendors):
        return None
    build = None
    if not own and not cuda_major and case.system is not System.ARM:  # Arm's newer GPUs need CUDA 13
        build = nearest_build(target, _MOST_DRIVERS_RUN)
    build = build or nearest_build(target, cuda_major)
    cuda = cuda_of(build) if build else None
    if not (build and cuda):
        return None

    words = f"install torch {build.release} for CUDA {cuda}"
    afterwards = "so torchvision, torchaudio and each extension must then be installed again for it"
    if not own:
        words += f". That may be another release than yours, {afterwards} (with --torch, yours is kept where it can be)"
    elif build.release not in (own.release, indexed_release(own)):
        words += f". That is another release than your {own.release}, which has no such build, {afterwards}"
    elif own.cuda == cuda:
        return None  # they have it already
    else:
        words += ", and then torchvision and torchaudio for that CUDA if you have them"

    if case.system is System.WINDOWS:  # there, the default index has only CPU builds
        wheel = PlannedPackage("torch", str(build.built_for(cuda)), origin_on_the_torch_index(cuda.label))
        return f"{words}:\n  {case.command(InstallPlan([wheel]))}"
    # An unknown torch may be another build of this very release, which an installer would keep.
    return f"{words}:\n  {fixes.torch_command(build, replace(target, torch=own or build))}"


def _torch_for_the_gpu(case: AdviceCase) -> str | None:
    return _install_torch(case, replace(case.target, gpu=_arch(case).capability))


def _driver_cuda(case: AdviceCase) -> CudaVersion:
    code = int(case.groups["driver_code"])  # 11040 for 11.4
    return CudaVersion(code // 1000, code % 1000 // 10)


def _torch_for_the_driver(case: AdviceCase) -> str | None:
    return _install_torch(case, replace(case.target, driver_cuda=_driver_cuda(case).major))


def _torch_for_that_cuda(case: AdviceCase) -> str | None:
    """Only another build of the user's own release, since the package is most likely for that release too."""
    torch, major = case.target.torch, int(case.groups["cuda_major"])
    if not torch or all(cuda.major != major for cuda in facts.torch_cudas(torch.release)):
        return None
    return _install_torch(case, case.target, major)


def _cuda_build_of_torch(case: AdviceCase) -> str | None:
    """Only where we know the release to keep, or which kind of machine it is."""
    return _install_torch(case, case.target) if case.target.torch or case.system is not System.LINUX else None


def _first_default_with_cuda(case: AdviceCase) -> str | None:
    """None where the user's release is known to be a later one."""
    torch = case.target.torch
    if torch and not facts.default_torch_lacks_cuda(torch.release):
        return None
    return next(minor_of(release) for release in load_index("torch").releases if facts.default_torch_cuda(release))


def _or_another_torch(case: AdviceCase) -> str | None:
    """For a missing symbol: the nearest release that exports it."""
    torch, releases = case.target.torch, case.finding.exported_by
    # One symbol leaves several releases open, and a package of wheels is for one of them.
    if not (case.is_linux and case.knows_its_torches) or (case.package and case.package.wheels):
        return None
    if not 0 < len(releases) < len(load_index("torch").releases):
        return None
    if torch:
        return None if torch.is_vendors else fixes.or_another_torch(releases, case.target).lstrip("\n")
    if "x86_64" not in case.text or case.system is System.ARM:
        return None
    # The user's torch lacks the symbol, so it lies beyond one end of these releases.
    is_in_the_newest = releases[-1] == load_index("torch").releases[-1]
    nearest = releases[0] if is_in_the_newest else releases[-1]
    return f"Or install a torch that it fits:\n  {fixes.torch_command(TorchVersion(nearest), case.target)}"


def _from_the_torch_index(case: AdviceCase) -> str | None:
    project, release, label = (case.groups[name] for name in ("project", "release", "label"))
    if not case.is_published(release, CudaVersion.from_label(label)):
        return None
    return case.command(InstallPlan([PlannedPackage(project, f"{release}+{label}", origin_on_the_torch_index(label))]))


def _torch_again(case: AdviceCase) -> str | None:
    torch = case.target.torch
    if not (torch and torch.is_official_release and case.system is System.LINUX):
        return None
    return case.command(InstallPlan([replace(planned_torch(torch), reinstalls=True)]))


def _brings_the_library(torch: TorchVersion, cuda: CudaVersion | None, case: AdviceCase) -> bool | None:
    patterns = facts.torch_libraries(minor_of(torch.release), cuda) if cuda and torch.is_official_release else None
    if not (patterns and case.finding.library and case.system is System.LINUX):
        return None
    return any(fnmatchcase(case.finding.library, pattern) for pattern in patterns)


def _torch_with_the_library(case: AdviceCase) -> str | None:
    """The user's torch, if it installs the missing library. A version with no label may mean any of its builds."""
    torch = case.target.torch
    return str(torch) if torch and _brings_the_library(torch, torch.cuda, case) else None


def _torch_without_the_library(case: AdviceCase) -> str | None:
    torch = case.target.torch
    return str(torch) if torch and _brings_the_library(torch, cuda_of(torch), case) is False else None


def _other_abi(case: AdviceCase) -> str:
    """As a wheel's name marks the std::string ABI that the missing symbol does not have."""
    return "FALSE" if string_abi(case.finding.demangled or "") else "TRUE"


def _arch(case: AdviceCase) -> Arch:
    return Arch.parse(case.groups["arch"])


def _toolkits_for(arch: Arch) -> list[CudaVersion]:
    oldest = _FIRST_WITH_SUFFIX.get(arch.suffix, CudaVersion(0, 0))
    return [cuda for cuda, known in facts.cuda_releases().items() if arch.capability in known.archs and cuda >= oldest]


def _first_toolkit(case: AdviceCase) -> str | None:
    toolkits = _toolkits_for(_arch(case))
    return str(toolkits[0]) if toolkits else None


def _last_toolkit(case: AdviceCase) -> str | None:
    """None for an architecture that the newest toolkit still has."""
    toolkits = _toolkits_for(_arch(case))
    return str(toolkits[-1]) if toolkits and toolkits[-1] != max(facts.cuda_releases()) else None


FIELDS: dict[str, Callable[[AdviceCase], str | None]] = {
    "torch_for_the_gpu": _torch_for_the_gpu,
    "torch_for_the_driver": _torch_for_the_driver,
    "torch_for_that_cuda": _torch_for_that_cuda,
    "cuda_build_of_torch": _cuda_build_of_torch,
    "first_default_with_cuda": _first_default_with_cuda,
    "or_another_torch": _or_another_torch,
    "from_the_torch_index": _from_the_torch_index,
    "torch_again": _torch_again,
    "torch_with_the_library": _torch_with_the_library,
    "torch_without_the_library": _torch_without_the_library,
    "other_abi": _other_abi,
    "driver_cuda": lambda case: str(_driver_cuda(case)),
    "capability": lambda case: _arch(case).capability,
    "first_toolkit": _first_toolkit,
    "last_toolkit": _last_toolkit,
}
