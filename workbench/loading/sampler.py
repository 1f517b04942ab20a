"""A plan as the `batch_sampler` of anyone's DataLoader."""

import dataclasses
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from torch.utils.data import BatchSampler

from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int, warn
from workbench.loading.epochs import Epochs

#: Each costs one planning before training starts.
_MOST_EPOCHS_UNASKED = 100


class Sampler(Epochs, BatchSampler):
    """This rank's batches as lists of corpus indices: ``DataLoader(dataset, batch_sampler=...)``.

    `rank` and `world_size` default to the process group's. Other options are those of `plan`.

    Args:
        epochs: give each of the first so many epochs the same length, by splitting a few batches.
            Lightning asks for the length only once, so under it this defaults to the trainer's
            `max_epochs`, up to 100.
        sampler: what Lightning passes to shard the data. It is not used: the plan is sharded.
    """

    def __init__(
        self,
        corpus: Corpus,
        strategy: Strategy,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        seed: int = 0,
        epochs: int | None = None,
        sampler: object = None,
        **options: Any,
    ) -> None:
        Epochs.__init__(self, corpus, strategy, rank, world_size, options | {"seed": seed})
        if epochs is not None:
            self._even_out(require_int("epochs", epochs))
        #: The steps that Lightning takes every epoch to have.
        self._told: int | None = None
        self._full_plan()

    @property
    def sampler(self) -> "Sampler":  # type: ignore[override]
        """Where Lightning and Accelerate look for `set_epoch`."""
        return self

    def __len__(self) -> int:
        if self._told is None and (epochs := _epochs_of_lightning()):
            if not self._plan._at_least:
                self._even_out(epochs)
            self._told = self.plan.steps
        plan = self._full_plan()
        return len(plan) if self._asked_by_accelerate() else plan.steps

    def __iter__(self) -> Iterator[list[int]]:
        return self._batches(self._asked_by_accelerate())

    def _batches(self, of_all_ranks: bool) -> Iterator[list[int]]:
        # A generator, since Lightning makes a resumed run's iterator before it sets the epoch.
        plan = self._full_plan()
        if self._told is not None and self._told < plan.steps:
            warn(
                f"epoch {plan.epoch} has {plan.steps} steps, but Lightning was told {self._told} "
                "and cuts longer epochs short; pass Sampler(..., epochs=max_epochs)"
            )
        for batch in plan.batches if of_all_ranks else plan.for_rank(self.rank):
            yield batch.tolist()

    def _even_out(self, epochs: int) -> None:
        most = max(
            len(dataclasses.replace(self._plan, epoch=epoch, world_size=1))
            for epoch in range(epochs)
        )
        self._plan = dataclasses.replace(self._plan, _at_least=most)

    def _full_plan(self) -> Plan:
        plan = self.plan
        if len(plan) % plan.world_size:
            raise WorkbenchError(
                f"{plan.batches.sizes.sum():,} items in {plan.steps:,} steps leave one of "
                f"{plan.world_size} ranks without a batch; use fewer ranks, larger batches, "
                'tail="drop", or wb.Loader, which gives that rank an empty batch'
            )
        return plan

    def _asked_by_accelerate(self) -> bool:
        """Whether the caller is Accelerate's wrapper, which keeps every W-th batch of any sampler.

        It cannot be told that a sampler is sharded already, so it is handed all ranks' batches in
        turn, and picks out this rank's.
        """
        caller = sys._getframe(2).f_locals.get("self")
        if type(caller).__name__ != "BatchSamplerShard" or self.world_size == 1:
            return False
        if (wrapped := getattr(caller, "num_processes", None)) != self.world_size:
            raise WorkbenchError(
                f"Accelerate shards over {wrapped} processes, but the plan is for "
                f"{self.world_size}; pass that world_size to Sampler"
            )
        return True


def _epochs_of_lightning() -> int | None:
    """The epochs for which a Lightning loop among the callers keeps the length that it asks for."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("lightning.pytorch.loops.", "pytorch_lightning.loops.")):
            trainer = getattr(frame.f_locals.get("self"), "trainer", None)
            if trainer is not None and trainer.reload_dataloaders_every_n_epochs != 1:
                if trainer.state.fn != "fit":
                    return None
                limited = 0 < (trainer.max_epochs or 0) < _MOST_EPOCHS_UNASKED
                return trainer.max_epochs if limited else _MOST_EPOCHS_UNASKED
    return None
