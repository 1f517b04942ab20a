"""Signs that a training learns nothing: skipped updates, unaligned items and divergence."""

import math
from dataclasses import dataclass, field
from typing import NoReturn

import torch

from workbench.batching.plan import Plan
from workbench.errors import WorkbenchError, some, warn
from workbench.loading.collate import Batch
from workbench.models.base import Model
from workbench.preparing.job import Job
from workbench.training.dry_run import DryRun
from workbench.training.group import Group
from workbench.training.update import Outcome

_MOST_IN_A_ROW = 10
#: More than half of the last so many updates are too many. At a run's end, fewer will do.
_WINDOW = 100
_HUGE_WEIGHT = 1e4


@dataclass
class Skips:
    """The updates that changed nothing."""

    total: int = 0
    #: The updates that were not skipped, but whose items the model all left out.
    empty: int = 0
    #: For each of the last updates, whether it was skipped.
    recent: list[bool] = field(default_factory=list)

    def add(self, skipped: bool, empty: bool) -> None:
        self.total += skipped
        self.empty += empty and not skipped
        self.recent = [*self.recent, skipped][-_WINDOW:]

    def require_room_for_another(self, problem: str, items: str) -> None:
        recent = [*self.recent, True][-_WINDOW:]
        if sum(recent[-_MOST_IN_A_ROW:]) == _MOST_IN_A_ROW:
            _fail(f"{problem}, for the {_MOST_IN_A_ROW}th time in a row", f"; {items}")
        if 2 * sum(recent) > _WINDOW:
            _fail(f"{problem}, as have over half of the last {_WINDOW}", f"; {items}")

    def require_few(self, updates: int) -> None:
        if 2 * sum(self.recent) > len(self.recent):
            _fail(
                f"the run has failed: {sum(self.recent)} of its last {len(self.recent)} updates "
                "were skipped, for a non-finite loss or gradient or for having no readable item"
            )
        if self.total + self.empty >= updates > 0:
            raise WorkbenchError("the run has failed: no update had an item that its loss counted")


class Health:
    """All ranks see the same sums, so they call its methods together."""

    def __init__(self, job: Job, group: Group, model: Model, skips: Skips) -> None:
        self._corpus, self._config = job.corpus, job.config
        self._group, self._model, self._skips = group, model, skips
        #: The items for whose labels the model gave CTC too few frames, on this rank.
        self._unaligned: set[int] = set()

    def note_unaligned(self, items: list[int]) -> None:
        if new := sorted(set(items) - self._unaligned):
            self._unaligned.update(new)
            warn(
                f"{type(self._model.unwrapped()).__name__} gives CTC too few frames for the labels "
                f"of {some(self._corpus.ids[new].tolist())}, which are left out of the loss; "
                "subsample less, or use longer tokens"
            )

    def report_skip(self, batches: list[Batch], outcome: Outcome) -> None:
        """Warn of an update that cannot be applied, or end the run for it."""
        suspects = [
            str(name)
            for batch, loss in zip(batches, outcome.totals, strict=True)
            if outcome.nonfinite != "loss" or not math.isfinite(loss)
            for name in self._corpus.ids[batch.indices]
        ]
        names = [name for of_rank in self._group.gather(suspects) for name in of_rank]
        items = f"its items: {some(names, most=200) or 'none could be read'}"
        fault = f"a non-finite {outcome.nonfinite}" if outcome.nonfinite else "no readable item"
        problem = f"update {self._model.updates + 1:,} has {fault}"
        if outcome.nonfinite and self._config.nonfinite == "error":
            raise WorkbenchError(f"{problem}; {items}")
        self._skips.require_room_for_another(problem, items)
        if outcome.nonfinite and not self._group.rank:
            warn(f"{problem} and is skipped on all ranks; {items}")

    def require_success(self, dry_run: DryRun, plan: Plan) -> None:
        """At the end of a run."""
        updates, items = self._model.updates, len(self._corpus)
        self._skips.require_few(updates)
        unaligned = set().union(*self._group.gather(self._unaligned))
        if 2 * len(unaligned) > items:
            raise WorkbenchError(
                f"the run has failed: the model gave CTC too few frames for {len(unaligned):,} of "
                f"its {items:,} items, which it has not learnt; subsample less"
            )
        largest = torch.nn.utils.get_total_norm(list(self._model.parameters()), math.inf)
        # A skip at the very end may be one bad item's, or the first sign of ruined weights.
        suspect = any(self._skips.recent[-1:]) or not largest < _HUGE_WEIGHT
        if suspect and not dry_run.loss_is_plausible(plan):
            _fail(f"the run has diverged: its loss after update {updates:,} is NaN or huge")


def _fail(problem: str, more: str = "") -> NoReturn:
    raise WorkbenchError(
        f"{problem}; look for bad data with wb.check, or lower the learning rate in a new run{more}"
    )
