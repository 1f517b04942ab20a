"""From timed batches to where an epoch's time goes, under the loader and under a plan."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Reals, by_step, by_update
from workbench.auditing.sample import Timed
from workbench.batching.advice import OVERHEAD, TARGET_COST
from workbench.batching.batches import Batches
from workbench.batching.strategy import ATTENTION_LENGTH
from workbench.corpus.corpus import Corpus
from workbench.costs.fitting import non_negative

WORK, PADDING, DATA, RANKS = "real work", "padding", "waiting for data", "the slowest rank"


class StepCost(NamedTuple):
    """A step's time: a constant, and terms in n·T, n·T², n·U and n·T·U."""

    coefficients: Reals

    @classmethod
    def usual(cls, unit: str) -> "StepCost":
        """Where no step was timed. Its unit is the cost of one frame or token."""
        return cls(np.array([OVERHEAD[unit], 1, 1 / ATTENTION_LENGTH, TARGET_COST[unit], 0]))

    @classmethod
    def fit(cls, timed: Sequence[Timed]) -> "StepCost":
        seconds = np.array([one.step for one in timed]).clip(1e-9)
        terms = _terms(np.array([one.shape for one in timed])) / seconds[:, None] ** 0.5
        # Where all shapes are alike, this weak claim of no constant decides the fit.
        no_constant = [0.01 / seconds.mean() ** 0.5, 0, 0, 0, 0]
        return cls(non_negative(np.vstack([terms, no_constant]), np.append(seconds**0.5, 0)))

    def scaled_to(self, timed: Sequence[Timed]) -> "StepCost":
        """So that these steps sum to what they took. The fit only tells shapes apart."""
        predicted = self.of(np.array([one.shape for one in timed])).sum()
        return StepCost(self.coefficients * sum(one.step for one in timed) / predicted)

    def of(self, shapes: NDArray[Any]) -> Reals:
        return np.asarray(_terms(shapes) @ self.coefficients)

    def without_padding(self, corpus: Corpus, batches: Batches) -> Reals:
        inputs, targets = corpus.input_lengths.astype(float), corpus.target_lengths
        targets = np.zeros_like(corpus.input_lengths) if targets is None else targets
        sums = map(batches.sums, (inputs, inputs * inputs, targets, inputs * targets))
        bare = np.column_stack([np.ones(len(batches)), *sums]) @ self.coefficients
        whole = self.of(batches.shapes)
        # Items that are joined into one row leave nothing to save, whatever attention costs there.
        is_full = batches.shapes[:, 0] * batches.shapes[:, 1] <= batches.sums(inputs)
        return np.where(
            is_full & (batches.shapes[:, 0] < batches.sizes), whole, bare.clip(0, whole)
        )


def _terms(shapes: NDArray[Any]) -> Reals:
    n, t, u = shapes.T.astype(float)
    return np.column_stack([np.ones_like(n), n * t, n * t * t, n * u, n * t * u])


def parts_of(
    corpus: Corpus, batches: Batches, cost: StepCost, world_size: int, accumulate: int
) -> dict[str, float]:
    """The time that one rank spends on these batches, in the order in which ranks take them."""
    steps = cost.of(batches.shapes)
    # Only whole updates count towards the waiting, since a sample may end within one.
    run = world_size * accumulate
    whole = np.resize(steps, max(run, len(steps) - len(steps) % run))
    slowest = by_update(by_step(whole, world_size), accumulate).max(axis=1).sum()
    busy, work = steps.sum() / world_size, cost.without_padding(corpus, batches).sum() / world_size
    idle = busy * max(0, slowest * world_size / whole.sum() - 1) if world_size > 1 else 0
    return {WORK: float(work), PADDING: float(busy - work), RANKS: float(idle)}
