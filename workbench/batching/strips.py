"""How `Balanced` mixes items: strips of like input length, each ordered by noisy target length.

A batch draws from one strip, so a strip's width sets the input padding and its depth in batches
sets how fresh they are. Strip edges move every epoch. Nothing here is fitted to a corpus: widths
follow from the density of the lengths at hand.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.sorting import CHUNK, EpochRng, sort_keys

#: At randomness 1, strips are so wide that padding adds about this share to the inputs.
_MOST_PADDING = 0.15
#: At target weight 1 a strip is sorted into about this many layers of target length.
_MOST_LAYERS = 16
#: A strip ends early where its inputs fall below this share of its longest.
_ALIKE = 0.75
#: It does so only to save a batch, and this share of the epoch's batches at randomness 0 and 1.
_MOST_WASTE = (0.01, 0.08)


def layers_of(target_weight: float) -> float:
    return float(_MOST_LAYERS**target_weight)


def cut_strips(
    lengths: Ints, counts: Ints, room: Ints, randomness: float, layers: float, rng: EpochRng
) -> tuple[Ints, Ints]:
    """Each strip's item count, and the index in `lengths` of its longest item.

    `lengths` are the distinct ones, falling; counts[k] items have lengths[k], and a batch headed by
    one has room[k]. All strips but the last hold whole batches. With no randomness and one layer,
    each strip is as thin as can be, which is the greedy packing: it has the fewest batches.
    """
    ends = np.cumsum(counts)
    mixing = randomness > 0 or layers > 1
    wanted = _wanted_ends(lengths, counts, room, randomness, layers, rng) if mixing else []
    ends_of, room_of, counts_of = ends.tolist(), room.tolist(), counts.tolist()
    # Where lengths are sparse or have gaps, a strip would give short items the room of long ones.
    alike_until = ends[np.searchsorted(-lengths, -_ALIKE * lengths, side="right") - 1].tolist()
    needed = np.cumsum(counts / room)
    most_waste = max(1.0, float(np.interp(randomness, (0, 1), _MOST_WASTE) * needed[-1]))
    total, start, head, next_wanted = ends_of[-1], 0, 0, 0
    sizes, heads = [], []
    if randomness > 0 and room_of[0] < total:
        # A short first batch shifts every later edge, even where strips are one batch deep.
        start = 1 + int(rng.phase * room_of[0])
        sizes, heads = [start], [0]
    while start < total:
        while ends_of[head] <= start:
            head += 1
        n = room_of[head]
        last = head
        if mixing:
            while ends_of[wanted[next_wanted]] <= start + n // 2 and next_wanted + 1 < len(wanted):
                next_wanted += 1
            last = wanted[next_wanted]
        depth = (ends_of[last] - start) / n
        # A few longer items left to the next strip would pad all its batches: take them along.
        batches = math.ceil(depth) if counts_of[last] >= n else round(depth)
        size = min(total - start, max(1, batches) * n)
        alike = alike_until[head]
        spent = (start + size - alike) / n
        if spent > most_waste:
            before, after = np.interp((alike, start + size), ends, needed)
            if spent - (after - before) > most_waste:
                size = math.ceil((alike - start) / n) * n
        sizes.append(size)
        heads.append(head)
        start += size
    return np.array(sizes), np.array(heads)


def _wanted_ends(
    lengths: Ints, counts: Ints, room: Ints, randomness: float, layers: float, rng: EpochRng
) -> list[int]:
    """The index of the last length of each strip."""
    # No strip is thinner than one batch or one length.
    finest = np.minimum(1.0, counts / room)
    most = float(finest.sum())

    # Padding grows with a strip's span and repeats with room / items, so for a given sum of one,
    # the other is least with strips at each length in proportion to sqrt(gap · count / room).
    gaps = -np.diff(lengths, append=lengths[-1] - 1)
    ideal = np.sqrt(gaps * counts / room)
    # An item is padded by half its strip's span, which is gap / (scale · ideal).
    total = max(1, int(lengths @ counts))
    coarsest = (counts * gaps / ideal).sum() / 2 / (_MOST_PADDING * total)
    fewest = min(most, max(1.0, float(np.minimum(finest, coarsest * ideal).sum())))
    layered = float(np.minimum(1.0, counts / (room * layers)).sum())
    strips = most / ((most / fewest) ** randomness + most / layered - 1)

    low, high = 0.0, float((finest / ideal).max())
    for _ in range(30):
        scale = (low + high) / 2
        share = np.minimum(finest, scale * ideal)
        low, high = (scale, high) if share.sum() < strips else (low, scale)
    strip = np.floor(np.cumsum(share) - share / 2 + (rng.phase if randomness > 0 else 0))
    return [*np.flatnonzero(np.diff(strip)).tolist(), len(lengths) - 1]


def mix_strips(
    sizes: Ints,
    columns: Sequence[NDArray[Any]],
    targets: NDArray[Any],
    layers: float,
    rng: EpochRng,
) -> None:
    """Sort each strip by target length plus noise, in place, and `columns` along with it."""
    depth_bits = min(20, 63 - len(targets).bit_length() - len(sizes).bit_length())
    noise = rng.shorts(len(targets))
    edges = np.concatenate([[0], np.cumsum(sizes)])
    groups = np.flatnonzero(np.diff(edges[:-1] // CHUNK, prepend=-1)).tolist()
    for first, stop in itertools.pairwise([*groups, len(sizes)]):
        part = slice(edges[first], edges[stop])
        within = _order(sizes[first:stop], first, targets[part], noise[part], layers, depth_bits)
        for column in (*columns, targets):
            column[part] = column[part].take(within)


def _order(
    sizes: Ints,
    first: int,
    targets: NDArray[Any],
    noise: NDArray[np.uint16],
    layers: float,
    depth_bits: int,
) -> Ints:
    """The new order of consecutive strips, which are numbered from `first`."""
    if layers == 1:
        depth: NDArray[Any] = noise >> max(0, 16 - depth_bits)
    else:
        starts = np.cumsum(sizes) - sizes
        value = targets.astype(np.float32)
        low, high = np.minimum.reduceat(value, starts), np.maximum.reduceat(value, starts)
        # Four mean deviations span the bulk of a strip, whatever its outliers.
        mean = np.add.reduceat(targets, starts, dtype=np.int64) / sizes
        spare = np.abs(value - np.repeat(mean.astype(np.float32), sizes))
        spread = 4 * np.add.reduceat(spare, starts, dtype=np.float64) / sizes
        width = np.maximum(spread / (layers - 1), 0.5)
        value -= np.repeat(low, sizes)
        value += np.multiply(noise, np.repeat((width / 2**16).astype(np.float32), sizes), out=spare)
        # Every other strip runs backwards, so a batch that spans two joins like with like.
        scale = 0.49 * 2**depth_bits / (high - low + width)
        scale[first % 2 :: 2] *= -1
        value *= np.repeat(scale.astype(np.float32), sizes)
        depth = value.astype(np.int32)
    middle = 2 ** (depth_bits - 1) if layers > 1 else 0  # a backward strip's depths are negative
    keys = np.repeat((np.arange(len(sizes)) << depth_bits) + middle, sizes)
    keys += depth
    return sort_keys(keys)[0]
