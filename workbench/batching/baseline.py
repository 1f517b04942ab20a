"""A sample of someone else's batches, to hold plans against."""

from dataclasses import dataclass

import numpy as np

from workbench.arrays import by_step
from workbench.batching.batches import Batches
from workbench.batching.metrics import Metrics, measure
from workbench.batching.strategy import Strategy, default_cost
from workbench.corpus.corpus import Corpus


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Baseline:
    """What `compare` and the tuner need of an audited loader."""

    #: The lengths of the items that were sampled.
    corpus: Corpus
    #: Of those items, in the order in which ranks would take them.
    batches: Batches
    #: The best setting of ours within the same peak size.
    strategy: Strategy
    world_size: int
    accumulate: int

    def update_size(self, world_size: int) -> float:
        """The real input of a mean update, over all ranks."""
        mean = self.corpus.input_lengths.sum() / len(self.batches)
        return float(mean * world_size * self.accumulate)

    def metrics(self, world_size: int | None = None, items: int | None = None) -> Metrics:
        """As `Plan.metrics`, with the counts scaled to a corpus of so many `items`."""
        world = world_size or self.world_size
        costs = by_step(default_cost(*self.batches.shapes.T), world)
        updates = np.arange(len(self.batches)) // (world * self.accumulate)
        found = measure(
            *(self.corpus, self.batches, costs, updates),
            accumulate=self.accumulate,
            budget=None,
            following=None,
        )
        batches = round(len(self.batches) * (items or len(self.corpus)) / len(self.corpus))
        return found | {"batches": batches, "steps": -(-batches // world)}
