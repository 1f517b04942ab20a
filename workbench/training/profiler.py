"""Measuring a training step at a few shapes, to predict any plan's time and memory."""

import contextlib
import copy
import functools
import inspect
import itertools
import time
import traceback
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import torch
from torch import nn

from workbench.batching import fitting
from workbench.batching.classic import FixedSize
from workbench.batching.cost import FEWEST_SHAPES, CostModel
from workbench.batching.strategy import items_of
from workbench.config.load import ConfigLike
from workbench.config.schema import Config
from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, require_int, warn
from workbench.models.base import Model
from workbench.models.build import build_model
from workbench.models.custom import as_model
from workbench.progress import progress
from workbench.training.memory import Meter, host_memory
from workbench.training.optim import build_optimizer
from workbench.training.probe import Shape, is_out_of_memory, synthetic_batch

Step = Callable[[int, int, int], object]

#: Shares of the budget. Full batches decide the peak; small ones show the overhead of a step.
_FILLS = (1, 0.5, 1, 0.25, 0.8, 0.08, 1)
#: Lengths this far apart still differ after the usual subsampling.
_STRIDE = 8


def profile(
    step: Step | nn.Module | type[nn.Module] | ConfigLike,
    corpus: Corpus,
    budget: int,
    *,
    shapes: int = 44,
    repeats: int = 3,
    device: str | torch.device | None = None,
    input_size: int | None = None,
    vocab_size: int | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> CostModel:
    """Time and measure a training step, and fit both as functions of (n, T, U).

    Args:
        step: `step(n, T, U)`, which trains on one batch of that shape; or a model, a preset or a
            config. A model is copied, and the copy runs forward, back and through its optimiser.
        corpus: its lengths decide which shapes are tried. Nothing is loaded.
        budget: the largest padded input size, n·T, to try. Aim a little above what you will use:
            a shape that runs out of memory is halved and tried again.
        shapes: how many to measure. A quarter is held out of the fit, to tell its error.
        repeats: timings of each shape, of which the median counts. On a CPU each is taken at a
            slightly smaller shape that has not run before, as most of an epoch's have not.
        device: for a model; by default the GPU if there is one.
        input_size: the feature width of a plain module; by default the corpus's, else 80.
        vocab_size: for a module given as a class; by default the corpus's.
        clock: `time.process_time` ignores other programs, but suits only one CPU thread.
    """
    if not isinstance(corpus, Corpus) or not len(corpus):
        raise WorkbenchError(f"expected a corpus with items, got {corpus!r}")
    wanted = choose_shapes(
        corpus, require_int("budget", budget), require_int("shapes", shapes, FEWEST_SHAPES)
    )
    repeats = require_int("repeats", repeats)
    with torch.random.fork_rng(range(torch.cuda.device_count())), torch.enable_grad():
        if callable(step) and not isinstance(step, nn.Module | type):
            if (device, input_size, vocab_size) != (None, None, None):
                raise WorkbenchError(
                    "device, input_size and vocab_size are for a model, not a step"
                )
            name, run = _name_of(step), step
        else:
            name, model = _own_copy(step, corpus, input_size, vocab_size)
            run = _training_step(model, device)
        trial = _Trial(run)
        for shape in progress(wanted, "measuring memory"):
            trial.measure(shape)
        times = trial.time(repeats, clock)
    if trial.meter is None or len(times) < FEWEST_SHAPES:
        raise WorkbenchError(
            f"only {len(times)} shapes of {name} could be measured and {len(trial.failed)} ran out "
            f"of memory, but a fit needs {FEWEST_SHAPES}; "
            + ("free some memory or use a smaller model" if trial.failed else "raise the budget")
        )
    return CostModel.fit(
        list(times),
        list(times.values()),
        [trial.peaks[shape] for shape in times],
        unit=corpus.unit,
        name=name.strip("<>"),
        device=trial.meter.device_name,
        memory_source=trial.meter.source,
        out_of_memory=np.array(trial.failed, np.int64),
    )


def choose_shapes(corpus: Corpus, budget: int, count: int) -> list[Shape]:
    """Shapes like those of any plan within the budget, smallest first.

    T follows where the items are, where their frames are, and the whole range. U is that of a
    typical item, of the longest in such a batch, or of the longest that could be in it.
    """
    items = items_of(corpus, FixedSize(1))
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
        held = max(1, int(np.searchsorted(inputs, t, side="right")))
        n = max(1, int(min(budget // t, max(held, 64)) * _FILLS[k % len(_FILLS)]))
        near = targets[max(0, held - max(n, 8)) : held]
        u = (near.max(), targets[:held].max(), np.median(near))[k % 3] * t / inputs[held - 1]
        u = max(int(items.has_targets), min(round(u), int(targets.max())))
        while (n, t, u) in chosen and n > 1:
            n = n * 3 // 4
        chosen.add((n, t, u))
    return sorted(chosen, key=lambda shape: (shape[0] * shape[1], shape))


def _neighbour(shape: Shape, distance: int) -> Shape:
    """A slightly smaller shape that still differs after an encoder's subsampling."""
    n, t, u = shape
    if n * _STRIDE > t and n > distance:
        return n - distance, t, u
    shorter = max(t - distance * _STRIDE, -(-t // 2), min(t, 2))
    return n, shorter, -(-u * shorter // t)


class _Trial:
    """The measurements of one step function, and the shapes that it ran out of memory at."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self.meter: Meter | None = None
        self.peaks: dict[Shape, int] = {}
        self.failed: list[Shape] = []

    def measure(self, shape: Shape) -> None:
        """Measure the memory of this shape, or of the first half of it that fits."""
        while shape not in self.peaks:
            if not self._hopeless(shape) and self._survives(shape, self._measure):
                return
            n, t, u = shape
            if n == 1 and t < 8:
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
            [shape if meter.on_gpu else _neighbour(shape, turn + 1) for shape in shapes]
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
        if self.meter:
            self.meter.release()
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


def _name_of(step: Step) -> str:
    name = getattr(step, "__name__", type(step).__name__)
    try:
        with contextlib.suppress(ValueError):  # a built-in may have no signature
            inspect.signature(step).bind(1, 1, 1)
    except TypeError as error:
        raise WorkbenchError(
            f"{name} cannot be called as step(n, T, U): {error}; pass a function that trains on "
            "one batch of that shape, or a model"
        ) from error
    return name


def _own_copy(
    source: Any, corpus: Corpus, input_size: int | None, vocab_size: int | None
) -> tuple[str, Model]:
    text = corpus.unit == "tokens"
    if not isinstance(source, nn.Module | type):
        source = build_model(source)
    elif isinstance(source, nn.Module):
        source = copy.deepcopy(source)
    if isinstance(source, Model):
        if input_size or vocab_size:
            raise WorkbenchError("input_size and vocab_size come from this model's config")
        name, model = source.config.name, source
    else:
        name, config = getattr(source, "__name__", type(source).__name__), Config()
        if text:
            kind = "LM" if corpus.target_lengths is None else "EncoderDecoder"
            reading = msgspec.structs.replace(config.model, type=kind, input="tokens")
            config = msgspec.structs.replace(config, model=reading)
        if input_size is None:
            input_size = 80 if text or corpus._source is None else corpus.features(0).shape[1]
        if vocab_size is None:
            # A module that is built already is given only ids that any vocabulary has.
            vocab_size = len(corpus.tokenizer) if isinstance(source, type) else 3
        sizes = require_int("input_size", input_size), require_int("vocab_size", vocab_size, 2)
        model = as_model(source, *sizes, config)
    if model.config.model.reads_text != text:
        raise WorkbenchError(
            f"{name} reads {'speech' if text else 'text'}, but {corpus.name} counts {corpus.unit}"
        )
    if corpus.target_lengths is None and model.config.model.type != "LM":
        warn(f"{corpus.name} has no target lengths, so {name} is profiled with one label an item")
    return name, model


def _training_step(model: Model, device: str | torch.device | None) -> Step:
    config = model.config
    if device is None:
        device = "cuda" if torch.cuda.is_available() and config.device != "cpu" else "cpu"
    place = str(device).partition(":")[0]
    if place not in ("cpu", "cuda") or (place == "cuda" and not torch.cuda.is_available()):
        raise WorkbenchError(
            f'cannot profile on device={device!r}; use "cpu", or "cuda" with a GPU'
        )
    model.zero_grad()
    optimizer = build_optimizer(model.to(device).train(), config.optimizer)
    # The same work, without fitting the noise: a confident model slows a CPU with denormals.
    optimizer.param_groups[0]["lr"] = 0.0
    half = torch.float16 if config.precision == "fp16" else torch.bfloat16

    def step(n: int, t: int, u: int) -> None:
        try:
            with torch.autocast(place, half, enabled=config.precision != "fp32"):
                total, count = model.loss(synthetic_batch(model, n, t, max(1, u)))
            (total / count).backward()
            if not total.isfinite():  # as when CTC has too few frames for the labels
                model.zero_grad(set_to_none=False)
            if config.clip:
                nn.utils.clip_grad_norm_(model.parameters(), config.clip)
            optimizer.step()
        finally:
            # All but the first batch of an accumulated update find the gradients in place.
            model.zero_grad(set_to_none=config.accumulate == 1)

    return step
