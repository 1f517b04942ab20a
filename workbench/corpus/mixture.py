"""Which items of a mixture's corpora an epoch holds.

Each corpus is an endless series of shuffled passes, laid end to end by input length. Epoch e takes
the e-th stretch of its share's length from that series, so it needs no earlier epoch.
"""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Reals, groups
from workbench.corpus.durations import Timing
from workbench.errors import WorkbenchError, require_between, require_choice, some, warn

if TYPE_CHECKING:
    import pandas as pd

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Mixture:
    names: tuple[str, ...]
    #: Each item's corpus, as a place in `names`.
    members: NDArray[Any]
    weights: tuple[float, ...] | None = None
    temperature: float | None = None
    #: How long each corpus's frames last; empty if they are all timed as the whole is.
    timings: tuple[Timing, ...] = ()

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or self.temperature is not None

    @property
    def setting(self) -> str:
        """The argument of `mix` that gives these shares; empty for each item once."""
        if self.weights is not None:
            return f"weights={dict(zip(self.names, self.weights, strict=True))}"
        return "" if self.temperature is None else f"temperature={self.temperature}"

    def weighted(self, weights: Mapping[str, float] | None, temperature: object) -> "Mixture":
        if weights is not None and temperature is not None:
            raise WorkbenchError("give a mixture weights or a temperature, not both")
        if temperature is not None:
            temperature = require_between("temperature", temperature, 0.01, np.inf)
        numbers = None if weights is None else checked_weights(weights, self.names)
        return dataclasses.replace(self, weights=numbers, temperature=temperature)

    def take(self, items: Ints) -> "Mixture":
        return dataclasses.replace(self, members=self.members[items])

    def with_extra_frames(self, frames: int) -> "Mixture":
        timings = tuple(timing.with_extra_frames(frames) for timing in self.timings)
        return dataclasses.replace(self, timings=timings)

    def parts(self) -> dict[str, Ints]:
        """The items of each corpus that has any."""
        return {self.names[k]: items for k, items in groups(self.members)}

    def totals(self, lengths: Ints, items: Ints | Mask | slice = slice(None)) -> Reals:
        """Each corpus's input length among these items."""
        return np.bincount(self.members[items], lengths[items], len(self.names)).astype(float)

    def shares(self, sizes: Reals) -> Reals:
        """Of an epoch's input length, given each corpus's own."""
        parts = (sizes / max(1, sizes.max())) ** (1 / (self.temperature or 1))
        parts = np.array(parts if self.weights is None else self.weights) * (sizes > 0)
        return np.asarray(parts / (parts.sum() or 1))

    def draw(self, lengths: Ints, among: Mask | None, seed: int, epoch: int) -> Ints | None:
        if not self.is_weighted:
            return None
        lengths = np.maximum(lengths, 1, dtype=np.int32, casting="unsafe")  # each needs a place
        if among is not None:
            lengths *= among
        sizes = self.totals(lengths)
        if gone := np.flatnonzero((sizes == 0) & (np.array(self.weights or 1) > 0)).tolist():
            names = some([self.names[k] for k in gone])
            warn(f"no item of {names} is left, so the mixture's other corpora fill the epoch")
        quotas = np.rint(self.shares(sizes) * sizes.sum()).astype(np.int64).tolist()
        counts = np.zeros(len(lengths), np.int32)
        for k, quota in enumerate(quotas):
            if quota:
                items = (self.members == k) & (lengths > 0)
                own, stream = lengths[items], (seed, zlib.crc32(self.names[k].encode()))
                before, after = (_draws_until(own, e * quota, *stream) for e in (epoch, epoch + 1))
                counts[items] = after[0] - before[0] + (after[1] - before[1].astype(np.int32))
        return np.repeat(np.arange(len(lengths)), counts)

    def table(
        self, lengths: Ints, seconds: Reals | None, drawn: Ints | None, epochs: float
    ) -> "pd.DataFrame":
        """By the weights, or as measured on the `drawn` items of one epoch. Text has no seconds."""
        from workbench.table import Table

        sizes = self.totals(lengths)
        taken = self.shares(sizes) * sizes.sum() if drawn is None else self.totals(lengths, drawn)
        seen, epochs = taken / sizes.clip(1), require_between("epochs", epochs, 0, 1e9)
        columns: dict[str, Any] = {"items": np.bincount(self.members, minlength=len(sizes))}
        if seconds is None:
            columns["tokens"] = sizes.astype(int)
        else:
            columns["hours"] = np.bincount(self.members, seconds, len(sizes)) / 3600
        columns |= {"share_of_data": sizes / max(1, sizes.sum())}
        columns |= {"share_of_epoch": taken / max(1, taken.sum())}
        columns |= {"seen_per_epoch": seen, "seen_in_run": seen * epochs}
        return Table(columns, index=list(self.names)).rename_axis("corpus")


def checked_weights(weights: Mapping[str, float], names: Sequence[str]) -> tuple[float, ...]:
    if not isinstance(weights, Mapping):
        raise WorkbenchError(f'weights must be {{"name": number}}, got {weights!r:.60}')
    for name in weights:
        require_choice("corpus in weights", name, names)
    if missing := [name for name in names if name not in weights]:
        raise WorkbenchError(f"weights has none for {some(missing)}; 0 leaves a corpus out")
    numbers = tuple(require_between(f"the weight of {n}", weights[n], 0, 1e300) for n in names)
    if not any(numbers):
        raise WorkbenchError("every weight is 0; give at least one corpus more")
    return numbers


def _draws_until(lengths: NDArray[Any], point: int, seed: int, stream: int) -> tuple[int, Mask]:
    """The whole passes before this point, and the items of the next whose middle is before it."""
    passes, rest = divmod(point, int(lengths.sum()))
    reached = np.zeros(len(lengths), bool)
    if rest:
        key = np.random.SeedSequence([seed, passes], spawn_key=[0, stream])
        # The index in the low bits breaks ties, and makes one sort of numbers enough.
        keys, low = np.random.PCG64(key).random_raw(len(lengths)), len(lengths).bit_length()
        keys <<= np.uint64(low)
        keys |= np.arange(len(lengths), dtype=np.uint64)
        keys.sort()
        keys &= np.uint64((1 << low) - 1)
        ordered = lengths[order := keys.view(np.int64)]
        ends = np.cumsum(ordered, dtype=np.int64)
        cut = int(np.searchsorted(ends, rest))  # the item that the point falls in
        reached[order[: cut + int(2 * ends[cut] - ordered[cut] < 2 * rest)]] = True
    return passes, reached
