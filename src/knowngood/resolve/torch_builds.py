"""PyTorch's builds of one release: which of them suit a GPU and a driver, and where each is had."""

from knowngood.addresses import without_login
from knowngood.binary.archs import how_it_runs
from knowngood.config.schema import PYTORCH_INDEX, default_of, unless_off
from knowngood.data import facts
from knowngood.data.symbol_index import load_index
from knowngood.resolve.plan import Origin, OriginKind, PlannedPackage
from knowngood.resolve.target import Target
from knowngood.versions import NIGHTLY, CudaVersion, TorchVersion, minor_of, numbers


def is_default_build(torch: TorchVersion) -> bool:
    if torch.is_cpu:
        return facts.default_torch_lacks_cuda(torch.release)
    return not torch.build or bool(torch.cuda and torch.cuda == facts.default_torch_cuda(torch.release))


def cuda_of(torch: TorchVersion) -> CudaVersion | None:
    return torch.cuda if torch.build else facts.default_torch_cuda(torch.release)


def torch_index_for(torch: TorchVersion | None) -> str | None:
    """The index that we may ask for this build and its companions, where that is not the default one."""
    root = unless_off(default_of("torch_index"))
    if not (root and torch and torch.is_official_release) or is_default_build(torch):
        return None
    return f"{root.rstrip('/')}/{torch.build}"


def companions_index_for(torch: TorchVersion | None) -> str | None:
    """Like `torch_index_for`, but a nightly has its companions too."""
    if torch and torch.is_nightly and not torch.is_vendors and unless_off(default_of("torch_index")):
        return origin_of(torch).address
    return torch_index_for(torch)


def is_on_the_torch_index(address: str) -> bool:
    roots = [PYTORCH_INDEX, default_of("torch_index")]
    return any(address.startswith(f"{without_login(root).rstrip('/')}/") for root in roots)


def origin_of(torch: TorchVersion) -> Origin:
    """A user can reach PyTorch's index also where we were told not to."""
    root = (unless_off(default_of("torch_index")) or PYTORCH_INDEX).rstrip("/")
    if torch.is_nightly:
        return Origin(OriginKind.PYTORCH, f"{root}/{NIGHTLY}/{torch.build}")
    if is_default_build(torch):
        return Origin()
    return Origin(OriginKind.PYTORCH, f"{root}/{torch.build}")


def torch_requirement(torch: TorchVersion) -> str:
    return planned_torch(torch).requirement


def planned_torch(torch: TorchVersion, before: TorchVersion | None = None) -> PlannedPackage:
    """`before` is the one that is installed. A vendor's build has no origin that we know, so ask for none."""
    origin = origin_of(torch)
    # With its label, an installer can't take another build of the release for it. The default build has none.
    version = torch.release if origin.kind is OriginKind.INDEX else str(torch)
    specifier = None
    if torch.release == NIGHTLY:
        specifier = ">=0.dev0"
    elif len(torch.numbers) < 3:
        specifier = f"=={torch.release}.*"
    is_same_release = bool(before and before.release == torch.release)
    reinstalls = (is_same_release and origin.kind is OriginKind.INDEX) or torch.release == NIGHTLY
    return PlannedPackage(
        "torch", version, origin, before=str(before) if before else None, reinstalls=reinstalls, specifier=specifier
    )


def suits_the_machine(torch: TorchVersion, target: Target) -> bool:
    """By the build's own list of GPUs, which is shorter than its toolkit's."""
    cuda = cuda_of(torch)
    if not cuda:
        return not target.gpu
    if target.driver_cuda and cuda.major > target.driver_cuda:
        return False
    if not target.gpu:
        return True
    archs = facts.torch_archs(torch.release, cuda)
    toolkit = facts.cuda_releases().get(cuda)
    if archs is None and toolkit:
        archs = [f"sm_{capability.replace('.', '')}" for capability in toolkit.archs]
    return archs is None or all(how_it_runs(archs, gpu) for gpu in [target.gpu, *target.other_gpus])


def builds_that_suit(release: str, target: Target) -> list[TorchVersion]:
    """The CUDA builds of a release, in the order of preference: the user's own CUDA, the default, then the newest."""
    default = facts.default_torch_cuda(release)
    own = target.torch.cuda if target.torch and not is_default_build(target.torch) else None

    def preference(cuda: CudaVersion) -> tuple[bool, bool, CudaVersion]:
        return cuda == own, cuda == default, cuda

    cudas = sorted(facts.torch_cudas(release), key=preference, reverse=True)
    builds = [TorchVersion(release, "" if cuda == default else cuda.label) for cuda in cudas]
    return [build for build in builds if suits_the_machine(build, target)]


def releases_by_distance(torch: TorchVersion | None, also: frozenset[str] = frozenset()) -> list[str]:
    """The last patch of each indexed release, and those in `also`. Of two that are equally near, the newer is first."""
    indexed = list(load_index("torch").releases)
    last_patches = {minor_of(release): release for release in indexed}
    chosen = {*last_patches.values(), *also}
    place = len(indexed)
    if torch:
        chosen.add(torch.release)
        place = sum(numbers(release) < torch.numbers for release in indexed)
    releases = [release for release in indexed if release in chosen]
    return sorted(releases, key=lambda release: (abs(indexed.index(release) - place), -indexed.index(release)))


def nearest_build(target: Target, cuda_major: int | None = None) -> TorchVersion | None:
    """That suits the target's GPU and driver: of its own release if there is one, and else of the nearest."""
    for release in releases_by_distance(target.torch):
        for build in builds_that_suit(release, target):
            cuda = cuda_of(build)
            if not cuda_major or (cuda and cuda.major == cuda_major):
                return build
    return None
