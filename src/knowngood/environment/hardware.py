"""Whether this machine's driver and GPU suit code that loads."""

from collections.abc import Iterable
from pathlib import Path

from knowngood.binary import fatbin
from knowngood.binary.archs import archs_of_package, package_runs_on
from knowngood.binary.elf import Elf, read_elf
from knowngood.causes import Cause
from knowngood.diagnose.check import PackageFinding
from knowngood.diagnose.hosts import Host
from knowngood.diagnose.package import BinaryPackage
from knowngood.finding import Finding
from knowngood.messages import Device
from knowngood.versions import CudaVersion


def archs_of(binaries: Iterable[Elf]) -> list[str]:
    return archs_of_package([(elf.path.name, fatbin.kernel_targets(elf)) for elf in binaries])


def driver_runs(cuda: CudaVersion, gpu: Device | None) -> bool:
    """A driver runs every CUDA of its own major, and the older ones."""
    return not gpu or CudaVersion.parse(gpu.cuda).major >= cuda.major


def _lacks_the_gpu(name: str, archs: list[str], gpu: Device, fix: str) -> list[Finding]:
    if package_runs_on(name, archs, gpu.capability):
        return []
    message = f"{name} holds no code for the {gpu.name}, of compute capability {gpu.capability}"
    return [Finding.of(Cause.NO_KERNEL_IMAGE, message, f"it has {', '.join(archs)}", fix)]


def torch_findings(host: Host, gpu: Device | None) -> list[Finding]:
    if not (gpu and host.torch and host.torch.cuda and host.python):
        return []
    if not driver_runs(host.torch.cuda, gpu):
        message = f"the driver ({gpu.driver}) runs CUDA {gpu.cuda} at most, and torch is for CUDA {host.torch.cuda}"
        return [Finding.of(Cause.DRIVER_TOO_OLD, message)]
    libraries = map(read_elf, Path(str(host.python.torch_folder)).glob("lib/libtorch_cuda*.so"))
    return _lacks_the_gpu("torch", archs_of(libraries), gpu, "install a build of torch for another CUDA")


def package_findings(package: BinaryPackage, gpu: Device | None) -> list[PackageFinding]:
    if not gpu:
        return []
    fix = f"install a build of it for compute capability {gpu.capability}"
    findings = _lacks_the_gpu(package.metadata.name, archs_of(package.binaries), gpu, fix)
    return [PackageFinding(**finding.model_dump(), package=package.metadata.name) for finding in findings]
