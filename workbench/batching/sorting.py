"""Shuffling, sorting and cutting at the speed of one `ndarray.sort`.

Randomness comes from PCG64's raw output, which NumPy keeps the same in every version; its
`Generator` methods carry no such promise, and a stored loader state must find the same plan again.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints

Fits = Callable[[Ints, Ints, Ints], NDArray[np.bool_]]

#: Items to work on at a time: their temporaries stay in the cache, so time grows linearly.
CHUNK = 2**15
_GOLDEN = 0.6180339887498949


class EpochRng:
    """A stream of random numbers that depends on the seed and the epoch alone."""

    def __init__(self, seed: int, epoch: int, stream: int = 0) -> None:
        self._seed, self._epoch, self._stream = seed, epoch, stream

    @functools.cached_property
    def _bits(self) -> np.random.PCG64:
        key = np.random.SeedSequence([self._seed, self._epoch], spawn_key=[self._stream])
        return np.random.PCG64(key)

    @functools.cached_property
    def phase(self) -> float:
        """From 0 to 1. Golden-ratio steps keep it far from where it was in all recent epochs."""
        return (int(np.random.PCG64(self._seed).random_raw()) / 2**64 + self._epoch * _GOLDEN) % 1

    def bits(self, count: int, width: int) -> Ints:
        """`count` integers of `width` random bits, for a width from 1 to 63."""
        raw = self._bits.random_raw(count)
        raw >>= np.uint64(64 - width)
        return raw.view(np.int64)

    def shorts(self, count: int) -> NDArray[np.uint16]:
        """`count` integers of 16 random bits, at a quarter of the cost."""
        return self._bits.random_raw(-(-count // 4)).astype("<u8", copy=False).view("<u2")[:count]

    def permutation(self, count: int) -> Ints:
        return sort_keys(self.bits(count, 63 - count.bit_length()))[0]


def sort_keys(keys: Ints) -> tuple[Ints, Ints]:
    """A stable argsort, and the sorted keys. `keys` is used up.

    Keys must leave room for an index in their 63 bits. Sorting the two packed together is several
    times faster than `np.argsort`.
    """
    width = len(keys).bit_length()
    keys <<= width
    order = np.arange(len(keys))
    keys |= order
    keys.sort()
    np.bitwise_and(keys, (1 << width) - 1, out=order)
    keys >>= width
    return order, keys


def longest_first(lengths: Ints) -> tuple[Ints, Ints]:
    """Indices by falling length, ties in their order; and those lengths."""
    top = int(lengths.max(initial=0))
    order, keys = sort_keys(top - lengths)
    return order, np.subtract(top, keys, out=keys)


def sort_pairs(
    inputs: Ints, targets: Ints, rng: EpochRng
) -> tuple[Ints, NDArray[Any], NDArray[Any]]:
    """Indices by falling input, ties at random; and both columns in that order, in narrow types.

    A key holds the input, random bits, the index and, in the bits left over, the target: looking
    targets up afterwards would miss the cache for every item.
    """
    count, top, widest = len(inputs), int(inputs.max()), int(targets.max())
    index_bits = count.bit_length()
    free = 63 - index_bits - top.bit_length()
    random_bits = min(16, free)
    target_bits = min(free - random_bits, widest.bit_length())
    too_wide = (1 << target_bits) - 1
    chunks = [slice(start, start + CHUNK) for start in range(0, count, CHUNK)]

    keys = np.empty(count, np.int64)
    for chunk in chunks:
        part = np.subtract(top, inputs[chunk], out=keys[chunk])
        part <<= random_bits
        part |= rng.shorts(len(part)) >> (16 - random_bits)
        part <<= index_bits
        part |= np.arange(chunk.start, chunk.start + len(part))
        part <<= target_bits
        part |= np.minimum(targets[chunk], too_wide)
    keys.sort()

    t, u = (np.empty(count, np.uint16 if most < 2**16 else np.int64) for most in (top, widest))
    for chunk in chunks:
        part = keys[chunk]
        u[chunk] = part & too_wide
        part >>= target_bits
        t[chunk] = top - (part >> (index_bits + random_bits))
        part &= (1 << index_bits) - 1
        if widest > too_wide:
            cut = np.flatnonzero(u[chunk] == too_wide)
            u[chunk][cut] = targets[part[cut]]
    return keys, t, u


def greedy(inputs: NDArray[Any], targets: NDArray[Any], fits: Fits, multiple: int = 1) -> Ints:
    """Batch sizes for items in this order: each batch takes items for as long as they fit.

    `fits(n, T, U)` gets arrays of candidates. Sizes are rounded down to `multiple` where they can
    be, and a batch takes its first item whether that fits or not.
    """
    total, start, window = len(inputs), 0, 32
    counts = np.arange(1, total + 1)
    sizes = []
    while start < total:
        stop = min(total, start + window)
        ok = fits(
            counts[: stop - start],
            np.maximum.accumulate(inputs[start:stop], dtype=np.int64),
            np.maximum.accumulate(targets[start:stop], dtype=np.int64),
        )
        size = int(ok.argmin())
        if not ok[size]:
            size = max(1, size - size % multiple if size >= multiple else size)
        elif stop == total:
            size = stop - start
        else:
            window *= 2
            continue
        sizes.append(size)
        start += size
        window = 2 * size + 8
    return np.array(sizes, np.int64)


def greedy_by_room(room: Ints, multiple: int = 1) -> Ints:
    """As `greedy`, and several times faster, where item i allows batches of up to room[i] items."""
    total, start = len(room), 0
    before = np.arange(min(total, int(room.max(initial=0))) + 1)
    sizes = []
    while start < total:
        # An item either bounds the batch by its own room, or is the first that stays out.
        following = room[start : start + room.item(start) + 1]
        bounds = np.maximum(following, before[: len(following)])
        size = bounds.item(bounds.argmin())
        if size >= total - start:
            size = total - start
        else:
            size = max(1, size - size % multiple if size >= multiple else size)
        sizes.append(size)
        start += size
    return np.array(sizes, np.int64)


def split_runs(lengths: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Cut run k, of lengths[k] items, into batches of sizes[k]: each batch's size, and its run."""
    counts = -(-lengths // sizes)
    run = np.repeat(np.arange(len(lengths)), counts)
    batch_sizes = sizes[run]
    used = counts > 0
    batch_sizes[np.cumsum(counts)[used] - 1] = (lengths - (counts - 1) * sizes)[used]
    return batch_sizes, run


def round_up(values: Any, multiple: int) -> Any:
    return values if multiple == 1 else -(-values // multiple) * multiple
