"""Refusing the epochs of a plain `Sampler` that a transformers Trainer would cut short."""

import dataclasses

from workbench.errors import WorkbenchError
from workbench.integrations.wrappers import draws_on
from workbench.loading.sampler import PlanSampler
from workbench.loading.trainers import accelerate_processes, instances_of

USE_BATCHES = (
    "call wb.use_batches(trainer, corpus, strategy) and remove your own get_train_dataloader"
)


def require_trainers_length(sampler: PlanSampler, first_epoch: int) -> None:
    """The Trainer asks for the length once, while the sampler is still at its `first_epoch`."""
    trainers = instances_of("transformers.trainer", "Trainer") if accelerate_processes() else []
    training = (trainer for trainer in trainers if getattr(trainer, "is_in_train", False))
    # An adapter moves on to the next epoch after the last one too.
    reaching = (trainer for trainer in training if sampler.epoch < trainer.state.num_train_epochs)
    if not any(draws_on(one.callback_handler.train_dataloader, sampler) for one in reaching):
        return
    steps, expected = sampler.plan.steps, dataclasses.replace(sampler.plan, epoch=first_epoch).steps
    if steps != expected:
        raise WorkbenchError(
            f"epoch {sampler.epoch} has {steps:,} steps, but a transformers Trainer takes every "
            f"epoch to have {expected:,}; {USE_BATCHES}, or pass "
            "Sampler(..., epochs=num_train_epochs)"
        )
