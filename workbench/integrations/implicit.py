"""`Sampler`, which tells from its callers whether Accelerate or Lightning is driving it.

Neither has a way to be told that a sampler is sharded already, or that its epochs vary in length.
The adapters beside this module need no such looking, and can also resume within an epoch.
"""

import sys
import traceback
from collections.abc import Iterator
from typing import Any

from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int, warn
from workbench.integrations.lightning import MOST_EPOCHS_UNASKED, warn_if_cut_short
from workbench.loading.sampler import PlanSampler, indices_of

_SHARD = "BatchSamplerShard"


class Sampler(PlanSampler):
    """This rank's batches as lists of corpus indices: ``DataLoader(dataset, batch_sampler=...)``.

    `rank` and `world_size` default to the process group's. Other options are those of `plan`.
    Each list also has `rows`, which under `Packed` groups its indices by row.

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
        super().__init__(corpus, strategy, rank, world_size, options | {"seed": seed})
        if epochs is not None:
            self.even_out(require_int("epochs", epochs))
        #: The steps that Lightning takes every epoch to have.
        self._told: int | None = None
        #: The epoch that the user chose for the next pass, if any.
        self._chosen = self.epoch or None
        self._switched_off: list[object] = []
        self.full_plan()

    @property
    def sampler(self) -> "Sampler":  # type: ignore[override]
        """Where Lightning and Accelerate look for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass yields. Without it, every pass is the same."""
        prepared = _caller("DataLoaderShard", "__iter__")
        if by_accelerate := prepared is not None:
            self._switch_off(prepared.batch_sampler)
        if by_accelerate and self._chosen not in (None, epoch):
            warn(
                f"Accelerate overrides the sampler's epoch {self._chosen} with {epoch}; call "
                "set_epoch on the prepared DataLoader, or use wb.integrations.AccelerateLoader"
            )
        self._chosen = None if by_accelerate else epoch
        super().set_epoch(epoch)

    def __len__(self) -> int:
        if self.accumulate > 1 and (trainer := getattr(_caller("_Loop"), "trainer", None)):
            self.warn_unless_accumulated(trainer.accumulate_grad_batches, "accumulate_grad_batches")
        if self._told is None and (epochs := _epochs_of_lightning()):
            self.even_out(epochs)
            self._told = self.plan.steps
        return len(self.full_plan()) if self._sharded_again() else super().__len__()

    def __iter__(self) -> Iterator[list[int]]:
        return self._batches(self._sharded_again())

    def _batches(self, of_all_ranks: bool) -> Iterator[list[int]]:
        # A generator, since Lightning makes a resumed run's iterator before it sets the epoch.
        if self._told is not None:
            warn_if_cut_short(self.plan, self._told)
        if of_all_ranks or self._sharded_again():
            plan = self.full_plan()
            yield from (indices_of(plan, b) for b in range(len(plan)))
        else:
            yield from super().__iter__()

    def _switch_off(self, shard: Any) -> None:
        """Have Accelerate's wrapper pass every batch on, however a subclass comes by them."""
        wraps_it = getattr(getattr(shard, "batch_sampler", None), "sampler", None) is self
        place = getattr(shard, "process_index", None), getattr(shard, "num_processes", None)
        if wraps_it and type(shard).__name__ == _SHARD and place == (self.rank, self.world_size):
            shard.process_index, shard.num_processes = 0, 1
            self._switched_off.append(shard)

    def _sharded_again(self) -> bool:
        """Whether Accelerate's wrapper is asking, and will keep only every W-th batch.

        It is then handed all ranks' batches in turn, and picks out this rank's.
        """
        shard = _caller(_SHARD) if self.world_size > 1 else None
        if shard is None or shard in self._switched_off:
            return False
        # A subclass may ask before it has called the wrapper's own __init__.
        if (wrapped := getattr(shard, "num_processes", self.world_size)) != self.world_size:
            raise WorkbenchError(
                f"Accelerate shards over {wrapped} processes, but the plan is for "
                f"{self.world_size}; pass that world_size to Sampler"
            )
        return True


def _callers() -> Iterator[tuple[str, Any]]:
    """The name and the object of each method on the stack, innermost first."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_argcount and "." in code.co_qualname:
            yield code.co_name, frame.f_locals.get(code.co_varnames[0])


def _is_a(thing: object, name: str) -> bool:
    """By name, so that no framework has to be imported. Subclasses count."""
    return any(kind.__name__ == name for kind in type(thing).__mro__)


def _caller(kind: str, method: str | None = None) -> Any:
    found = (one for name, one in _callers() if method in (None, name) and _is_a(one, kind))
    return next(found, None)


def _epochs_of_lightning() -> int | None:
    """The epochs for which a Lightning loop among the callers keeps the length that it asks for."""
    trainer = getattr(_caller("_Loop"), "trainer", None)
    if trainer is None or trainer.reload_dataloaders_every_n_epochs == 1:
        return None
    if trainer.state.fn != "fit":
        return None
    limited = 0 < (trainer.max_epochs or 0) < MOST_EPOCHS_UNASKED
    return trainer.max_epochs if limited else MOST_EPOCHS_UNASKED
