"""What a look-up's query says of the user's machine, and of the default builds of torch that the atlas tried."""

from dataclasses import replace

from knowngood.config.values import value_matches
from knowngood.data import facts
from knowngood.platforms import AARCH64, judged
from knowngood.requirements import allows_python
from knowngood.resolve.target import Target
from knowngood.resolve.torch_builds import cuda_of, is_default_build, suits_the_machine
from knowngood.results.gpus import ONLY_IN_ARM_MACHINES
from knowngood.results.lookup import Query
from knowngood.versions import CudaVersion, TorchVersion, minor_of, numbers


def target_of(query: Query) -> Target:
    """What a query says of the user's machine."""
    torch = TorchVersion.parse(query.get("torch", ""))
    driver_cuda = None
    if driver := numbers(query.get("driver", "")):
        majors = {cuda.major for cuda in facts.cuda_releases()}
        runnable = [major for major in majors if driver >= numbers(facts.least_driver(major) or "0")]
        driver_cuda = max(runnable, default=min(majors) - 1)
    return Target(torch if torch.numbers else None, query.get("gpu"), driver_cuda)


def is_asked_for(release: str, query: Query) -> bool:
    """Whether the query's torch means the default build of this release."""
    asked = TorchVersion.parse(query.get("torch", "*"))
    if not (asked.is_official_release and value_matches("torch", asked.release, release)):
        return False
    return is_default_build(TorchVersion(release, asked.build))


def why_it_does_not_suit(release: str, query: Query) -> str | None:
    """For the default build of this torch, on the machine that the query describes."""
    torch, machine = TorchVersion(release), target_of(query)
    cuda, python = cuda_of(torch), minor_of(query.get("python", ""))
    if machine.gpu in ONLY_IN_ARM_MACHINES and judged() != AARCH64:
        return f"this GPU comes only in Arm machines, and these results are for {judged().name}"
    if facts.default_torch_lacks_cuda(release):
        return f"its default build for {judged().machine} has no CUDA"
    if python and not allows_python(facts.torch_pythons(release), python):
        return f"it has no wheel for Python {python}"
    if cuda and numbers(query.get("cuda", "")) and CudaVersion.parse(query["cuda"]).major != cuda.major:
        return f"its default build is for CUDA {cuda}"
    if not cuda or suits_the_machine(torch, machine):
        return None
    if suits_the_machine(torch, replace(machine, driver_cuda=None)):
        return f"its default build is for CUDA {cuda}, which needs a newer driver"
    return "its default build has no code for this GPU"
