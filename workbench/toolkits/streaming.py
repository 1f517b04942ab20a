"""Lhotse's way of batching a stream, which NeMo uses too: fill buckets, draw from a full one."""

import math
import random
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from workbench.arrays import Ints, Reals
from workbench.batching.batches import Batches, Items
from workbench.batching.limits import Limit, bucket_limit
from workbench.batching.sorting import EpochRng
from workbench.errors import WorkbenchError
from workbench.toolkits.caps import Caps
from workbench.toolkits.imported import Imported, Meaning, number

#: A batch's members, and what closed it.
Drawn = tuple[list[int], str]

#: Lhotse's ranks agree on a bucket through this seed, whatever the user's seed and the epoch.
_SHARED_SEED = 1234
_PER_RANK = "per rank: more ranks make a larger update and a shorter epoch"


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


class Streamed(Imported):
    """What Lhotse and NeMo share. Each declares its fields itself, in the order of its repr."""

    #: Its keys for the seconds of a batch, for its items, and for its items in each bucket.
    _size_keys: ClassVar[tuple[str, str, str]]

    quadratic_duration: float | None
    num_buckets: int
    num_cuts_for_bins_estimate: int
    shuffle: bool
    drop_last: bool
    #: Whether the ranks of a step aim for the same bucket.
    sync_buckets = True

    @property
    @abstractmethod
    def _has_buckets(self) -> bool: ...

    @property
    def _sizes(self) -> Sequence[int]:
        """By bucket. They override the other two keys."""
        return getattr(self, self._size_keys[2]) or ()

    @property
    def _budget(self) -> float | None:
        return None if self._sizes else getattr(self, self._size_keys[0])

    @property
    def item_cap(self) -> int | None:
        return None if self._sizes else getattr(self, self._size_keys[1])

    @property
    def input_cap(self) -> int | None:
        return self._units.frames_of(self._budget) if self._budget else None

    def _weighed(self, seconds: Any) -> Any:
        quadratic = self.quadratic_duration
        return seconds if quadratic is None else seconds + seconds**2 / quadratic

    def _intended(self) -> list[Limit]:
        if self._sizes:
            return [bucket_limit([*map(self._units.frames_within, self._edges)], self._sizes)]

        def weighed_seconds(n: Any, t: Any, u: Any) -> Any:
            return n * self._weighed(t / self._units.frames_a_second)

        limits = super()._intended()
        if self._budget and self.quadratic_duration:
            limits.append(Limit("quadratic_duration", self._budget, weighed_seconds, linear=False))
        return limits

    def step_costs(self, shapes: Ints) -> Reals | None:
        if self.world_size == 1 and self._has_buckets and self.sync_buckets:
            # Should it be planned for more ranks after all, they still share a bucket.
            return shapes[:, 1].astype(float)
        return super().step_costs(shapes)

    def _rule(self, seconds: Reals, buckets: int = 1) -> Rule:
        budget_key, count_key, sizes_key = self._size_keys
        counts: Sequence[float] = [self.item_cap or math.inf] * buckets
        if self._sizes:  # NeMo has one bucket more than sizes, and leaves it empty
            counts, count_key = [*self._sizes, 1][:buckets], sizes_key
        weights = self._weighed(seconds).tolist()
        return Rule(weights, self._budget or math.inf, counts, (budget_key, count_key))

    def _estimated_edges(self, seconds: Reals) -> list[float]:
        """Inner edges: each the first duration after a bucket has passed its share of the total."""
        ordered = np.sort(seconds[: self.num_cuts_for_bins_estimate])
        if not 2 <= self.num_buckets <= len(ordered):
            raise WorkbenchError(
                f"Lhotse cannot make num_buckets={self.num_buckets} from {len(ordered):,} items; "
                "it needs at least 2 buckets, and an item for each"
            )
        share, held, edges = ordered.sum() / self.num_buckets, 0.0, []
        for duration in ordered.tolist():
            if held > share:
                edges.append(duration)
                held = 0.0
            held += duration
        return edges

    def _unbucketed(self, rule: Rule, rng: EpochRng, buffer: int) -> Iterator[Drawn]:
        stream = iter(_buffered_shuffle(len(rule.weights), buffer if self.shuffle else 1, rng))
        while True:
            members, reason = rule.take(stream, 0)
            if not members or (self.drop_last and reason == "leftover"):
                return
            yield members, reason

    def _bucketed(self, rule: Rule, rng: EpochRng, buffer: int, buckets: Ints) -> Iterator[Drawn]:
        """Batches in the order drawn, given each item's bucket."""
        bucket_of = buckets.tolist()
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
            if self.sync_buckets:
                if turn % self.world_size == 0:
                    aim = shared.randrange(len(queues))
                chosen = next(filter(is_full, _outwards(aim, len(queues))), None)
                if chosen is None and not self.drop_last:
                    chosen = next((k for k in _outwards(aim, len(queues)) if queues[k]), None)
            else:
                # With no full bucket, Lhotse picks among all, and an empty one ends the epoch.
                every = range(len(queues))
                choices = list(filter(is_full, every)) or ([] if self.drop_last else every)
                chosen = choices[next(chance) % len(choices)] if choices else None
            if chosen is None or not queues[chosen]:
                return
            queue = queues[chosen]
            members, reason = rule.take(at_random(queue) if self.shuffle else queue, chosen)
            if self.drop_last and reason == "leftover":
                return
            del queue[: len(members)]
            full.pop(chosen, None)
            wanted = len(members)
            yield members, reason

    def _in_steps(self, items: Items, stream: Iterable[Drawn]) -> Batches:
        """A short last step is dropped, or shared out anew, with repeats if it has too few."""
        drawn, world = list(stream), self.world_size
        whole = len(drawn) - len(drawn) % world
        rest = [item for members, _ in drawn[whole:] for item in members]
        del drawn[whole:]
        if rest and not self.drop_last:
            shares = np.array_split(np.resize(rest, max(world, len(rest))), world)
            drawn += [(share.tolist(), "split") for share in shares]
        order = [item for members, _ in drawn for item in members]
        return Batches.cut(items, order, [len(m) for m, _ in drawn], [why for _, why in drawn])

    def _meaning(self) -> Meaning:
        budget_key, count_key, sizes_key = self._size_keys
        if self._sizes:
            counts = f"{sizes_key} is items for each bucket; the sizes below are the largest's"
            largest = np.multiply(self._edges, self._sizes).max()
            return Meaning(counts, _PER_RANK, "yes" + self._last_step, largest, "padded seconds")
        if self._budget is None:
            return Meaning.of_count(count_key, self.item_cap, _PER_RANK)
        return Meaning(
            f"{budget_key}={number(self._budget)} is padded seconds: items × the longest, not "
            "their sum",
            _PER_RANK,
            "no: the cut that fills a batch stays in it, even if it is much the longest",
            self._budget,
            "padded seconds",
        )

    @property
    def _last_step(self) -> str:
        """The exception to a cap, if there is one."""
        if self.world_size <= 2 or self.drop_last:
            return ""
        return "; but an epoch's last step can pass it, when its batches are pooled and shared out"

    def _remarks(self) -> Iterator[str]:
        if not self.shuffle and "shuffle" not in self._ignored():
            yield "shuffle is off (the default), so every epoch has the same batches"
        if self.drop_last:
            yield "drop_last leaves out what does not fill a batch or a step"


def _buffered_shuffle(count: int, buffer: int, rng: EpochRng) -> list[int]:
    """A shuffle that sees only the next `buffer` items. A buffer of 1 keeps their order."""
    held, order = rng.permutation(min(count, buffer)).tolist(), []
    slots = (rng.bits(count - len(held), 62) % buffer).tolist()
    for item, slot in enumerate(slots, len(held)):
        order.append(held[slot])
        held[slot] = item
    return order + held  # type: ignore[no-any-return]


def _outwards(centre: int, count: int) -> Iterator[int]:
    """Buckets by distance from one, the lower neighbour first."""
    yield centre
    for distance in range(1, count):
        yield from (k for k in (centre - distance, centre + distance) if 0 <= k < count)


def last_step_exception(caps: Caps, sizes: Sequence[int], title: str) -> tuple[str, list[str]]:
    """For an export by buckets whose last step can pass the limits: that in short, and a note.

    With fewer batches left than ranks, Lhotse pools them and gives each rank as many cuts, so many
    short cuts can meet a long one.
    """
    world, items = caps.world_size, caps.items
    share = min(-(-(world - 1) * max(sizes) // world), -(-len(items) // world))
    longest = int(items.input_widths.max())
    # On two ranks one batch is left, and is only halved.
    if world <= 2 or caps.hold(np.array([[share, longest, items.target_widths.max()]])):
        return "", []
    return f"{title}'s last step of an epoch can pass them on {world} ranks", [
        f"In the last step of an epoch, {title} pools the remaining batches and shares out their "
        f"cuts, whatever the bucket. That step can pass the cap, up to {share:,} × {longest:,} "
        "padded frames. Export with drop_last=True to leave out short batches instead, or give "
        "the DataLoader a wb.Sampler."
    ]
