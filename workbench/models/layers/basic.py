"""Layers that never let padding reach a real frame. Tensors are batch × time × channels."""

from collections.abc import Callable
from typing import Any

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


def causal_mask(queries: int, keys: int, device: torch.device, window: int = 0) -> Tensor:
    """True where a query may look. The queries are the last keys, and see `window` or all."""
    past = torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries)
    return past.triu(keys - queries - window + 1) if window else past


def in_eights(heads: Tensor) -> Tensor:
    """A GPU's fused kernels take only heads in multiples of 8. Added zeros change no score."""
    lacking = -heads.shape[-1] % 8
    return F.pad(heads, (0, lacking)) if lacking else heads


def angles_at(positions: Tensor, width: int) -> Tensor:
    """One for each sine and cosine of `sinusoids`, with base 10,000."""
    rates: Tensor = 10_000 ** (-torch.arange(0, width, 2, device=positions.device) / width)
    return positions[..., None] * rates


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """Sines and cosines, interleaved."""
    angles = angles_at(positions, width)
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


class MaskedBatchNorm(nn.Module):
    """Batch normalisation of the last axis, with statistics from real frames only."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        norm, frames = self.norm, x.reshape(-1, x.shape[-1])
        assert norm.running_mean is not None and norm.running_var is not None
        assert norm.num_batches_tracked is not None
        if not self.training:
            statistics = norm.running_mean, norm.running_var
            return _scaled(frames, norm.weight, norm.bias, *statistics, norm.eps).view(x.shape)
        # A mask, since picking out the real frames would make shapes vary and wait for a GPU.
        mask = real.view(*real.shape, *[1] * (x.ndim - 2)).expand(*x.shape[:-1], 1).reshape(-1, 1)
        kind, stored = torch.promote_types(x.dtype, torch.float32), norm.running_mean.dtype
        with torch.no_grad():
            mask, count = mask.to(x.dtype), mask.sum(dtype=kind).clamp(min=1)
            mean, variance = _statistics(frames * mask, count)
            unbiased = variance * (count / (count - 1).clamp(min=1))
            norm.num_batches_tracked += 1
            rate = norm.momentum or 1 / int(norm.num_batches_tracked)
            norm.running_mean.lerp_(mean.to(stored), rate)
            norm.running_var.lerp_(unbiased.to(stored), rate)
        affine = norm.weight.to(kind), norm.bias.to(kind)
        given = frames, *affine, mean, variance, mask, count, norm.eps
        y: Tensor = _Normalize.apply(*given)  # type: ignore[no-untyped-call]
        return y.view(x.shape)


def _statistics(frames: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of `count` real rows, where the other rows are 0."""
    if torch.compiler.is_compiling():  # which fuses the conversion, and cannot trace the kernel
        variance, mean = torch.var_mean(frames.to(count.dtype), 0, correction=0)
    else:  # given running statistics, the kernel sums half precision in theirs, without a copy
        unused = count.new_zeros(2, frames.shape[1])
        mean, variance = torch.batch_norm_update_stats(frames, unused[0], unused[1], 0)
    share = count / len(frames)
    squares, mean = torch.addcmul(variance, mean, mean) / share, mean / share
    return mean, torch.addcmul(squares, mean, mean, value=-1).clamp(min=0)


def _scaled(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float
) -> Tensor:
    return torch.native_batch_norm(x, weight, bias, mean, variance, False, 0.0, eps)[0]


class _Normalize(torch.autograd.Function):
    """Its gradient allows for the statistics, and it keeps nothing of the input's size but that."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Tensor:
        mean, variance, mask, count, ctx.eps = rest
        ctx.save_for_backward(x, weight, mean, variance, mask, count)
        return _scaled(x, weight, bias, mean, variance, ctx.eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, variance, mask, count = ctx.saved_tensors
        inverse = (variance + ctx.eps).rsqrt()
        direct, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward(
            gradient, x, weight, mean, variance, mean, inverse, False, ctx.eps, [True] * 3
        )
        share = weight * inverse / count
        through = _scaled(x, share * of_weight, share * of_bias, mean, variance, ctx.eps)
        return direct.addcmul_(through, mask, value=-1), of_weight, of_bias, *[None] * 5
