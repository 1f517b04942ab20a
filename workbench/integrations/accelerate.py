"""The way into Accelerate."""

from collections.abc import Iterator
from typing import Any, NoReturn

from torch.utils.data import DataLoader

from workbench.errors import WorkbenchError, warn
from workbench.integrations.tracked import TrackedLoader, sampler_of
from workbench.integrations.trainer_guard import USE_BATCHES
from workbench.loading.loader import NotADataLoaderError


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

    @property
    def sampler(self) -> NoReturn:
        """What `skip_first_batches` asks for."""
        raise NotADataLoaderError(
            "an AccelerateLoader has no sampler, and needs no skip_first_batches: "
            "accelerator.load_state skips the batches that were done by itself. With a "
            f"transformers Trainer, {USE_BATCHES}"
        )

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
