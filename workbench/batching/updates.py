"""Dealing sorted batches so that every update samples all lengths, and ranks finish together."""

import numpy as np

from workbench.arrays import Ints, Reals
from workbench.batching.sorting import EpochRng

_SWAP_ROUNDS = 8


def mixed_order(widths: Reals, costs: Reals, world: int, steps: int, rng: EpochRng) -> Ints:
    """An order of the batches in which each `steps` steps of `world` ranks are a fair sample.

    An update cuts the batches into as many strata of width as it has places, and takes a random
    one from each. An epoch's last update may be shorter.
    """
    count, size = len(widths), world * steps
    if not count:
        return np.arange(0)
    order = np.full(count, -1)
    whole = count - count % size
    # A batch that would keep the other ranks waiting, even beside cheap ones, joins its like.
    most = steps * costs.mean() - (steps - 1) * np.quantile(costs, 0.1)
    if steps == 1:
        most *= 2
    heavy = np.count_nonzero(costs > most) if world > 1 else 0
    hosts = rng.permutation(whole // size)[: -(-heavy // world)]
    costliest = np.argsort(-costs, stable=True)[: len(hosts) * world]
    order[(hosts[:, None] * size + np.arange(world)).ravel()] = costliest

    free, rest = np.flatnonzero(order < 0), np.delete(np.arange(count), costliest)
    update = free // size
    stratum = np.arange(len(free)) - np.searchsorted(update, update)
    quantile = (stratum + rng.bits(len(free), 32) / 2**32) / np.bincount(update)[update]
    order[free[np.argsort(quantile, stable=True)]] = rest[np.argsort(widths[rest], stable=True)]
    full = count - count % world
    parts = order[:whole].reshape(-1, size), order[None, whole:full]
    return np.concatenate([*(_shared(part, costs, world) for part in parts), order[full:]])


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
