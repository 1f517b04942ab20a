"""Measuring a step's time and memory at each shape, and surviving those that do not fit."""

import functools
import itertools
import traceback
from collections.abc import Callable

import numpy as np

from workbench.costs import fitting
from workbench.loading.collate import Shape
from workbench.profiling.memory import Meter, host_memory
from workbench.profiling.shapes import neighbour
from workbench.progress import progress
from workbench.training.devices import release_gpu_memory
from workbench.training.update import is_out_of_memory

Step = Callable[[int, int, int], object]


class Trial:
    """The measurements of one step function, and the shapes that it ran out of memory at."""

    def __init__(self, step: Step) -> None:
        self._step = step
        #: Whether T is the same in every batch.
        self.fixed_width = False
        self.meter: Meter | None = None
        self.peaks: dict[Shape, int] = {}
        self.failed: list[Shape] = []

    def measure(self, shape: Shape) -> None:
        """Measure the memory of this shape, or of the first half of it that fits."""
        while shape not in self.peaks:
            if not self._hopeless(shape) and self._survives(shape, self._measure):
                return
            n, t, u = shape
            if n == 1 and (t < 8 or self.fixed_width):
                return
            shape = (n // 2, t, u) if n > 1 else (1, t // 2, -(-u // 2))

    def time(self, repeats: int, clock: Callable[[], float]) -> dict[Shape, float]:
        """Median seconds. Rounds go in mixed order, so that a slow spell hits no shape twice."""
        meter, shapes, rng = self.meter, list(self.peaks), np.random.default_rng(0)
        if meter is None:
            return {}
        seconds = np.full((repeats, len(shapes)), np.nan)
        # A CPU builds kernels for each shape and keeps few, so most steps of an epoch pay for
        # that. Running a shape again would hide it. A GPU keeps them for the whole run.
        tried = [
            [
                shape if meter.on_gpu else neighbour(shape, turn + 1, self.fixed_width)
                for shape in shapes
            ]
            for turn in range(repeats)
        ]

        def timed(turn: int, k: int, shape: Shape) -> None:
            meter.wait()
            start = clock()
            self._run(shape)
            meter.wait()
            seconds[turn, k] = clock() - start

        turns = [(turn, k) for turn in range(repeats) for k in rng.permutation(len(shapes))]
        for turn, k in progress(turns, "timing"):
            self._survives(tried[turn][k], functools.partial(timed, turn, k))
        whole = np.isfinite(seconds).all(axis=0)
        if not whole.any():
            return {}
        # A first fit tells how much quicker each neighbour is than the shape that it stands for.
        near, own, seconds = np.array(tried)[:, whole], np.array(shapes)[whole], seconds[:, whole]
        rough = fitting.fit(near[repeats // 2], np.median(seconds, axis=0))
        there = fitting.evaluate(rough, *near.transpose(2, 0, 1)).clip(1e-12)
        medians = np.median(seconds * fitting.evaluate(rough, *own.T) / there, axis=0)
        return dict(zip(itertools.compress(shapes, whole), medians.tolist(), strict=True))

    def _measure(self, shape: Shape) -> None:
        work = functools.partial(self._run, shape)
        self.meter = self.meter or Meter(work)
        self.peaks[shape] = self.meter.peak(work)

    def _run(self, shape: Shape) -> None:
        try:
            self._step(*shape)
        except Exception as error:
            # The traceback holds the step's tensors, which have to go while the meter still looks.
            if is_out_of_memory(error):
                traceback.clear_frames(error.__traceback__)
                error.__traceback__ = None  # a cleared frame still has its closure
            error.add_note(f"while profiling (n, T, U) = {shape}")
            raise

    def _survives(self, shape: Shape, action: Callable[[Shape], None]) -> bool:
        try:
            action(shape)
            return True
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        self.failed.append(shape)
        release_gpu_memory()
        return False

    def _hopeless(self, shape: Shape) -> bool:
        if any(np.greater_equal(shape, failed).all() for failed in self.failed):
            return True
        if self.meter is None or self.meter.on_gpu or not self.peaks:
            return False
        # Running out of host memory ends the process rather than raising, so bound it beforehand.
        n, t, u = (np.maximum(shape, 1) / np.maximum(list(self.peaks), 1)).T
        growth = n.clip(1) * np.maximum(t, u).clip(1) ** 2
        working = np.array(list(self.peaks.values())) - self.meter.resident
        return bool(self.meter.resident + (working * growth).min() > 0.8 * host_memory())
