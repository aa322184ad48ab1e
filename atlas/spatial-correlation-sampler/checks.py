"""A 3 by 3 patch of correlations, against products of shifted images."""

import torch
from spatial_correlation_sampler import spatial_correlation_sample


def by_shifting(first, second):
    height, width = first.shape[2:]
    padded = torch.nn.functional.pad(second, (1, 1, 1, 1))
    shifts = [padded[:, :, y : y + height, x : x + width] for y in range(3) for x in range(3)]
    return torch.stack([(first * shifted).sum(1) for shifted in shifts], 1).unflatten(1, (3, 3))


CHECKS = {
    "correlation": {
        "op": lambda first, second: spatial_correlation_sample(first, second, kernel_size=1, patch_size=3),
        "reference": by_shifting,
        "inputs": lambda shape, dtype: (torch.randn(shape, dtype=dtype), torch.randn(shape, dtype=dtype)),
        "shapes": [(1, 1, 2, 2), (2, 37, 17, 33)],
        "dtypes": [torch.float32, torch.float64],
        "grad": True,
    },
}
