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

    def even_out(self, epochs: int) -> None:
        """Give each of the first so many epochs the same length, unless that was done already."""
        if not self._plan.min_count:
            plans = (dataclasses.replace(self._plan, epoch=e, world_size=1) for e in range(epochs))
            self._plan = dataclasses.replace(self._plan, min_count=max(map(len, plans)))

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
