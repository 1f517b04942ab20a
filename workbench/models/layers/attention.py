"""Multi-head attention, with relative positions and grouping, and the Transformer block."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.config.schema import Decoder, Encoder
from workbench.errors import WorkbenchError
from workbench.models.layers.basic import (
    Dropout,
    causal_mask,
    feed_forward,
    in_eights,
    layer_norm,
    sinusoids,
    zero_padding,
)
from workbench.models.layers.kernels import Kind, kernel_for
from workbench.models.layers.layout import EndToEnd, Layout
from workbench.models.layers.rotation import rotation_by, rotation_of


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
        query, key, value = self.query(x), self.key(source), self.value(source)
        mixed = None
        if isinstance(layout, EndToEnd) and isinstance(of_source, EndToEnd):
            mixed = self._by_kernel(query, layout, key, value, of_source, causal)
        if mixed is None:
            mixed = self._by_groups(query, layout, key, value, of_source, causal)
        out: Tensor = self.output(mixed)
        return out

    def _by_groups(
        self, query: Tensor, own: Layout, key: Tensor, value: Tensor, source: Layout, causal: bool
    ) -> Tensor:
        """A call for each group of items of like length. A padded batch is one group."""
        groups = own.padded(query, source), source.padded(key), source.padded(value)
        vectors = self._position_vectors(own.longest, source.longest, query.device)
        parts = [
            # Padding follows an item, so causal attention never reaches it.
            self._mix(q, k, v, None if causal else real, vectors, causal)
            for (q, _), (k, real), (v, _) in zip(*groups, strict=True)
        ]
        return own.joined(parts, source)

    def _by_kernel(
        self,
        query: Tensor,
        own: EndToEnd,
        key: Tensor,
        value: Tensor,
        source: EndToEnd,
        causal: bool,
    ) -> Tensor | None:
        """One call for all items, if the device has a kernel for that."""
        group, size = self.group, self.group * self.width // self.heads
        added = 0 if self.position is None else self.width + self.width % 2
        kind = Kind(key.dtype, self.heads, self.heads, size + added, size, causal)
        attend = kernel_for(kind, own.strided(group), source.strided(group))
        if attend is None:
            return None
        query, key, value = (
            layout.in_whole_groups(part, group).view(1, -1, self.heads, size)
            for part, layout in ((query, own), (key, source), (value, source))
        )
        if self.position is not None:
            query, key = self._with_places(query, key, own.strided(group), self.position)
        mixed = attend(query, key, value, size**-0.5)
        return own.from_whole_groups(mixed.reshape(1, -1, self.width), group)

    def _with_places(
        self, query: Tensor, key: Tensor, layout: EndToEnd, position: nn.Linear
    ) -> tuple[Tensor, Tensor]:
        """Longer heads whose products hold the scores of distances, since kernels take no bias.

        Such a score is q · W sinusoids(i − j), which is (q W) turned by i, times sinusoids(−j).
        """
        group, weight = self.group, position.weight.to(query.dtype)
        if self.width % 2:
            weight = F.pad(weight, (0, 1))
        if group > 1:  # each frame of a group has its own distance
            offsets = torch.arange(group // 2, group // 2 - group, -1, device=query.device)
            weight = rotation_by(offsets[:, None], self.width, query.dtype).turn(weight)
        # The layer's bias adds the same to all scores of a query, but DDP expects its gradient.
        biases = torch.stack([self.content_bias, self.position_bias.add(position.bias, alpha=0)])
        content, placed = biases.to(query.dtype).repeat(1, group).view(2, self.heads, -1).unbind()
        weight = weight.view(*placed.shape, -1)
        rotation = rotation_of(layout, group, self.width, query.dtype)
        turned = rotation.turn(torch.einsum("bths,hsw->bthw", query + placed, weight))
        waves = rotation.backwards.expand_as(turned)
        return torch.cat([query + content, turned], -1), torch.cat([key, waves], -1)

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
        # torch takes `is_causal` only for a square, and in place of any mask.
        is_causal = causal and queries == keys and bias is None and allowed is None
        if causal and queries > 1 and not is_causal:
            past = causal_mask(queries, keys, key.device)
            allowed = past if allowed is None else allowed & past
        if allowed is not None:
            # Finite, so that a filler row, which may attend to nothing, gives no NaN.
            bias = torch.where(allowed, key.new_zeros(()) if bias is None else bias, -1e4)
        query, key, value = (self._heads(part.to(key.dtype)) for part in (query, key, value))
        mixed = _attend(query, key, value, bias, is_causal)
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


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, causal: bool) -> Tensor:
    size = query.shape[-1]
    if query.is_cuda:
        query, key, value = (in_eights(part) for part in (query, key, value))
    mixed = F.scaled_dot_product_attention(
        query, key, value, attn_mask=bias, is_causal=causal, scale=size**-0.5
    )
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
