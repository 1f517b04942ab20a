"""The arrays that planning works on: item widths going in, batches coming out."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.arrays import Ints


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

    def __len__(self) -> int:
        return len(self.input_lengths)

    def take(self, indices: Ints) -> "Items":
        return self._map(lambda column: column[indices])

    def joined(self, order: Ints, sizes: Ints) -> "Items":
        """Consecutive runs of `order`, of these sizes, each laid end to end as one item."""
        return self._map(lambda column: np.add.reduceat(column[order], np.cumsum(sizes) - sizes))

    def followed_by(self, other: "Items") -> "Items":
        return self._map(np.append, other)

    def _map(self, change: Callable[..., Ints], *others: "Items") -> "Items":
        columns: dict[str, Any] = {
            name: change(*(getattr(one, name) for one in (self, *others)))
            for name in ("input_lengths", "target_lengths", "input_widths", "target_widths")
        }
        return dataclasses.replace(self, **columns)


@dataclass(frozen=True, eq=False)
class Rows:
    """What batches are formed of: a row of a tensor, which holds one item unless it is packed."""

    #: The lengths and widths of the rows.
    widths: Items
    #: The items, row after row, and how many each row holds; None if row r is item r.
    packing: tuple[Ints, Ints] | None = None

    @functools.cached_property
    def _starts(self) -> Ints:
        assert self.packing is not None
        return np.cumsum(self.packing[1]) - self.packing[1]

    def items_in(self, rows: Ints) -> Ints:
        """The items of these rows, row after row."""
        if self.packing is None:
            return rows
        members, sizes = self.packing
        return members[_runs(self._starts[rows], sizes[rows])]

    def expand(self, batches: "Batches") -> "Batches":
        """Batches of rows as batches of their items."""
        if self.packing is None:
            return batches
        bounds = np.concatenate([[0], np.cumsum(self.packing[1][batches.order])])
        starts, ends = bounds[batches.starts], bounds[batches.starts + batches.sizes]
        order = self.items_in(batches.order)
        return Batches(order, starts, ends - starts, batches.shapes, batches.closed_by)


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

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            getattr(self, field.name).flags.writeable = False

    @classmethod
    def cut(
        cls, items: Items, order: ArrayLike, sizes: ArrayLike, closed_by: ArrayLike
    ) -> "Batches":
        """Consecutive runs of `order`, of these sizes, none of them empty."""
        order = np.asarray(order, np.int64)
        return cls.of_widths(
            order, sizes, closed_by, items.input_widths[order], items.target_widths[order]
        )

    @classmethod
    def of_widths(
        cls,
        order: Ints,
        sizes: ArrayLike,
        closed_by: ArrayLike,
        inputs: NDArray[Any],
        targets: NDArray[Any],
    ) -> "Batches":
        """As `cut`, given the widths already in the order of `order`."""
        sizes = np.array(sizes, np.int64)
        starts = np.cumsum(sizes) - sizes
        longest = [np.maximum.reduceat(widths, starts) for widths in (inputs, targets)]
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
        )

    def join(self, other: "Batches") -> "Batches":
        shared = other.order is self.order
        return Batches(
            self.order if shared else np.concatenate([self.order, other.order]),
            np.concatenate([self.starts, other.starts + (0 if shared else len(self.order))]),
            np.concatenate([self.sizes, other.sizes]),
            np.concatenate([self.shapes, other.shapes]),
            np.concatenate([self.closed_by, other.closed_by]),
        )

    def flat(self) -> Ints:
        """The items of all batches, batch after batch."""
        return self.order.take(_runs(self.starts, self.sizes))

    def sums(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each batch's total of a value by item."""
        running = np.zeros(len(self.order) + 1, values.dtype)
        np.cumsum(values[self.order], out=running[1:])
        totals: NDArray[Any] = running[self.starts + self.sizes] - running[self.starts]
        return totals


def _runs(starts: Ints, sizes: Ints) -> Ints:
    """The positions of each run, one run after another."""
    positions: Ints = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    positions += np.arange(len(positions))
    return positions
