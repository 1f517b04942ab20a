"""The stage of a plan that draws each item's speed for the epoch."""

import numpy as np

from workbench.arrays import Ints, Reals
from workbench.batching.batches import Items
from workbench.batching.sorting import EpochRng
from workbench.batching.stages import limits
from workbench.batching.strategy import Strategy
from workbench.corpus.corpus import Corpus
from workbench.corpus.mixture import Mask
from workbench.corpus.speeds import at_speeds

_STREAM = 2**19


def draw_speeds(
    corpus: Corpus,
    strategy: Strategy,
    items: Items,
    choices: tuple[float, ...],
    stretch: float,
    seed: int,
    epoch: int,
) -> Reals:
    """An item keeps its own speed unless it fits both at that and at the one that was drawn.

    So every epoch can batch the same items. Speeds go by the rows as they were read, so leaving
    some items out changes none of the others.
    """
    rows = corpus.rows[_leaders(items)]
    numbers = EpochRng(seed, epoch, _STREAM).shorts(int(rows.max(initial=0)) + 1)
    speeds: Reals = np.array(choices)[numbers[rows] % len(choices)]
    changed = at_speeds(corpus, speeds)
    unfit = _unfit(changed, strategy, strategy.items_at_speeds(changed, stretch, items, speeds))
    unfit |= _unfit(corpus, strategy, items)
    if items.timeline:  # segments that overlap are heard together
        unfit = np.isin(items.timeline.turns, items.timeline.turns[unfit])
    speeds[unfit] = 1
    return speeds


def _leaders(items: Items) -> Ints:
    """The item whose draw each takes. Segments that follow each other in a recording agree."""
    if not items.timeline:
        return np.arange(len(items))
    turns, firsts, turn_of = np.unique(items.timeline.turns, return_index=True, return_inverse=True)
    begins_anew = np.diff(turns, prepend=-2) > 1
    leaders: Ints = firsts[begins_anew][np.cumsum(begins_anew) - 1][turn_of]
    return leaders


def _unfit(corpus: Corpus, strategy: Strategy, items: Items) -> Mask:
    kept = strategy.keeps(items)
    unfit = np.zeros(len(items), bool) if kept is None else ~kept
    for _, needs, limit in limits(corpus, strategy, items):
        unfit |= needs > limit
    if corpus.model:
        unfit[[one.item for one in corpus.model.misfits(corpus)]] = True
    return unfit
