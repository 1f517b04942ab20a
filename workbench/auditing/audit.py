"""`audit` and `lengths_of`. Only those of a loader import torch."""

import sys
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import TYPE_CHECKING, Any

from workbench.batching.audit import audit_ranks
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_between, require_int
from workbench.progress import progress
from workbench.seeding import seeded

if TYPE_CHECKING:
    from workbench.auditing.fields import Lengths

_READ_TOGETHER = 32


def audit(
    loader: Any = None,
    step: Callable[[Any], object] | Sequence[Iterable[Any]] | None = None,
    *,
    world_size: int | None = None,
    accumulate: int | None = None,
    lengths: "Lengths | None" = None,
    seconds: float = 45,
    corpus: Corpus | None = None,
    ranks: Sequence[Iterable[Any]] | None = None,
    budget: int | None = None,
    next_epoch: Sequence[Iterable[Any]] | None = None,
) -> Any:
    """Where your loader's time goes, what the best plan would save, and the lines to paste.

    It returns an `Audit`, which shows itself in a notebook and can be printed.

    Args:
        loader: a torch `DataLoader`, one on a Lhotse sampler, a transformers `Trainer` or its
            loader, or any iterable of batches.
        step: your training step, a function of one batch. It is really run, on the loader's batches
            and on the plan's, so the model learns from them. Without it, times are estimates.
        world_size: the ranks to simulate. By default those that the loader is sharded for, or 1.
        accumulate: the steps that make an update. By default 1, or a Trainer's.
        lengths: where a batch has them, if that cannot be told: a key, or a function of the batch
            that gives the inputs' lengths or (inputs', targets').
        seconds: about how long to take at most.

    ``audit(corpus, ranks)`` instead checks a whole epoch of a corpus's batches without loading any.
    It returns the dict of `Plan.metrics`, with `overshoot`, `rank_steps` and `problems`.

    Args:
        ranks: for each rank, an iterable of batches: lists of corpus indices or ids. A batch
            sampler, a `DataLoader` or a Lhotse sampler will do.
        budget: padded input size a rank, for `peak` and `overshoot`.
        next_epoch: the same as `ranks` one epoch later, for `repeat`.

    >>> import workbench as wb
    >>> corpus = wb.Corpus.from_lengths([100, 100, 100, 2000])
    >>> wb.audit(corpus, [[[0, 1, 2, 3]]], budget=5000)["problems"]
    ['1 of 1 batches exceed the budget of 5,000; the largest is 8,000 padded frames']
    """
    if isinstance(loader, Corpus) or any(
        x is not None for x in (corpus, ranks, budget, next_epoch)
    ):
        given: Any = step if ranks is None else ranks
        options: dict[str, Any] = {"budget": budget, "next_epoch": next_epoch}
        return audit_ranks(
            loader if corpus is None else corpus, given, accumulate=accumulate, **options
        )
    from workbench.auditing.findings import audit_loader
    from workbench.auditing.loaders import require_loader

    require_loader(loader)
    if step is not None and not callable(step):
        raise WorkbenchError(f"step must be a function that trains on a batch, got {step!r:.60}")
    caller = sys._getframe(1)
    with seeded(0):  # which leaves the caller's random numbers as they were
        return audit_loader(
            loader,
            step,
            lengths=lengths,
            world_size=None if world_size is None else require_int("world_size", world_size),
            accumulate=None if accumulate is None else require_int("accumulate", accumulate),
            seconds=require_between("seconds", seconds, 0.1, 86_400),
            names=caller.f_globals | dict(caller.f_locals),
        )


def lengths_of(loader: Any, *, lengths: "Lengths | None" = None) -> Corpus:
    """A corpus of the lengths of a DataLoader's or a Trainer's dataset, or of Lhotse's cuts.

    Each item is read and collated once, on the loader's workers; cuts are not loaded. Samples count
    as frames of 160. `lengths` is as in `audit`.
    """
    from workbench.auditing import loaders
    from workbench.auditing.sample import corpus_of
    from workbench.integrations import lhotse
    from workbench.integrations.sampler import CutSampler

    sampler = getattr(loader, "sampler", None)
    if isinstance(sampler, CutSampler):
        return sampler.plan.corpus
    for cuts in (loader, sampler):
        if lhotse.holds_cuts(cuts):
            return lhotse.Cuts(cuts).corpus
    with seeded(0):  # every rank must find the same lengths, also where they are drawn at random
        own = loaders.loader_of(loader)
        source = loaders.source_of(getattr(own, "replaced", own), {}, lengths)  # by `use_batches`
        if source is None:
            raise WorkbenchError(
                "expected a Trainer, Lhotse's cuts, or a DataLoader that reads items by index and "
                f"collates them, got {loader!r:.60}"
            )
        items = range(len(source.loader.dataset))
        drawn = source.loader.sampler
        if isinstance(drawn, Sized) and (reason := source.why_partial(len(drawn))):
            raise WorkbenchError(f"cannot take the loader's lengths, since {reason}")
        parts = [items[first : first + _READ_TOGETHER] for first in items[::_READ_TOGETHER]]
        found = progress(source.mapped(source.lengths, parts), "measuring", len(parts))
        return corpus_of(source.sides, found)
