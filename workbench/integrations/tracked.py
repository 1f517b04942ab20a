"""A user's DataLoader with a position that can be saved, which is what the adapters share."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from workbench.batching.plan import Plan
from workbench.errors import WorkbenchError
from workbench.loading.epochs import Epochs
from workbench.loading.sampler import PlanSampler
from workbench.loading.state import state_of


def sampler_of(dataloader: DataLoader[Any], adapter: str) -> PlanSampler:
    """For the adapter of that name."""
    sampler = getattr(dataloader, "batch_sampler", None)
    if not (isinstance(sampler, PlanSampler) and hasattr(dataloader, "dataset")):
        raise WorkbenchError(
            f"{adapter} needs DataLoader(dataset, batch_sampler=wb.Sampler(...)) as you built it, "
            f"not wrapped or prepared; got {dataloader!r:.80} on {sampler!r:.80}"
        )
    if not getattr(dataloader, "in_order", True):
        raise WorkbenchError("a position cannot be saved with in_order=False; leave it out")
    return sampler


class TrackedLoader:
    """It counts the batches that the loop received, not those that workers read ahead."""

    def __init__(self, sampler: Epochs) -> None:
        self._sampler = sampler

    @property
    def epoch(self) -> int:
        return self._sampler.epoch

    @property
    def plan(self) -> Plan:
        """The current epoch, for all ranks."""
        return self._sampler.plan

    def state_dict(self) -> dict[str, Any]:
        """After an epoch's last batch, that is the start of the next."""
        plan, done = self.plan, self._sampler.steps_done
        if done == plan.steps:
            plan, done = dataclasses.replace(plan, epoch=plan.epoch + 1, done_before=()), 0
        return state_of(plan, done)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sampler.restore(state)

    def _counted(self, batches: Iterable[Any]) -> Iterator[Any]:
        """A pass starts at the restored position while that epoch lasts, and else at the first."""
        sampler = self._sampler
        if isinstance(sampler, PlanSampler):
            self._require_planned_batches(sampler)
        sampler.steps_done, resuming = sampler.first_step, sampler.resuming
        for done, batch in enumerate(batches, sampler.first_step + 1):
            # A `Loader` would by itself keep a restored position for one pass only.
            sampler.steps_done, sampler.resuming = done, resuming
            yield batch

    def _require_planned_batches(self, sampler: PlanSampler) -> None:
        if list(map(sorted, sampler)) != list(map(sorted, PlanSampler.__iter__(sampler))):
            raise WorkbenchError(
                f"{type(self).__name__} keeps a position in the plan, but {type(sampler).__name__} "
                "gives other batches than super().__iter__(); choose items with corpus.select, "
                "or use that sampler without the adapter"
            )

    def _advance_if_done(self) -> None:
        if self._sampler.steps_done == self.plan.steps:
            self._sampler.set_epoch(self.epoch + 1)
