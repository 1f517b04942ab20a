"""The way into Lightning."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from workbench.errors import WorkbenchError, require_int, warn
from workbench.integrations.lightning_guard import ResumeWarning
from workbench.integrations.tracked import TrackedLoader, sampler_of
from workbench.loading.loader import Loader
from workbench.loading.sampler import even_out
from workbench.loading.trainers import lightning_trainers

#: Each epoch that is evened out costs one planning before training starts.
MOST_EPOCHS_UNASKED = 100
_NO_POSITION = (
    "If the checkpoint was saved without LightningLoader, resume from the end of an epoch. "
    "Otherwise do not read trainer.estimated_stepping_batches before training starts, which makes "
    "Lightning drop the position; an epoch has len(loader) batches"
)


class LightningLoader(TrackedLoader):
    """Takes the place of a DataLoader on a `Sampler`, or of a `Loader`, in a Lightning Trainer.

    Lightning's checkpoints include the position, so a run resumes exactly within an epoch.

    Args:
        epochs: give each of the first so many epochs the same length, since Lightning asks only
            once. It defaults to the sampler's `epochs`, or else to 100.
    """

    batch_sampler = None  # Lightning asks a validation loader for one
    #: Set on the instance, so that it can be withdrawn: Lightning warns of a resume without a
    #: position only for a loader that lacks this method.
    load_state_dict: Any = None

    def __init__(self, dataloader: DataLoader[Any] | Loader, *, epochs: int | None = None) -> None:
        if isinstance(dataloader, Loader):
            super().__init__(dataloader)
        else:
            super().__init__(sampler_of(dataloader, "LightningLoader"))
            self.dataset = dataloader.dataset
        self._dataloader, self._started = dataloader, False
        if epochs is not None:
            even_out(self._sampler, require_int("epochs", epochs))
        elif not self.plan.min_count:
            even_out(self._sampler, MOST_EPOCHS_UNASKED)
        self._length: int | None = None
        #: How far Lightning's count is ahead: it takes an epoch that `max_steps` ended as done.
        self._ahead = 0
        self.load_state_dict, self._restored = self._restore, False
        self._resume_warning = ResumeWarning(_NO_POSITION)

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
        if not self._restored and lightning_trainers():
            self.load_state_dict = None
            self._resume_warning.listen()

    def __len__(self) -> int:
        """A whole epoch, also after a resume: Lightning counts on from the batches it has done."""
        self._stop_listening()
        if self._length is None:
            self._length = self.plan.steps
        return self._length

    def __iter__(self) -> Iterator[Any]:
        self._stop_listening()
        self._advance_if_done()
        self._started = True
        if self.plan.steps > len(self):
            raise WorkbenchError(
                f"epoch {self.epoch} has {self.plan.steps:,} steps, but Lightning takes every "
                f"epoch to have {len(self):,}; pass LightningLoader(..., epochs=max_epochs)"
            )
        yield from self._counted(self._dataloader)

    def _stop_listening(self) -> None:
        self._resume_warning.stop_listening()
        self.load_state_dict = self._restore

    def _restore(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._started = self._restored = True
        if self.plan.done_before:
            raise WorkbenchError(
                f"this checkpoint is from within an epoch on {self.plan.done_before[0][0]} ranks, "
                "and Lightning cannot count the rest on another number; resume on as many, or "
                "from the end of an epoch"
            )
