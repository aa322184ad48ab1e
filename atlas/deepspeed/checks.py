"""One step of fused Adam, against torch's AdamW."""

import torch
from torch.utils.cpp_extension import load

fused_adam = load("fused_adam", [])  # the library that the cell built
RATE, BETAS, EPSILON, DECAY = 0.1, (0.9, 0.99), 1e-3, 0.05


def fused_step(weights, gradient):
    weights, skip = weights.clone(), torch.zeros(1, dtype=torch.int32, device=weights.device)
    tensors = [[gradient], [weights], [torch.zeros_like(weights)], [torch.zeros_like(weights)]]
    step, decouples_decay, corrects_bias = 1, 1, 1
    fused_adam.multi_tensor_adam(
        65536, skip, tensors, RATE, *BETAS, EPSILON, step, decouples_decay, corrects_bias, DECAY
    )
    return weights


def torchs_step(weights, gradient):
    weights = weights.clone()
    weights.grad = gradient
    torch.optim.AdamW([weights], RATE, BETAS, EPSILON, DECAY).step()
    return weights


CHECKS = {
    "adam": {
        "op": fused_step,
        "reference": torchs_step,
        "inputs": lambda shape, dtype: (torch.randn(shape, dtype=dtype), torch.randn(shape, dtype=dtype)),
        "shapes": [(1,), (300, 1001)],
        "dtypes": [torch.float32],
    },
}
