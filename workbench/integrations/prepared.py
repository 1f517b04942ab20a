"""What `accelerator.prepare` would do to a sampler, by Accelerate's record of its running loop."""

import sys
from typing import Any

from torch.utils.data import BatchSampler

from workbench.errors import WorkbenchError
from workbench.integrations.trainer_guard import USE_BATCHES
from workbench.integrations.wrappers import draws_on
from workbench.loading.sampler import PlanSampler
from workbench.loading.trainers import accelerate_processes, instances_of

_USE_ADAPTER = (
    "use wb.integrations.AccelerateLoader(accelerator, dataloader) in place of "
    "accelerator.prepare(dataloader)"
)


def prepared_around(sampler: PlanSampler) -> Any:
    """The prepared DataLoader that is being iterated, if its batches are this sampler's."""
    if "accelerate.data_loader" not in sys.modules:
        return None
    from accelerate.state import GradientState

    loader = GradientState().active_dataloader
    return loader if loader is not None and draws_on(_layers(loader)[-1], sampler) else None


def shards_around(sampler: PlanSampler) -> list[Any]:
    """A `BatchSamplerShard` that is made by hand is in no record of Accelerate's."""
    shards = instances_of("accelerate.data_loader", "BatchSamplerShard")
    return [shard for shard in shards if draws_on(vars(shard).get("batch_sampler"), sampler)]


def require_undivided(sampler: PlanSampler) -> None:
    loader = prepared_around(sampler)
    if loader is None and (sampler.world_size == 1 or not accelerate_processes()):
        return
    parts = max((shard.num_processes for shard in shards_around(sampler)), default=1)
    if loader is not None:
        from accelerate.data_loader import DataLoaderDispatcher

        if isinstance(loader, DataLoaderDispatcher):
            parts = loader.state.num_processes
    if parts > 1:
        raise WorkbenchError(
            f"Accelerate would divide this Sampler's batches among {parts} ranks, which the plan "
            f"does itself; {_USE_ADAPTER}, or iterate over the DataLoader without preparing it. "
            f"With a transformers Trainer, {USE_BATCHES}"
        )


def require_chosen_epoch(sampler: PlanSampler, choices: list[int]) -> None:
    """At the start of a pass. The last of the epochs that were set for it is Accelerate's."""
    loader = prepared_around(sampler)
    if loader is None or choices[-1:] != [loader.iteration]:
        return
    if choices[0] != loader.iteration:
        raise WorkbenchError(
            f"Accelerate overrides the sampler's epoch {choices[0]} with {loader.iteration}; call "
            f"set_epoch on the prepared DataLoader, or {_USE_ADAPTER}"
        )
    if len(choices) == 1 and (skips_batches(loader) or loader.use_stateful_dataloader):
        raise WorkbenchError(
            "Accelerate resumes within an epoch without knowing which, so it would repeat some "
            f"items and skip others; call set_epoch on the prepared DataLoader, or {_USE_ADAPTER}"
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
