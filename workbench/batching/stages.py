"""The stages of a plan up to dealing: draw an epoch's items, pack them into rows, form batches."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items, Rows
from workbench.batching.sorting import EpochRng
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, plural, some

#: Forming takes stream 0 and each dealing one from 1 up, so a new stage leaves their numbers alone.
_PACKING_STREAM = 2**31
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


def pack_and_form(
    strategy: Strategy, items: Items, drawn: Drawn, seed: int, epoch: int
) -> tuple[Rows, Batches]:
    """The epoch's rows, whose members are corpus indices, and batches of those rows."""
    chosen, alone = drawn
    own = items if chosen is None else items.take(chosen)
    if len(own):
        rows = strategy.pack(own, EpochRng(seed, epoch, _PACKING_STREAM))
        batches = strategy.form(rows.widths, EpochRng(seed, epoch))
    else:
        rows, batches = Rows(own), Batches.cut(own, [], [], "")
    if chosen is None:
        return rows, batches
    if rows.packing is None:  # rows go by their items' corpus indices
        rows, singles = Rows(items), alone
        batches = dataclasses.replace(batches, order=chosen[batches.order])
    else:
        (members, sizes), singles = rows.packing, len(rows.widths) + np.arange(len(alone))
        packing = np.append(chosen[members], alone), np.append(sizes, np.ones_like(alone))
        rows = Rows(rows.widths.followed_by(items.take(alone)), packing)
    return rows, batches.join(Batches.cut(rows.widths, singles, np.ones_like(alone), "oversize"))


def _oversize_error(
    corpus: Corpus, name: str, needs: NDArray[Any], limit: float, over: Ints
) -> WorkbenchError:
    over = over[np.argsort(-needs[over], kind="stable")]
    listed = [f"{corpus.ids[i]} (needs {np.ceil(needs[i]):,.0f})" for i in over[:5]]
    fix = "Shorten them" if name == _FIXED else f"Raise {name} to {np.ceil(needs[over[0]]):,.0f}"
    return WorkbenchError(
        f"{plural(len(over), 'item')} cannot fit {name}={limit:,.0f} even alone: "
        f"{some(listed, len(over))}. {fix}, or pass "
        'oversize="skip" to leave such items out, or oversize="alone" to batch each alone'
    )
