"""Multi-head attention, with relative positions and grouping, and the Transformer block."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.config.schema import Decoder, Encoder
from workbench.errors import WorkbenchError
from workbench.models.layers.basic import Dropout, feed_forward, layer_norm, sinusoids, zero_padding
from workbench.models.layers.layout import Layout


class _Distances(NamedTuple):
    #: 1 × heads × distances × size, from the distance `keys` − 1 down.
    vectors: Tensor
    keys: int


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
        vectors = self._position_vectors(query.shape[1], key.shape[1], x.device)
        out: Tensor = self.output(self._mix(query, key, value, real, vectors, causal))
        return out

    def within(self, x: Tensor, layout: Layout, causal: bool = False) -> Tensor:
        """Each item attends to itself."""
        return self.across(x, layout, x, layout, causal)

    def across(
        self, x: Tensor, layout: Layout, source: Tensor, of_source: Layout, causal: bool = False
    ) -> Tensor:
        """Each item of `x` attends to the same item of `source`."""
        queries = layout.padded(self.query(x), of_source)
        keys, values = (of_source.padded(layer(source)) for layer in (self.key, self.value))
        vectors = self._position_vectors(layout.longest, of_source.longest, x.device)
        parts = [
            # Padding follows an item, so causal attention never reaches it.
            self._mix(query, key, value, None if causal else real, vectors, causal)
            for (query, _), (key, real), (value, _) in zip(queries, keys, values, strict=True)
        ]
        out: Tensor = self.output(layout.joined(parts, of_source))
        return out

    def _mix(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        real: Tensor | None,
        vectors: _Distances | None,
        causal: bool,
    ) -> Tensor:
        rows, length = query.shape[:2]
        if self.group > 1 and real is not None:
            # A group that straddles an item's end must not see what the padding holds.
            query, key, value = (zero_padding(part, real) for part in (query, key, value))
            real = real[:, :: self.group]
        query, key, value = (self._grouped(part) for part in (query, key, value))
        queries, keys = query.shape[1], key.shape[1]

        bias = None
        if vectors is not None:
            placed = query + self.position_bias.repeat(self.group)
            bias = self._position_scores(placed, keys, vectors)
            query = query + self.content_bias.repeat(self.group)
        allowed = None if real is None else real[:, None, None]
        if causal and queries > 1:
            past = key.new_ones(queries, keys, dtype=torch.bool).tril(keys - queries)
            allowed = past if allowed is None else allowed & past
        if allowed is not None:
            # Finite, so that a filler row, which may attend to nothing, gives no NaN.
            bias = torch.where(allowed, key.new_zeros(()) if bias is None else bias, -1e4)
        query, key, value = (self._heads(part.to(key.dtype)) for part in (query, key, value))
        mixed = _attend(query, key, value, bias)
        return mixed.transpose(1, 2).reshape(rows, -1, self.width)[:, :length]

    def _grouped(self, x: Tensor) -> Tensor:
        if self.group == 1:
            return x
        whole_groups = F.pad(x, (0, 0, 0, -x.shape[1] % self.group))
        return whole_groups.reshape(len(x), -1, self.group * self.width)

    def _heads(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, -1, (self.heads, -1)).transpose(1, 2)

    def _position_vectors(self, queries: int, keys: int, device: torch.device) -> _Distances | None:
        """For up to so many frames on each side."""
        if self.position is None:
            return None
        group = self.group
        queries, keys = -(-queries // group), -(-keys // group)
        # Every distance i − j from the largest down; a group holds those of its frames.
        distances = torch.arange(keys - 1, -queries, -1, device=device)[:, None] * group
        distances = distances + group // 2 - torch.arange(group, device=device)
        vectors = self.position(sinusoids(distances, self.width).to(self.position.weight.dtype))
        return _Distances(self._heads(vectors.flatten(1)[None]), keys)

    def _position_scores(self, query: Tensor, keys: int, known: _Distances) -> Tensor:
        queries, query = query.shape[1], self._heads(query)
        vectors = known.vectors[:, :, known.keys - keys : known.keys + queries - 1]
        scores: Tensor = (query * query.shape[-1] ** -0.5) @ vectors.mT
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

    def __init__(self, config: Encoder | Decoder, width: int, heads: int, cross: bool = False):
        super().__init__()
        self.norm, self.attention = layer_norm(width), Attention(width, heads, config.relative)
        if cross:
            self.cross_norm, self.cross = layer_norm(width), Attention(width, heads)
        self.dropout = Dropout(config.dropout)
        self.feed_forward = feed_forward(width, config.ff_ratio, config.dropout, "relu")

    def forward(
        self,
        x: Tensor,
        layout: Layout,
        causal: bool = False,
        source: tuple[Tensor, Layout] | None = None,
    ) -> Tensor:
        """Over whole items."""
        x = x + self.dropout(self.attention.within(self.norm(x), layout, causal))
        if source is not None:
            x = x + self.dropout(self.cross.across(self.cross_norm(x), layout, *source))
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
