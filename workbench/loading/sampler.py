"""A plan as the `batch_sampler` of anyone's DataLoader."""

import dataclasses
from collections.abc import Iterator

from torch.utils.data import BatchSampler

from workbench.batching.plan import Plan
from workbench.errors import WorkbenchError
from workbench.loading.epochs import Epochs


class PlanSampler(Epochs, BatchSampler):
    """This rank's batches as lists of corpus indices. It knows of no framework."""

    def __len__(self) -> int:
        return self.full_plan().steps - self.first_step

    def __iter__(self) -> Iterator[list[int]]:
        for batch in self.full_plan().for_rank(self.rank)[self.first_step :]:
            yield batch.tolist()

    def even_out(self, epochs: int, first: int = 0) -> None:
        """Give so many epochs from the `first` on the same length, unless that was done already."""
        if not self._plan.min_count:
            numbers = range(first, first + epochs)
            plans = (dataclasses.replace(self._plan, epoch=e, world_size=1) for e in numbers)
            self.even_out_to(max(map(len, plans)))

    def even_out_to(self, batches: int) -> None:
        """Split batches until every epoch takes at least the steps that so many would."""
        self._plan = dataclasses.replace(self._plan, min_count=batches)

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
