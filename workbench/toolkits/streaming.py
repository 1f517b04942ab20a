"""Lhotse's way of batching a stream, which NeMo uses too: fill buckets, draw from a full one."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.batching.batches import Batches, Items
from workbench.batching.sorting import EpochRng
from workbench.errors import WorkbenchError

#: A batch's members, and what closed it.
Drawn = tuple[list[int], str]

#: Lhotse's ranks agree on a bucket through this seed, whatever the user's seed and the epoch.
_SHARED_SEED = 1234


@dataclass(frozen=True)
class Rule:
    """When a batch closes. The item that closes it stays in, so `budget` is no cap."""

    #: Each item's seconds, with the quadratic term.
    weights: list[float]
    budget: float
    #: The most items in a batch from each bucket.
    counts: Sequence[float]
    #: The keys that set `budget` and `counts`.
    names: tuple[str, str]

    def take(self, candidates: Iterable[int], bucket: int) -> Drawn:
        members: list[int] = []
        weights, budget, most, longest = self.weights, self.budget, self.counts[bucket], 0.0
        for n, item in enumerate(candidates, 1):
            members.append(item)
            if weights[item] > longest:
                longest = weights[item]
            if n >= most:
                return members, self.names[1]
            if (n + 1) * longest > budget:
                return members, self.names[0]
        return members, "leftover"


def weigh(seconds: Any, quadratic: float | None) -> Any:
    return seconds if quadratic is None else seconds + seconds**2 / quadratic


def estimate_edges(seconds: NDArray[np.float64], buckets: int) -> list[float]:
    """Inner edges, each the first duration after a bucket has passed its share of the total."""
    if not 2 <= buckets <= len(seconds):
        raise WorkbenchError(
            f"Lhotse cannot make num_buckets={buckets} from {len(seconds):,} items; it needs at "
            "least 2 buckets, and an item for each"
        )
    ordered = np.sort(seconds)
    share, held, edges = ordered.sum() / buckets, 0.0, []
    for duration in ordered.tolist():
        if held > share:
            edges.append(duration)
            held = 0.0
        held += duration
    return edges


def _buffered_shuffle(count: int, buffer: int, rng: EpochRng) -> list[int]:
    """A shuffle that sees only the next `buffer` items."""
    held, order = rng.permutation(min(count, buffer)).tolist(), []
    slots = (rng.bits(count - len(held), 62) % buffer).tolist()
    for item, slot in enumerate(slots, len(held)):
        order.append(held[slot])
        held[slot] = item
    return order + held  # type: ignore[no-any-return]


def unbucketed(rule: Rule, rng: EpochRng, *, buffer: int, drop_last: bool) -> Iterator[Drawn]:
    """A buffer of 1 keeps the items' order."""
    stream = iter(_buffered_shuffle(len(rule.weights), buffer, rng))
    while True:
        members, reason = rule.take(stream, 0)
        if not members or (drop_last and reason == "leftover"):
            return
        yield members, reason


def bucketed(
    bucket_of: list[int],
    rule: Rule,
    rng: EpochRng,
    *,
    buffer: int,
    shuffle: bool,
    drop_last: bool,
    synced: int | None,
) -> Iterator[Drawn]:
    """Batches in the order drawn. `synced` is the number of ranks that aim for the same bucket."""
    queues: list[list[int]] = [[] for _ in rule.counts]
    full: dict[int, bool] = {}
    chance = iter(rng.bits(2 * len(bucket_of) + 1, 62).tolist())
    shared = random.Random(_SHARED_SEED)
    read, wanted, aim = 0, buffer, 0

    def is_full(bucket: int) -> bool:
        if bucket not in full:
            full[bucket] = rule.take(queues[bucket], bucket)[1] != "leftover"
        return full[bucket]

    def at_random(queue: list[int]) -> Iterator[int]:
        for k in range(len(queue)):
            other = k + next(chance) % (len(queue) - k)
            queue[k], queue[other] = queue[other], queue[k]
            yield queue[k]

    for turn in range(len(bucket_of)):
        for item, bucket in enumerate(bucket_of[read : read + wanted], read):
            queues[bucket].append(item)
            if not full.get(bucket, True):
                del full[bucket]
        read += wanted
        if synced:
            if turn % synced == 0:
                aim = shared.randrange(len(queues))
            chosen = next(filter(is_full, _outwards(aim, len(queues))), None)
            if chosen is None and not drop_last:
                chosen = next((k for k in _outwards(aim, len(queues)) if queues[k]), None)
        else:
            # With no full bucket, Lhotse picks among all, and an empty one ends the epoch.
            every = range(len(queues))
            choices = list(filter(is_full, every)) or ([] if drop_last else every)
            chosen = choices[next(chance) % len(choices)] if choices else None
        if chosen is None or not queues[chosen]:
            return
        queue = queues[chosen]
        members, reason = rule.take(at_random(queue) if shuffle else queue, chosen)
        if drop_last and reason == "leftover":
            return
        del queue[: len(members)]
        full.pop(chosen, None)
        wanted = len(members)
        yield members, reason


def _outwards(centre: int, count: int) -> Iterator[int]:
    """Buckets by distance from one, the lower neighbour first."""
    yield centre
    for distance in range(1, count):
        yield from (k for k in (centre - distance, centre + distance) if 0 <= k < count)


def in_steps(items: Items, stream: Iterable[Drawn], world: int, drop_last: bool) -> Batches:
    """A short last step is dropped, or shared out anew with items repeated if there are too few."""
    drawn = list(stream)
    whole = len(drawn) - len(drawn) % world
    rest = [item for members, _ in drawn[whole:] for item in members]
    del drawn[whole:]
    if rest and not drop_last:
        shares = np.array_split(np.resize(rest, max(world, len(rest))), world)
        drawn += [(share.tolist(), "split") for share in shares]
    order = [item for members, _ in drawn for item in members]
    return Batches.cut(items, order, [len(m) for m, _ in drawn], [reason for _, reason in drawn])


def or_endless(limit: float | None) -> float:
    return math.inf if limit is None else limit
