"""The few static shapes that waste least, by dynamic programming over the distinct lengths."""

import functools

import numpy as np

from workbench.arrays import Ints
from workbench.batching.limits import Limits
from workbench.batching.sorting import round_up
from workbench.errors import WorkbenchError

_MOST_LENGTHS = 20_000


def best_shapes(inputs: Ints, targets: Ints, limits: Limits, most: int) -> Ints:
    """At most `most` shapes (n, T, U) by rising T, for the fewest padded input cells.

    An item goes to the first shape that is long enough. Filler rows count as padding, so n is the
    least that needs no more batches than the largest that fits.
    """
    lengths, which, counts = np.unique(inputs, return_inverse=True, return_counts=True)
    if len(lengths) > _MOST_LENGTHS:
        raise WorkbenchError(
            f"max_shapes searches at most {_MOST_LENGTHS:,} distinct lengths, and there are "
            f"{len(lengths):,}; add round_to=(1, 16, 1) or the like"
        )
    widest = np.zeros_like(lengths)
    np.maximum.at(widest, which, targets)
    return _search(np.stack([lengths, widest, counts]).tobytes(), limits, min(most, len(lengths)))


# The answer is the same in every epoch.
@functools.lru_cache(maxsize=16)
def _search(table: bytes, limits: Limits, most: int) -> Ints:
    lengths, widest, counts = np.frombuffer(table, np.int64).reshape(3, -1)
    before = np.cumsum(counts) - counts

    def buckets_ending_at(last: int) -> tuple[Ints, Ints, np.ndarray]:
        """n, U and padded cells of the bucket from each first length to this last one."""
        count = before[last] + counts[last] - before[: last + 1]
        u = np.maximum.accumulate(widest[last::-1])[::-1]
        changes = np.diff(u, prepend=-1) != 0
        t = np.full(changes.sum(), lengths[last])
        room = limits.room(t, u[changes], int(count[0]))[np.cumsum(changes) - 1]
        batches = np.ceil(count / np.maximum(room, 1))
        n = round_up(np.ceil(count / batches).astype(np.int64), limits.multiple)
        return n, u, np.where(room > 0, batches * n * lengths[last], np.inf)

    # cells[k, j] is the least for the first j lengths in at most k buckets.
    cells = np.full((most + 1, len(lengths) + 1), np.inf)
    cells[:, 0] = 0
    first = np.zeros((most, len(lengths)), np.int64)
    for last in range(len(lengths)):
        options = cells[:-1, : last + 1] + buckets_ending_at(last)[2]
        first[:, last] = options.argmin(axis=1)
        cells[1:, last + 1] = options[np.arange(most), first[:, last]]
    if np.isinf(cells[-1, -1]):
        raise WorkbenchError(
            f"no {most} shapes hold every item within the limits; raise max_shapes or the limits"
        )

    shapes: list[tuple[int, int, int]] = []
    last = len(lengths) - 1
    while last >= 0:
        start = first.item(most - 1 - len(shapes), last)
        n, u, _ = buckets_ending_at(last)
        shapes.append((n[start], lengths[last], u[start]))
        last = start - 1
    return np.array(shapes[::-1])
