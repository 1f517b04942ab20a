"""`Sampler`, which refuses a framework that would divide, cut short or repeat its batches."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NoReturn

from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int
from workbench.integrations.lightning import MOST_EPOCHS_UNASKED
from workbench.integrations.lightning_guard import SamplerGuard, lightning_is_running
from workbench.integrations.prepared import (
    prepared_around,
    require_chosen_epoch,
    require_undivided,
    skips_batches,
)
from workbench.loading.sampler import PlanSampler, even_out


class Sampler(PlanSampler):
    """This rank's batches as lists of corpus indices: ``DataLoader(dataset, batch_sampler=...)``.

    `rank` and `world_size` default to the process group's. Other options are those of `plan`.
    Each list also has `rows`, which under `Packed` groups its indices by row.

    Args:
        epochs: give each of the first so many epochs the same length, by splitting a few batches.
            Lightning asks for the length only once, so within its hooks this defaults to 100.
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
        self._guard = SamplerGuard()
        self.full_plan()

    @property
    def sampler(self) -> "_EpochSetter":  # type: ignore[override]
        """Where Lightning and Accelerate look for `set_epoch`."""
        return _EpochSetter(self)

    @property
    def batch_sampler(self) -> "_NotForTrainer":
        """Where transformers' Trainer looks for `set_epoch`."""
        return _NotForTrainer(self)

    @cached_property
    def batch_size(self) -> int:  # type: ignore[override]
        """What Lightning and Accelerate ask of a batch sampler that they are about to divide."""
        if self.world_size == 1:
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
        # Through a user's wrapper, Lightning calls this itself.
        guarded = lightning_is_running() and not self.adapted
        with self._guard.setting_epoch(self, epoch) if guarded else contextlib.nullcontext():
            super().set_epoch(epoch)
        self._choices = [*self._choices[-1:], epoch]
        require_undivided(self)

    def restore(self, state: Mapping[str, Any], way_out: str | None = None) -> None:
        super().restore(state, way_out)
        self._choices = []

    def __len__(self) -> int:
        self._guard.stop_listening()
        return super().__len__()

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, since Lightning makes a resumed run's iterator before it sets the epoch.
        require_undivided(self)
        choices, self._choices = self._choices, []
        require_chosen_epoch(self, choices)
        self._guard.in_pass = True
        try:
            for batch in super().__iter__():
                self._guard.stop_listening()
                yield batch
        finally:
            self._guard.in_pass = False


class _EpochSetter:
    """Only a framework sets the epoch through this."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def set_epoch(self, epoch: int) -> None:
        sampler, prepared = self._sampler, prepared_around(self._sampler)
        if prepared is None:
            with sampler._guard.setting_epoch(sampler, epoch):
                sampler.set_epoch(epoch)
        elif epoch != sampler.epoch or skips_batches(prepared):  # else Accelerate has just set it
            sampler.set_epoch(epoch)
        require_undivided(sampler)


class _NotForTrainer:
    """To anything else that looks within a batch sampler, it has the same plan and batches."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    @property
    def plan(self) -> Plan:
        return self._sampler.plan

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._sampler)

    def set_epoch(self, epoch: int) -> NoReturn:
        raise WorkbenchError(
            "a transformers Trainer would cut a Sampler's longer epochs short; call "
            "wb.use_batches(trainer, corpus, strategy) instead"
        )
