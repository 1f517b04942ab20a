"""Layers that never let padding reach a real frame. Tensors are batch × time × channels."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "swish": nn.SiLU,
    "tanh": nn.Tanh,
    "none": nn.Identity,
}


def real_frames(lengths: Tensor, width: int) -> Tensor:
    """Batch × time, true where a position is not padding."""
    return torch.arange(width, device=lengths.device) < lengths[:, None]


def zero_padding(x: Tensor, real: Tensor) -> Tensor:
    """For finite padding only. An encoder clears whatever else its input holds."""
    return x * real.view(*real.shape, *[1] * (x.ndim - 2)).to(x.dtype)


def shortened(lengths: Tensor, stride: int) -> Tensor:
    return (lengths + stride - 1) // stride


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """Sines and cosines, interleaved, with base 10,000."""
    rates = 10_000 ** (-torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[..., None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)[..., :width]


def with_positions(x: Tensor, positions: Tensor, end: int) -> Tensor:
    """All `positions` are below `end`."""
    if len(positions) <= end:
        return x + sinusoids(positions, x.shape[2])
    return x + sinusoids(torch.arange(end, device=x.device), x.shape[2])[positions]


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


class Dropout(nn.Module):
    """Dropout that draws 16 bits an element on a CPU, where torch's costs as much as the layers."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "cpu" or not (self.training and 0 < self.share < 1):
            return F.dropout(x, self.share, self.training)
        bits = torch.randint(-(2**63), 2**63 - 1, (-(-x.numel() // 4),)).view(torch.int16)
        kept = bits[: x.numel()].view(x.shape) >= round(self.share * 2**16) - 2**15
        return x * kept.to(x.dtype).div_(1 - self.share)


class TimeConv(nn.Conv1d):
    """A convolution along time that turns L frames into ⌈L/stride⌉."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1):
        super().__init__(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups)

    def forward(self, x: Tensor) -> Tensor:
        (kernel,), (stride,) = self.kernel_size, self.stride
        if x.device.type == "cpu" and self.groups == 1:
            # A CPU builds a convolution anew for each shape, which costs more than running it.
            wide = F.pad(x, (0, 0, kernel // 2, kernel // 2))
            windows = torch.cat([wide[:, k : k + x.shape[1] : stride] for k in range(kernel)], -1)
            return F.linear(windows, self.weight.transpose(1, 2).flatten(1), self.bias)
        # As a channels-last image of height 1, it needs no copy to another layout.
        image, weight = x[:, None].permute(0, 3, 1, 2), self.weight[:, :, None]
        y = F.conv2d(image, weight, self.bias, (1, stride), (0, kernel // 2), 1, self.groups)
        return y.permute(0, 2, 3, 1)[:, 0]


def feed_forward(width: int, ratio: int, dropout: float, act: str) -> nn.Sequential:
    return nn.Sequential(
        layer_norm(width),
        nn.Linear(width, ratio * width),
        ACTIVATIONS[act](),
        Dropout(dropout),
        nn.Linear(ratio * width, width),
        Dropout(dropout),
    )
