"""The arrays that planning works on: item widths going in, batches coming out."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.arrays import Ints
from workbench.batching.timeline import Timeline
from workbench.corpus.counting import Window


@dataclass(frozen=True, eq=False)
class Items:
    """The items to batch. Targets are all 0 where the corpus has none.

    Lengths are as the corpus stores them. Widths are what an item takes up in a tensor, with its
    BOS or EOS token, stretching and rounding; a cap has to hold for those.
    """

    input_lengths: Ints
    target_lengths: Ints
    input_widths: Ints
    target_widths: Ints
    has_targets: bool
    is_text: bool = False
    #: The tokens that collation adds to each (input, target).
    added: tuple[int, int] = (0, 0)
    #: Where items are packed: the least (input, target) width of a row, how a window joins them,
    #: and a number that those of one row have in common.
    least: tuple[int, int] = (0, 0)
    window: Window | None = None
    groups: Ints | None = None
    #: Where rows are stretches of recordings.
    timeline: Timeline | None = None

    def __len__(self) -> int:
        return len(self.input_lengths)

    def take(self, indices: Ints) -> "Items":
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        columns: dict[str, Any] = {
            name: value[indices] for name, value in values.items() if isinstance(value, np.ndarray)
        }
        timeline = self.timeline and self.timeline.take(indices)
        return dataclasses.replace(self, timeline=timeline, **columns)


@dataclass(frozen=True, eq=False, repr=False)
class Batches(Sequence[Ints]):
    """A sequence of arrays of corpus indices.

    Batch b is a slice of one shared array, so reordering batches moves no items.
    """

    order: Ints
    starts: Ints
    sizes: Ints
    #: Each batch's (n, T, U) as the loader emits it, before LFR.
    shapes: Ints
    #: The limit or rule that ended each batch.
    closed_by: NDArray[np.str_]
    #: The places in `order` that begin a row, as a batch's start does too. None if all do.
    heads: NDArray[np.bool_] | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (array := getattr(self, field.name)) is not None:
                array.flags.writeable = False

    @classmethod
    def cut(
        cls,
        items: Items,
        order: ArrayLike,
        sizes: ArrayLike,
        closed_by: ArrayLike,
        widths: tuple[NDArray[Any], NDArray[Any]] | None = None,
    ) -> "Batches":
        """Consecutive runs of `order`, of these sizes, none of them empty.

        `widths` spares looking up the (input, target) widths, if they are at hand in that order.
        """
        order = np.asarray(order, np.int64)
        widths = widths or (items.input_widths[order], items.target_widths[order])
        sizes = np.array(sizes, np.int64)
        starts = np.cumsum(sizes) - sizes
        longest = [np.maximum.reduceat(side, starts) for side in widths]
        reasons = np.broadcast_to(np.asarray(closed_by, str), sizes.shape)
        return cls(order, starts, sizes, np.stack([sizes, *longest], axis=1), reasons)

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, b: int) -> Ints: ...
    @overload
    def __getitem__(self, b: slice) -> "Batches": ...
    def __getitem__(self, b: int | slice) -> "Ints | Batches":
        if isinstance(b, slice):
            return self.take(b)
        return self.order[self.starts[b] : self.starts[b] + self.sizes[b]]

    def __iter__(self) -> Iterator[Ints]:
        for start, size in zip(self.starts.tolist(), self.sizes.tolist(), strict=True):
            yield self.order[start : start + size]

    def __repr__(self) -> str:
        return f"<{len(self):,} batches of {self.sizes.sum():,} items>"

    def take(self, which: NDArray[Any] | slice) -> "Batches":
        return Batches(
            self.order,
            self.starts[which],
            self.sizes[which],
            self.shapes[which],
            self.closed_by[which],
            self.heads,
        )

    def join(self, *others: "Batches") -> "Batches":
        """Parts that share an `order` go on sharing it."""
        parts = (self, *others)
        holders = list({id(part.order): part for part in parts}.values())
        offsets = np.cumsum([0, *(len(one.order) for one in holders)])
        offset_of = {id(one.order): offsets[k] for k, one in enumerate(holders)}
        heads = None
        if self.heads is not None:
            heads = np.concatenate(
                [np.ones(len(x.order), bool) if x.heads is None else x.heads for x in holders]
            )
        return Batches(
            np.concatenate([one.order for one in holders]) if holders[1:] else self.order,
            np.concatenate([part.starts + offset_of[id(part.order)] for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.shapes for part in parts]),
            np.concatenate([part.closed_by for part in parts]),
            heads,
        )

    def row_of(self, b: int) -> Ints:
        """The row that each item of batch b lies in."""
        start, size = self.starts[b], self.sizes[b]
        if self.heads is None:
            return np.arange(size)
        return np.append(0, np.cumsum(self.heads[start + 1 : start + size]))

    def row_starts(self) -> Ints:
        """The places in `flat` that begin a row."""
        if self.heads is None:
            return np.arange(self.sizes.sum())
        heads = self.heads[runs(self.starts, self.sizes)]
        return np.union1d(np.flatnonzero(heads), np.cumsum(self.sizes) - self.sizes)

    def rows(self, b: int) -> list[Ints]:
        return np.split(self[b], 1 + np.flatnonzero(np.diff(self.row_of(b))))

    @property
    def joints(self) -> Ints:
        """How many of each batch's items follow another in their row."""
        return (self.sizes - self.shapes[:, 0]).clip(0)

    def flat(self) -> Ints:
        """The items of all batches, batch after batch."""
        return self.order.take(runs(self.starts, self.sizes))

    def sums(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each batch's total of a value by item."""
        running = np.zeros(len(self.order) + 1, values.dtype)
        np.cumsum(values[self.order], out=running[1:])
        totals: NDArray[Any] = running[self.starts + self.sizes] - running[self.starts]
        return totals


def runs(starts: Ints, sizes: Ints) -> Ints:
    """The positions of each run, one run after another."""
    positions: Ints = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    positions += np.arange(len(positions))
    return positions
