"""Three groups' products, against one matmul for each."""

import torch
from grouped_gemm import ops


def inputs(shape, dtype):
    rows, inner, columns = shape
    return torch.randn(6 * rows, inner, dtype=dtype) / 4, torch.randn(3, inner, columns, dtype=dtype) / 4


def sizes(rows):
    return torch.tensor([1, 2, 3]) * (len(rows) // 6)


def one_by_one(rows, weights):
    groups = rows.float().split(sizes(rows).tolist())
    return torch.cat([group @ weights[number].float() for number, group in enumerate(groups)])


CHECKS = {
    "gmm": {
        "op": lambda rows, weights: ops.gmm(rows, weights, sizes(rows)),
        "reference": one_by_one,
        "inputs": inputs,
        "shapes": [(8, 64, 64), (43, 256, 136)],
        "dtypes": [torch.bfloat16],
    },
}
