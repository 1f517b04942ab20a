"""The widely copied batching rules, exactly as their recipes have them."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.sorting import (
    EpochRng,
    greedy_by_room,
    longest_first,
    sort_keys,
    split_runs,
)
from workbench.batching.strategy import Mask, Strategy
from workbench.errors import WorkbenchError, require_choice, require_int


@dataclass(frozen=True, repr=False)
class FixedSize(Strategy):
    """`batch_size` items a rank, whatever their lengths.

    Args:
        shuffle_items: draw new batches each epoch; False keeps the corpus's order.
        drop_last: leave out a short last batch.
        max_length: leave out items with a longer input or target, counting text's BOS or EOS token.
    """

    batch_size: int
    _: KW_ONLY
    shuffle_items: bool = True
    drop_last: bool = False
    max_length: int | None = None

    at_least_one = ("batch_size", "max_length")

    def keeps(self, items: Items) -> Mask | None:
        if self.max_length is None:
            return None
        inputs = items.input_lengths + items.added[0]
        targets = items.target_lengths + items.added[1]
        return np.maximum(inputs, targets) <= self.max_length

    def form(self, items: Items, rng: EpochRng) -> Batches:
        order = rng.permutation(len(items)) if self.shuffle_items else np.arange(len(items))
        return self._in_turn(items, order)

    def form_sorted(self, items: Items, rng: EpochRng) -> Batches:
        return self._in_turn(items, np.argsort(items.input_lengths, stable=True))

    def _in_turn(self, items: Items, order: Ints) -> Batches:
        sizes, _ = split_runs(np.array([len(items)]), np.array([self.batch_size]))
        full = sizes == self.batch_size
        batches = Batches.cut(items, order, sizes, np.where(full, "batch_size", "leftover"))
        return batches.take(full) if self.drop_last else batches


@dataclass(frozen=True, repr=False)
class Adaptive(Strategy):
    """ESPnet's and Speech-Transformer's rule: fewer items where the first one is long.

    Longest input first, a batch takes ``batch_size // (1 + f)`` items, where f is how often its
    first item holds `max_length_in` frames or `max_length_out` tokens. It is not a cap.
    """

    batch_size: int
    max_length_in: int
    max_length_out: int

    at_least_one = ("batch_size", "max_length_in", "max_length_out")

    def form(self, items: Items, rng: EpochRng) -> Batches:
        order, inputs = longest_first(items.input_lengths)
        folds = np.maximum(
            inputs // self.max_length_in, items.target_lengths[order] // self.max_length_out
        )
        room = np.maximum(1, self.batch_size // (1 + folds))
        return _follow(items, order, np.arange(len(items)) + room, "batch_size")


@dataclass(frozen=True, repr=False)
class FrameSum(Strategy):
    """Speech-Transformer's rule: longest first, a batch closes once it holds `batch_frames`.

    Real frames count, and the item that crosses the line stays in, so it is not a cap.
    """

    batch_frames: int

    at_least_one = ("batch_frames",)

    @property
    def input_cap(self) -> int:
        return self.batch_frames

    def form(self, items: Items, rng: EpochRng) -> Batches:
        order, inputs = longest_first(items.input_lengths)
        running = np.cumsum(inputs)
        ends = np.searchsorted(running, running - inputs + self.batch_frames) + 1
        return _follow(items, order, ends, "batch_frames")


def _follow(items: Items, order: Ints, ends: Ints, rule: str) -> Batches:
    """Batches where one that starts at position p ends before ends[p]."""
    bounds = [0]
    while bounds[-1] < len(order):
        bounds.append(ends.item(bounds[-1]))
    cuts = np.array(bounds)
    closed_by = np.where(cuts[1:] > len(order), "leftover", rule)
    return Batches.cut(items, order, np.diff(np.minimum(cuts, len(order))), closed_by)


@dataclass(frozen=True, repr=False)
class TokenBudget(Strategy):
    """The Transformer recipe: pairs × the widest pair stays within `max_tokens` a rank.

    A pair's width is its longer side plus one BOS or EOS token.

    Args:
        sort: "global" by (source, target) length; "pool" by source length within each run of
            `pool_size` pairs (0 or less for one run); or "none".
        max_length: leave out wider pairs.
        min_length: leave out pairs whose shorter side, with that token, is below this.
        shuffle_items: shuffle before "pool" and "none". It has no effect on "global".
    """

    max_tokens: int
    _: KW_ONLY
    sort: Literal["global", "pool", "none"] = "global"
    pool_size: int = 200_000
    max_length: int | None = None
    min_length: int = 0
    shuffle_items: bool = True

    at_least_one = ("max_tokens",)
    at_least_zero = ("max_length", "min_length")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("sort", self.sort, ("global", "pool", "none"))
        self._set(pool_size=require_int("pool_size", self.pool_size, -(2**62)))

    @property
    def input_cap(self) -> int:
        return self.max_tokens

    def keeps(self, items: Items) -> Mask | None:
        if self.max_length is None and not self.min_length:
            return None
        source = items.input_lengths
        target = items.target_lengths if items.has_targets else source
        kept: Mask = np.minimum(source, target) + 1 >= self.min_length
        if self.max_length is not None:
            kept &= np.maximum(source, target) + 1 <= self.max_length
        return kept

    def misfits(self, items: Items) -> Iterator[tuple[str, NDArray[Any], float]]:
        yield from super().misfits(items)
        yield "max_tokens", self._pair_widths(items), self.max_tokens

    def _pair_widths(self, items: Items) -> Ints:
        longer = np.maximum(items.input_lengths, items.target_lengths) + 1
        widths: Ints = np.maximum(longer, np.maximum(items.input_widths, items.target_widths))
        return widths

    def form_sorted(self, items: Items, rng: EpochRng) -> Batches:
        return dataclasses.replace(self, sort="global").form(items, rng)

    def form(self, items: Items, rng: EpochRng) -> Batches:
        count = len(items)
        order = rng.permutation(count) if self.shuffle_items else np.arange(count)
        if self.sort == "global":
            order = np.lexsort((items.target_lengths, items.input_lengths))
        elif self.sort == "pool":
            pools = np.arange(count) // (self.pool_size if self.pool_size > 0 else count)
            order = order[np.lexsort((items.input_lengths[order], pools))]
        widths = self._pair_widths(items)[order]
        sizes = greedy_by_room(self.max_tokens // widths)
        return Batches.cut(items, order, sizes, ["max_tokens"] * (len(sizes) - 1) + ["leftover"])


@dataclass(frozen=True, repr=False)
class Bucketed(Strategy):
    """Shuffled batches of sizes[k] items from bucket k, whose inclusive upper edge is edges[k].

    Edges are input lengths as the corpus stores them. An item beyond the last one is oversize.
    """

    edges: Sequence[int]
    sizes: Sequence[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("edges", "sizes"):
            values = getattr(self, name)
            if np.array(values, object).ndim != 1:
                raise WorkbenchError(f"{name} must be a list with one number a bucket: {values!r}")
            self._set(**{name: tuple(require_int(f"each of {name}", v) for v in values)})
        if not self.edges or len(self.edges) != len(self.sizes):
            raise WorkbenchError(
                f"got {len(self.edges)} edges and {len(self.sizes)} sizes; give one of each for "
                "every bucket, the last edge being at least the longest input"
            )
        for low, high in itertools.pairwise(self.edges):
            if low >= high:
                raise WorkbenchError(f"edges must rise, but {high} follows {low}")

    def misfits(self, items: Items) -> Iterator[tuple[str, NDArray[Any], float]]:
        yield from super().misfits(items)
        yield "the last edge", items.input_lengths, self.edges[-1]

    def form(self, items: Items, rng: EpochRng) -> Batches:
        bucket = np.searchsorted(self.edges, items.input_lengths)
        return fill_buckets(items, bucket, np.array(self.sizes), rng)[0]


def fill_buckets(items: Items, bucket: Ints, room: Ints, rng: EpochRng) -> tuple[Batches, Ints]:
    """Shuffled batches of room[k] items from bucket k, and each batch's bucket."""
    shuffled = rng.permutation(len(items))
    order = shuffled[sort_keys(bucket[shuffled])[0]]
    sizes, source = split_runs(np.bincount(bucket, minlength=len(room)), room)
    closed_by = np.where(sizes == room[source], "bucket size", "leftover")
    return Batches.cut(items, order, sizes, closed_by), source
