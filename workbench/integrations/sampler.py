"""`Sampler`, which refuses a framework that would divide, cut short or repeat its batches."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int
from workbench.integrations import guards
from workbench.integrations.adapters import MOST_EPOCHS_UNASKED
from workbench.integrations.lhotse import Cuts, holds_cuts
from workbench.loading.sampler import PlanSampler
from workbench.loading.state import state_of
from workbench.loading.trainers import lightning_trainers

_Iter = Callable[[Any], Iterator[list[int]]]


def _checked(own_iter: _Iter) -> _Iter:
    """As a generator, since Lightning makes a run's first iterator before it sets the epoch."""

    @functools.wraps(own_iter)
    def checked_iter(sampler: "Sampler") -> Iterator[list[int]]:
        sampler._begin_pass()
        batches = own_iter(sampler)  # it may be its own iterator, whose `__iter__` is this
        while (batch := next(batches, None)) is not None:
            yield batch

    return checked_iter


class Sampler(PlanSampler):
    """This rank's batches as lists of corpus indices: ``DataLoader(dataset, batch_sampler=...)``.

    `rank` and `world_size` default to the process group's. Other options are those of `plan`.
    Each list also has `rows`, which under `Packed` groups its indices by row.

    Args:
        corpus: or a Lhotse `CutSet`, or a Lhotse sampler to take the place of. The batches are
            then CutSets, for ``DataLoader(dataset, sampler=..., batch_size=None)``, and a budget
            counts frames of 10 ms.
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
            self.even_out(require_int("epochs", epochs))
        # Lightning marks a batch sampler that is built in a hook, and on several ranks rebuilds it.
        elif sampler is not None or hasattr(self, "__pl_saved_args"):
            self.even_out(MOST_EPOCHS_UNASKED)
        #: The last two epochs that were set since the last pass began.
        self._choices = [self.epoch] if self.epoch else []
        self._first_epoch = self.epoch
        #: Once it is, a loop may ask for its length at every step, so nothing is searched for then.
        self._in_use = False
        #: How many epochs were given one length because Lightning's `fit` had the sampler.
        self._evened_for_fit = 0
        self.full_plan()

    def __new__(cls, corpus: object = None, *_: object, **__: object) -> Any:
        has_cuts = holds_cuts(corpus) or isinstance(corpus, CutSampler)
        return super().__new__(CutSampler if cls is Sampler and has_cuts else cls)

    functools.update_wrapper(__new__, __init__, ())  # so that help shows those arguments

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass may take its batches from the plan, and never call this class's `__iter__`."""
        super().__init_subclass__(**options)
        if "__iter__" in vars(cls):
            cls.__iter__ = _checked(cls.__iter__)  # type: ignore[method-assign]

    @property
    def sampler(self) -> "_Inner":  # type: ignore[override]
        """Where Lightning and Accelerate look for `set_epoch`."""
        return _Inner(self)

    batch_sampler = sampler  # where transformers' Trainer does

    @functools.cached_property
    def batch_size(self) -> int:  # type: ignore[override]
        """What Lightning and Accelerate ask of a batch sampler that they are about to divide."""
        if self.world_size == 1 or not guards.may_be_divided(self):
            raise AttributeError("a Sampler's batches vary in size, so it has no batch_size")
        raise WorkbenchError(guards.DIVIDED_AGAIN)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass yields. Without it, every pass is the same."""
        super().set_epoch(epoch)
        self._in_use, self._choices = True, [*self._choices[-1:], epoch]
        guards.require_undivided(self)
        guards.require_whole_lightning_epoch(self)
        guards.require_trainers_length(self, self._first_epoch)

    def restore(self, state: Mapping[str, Any], way_out: str | None = None) -> None:
        super().restore(state, way_out)
        self._choices = []

    def __len__(self) -> int:
        if not self._in_use:  # an error from within `iter` would be hidden by one of Lightning's
            guards.require_not_distributed(self)
        if self._evened_for_fit or not self._plan.min_count:
            self._even_out_for_fit()
        return super().__len__()

    @_checked
    def __iter__(self) -> Iterator[list[int]]:
        return super().__iter__()

    def _even_out_for_fit(self) -> None:
        for trainer, _ in guards.trainers_on(self, search=not self._in_use):
            is_limited = 0 < (trainer.max_epochs or 0) < MOST_EPOCHS_UNASKED
            epochs = trainer.max_epochs if is_limited else MOST_EPOCHS_UNASKED
            if trainer.state.fn == "fit" and epochs > self._evened_for_fit:
                self.even_out(epochs)
                self._evened_for_fit = epochs

    def _begin_pass(self) -> None:
        self._in_use = True
        if lightning_trainers(search=False):
            guards.require_not_distributed(self)
        guards.require_undivided(self)
        choices, self._choices = self._choices, []
        guards.require_chosen_epoch(self, choices)
        guards.set_coming_epoch(self)


class CutSampler(Sampler):
    """A `Sampler` of Lhotse's cuts. Like Lhotse's own, it has a state for checkpoints."""

    def __init__(self, corpus: Any, strategy: Strategy, **options: Any) -> None:
        # One of ours comes back when a cell that replaces a loader's sampler is run again.
        self._cuts: Cuts = corpus._cuts if isinstance(corpus, CutSampler) else Cuts(corpus)
        if getattr(strategy, "packs", False):
            raise WorkbenchError("a Lhotse dataset gives each cut a row; choose wb.Balanced")
        if getattr(corpus, "world_size", 1) > 1:
            options = {"rank": corpus.rank, "world_size": corpus.world_size} | options
        super().__init__(self._cuts.corpus, strategy, **options)

    def __iter__(self) -> Iterator[Any]:
        for indices in PlanSampler.__iter__(self):
            self.steps_done = indices.place[1] + 1  # type: ignore[attr-defined]
            yield self._cuts.batch(indices)
        self.first_step, self.resuming = 0, False

    def state_dict(self) -> dict[str, Any]:
        """The batches that workers have read ahead count as done, as they do in Lhotse."""
        return state_of(self.plan, self.steps_done)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.restore(state)


class _Inner:
    """What a framework finds within a batch sampler, and sets the epoch on."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def set_epoch(self, epoch: int) -> None:
        """Accelerate sets the epoch twice, the second time through this."""
        sampler, prepared = self._sampler, guards.prepared_around(self._sampler)
        if prepared is None or epoch != sampler.epoch or guards.skips_batches(prepared):
            sampler.set_epoch(epoch)
        else:
            guards.require_undivided(sampler)
