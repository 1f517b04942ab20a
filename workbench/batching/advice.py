"""Which setting to start from, by what the races in the manual's benchmarks show.

They show that mixed updates learn more than sorted ones of the same size, that packed rows mix at
little cost in time, and that a short run suffers from having few updates.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from workbench.arrays import by_update
from workbench.batching.balanced import Balanced
from workbench.batching.compare import usual_strategies
from workbench.batching.metrics import cells_of, input_padding, mixing_of
from workbench.batching.packed import Packed
from workbench.batching.plan import Plan, plan
from workbench.batching.strategy import Strategy, items_of
from workbench.corpus.corpus import Corpus
from workbench.errors import plural

#: What is tried for (target_weight, randomness) beside the defaults.
_KNOBS = ((0.35, 0.4), (0.0, 0.4), (0.0, 0.05), (0.0, 0.0), (1.0, 0.4))
#: The share of the time that another setting has to save.
_WORTHWHILE = 0.01
_WELL_MIXED = 0.8
#: In the races, mixing gained about as much as a fifth more training did.
_WORTH_OF_MIXING = 0.2
#: There each batch, however small, took the time of about so many frames or tokens.
OVERHEAD = {"frames": 1000, "tokens": 150}
#: Of a target token, where an input's frame or token costs 1.
TARGET_COST = {"frames": 0.25, "tokens": 1.0}
#: Updates are made no larger where an epoch would have fewer than this.
_FEWEST_UPDATES = 100
_RESIZED = 1.15

Seconds = Callable[[Plan], float]


class Advice(NamedTuple):
    strategy: Strategy
    #: One sentence.
    reason: str


def advise(corpus: Corpus, budget: int, world_size: int, *, packs: bool) -> Advice:
    """For updates of about `budget` a rank. `packs` says whether the model takes packed rows."""
    base = usual_strategies(corpus, budget)["Balanced"]
    assert isinstance(base, Balanced)
    if packs:
        packed = usual_packed(corpus, budget)
        return Advice(packed, why_packed(plan(corpus, packed, world_size=world_size)))
    return balanced_advice(plan(corpus, base, world_size=world_size), _work, tune=True)


def usual_packed(corpus: Corpus, budget: int) -> Packed:
    window, targets = corpus.widths.fixed[0], corpus.target_lengths
    if not window:
        is_translation = corpus.unit == "tokens" and targets is not None
        block = corpus.widths.blocks.frames
        budget = max(block, budget - budget % block)
        return Packed(budget, target_length=budget if is_translation else None)
    most_tokens = corpus.widths.window and corpus.widths.window.most_tokens
    has_long_target = most_tokens and targets is not None and targets.max() > most_tokens
    has_oversize = corpus.input_lengths.max() > window or has_long_target
    return Packed(window, max(1, budget // window), oversize="skip" if has_oversize else "error")


def why_packed(packed: Plan) -> str:
    if not packed.corpus.widths.window:
        block = packed.corpus.widths.blocks.frames
        but = f", except that its encoder pads each clip to a multiple of {block / 100:g} s"
        return (
            "The model takes packed rows exactly, so every batch samples all lengths (mixing "
            f"{_mixing(packed):.2f}) without padding{but if block > 1 else ''}."
        )
    each = packed.batches.sizes.sum() / max(1, packed.shapes[:, 0].sum())
    return (
        f"The model pads every clip to {packed.corpus.widths.fixed[0] / 100:g} s, so a window that "
        f"joins {each:.1f} utterances trains on that many for the price of one."
    )


def balanced_advice(first: Plan, seconds: Seconds, *, tune: bool) -> Advice:
    """A `Balanced` within the caps of this plan's. `tune` lets its two knobs change."""
    planned = functools.partial(dataclasses.replace, first)

    def tuned(start: Plan) -> Plan:
        return quickest(start, seconds) if tune else start

    plain = tuned(first)
    options = [plain, *(tuned(planned(strategy=mixed)) for mixed in _mixed_settings(plain))]
    best = min(options, key=lambda one: seconds(one) / (1 + _WORTH_OF_MIXING * _mixing(one)))
    return Advice(best.strategy, _why_balanced(first, plain, best))


def quickest(start: Plan, seconds: Seconds) -> Plan:
    """The plan with the two knobs of its `Balanced` at their best."""
    base, best = start.strategy, start
    if not isinstance(base, Balanced) or _padding(start) <= 2 * _WORTHWHILE:
        return start
    for weight, randomness in _KNOBS:
        if start.corpus.target_lengths is None:
            weight = base.target_weight
        strategy = dataclasses.replace(base, target_weight=weight, randomness=randomness)
        other = dataclasses.replace(start, strategy=strategy)
        if seconds(other) < seconds(best) * (1 - _WORTHWHILE):
            best = other
    return best


def _mixed_settings(plain: Plan) -> list[Balanced]:
    """A budget is divided, so an update keeps its size. Batches that fill a memory stay whole."""
    base, items = plain.strategy, items_of(plain.corpus)
    assert isinstance(base, Balanced)
    cannot_mix = plain.steps < 2 or plain.corpus.widths.fixed[0]
    if cannot_mix or base.mix_updates or _mixing(plain) >= _WELL_MIXED:
        return []
    settings = []
    for steps in (2, 4) if plain.world_size == 1 else (1, 2, 4):
        if base.memory is not None or base.budget is None:
            if steps == 1 or plain.steps >= steps * _FEWEST_UPDATES:
                settings.append(dataclasses.replace(base, mix_updates=steps))
            continue
        budget = base.budget // steps
        targets = base.target_budget // steps if base.target_budget else None
        targets_fit = not targets or items.target_widths.max() <= targets
        fits = targets_fit and items.input_widths.max() <= budget
        if fits and steps > 1:  # with one batch each, ranks would wait for the longest items
            settings.append(
                dataclasses.replace(base, budget=budget, target_budget=targets, mix_updates=steps)
            )
    return settings


def _why_balanced(first: Plan, plain: Plan, best: Plan) -> str:
    gains = []
    if best is not plain:
        count = best.world_size * best.accumulate
        gains.append(
            f"each update draws its {count} batches from all lengths (mixing {_mixing(best):.2f} "
            f"in place of {_mixing(first):.2f}), which learns more than one length does"
        )
    if _padding(best) < _padding(first) - _WORTHWHILE:
        gains.append(
            f"input padding is {_padding(best):.1%}, against {_padding(first):.1%} by default"
        )
    if gains:
        return f"With this setting {', and '.join(gains)}."
    if _mixing(best) >= _WELL_MIXED:
        return "The updates sample all lengths as they are."
    return (
        f"Updates stay sorted, since on {plural(best.world_size, 'rank')} and at this size, mixing "
        "them would cost more time than it gains."
    )


def _mixing(one: Plan) -> float:
    return mixing_of(one.corpus.input_lengths[one.batches.flat()], one.batches.sizes, one.update_of)


def _padding(one: Plan) -> float:
    return input_padding(one.corpus, one.batches)


def _work(one: Plan) -> float:
    """In place of measured time."""
    inputs = by_update(one.rank_costs(), one.accumulate).max(axis=1, initial=0).sum()
    targets = cells_of(one.corpus, one.batches)[:, 1].sum() / one.world_size
    inputs += one.steps * OVERHEAD[one.corpus.unit]
    return float(inputs + targets * TARGET_COST[one.corpus.unit])


def update_size(one: Plan) -> float:
    """The real input of a mean update, over all ranks."""
    updates = -(-one.steps // one.strategy.usual_accumulation)
    return float(one.batches.sums(one.corpus.input_lengths).sum() / max(1, updates))


def resized(before: float, after: float) -> str | None:
    """For two values of `update_size`: what the change means, unless it is slight."""
    if not (before and after) or 1 / _RESIZED < after / before < _RESIZED:
        return None
    ratio = after / before
    times, root = (f"{float(f'{value:.2g}'):g}" for value in (ratio, math.sqrt(ratio)))
    return (
        f"An update holds {times}× as much data; the usual rule is to multiply the learning rate "
        f"by {root} for Adam, or by {times} for SGD."
    )
