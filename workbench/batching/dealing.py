"""Dealing formed batches to ranks. Batch k of the result goes to rank k % W at step k // W."""

import heapq
from typing import Protocol

import numpy as np

from workbench.arrays import Ints, Reals
from workbench.batching.batches import Batches, Items
from workbench.batching.sorting import EpochRng, round_up, split_runs

TAILS = ("split", "empty", "drop", "repeat_batch", "repeat_items")
_SWAP_ROUNDS = 8


class Shaping(Protocol):
    """What dealing asks of a strategy."""

    def batch_costs(self, batches: Batches, items: Items) -> Reals | None: ...

    def split(self, batches: Batches, b: int, parts: int, items: Items) -> tuple[Ints, Ints]: ...


def deal(
    batches: Batches, items: Items, strategy: Shaping, world: int, tail: str, rng: EpochRng | None
) -> Batches:
    """Even out the last step by the `tail` policy, and shuffle unless `rng` is None."""
    costs = strategy.batch_costs(batches, items)
    if costs is None or rng is None:
        if rng is not None:
            batches = batches.take(rng.permutation(len(batches)))
        return _even(batches, items, strategy, world, tail, np.arange(len(batches)))

    # Batches of like cost share a step. Which end of the range to split depends on its outliers.
    by_cost = np.argsort(costs, kind="stable")
    if tail == "split":
        options = [
            _even(batches, items, strategy, world, tail, e) for e in (by_cost, by_cost[::-1])
        ]
    else:
        batches = batches.take(rng.permutation(len(batches)))
        options = [_even(batches, items, strategy, world, tail, by_cost)]
    ranked = []
    for option in options:
        costs = strategy.batch_costs(option, items)
        assert costs is not None
        order = np.argsort(-costs, kind="stable")
        ranked.append((float(costs[order[::world]].sum()), option, order))
    _, batches, order = min(ranked, key=lambda entry: entry[0])

    steps = len(order) // world
    grid = order[: steps * world].reshape(steps, world)[rng.permutation(steps)]
    turned = (np.arange(world) + rng.bits(steps, 31)[:, None]) % world
    order[: steps * world] = np.take_along_axis(grid, turned, axis=1).ravel()
    return batches.take(order)


def _even(
    batches: Batches, items: Items, strategy: Shaping, world: int, tail: str, preference: Ints
) -> Batches:
    """Make the count a multiple of `world`. Those last in `preference` are split first."""
    count = len(batches)
    missing = -count % world
    if not missing or tail == "empty":
        return batches
    if tail == "drop":
        return batches[: count - count % world]
    if tail == "repeat_batch":
        return batches.take(np.minimum(np.arange(count + missing), count - 1))

    # The work of the short step is shared among all ranks.
    return split_some(batches, items, strategy, missing, preference[::-1], count % world)


def split_some(
    batches: Batches,
    items: Items,
    strategy: Shaping,
    missing: int,
    candidates: Ints | None = None,
    among: int | None = None,
) -> Batches:
    """Gain `missing` batches from the first `among` candidates, or more if they are too small."""
    candidates = np.argsort(-batches.sizes, stable=True) if candidates is None else candidates
    sizes = batches.sizes
    if items.timeline:  # items that overlap in time stay together
        sizes = sizes - batches.sums(items.timeline.overlaps.astype(np.int64))
    candidates = candidates[sizes[candidates] > 1]
    enough = np.searchsorted(np.cumsum(sizes[candidates] - 1), missing) + 1
    parts = dict.fromkeys(candidates[: max(among or missing, int(enough))].tolist(), 1)
    largest = [(-float(sizes[b]), b) for b in parts]
    heapq.heapify(largest)
    while missing and largest:
        _, b = heapq.heappop(largest)
        parts[b] += 1
        missing -= 1
        if parts[b] < sizes[b]:
            heapq.heappush(largest, (-sizes[b] / parts[b], b))
    return _split(batches, items, strategy, parts)


def _split(batches: Batches, items: Items, strategy: Shaping, parts: dict[int, int]) -> Batches:
    """Batch b replaced, in its place, by parts[b] nearly equal ones."""
    copies = np.ones(len(batches), np.int64)
    copies[list(parts)] = list(parts.values())
    source = np.repeat(np.arange(len(batches)), copies)
    first = np.cumsum(copies) - copies
    starts, sizes, shapes = batches.starts[source], batches.sizes[source], batches.shapes[source]
    closed_by = np.where(copies[source] > 1, "split", batches.closed_by[source])
    for b, count in parts.items():
        if count > 1:
            own = slice(first[b], first[b] + count)
            starts[own], shapes[own] = strategy.split(batches, b, count, items)
            sizes[own] = np.diff(starts[own], append=batches.starts[b] + batches.sizes[b])
    return Batches(batches.order, starts, sizes, shapes, closed_by, batches.heads)


def even_shares(costs: Reals, count: int) -> list[list[int]]:
    """So many lists of places whose costs sum alike: the costliest goes to the least so far."""
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, share) for share in range(count)]
    for at in np.argsort(-costs, stable=True).tolist():
        load, share = loads[0]
        shares[share].append(at)
        heapq.heapreplace(loads, (load + costs.item(at), share))
    return shares


def shard_items(
    order: Ints, items: Items, world: int, batch_size: int, drop_last: bool, start_index: int
) -> Batches:
    """`DistributedSampler`'s way: repeat items until each rank has an equal share, then batch."""
    shares = np.resize(order, round_up(len(order), world)).reshape(-1, world)[start_index:]
    if drop_last:
        shares = shares[: len(shares) - len(shares) % batch_size]
    sizes, _ = split_runs(np.full(world, len(shares)), np.full(world, batch_size))
    closed_by = np.where(sizes == batch_size, "batch_size", "leftover")
    by_rank = Batches.cut(items, shares.T.flatten(), sizes, closed_by)
    return by_rank.take(np.arange(len(sizes)).reshape(world, -1).T.ravel())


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
