"""One batch of a plan, as all that a worker needs to be told to read it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints, Reals
from workbench.batching.plan import Plan
from workbench.loading.collate import NO_MINIMUM, MinShape


class BatchRequest(NamedTuple):
    seed: int
    epoch: int
    indices: Ints
    size: MinShape = NO_MINIMUM
    #: Where items are packed: the row of each, and the strategy's `spacing`.
    row_of: Ints | None = None
    spacing: tuple[int, int] = (0, 1)
    #: Where an epoch may draw an item twice: a number that tells each draw from its others.
    draws: Ints | None = None
    speeds: Reals | None = None

    @classmethod
    def of(cls, plan: Plan, b: int) -> "BatchRequest":
        """A rank without a batch gets no rows, or all filler where shapes are static."""
        strategy, corpus = plan.strategy, plan.corpus
        static = zip(strategy.static_widths, corpus.widths.fixed, strict=True)
        fixed_inputs, fixed_targets = (any(pair) for pair in static)
        indices = plan[b] if b < len(plan) else np.empty(0, np.int64)
        n, t, u = plan.shapes[min(b, len(plan) - 1)].tolist()
        size = MinShape(n * strategy.static_rows, t * fixed_inputs, u * fixed_targets)
        request = cls(plan.seed, plan.epoch, indices, size)
        if corpus.is_weighted and len(indices):
            request = request._replace(draws=plan.batches.starts[b] + np.arange(len(indices)))
        if strategy.packs:
            row_of = plan.batches.row_of(b) if len(indices) else indices
            request = request._replace(row_of=row_of, spacing=strategy.spacing)
        return request if plan.speeds is None else request._replace(speeds=plan.speeds[indices])

    def only(self, kept: NDArray[Any]) -> "BatchRequest":
        by_item = {k: x[kept] for k, x in self._asdict().items() if isinstance(x, np.ndarray)}
        return self._replace(**by_item)

    def row_starts(self) -> list[int]:
        """The items that begin a row. Without `row_of`, all do."""
        if self.row_of is None:
            return list(range(len(self.indices)))
        return [int(k) for k in np.flatnonzero(np.diff(self.row_of, prepend=-1))]

    def rows(self) -> list["BatchRequest"]:
        """Each row alone."""
        return list(map(self.only, np.split(np.arange(len(self.indices)), self.row_starts()[1:])))

    def speed_of(self, k: int) -> float:
        return 1.0 if self.speeds is None else float(self.speeds[k])

    def rng(self, k: int, *, for_audio: bool = False) -> np.random.Generator:
        """For augmenting its item k alike on any rank, in any worker, and after a resume."""
        stream = 1 if self.draws is None else 2 + self.draws.item(k)
        key = [self.seed, self.epoch, self.indices.item(k), stream]
        return np.random.default_rng([*key, 1] if for_audio else key)
