"""The area of each pixel's connected component, against spreading labels until they settle."""

import importlib.util
import os

import torch

# The library alone, since the package needs dependencies that have no wheel.
spec = importlib.util.spec_from_file_location("_C", os.path.join(os.environ["KNOWNGOOD_ARTIFACTS"], "sam2", "_C.so"))
library = importlib.util.module_from_spec(spec)
spec.loader.exec_module(library)


def areas(mask):
    labels = torch.arange(1, mask.numel() + 1, dtype=torch.float64).view(mask.shape) * mask
    while not torch.equal(spread := torch.nn.functional.max_pool2d(labels, 3, 1, 1) * mask, labels):
        labels = spread
    return (labels.long().flatten().bincount()[labels.long()] * mask).int()


CHECKS = {
    "connected components": {
        "op": lambda mask: library.get_connected_componnets(mask)[1],
        "reference": areas,
        "inputs": lambda shape, _: (torch.rand(shape) < 0.4).to(torch.uint8),
        "shapes": [(1, 1, 2, 2), (3, 1, 66, 130)],
    },
}
