"""Speech encoders: subsampling, then convolutional, Conformer or Transformer blocks."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from workbench.config import schema
from workbench.config.schema import staged
from workbench.errors import WorkbenchError
from workbench.models.layers.attention import Attention, TransformerBlock
from workbench.models.layers.basic import (
    ACTIVATIONS,
    Dropout,
    MaskedBatchNorm,
    TimeConv,
    feed_forward,
    layer_norm,
    zero_padding,
)
from workbench.models.layers.layout import Layout, in_rows

#: Called with a block's number, its output and its layout; returns what the next block reads.
Tap = Callable[[int, Tensor, Layout], Tensor]


class Subsampling(nn.Module):
    """A stride-2 convolution along time, or time and frequency, with its norm and activation."""

    def __init__(self, config: schema.Encoder, inputs: int, outputs: int) -> None:
        super().__init__()
        kernel = config.subsampling_kernel
        self.reach = kernel // 2
        self.conv: nn.Module = (
            TimeConv(inputs, outputs, kernel, 2)
            if config.subsampling == "conv1d"
            else nn.Conv2d(inputs, outputs, kernel, 2, (kernel - 1) // 2)
        )
        norms = {"batch": MaskedBatchNorm, "layer": layer_norm, "none": nn.Identity}
        self.norm = norms[config.subsampling_norm](outputs)
        self.act = ACTIVATIONS[config.subsampling_act]()

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = layout.convolve(self._convolve, x, self.reach, 2)
        masked = isinstance(self.norm, MaskedBatchNorm)
        out: Tensor = self.act(self.norm(x, layout.strided(2).real) if masked else self.norm(x))
        return out

    def _convolve(self, x: Tensor) -> Tensor:
        if isinstance(self.conv, TimeConv):
            return self.conv.forward(x)
        out: Tensor = self.conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return out


def _over(conv: TimeConv, x: Tensor, layout: Layout) -> Tensor:
    return layout.convolve(conv, x, conv.kernel_size[0] // 2, conv.stride[0])


class ConvBlock(nn.Module):
    """A residual convolution: the cheapest block, and the quickest to learn from little data."""

    def __init__(self, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.conv, self.norm = TimeConv(width, width, kernel), MaskedBatchNorm(width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        out: Tensor = x + self.dropout(F.silu(self.norm(_over(self.conv, x, layout), layout.real)))
        return out


class ConformerBlock(nn.Module):
    """With a stride or a wider output, it is an Efficient Conformer's downsampling block."""

    def __init__(self, config: schema.Encoder, block: int) -> None:
        super().__init__()
        stage_in, stage_out = (sum(b < block + k for b in config.expand_blocks) for k in (0, 1))
        d, e = (staged(config.width, stage, "width") for stage in (stage_in, stage_out))
        group = staged(
            config.group_size, sum(b < block for b in config.strided_blocks), "group_size"
        )
        self.stride = config.stride_of(block)
        self.first = feed_forward(d, config.ff_ratio, config.dropout, "swish")
        self.attention_norm = layer_norm(d)
        self.attention = Attention(
            d, staged(config.heads, stage_in, "heads"), config.relative, group
        )
        self.gate = nn.Sequential(layer_norm(d), nn.Linear(d, 2 * e), nn.GLU())
        self.depthwise = TimeConv(e, e, staged(config.kernel, stage_out, "kernel"), self.stride, e)
        self.conv_norm, self.pointwise = MaskedBatchNorm(e), nn.Linear(e, e)
        self.shortcut = nn.Identity() if d == e else nn.Linear(d, e)
        self.dropout = Dropout(config.dropout)
        self.second = feed_forward(e, config.ff_ratio, config.dropout, "swish")
        self.norm = layer_norm(e)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = x + self.first(x) / 2
        y = self.attention_norm(x)
        x = x + self.dropout(self.attention.within(y, layout))
        y = self.conv_norm(
            _over(self.depthwise, self.gate(x), layout), layout.strided(self.stride).real
        )
        x = self.shortcut(layout.every(x, self.stride)) + self.dropout(self.pointwise(F.silu(y)))
        out: Tensor = self.norm(x + self.second(x) / 2)
        return out


class Encoder(nn.Module):
    """Features (n × T × input_size) to vectors and their lengths. Output padding is 0.

    With no `input_size`, it reads vectors that already have its width, such as embeddings.
    """

    def __init__(self, config: schema.Encoder, input_size: int | None) -> None:
        super().__init__()
        _validate(config)
        self.config = config
        first = staged(config.width, 0, "width")
        #: The width after each block.
        self.widths = [
            staged(config.width, sum(b <= block for b in config.expand_blocks), "width")
            for block in range(config.blocks)
        ]
        self.width = self.widths[-1] if self.widths else first
        self.subsampling = nn.ModuleList()
        self.project: nn.Module = nn.Identity()
        if input_size is not None:
            channels, bins = (input_size, 1) if config.subsampling == "conv1d" else (1, input_size)
            for filters in config.subsampling_filters:
                self.subsampling.append(Subsampling(config, channels, filters))
                channels, bins = filters, (bins + 1) // 2
            self.project = nn.Linear(channels * bins, first)
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(self._block(block) for block in range(config.blocks))
        self.norm = layer_norm(self.width) if config.arch == "transformer" else nn.Identity()

    def _block(self, block: int) -> nn.Module:
        config = self.config
        if config.arch == "conformer":
            return ConformerBlock(config, block)
        if config.arch == "conv":
            return ConvBlock(self.width, staged(config.kernel, 0, "kernel"), config.dropout)
        return TransformerBlock(config, self.width, staged(config.heads, 0, "heads"))

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoded, layout = self.over(*in_rows(x, lengths))
        return encoded, layout.lengths

    def over(self, x: Tensor, layout: Layout, tap: Tap | None = None) -> tuple[Tensor, Layout]:
        """For finite padding, or none."""
        config = self.config
        if self.subsampling and config.subsampling == "conv2d":
            x = x[..., None]
        for layer in self.subsampling:
            x, layout = layer(x, layout), layout.strided(2)
        x = self.project(x.flatten(2))
        if config.arch != "conv" and not config.relative:
            x = layout.with_positions(x)
        x = self.dropout(x)
        for number, block in enumerate(self.blocks):
            x, layout = block(x, layout), layout.strided(config.stride_of(number))
            if tap:
                x = tap(number, x, layout)
        return zero_padding(self.norm(x), layout.real), layout


def _validate(config: schema.Encoder) -> None:
    kernels = (config.kernel,) if isinstance(config.kernel, int) else config.kernel
    if any(kernel % 2 == 0 for kernel in (*kernels, config.subsampling_kernel)):
        raise WorkbenchError(
            f"encoder kernels must be odd, got {config.kernel} and {config.subsampling_kernel}"
        )
    for key in ("strided_blocks", "expand_blocks"):
        listed = getattr(config, key)
        if listed and config.arch != "conformer":
            raise WorkbenchError(f'model.encoder.{key} needs arch "conformer", not {config.arch!r}')
        if any(block >= config.blocks for block in listed):
            raise WorkbenchError(f"model.encoder.{key} is {listed}, of only {config.blocks} blocks")
