"""How `Balanced` mixes items: strips of like input length, each ordered by noisy target length.

A batch draws from one strip, so a strip's width sets the input padding and its depth in batches
sets how fresh they are. Strip edges move every epoch. Nothing here is fitted to a corpus: widths
follow from the density of the lengths at hand.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.batching.packing import Dice, sort_keys
from workbench.corpus.columns import Ints

#: At randomness 1, strips are so wide that padding adds about this share to the inputs.
_MOST_PADDING = 0.15
#: At target weight 1 a strip is sorted into about this many layers of target length.
_MOST_LAYERS = 16


def layers_of(target_weight: float) -> float:
    return float(_MOST_LAYERS**target_weight)


def cut_strips(
    lengths: Ints, counts: Ints, room: Ints, randomness: float, layers: float, dice: Dice
) -> tuple[Ints, Ints]:
    """Each strip's item count, and the index in `lengths` of its longest item.

    `lengths` are the distinct ones, falling; counts[k] items have lengths[k], and a batch headed by
    one has room[k]. All strips but the last hold whole batches. With no randomness and one layer,
    each strip is as thin as can be, which is the greedy packing: it has the fewest batches.
    """
    ends = np.cumsum(counts)
    mixing = randomness > 0 or layers > 1
    wanted = _wanted_ends(lengths, counts, room, randomness, layers, dice) if mixing else []
    ends_of, room_of, counts_of = ends.tolist(), room.tolist(), counts.tolist()
    total, start, head, next_wanted = ends_of[-1], 0, 0, 0
    sizes, heads = [], []
    if randomness > 0 and room_of[0] < total:
        # A short first batch shifts every later edge, even where strips are one batch deep.
        start = 1 + int(dice.phase * room_of[0])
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
        sizes.append(size)
        heads.append(head)
        start += size
    return np.array(sizes), np.array(heads)


def _wanted_ends(
    lengths: Ints, counts: Ints, room: Ints, randomness: float, layers: float, dice: Dice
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
    coarsest = (counts * gaps / ideal).sum() / 2 / (_MOST_PADDING * max(1, lengths @ counts))
    fewest = min(most, max(1.0, float(np.minimum(finest, coarsest * ideal).sum())))
    layered = float(np.minimum(1.0, counts / (room * layers)).sum())
    strips = most / ((most / fewest) ** randomness + most / layered - 1)

    low, high = 0.0, float((finest / ideal).max())
    for _ in range(30):
        scale = (low + high) / 2
        share = np.minimum(finest, scale * ideal)
        low, high = (scale, high) if share.sum() < strips else (low, scale)
    strip = np.floor(np.cumsum(share) - share / 2 + (dice.phase if randomness > 0 else 0))
    return [*np.flatnonzero(np.diff(strip)).tolist(), len(lengths) - 1]


def order_within(sizes: Ints, targets: NDArray[Any], layers: float, dice: Dice) -> Ints:
    """Positions that keep each strip together, and sort it by target length plus noise."""
    count = len(targets)
    depth_bits = min(20, 63 - count.bit_length() - len(sizes).bit_length())
    noise = dice.shorts(count)
    if layers == 1:
        depth = noise >> max(0, 16 - depth_bits)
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
        scale[::2] *= -1
        value *= np.repeat(scale.astype(np.float32), sizes)
        depth = value.astype(np.int32)
        del value, spare
    keys = np.repeat(
        (np.arange(len(sizes)) << depth_bits) + (layers > 1) * 2 ** (depth_bits - 1), sizes
    )
    keys += depth
    return sort_keys(keys)[0]
