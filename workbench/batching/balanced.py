"""The workbench's own strategy: hard caps, little padding, fresh batches and busy ranks."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.classic import fill_buckets
from workbench.batching.dealing import mixed_order
from workbench.batching.limits import (
    Limit,
    Limits,
    Measure,
    budget_limit,
    check_cost,
    count_limit,
    on_arrays,
    target_limit,
)
from workbench.batching.sorting import EpochRng, round_up, sort_pairs, split_runs
from workbench.batching.strategy import Rule, Strategy, default_cost
from workbench.batching.strips import cut_strips, layers_of, mix_strips
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, require_between, require_int
from workbench.units import parse_bytes

#: `max_shapes` searches no more distinct lengths than this.
_MOST_LENGTHS = 20_000


@dataclass(frozen=True, repr=False)
class Balanced(Strategy):
    """Batches of like lengths that never pass their caps, dealt so that ranks finish together.

    All caps are per rank and hold for the padded tensors that the loader emits.

    Args:
        budget: the most items × longest input, in the corpus's unit.
        target_budget: the most items × longest target.
        max_items: the most items.
        randomness: 0 sorts by length; towards 1, batches are fresher and more padded.
        target_weight: 0 ignores targets; towards 1, they are less padded and inputs more.
        cost: a function of (n, T, U) that never falls as they grow, or a measured `CostModel`.
            Ranks are balanced by it.
        max_cost: the cap on a cost function.
        memory: the cap on a cost model's peak memory, in bytes or as in "24GiB".
        round_to: multiples for (n, T, U). Missing rows are zero-length filler.
        max_shapes: use at most this many static shapes, chosen for the least input padding.
            Batches are then drawn at random within a shape, whatever the two knobs say.
        mix_updates: deal the batches so that this many from each rank, which training then
            accumulates into one update, sample all lengths.
    """

    budget: int | None = None
    _: KW_ONLY
    target_budget: int | None = None
    max_items: int | None = None
    randomness: float = 0.4
    target_weight: float = 0.7
    cost: Measure | CostModel | None = None
    max_cost: float | None = None
    memory: int | str | None = None
    round_to: tuple[int, int, int] = (1, 1, 1)
    max_shapes: int | None = None
    mix_updates: int | None = None

    sorts = True
    at_least_one = ("budget", "target_budget", "max_items", "max_shapes", "mix_updates")

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.array(self.round_to, object).shape != (3,):
            raise WorkbenchError(f"round_to must be multiples for (n, T, U), got {self.round_to!r}")
        self._set(
            randomness=require_between("randomness", self.randomness, 0, 1),
            target_weight=require_between("target_weight", self.target_weight, 0, 1),
            round_to=tuple(require_int("each of round_to", value) for value in self.round_to),
        )
        if not (self.cost is None or callable(self.cost) or isinstance(self.cost, CostModel)):
            raise WorkbenchError(f"cost must be a function of (n, T, U), got {self.cost!r}")
        if callable(self.cost):
            check_cost(self.cost, capped=self.max_cost is not None)
        if self.memory is not None and not isinstance(self.cost, CostModel):
            raise WorkbenchError("memory needs a cost model: pass cost=wb.profile(model, ...)")
        if self.max_cost is not None and not callable(self.cost):
            raise WorkbenchError("max_cost needs a function: pass cost=lambda n, T, U: n * T * U")
        if not self.limits.limits:
            raise WorkbenchError("Balanced needs a cap: a budget, max_items, max_cost or memory")
        if self.max_items and self.max_items < self.round_to[0]:
            raise WorkbenchError(
                f"max_items={self.max_items} is below the multiple of {self.round_to[0]} rows"
            )
        if self.max_shapes and self.oversize == "alone":
            raise WorkbenchError('oversize="alone" would add shapes beyond max_shapes; use "skip"')

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def limits(self) -> Limits:
        limits = []
        if self.budget:
            limits.append(budget_limit(self.budget))
        if self.target_budget:
            limits.append(target_limit(self.target_budget))
        if self.max_items:
            limits.append(count_limit(self.max_items))
        if isinstance(self.cost, CostModel) and self.memory is not None:
            limits.append(Limit("memory", parse_bytes(self.memory), self.cost.bytes_at, False))
        if callable(self.cost) and self.max_cost is not None:
            cap = require_between("max_cost", self.max_cost, 0, np.inf)
            limits.append(Limit("max_cost", cap, on_arrays(self.cost), False))
        return Limits(tuple(limits), self.round_to[0])

    @property
    def input_cap(self) -> int | None:
        return self.budget

    @property
    def item_cap(self) -> int | None:
        return self.max_items

    @property
    def multiples(self) -> tuple[int, int, int]:
        return self.round_to

    @property
    def static_widths(self) -> tuple[bool, bool]:
        return (True, True) if self.max_shapes else super().static_widths

    @property
    def static_rows(self) -> bool:
        return bool(self.max_shapes) or super().static_rows

    @property
    def accumulate(self) -> int:
        return self.mix_updates or 1

    def deal(
        self, batches: Batches, items: Items, world: int, tail: str, rng: EpochRng | None
    ) -> Batches:
        batches = super().deal(batches, items, world, tail, rng)
        if self.mix_updates is None:
            return batches
        mean_lengths = batches.sums(items.input_lengths) / batches.sizes
        costs = self.step_costs(batches.shapes)
        order = mixed_order(mean_lengths, costs, world, self.mix_updates, rng or EpochRng(0, 0))
        return batches.take(order)

    def step_costs(self, shapes: Ints) -> NDArray[np.float64]:
        cost: Measure = default_cost
        if isinstance(self.cost, CostModel):
            cost = self.cost.seconds_at
        elif self.cost is not None:
            cost = on_arrays(self.cost)
        return np.asarray(cost(*shapes.T), float)

    def part_shape(self, whole: Ints, own: tuple[int, int, int]) -> tuple[int, ...]:
        return tuple(whole) if self.max_shapes else super().part_shape(whole, own)

    def misfits(self, items: Items) -> Iterator[tuple[str, NDArray[Any], float]]:
        yield from super().misfits(items)
        if self.target_budget and not items.has_targets:
            raise WorkbenchError("target_budget needs target lengths, and this corpus has none")
        inputs, targets, rows = items.input_widths, items.target_widths, self.round_to[0]
        widest = inputs.max(initial=0, keepdims=True), targets.max(initial=0, keepdims=True)
        for limit in self.limits.limits:
            if limit.measure(rows, *widest) > limit.cap:
                yield limit.name, limit.measure(rows, inputs, targets), limit.cap

    def for_rounds(self, items: Items, chosen: Ints, rounds: int) -> Rule | None:
        if self.max_shapes:
            return self._in_shapes_of(items.take(chosen))
        # Rounds are random already, and too thin to sort by both lengths as finely as the whole.
        weight = max(0, self.target_weight - math.log2(rounds) / 16)
        return dataclasses.replace(self, randomness=self.randomness / 2, target_weight=weight).form

    def _in_shapes_of(self, items: Items) -> Rule:
        assert self.max_shapes
        shapes = _best_shapes(items.input_widths, items.target_widths, self.limits, self.max_shapes)
        return functools.partial(_in_shapes, shapes)

    def form(self, items: Items, rng: EpochRng) -> Batches:
        if self.max_shapes:
            return self._in_shapes_of(items)(items, rng)

        limits, total = self.limits, len(items)
        order, inputs, targets = sort_pairs(items.input_widths, items.target_widths, rng)
        firsts = np.concatenate([[0], np.flatnonzero(inputs[1:] != inputs[:-1]) + 1])
        lengths, counts = inputs[firsts].astype(np.int64), np.diff(firsts, append=total)
        mean_targets = -(-np.add.reduceat(targets, firsts, dtype=np.int64) // counts)
        room = np.maximum(1, limits.room(lengths, mean_targets, total))

        layers = layers_of(self.target_weight) if items.has_targets else 1
        strips, heads = cut_strips(lengths, counts, room, self.randomness, layers, rng)
        if self.randomness > 0 or layers > 1:
            mix_strips(strips, (order, inputs), targets, layers, rng)

        if any(limit.name not in ("budget", "max_items") for limit in limits.limits):
            # Room now depends on each batch's own targets, so batches are cut one by one.
            sizes = limits.cut(inputs, targets)
            closed_by = _closed_by(limits, sizes, inputs, targets)
        else:
            sizes, strip = split_runs(strips, room[heads])
            full = limits.broken_by(room + 1, lengths, mean_targets)[heads]
            closed_by = np.where(sizes == room[heads][strip], full[strip], "leftover")
        batches = Batches.cut(items, order, sizes, closed_by, (inputs, targets))
        rows = round_up(sizes, limits.multiple)
        return dataclasses.replace(batches, shapes=np.column_stack([rows, batches.shapes[:, 1:]]))


def _in_shapes(shapes: Ints, items: Items, rng: EpochRng) -> Batches:
    bucket = np.searchsorted(shapes[:, 1], items.input_widths)
    batches, source = fill_buckets(items, bucket, shapes[:, 0], rng)
    return dataclasses.replace(batches, shapes=shapes[source])


def _closed_by(
    limits: Limits, sizes: Ints, inputs: NDArray[Any], targets: NDArray[Any]
) -> NDArray[np.str_]:
    """The limit that each batch would break by taking the next block of rows."""
    ends = np.cumsum(sizes)
    following = np.minimum(ends[:, None] + np.arange(limits.multiple), len(inputs) - 1)
    t, u = (
        np.maximum(np.maximum.reduceat(widths, ends - sizes), widths[following].max(axis=1))
        for widths in (inputs, targets)
    )
    reasons = limits.broken_by(sizes + 1, t.astype(np.int64), u.astype(np.int64))
    reasons[-1] = "leftover"
    return reasons


def _best_shapes(inputs: Ints, targets: Ints, limits: Limits, most: int) -> Ints:
    """At most `most` shapes (n, T, U) by rising T that pad inputs least, by dynamic programming.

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
