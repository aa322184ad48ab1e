"""The CUDA kernels against the package's separate code for the CPU. Its own tests need a package that PyPI lacks."""

import torch
import torchsort


def check(function, regularization):
    def op(values):
        return function(values, regularization=regularization)

    return {
        "op": op,
        "reference": op,
        "inputs": lambda shape, dtype: torch.rand(shape, dtype=dtype) + 0.5,
        "shapes": [(1, 2), (33, 257)],
        "dtypes": [torch.float64],
        "grad": True,
    }


CHECKS = {
    "soft_rank, l2": check(torchsort.soft_rank, "l2"),
    "soft_rank, kl": check(torchsort.soft_rank, "kl"),
    "soft_sort, l2": check(torchsort.soft_sort, "l2"),
}
