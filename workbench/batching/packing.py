"""Shuffling, sorting and cutting at the speed of one `ndarray.sort`.

Randomness comes from PCG64's raw output, which NumPy keeps the same in every version; its
`Generator` methods carry no such promise, and a stored loader state must find the same plan again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.corpus.columns import Ints

Fits = Callable[[Ints, Ints, Ints], NDArray[np.bool_]]

_GOLDEN = 0.6180339887498949


class Dice:
    """A stream of random numbers that depends on the seed and the epoch alone."""

    def __init__(self, seed: int, epoch: int, stream: int = 0) -> None:
        self._bits = np.random.PCG64(np.random.SeedSequence([seed, epoch], spawn_key=[stream]))
        #: From 0 to 1. It moves by the golden ratio each epoch, which keeps it as far as can be
        #: from where it was in all recent ones.
        self.phase = (int(np.random.PCG64(seed).random_raw()) / 2**64 + epoch * _GOLDEN) % 1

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


def longest_first(lengths: Ints, dice: Dice | None = None) -> tuple[Ints, Ints]:
    """Indices by falling length, and those lengths. Ties keep their order unless there are dice."""
    top = int(lengths.max(initial=0))
    keys = top - lengths
    spare = min(16, 63 - len(keys).bit_length() - top.bit_length()) if dice else 0
    if dice:
        keys <<= spare
        keys |= dice.shorts(len(keys)) >> (16 - spare)
    order, keys = sort_keys(keys)
    keys >>= spare
    return order, np.subtract(top, keys, out=keys)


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
