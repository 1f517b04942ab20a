"""The best plan within a loader's peak size, and that plan tried in the user's own loop."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from workbench.arrays import Ints
from workbench.auditing.loaders import Loading
from workbench.auditing.prediction import StepCost, parts_of
from workbench.auditing.sample import Sample, Step, Timings, until
from workbench.batching.advice import quickest
from workbench.batching.balanced import Balanced
from workbench.batching.packed import Packed
from workbench.batching.plan import Plan, plan
from workbench.batching.sorting import round_up
from workbench.batching.strategy import Strategy
from workbench.threads import cores

#: An epoch of more items is planned no better.
_MOST_ITEMS = 200_000
#: More workers are tried where the loop waits for over this share of its time.
_LONG_WAIT = 0.1
#: They are kept, as a smaller budget is, only where the time falls to this share.
_QUICKER = 0.97
_SMALL_BATCHES = 3


def best_plan(sample: Sample, world_size: int, variation: float) -> Plan:
    """Of as many items as an epoch has. They may grow by `variation` before they are read again."""
    corpus = sample.corpus
    size = min(_MOST_ITEMS, max(len(corpus), sample.epoch_items or _MOST_ITEMS))
    strategy = _strategy(sample, variation)
    may_not_fit = any(
        (needs > cap).any() for _, needs, cap in strategy.misfits(strategy.items(corpus))
    )
    if size > len(corpus) or variation > 1 or may_not_fit:  # the loader would load such an item too
        strategy = dataclasses.replace(strategy, oversize="alone")
    epoch = corpus.select(np.resize(np.arange(len(corpus)), size)).with_table(row=None)
    cost = StepCost.usual(corpus.unit)

    def seconds(one: Plan) -> float:
        return sum(parts_of(epoch, one.batches, cost, world_size, 1).values())

    best = plan(epoch, strategy, world_size=world_size)
    # An epoch of a few large batches has to put unlike lengths together.
    while (smaller := _halved(best)) and seconds(smaller) < _QUICKER * seconds(best):
        best = smaller
    return quickest(best, seconds)


def _halved(larger: Plan) -> Plan | None:
    """With half the budget, or what the longest item needs."""
    strategy = larger.strategy
    if not isinstance(strategy, Balanced) or not strategy.budget:
        return None
    budget = max(strategy.budget // 2, int(larger.shapes[:, 1].max()))
    if budget >= strategy.budget:
        return None
    return dataclasses.replace(larger, strategy=dataclasses.replace(strategy, budget=budget))


def _strategy(sample: Sample, variation: float) -> Strategy:
    """It pads as the collator does, and no tensor of it is larger than the loader's largest."""
    rows, *widths = sample.shapes.T
    sizes = np.array([len(one.lengths[0]) for one in sample.seen])
    if sizes.max() > 1 and (rows == 1).all():  # the collator joins the items
        return Packed(int(widths[0].max() / variation))
    fixed: list[int | None] = [None, None]
    budgets: list[int | None] = [None, None]
    multiples = [1, 1]
    for side in range(len(sample.sides)):
        longest = np.array([one.lengths[side].max() for one in sample.seen])
        fixed[side], multiples[side] = _padding_rule(longest, widths[side])
        planned = fixed[side] or round_up(longest, multiples[side])
        # Where it pads by some other rule, leave room for the most that it has added.
        room = (widths[side] / np.maximum(1, planned)).max() * (1 if side else variation)
        budgets[side] = max(1, int((rows * widths[side]).max() / max(1, room)))
    return Balanced(
        budgets[0],
        target_budget=budgets[1],
        round_to=(1, multiples[0], multiples[1]),
        pad_to=(fixed[0], fixed[1]) if any(fixed) else None,
    )


def _padding_rule(longest: Ints, widths: Ints) -> tuple[int | None, int]:
    """The width that the collator pads all batches to, or else the multiple that it rounds to."""
    if (widths == longest).all():
        return None, 1
    multiple = int(np.gcd.reduce(widths))
    if (widths == widths[0]).all():
        return multiple, 1
    return None, multiple if (round_up(longest, multiple) == widths).all() else 1


class Trial:
    """The loader's batches and the plan's, through the user's dataset, collator and step."""

    def __init__(self, source: Loading, sample: Sample, step: Step | None, seconds: float) -> None:
        self._source, self._step, self._seconds = source, step, seconds
        self._keys = [key for batch in sample.keys for key in batch]
        self._corpus = sample.corpus
        ends = np.cumsum([len(batch) for batch in sample.keys])
        self._own = np.split(np.arange(ends[-1]), ends[:-1]), sample.shapes
        self.theirs, self.ours, self.small = Timings(), Timings(), Timings()
        self.workers = source.workers

    def time_loader(self) -> None:
        self._pass(self.theirs, *self._own, self._source.workers, self._seconds)

    def time_both(self, strategy: Strategy, world_size: int) -> None:
        """Theirs come first and last, so that a machine that slows down favours neither."""
        deadline, workers = time.monotonic() + self._seconds, self._source.workers
        (batches, shapes), planned = self._own, plan(self._corpus, strategy)
        self._pass(Timings(), batches[-1:], shapes[-1:], 0, 0)  # which warms up
        half = (len(batches) + 1) // 2
        self._pass(self.theirs, batches[:half], shapes[:half], workers, self._left(deadline, 4))
        self._time_small(strategy, self._left(deadline, 20))
        self._time_plan(planned, self._workers_needed(world_size), self._left(deadline, 1.5))
        self._pass(self.theirs, batches[half:], shapes[half:], workers, self._left(deadline, 1))

    def _time_plan(self, planned: Plan, more_workers: int, seconds: float) -> None:
        """More workers get a third of the time, and the last third too if they were quicker."""
        batches, shapes, deadline = planned.batches, planned.shapes, time.monotonic() + seconds
        if more_workers != self.workers and len(batches) > 1:
            self._pass(self.ours, batches[::2], shapes[::2], self.workers, seconds / 3)
            other = Timings()
            with contextlib.suppress(Exception):  # another process may fail to read the dataset
                self._pass(other, batches[1::2], shapes[1::2], more_workers, seconds / 3)
                before, after = (self._seconds_for(planned, x) for x in (self.ours, other))
                if after < _QUICKER * before:
                    self.ours, self.workers = other, more_workers
            batches, shapes = batches[::-1], shapes[::-1]
        self._pass(self.ours, batches, shapes, self.workers, self._left(deadline, 1))

    def _seconds_for(self, planned: Plan, timings: Timings) -> float:
        steps = StepCost.usual(self._corpus.unit).scaled_to(timings.batches).of(planned.shapes)
        waits = [one.wait is not None for one in timings.batches]
        waiting = (
            timings.wait_by_size * self._corpus.input_lengths.sum() if any(waits) else math.inf
        )
        return float(steps.sum() + waiting + sum(timings.upkeep))

    @staticmethod
    def _left(deadline: float, parts: float) -> float:
        return (deadline - time.monotonic()) / parts

    def _time_small(self, strategy: Strategy, seconds: float) -> None:
        """Pairs of the shortest items show what a step costs however little it holds."""
        if isinstance(strategy, Balanced):
            shortest = np.argsort(self._corpus.input_lengths)[: 2 * _SMALL_BATCHES]
            pairs = plan(self._corpus.select(shortest), dataclasses.replace(strategy, max_items=2))
            batches = [shortest[pair] for pair in pairs.batches]
            self._pass(self.small, batches, pairs.shapes, 0, seconds)

    def _workers_needed(self, world_size: int) -> int:
        workers, timed = self._source.workers, self.theirs.batches
        size = sum(one.size for one in timed)
        wait, step = self.theirs.wait_by_size * size, sum(one.step for one in timed)
        if wait <= _LONG_WAIT * (wait + step):
            return workers
        reading = workers * (wait + step) if workers else wait
        fill = size / sum(one.shape[0] * one.shape[1] for one in timed)
        most = cores() // min(world_size, max(1, torch.cuda.device_count()))
        return max(workers, min(most, math.ceil(reading / (step * fill))))

    def _pass(
        self, timings: Timings, batches: Sequence[Ints], shapes: Any, workers: int, seconds: float
    ) -> None:
        deadline = time.monotonic() + seconds
        keys = [[self._keys[item] for item in batch] for batch in batches]

        def loaded() -> Iterator[Any]:
            """Its workers start within the first wait, and end within the last."""
            yield from until(deadline, self._source.loading(keys, workers))

        def measure(number: int, _: Any) -> tuple[Sequence[int], int]:
            return shapes[number], int(self._corpus.input_lengths[batches[number]].sum())

        timings.add(loaded(), measure, self._step, workers)
