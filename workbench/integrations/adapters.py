"""The adapters for Lightning and Accelerate: a DataLoader with a position that can be saved."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from workbench.batching.plan import Plan
from workbench.errors import WorkbenchError, require_int, warn
from workbench.loading.loader import Loader
from workbench.loading.sampler import PlanSampler
from workbench.loading.state import Epochs, state_of
from workbench.loading.trainers import lightning_trainers, resumes_within_epoch

#: Each epoch that is evened out costs one planning before training starts.
MOST_EPOCHS_UNASKED = 100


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


class AccelerateLoader(TrackedLoader):
    """Takes the place of ``accelerator.prepare(dataloader)``, for a DataLoader on a `Sampler`.

    Batches go to the accelerator's device. A whole pass advances the epoch, and `set_epoch`, here
    or on the sampler, chooses another. ``accelerator.save_state`` and ``load_state`` include the
    position, so a run resumes within an epoch, on any number of ranks.
    """

    def __init__(self, accelerator: Any, dataloader: DataLoader[Any]) -> None:
        from accelerate.data_loader import prepare_data_loader

        super().__init__(sampler_of(dataloader, "AccelerateLoader"))
        self.dataset = dataloader.dataset
        ours = self._sampler.rank, self._sampler.world_size
        theirs = accelerator.process_index, accelerator.num_processes
        if theirs != ours:
            raise WorkbenchError(
                f"Accelerate's (rank, world size) is {theirs}, but the sampler's is {ours}; "
                "pass Accelerate's to Sampler as rank= and world_size="
            )
        steps, mixed = accelerator.gradient_accumulation_steps, self.plan.accumulate
        if steps % mixed:
            warn(
                f"the strategy mixes lengths over {mixed} batches, but an update takes {steps}; "
                f"set gradient_accumulation_steps={mixed}"
            )
        # As for one process, since the plan is sharded already. It still moves the batches, and
        # tells `accelerator.accumulate` where an epoch ends.
        self._prepared = prepare_data_loader(
            dataloader,
            accelerator.device,
            num_processes=1,
            process_index=0,
            put_on_device=accelerator.device_placement,
            dispatch_batches=False,
            non_blocking=accelerator.non_blocking,
        )
        accelerator.register_for_checkpointing(self)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. A position that was restored in it is kept."""
        self._sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return self.plan.steps - self._sampler.first_step

    def __iter__(self) -> Iterator[Any]:
        self._advance_if_done()
        self._prepared.set_epoch(self.epoch)
        try:
            yield from self._counted(self._prepared)
        finally:  # a loop may also leave after the last batch, without asking for another
            self._advance_if_done()


class LightningLoader(TrackedLoader):
    """Takes the place of a DataLoader on a `Sampler`, or of a `Loader`, in a Lightning Trainer.

    Lightning's checkpoints include the position, so a run resumes exactly within an epoch.

    Args:
        epochs: give each of the first so many epochs the same length, since Lightning asks only
            once. It defaults to the sampler's `epochs`, or else to 100.
    """

    batch_sampler = None  # Lightning asks a validation loader for one

    def __init__(self, dataloader: DataLoader[Any] | Loader, *, epochs: int | None = None) -> None:
        if isinstance(dataloader, Loader):
            super().__init__(dataloader)
        else:
            super().__init__(sampler_of(dataloader, "LightningLoader"))
            self.dataset = dataloader.dataset
        self._dataloader = dataloader
        self._started = self._restored = False
        if epochs is not None:
            self._sampler.even_out(require_int("epochs", epochs))
        elif not self.plan.min_count:
            self._sampler.even_out(MOST_EPOCHS_UNASKED)
        self._length: int | None = None
        #: How far Lightning's count is ahead: it takes an epoch that `max_steps` ended as done.
        self._ahead = 0

    @property
    def sampler(self) -> "LightningLoader":
        """Where Lightning looks for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass, unless a restored position is still to be used."""
        sampler = self._sampler
        # Resumed after `max_steps` at an epoch's end, Lightning takes one batch for a whole epoch.
        one_taken = sampler.first_step == 0 and 1 == sampler.steps_done < self.plan.steps
        if sampler.resuming and (one_taken or sampler.steps_done == sampler.first_step):
            self._ahead = max(0, epoch - self.epoch)
            sampler.keep_position()
            return
        if not self._started and epoch < self.epoch:
            warn(f"Lightning chooses the epochs, and starts at {epoch}, not {self.epoch}")
        sampler.set_epoch(max(0, epoch - self._ahead))
        if not self._restored and any(map(resumes_within_epoch, lightning_trainers())):
            raise WorkbenchError(
                "Lightning resumes within an epoch but has restored no position in it, so it would "
                "repeat the epoch's start. If the checkpoint was saved without LightningLoader, "
                "resume from the end of an epoch. Otherwise do not read "
                "trainer.estimated_stepping_batches before training starts, which makes Lightning "
                "drop the position; an epoch has len(loader) batches"
            )

    def __len__(self) -> int:
        """A whole epoch, also after a resume: Lightning counts on from the batches it has done."""
        if self._length is None:
            self._length = self.plan.steps
        return self._length

    def __iter__(self) -> Iterator[Any]:
        self._advance_if_done()
        self._started = True
        if self.plan.steps > len(self):
            raise WorkbenchError(
                f"epoch {self.epoch} has {self.plan.steps:,} steps, but Lightning takes every "
                f"epoch to have {len(self):,}; pass LightningLoader(..., epochs=max_epochs)"
            )
        yield from self._counted(self._dataloader)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._started = self._restored = True
        if self.plan.done_before:
            raise WorkbenchError(
                f"this checkpoint is from within an epoch on {self.plan.done_before[0][0]} ranks, "
                "and Lightning cannot count the rest on another number; resume on as many, or "
                "from the end of an epoch"
            )
