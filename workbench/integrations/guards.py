"""Refusing what Lightning, Accelerate or a transformers Trainer would do to a plain `Sampler`.

They would divide its batches among the ranks again, cut an epoch short, or repeat part of one.
"""

import dataclasses
import gc
import inspect
import math
import sys
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from torch.utils.data import BatchSampler, DataLoader

from workbench.errors import WorkbenchError
from workbench.integrations.adapters import TrackedLoader
from workbench.loading.sampler import PlanSampler
from workbench.loading.trainers import (
    accelerate_processes,
    current_loaders,
    instances_of,
    lightning_trainers,
    resumes_within_epoch,
)

_MOST_REFERENCES = 8
_DISTRIBUTING = ("lightning.fabric.utilities.distributed", "lightning_fabric.utilities.distributed")
_FOR_LIGHTNING = "wrap the DataLoader in wb.integrations.LightningLoader"
_FOR_ACCELERATE = (
    "use wb.integrations.AccelerateLoader(accelerator, dataloader) in place of "
    "accelerator.prepare(dataloader)"
)
_FOR_TRAINER = (
    "call wb.use_batches(trainer, corpus, strategy) and remove your own get_train_dataloader"
)
DIVIDED_AGAIN = (
    "this Sampler's batches would be divided among the ranks, which the plan does itself. In "
    f"Accelerate, {_FOR_ACCELERATE}, or iterate over the DataLoader without preparing it. In "
    "Lightning, pass use_distributed_sampler=False, or make the Sampler the batch_sampler and "
    f"{_FOR_LIGHTNING}. With a transformers Trainer, {_FOR_TRAINER}"
)
#: By Lightning's fetcher and a sampler's id: the epoch of a pass that began before Lightning set
#: one, or else None.
_READ_AHEAD = weakref.WeakKeyDictionary[Any, dict[int, int | None]]()


def _draws_on(source: Any, sampler: PlanSampler) -> bool:
    """Whether it is the sampler, holds it, or names it in its `__iter__`."""
    if isinstance(source, PlanSampler) or type(source) is BatchSampler:
        return source is sampler
    level = [source, getattr(type(source), "__iter__", None)]
    seen: set[int] = set()
    for _ in range(_MOST_REFERENCES):
        new = {id(one): one for one in level if gc.is_tracked(one) and id(one) not in seen}
        if id(sampler) in new:
            return True
        seen.update(new)
        level = [part for one in new.values() for part in _parts(one)]
    return False


def _parts(thing: Any) -> list[Any]:
    if issubclass(type(thing), DataLoader):  # and not its dataset, which may be millions of objects
        return [thing.batch_sampler, thing.sampler]
    if inspect.isfunction(thing):
        named = [thing.__globals__.get(name) for name in thing.__code__.co_names]
        return [*named, thing.__closure__]
    return [] if isinstance(thing, type | ModuleType) else gc.get_referents(thing)


def may_be_divided(sampler: PlanSampler) -> bool:
    for trainer in lightning_trainers():
        connector = trainer._accelerator_connector
        return bool(trainer.world_size > 1 and connector.use_distributed_sampler)
    return accelerate_processes() > 1 or bool(_shards_around(sampler))


# Lightning


def trainers_on(sampler: PlanSampler, *, search: bool = True) -> Iterator[tuple[Any, int]]:
    """The Trainer that takes the sampler's batches without an adapter, and its loader's index."""
    for trainer in lightning_trainers(search=search):
        for index, loader in enumerate(current_loaders(trainer)):
            if not isinstance(loader, TrackedLoader) and _draws_on(loader, sampler):
                yield trainer, index


def set_coming_epoch(sampler: PlanSampler) -> None:
    """As a pass begins. Lightning starts a DataLoader's workers before it sets the epoch."""
    for trainer, _ in trainers_on(sampler):
        loop = trainer.fit_loop
        if not trainer.training or loop._data_fetcher is None:
            continue
        read_ahead = _READ_AHEAD.setdefault(loop._data_fetcher, {})
        if id(sampler) not in read_ahead:
            PlanSampler.set_epoch(sampler, _coming_epoch(loop))
            read_ahead[id(sampler)] = sampler.epoch


def require_whole_lightning_epoch(sampler: PlanSampler) -> None:
    """After the epoch was set. Loops outside `fit` take every batch."""
    for trainer, index in trainers_on(sampler):
        fetcher, loop = trainer.fit_loop._data_fetcher, trainer.fit_loop.epoch_loop
        if trainer.state.fn != "fit" or fetcher is None:
            continue
        _require_expected_length(trainer, index, sampler.epoch)
        if not trainer.training:
            continue
        read_ahead = _READ_AHEAD.setdefault(fetcher, {}).setdefault(id(sampler), None)
        if read_ahead not in (None, sampler.epoch) and _keeps_first_pass(trainer):
            raise WorkbenchError(
                f"Lightning starts at epoch {sampler.epoch}, but the training DataLoader is "
                f"reading epoch {read_ahead} already; pass num_workers=0, or {_FOR_LIGHTNING}"
            )
        ended = loop.batch_progress.is_last_batch and not loop.restarted_on_train_batch_end
        keeps_position = hasattr(current_loaders(trainer)[index], "load_state_dict")
        if resumes_within_epoch(trainer) and not (ended or keeps_position):
            raise WorkbenchError(
                "Lightning resumes within an epoch but has restored no position in it, so it would "
                f"repeat the epoch's start. Resume from the end of an epoch, and {_FOR_LIGHTNING}, "
                "whose checkpoints resume at any step"
            )


def require_not_distributed(sampler: PlanSampler) -> None:
    """Lightning and Fabric put a `DistributedSampler` around a DataLoader's own `sampler`."""
    modules = _DISTRIBUTING if sampler.world_size > 1 else ()
    around = [one for module in modules for one in instances_of(module, "_DatasetSamplerWrapper")]
    if any(_draws_on(vars(one).get("_sampler"), sampler) for one in around):
        raise WorkbenchError(DIVIDED_AGAIN)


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
            f"Lightning takes every epoch to have {expected:,}; {_FOR_LIGHTNING}, or pass "
            "Sampler(..., epochs=max_epochs)"
        )


def _keeps_first_pass(trainer: Any) -> bool:
    """It begins a pass before it sets the epoch, and again after, except in a run's first epoch."""
    loop = trainer.fit_loop
    first = trainer.current_epoch == 0 or loop.is_resuming or loop.epoch_loop.restarting
    return bool(first and not loop._data_fetcher.fetched)


# Accelerate, by its record of the loop that is running


def prepared_around(sampler: PlanSampler) -> Any:
    """The prepared DataLoader that is being iterated, if its batches are this sampler's."""
    if "accelerate.data_loader" not in sys.modules:
        return None
    from accelerate.state import GradientState

    loader = GradientState().active_dataloader
    return loader if loader is not None and _draws_on(_layers(loader)[-1], sampler) else None


def _shards_around(sampler: PlanSampler) -> list[Any]:
    """A `BatchSamplerShard` that is made by hand is in no record of Accelerate's."""
    shards = instances_of("accelerate.data_loader", "BatchSamplerShard")
    return [shard for shard in shards if _draws_on(vars(shard).get("batch_sampler"), sampler)]


def require_undivided(sampler: PlanSampler) -> None:
    loader = prepared_around(sampler)
    if loader is None and (sampler.world_size == 1 or not accelerate_processes()):
        return
    parts = max((shard.num_processes for shard in _shards_around(sampler)), default=1)
    if loader is not None:
        from accelerate.data_loader import DataLoaderDispatcher

        if isinstance(loader, DataLoaderDispatcher):
            parts = loader.state.num_processes
    if parts > 1:
        raise WorkbenchError(DIVIDED_AGAIN)


def require_chosen_epoch(sampler: PlanSampler, choices: list[int]) -> None:
    """At the start of a pass. The last of the epochs that were set for it is Accelerate's."""
    loader = prepared_around(sampler)
    if loader is None or choices[-1:] != [loader.iteration]:
        return
    if choices[0] != loader.iteration:
        raise WorkbenchError(
            f"Accelerate overrides the sampler's epoch {choices[0]} with {loader.iteration}; call "
            f"set_epoch on the prepared DataLoader, or {_FOR_ACCELERATE}"
        )
    if len(choices) == 1 and (skips_batches(loader) or loader.use_stateful_dataloader):
        raise WorkbenchError(
            "Accelerate resumes within an epoch without knowing which, so it would repeat some "
            "items and skip others; call set_epoch on the prepared DataLoader, or "
            f"{_FOR_ACCELERATE}"
        )


def skips_batches(loader: Any) -> bool:
    """Whether it comes from `skip_first_batches`."""
    from accelerate.data_loader import SkipBatchSampler

    return any(isinstance(layer, SkipBatchSampler) for layer in _layers(loader))


def _layers(loader: Any) -> list[Any]:
    """Accelerate's wrappers from the outermost in, and last the batch sampler that it was given."""
    from accelerate.data_loader import BatchSamplerShard, SkipBatchSampler

    layers = [loader.sampler if isinstance(loader.sampler, BatchSampler) else loader.batch_sampler]
    while isinstance(layers[-1], BatchSamplerShard | SkipBatchSampler):
        layers.append(layers[-1].batch_sampler)
    return layers


# transformers


def require_trainers_length(sampler: PlanSampler, first_epoch: int) -> None:
    """The Trainer asks for the length once, while the sampler is still at its `first_epoch`."""
    trainers = instances_of("transformers.trainer", "Trainer") if accelerate_processes() else []
    training = (trainer for trainer in trainers if getattr(trainer, "is_in_train", False))
    # An adapter moves on to the next epoch after the last one too.
    reaching = (trainer for trainer in training if sampler.epoch < trainer.state.num_train_epochs)
    if not any(_draws_on(one.callback_handler.train_dataloader, sampler) for one in reaching):
        return
    steps, expected = sampler.plan.steps, dataclasses.replace(sampler.plan, epoch=first_epoch).steps
    if steps != expected:
        raise WorkbenchError(
            f"epoch {sampler.epoch} has {steps:,} steps, but a transformers Trainer takes every "
            f"epoch to have {expected:,}; {_FOR_TRAINER}, or pass "
            "Sampler(..., epochs=num_train_epochs)"
        )
