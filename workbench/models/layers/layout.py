"""Where the items of a batch lie in a tensor: one in each row, or all end to end.

Layers that work on single frames need not know. Those that look along time ask the layout.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from workbench.arrays import Ints
from workbench.batching.batches import runs
from workbench.loading.collate import Batch
from workbench.loading.packed import PackedBatch, Segments
from workbench.models.layers.basic import real_frames, with_positions, zero_padding

#: Items of like length attend together, padded to the longest. A group ends once that wastes so
#: many pairs of frames, which on a CPU take about as long as another call. A GPU's calls cost more.
_WASTED_PAIRS, _TIMES_ON_A_GPU = 5000, 20
#: A convolution's input is one of so many lengths an octave, since kernels are built for each.
#: That takes a GPU far longer than the work on a little more padding.
_LENGTHS_AN_OCTAVE, _LENGTHS_ON_A_GPU = 32, 8

Convolution = Callable[[Tensor], Tensor]
#: Some items, one in each row; and their real frames, unless they have no padding.
Group = tuple[Tensor, Tensor | None]


class Layout:
    """An item in each row, with padding after it. `EndToEnd` overrides what differs."""

    def __init__(self, lengths: Tensor, width: int) -> None:
        self._lengths = lengths
        #: Batch × time, true where a position is not padding.
        self.real = real_frames(lengths, width)

    @property
    def lengths(self) -> Tensor:
        return self._lengths

    @property
    def positions(self) -> Tensor:
        """Of each frame within its item."""
        return torch.arange(self.longest, device=self.real.device)

    @property
    def longest(self) -> int:
        return self.real.shape[1]

    def with_positions(self, x: Tensor) -> Tensor:
        return with_positions(x, self.positions, self.longest)

    def strided(self, stride: int) -> "Layout":
        """After a layer that turns L frames into ⌈L/stride⌉."""
        if stride == 1:
            return self
        return Layout((self.lengths + stride - 1) // stride, -(-self.longest // stride))

    def every(self, x: Tensor, stride: int) -> Tensor:
        """Each item's frames 0, stride, 2 · stride and so on."""
        return x[:, ::stride]

    def convolve(self, conv: Convolution, x: Tensor, reach: int, stride: int) -> Tensor:
        """Run a centred convolution, which sees zeros for `reach` frames around each item."""
        x = zero_padding(x, self.real)
        if not x.is_cuda:
            return conv(x)
        # Nearly every batch has a new shape. End to end, the rows have one of a few lengths.
        rows, width = x.shape[:2]
        slot = -(-(width + reach) // stride)
        spaced = _lengthened(x, slot * stride).flatten(0, 1)[None]
        y = conv(_lengthened(spaced, _usual_length(rows * slot, x.device) * stride))
        return torch.unflatten(y[0, : rows * slot], 0, (rows, slot))[:, : -(-width // stride)]

    def padded(self, x: Tensor, like: "Layout | None" = None) -> Iterator[Group]:
        """In groups that hold the same items as those of the layout `like`, by default this one."""
        yield x, self.real

    def joined(self, parts: Sequence[Tensor], like: "Layout | None" = None) -> Tensor:
        """The inverse of `padded`."""
        return parts[0]


class EndToEnd(Layout):
    """One row that holds the frames of all items, and nothing else.

    The lengths stay on the host, so nothing here waits for a GPU.
    """

    def __init__(self, counts: Ints, device: torch.device) -> None:
        self.counts, self._starts, self.device = counts, np.cumsum(counts) - counts, device
        self.real = torch.ones(1, int(counts.sum()), dtype=torch.bool, device=device)
        #: What the layers derive from the lengths, so that a batch makes each thing once.
        self.made: dict[Hashable, Any] = {}
        self._strided: dict[int, EndToEnd] = {}

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def _tensors(self, *arrays: Ints) -> tuple[Tensor, ...]:
        """In one copy."""
        return tuple(self._tensor(np.concatenate(arrays)).split([len(one) for one in arrays]))

    @functools.cached_property
    def lengths(self) -> Tensor:
        return self._tensor(self.counts)

    @functools.cached_property
    def bounds(self) -> Tensor:
        """Where each item that has frames begins, and where the last ends."""
        return self._tensor(np.unique(np.append(0, np.cumsum(self.counts))).astype(np.int32))

    @functools.cached_property
    def positions(self) -> Tensor:
        return self._tensor(runs(0 * self.counts, self.counts))

    @property
    def longest(self) -> int:
        return int(self.counts.max(initial=1))

    def strided(self, stride: int) -> "EndToEnd":
        if stride > 1 and stride not in self._strided:
            self._strided[stride] = EndToEnd(-(-self.counts // stride), self.device)
        return self._strided.get(stride, self)

    def taken(self, rows: Tensor, places: Ints) -> Tensor:
        """From a batch's rows, in which the items begin at these places of the flattened tensor."""
        return rows.flatten(0, 1).index_select(0, self._tensor(runs(places, self.counts)))[None]

    def every(self, x: Tensor, stride: int) -> Tensor:
        if stride == 1:
            return x
        kept = self.strided(stride).counts
        places = np.repeat(self._starts, kept) + stride * runs(0 * kept, kept)
        return _picked(x, self._tensor(places))

    def in_whole_groups(self, x: Tensor, size: int) -> Tensor:
        """With zeros after each item, up to a multiple of so many frames."""
        frames = size * self.strided(size).real.shape[1]
        return x if size == 1 else _spread(x, self._in_groups(size), frames)

    def from_whole_groups(self, x: Tensor, size: int) -> Tensor:
        return x if size == 1 else _picked(x, self._in_groups(size))

    def _in_groups(self, size: int) -> Tensor:
        key = "whole groups", size
        if key not in self.made:
            self.made[key] = self._tensor(runs(size * self.strided(size)._starts, self.counts))
        places: Tensor = self.made[key]
        return places

    def convolve(self, conv: Convolution, x: Tensor, reach: int, stride: int) -> Tensor:
        key = "convolution", reach, stride
        if key not in self.made:
            slots = -(-(self.counts + reach) // stride)
            starts, total = np.cumsum(slots) - slots, int(slots.sum())
            before = runs(starts * stride, self.counts)
            after = runs(starts, self.strided(stride).counts)
            self.made[key] = (
                *self._tensors(before, after),
                _usual_length(total, self.device) * stride,
            )
        into, out_of, frames = self.made[key]
        return _picked(conv(_spread(x, into, frames)), out_of)

    @functools.cached_property
    def groups(self) -> list[Ints]:
        """The items' numbers, from the longest to the shortest."""
        order = np.argsort(-self.counts, stable=True)
        most = _WASTED_PAIRS * (1 if self.device.type == "cpu" else _TIMES_ON_A_GPU)
        cuts, top, wasted = [], 0, 0
        for at, pairs in enumerate((self.counts[order] ** 2).tolist()):
            wasted += top - pairs
            if not at or wasted > most:
                cuts.append(at)
                top, wasted = pairs, 0
        return np.split(order, cuts[1:])

    def _grouping(self, like: Layout | None) -> tuple[list[Ints], tuple[Tensor, ...]]:
        """The groups; the frame in each padded place, the place of each frame, and the masks."""
        groups = (like if isinstance(like, EndToEnd) else self).groups
        key = "grouping", None if like is self else like
        if key not in self.made:
            sources, places, masks, first = [], np.empty_like(self.counts), [], 0
            for own in groups:
                steps = np.arange(max(1, self.counts[own].max()))
                masks.append(steps < self.counts[own, None])
                # Padding repeats its item's first frame, so that it holds nothing of another.
                sources.append((self._starts[own, None] + steps * masks[-1]).ravel())
                places[own] = first + len(steps) * np.arange(len(own))
                first += masks[-1].size
            every = np.concatenate(sources).clip(max=max(0, self.real.shape[1] - 1))
            flat = self._tensor(np.concatenate(masks, axis=None)).split([one.size for one in masks])
            shaped = (part.view(one.shape) for part, one in zip(flat, masks, strict=True))
            self.made[key] = *self._tensors(every, runs(places, self.counts)), *shaped
        return groups, self.made[key]

    def padded(self, x: Tensor, like: Layout | None = None) -> Iterator[Group]:
        groups, (sources, _, *masks) = self._grouping(like)
        frames = x.squeeze(0) if x.shape[1] else x.new_zeros(1, *x.shape[2:])
        parts = frames.index_select(0, sources).split([real.numel() for real in masks])
        for own, part, real in zip(groups, parts, masks, strict=True):
            full = self.counts[own].min() == real.shape[1]
            yield torch.unflatten(part, 0, real.shape), None if full else real

    def joined(self, parts: Sequence[Tensor], like: Layout | None = None) -> Tensor:
        _, (_, places, *_) = self._grouping(like)
        return torch.cat([part.flatten(0, 1) for part in parts]).index_select(0, places)[None]


def _picked(row: Tensor, places: Tensor) -> Tensor:
    # Not `row[0]`, whose gradient would be a copy.
    return row.squeeze(0).index_select(0, places)[None]


def _spread(row: Tensor, places: Tensor, frames: int) -> Tensor:
    # Not `index_copy_`, which would keep the frames for the backward pass.
    return row.new_zeros(frames, *row.shape[2:]).index_put_((places,), row.squeeze(0))[None]


def _usual_length(length: int, device: torch.device) -> int:
    an_octave = _LENGTHS_AN_OCTAVE if device.type == "cpu" else _LENGTHS_ON_A_GPU
    step = max(1, 2 ** length.bit_length() // 2 // an_octave)
    return -(-length // step) * step


def _lengthened(x: Tensor, length: int) -> Tensor:
    """With zeros after each row's frames."""
    return F.pad(x, (0, 0) * (x.ndim - 2) + (0, length - x.shape[1]))


def in_rows(x: Tensor, lengths: Tensor) -> tuple[Tensor, Layout]:
    """A padded tensor with 0 for whatever its padding held, even NaN; and its layout."""
    if not x.shape[1]:
        x = x.new_zeros(len(x), 1, *x.shape[2:])
    layout = Layout(lengths, x.shape[1])
    return x.masked_fill(~layout.real.view(*x.shape[:2], *[1] * (x.ndim - 2)), 0), layout


def end_to_end(rows: Tensor, segments: Segments) -> tuple[Tensor, EndToEnd]:
    """The items of packed rows, without gaps and padding; and their layout."""
    layout = EndToEnd(segments.lengths, rows.device)
    return layout.taken(rows, segments.starts), layout


def inputs_of(batch: Batch) -> tuple[Tensor, Layout]:
    if isinstance(batch, PackedBatch):
        return end_to_end(batch.inputs, batch.segments)
    return in_rows(batch.inputs, batch.input_lengths)
