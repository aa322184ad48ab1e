"""Naming the wheels at a publisher's own place, for a package that is too large for the atlas. Nothing is asked."""

from knowngood.addresses import without_login
from knowngood.causes import Cause
from knowngood.data.wheel_sources import sources_to_name
from knowngood.diagnose.torch_symbols import uses_cxx11_abi
from knowngood.platforms import judged
from knowngood.redaction import redact
from knowngood.requirements import name_of
from knowngood.resolve.torch_builds import cuda_of
from knowngood.results.atlas import AtlasEntry
from knowngood.results.offers import Offer
from knowngood.verdicts import BUILT
from knowngood.versions import USUAL_PYTHON, CudaVersion, TorchVersion, minor_of

NOT_TRIED_BY_US = "not tried by us; its publisher does not make one for every torch"


def filled(template: str, version: str, torch: TorchVersion, cuda: CudaVersion, is_cxx11: bool, python: str) -> str:
    """An address of wheel_sources.toml, with its fields filled in."""
    minor = minor_of(torch.release)
    return template.format(
        version=version,
        torch=torch.release,
        torch_minor=minor,
        torch_digits=minor.replace(".", ""),
        cuda=cuda.label.removeprefix("cu"),
        cuda_major=cuda.major,
        abi="TRUE" if is_cxx11 else "FALSE",
        python=f"cp{python.replace('.', '')}",
        machine=judged().machine,
    )


def publishers_wheels(entry: AtlasEntry, torch: TorchVersion, python: str | None = None) -> list[str]:
    """The addresses that its wheels for this torch would have. Empty where the atlas has built the package."""
    is_too_large = any(cell.cause == Cause.TIMEOUT for cell in entry.cells)
    cuda = cuda_of(torch)
    if not (is_too_large and cuda) or any(cell.verdict in BUILT for cell in entry.cells):
        return []
    version, is_cxx11 = entry.project.rpartition(" ")[2], bool(uses_cxx11_abi(torch))
    addresses = []
    for source in sources_to_name():
        if source.party == "publisher" and name_of(entry.package) in source.packages:
            for template in source.addresses:
                address = filled(template, version, torch, cuda, is_cxx11, python or USUAL_PYTHON)
                addresses.append(redact(without_login(address)))  # the site publishes it
    return addresses


def publishers_offer(entry: AtlasEntry, torch: TorchVersion) -> Offer | None:
    addresses = publishers_wheels(entry, torch)
    if not addresses:
        return None
    version = entry.project.rpartition(" ")[2]
    notes = [f"{NOT_TRIED_BY_US}: {addresses[0]}"]
    return Offer(name=name_of(entry.package), version=version, verdict=None, origin="publisher", notes=notes)
