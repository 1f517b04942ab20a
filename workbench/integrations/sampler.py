"""`Sampler`, which refuses a framework that would divide, cut short or repeat its batches."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int
from workbench.integrations.lightning import MOST_EPOCHS_UNASKED
from workbench.integrations.lightning_guard import SamplerGuard, fits_on
from workbench.integrations.prepared import (
    accelerate_processes,
    in_a_shard,
    prepared_around,
    require_chosen_epoch,
    require_undivided,
    skips_batches,
)
from workbench.loading.sampler import PlanSampler, even_out
from workbench.loading.trainers import on_main_thread, running_trainers


class Sampler(PlanSampler):
    """This rank's batches as lists of corpus indices: ``DataLoader(dataset, batch_sampler=...)``.

    `rank` and `world_size` default to the process group's. Other options are those of `plan`.
    Each list also has `rows`, which under `Packed` groups its indices by row.

    Args:
        epochs: give each of the first so many epochs the same length, by splitting a few batches.
            Lightning asks for the length only once, so within its hooks this defaults to 100, and
            for a sampler that is passed to `fit`, to `max_epochs` up to 100.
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
        super().__init__(corpus, strategy, rank, world_size, options | {"seed": seed})
        if epochs is not None:
            even_out(self, require_int("epochs", epochs))
        # Lightning marks a batch sampler that is built in a hook, and on several ranks rebuilds it.
        elif sampler is not None or hasattr(self, "__pl_saved_args"):
            even_out(self, MOST_EPOCHS_UNASKED)
        #: The last two epochs that were set since the last pass began.
        self._choices = [self.epoch] if self.epoch else []
        self._first_epoch = self.epoch
        self._guard = SamplerGuard()
        self.full_plan()

    @property
    def sampler(self) -> "_EpochSetter":  # type: ignore[override]
        """Where Lightning and Accelerate look for `set_epoch`."""
        return _EpochSetter(self)

    @property
    def batch_sampler(self) -> "_ForTrainer":
        """Where transformers' Trainer looks for `set_epoch`."""
        return _ForTrainer(self)

    @cached_property
    def batch_size(self) -> int:  # type: ignore[override]
        """What Lightning and Accelerate ask of a batch sampler that they are about to divide."""
        if self.world_size == 1 or not self._may_be_divided():
            raise AttributeError("a Sampler's batches vary in size, so it has no batch_size")
        raise WorkbenchError(
            f"this Sampler has no batch_size, and is divided among {self.world_size} ranks "
            "already, so it must not be divided again. Use wb.integrations.AccelerateLoader("
            "accelerator, dataloader) in place of accelerator.prepare(dataloader), "
            "wb.integrations.LightningLoader(dataloader) in Lightning, or wb.use_batches with a "
            "transformers Trainer"
        )

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass yields. Without it, every pass is the same."""
        before = self.epoch
        super().set_epoch(epoch)
        self._guard.check(self, before)
        self._choices = [*self._choices[-1:], epoch]
        require_undivided(self)

    def restore(self, state: Mapping[str, Any], way_out: str | None = None) -> None:
        super().restore(state, way_out)
        self._choices = []

    def __len__(self) -> int:
        self._guard.stop_listening()
        if not self._plan.min_count and on_main_thread():  # elsewhere the search is too slow
            for trainer, _ in fits_on(self):
                limited = 0 < (trainer.max_epochs or 0) < MOST_EPOCHS_UNASKED
                even_out(self, trainer.max_epochs if limited else MOST_EPOCHS_UNASKED)
        return super().__len__()

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, since Lightning makes a resumed run's iterator before it sets the epoch.
        require_undivided(self)
        choices, self._choices = self._choices, []
        require_chosen_epoch(self, choices)
        for batch in super().__iter__():
            self._guard.stop_listening()
            yield batch

    def _may_be_divided(self) -> bool:
        lightning = any(trainer.world_size > 1 for trainer in running_trainers())
        return lightning or accelerate_processes() > 1 or in_a_shard(self)


class _EpochSetter:
    """Accelerate sets the epoch twice, the second time through this."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def set_epoch(self, epoch: int) -> None:
        sampler, prepared = self._sampler, prepared_around(self._sampler)
        if prepared is None or epoch != sampler.epoch or skips_batches(prepared):
            sampler.set_epoch(epoch)
        require_undivided(sampler)


class _ForTrainer:
    """To anything else that looks within a batch sampler, it has the same plan and batches."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    @property
    def plan(self) -> Plan:
        return self._sampler.plan

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._sampler)

    def __len__(self) -> int:
        return len(self._sampler)

    def set_epoch(self, epoch: int) -> None:
        self._sampler.set_epoch(epoch)
        if "transformers.trainer" not in sys.modules or not accelerate_processes():
            return
        expected = dataclasses.replace(self.plan, epoch=self._sampler._first_epoch).steps
        if self.plan.steps != expected:
            raise WorkbenchError(
                f"epoch {epoch} has {self.plan.steps:,} steps, but a transformers Trainer takes "
                f"every epoch to have {expected:,}; call wb.use_batches(trainer, corpus, strategy) "
                "instead, or pass Sampler(..., epochs=num_train_epochs)"
            )
