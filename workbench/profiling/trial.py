"""Choosing shapes, measuring a step at each, and surviving those that do not fit."""

import functools
import itertools
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from workbench.arrays import Ints
from workbench.batching.sorting import round_up
from workbench.batching.strategy import items_of
from workbench.corpus.corpus import Corpus
from workbench.costs import fitting
from workbench.errors import WorkbenchError
from workbench.loading.collate import Shape
from workbench.profiling.memory import Meter, Work, host_memory
from workbench.progress import progress
from workbench.training.devices import release_gpu_memory
from workbench.training.update import is_out_of_memory

#: What a batch is made from.
Case = TypeVar("Case", bound=Hashable)
#: Shares of the budget. Full batches decide the peak; small ones show the overhead of a step.
FILLS = (1, 0.5, 1, 0.25, 0.8, 0.08, 1)
#: Lengths this far apart still differ after the usual subsampling.
_STRIDE = 8
#: Enough for a fit in two pieces: the peak is in the encoder or, with many labels, in the loss.
_MOST_IN_A_WINDOW = 24


def only_width(corpus: Corpus) -> int:
    """That of every row, where a model pads all clips to its window; else 0."""
    fixed, block = corpus.widths.fixed[0], corpus.widths.blocks.frames
    return fixed or (block if items_of(corpus).input_widths.max() == block > 1 else 0)


def choose_shapes(corpus: Corpus, budget: int, count: int) -> list[Shape]:
    """Shapes like those of any plan within the budget, smallest first.

    T follows where the items are, where their frames are, and the whole range. U is that of a
    typical item, of the longest in such a batch, or of the longest that could be in it.
    """
    items = items_of(corpus)
    if window := only_width(corpus):
        return _in_a_window(window, items.target_widths, budget, count)
    order = np.argsort(items.input_widths, kind="stable")
    inputs, targets = items.input_widths[order].clip(1), items.target_widths[order]
    longest, third = min(int(inputs[-1]), budget), count // 3
    shortest = min(inputs[len(inputs) // 100], max(longest / 8, min(longest, 16)))
    shares, frames = (np.arange(third) + 0.5) / third, np.cumsum(inputs)
    lengths = np.concatenate(
        [
            inputs[(shares * len(inputs)).astype(np.int64)],
            inputs[np.searchsorted(frames, shares * frames[-1])],
            np.geomspace(shortest, longest, count - 2 * third - 1),
            [longest],
        ]
    )
    chosen: set[Shape] = set()
    for k, t in enumerate(np.sort(lengths.round().clip(1, longest))[::-1].astype(int).tolist()):
        t = round_up(t, corpus.widths.blocks.frames)
        held = max(1, int(np.searchsorted(inputs, t, side="right")))
        n = max(1, int(min(budget // t, max(held, 64)) * FILLS[k % len(FILLS)]))
        near = targets[max(0, held - max(n, 8)) : held]
        u = (near.max(), targets[:held].max(), np.median(near))[k % 3] * t / inputs[held - 1]
        u = max(int(items.has_targets), min(round(u), int(targets.max())))
        while (n, t, u) in chosen and n > 1:
            n = n * 3 // 4
        chosen.add((n, t, u))
    return sorted(chosen, key=lambda shape: (shape[0] * shape[1], shape))


def _in_a_window(window: int, labels: Ints, budget: int, count: int) -> list[Shape]:
    """Only n and U vary, so a grid of a few of each will do."""
    if budget < window:
        raise WorkbenchError(f"a budget of {budget:,} holds no row: each is {window:,} frames")
    rows = np.unique(np.linspace(1, budget // window, 4).round().astype(int)).tolist()
    each = -(-min(count, _MOST_IN_A_WINDOW) // len(rows))
    fewest = max(1, int(labels.min()))
    widths = (
        np.linspace(fewest, max(labels.max(), fewest + each), each).round().astype(int).tolist()
    )
    return [(n, window, u) for n in rows for u in widths]


@dataclass
class Trial(ABC, Generic[Case]):
    """The measurements of one kind of batch, and the shapes that it ran out of memory at."""

    #: Makes a batch, and returns the training step on it.
    prepare: Callable[[Case], Work]
    meter: Meter | None = None
    peaks: dict[Case, int] = field(default_factory=dict)
    failed: list[tuple[float, float, float]] = field(default_factory=list)

    @abstractmethod
    def shape_of(self, case: Case) -> tuple[float, float, float]: ...

    @abstractmethod
    def _halved(self, case: Case) -> Case | None: ...

    @abstractmethod
    def _neighbour(self, case: Case, distance: int) -> Case:
        """A slightly smaller batch, for which a CPU has built no kernels yet."""

    def measure(self, first: Case) -> None:
        """Measure the memory of this batch, or of the first half of it that fits."""
        case: Case | None = first
        while case is not None and case not in self.peaks:
            if not self._hopeless(self.shape_of(case)) and self._survives(case, self._measure):
                return
            case = self._halved(case)

    def time(self, repeats: int, clock: Callable[[], float]) -> dict[Case, float]:
        """Median seconds. Rounds go in mixed order, so that a slow spell hits no shape twice."""
        meter, cases, rng = self.meter, list(self.peaks), np.random.default_rng(0)
        if meter is None:
            return {}
        seconds = np.full((repeats, len(cases)), np.nan)
        # A CPU builds kernels for each shape and keeps few, so most steps of an epoch pay for
        # that. Running a shape again would hide it. A GPU keeps them for the whole run.
        tried = [cases] * repeats
        if not meter.on_gpu:
            tried = [[self._neighbour(one, k + 1) for one in cases] for k in range(repeats)]

        def timed(turn: int, k: int, case: Case) -> None:
            step = self.prepare(case)
            meter.wait()
            start = clock()
            self._run(case, step)
            meter.wait()
            seconds[turn, k] = clock() - start

        turns = [(turn, k) for turn in range(repeats) for k in rng.permutation(len(cases))]
        for turn, k in progress(turns, "timing"):
            self._survives(tried[turn][k], functools.partial(timed, turn, k))
        whole = np.isfinite(seconds).all(axis=0)
        if not whole.any():
            return {}
        # A first fit tells how much quicker each neighbour is than the shape that it stands for.
        shapes = np.array([[self.shape_of(one) for one in row] for row in (cases, *tried)])
        own, near, seconds = shapes[0, whole], shapes[1:, whole], seconds[:, whole]
        rough = fitting.fit(near[repeats // 2], np.median(seconds, axis=0))
        there = fitting.evaluate(rough, *near.transpose(2, 0, 1)).clip(1e-12)
        medians = np.median(seconds * fitting.evaluate(rough, *own.T) / there, axis=0)
        return dict(zip(itertools.compress(cases, whole), medians.tolist(), strict=True))

    def _measure(self, case: Case) -> None:
        work = functools.partial(self._run, case, lambda: self.prepare(case)())
        if self.meter is None:
            self.meter = Meter(work)
        elif not self.peaks:  # a model checks itself on its first packed batch
            self.meter.peak(work)
        self.peaks[case] = self.meter.peak(work)

    def _run(self, case: Case, step: Work) -> None:
        try:
            step()
        except Exception as error:
            # The traceback holds the step's tensors, which have to go while the meter still looks.
            if is_out_of_memory(error):
                traceback.clear_frames(error.__traceback__)
                error.__traceback__ = None  # a cleared frame still has its closure
            error.add_note(f"while profiling (n, T, U) = {self.shape_of(case)}")
            raise

    def _survives(self, case: Case, action: Callable[[Case], None]) -> bool:
        try:
            action(case)
            return True
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        self.failed.append(self.shape_of(case))
        release_gpu_memory()
        return False

    def _hopeless(self, shape: tuple[float, float, float]) -> bool:
        if any(np.greater_equal(shape, failed).all() for failed in self.failed):
            return True
        if self.meter is None or self.meter.on_gpu or not self.peaks:
            return False
        # Running out of host memory ends the process rather than raising, so bound it beforehand.
        measured = [self.shape_of(case) for case in self.peaks]
        n, t, u = (np.maximum(shape, 1) / np.maximum(measured, 1)).T
        growth = n.clip(1) * np.maximum(t, u).clip(1) ** 2
        working = np.array(list(self.peaks.values())) - self.meter.resident
        return bool(self.meter.resident + (working * growth).min() > 0.8 * host_memory())


@dataclass
class PaddedTrial(Trial[Shape]):
    #: Whether T is the same in every batch.
    fixed_width: bool = False

    def shape_of(self, case: Shape) -> Shape:
        return case

    def _halved(self, case: Shape) -> Shape | None:
        n, t, u = case
        if n > 1:
            return n // 2, t, u
        return None if t < 8 or self.fixed_width else (1, t // 2, -(-u // 2))

    def _neighbour(self, case: Shape, distance: int) -> Shape:
        n, t, u = case
        if self.fixed_width:
            return n, t, max(1, u - distance)
        if n * _STRIDE > t and n > distance:
            return n - distance, t, u
        shorter = max(t - distance * _STRIDE, -(-t // 2), min(t, 2))
        return n, shorter, -(-u * shorter // t)
