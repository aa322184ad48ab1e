"""Where a user gets a build of torch. Values are quoted, since people paste these."""

import shlex

from knowngood.config.schema import PYTORCH_INDEX
from knowngood.data import facts
from knowngood.versions import NIGHTLY, TorchVersion


def is_default_build(torch: TorchVersion) -> bool:
    return not torch.build or bool(torch.cuda and torch.cuda == facts.default_torch_cuda(torch.release))


def index_option(torch: TorchVersion) -> str:
    """With a space before it. Nothing, where the default index has this build."""
    if torch.is_nightly:
        return f" --index-url {shlex.quote(f'{PYTORCH_INDEX}/{NIGHTLY}/{torch.build}')}"
    return "" if is_default_build(torch) else f" --index-url {shlex.quote(f'{PYTORCH_INDEX}/{torch.build}')}"


def install_torch(torch: TorchVersion) -> str:
    if torch.is_vendors:
        return f"# install torch {shlex.quote(str(torch))} from its vendor"
    return f"pip install {shlex.quote(f'torch=={torch.release}')}{index_option(torch)}"
