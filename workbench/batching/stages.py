"""The stages of a plan up to dealing: draw an epoch's items, and form batches."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Ints
from workbench.batching.batches import Batches, Items
from workbench.batching.sorting import EpochRng
from workbench.batching.strategy import MODEL_LIMIT, OVERLAP, Rule, Strategy
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, plural, some

_FIXED = "the fixed width"
#: The random stream that deals draws to rounds. Those after it form the rounds' batches.
_ROUNDS_STREAM = 2**20
#: A round of fewer items may be less than a batch.
_SMALL_ROUND = 5000


class Drawn(NamedTuple):
    #: The corpus indices to batch; None for every item once.
    chosen: Ints | None
    #: Those that fit no batch, and get one each.
    alone: Ints
    #: Whether the corpus chose them, so that some may come several times.
    by_corpus: bool = False


def draw(corpus: Corpus, strategy: Strategy, items: Items, seed: int, epoch: int) -> Drawn:
    """What the corpus draws for the epoch, after the strategy's filter and oversize policy."""
    kept = strategy.keeps(items)
    oversize = np.zeros(len(items), bool)
    for name, needs, limit in limits(corpus, strategy, items):
        over = needs > limit if kept is None else (needs > limit) & kept
        if strategy.oversize == "error" and over.any():
            if items.timeline and (name == OVERLAP or items.timeline.overlaps[over].any()):
                raise _overlap_error(corpus, name, np.flatnonzero(over))
            raise _oversize_error(corpus, name, needs, limit, np.flatnonzero(over))
        oversize |= over
    if kept is None and not oversize.any():
        drawn = corpus.draw(seed, epoch)
        return Drawn(drawn, np.empty(0, np.int64), drawn is not None)
    fitting = ~oversize if kept is None else kept & ~oversize
    alone = oversize & (strategy.oversize == "alone")
    drawn = corpus.draw(seed, epoch, fitting | alone)
    by_corpus = drawn is not None
    drawn = np.arange(len(items)) if drawn is None else drawn
    return Drawn(drawn[fitting[drawn]], drawn[alone[drawn]], by_corpus)


def limits(corpus: Corpus, strategy: Strategy, items: Items) -> list[tuple[str, Any, float]]:
    """As `Strategy.misfits`, with the model's fixed widths."""
    sides = zip((items.input_widths, items.target_widths), corpus.widths.fixed, strict=True)
    fixed = [(_FIXED, widths, width) for widths, width in sides if width]
    return [*fixed, *strategy.misfits(items)]


def unbatchable(corpus: Corpus, strategy: Strategy, items: Items) -> int:
    """How many items of a corpus that draws each once the strategy leaves out."""
    chosen, alone, _ = draw(corpus, strategy, items, 0, 0)
    return 0 if chosen is None else len(corpus) - len(chosen) - len(alone)


def form(strategy: Strategy, items: Items, drawn: Drawn, seed: int, epoch: int) -> Batches:
    """The epoch's batches, of corpus indices, in the rule's order."""
    chosen, alone, by_corpus = drawn
    by_length = epoch < strategy.shortest_first
    rule: Rule = strategy.form_sorted if by_length else strategy.form
    counts = None
    if by_corpus and strategy.separates_draws and chosen is not None:
        counts = np.bincount(chosen, minlength=len(items))
    if chosen is not None and counts is not None and counts.max(initial=0) > 1:
        batches = _in_rounds(strategy, rule, items, chosen, counts, seed, epoch)
    else:
        batches = _formed(rule, items, chosen, EpochRng(seed, epoch))
    if chosen is not None:
        singles = Batches.cut(items, alone, np.ones_like(alone), "oversize")
        singles = dataclasses.replace(singles, shapes=singles.shapes.clip((0, *items.least)))
        batches = batches.join(singles)
    if not (by_length and len(batches)):
        return batches
    starts = np.cumsum(batches.sizes) - batches.sizes
    longest = np.maximum.reduceat(items.input_lengths[batches.flat()], starts)
    return batches.take(np.argsort(longest, stable=True))


def _formed(rule: Rule, items: Items, chosen: Ints | None, rng: EpochRng) -> Batches:
    own = items if chosen is None else items.take(chosen)
    batches = rule(own, rng) if len(own) else Batches.cut(own, [], [], "")
    return batches if chosen is None else dataclasses.replace(batches, order=chosen[batches.order])


def _in_rounds(
    strategy: Strategy, rule: Rule, items: Items, chosen: Ints, counts: Ints, seed: int, epoch: int
) -> Batches:
    """Batches in which no item meets itself, whatever the rule.

    The draws are dealt to rounds of equal size, an item's to different ones, and each round is
    batched alone. An item that is drawn more often than the epoch has batches must meet itself.
    """
    rounds = int(counts.max())
    if len(chosen) < _SMALL_ROUND * rounds:
        rounds = min(rounds, max(1, len(_formed(rule, items, chosen, EpochRng(seed, epoch)))))
    rule = strategy.for_rounds(items, chosen, rounds) or rule
    parts = []
    if strategy.sorts:  # items of other lengths than any repeated one sort better as one more round
        widths = items.input_widths
        repeated = widths[counts > 1]
        is_outside = (widths < repeated.min()) | (widths > repeated.max())
        apart = np.flatnonzero((counts == 1) & is_outside)
        if 4 * rounds * len(apart) > len(chosen):
            parts.append(apart)
            counts[apart] = 0
    draws = EpochRng(seed, epoch, _ROUNDS_STREAM).permutation(len(counts))
    draws = np.repeat(draws, counts[draws])
    parts += (draws[k::rounds] for k in range(rounds))
    first, *others = (
        _formed(rule, items, np.sort(part), EpochRng(seed, epoch, _ROUNDS_STREAM + k))
        for k, part in enumerate(parts, 1)
    )
    del draws, parts
    batches = first.join(*others)
    if batches.sizes.sum() == len(chosen):
        return batches
    # What drop_last left of each round is batched together, so that no more is lost than usual.
    batched = np.bincount(batches.flat(), minlength=len(items))
    lost = np.bincount(chosen, minlength=len(items)) - batched
    rest = np.repeat(np.arange(len(items)), lost)
    return batches.join(_formed(rule, items, rest, EpochRng(seed, epoch)))


def _overlap_error(corpus: Corpus, name: str, over: Ints) -> WorkbenchError:
    problem = "overlap each other in time, for longer than one row holds"
    if name == OVERLAP:
        problem = "overlap speech that was left out, or that has to be in other rows"
    return WorkbenchError(
        f"{plural(len(over), 'item')} {problem}: {some(corpus.ids[over[:5]].tolist(), len(over))}. "
        'A row of them would hold speech without its transcript; pass oversize="skip" to leave '
        'them out, or oversize="alone" to train on each as the clip that it is'
    )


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
