"""Dealing sorted batches so that every update samples all lengths, and ranks finish together."""

import numpy as np

from workbench.arrays import Ints, Reals
from workbench.batching.sorting import EpochRng

_SWAP_ROUNDS = 8


def mixed_order(widths: Reals, costs: Reals, world: int, steps: int, rng: EpochRng) -> Ints:
    """An order of the batches in which each `steps` steps of `world` ranks are a fair sample.

    The batches are cut into as many strata of width as an update has batches, and each update
    takes a random one from every stratum. An epoch's last update may be shorter.
    """
    by_width, size = np.argsort(widths, stable=True), world * steps
    spare = len(widths) % size
    evenly = ((np.arange(spare) + rng.phase) * len(widths) / max(1, spare)).astype(np.int64)
    strata, last = np.delete(by_width, evenly).reshape(size, -1), by_width[evenly]
    shuffled = np.argsort(rng.bits(strata.size, 62).reshape(strata.shape), axis=1)
    whole = spare - spare % world
    parts = np.take_along_axis(strata, shuffled, axis=1).T, last[None, :whole]
    return np.concatenate([*(_shared(part, costs, world) for part in parts), last[whole:]])


def _shared(updates: Ints, costs: Reals, world: int) -> Ints:
    """Each row of batches, step after step, such that the ranks' sums of cost are even."""
    if not updates.size:
        return updates.ravel()
    falling = np.argsort(-costs[updates], axis=1, stable=True)
    grid = np.take_along_axis(updates, falling, axis=1).reshape(len(updates), -1, world)
    steps, each = grid.shape[1], np.arange(len(grid))[:, None]
    for step in range(1, steps):  # a step's costliest batch goes to the rank with the least so far
        ranks = np.argsort(costs[grid[:, :step]].sum(axis=1), axis=1, stable=True)
        grid[each, step, ranks] = grid[:, step].copy()
    # Busy ranks pair up with idle ones, and each pair makes the swap that evens it out best.
    half = world // 2
    for turn in range(_SWAP_ROUNDS if steps > 1 and half else 0):
        loads = costs[grid].sum(axis=1)
        ranks = np.argsort(loads, axis=1, stable=True)
        low, high = np.roll(ranks[:, :half], turn, axis=1), ranks[:, : -half - 1 : -1]
        gap = loads[each, high] - loads[each, low]
        moved = costs[grid[each, :, high]][..., None] - costs[grid[each, :, low]][..., None, :]
        after = np.abs(gap[..., None] - 2 * moved.reshape(*gap.shape, -1))
        update, pair = np.nonzero(after.min(axis=2) < gap)
        gives, takes = np.divmod(after[update, pair].argmin(axis=1), steps)
        one, other = (update, gives, high[update, pair]), (update, takes, low[update, pair])
        grid[one], grid[other] = grid[other], grid[one]
    return grid.ravel()
