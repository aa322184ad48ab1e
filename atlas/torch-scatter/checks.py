"""The largest value of each group, against torch's own scatter_reduce."""

import torch
import torch_scatter

GROUPS = 7


def inputs(shape, dtype):
    return torch.randn(shape, dtype=dtype), (torch.arange(shape[0]) % GROUPS).sort().values


def largest(values, groups):
    index = groups[:, None].expand_as(values)
    return values.new_zeros(GROUPS, values.shape[1]).scatter_reduce(0, index, values, "amax", include_self=False)


def check(op):
    shapes, dtypes = [(GROUPS, 1), (1025, 33)], [torch.float32, torch.float64]
    return {"op": op, "reference": largest, "inputs": inputs, "shapes": shapes, "dtypes": dtypes}


CHECKS = {
    "scatter_max": check(lambda values, groups: torch_scatter.scatter_max(values, groups, dim=0)[0]),
    "segment_coo": check(lambda values, groups: torch_scatter.segment_coo(values, groups, reduce="max")),
}
