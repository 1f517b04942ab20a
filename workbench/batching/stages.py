"""The stages of a plan up to dealing: draw an epoch's items, and form batches."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.sorting import EpochRng
from workbench.batching.strategy import MODEL_LIMIT, Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, plural, some

_FIXED = "the fixed width"


class Drawn(NamedTuple):
    #: The corpus indices to batch; None for every item once.
    chosen: Ints | None
    #: Those that fit no batch, and get one each.
    alone: Ints


def draw(corpus: Corpus, strategy: Strategy, items: Items, seed: int, epoch: int) -> Drawn:
    """What the corpus draws for the epoch, after the strategy's filter and oversize policy."""
    kept, drawn = strategy.keeps(items), corpus.draw(seed, epoch)
    oversize = np.zeros(len(items), bool)
    sides = zip((items.input_widths, items.target_widths), corpus.widths.fixed, strict=True)
    fixed = [(_FIXED, widths, width) for widths, width in sides if width]
    for name, needs, limit in (*fixed, *strategy.misfits(items)):
        over = needs > limit if kept is None else (needs > limit) & kept
        if strategy.oversize == "error" and over.any():
            raise _oversize_error(corpus, name, needs, limit, np.flatnonzero(over))
        oversize |= over
    if kept is None and not oversize.any():
        return Drawn(drawn, np.empty(0, np.int64))
    drawn = np.arange(len(items)) if drawn is None else drawn
    fitting = ~oversize if kept is None else kept & ~oversize
    return Drawn(drawn[fitting[drawn]], drawn[oversize[drawn] & (strategy.oversize == "alone")])


def form(strategy: Strategy, items: Items, drawn: Drawn, seed: int, epoch: int) -> Batches:
    """The epoch's batches, of corpus indices, in the rule's order."""
    (chosen, alone), by_length = drawn, epoch < strategy.shortest_first
    own = items if chosen is None else items.take(chosen)
    rule = strategy.form_sorted if by_length else strategy.form
    batches = rule(own, EpochRng(seed, epoch)) if len(own) else Batches.cut(own, [], [], "")
    if chosen is not None:
        singles = Batches.cut(items, alone, np.ones_like(alone), "oversize")
        singles = dataclasses.replace(singles, shapes=singles.shapes.clip((0, *items.least)))
        batches = dataclasses.replace(batches, order=chosen[batches.order]).join(singles)
    if not (by_length and len(batches)):
        return batches
    starts = np.cumsum(batches.sizes) - batches.sizes
    longest = np.maximum.reduceat(items.input_lengths[batches.flat()], starts)
    return batches.take(np.argsort(longest, stable=True))


def _oversize_error(
    corpus: Corpus, name: str, needs: NDArray[Any], limit: float, over: Ints
) -> WorkbenchError:
    over = over[np.argsort(-needs[over], kind="stable")]
    listed = [f"{corpus.ids[i]} (needs {np.ceil(needs[i]):,.0f})" for i in over[:5]]
    fix = f"Raise {name} to {np.ceil(needs[over[0]]):,.0f}"
    if name in (_FIXED, MODEL_LIMIT):
        fix = "Shorten them"
    return WorkbenchError(
        f"{plural(len(over), 'item')} cannot fit {name}={limit:,.0f} even alone: "
        f"{some(listed, len(over))}. {fix}, or pass "
        'oversize="skip" to leave such items out, or oversize="alone" to batch each alone'
    )
