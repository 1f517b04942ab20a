"""Refusing the epochs that Lightning would cut short or partly repeat."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.integrations.wrappers import draws_on
from workbench.loading.sampler import PlanSampler
from workbench.loading.trainers import loaders_in_fit, running_trainers

_WARNING = "You're resuming from a checkpoint that ended before the epoch ended"
_USE_ADAPTER = "wrap the DataLoader in wb.integrations.LightningLoader"


def fits_on(sampler: PlanSampler) -> Iterator[tuple[Any, int]]:
    """The Trainer whose `fit` is taking the sampler's batches, and its loader's index."""
    for trainer in running_trainers():
        for index, loader in enumerate(loaders_in_fit(trainer)):
            if draws_on(getattr(loader, "_index_sampler", None), sampler):
                yield trainer, index


class ResumeWarning:
    """Makes an error of Lightning's warning that it resumes within an epoch without a position.

    It tells the DataLoader nothing, and would train on the epoch's start again in place of its
    end. The warning comes after it sets the epoch, and before it takes a batch.
    """

    def __init__(self, way_out: str) -> None:
        self._way_out = way_out
        self._listener: Callable[..., None] | None = None
        self._usual: Any = None

    def listen(self) -> None:
        self.stop_listening()
        usual = warnings.showwarning

        def listener(message: Warning | str, *place: Any, **more: Any) -> None:
            if self._listener is listener and str(message).startswith(_WARNING):
                self.stop_listening()
                raise WorkbenchError(
                    "Lightning resumes within an epoch but has restored no position in it, so it "
                    f"would repeat the epoch's start. {self._way_out}"
                )
            usual(message, *place, **more)

        warnings.filterwarnings("always", _WARNING)
        self._usual = usual
        self._listener = warnings.showwarning = listener

    def stop_listening(self) -> None:
        if warnings.showwarning is self._listener:
            warnings.showwarning = self._usual
        self._listener = self._usual = None


class SamplerGuard(ResumeWarning):
    """For a sampler without an adapter."""

    def __init__(self) -> None:
        super().__init__(
            f"Resume from the end of an epoch, and {_USE_ADAPTER}, whose checkpoints resume at "
            "any step"
        )

    def check(self, sampler: PlanSampler, before: int) -> None:
        """After the sampler's epoch was set, which had been `before`."""
        for trainer, index in fits_on(sampler):
            _require_expected_length(trainer, index, sampler.epoch)
            if not trainer.training:
                continue
            if sampler.epoch != before and _keeps_what_workers_read(trainer, index):
                raise WorkbenchError(
                    f"Lightning starts at epoch {sampler.epoch}, but the training DataLoader's "
                    f"workers are reading epoch {before} already; {_USE_ADAPTER}"
                )
            loop = trainer.fit_loop.epoch_loop
            ended = loop.batch_progress.is_last_batch and not loop.restarted_on_train_batch_end
            if loop.restarting and not ended:
                self.listen()


def _require_expected_length(trainer: Any, index: int, epoch: int) -> None:
    """Lightning stops at the length that it first read, and validates only once it is reached."""
    if trainer.training:
        stage, limit = "training", trainer.limit_train_batches
        expected = trainer.fit_loop._combined_loader.limits[index]
    else:
        stage, limit = "validation", trainer.limit_val_batches
        expected = trainer.num_val_batches[index]
    if math.isinf(expected):
        return
    steps = len(loaders_in_fit(trainer)[index])
    limited = limit < 1 if isinstance(limit, float) else limit == expected
    if (steps > expected and not limited) or (steps < expected and trainer.training):
        raise WorkbenchError(
            f"epoch {epoch} of Lightning's {stage} DataLoader {index} has {steps:,} steps, but "
            f"Lightning takes every epoch to have {expected:,}; {_USE_ADAPTER}, or pass "
            "Sampler(..., epochs=max_epochs)"
        )


def _keeps_what_workers_read(trainer: Any, index: int) -> bool:
    """It starts them before it sets the epoch, and again after, except in a run's first epoch."""
    loop = trainer.fit_loop
    first = trainer.current_epoch == 0 or loop.is_resuming or loop.epoch_loop.restarting
    return bool(
        first and loaders_in_fit(trainer)[index].num_workers and not loop._data_fetcher.fetched
    )
