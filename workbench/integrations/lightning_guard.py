"""Refusing the epochs that Lightning would divide, cut short or partly repeat."""

import math
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.integrations.tracked import TrackedLoader
from workbench.integrations.wrappers import draws_on
from workbench.loading.sampler import PlanSampler
from workbench.loading.trainers import current_loaders, instances_of, lightning_trainers

_WARNING = "You're resuming from a checkpoint that ended before the epoch ended"
_DISTRIBUTING = ("lightning.fabric.utilities.distributed", "lightning_fabric.utilities.distributed")
_USE_ADAPTER = "wrap the DataLoader in wb.integrations.LightningLoader"


def trainers_on(sampler: PlanSampler, *, search: bool = True) -> Iterator[tuple[Any, int]]:
    """The Trainer that takes the sampler's batches without an adapter, and its loader's index."""
    for trainer in lightning_trainers(search=search):
        for index, loader in enumerate(current_loaders(trainer)):
            if not isinstance(loader, TrackedLoader) and draws_on(loader, sampler):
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
        #: By Lightning's fetcher: the epoch of a pass that began before it set one, or else None.
        self._read_ahead: weakref.WeakKeyDictionary[Any, int | None] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return SamplerGuard, ()

    def begin_pass(self, sampler: PlanSampler) -> None:
        """Lightning starts a DataLoader's workers before it sets the epoch, so that is set here."""
        for trainer, _ in trainers_on(sampler):
            fetcher = trainer.fit_loop._data_fetcher
            if trainer.training and fetcher is not None and fetcher not in self._read_ahead:
                PlanSampler.set_epoch(sampler, _coming_epoch(trainer.fit_loop))
                self._read_ahead[fetcher] = sampler.epoch

    def check_epoch(self, sampler: PlanSampler) -> None:
        """After it was set. Loops outside `fit` take every batch."""
        for trainer, index in trainers_on(sampler):
            fetcher = trainer.fit_loop._data_fetcher
            if trainer.state.fn != "fit" or fetcher is None:
                continue
            _require_expected_length(trainer, index, sampler.epoch)
            if not trainer.training:
                continue
            read_ahead = self._read_ahead.setdefault(fetcher, None)
            if read_ahead not in (None, sampler.epoch) and _keeps_first_pass(trainer):
                raise WorkbenchError(
                    f"Lightning starts at epoch {sampler.epoch}, but the training DataLoader is "
                    f"reading epoch {read_ahead} already; pass num_workers=0, or {_USE_ADAPTER}"
                )
            loop = trainer.fit_loop.epoch_loop
            ended = loop.batch_progress.is_last_batch and not loop.restarted_on_train_batch_end
            if loop.restarting and not ended:
                self.listen()


def require_not_distributed(sampler: PlanSampler) -> None:
    """Lightning and Fabric put a `DistributedSampler` around a DataLoader's own `sampler`."""
    modules = _DISTRIBUTING if sampler.world_size > 1 else ()
    around = [one for module in modules for one in instances_of(module, "_DatasetSamplerWrapper")]
    if any(draws_on(vars(one).get("_sampler"), sampler) for one in around):
        raise WorkbenchError(
            f"Lightning would divide this Sampler's batches among {sampler.world_size} ranks, "
            "which the plan does itself; pass it use_distributed_sampler=False, or make the "
            f"Sampler the batch_sampler and {_USE_ADAPTER}"
        )


def _coming_epoch(fit_loop: Any) -> int:
    """A checkpoint from the end of an epoch's last batch does not count that epoch yet."""
    epochs, batches = fit_loop.epoch_progress, fit_loop.epoch_loop.batch_progress
    is_uncounted = epochs.total.processed < epochs.total.started
    at_last_batch = batches.is_last_batch and batches.total.completed < batches.total.processed
    return int(epochs.current.processed + (is_uncounted and at_last_batch))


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
    steps = len(current_loaders(trainer)[index])
    limited = limit < 1 if isinstance(limit, float) else limit == expected
    if (steps > expected and not limited) or (steps < expected and trainer.training):
        raise WorkbenchError(
            f"epoch {epoch} of Lightning's {stage} DataLoader {index} has {steps:,} steps, but "
            f"Lightning takes every epoch to have {expected:,}; {_USE_ADAPTER}, or pass "
            "Sampler(..., epochs=max_epochs)"
        )


def _keeps_first_pass(trainer: Any) -> bool:
    """It begins a pass before it sets the epoch, and again after, except in a run's first epoch."""
    loop = trainer.fit_loop
    first = trainer.current_epoch == 0 or loop.is_resuming or loop.epoch_loop.restarting
    return bool(first and not loop._data_fetcher.fetched)
