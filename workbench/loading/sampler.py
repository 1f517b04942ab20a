"""A plan as the `batch_sampler` of anyone's DataLoader."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch.utils.data import BatchSampler, Dataset

from workbench.batching.plan import Plan
from workbench.errors import WorkbenchError
from workbench.loading.state import Epochs


class Items(list[Any]):
    """A batch's indices or samples. `rows` lists the same again, a list for each row."""

    #: How many consecutive items each row holds; None for one.
    row_sizes: Sequence[int] | None = None
    #: The epoch, step and rank of a `Sampler`'s batch.
    place = (0, 0, 0)

    @property
    def rows(self) -> list[list[Any]]:
        rest = iter(self)
        return [list(itertools.islice(rest, size)) for size in self.row_sizes or [1] * len(self)]

    def __getattr__(self, name: str) -> Any:
        cut_set = getattr(sys.modules.get("lhotse"), "CutSet", None)
        hint = ". A Lhotse dataset needs cuts: make the sampler as wb.Sampler(cuts, strategy)"
        is_for_cuts = cut_set is not None and hasattr(cut_set, name)
        raise AttributeError(f"a batch of indices has no {name!r}{hint if is_for_cuts else ''}")

    def read_from(self, dataset: Any) -> Any:
        """The samples at these indices, in the same rows."""
        together = getattr(dataset, "__getitems__", None)
        return self.holding(together(list(self)) if together else [dataset[i] for i in self])

    def holding(self, samples: Any) -> Any:
        """Anything but a list is a batch that its dataset has made already, and stays as it is."""
        if isinstance(samples, list):
            samples = Items(samples)
            samples.row_sizes = self.row_sizes
        return samples


class InRows(Dataset[Any]):
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]

    def __getitems__(self, indices: Items) -> Any:
        if not isinstance(indices, Items):
            raise WorkbenchError("a dataset from with_rows needs its Sampler as the batch_sampler")
        return indices.read_from(self.dataset)


class PlanSampler(Epochs, BatchSampler):
    """This rank's batches as lists of corpus indices. It knows of no framework."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.plan.augment is not None:
            raise WorkbenchError(
                "a sampler gives only indices, so nothing would be augmented; use wb.Loader, or "
                "augment in your dataset and leave room for that with stretch="
            )

    def __len__(self) -> int:
        return self.full_plan().steps - self.first_step

    def __iter__(self) -> Iterator[list[int]]:
        plan, rank = self.full_plan(), self.rank
        for step in range(self.first_step, plan.steps):
            b = step * plan.world_size + rank
            indices = Items(plan[b].tolist())
            indices.place = plan.epoch, step, rank
            if plan.strategy.packs:
                indices.row_sizes = np.bincount(plan.batches.row_of(b)).tolist()
            yield indices

    @property
    def accumulate(self) -> int:
        """The batches to accumulate into one update: the strategy's `mix_updates`, or else 1."""
        return self._plan.accumulate

    def with_rows(self, dataset: Any) -> Dataset[Any]:
        """The dataset for a DataLoader whose collate function needs the rows of `Packed`.

        That function gets its usual list of samples, whose `rows` is a list of them for each row.
        """
        return InRows(dataset)

    def full_plan(self) -> Plan:
        """The plan, which has to have a batch for every rank in every step."""
        plan = self.plan
        if len(plan) % plan.world_size:
            raise WorkbenchError(
                f"{plan.batches.sizes.sum():,} items in {plan.steps:,} steps leave one of "
                f"{plan.world_size} ranks without a batch; use fewer ranks, larger batches, "
                'tail="drop", or wb.Loader, which gives that rank an empty batch'
            )
        return plan
