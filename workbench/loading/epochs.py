"""What `Sampler` and `Loader` share: a rank, an epoch's plan, and a position in it."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import torch.distributed as dist

from workbench.batching.plan import EpochPart, Plan, plan
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int, warn
from workbench.loading.state import (
    position_in,
    require_same_batches,
    state_of,
    under_corrected_labels,
)

PLAN_OPTIONS = set(inspect.signature(plan).parameters) - {"corpus", "strategy"}


class Epochs:
    def __init__(
        self,
        corpus: Corpus,
        strategy: Strategy,
        rank: int | None,
        world_size: int | None,
        options: dict[str, Any],
    ) -> None:
        if unknown := sorted(set(options) - PLAN_OPTIONS):
            raise TypeError(f"{type(self).__name__} got an unexpected argument {unknown[0]!r}")
        self._rank = None if rank is None else require_int("rank", rank, 0)
        self._world_size = None if world_size is None else require_int("world_size", world_size)
        if rank is None and self.world_size > 1 and not _in_group():
            raise WorkbenchError(f"world_size={world_size} needs a rank, or a process group")
        if self.rank >= self.world_size:
            raise WorkbenchError(f"rank {self.rank} needs a world_size above it: {self.world_size}")
        self._plan = plan(corpus, strategy, world_size=self.world_size, **options)
        self._epoch = self._plan.epoch
        self._done_before: tuple[EpochPart, ...] = ()
        # The step at which this pass starts, and the one after the last that was handed out.
        self.first_step = self.steps_done = 0
        # Whether the next pass starts at a restored position. An adapter keeps that for the epoch.
        self.resuming = False

    # Read on every use, since a framework may start the process group after this is built.
    @property
    def rank(self) -> int:
        if self._rank is None:
            return dist.get_rank() if _in_group() else 0
        return self._rank

    @property
    def world_size(self) -> int:
        if self._world_size is None:
            return dist.get_world_size() if _in_group() else 1
        return self._world_size

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def plan(self) -> Plan:
        """The current epoch, for all ranks."""
        epoch, world_size, done_before = self._epoch, self.world_size, self._done_before
        last = self._plan
        if (last.epoch, last.world_size, last.done_before) != (epoch, world_size, done_before):
            self._plan = dataclasses.replace(
                last, epoch=epoch, world_size=world_size, done_before=done_before
            )
        return self._plan

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass yields. Without it, every pass is the same."""
        if not (self.resuming and epoch == self._epoch):
            self._epoch = require_int("epoch", epoch, 0)
            self.rewind()

    def rewind(self) -> None:
        self._done_before, self.resuming = (), False
        self.first_step = self.steps_done = 0

    def keep_position(self) -> None:
        """Have the next pass go on after the last batch that was handed out."""
        self.first_step, self.resuming = self.steps_done, True

    def restore(self, state: Mapping[str, Any], way_out: str | None = None) -> None:
        before = self._epoch, self._done_before
        corrected = under_corrected_labels(state, self._plan)
        self._epoch, self._done_before, steps = position_in(corrected or state, self._plan, way_out)
        if corrected:
            warn(
                "the state is of earlier labels, which had other lengths, so the rest of its epoch "
                "may repeat or pass over some items"
            )
            state, steps = state_of(self.plan, 0), min(steps, self.plan.steps)
        try:
            require_same_batches(state, self.plan, steps)
        except WorkbenchError:
            self._epoch, self._done_before = before
            raise
        self.steps_done = steps
        self.keep_position()


def _in_group() -> bool:
    return dist.is_available() and dist.is_initialized()
