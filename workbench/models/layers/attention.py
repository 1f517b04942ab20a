"""Multi-head attention, with relative positions and grouping, and the Transformer block."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.errors import WorkbenchError
from workbench.models.layers.basic import Dropout, feed_forward, layer_norm, sinusoids, zero_padding


class Attention(nn.Module):
    """Grouping by g joins g neighbouring frames into one element, and so divides the cost by g."""

    def __init__(self, width: int, heads: int, relative: bool = False, group: int = 1) -> None:
        super().__init__()
        if group * width % heads:
            raise WorkbenchError(f"a width of {width} cannot be divided among {heads} heads")
        self.heads, self.group, self.width = heads, group, width
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.position = nn.Linear(width, width) if relative else None
        if relative:
            self.content_bias = nn.Parameter(torch.zeros(width))
            self.position_bias = nn.Parameter(torch.zeros(width))

    def keys_and_values(self, x: Tensor) -> Tensor:
        """Batch × 2 × time × width, which a search keeps from step to step."""
        return torch.stack([self.key(x), self.value(x)], 1)

    def forward(
        self, x: Tensor, memory: Tensor, real: Tensor | None, causal: bool = False
    ) -> Tensor:
        """`memory` is from `keys_and_values`, with `real` frames. Causal queries are its last."""
        query, (key, value) = self.query(x), memory.unbind(1)
        if self.group > 1 and real is not None:
            # A group that straddles an item's end must not see what the padding holds.
            query, key, value = (zero_padding(part, real) for part in (query, key, value))
            real = real[:, :: self.group]
        query, key, value = (self._grouped(part) for part in (query, key, value))
        queries, keys = query.shape[1], key.shape[1]

        bias = None
        if self.position is not None:
            bias = self._position_scores(query + self.position_bias.repeat(self.group), keys)
            query = query + self.content_bias.repeat(self.group)
        allowed = None if real is None else real[:, None, None]
        if causal and queries > 1:
            past = torch.ones(queries, keys, dtype=torch.bool, device=x.device).tril(keys - queries)
            allowed = past if allowed is None else allowed & past
        if allowed is not None:
            # Finite, so that a filler row, which may attend to nothing, gives no NaN.
            bias = torch.where(allowed, key.new_zeros(()) if bias is None else bias, -1e4)
        query, key, value = (self._heads(part.to(key.dtype)) for part in (query, key, value))
        mixed = _attend(query, key, value, bias)
        joined = mixed.transpose(1, 2).reshape(len(x), -1, self.width)
        out: Tensor = self.output(joined[:, : x.shape[1]])
        return out

    def _grouped(self, x: Tensor) -> Tensor:
        if self.group == 1:
            return x
        return F.pad(x, (0, 0, 0, -x.shape[1] % self.group)).reshape(
            len(x), -1, self.group * self.width
        )

    def _heads(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, -1, (self.heads, -1)).transpose(1, 2)

    def _position_scores(self, query: Tensor, keys: int) -> Tensor:
        assert self.position is not None
        queries, group, device = query.shape[1], self.group, query.device
        # Every distance i − j from the largest down; a group holds those of its frames.
        distances = torch.arange(keys - 1, -queries, -1, device=device)[:, None] * group
        distances = distances + group // 2 - torch.arange(group, device=device)
        vectors = self.position(sinusoids(distances, self.width).to(self.position.weight.dtype))
        query = self._heads(query)
        scores: Tensor = (query * query.shape[-1] ** -0.5) @ self._heads(
            vectors.flatten(1)[None]
        ).mT
        # Row i needs the columns from queries − 1 − i on: a diagonal band of the flat scores.
        span = scores.shape[-1]
        if queries == 1:
            return scores
        band = scores.flatten(-2)[..., queries - 1 : queries - 1 + queries * (span - 1)]
        return torch.unflatten(band, -1, (queries, span - 1))[..., :keys]


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """A GPU's fused kernels take only heads in multiples of 8. Added zeros change no score."""
    size = query.shape[-1]
    if not (query.is_cuda and size % 8):
        return F.scaled_dot_product_attention(query, key, value, attn_mask=bias)
    query, key, value = (F.pad(part, (0, -size % 8)) for part in (query, key, value))
    mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=size**-0.5)
    return mixed[..., :size]


class TransformerBlock(nn.Module):
    """Pre-norm: self-attention, then attention to an encoder if `cross`, then a ReLU layer."""

    def __init__(
        self,
        width: int,
        heads: int,
        ff_ratio: int,
        dropout: float,
        relative: bool,
        cross: bool = False,
    ) -> None:
        super().__init__()
        self.norm, self.attention = layer_norm(width), Attention(width, heads, relative)
        if cross:
            self.cross_norm, self.cross = layer_norm(width), Attention(width, heads)
        self.dropout = Dropout(dropout)
        self.feed_forward = feed_forward(width, ff_ratio, dropout, "relu")

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        """As an encoder block."""
        y = self.norm(x)
        x = x + self.dropout(self.attention(y, self.attention.keys_and_values(y), real))
        out: Tensor = x + self.feed_forward(x)
        return out

    def decode(
        self, x: Tensor, past: Tensor | None, source: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """As a causal block that goes on from `past`; also returns the longer past."""
        y = self.norm(x)
        seen = self.attention.keys_and_values(y)
        if past is not None:
            seen = torch.cat([past, seen], 2)
        x = x + self.dropout(self.attention(y, seen, None, causal=True))
        if source is not None:
            x = x + self.dropout(self.cross(self.cross_norm(x), *source))
        return x + self.feed_forward(x), seen
