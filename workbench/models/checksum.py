"""The checksum by which a stored run knows weights that it does not hold."""

import zlib
from collections.abc import Iterable

import torch
from torch import Tensor


def checksum_of_tensors(tensors: Iterable[Tensor]) -> int:
    """Of their bytes, in order. They must be on the CPU."""
    checksum = 0
    for tensor in tensors:
        content = tensor.detach().flatten().view(torch.uint8).numpy()
        checksum = zlib.crc32(content.data, checksum)
    return checksum
